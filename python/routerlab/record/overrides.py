"""What a user may state about a router, as flags or as keywords of record_routers."""

import math
from dataclasses import asdict, dataclass

from .messages import InputError

SCORINGS = ("softmax", "sigmoid", "sqrtsoftplus")
GROUP_SCORES = ("max", "top2sum")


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
    selection_bias: str | None = None
    expert_scale: str | None = None
    top_k: int | None = None

    def __post_init__(self) -> None:
        for name, choices in (("scoring", SCORINGS), ("group_score", GROUP_SCORES)):
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"{_flag(name)} must be one of {', '.join(choices)}")
        for name in ("scale", "groups", "top_groups", "top_k"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{_flag(name)} must be a positive number, not {value}")
        if self.epsilon is not None and not 0 <= self.epsilon < math.inf:
            raise InputError(f"--epsilon must be zero or a positive number, not {self.epsilon}")

    def flags(self) -> list[str]:
        words = []
        for name, value in asdict(self).items():
            if isinstance(value, bool):
                words.append(_flag(name if value else f"no_{name}"))
            elif value is not None:
                words += [_flag(name), str(value)]
        return words
