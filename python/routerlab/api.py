"""router-verify and router-profile as functions. The checks and timings are the commands' own."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import _process
from ._json import decode
from ._paths import built_file
from .errors import BadInput, RouterlabError
from .profile_results import ProfileResults
from .results import Results
from .tier import float_type
from .verify_results import VerifyResults

Function = Callable[..., Any]
File = str | os.PathLike[str]
Files = File | Iterable[File]  # a folder stands for the fixtures in it
Numbers = int | str | Iterable[int | str]  # 8, "1,8,16-32" or [1, 8]
Tiers = File | Function | Iterable[File | Function] | Mapping[str, Function]
SomeResults = TypeVar("SomeResults", bound=Results)


def verify(
    tiers: Tiers = "all",
    fixture: Files | None = None,
    *,
    model: str | None = None,
    hidden: Numbers | None = None,
    experts: Numbers | None = None,
    top_k: Numbers | None = None,
    tokens: int | None = None,
    seed: int | None = None,
    batch_sizes: Numbers | None = None,
    logits_dtype: object = None,
    stage: str | None = None,
    row_stride: int | None = None,
    pdl: bool = True,
    quick: bool = False,
    timeout: float | None = None,
    checks: str | Iterable[str] | None = None,
    require_invariant: bool = False,
    save_outputs: File | None = None,
    expect_kernel: str | Iterable[str] = (),
    trace: File | None = None,
    shard: str | None = None,
    probes: str | Iterable[str] | None = None,
    waive: str | Iterable[str] | None = None,
    baseline: str | Function | None = None,
    sweep: bool = False,
    save_failures: File | None = None,
    strict: bool = False,
    details: bool = False,
) -> VerifyResults:
    """Runs router-verify on a function, a tier's name, a list of both, or a dict from names to functions.

    Each keyword is the flag of that name. A failed check gives results that are false; bad input raises BadInput.
    """
    names, callables = _name_tiers(tiers)
    arguments = _fixture_flags(fixture) + _flags(
        tiers=names,
        model=model,
        hidden=hidden,
        experts=experts,
        top_k=top_k,
        tokens=tokens,
        seed=seed,
        batch_sizes=batch_sizes,
        logits_dtype=float_type("logits_dtype", logits_dtype),
        stage=stage,
        row_stride=row_stride,
        no_pdl=not pdl,
        quick=quick,
        timeout=timeout,
        checks=checks,
        require_invariant=require_invariant,
        save_outputs=save_outputs,
        trace=trace,
        shard=shard,
        probes=probes,
        waive=waive,
        baseline=_baseline_name(baseline, callables),
        sweep=sweep,
        save_failures=save_failures,
        strict=strict,
        details=details,
    )
    for expectation in [expect_kernel] if isinstance(expect_kernel, str) else expect_kernel:
        arguments += _flags(expect_kernel=expectation)
    return _run("router-verify", arguments, callables, VerifyResults)


def profile(
    tiers: Tiers = "all",
    fixture: Files | None = None,
    *,
    model: str | None = None,
    hidden: Numbers | None = None,
    experts: Numbers | None = None,
    top_k: Numbers | None = None,
    tokens: int | None = None,
    seed: int | None = None,
    batch_sizes: Numbers | None = None,
    logits_dtype: object = None,
    stage: str | None = None,
    row_stride: int | None = None,
    pdl: bool = True,
    quick: bool = False,
    timeout: float | None = None,
    baseline: str | Function | None = None,
    methods: str | Iterable[str] | None = None,
    weights: str | None = None,
    rounds: int | None = None,
    details: bool = False,
) -> ProfileResults:
    """Runs router-profile, with arguments as for `verify`. A function given as `baseline` must be among the tiers."""
    names, callables = _name_tiers(tiers)
    arguments = _fixture_flags(fixture) + _flags(
        tiers=names,
        model=model,
        hidden=hidden,
        experts=experts,
        top_k=top_k,
        tokens=tokens,
        seed=seed,
        batch_sizes=batch_sizes,
        logits_dtype=float_type("logits_dtype", logits_dtype),
        stage=stage,
        row_stride=row_stride,
        no_pdl=not pdl,
        quick=quick,
        timeout=timeout,
        baseline=_baseline_name(baseline, callables),
        methods=methods,
        weights=weights,
        rounds=rounds,
        details=details,
    )
    return _run("router-profile", arguments, callables, ProfileResults)


def _baseline_name(baseline: str | Function | None, callables: Mapping[str, Function]) -> str | None:
    if not callable(baseline):
        return baseline
    matches = [f"python:{name}" for name, function in callables.items() if function == baseline]
    if not matches:
        raise BadInput("the function given as the baseline must be one of the tiers too")
    return matches[0]


def _name_tiers(tiers: Tiers) -> tuple[list[str], dict[str, Function]]:
    """The command's list of tiers, and the function behind each "python:NAME" in it."""
    if isinstance(tiers, (str, os.PathLike)) or callable(tiers):
        tiers = [tiers]
    if not isinstance(tiers, Iterable):
        raise BadInput(f"tiers must be a function, a tier's name, or a list of them, not {tiers!r}")
    entries = tiers.items() if isinstance(tiers, Mapping) else [(None, tier) for tier in tiers]
    names: list[str] = []
    callables: dict[str, Function] = {}
    for label, tier in entries:
        if callable(tier):
            name = _unused_name(label or getattr(tier, "__name__", type(tier).__name__), callables)
            callables[name] = tier
            names.append(f"python:{name}")
        elif label is None and isinstance(tier, (str, os.PathLike)):
            names.append(os.fspath(tier))
        else:
            raise BadInput(f"{tier!r} is not a function" + ("" if label else " or a tier's name"))
    if not names:
        raise BadInput("the list of tiers is empty")
    return names, callables


def _unused_name(wanted: str, taken: Mapping[str, object]) -> str:
    name = stem = re.sub(r"[^A-Za-z0-9_.]", "_", wanted.strip("<>")) or "function"
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _fixture_flags(fixture: Files | None) -> list[str]:
    """One flag for each path, since a path may hold a comma."""
    paths = [fixture] if isinstance(fixture, str) or not isinstance(fixture, Iterable) else list(fixture)
    if not paths:
        raise BadInput("the list of fixtures is empty")
    return [word for path in paths for word in _flags(fixture=path)]


def _flags(**options: object) -> list[str]:
    arguments = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif value is not None and value is not False:
            items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            text = ",".join(os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items)
            if not text:
                raise BadInput(f"{name} is empty; leave it out for the default")
            arguments += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return arguments


def _run(program: str, arguments: list[str], callables: Mapping[str, Function], kind: type[SomeResults]) -> SomeResults:
    with tempfile.TemporaryDirectory(prefix="routerlab-") as folder:
        json_file, markdown_file = Path(folder, "results.json"), Path(folder, "results.md")
        command = [str(built_file(f"bin/{program}")), *arguments, *_flags(json=json_file, markdown=markdown_file)]
        ended = _process.run(command, callables)
        if ended.returncode == 2:
            raise BadInput(ended.stderr.strip())
        if not (json_file.exists() and markdown_file.exists()):
            raise RouterlabError(f"{program} ended with code {ended.returncode} and no results:\n{ended.stderr}")
        document = json.loads(json_file.read_bytes())
        markdown = markdown_file.read_text(encoding="utf-8", errors="replace")
    extras = {"exit_code": ended.returncode, "text": ended.stdout, "log": ended.stderr, "markdown": markdown}
    return decode(kind, document | extras | {"json": document})
