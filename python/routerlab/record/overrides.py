"""What a user may state about a router, as flags or as keywords of record_routers."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from .messages import InputError
from .rule import GROUP_SCORES, SCORINGS, Rule

# Options for which 0 means none.
SWITCHED_OFF_BY_ZERO = {
    "soft_cap": float,
    "group_best": int,
    "group_quota": int,
    "zero_experts": int,
    "sum_floor": float,
    "mixer_threshold": float,
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Overrides:
    """None leaves a value to be detected."""

    router_module: str | None = None
    scoring: str | None = None
    renormalize: bool | None = None
    epsilon: float | None = None
    scale: float | None = None
    groups: int | None = None
    top_groups: int | None = None
    group_score: str | None = None
    logit_scale: float | None = None
    soft_cap: float | None = None
    bias_on_logits: bool | None = None
    group_best: int | None = None
    group_quota: int | None = None
    zero_experts: int | None = None
    sum_floor: float | None = None
    mixer_threshold: float | None = None
    selection_bias: str | None = None
    expert_scale: str | None = None
    top_k: int | None = None

    def __post_init__(self) -> None:
        for name, choices in (("scoring", SCORINGS), ("group_score", GROUP_SCORES)):
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"{_flag(name)} must be one of {', '.join(choices)}")
        for name in ("scale", "logit_scale", "groups", "top_groups", "top_k"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{_flag(name)} must be a positive number, not {value}")
        for name in ("epsilon", *SWITCHED_OFF_BY_ZERO):
            if (value := getattr(self, name)) is not None and not 0 <= value < math.inf:
                raise InputError(f"{_flag(name)} must be zero or a positive number, not {value}")

    def rule(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None and hasattr(Rule, name)}

    def flags(self) -> list[str]:
        words = []
        for name, value in asdict(self).items():
            if isinstance(value, bool):
                words.append(_flag(name if value else f"no_{name}"))
            elif value is not None:
                words += [_flag(name), str(value)]
        return words
