"""router-verify and router-profile as functions. The checks and timings are the commands' own."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _process
from ._paths import built_file
from .errors import BadInput, RouterlabError
from .results import ProfileResults, VerifyResults
from .tier import declaration_of, float_type

Function = Callable[..., Any]
File = str | os.PathLike[str]
Files = File | Iterable[File]  # a folder stands for the fixtures in it
Tier = File | Function
Tiers = Tier | Iterable[Tier | tuple[Tier, ...]] | Mapping[str, Function]


def verify(tiers: Tiers = "all", fixture: Files | None = None, **flags: Any) -> VerifyResults:
    """Runs router-verify on a function, a tier's name, a list of both, or a dict from names to functions.

    Each keyword is the flag of that name, as in batch_sizes=[1, 8], quick=True or ep=8; pdl=False is --no-pdl. A
    function given as `baseline` must be among the tiers. A failed check gives results that are false, and bad input
    raises BadInput. A tuple within the list is one tier, whose members are joined with +, as for stage="layer".
    """
    return VerifyResults(_run("router-verify", tiers, fixture, flags))


def profile(tiers: Tiers = "all", fixture: Files | None = None, **flags: Any) -> ProfileResults:
    """Runs router-profile, with arguments as for `verify`."""
    return ProfileResults(_run("router-profile", tiers, fixture, flags))


def verify_layout(tiers: Tiers = "all", fixture: Files | None = None, **flags: Any) -> VerifyResults:
    """`verify` for the steps after routing."""
    return verify(tiers, fixture, **{"ep": 8, **flags})


def profile_layout(tiers: Tiers = "all", fixture: Files | None = None, **flags: Any) -> ProfileResults:
    """`profile` for the steps after routing."""
    return profile(tiers, fixture, **{"ep": 8, **flags})


def _baseline_name(baseline: str | Function | None, names: list[str], callables: Mapping[str, Function]) -> str | None:
    if not callable(baseline):
        return baseline
    own = [f"python:{name}" for name, function in callables.items() if function == baseline]
    matches = [name for name in names if "+" not in name and name.rpartition("=")[2] in own]
    if not matches:
        raise BadInput("the function given as the baseline must be one of the tiers too")
    return matches[0]


def _name_tiers(tiers: Tiers, is_layer: bool) -> tuple[list[str], dict[str, Function]]:
    """The command's list of tiers, and the function behind each "python:NAME" in it."""
    if isinstance(tiers, (str, os.PathLike)) or callable(tiers):
        tiers = [tiers]
    if not isinstance(tiers, Iterable):
        raise BadInput(f"tiers must be a function, a tier's name, or a list of them, not {tiers!r}")
    entries = tiers.items() if isinstance(tiers, Mapping) else [(None, tier) for tier in tiers]
    names: list[str] = []
    callables: dict[str, Function] = {}

    def name_of(tier: object, label: str | None) -> str:
        if label is None and isinstance(tier, (str, os.PathLike)):
            return str(os.fspath(tier))
        if not callable(tier):
            raise BadInput(f"{tier!r} is not a function" + ("" if label else " or a tier's name"))
        name = _unused_name(label or getattr(tier, "__name__", type(tier).__name__), callables)
        callables[name] = tier
        place = declaration_of(tier).stage if is_layer else None
        return f"python:{name}" if place is None else f"{'exchange' if place == 'layer' else place}=python:{name}"

    for label, tier in entries:
        names.append("+".join(name_of(member, label) for member in (tier if isinstance(tier, tuple) else (tier,))))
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


def _words(name: str, value: Any) -> list[str]:
    """A keyword on the command line."""
    flag = "--" + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if name.endswith("_dtype") and (name, value) != ("expert_dtype", "mxfp4"):
        value = float_type(name, value)
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    texts = [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items]
    if name not in ("fixture", "expect_kernel"):  # these may hold commas, so each gets a flag of its own
        texts = [",".join(texts)]
    if "" in texts or (name == "fixture" and not texts):
        raise BadInput(f"{name} is empty; leave it out for the default")
    return [word for text in texts for word in ([f"{flag}={text}"] if text.startswith("-") else [flag, text])]


def _check_keywords(program: Path, flags: Mapping[str, Any]) -> None:
    """The command refuses an unknown flag, but never sees a keyword that is False or None."""
    for name in ("json", "markdown"):
        if name in flags:
            raise BadInput(f"{name} is not a keyword: the results have it as .{name}")
    if unseen := [name for name, value in flags.items() if value is None or value is False]:
        known = re.findall(r"--([\w-]+)", _process.run([str(program), "--help"], {}).stdout)
        if unknown := [name for name in unseen if name.replace("_", "-") not in known]:
            raise BadInput(f"the keyword {unknown[0]} was not expected. See {program.name} --help")


def _run(name: str, tiers: Tiers, fixture: Files | None, flags: dict[str, Any]) -> dict[str, Any]:
    program = built_file(f"bin/{name}")
    names, callables = _name_tiers(tiers, flags.get("stage") == "layer")
    if isinstance(flags.get("pdl"), bool) and not flags.pop("pdl"):
        flags["no_pdl"] = True
    _check_keywords(program, flags)
    flags["baseline"] = _baseline_name(flags.get("baseline"), names, callables)
    with tempfile.TemporaryDirectory(prefix="routerlab-") as folder:
        json_file, markdown_file = Path(folder, "results.json"), Path(folder, "results.md")
        flags = {"fixture": fixture, "tiers": names, **flags, "json": json_file, "markdown": markdown_file}
        ended = _process.run([str(program), *(word for item in flags.items() for word in _words(*item))], callables)
        if ended.returncode == 2:
            raise BadInput(ended.stderr.strip())
        if not (json_file.exists() and markdown_file.exists()):
            raise RouterlabError(f"{name} ended with code {ended.returncode} and no results:\n{ended.stderr}")
        document = json.loads(json_file.read_bytes())
        markdown = markdown_file.read_text(encoding="utf-8", errors="replace")
    extras = {"exit_code": ended.returncode, "text": ended.stdout, "log": ended.stderr, "markdown": markdown}
    return {**document, **extras, "json": document}
