"""What a tier's signature asks for, and the keyword arguments that follow '?' in its name."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .messages import TierError

OFFERED = ("out", "token_ids", "is_padding")


@dataclass(frozen=True)
class Signature:
    stage: str | None  # None: a route, or logits alone, as each call's result shows
    takes: tuple[str, ...]  # of OFFERED
    parameters: dict[str, Any]


def read_signature(function: Callable[..., Any], declared_stage: str | None, query: str) -> Signature:
    parameters = parse_parameters(query)
    signature = _signature_of(function)
    if signature is None:
        return Signature(declared_stage, (), parameters)
    names = list(signature.parameters)
    takes = tuple(name for name in OFFERED if name in names)
    if reserved := [name for name in OFFERED if name in parameters]:
        raise TierError(f"'{reserved[0]}' cannot be a parameter after '?': routerlab passes it")
    try:
        signature.bind(None, None, **dict.fromkeys(takes), **parameters)
    except TypeError as error:
        given = ", ".join(["x or logits", "router", *(f"{name}=" for name in (*takes, *parameters))])
        raise TierError(
            f"a function of ({', '.join(names)}) cannot be called with ({given}): {error}. "
            "Further arguments need a default, or a value as in FILE.py:FUNC?key=value"
        ) from error
    return Signature(declared_stage or ("gate" if names[0] == "logits" else None), takes, parameters)


def parse_parameters(query: str) -> dict[str, Any]:
    """From a=1&b=0.5&c=true&d=fast come an int, a float, a bool and a string."""
    parameters: dict[str, Any] = {}
    for item in filter(None, query.split("&")):
        key, separator, text = item.partition("=")
        if not separator or not key.isidentifier():
            raise TierError(f"'{item}' is not a parameter: write ?key=value, and join several with &")
        if key in parameters:
            raise TierError(f"the parameter '{key}' is given twice")
        parameters[key] = _value_of(text)
    return parameters


def _value_of(text: str) -> Any:
    if not text.isalpha():  # "nan" and "inf" stay words
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """A torch module, compiled or not, shows its arguments only on `forward`. A C function may not show them at all."""
    inner = inspect.unwrap(function)
    inner = getattr(inner, "_orig_mod", inner)
    try:
        return inspect.signature(getattr(inner, "forward", inner))
    except ValueError:
        return None
