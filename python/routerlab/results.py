"""What the results of `verify` and `profile` share. Members have the names of the JSON's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

Run = TypeVar("Run")


@dataclass(frozen=True, kw_only=True)
class Environment:
    gpu: str  # empty without one
    no_gpu_reason: str
    compute_capability: int
    multiprocessors: int
    l2_bytes: int
    cpu: str
    threads: int
    versions: dict[str, str]
    libraries: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class FixtureSummary:
    name: str
    origin: str
    model: str
    revision: str
    layer: str
    license: str
    hash: str
    tokens: int
    spec: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class KernelLaunch:
    name: str
    grid: list[int]
    block: list[int]
    registers: int
    shared_bytes: int


@dataclass(frozen=True)
class Finding:
    name: str
    text: str


@dataclass(frozen=True, kw_only=True, repr=False)
class TierOutcome:
    """True if the tier passed. One that was skipped or unsupported did not."""

    name: str
    stage: str
    device: str
    named: bool
    verdict: str  # "pass", "fail", "crashed", "unsupported" or "skipped"
    reason: str
    cases_run: int
    cases_declined: int
    files: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<{self.summary()}>"

    def summary(self) -> str:
        return f"{self.name}: {self.verdict}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True, kw_only=True, repr=False)
class Results:
    """True if the command exited with 0: all that ran passed, and every tier that was named ran."""

    command: str
    environment: Environment
    exit_code: int
    text: str  # as the command printed it
    log: str  # its progress and warnings
    markdown: str
    json: dict[str, Any]

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        # pytest cuts a long repr in the middle, so the tiers that passed are left out when others did not.
        tiers = [tier for run in self._tiers_by_run() for tier in run.values()]
        wrong = [tier for tier in tiers if tier.verdict in ("fail", "crashed") or (tier.named and not tier.passed)]
        shown = dict.fromkeys(tier.summary() for tier in wrong or tiers)
        return f"<{'passed' if self.passed else 'FAILED'}: {'; '.join(shown)}>"

    def _tiers_by_run(self) -> Sequence[Mapping[str, TierOutcome]]:
        raise NotImplementedError


def only_run(runs: Sequence[Run]) -> Run:
    if len(runs) != 1:
        raise LookupError(f"these results hold {len(runs)} shapes: choose one from .runs")
    return runs[0]
