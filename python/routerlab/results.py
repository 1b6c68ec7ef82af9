"""What `verify` and `profile` return: views of the command's JSON. No class lists fields, so none can lack one."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

_METHODS_BY_PREFERENCE = ("behind_producer", "back_to_back", "eager", "host_clock")


class View(Mapping[str, Any]):
    """A JSON object, read-only. Each key is an item and an attribute, which hides a method such as `values`."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        vars(self).update({key: _view(key, members[key]) for key in members})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} has no '{name}'; it has {', '.join(self)}")

    def __setattr__(self, name: str, _value: object = None) -> NoReturn:
        raise AttributeError(f"results are read-only, so '{name}' cannot be changed")

    __delattr__ = __setattr__

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __eq__(self, other: object) -> bool:
        return vars(self) == other

    def __repr__(self) -> str:
        return repr(vars(self))


class Difference(View):
    @property
    def identical(self) -> bool:
        changes = ("values_differing", "logits_differing", "rerouted", "reordered", "reweighted")
        return not any(self[key] for key in changes if key in self)


class Timing(View):
    """One tier's time at one batch size, by one method."""


class TierResult(View):
    """True if the tier passed. One that was skipped or unsupported did not."""

    @property
    def passed(self) -> bool:
        return bool(self.verdict == "pass")

    @property
    def kinds(self) -> list[str]:
        """The kinds of fault that were found, with the likeliest cause first."""
        return list(dict.fromkeys(fault.kind for fault in self.get("faults", ())))

    def check(self, name: str) -> View:
        checks: dict[str, View] = {result.check: result for result in self.checks}
        if name not in checks:
            raise KeyError(f"{self.name} has no check '{name}'; it has {list(checks)}")
        return checks[name]

    def summary(self) -> str:
        if self.verdict != "fail" or not self.get("failures"):
            return f"{self.name}: {self.verdict}" + (f": {self.reason}" if self.reason else "")
        first = self.failures[0]
        return f"{self.name}: fail: {first.check} at {first.get('where') or f'M={first.batch_size}'}: {first.message}"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<{self.summary()}>"


class Run(View):
    """One fixture, or one shape."""

    def timing(self, tier: str, batch_size: int, **where: object) -> Timing:
        """By default the tier's own stage, behind a producer on a GPU and by the host's clock on a CPU.

        Any key of a timing narrows the choice, as in stage="gate", method="eager" or ranks=8.
        """
        wanted = {"batch_size": batch_size} | {key: value for key, value in where.items() if value is not None}
        timings: list[Timing] = [timing for timing in self.timings if timing.tier == tier]
        found = [timing for timing in timings if all(getattr(timing, key) == wanted[key] for key in wanted)]
        if not found:
            measured = sorted({(timing.stage, timing.method, timing.batch_size) for timing in timings})
            raise KeyError(f"no such timing of {tier} at M={batch_size}; it has {measured}, of {list(self.tiers)}")
        return max(
            found,
            key=lambda timing: (
                timing.get("step", timing.stage) == self.tiers[tier].stage,
                [timing.method == method for method in _METHODS_BY_PREFERENCE],
            ),
        )


class Results(View):
    """True if the command exited with 0: all that ran passed, and every tier that was named ran.

    Beside the JSON's keys it has `exit_code`, `text` (as printed), `log` (stderr), `markdown` and `json` (as parsed).
    """

    @property
    def passed(self) -> bool:
        return bool(self.exit_code == 0)

    @property
    def run(self) -> Run:
        runs: list[Run] = self.runs
        if len(runs) != 1:
            raise LookupError(f"these results hold {len(runs)} shapes: choose one from .runs")
        return runs[0]

    @property
    def tiers(self) -> dict[str, TierResult]:
        return dict(self.run.tiers)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return str(self.text)

    def __repr__(self) -> str:
        # pytest cuts a long repr in the middle, so the tiers that passed are left out when others did not.
        tiers = [tier for run in self.runs for tier in run.tiers.values()]
        wrong = [tier for tier in tiers if tier.verdict in ("fail", "crashed") or (tier.named and not tier.passed)]
        shown = dict.fromkeys(tier.summary() for tier in wrong or tiers)
        return f"<{'passed' if self.passed else 'FAILED'}: {'; '.join(shown)}>"


class VerifyResults(Results):
    def difference(self, first: str, second: str) -> Difference:
        """Between two tiers' outputs, in either order."""
        for pair in self.run.pairs:
            if {pair.first, pair.second} == {first, second}:
                difference: Difference = pair.difference
                return difference
        raise KeyError(f"{first} and {second} were not compared; the tiers are {list(self.tiers)}")


class ProfileResults(Results):
    @property
    def timings(self) -> list[Timing]:
        return list(self.run.timings)

    def timing(self, tier: str, batch_size: int, **where: object) -> Timing:
        return self.run.timing(tier, batch_size, **where)


_CLASSES: dict[str, type[View]] = {
    "runs": Run,
    "tiers": TierResult,
    "timings": Timing,
    **dict.fromkeys(("difference", "from_main_case", "from_first_class"), Difference),
}


def _view(key: str, value: Any) -> Any:
    if isinstance(value, list):
        items = [_view(key, item) for item in value]
        by_name = key in ("tiers", "probes") and all(isinstance(item, View) for item in items)
        return {item.name: item for item in items} if by_name else items
    return _CLASSES.get(key, View)(value) if isinstance(value, dict) and key != "json" else value
