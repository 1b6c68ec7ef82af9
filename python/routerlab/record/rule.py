"""A routing rule, under the names and with the defaults that it has in a fixture."""

from dataclasses import asdict, dataclass
from typing import Any

SCORINGS = ("softmax", "sigmoid", "sqrtsoftplus")
GROUP_SCORES = ("max", "top2sum")
_FIRST_FORMAT = ("scoring", "renormalize", "epsilon", "scale", "groups", "top_groups", "group_score")


@dataclass(frozen=True)
class Rule:
    """The attributes of /router, less top_k. docs/routing.md gives their meaning."""

    scoring: str = "softmax"
    renormalize: bool = True
    epsilon: float = 0.0
    scale: float = 1.0
    groups: int = 1
    top_groups: int = 1
    group_score: str = "top2sum"
    logit_scale: float = 1.0
    soft_cap: float = 0.0
    bias_on_logits: bool = False
    group_best: int = 0
    group_quota: int = 0
    shared_experts: int = 0
    zero_experts: int = 0
    sum_floor: float = 0.0
    mixer_threshold: float = 0.0
    image_token_first: int = 0
    image_token_last: int = -1

    def attributes(self) -> dict[str, Any]:
        """A further option is named only where it is in use."""
        return {
            name: value
            for name, value in asdict(self).items()
            if name not in FURTHER_OPTIONS or value != FURTHER_OPTIONS[name]
        }


# With their defaults. Format version 1 has none of them.
FURTHER_OPTIONS = {name: value for name, value in asdict(Rule()).items() if name not in _FIRST_FORMAT}
