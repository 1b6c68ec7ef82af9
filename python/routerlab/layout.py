"""The steps after routing: what a layout tier is told, and both commands with --ep (docs/parallelism.md)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import api
from .results import FixtureSummary, Results, TierOutcome, only_run
from .tier import float_type


@dataclass(frozen=True, kw_only=True)
class LayoutCase:
    """One rank's batch."""

    tokens: int
    top_k: int
    experts: int
    ranks: int
    rank: int  # the caller's, for expert_map
    placement: str  # "contiguous" or "round-robin"
    has_unrouted: bool  # whether some id is -1. For `declines`: an engine would not tell you
    has_repeats: bool  # whether some token lists an expert twice. Likewise


@dataclass(frozen=True, kw_only=True)
class LayoutCheck:
    check: str
    verdict: str
    cases: int
    faults: int


@dataclass(frozen=True, kw_only=True)
class LayoutFailure:
    check: str
    where: str
    message: str


@dataclass(frozen=True, kw_only=True, repr=False)
class LayoutTier(TierOutcome):
    stage: str = "layout"
    steps: list[str]
    tables: list[str]
    checks: list[LayoutCheck]
    failures: list[LayoutFailure]
    max_share_of_tolerance: float
    round_trip_hash: str
    cause: str = ""
    wrong_sizes: str = ""


@dataclass(frozen=True, kw_only=True)
class LayoutTiming:
    tier: str
    step: str
    method: str
    ranks: int
    placement: str
    batch_size: int
    median_us: float
    lower_quartile_us: float
    upper_quartile_us: float
    baseline: str
    speedup: float | None


@dataclass(frozen=True, kw_only=True)
class LayoutRun:
    fixture: FixtureSummary
    routing: str
    tokens: int
    parallelism: dict[str, Any]
    batch_sizes: list[int]
    exchange_sizes: list[int]
    paddings: list[dict[str, Any]]
    routing_faults: list[str]
    tiers: dict[str, LayoutTier]
    timings: list[LayoutTiming]
    load: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True, repr=False)
class LayoutResults(Results):
    runs: list[LayoutRun]

    @property
    def run(self) -> LayoutRun:
        return only_run(self.runs)

    @property
    def tiers(self) -> dict[str, LayoutTier]:
        return self.run.tiers

    def _tiers_by_run(self) -> Sequence[Mapping[str, TierOutcome]]:
        return [run.tiers for run in self.runs]


def verify_layout(
    tiers: api.Tiers = "all", fixture: api.Files | None = None, *, ep: api.Numbers = 8, **flags: Any
) -> LayoutResults:
    """Runs router-verify --ep, with tiers and a fixture as for `verify`. Each keyword is the flag of that name."""
    return _run("router-verify", tiers, fixture, {"ep": ep, **flags})


def profile_layout(
    tiers: api.Tiers = "all", fixture: api.Files | None = None, *, ep: api.Numbers = 8, **flags: Any
) -> LayoutResults:
    """Runs router-profile --ep, likewise. Speed-ups are over `baseline`, which is a name, or else the first tier."""
    return _run("router-profile", tiers, fixture, {"ep": ep, **flags})


def _run(program: str, tiers: api.Tiers, fixture: api.Files | None, flags: dict[str, Any]) -> LayoutResults:
    names, callables = api._name_tiers(tiers)
    flags["activation_dtype"] = float_type("activation_dtype", flags.get("activation_dtype"))
    flags["no_pdl"] = not flags.pop("pdl", not flags.get("no_pdl"))
    arguments = api._fixture_flags(fixture) + api._flags(tiers=names, **flags)
    return api._run(program, arguments, callables, LayoutResults)
