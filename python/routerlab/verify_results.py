"""What `routerlab.verify` returns: core/results/verify_results.h, which explains each member."""

from dataclasses import dataclass, field
from typing import Any

from .results import FixtureSummary, KernelLaunch, Results, TierOutcome, only_run


@dataclass(frozen=True)
class Failure:
    check: str
    batch_size: int
    token: int
    expert: int
    message: str


@dataclass(frozen=True)
class CheckResult:
    check: str
    verdict: str
    faults: int
    detail: str


@dataclass(frozen=True)
class LogitErrors:
    count: int
    rms: float
    max_absolute: float
    max_ut: float
    max_ulp: int
    max_share_of_tolerance: float


@dataclass(frozen=True)
class RoutingAgreement:
    tokens: int
    same: int
    near_ties: int
    faults: int
    max_near_tie_margin: float


@dataclass(frozen=True)
class WeightErrors:
    count: int
    max_absolute: float
    max_relative: float


@dataclass(frozen=True)
class Difference:
    tokens: int
    logits: int
    logits_differing: int
    max_ulp: int
    ulp_dtype: str
    max_absolute: float
    rerouted: int
    reordered: int
    reweighted: int

    @property
    def identical(self) -> bool:
        return self.logits_differing + self.rerouted + self.reordered + self.reweighted == 0


@dataclass(frozen=True)
class CaseResult:
    batch_size: int
    verdict: str
    reason: str
    rows: int
    outputs_hash: str
    from_main_case: Difference
    kernels: list[KernelLaunch] | None = None
    max_logit_error: float | None = None
    max_weight_error: float | None = None


@dataclass(frozen=True)
class LateLoad:
    batch_size: int
    modules_loaded: int
    files_compiled: int
    cost_ms: float


@dataclass(frozen=True)
class ProbeResult:
    name: str
    verdict: str
    exemption: str  # "none", "precondition" or "waived"
    baseline_fails_too: bool
    detail: str
    finding: bool = False  # it failed, and that is a finding and not a fault


@dataclass(frozen=True)
class Fault:
    kind: str
    found_by: str
    diagnosis: str
    saved: str
    replay: str
    where: str = ""


@dataclass(frozen=True)
class BitClass:
    batch_sizes: list[int]
    from_first_class: Difference
    kernels: list[str]


@dataclass(frozen=True)
class Rebatching:
    name: str
    difference: Difference


@dataclass(frozen=True)
class InvarianceAudit:
    classes: list[BitClass]
    rebatchings: list[Rebatching]
    ulp_histogram: list[int]
    tokens: int
    tokens_at_risk: int


@dataclass(frozen=True, kw_only=True, repr=False)
class TierResult(TierOutcome):
    precision: dict[str, str]
    declaration: dict[str, Any]
    declares_invariant: bool
    batch_invariant: bool | None = None
    main_batch_size: int
    checks: list[CheckResult]
    logit_errors: LogitErrors | None = None
    routing: RoutingAgreement | None = None
    weight_errors: WeightErrors | None = None
    cases: list[CaseResult]
    late_loads: list[LateLoad]
    failures: list[Failure]
    probes: dict[str, ProbeResult] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    invariance: InvarianceAudit | None = None
    unread: list[str] = field(default_factory=list)
    relies_on: list[str] = field(default_factory=list)
    probe_cost: str = ""

    @property
    def kinds(self) -> list[str]:
        """The kinds of fault that were found, with the likeliest cause first."""
        return list(dict.fromkeys(fault.kind for fault in self.faults))

    def check(self, name: str) -> CheckResult:
        for result in self.checks:
            if result.check == name:
                return result
        raise KeyError(f"{self.name} has no check '{name}'; it has {[result.check for result in self.checks]}")

    def summary(self) -> str:
        if self.verdict != "fail" or not self.failures:
            return super().summary()
        first = self.failures[0]
        return f"{self.name}: fail: {first.check} at M={first.batch_size}: {first.message}"


@dataclass(frozen=True)
class PairResult:
    first: str
    second: str
    difference: Difference


@dataclass(frozen=True)
class VerifyRun:
    fixture: FixtureSummary
    tokens: int
    tiers: dict[str, TierResult]
    pairs: list[PairResult]
    chunk_tokens: int = 0  # how many were verified at a time; 0 if all were
    baseline: str = ""
    tokens_unjudged: int = 0


@dataclass(frozen=True, kw_only=True, repr=False)
class VerifyResults(Results):
    runs: list[VerifyRun]  # one for each file, by layer, or for each shape

    @property
    def tiers(self) -> dict[str, TierResult]:
        return only_run(self.runs).tiers

    def difference(self, first: str, second: str) -> Difference:
        """Between two tiers' outputs, in either order."""
        for pair in only_run(self.runs).pairs:
            if {pair.first, pair.second} == {first, second}:
                return pair.difference
        raise KeyError(f"{first} and {second} were not compared; the tiers are {list(self.tiers)}")

    def _tiers_by_run(self) -> list[dict[str, TierResult]]:
        return [run.tiers for run in self.runs]
