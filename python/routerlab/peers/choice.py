"""A tier that stands for others, which it chooses by the router and the batch size."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..router import Router

# Tiers' names, each with the most tokens that it is given. The first that takes a case runs.
Pieces = tuple[tuple[str, int | None], ...]


@dataclass(frozen=True)
class Choice:
    """The tiers for one router, by name. Where the engine runs a kernel that has no adapter, there is none."""

    first: Pieces  # of logits, or whole routes
    logits_dtype: str
    gate: str | None


@dataclass(frozen=True)
class Chooser:
    """Call it with a router to see its choice."""

    name: str  # for messages
    choose: Callable[[Router], Choice]
    device: str = "cuda"
    warm_up: tuple[int, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    warning: str | None = None

    def __call__(self, router: Router) -> Choice:
        return self.choose(router)
