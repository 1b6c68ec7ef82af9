"""What to record from a server, as vLLM's environment or the config of SGLang's hook gives it."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..record.messages import InputError
from ..record.options import DEFAULT_TOKENS, parse_count, parse_layers

_DEFAULTS = {"layers": "all", "tokens": DEFAULT_TOKENS, "mib": 1024}


@dataclass(frozen=True)
class RecordSettings:
    output: str
    layers: tuple[int, ...] | None  # None is every MoE layer.
    tokens: int
    mib: int  # for the tokens of all layers together


def read_settings(given: Mapping[str, Any], spell: Callable[[str], str]) -> RecordSettings:
    """`spell` gives a setting's name as the user writes it."""
    known = ("output", *_DEFAULTS)
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"routerlab: {spell(unknown[0])} is none of {', '.join(map(spell, known))}")
    if not isinstance(given.get("output"), str):
        raise InputError(f"routerlab: set {spell('output')} to the fixture's name, such as layer{{layer}}.h5")

    def parsed(name: str, parse: Callable[[str], Any]) -> Any:
        value = given.get(name, _DEFAULTS[name])
        try:
            return parse(",".join(map(str, value)) if isinstance(value, list) else str(value))
        except argparse.ArgumentTypeError as error:
            raise InputError(f"routerlab: {spell(name)}: {error}") from error

    counts = (parsed(name, parse_count) for name in ("tokens", "mib"))
    return RecordSettings(given["output"], parsed("layers", parse_layers), *counts)
