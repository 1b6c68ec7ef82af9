"""What `routerlab.profile` returns: core/results/profile_results.h, which explains each member."""

from dataclasses import dataclass, field

from .results import FixtureSummary, KernelLaunch, Results, TierOutcome, only_run

_METHODS_BY_PREFERENCE = ("behind_producer", "back_to_back", "eager", "host_clock", "span")
_STAGES_BY_PREFERENCE = ("route", "logits", "gate")


@dataclass(frozen=True)
class Interval:
    low: float
    high: float


@dataclass(frozen=True)
class KernelTime:
    start_us: float
    duration_us: float


@dataclass(frozen=True)
class Floor:
    method: str
    median_us: float


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float
    flops_per_second: float


@dataclass(frozen=True)
class Dispatch:
    stage: str
    method: str
    tiers: str  # a tier's name, such as "gemv@1-16/mma"


@dataclass(frozen=True, kw_only=True)
class Timing:
    tier: str
    stage: str
    method: str
    batch_size: int
    median_us: float
    lower_quartile_us: float
    upper_quartile_us: float
    samples: int
    baseline: str
    speedup: float | None = None
    speedup_interval: Interval | None = None
    verdict: str | None = None  # "faster", "slower" or "no_difference"
    rounds_us: list[float] = field(default_factory=list, repr=False)
    kernels: list[KernelLaunch]
    kernel_times: list[KernelTime] = field(default_factory=list)
    bytes: int = 0
    flops: int = 0
    limit: str | None = None
    limit_us: float = 0


@dataclass(frozen=True)
class ProfileRun:
    fixture: FixtureSummary
    pdl: bool
    logits_dtype: str
    weight_copies: int
    rotation_bytes: int
    cold_weights: bool
    tiers: dict[str, TierOutcome]
    timings: list[Timing]
    floors: list[Floor] = field(default_factory=list)
    ceilings: Ceilings | None = None
    dispatches: list[Dispatch] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def timing(self, tier: str, batch_size: int, *, stage: str | None = None, method: str | None = None) -> Timing:
        """By default the tier's own stage, behind a producer on a GPU and by the host's clock on a CPU."""
        found = [
            timing
            for timing in self.timings
            if (timing.tier, timing.batch_size) == (tier, batch_size)
            and stage in (None, timing.stage)
            and method in (None, timing.method)
        ]
        if not found:
            measured = sorted({(t.stage, t.method, t.batch_size) for t in self.timings if t.tier == tier})
            raise KeyError(f"no such timing of {tier} at M={batch_size}; it has {measured}, of {list(self.tiers)}")
        return min(
            found,
            key=lambda timing: (
                timing.stage != self.tiers[tier].stage,
                _STAGES_BY_PREFERENCE.index(timing.stage),
                _METHODS_BY_PREFERENCE.index(timing.method),
            ),
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class ProfileResults(Results):
    runs: list[ProfileRun]  # one for each shape

    @property
    def tiers(self) -> dict[str, TierOutcome]:
        return only_run(self.runs).tiers

    @property
    def timings(self) -> list[Timing]:
        return only_run(self.runs).timings

    def timing(self, tier: str, batch_size: int, *, stage: str | None = None, method: str | None = None) -> Timing:
        return only_run(self.runs).timing(tier, batch_size, stage=stage, method=method)

    def _tiers_by_run(self) -> list[dict[str, TierOutcome]]:
        return [run.tiers for run in self.runs]
