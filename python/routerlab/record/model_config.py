"""What a config.json says of its router. It needs neither torch nor transformers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .families import ANY_TENSORS, EITHER_BIAS, ENGINE_FAMILIES, FAMILIES, REFUSED, Family
from .messages import InputError, say
from .overrides import Overrides
from .rule import SCORINGS, Rule
from .settings import Settings, to_flag, to_integer, to_number, to_word

_IMAGE_TOKENS = 5
_NUMBERS: dict[str, Callable[[Any], float]] = {
    "scale": to_number,
    "soft_cap": to_number,
    "sum_floor": to_number,
    "zero_experts": to_integer,
    "groups": to_integer,
    "top_groups": to_integer,
}
_UNKNOWN = Family(
    "", reads=("renormalize", "bias", "selection_bias", "bias_space", "even_groups", *_NUMBERS), known=False
)


@dataclass(frozen=True)
class Description:
    model_type: str
    known: bool
    hidden: int | None
    experts: int | None  # As a fixture counts them: with shared and zero experts.
    # The attributes of /router that are settled.
    rule: dict[str, Any]
    # For each tensor that this router has, the names that it may have in a checkpoint, within a layer.
    tensors: dict[str, tuple[str, ...]]
    possible_tensors: Mapping[str, tuple[str, ...]]
    weight_layout: str | None  # "EH" or "HE", in the checkpoint
    # Keys that look like settings of the router, and had no effect.
    unused: list[str]


def _outside_the_formula(cause: str) -> InputError:
    return InputError(f"{cause}, which a fixture's rule cannot state. An approximation would blame correct kernels")


def _is_logit(space: Any) -> bool:
    if to_word(space) not in ("logit", "score"):
        raise ValueError("must be logit or score")
    return to_word(space) == "logit"


def _row(settings: Settings, table: Mapping[str, Family]) -> Family | None:
    # transformers spells some types with hyphens.
    names = {name: name.replace("-", "_").removesuffix("_text") for name in settings.model_types}
    for name, row in names.items():
        if row in REFUSED:
            raise _outside_the_formula(f"this is a '{name}' model: {REFUSED[row]}")
    return next((table[row] for row in names.values() if row in table), None)


class _Reading:
    """A family's rule, changed by the settings that it reads. Any other setting is contrary unless it agrees."""

    def __init__(self, settings: Settings, family: Family, reads: Collection[str]) -> None:
        self._settings, self._reads = settings, set(reads)
        self.rule = family.rule
        self.contrary: dict[str, list[str]] = {}
        self.has_bias = self._take("bias", to_flag, family.has_bias)
        self.has_selection_bias = self._take("selection_bias", to_flag, family.selection_bias is not None)
        self._set(bias_on_logits=self._take("bias_space", _is_logit, self.rule.bias_on_logits))
        self._read_scoring()
        self._read_renormalization()
        self._read_groups(family.method)
        for name in ("scale", "soft_cap", "sum_floor", "zero_experts"):
            self._read_number(name)
        self._read_rarities()

    def unused(self) -> list[str]:
        return [*(key for keys in self.contrary.values() for key in keys), *self._settings.unread()]

    def _set(self, **values: Any) -> None:
        self.rule = replace(self.rule, **values)

    def _take(self, name: str, convert: Callable[[Any], Any], usual: Any) -> Any:
        stated = self._settings.get(name, convert)
        if stated is None and convert is to_flag and self._settings.null(name):
            stated = False  # As Python takes it.
        if stated is None or stated == usual:
            return usual
        if name in self._reads:
            return stated
        self.contrary[name] = self._settings.keys(name)
        return usual

    def _read_number(self, name: str) -> None:
        usual, neutral = getattr(self.rule, name), getattr(Rule(), name)
        if usual != neutral and name in self._reads and (key := self._settings.null(name)):
            raise InputError(f"{key} is null, which could mean {neutral:g} or {usual:g}: write a number")
        self._set(**{name: self._take(name, _NUMBERS[name], usual)})

    def _read_scoring(self) -> None:
        scoring = self._take("scoring", to_word, self.rule.scoring)
        if scoring not in SCORINGS:
            key = self._settings.keys("scoring")[0]
            raise _outside_the_formula(f"{key} is '{scoring}': it scores with none of {', '.join(SCORINGS)}")
        self._set(scoring=scoring)
        self._take("uses_sigmoid", to_flag, scoring == "sigmoid")

    def _read_renormalization(self) -> None:
        if "sigmoid_renormalize" in self._reads:  # Cohere takes its softmax over the chosen experts alone.
            if self.rule.scoring == "softmax":
                self._settings.pass_over("renormalize")
                return
            self._reads.add("renormalize")
        self._set(renormalize=self._take("renormalize", to_flag, self.rule.renormalize))
        if "norm_power" in self._reads:
            if (power := self._settings.get("norm_power", to_number)) not in (None, 1):
                raise _outside_the_formula(f"moe_normalize_expert_weights is {power:g}: it divides by another norm")
            self._set(renormalize=not self._settings.null("norm_power"))

    def _read_groups(self, usual_method: str) -> None:
        is_greedy = "groups" not in self._reads and not self.has_selection_bias
        method = self._take("method", to_word, "greedy" if is_greedy else usual_method)
        if method not in ("greedy", "group_limited_greedy", "noaux_tc"):
            raise _outside_the_formula(f"topk_method is {method}: it chooses experts in another way")
        if method == "noaux_tc" and "method" in self._reads and self._settings.keys("method"):
            self.has_selection_bias = True
        if "groups" in self._reads and (method == "greedy" or not self._take("uses_groups", to_flag, True)):
            self._settings.pass_over("groups")
            self._settings.pass_over("top_groups")
            self._set(groups=1, top_groups=1)
            return
        self._settings.pass_over("uses_groups")
        self._read_number("groups")
        self._read_number("top_groups")
        self._set(group_score="max" if method == "group_limited_greedy" else "top2sum")

    def _read_rarities(self) -> None:
        """Other families have these keys too, with other meanings."""
        if "shared_experts" in self._reads:
            self._set(shared_experts=self._take("shared_experts", to_integer, self.rule.shared_experts))
        if "output_multiplier" in self._reads:
            self._set(logit_scale=self._take("output_multiplier", to_number, self.rule.logit_scale))
        if "jitter" in self._reads:
            self._set(mixer_threshold=2 * self._take("jitter", to_number, self.rule.mixer_threshold / 2))
            if self.rule.mixer_threshold <= 0:
                raise _outside_the_formula("router_jitter_noise is 0: its SparseMixer has no threshold")


def _top_k(settings: Settings, family: Family) -> int | None:
    top_k = settings.get("top_k", to_integer)
    # Beside another spelling, this one is a leftover that transformers ignores.
    if top_k is None and settings.values.get("experts_per_token") is not None:
        top_k = settings.convert("experts_per_token", to_integer)
    return family.top_k or top_k


def _size(settings: Settings, name: str) -> int | None:
    """Some configs keep a default under a second spelling, so the first one counts."""
    keys = settings.keys(name)
    settings.pass_over(name)
    return settings.convert(keys[0], to_integer) if keys else None


def _is_hashed(settings: Settings, family: Family, layer: int | None) -> bool:
    if family.hash_table is None or layer is None:
        return False
    if isinstance(kinds := settings.values.get("mlp_layer_types"), list):
        return kinds[layer : layer + 1] == ["hash_moe"]
    stated = settings.values.get("num_hash_layers") is not None
    return layer < (settings.convert("num_hash_layers", to_integer) if stated else family.hash_layers)


def _image_tokens(settings: Settings, family: Family) -> dict[str, int]:
    if family.image_token is None or not any(map(settings.outer.get, ("vision_config", "vision_n_layers"))):
        return {}
    return {"image_token_first": family.image_token, "image_token_last": family.image_token + _IMAGE_TOKENS - 1}


def _even_groups(settings: Settings, family: Family, top_k: int | None) -> dict[str, int]:
    groups = settings.get("even_groups", to_integer) if "even_groups" in family.reads else None
    if groups is None or groups <= 0:
        return {}
    if top_k is None or top_k % groups:
        raise InputError(f"router_n_groups is {groups}, and num_experts_per_tok must be a multiple of it")
    return {"groups": groups, "top_groups": groups, "group_quota": top_k // groups}


def _tensor_names(family: Family, present: Mapping[str, bool]) -> dict[str, tuple[str, ...]]:
    names = {role: ANY_TENSORS[role] for role in ANY_TENSORS if present[role]}
    if len(biases := names.keys() & {"bias", "selection_bias"}) == 1:
        names[biases.pop()] += (EITHER_BIAS,)
    return names | ({"weight": (family.transposed_weight,)} if family.transposed_weight else {})


def describe(config: Mapping[str, Any], layer: int | None = None) -> Description:
    """The router of a layer, as engines would run it. Raises InputError for a rule that cannot be stated."""
    settings = Settings(config, layer)
    family = _row(settings, FAMILIES | ENGINE_FAMILIES) or _UNKNOWN
    # Engines obey these even where transformers does not.
    reads = {*family.reads, "scoring", *(("method", "uses_groups") if "groups" in family.reads else ())}
    reading = _Reading(settings, family, reads)
    top_k, experts = _top_k(settings, family), _size(settings, "experts")
    images, hashed = _image_tokens(settings, family), _is_hashed(settings, family, layer)
    rule = reading.rule.attributes() | images | _even_groups(settings, family, top_k)
    if top_k is not None:
        rule["top_k"] = top_k + reading.rule.shared_experts
    # Where transformers and engines would differ on this, the user must choose.
    if reading.contrary.pop("renormalize", None) is not None:
        del rule["renormalize"]
    if not family.known:
        for name in ("scoring", "renormalize"):
            if not settings.keys(name) and not (name == "renormalize" and settings.null(name)):
                del rule[name]
    present = {
        "weight": True,
        "bias": reading.has_bias,
        "selection_bias": reading.has_selection_bias and not hashed,
        "image_bias": bool(images),
        "expert_scale": family.expert_scale is not None,
        "hash_table": hashed,
        "scale": family.scale_tensor is not None,
    }
    return Description(
        model_type=next(iter(settings.model_types), ""),
        known=family.known,
        hidden=_size(settings, "hidden"),
        experts=experts and experts + reading.rule.shared_experts + reading.rule.zero_experts,
        rule=rule,
        tensors=_tensor_names(family, present),
        possible_tensors=ANY_TENSORS,
        weight_layout=("HE" if family.transposed_weight else "EH") if family.known else None,
        unused=reading.unused(),
    )


def find_family(config: Mapping[str, Any], given: Overrides) -> Family:
    """The family with the rule that transformers runs, and with whatever the user has stated in its place."""
    settings = Settings(config)
    family = _row(settings, FAMILIES)
    is_stated = given.scoring is not None and given.renormalize is not None
    if given.router_module and is_stated and (family is None or given.router_module != family.router):
        family = Family(given.router_module, known=False)
    elif family is None:
        raise InputError(
            f"cannot record a '{config['model_type']}' model: it has no router that the recorder knows; give "
            "--router-module, --scoring and --renormalize or --no-renormalize"
        )
    else:
        reading = _Reading(settings, family, family.reads)
        if reading.has_selection_bias and not family.selection_bias:
            raise InputError(
                "topk_method 'noaux_tc' is not supported for this type; greedy and group_limited_greedy are"
            )
        for name in ("top_k", "experts"):
            settings.pass_over(name)
        if unused := reading.unused():
            say(f"warning: transformers ignores {', '.join(unused)} in the config, and engines may not")
        family = replace(family, rule=reading.rule)
    rule = replace(family.rule, **given.rule())
    if rule.top_groups > rule.groups:
        raise InputError(f"cannot keep {rule.top_groups} of {rule.groups} groups; check --groups and --top-groups")
    return replace(
        family,
        router=given.router_module or family.router,
        rule=rule,
        selection_bias=given.selection_bias or family.selection_bias,
        expert_scale=given.expert_scale or family.expert_scale,
        required_tensors=tuple(path for path in (given.selection_bias, given.expert_scale) if path),
        known=family.known and given.router_module in (None, family.router),
        top_k=given.top_k or family.top_k,
    )
