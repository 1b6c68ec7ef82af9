"""Where each model family keeps its router, and how to read its routing rule. A new family is one row."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from .messages import InputError
from .overrides import Overrides


@dataclass(frozen=True)
class Rule:
    """The attributes of a fixture's /router group, less top_k, which the model's output shows."""

    scoring: str = "softmax"
    renormalize: bool = True
    epsilon: float = 0.0
    scale: float = 1.0
    groups: int = 1
    top_groups: int = 1
    group_score: str = "top2sum"


@dataclass(frozen=True)
class Family:
    # Paths of modules and tensors are relative to a decoder layer.
    router: str
    # Reads the router module, not config.json, which may hold settings that transformers ignores.
    rule: Callable[[Any], Rule]
    selection_bias: str | None = None
    expert_scale: str | None = None
    hash_table: str | None = None
    # The checkpoint and the engines keep the router's weight in fp32, and transformers does not.
    fp32_weight: bool = False
    # The others score in fp32, or rank on logits and round only the finished weights.
    scores_in_logits_type: bool = False
    # The router returns a weight for every expert, zero for those not chosen, and no ids.
    dense_weights: bool = False
    # The router takes the largest of its rounded scores, then hides the choices beyond an expert's capacity.
    capacity_limited: bool = False
    # The class that runs an encoder alone, where the model is no causal language model.
    encoder_class: str | None = None
    # What follows comes from the user.
    known: bool = True
    required_tensors: tuple[str, ...] = ()
    top_k: int | None = None


def _softmax(_router: Any) -> Rule:
    return Rule()


def _qwen(router: Any) -> Rule:
    return Rule(renormalize=bool(router.norm_topk_prob))


def _minimax(_router: Any) -> Rule:
    return Rule("sigmoid")


def _llama4(_router: Any) -> Rule:
    return Rule("sigmoid", renormalize=False)


def _switch(_router: Any) -> Rule:
    return Rule(renormalize=False)


def _deepseek_v2(router: Any) -> Rule:
    rule = Rule(renormalize=False, scale=float(router.routed_scaling_factor))
    if router.topk_method == "greedy":
        return rule
    if router.topk_method == "group_limited_greedy":
        return replace(rule, groups=router.num_group, top_groups=router.topk_group, group_score="max")
    raise InputError(f"topk_method '{router.topk_method}' is not supported; greedy and group_limited_greedy are")


def _deepseek_v3(router: Any) -> Rule:
    return Rule(
        "sigmoid",
        renormalize=bool(router.norm_topk_prob),
        epsilon=1e-20,
        scale=float(router.routed_scaling_factor),
        groups=router.num_group,
        top_groups=router.topk_group,
    )


def _deepseek_v4(router: Any) -> Rule:
    function = type(router.score_fn).__name__
    scoring = {"SqrtSoftplusActivation": "sqrtsoftplus", "Sigmoid": "sigmoid"}.get(function)
    if scoring is None:
        raise InputError(f"the scoring function {function} is not supported; sqrtsoftplus and sigmoid are")
    return Rule(scoring, epsilon=1e-20, scale=float(router.routed_scaling_factor))


_GRANITE = Family("block_sparse_moe.router", _softmax)
_QWEN = Family("mlp.gate", _qwen)
_DEEPSEEK_V3 = Family("mlp.gate", _deepseek_v3, selection_bias="mlp.gate.e_score_correction_bias")
_LLAMA4 = Family("feed_forward.router", _llama4, dense_weights=True)
_GEMMA4 = Family("router", _softmax, expert_scale="router.per_expert_scale")

# By config.json's model_type.
FAMILIES = {
    "deepseek_v2": Family("mlp.gate", _deepseek_v2),
    "deepseek_v3": _DEEPSEEK_V3,
    "deepseek_v32": _DEEPSEEK_V3,
    "deepseek_v4": replace(_DEEPSEEK_V3, rule=_deepseek_v4, hash_table="mlp.gate.tid2eid", scores_in_logits_type=True),
    "gemma4": _GEMMA4,
    "gemma4_text": _GEMMA4,
    "glm4_moe": _DEEPSEEK_V3,
    "glm4_moe_lite": _DEEPSEEK_V3,
    "glm_moe_dsa": _DEEPSEEK_V3,
    "gpt_oss": Family("mlp.router", _softmax),
    "granitemoe": _GRANITE,
    "granitemoeshared": _GRANITE,
    "kimi_k2": _DEEPSEEK_V3,
    "llama4": _LLAMA4,
    "llama4_text": _LLAMA4,
    "mimo_v2_flash": _DEEPSEEK_V3,
    "minimax_m2": Family("mlp.gate", _minimax, selection_bias="mlp.e_score_correction_bias", fp32_weight=True),
    "mixtral": Family("mlp.gate", _softmax),
    "nemotron_h": Family("mixer.gate", _deepseek_v3, selection_bias="mixer.gate.e_score_correction_bias"),
    "olmoe": _QWEN,
    "qwen2_moe": _QWEN,
    "qwen3_moe": _QWEN,
    "qwen3_next": _QWEN,
    "switch_transformers": Family(
        "layer.1.mlp.router", _switch, capacity_limited=True, encoder_class="SwitchTransformersEncoderModel"
    ),
}

# Types that transformers does not list, and the architecture that they share.
SAME_ARCHITECTURE = {"kimi_k2": "deepseek_v3"}

# A fixture cannot state these rules, and an approximation would blame correct kernels.
_OUTSIDE_THE_FORMULA = {
    "longcat_flash": "it routes to zero-computation experts",
    "nllb_moe": "its weights depend on which choices fit an expert's capacity",
    "phimoe": "it routes with SparseMixer",
}


def find_family(model_type: str, given: Overrides) -> Family:
    """The family of a model type, with whatever the user has stated in place of what we know."""
    if reason := _OUTSIDE_THE_FORMULA.get(model_type):
        raise InputError(f"cannot record a '{model_type}' model: {reason}, which a fixture's rule cannot state")
    family = FAMILIES.get(model_type)
    if family is None:
        if given.router_module is None or given.scoring is None or given.renormalize is None:
            raise InputError(
                f"cannot record a '{model_type}' model: it has no router that the recorder knows; give "
                f"--router-module, --scoring and --renormalize or --no-renormalize, "
                f"or use one of {', '.join(FAMILIES)}"
            )
        family = Family(given.router_module, _softmax, known=False)
    detect = family.rule
    stated = {field.name: value for field in fields(Rule) if (value := getattr(given, field.name)) is not None}
    return replace(
        family,
        router=given.router_module or family.router,
        rule=lambda router: _stated_rule(detect, router, stated),
        selection_bias=given.selection_bias or family.selection_bias,
        expert_scale=given.expert_scale or family.expert_scale,
        required_tensors=tuple(path for path in (given.selection_bias, given.expert_scale) if path),
        known=family.known and given.router_module in (None, family.router),
        top_k=given.top_k,
    )


def _stated_rule(detect: Callable[[Any], Rule], router: Any, stated: dict[str, Any]) -> Rule:
    try:
        rule = replace(detect(router), **stated)
    except AttributeError as error:
        raise InputError(f"cannot read the rule from {type(router).__name__}: it has no '{error.name}'") from error
    if rule.top_groups > rule.groups:
        raise InputError(f"cannot keep {rule.top_groups} of {rule.groups} groups; check --groups and --top-groups")
    return rule
