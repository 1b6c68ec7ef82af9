"""What a tier's signature asks for, and the keyword arguments that follow '?' in its name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from .messages import TierError

OFFERED = ("out", "token_ids", "given_ids", "is_padding", "valid_tokens")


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
    _refuse_reserved(OFFERED, parameters)
    try:
        signature.bind(None, None, **dict.fromkeys(takes), **parameters)
    except TypeError as error:
        given = ", ".join(["x or logits", "router", *(f"{name}=" for name in (*takes, *parameters))])
        raise TierError(
            f"a function of ({', '.join(names)}) cannot be called with ({given}): {error}. "
            "Further arguments need a default, or a value as in FILE.py:FUNC?key=value"
        ) from error
    return Signature(declared_stage or ("gate" if names[0] == "logits" else None), takes, parameters)


class StageSignature:
    """For any stage but the router. A parameter gets what has its name; a required one, else, what has its place.

    Without `tensors`, all goes by name. With `shares_query`, the function gets only the keywords that it names.
    """

    def __init__(
        self, function: Callable[..., Any], stage: str, tensors: Sequence[str], query: str, shares_query: bool = False
    ) -> None:
        self.stage = stage
        self._order = (*tensors, "case") if tensors else ()
        self._keywords = parse_parameters(query)
        _refuse_reserved((*tensors, "case", "out", "prepared"), self._keywords)
        signature = _signature_of(function) or inspect.Signature([Parameter("arguments", Parameter.VAR_POSITIONAL)])
        self.takes = signature.parameters
        if shares_query:
            self._keywords = {name: value for name, value in self._keywords.items() if name in self.takes}
        try:
            signature.bind_partial(**self._keywords)
        except TypeError as error:
            raise self._unfit(str(error)) from error
        self._placed = [name for name, one in self.takes.items() if one.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        self._takes_more = any(one.kind == Parameter.VAR_POSITIONAL for one in self.takes.values())
        has_places = self._takes_more or len(self._placed) >= len(self._order)
        if not has_places and not any(name in self.takes for name in tensors):
            raise self._unfit("it has too few parameters")
        self.may_take_case = (has_places and bool(tensors)) or "case" in self.takes

    def bind(self, offered: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        arguments, keywords = [], dict(self._keywords)
        for place, (name, parameter) in enumerate(self.takes.items()):
            if parameter.kind == Parameter.VAR_POSITIONAL:
                arguments += [offered[later] for later in self._order[place:]]
            elif parameter.kind == Parameter.KEYWORD_ONLY and name in offered:
                keywords.setdefault(name, offered[name])
            elif name in self._placed and (name in keywords or name in offered):
                arguments.append(keywords.pop(name) if name in keywords else offered[name])
            elif name in self._placed and parameter.default is not Parameter.empty:
                arguments.append(parameter.default)
            elif name in self._placed and place < len(self._order):
                arguments.append(offered[self._order[place]])
            elif (
                parameter.kind != Parameter.VAR_KEYWORD
                and parameter.default is Parameter.empty
                and name not in keywords
            ):
                raise self._unfit(f"'{name}' is none of {', '.join(offered)}")
        return arguments, keywords

    def _unfit(self, why: str) -> TierError:
        by_place = f"with ({', '.join(self._order)}), or " if self._order else ""
        return TierError(
            f"a tier of the {self.stage} is called {by_place}with tensors and settings by name, "
            f"and this takes ({', '.join(self.takes)}): {why}"
        )


def _refuse_reserved(names: Sequence[str], parameters: Mapping[str, Any]) -> None:
    if reserved := [name for name in names if name in parameters]:
        raise TierError(f"'{reserved[0]}' cannot be a parameter after '?': routerlab passes it")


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
