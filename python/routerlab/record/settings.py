"""The settings of a config.json that concern its router, under every spelling, and which of them went unread."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .messages import InputError

_Value = TypeVar("_Value")

# top_k itself is a setting of sampling.
SPELLINGS = {
    "top_k": "num_experts_per_tok num_experts_per_token top_k_experts moe_topk moe_top_k moe_k moe_router_topk",
    "experts": "n_routed_experts num_local_experts num_experts moe_num_experts",
    "hidden": "hidden_size d_model",
    "scoring": "scoring_func score_func score_function moe_router_activation_func moe_router_activation "
    "moe_router_score_func moe_router_score_function router_score_function moe_gate_act "
    "gate_activation expert_selection_fn",
    "uses_sigmoid": "moe_router_use_sigmoid",
    "renormalize": "norm_topk_prob moe_renormalize route_norm norm_expert_weight norm_after_topk",
    "norm_power": "moe_normalize_expert_weights",
    "scale": "routed_scaling_factor moe_routed_scaling_factor router_scaling_factor moe_router_scaling_factor "
    "moe_router_topk_scaling_factor route_scale",
    "method": "topk_method",
    "uses_groups": "use_grouped_topk",
    "groups": "n_group num_expert_group num_expert_groups moe_router_num_groups",
    "top_groups": "topk_group num_limited_groups moe_router_group_topk",
    "even_groups": "router_n_groups",
    "bias": "router_bias",
    "selection_bias": "use_expert_bias moe_router_enable_expert_bias use_moe_router_bias use_routing_bias "
    "moe_use_aux_free use_gate_bias",
    "bias_space": "moe_router_bias_space",
    "soft_cap": "router_logit_softcapping moe_router_logit_softcapping",
    "zero_experts": "zero_expert_num num_zero_experts",
    "shared_experts": "n_shared_experts",
    "sum_floor": "moe_norm_min",
    "output_multiplier": "output_multiplier",
    "jitter": "router_jitter_noise",
}

# Where a model that reads more than text keeps its language model's settings.
_TEXT_MODELS = ("thinker_config", "text_config", "llm_config", "language_config")
_OF_A_ROUTER = re.compile(
    r"rout(e|er|ed|ing)(_|$)|topk|top_k_|_top_k|scor(e|ing)_f|(^|_)renorm|zero_expert|^n_group$"
    r"|^(?=.*(moe|expert)).*(scal(e|ing)|norm|bias|soft_?cap|temperature|groups?(_|$)|select|multiplier|sigmoid)"
)
# Training, types, sizes, attention, and the experts' own work change no token's route.
_HARMLESS = re.compile(
    r"loss|jitter|noise|dropout|capacity|update_rate|init|output_router|add_router_probs|padding|prioritized"
    r"|dtype|fp32|_size$|_dim$|index|attn|attention|sparse_topk|mtp|nextn|dspark|rms_norm|latent|shared?_expert|on_input"
    r"|^router_type$|^num_selected_experts$|^zero_expert_type$|^candidate_|post_norm|up_proj"
)


def to_number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("must be a number") from None
    if not math.isfinite(number):
        raise ValueError("must be finite")
    return number


def to_integer(value: Any) -> int:
    if not (number := to_number(value)).is_integer():
        raise ValueError("must be a whole number")
    return int(number)


def to_word(value: Any) -> str:
    return str(value).strip().lower()


def to_flag(value: Any) -> bool:
    if (word := to_word(value)) not in ("true", "false", "1", "0", "1.0", "0.0", "yes", "no"):
        raise ValueError("must be true or false")
    return word in ("true", "1", "1.0", "yes")


def _lowered(config: Mapping[str, Any]) -> dict[str, Any]:
    return {to_word(key): value for key, value in config.items()}


class Settings:
    """Those of the language model, wherever the config keeps it."""

    def __init__(self, config: Mapping[str, Any], layer: int | None = None) -> None:
        levels = [_lowered(config)]
        while inner := next((levels[-1][key] for key in _TEXT_MODELS if isinstance(levels[-1].get(key), dict)), None):
            levels.append(_lowered(inner))
        self.outer, self.values = levels[0], levels[-1]
        if isinstance(block := self.values.get("ffn_config"), dict):  # DBRX
            self.values = {key: value for key, value in _lowered(block).items() if "moe" in key} | self.values
        # The language model's own type comes first.
        self.model_types = [to_word(level["model_type"]) for level in reversed(levels) if level.get("model_type")]
        self._layer = layer
        self._read: set[str] = set()

    def keys(self, name: str) -> list[str]:
        return [key for key in SPELLINGS[name].split() if self.values.get(key) is not None]

    def null(self, name: str) -> str | None:
        """The key of a setting that is given only as null."""
        return None if self.keys(name) else next((key for key in SPELLINGS[name].split() if key in self.values), None)

    def get(self, name: str, convert: Callable[[Any], _Value]) -> _Value | None:
        """Spellings that are given must agree."""
        found = {key: self.convert(key, convert) for key in self.keys(name)}
        if len(set(found.values())) > 1:
            raise InputError(", but ".join(f"{key} is {value}" for key, value in found.items()) + ": remove one")
        return next(iter(found.values()), None)

    def convert(self, key: str, convert: Callable[[Any], _Value]) -> _Value:
        self._read.add(key)
        value = self.values[key]
        if isinstance(value, list) and key in ("moe_topk", "num_experts") and value:  # Hunyuan has one for each layer.
            if self._layer is not None and 0 <= self._layer < len(value):
                value = value[self._layer]
            elif value.count(value[0]) == len(value):
                value = value[0]
            else:
                raise InputError(f"{key} differs between layers: give --layer, from 0 to {len(value) - 1}")
        try:
            return convert(value)
        except ValueError as error:
            raise InputError(f"{key} {error}, not {value!r:.40}") from None

    def pass_over(self, name: str) -> None:
        self._read.update(self.keys(name))

    def unread(self) -> list[str]:
        """Those that look like a router's, and are switched on."""
        return [
            key
            for key, value in self.values.items()
            if key not in self._read and _OF_A_ROUTER.search(key) and not _HARMLESS.search(key)
            if value and to_word(value) not in ("false", "0", "0.0")
        ]
