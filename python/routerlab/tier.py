"""The decorator with which a Python tier declares its stage, precision, limits and warm-up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from .errors import BadInput
from .router import Case, Router
from .stage import StageCase

Function = TypeVar("Function", bound=Callable[..., Any])

LATER_STEPS = {"dispatch": "layout", "combine": "layout", "gate-align": "align"}  # each with its stage
STAGES = ("logits", "gate", "route", "layout", "norm", "align", "experts", "prologue", "layer", *LATER_STEPS)
DEVICES = ("cuda", "cpu")
_FLOAT_TYPES = {
    "bf16": "bf16",
    "bfloat16": "bf16",
    "fp16": "fp16",
    "float16": "fp16",
    "fp32": "fp32",
    "float32": "fp32",
}
_ATTRIBUTE = "routerlab_declaration"


@dataclass(frozen=True)
class Declaration:
    """The arguments of `tier`, checked. Types are "bf16", "fp16" or "fp32"; None leaves a default."""

    stage: str | None = None
    device: str | None = None
    precision: str | None = None
    logits_precision: str | None = None
    scores_precision: str | None = None
    weights_precision: str | None = None
    logits_dtype: str | None = None
    rounds_before_bias: bool = False
    tanh_sigmoid: bool = False
    epsilon: float = 0.0
    defers_scale: bool = False
    shared_slots: int = 0
    shared_weight: float = 1.0
    packed: bool = False
    batch_invariant: bool = False
    min_tokens: int = 0
    max_tokens: int | None = None
    declines: Callable[[Any], object] | None = None
    prepare: Callable[..., Any] | None = None
    warm_up: tuple[int, ...] | Callable[[Router], Any] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    preconditions: Mapping[str, str] = field(default_factory=dict)

    def refusal(self, tokens: int, make_case: Callable[[], Case | StageCase]) -> str | None:
        """Why the tier declines a case, if it does."""
        if tokens < self.min_tokens:
            return f"it takes batches of at least {self.min_tokens}"
        if self.max_tokens is not None and tokens > self.max_tokens:
            return f"it takes batches of at most {self.max_tokens}"
        if not (reason := self.declines and self.declines(make_case())):
            return None
        return reason if isinstance(reason, str) else "its `declines` says so, and gives no reason"


def tier(
    *,
    stage: str | None = None,
    device: str | None = None,
    precision: object = None,
    logits_precision: object = None,
    scores_precision: object = None,
    weights_precision: object = None,
    logits_dtype: object = None,
    rounds_before_bias: bool = False,
    tanh_sigmoid: bool = False,
    epsilon: float = 0.0,
    defers_scale: bool = False,
    shared_slots: int = 0,
    shared_weight: float = 1.0,
    packed: bool = False,
    batch_invariant: bool = False,
    min_tokens: int = 0,
    max_tokens: int | None = None,
    declines: Callable[[Case], object] | Callable[[StageCase], object] | None = None,
    prepare: Callable[..., Any] | None = None,
    warm_up: Iterable[int] | Callable[[Router], Any] = (),
    versions: Mapping[str, object] | None = None,
    preconditions: str | Iterable[str] | Mapping[str, str] = (),
) -> Callable[[Function], Function]:
    """Declares what a signature cannot say; docs/python.md explains each argument.

    The result is called just as the function was. The function itself is left alone, so it can be declared twice.
    """
    _check_choice("stage", stage, STAGES)
    _check_choice("device", device, DEVICES)
    _check_count("shared_slots", shared_slots, least=0)
    _check_count("min_tokens", min_tokens, least=0)
    if max_tokens is not None:
        _check_count("max_tokens", max_tokens, least=min_tokens)
    for name, hook in (("declines", declines), ("prepare", prepare)):
        if hook is not None and not callable(hook):
            raise TypeError(f"routerlab.tier: {name} must be a function, not {hook!r}")
    common = float_type("precision", precision)
    declaration = Declaration(
        stage=stage,
        device=device,
        precision=common,
        logits_precision=float_type("logits_precision", logits_precision) or common,
        scores_precision=float_type("scores_precision", scores_precision) or common,
        weights_precision=float_type("weights_precision", weights_precision) or common,
        logits_dtype=float_type("logits_dtype", logits_dtype),
        rounds_before_bias=bool(rounds_before_bias),
        tanh_sigmoid=bool(tanh_sigmoid),
        epsilon=float(epsilon),
        defers_scale=bool(defers_scale),
        shared_slots=shared_slots,
        shared_weight=float(shared_weight),
        packed=bool(packed),
        batch_invariant=bool(batch_invariant),
        min_tokens=min_tokens,
        max_tokens=max_tokens,
        declines=declines,
        prepare=prepare,
        warm_up=warm_up if callable(warm_up) else _batch_sizes(warm_up),
        versions={name: str(version) for name, version in (versions or {}).items()},
        preconditions=_reasons_by_probe(preconditions),
    )

    def declare(function: Function) -> Function:
        @functools.wraps(function, updated=())
        def declared(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords)

        setattr(declared, _ATTRIBUTE, declaration)
        return cast(Function, declared)

    return declare


def declaration_of(function: object) -> Declaration:
    """Looks through wrappers and partials. A function that declares nothing gets the defaults."""
    while function is not None:
        declaration = getattr(function, _ATTRIBUTE, None)
        if isinstance(declaration, Declaration):
            return declaration
        function = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    return Declaration()


def float_type(argument: str, value: object) -> str | None:
    if value is None:
        return None
    name = _FLOAT_TYPES.get(str(value).removeprefix("torch."))
    if name is None:
        raise BadInput(f"{argument} must be 'bf16', 'fp16', 'fp32' or such a torch dtype, not {value!r}")
    return name


def _check_choice(argument: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise BadInput(f"routerlab.tier: {argument} must be one of {', '.join(choices)}, not {value!r}")


def _check_count(argument: str, value: object, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise BadInput(f"routerlab.tier: {argument} must be a whole number of at least {least}, not {value!r}")


def _reasons_by_probe(given: str | Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    if not isinstance(given, Iterable):
        raise TypeError(f"routerlab.tier: preconditions must be probes' names, or a dict of reasons, not {given!r}")
    if isinstance(given, Mapping):
        return {str(probe): str(reason) for probe, reason in given.items()}
    return dict.fromkeys([given] if isinstance(given, str) else map(str, given), "")


def _batch_sizes(sizes: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(sizes, Iterable):
        raise TypeError(f"routerlab.tier: warm_up must be a list of batch sizes or a function, not {sizes!r}")
    listed = tuple(sizes)
    for size in listed:
        _check_count("each batch size of warm_up", size, least=1)
    return listed
