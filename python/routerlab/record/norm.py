"""Finds the residual add and the RMSNorm that feed a router, by following its input back through a layer's operations.

No family is named: a gain may be applied inside the norm's module or, as in Gemma 4, by the router.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .recording import DTYPE_NAMES, Norm

_COPIES = ("to", "float", "type", "type_as", "view", "reshape", "flatten", "contiguous", "clone")
_FOLLOWED = ("add", "mul", "pow", "rsqrt", "rms_norm", *_COPIES)
_ROUNDINGS = 8  # Gemma 4 has the most, with five.
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class _Value:
    """An operand as it was when it was used, with the operation that made it, if that is one that is followed."""

    value: Any
    time: int = 0
    operation: str = ""
    operands: tuple[_Value, ...] = ()

    def sources(self) -> list[_Value]:
        """Itself, and all that it is a cast or a view of."""
        return [self, *self.operands[0].sources()] if self.operation in _COPIES else [self]

    def made_by(self, *operations: str) -> tuple[_Value, ...]:
        origin = self.sources()[-1]
        return origin.operands if origin.operation in operations else ()

    def stored(self) -> torch.Tensor:
        """In the type that it has in memory, and not the one that a norm widens it to."""
        tensors: list[torch.Tensor] = [source.value for source in self.sources()]
        return min(tensors, key=lambda tensor: tensor.dtype.itemsize).detach().to("cpu", copy=True)

    def axes(self) -> int:
        return self.value.ndim if isinstance(self.value, torch.Tensor) else 0


class _Trace(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._origins: Any = WeakIdKeyDictionary()
        self._clock = itertools.count(1)

    def value_of(self, operand: Any) -> _Value:
        return _Value(operand, *(self._origins.get(operand, ()) if isinstance(operand, torch.Tensor) else ()))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        operation = {"__radd__": "add", "__rmul__": "mul"}.get(name, name.strip("_"))
        followed = operation in _FOLLOWED and args and "alpha" not in kwargs
        operands = [self.value_of(operand) for operand in (*args, *kwargs.values())] if followed else []
        in_place = name in ("add_", "mul_") and followed
        if in_place:
            operands[0] = replace(operands[0], value=args[0].detach().clone())
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor) and (in_place or not any(result is operand for operand in args)):
            self._origins[result] = next(self._clock), operation if followed else "", tuple(operands)
        return result


def _split_constant(total: _Value) -> tuple[_Value, float]:
    """The tensor and the number in a sum of the two; else the value itself, and 0."""
    for first, second in itertools.permutations(total.made_by("add"), 2):
        if not second.axes():
            return first, float(second.value)
    return total, 0.0


def _unwind(output: _Value, factors: list[_Value]) -> tuple[_Value, float] | None:
    """The input and the epsilon of the RMSNorm in a product, whose other factors are added to `factors`."""
    if len(operands := output.made_by("rms_norm")) == 4:
        source, _shape, gain, epsilon = operands
        factors += [gain] if gain.axes() else []
        return source, torch.finfo(source.value.dtype).eps if epsilon.value is None else float(epsilon.value)
    for rows, other in itertools.permutations(output.made_by("mul"), 2):
        if rows.axes() > 1 and other.axes() < 2:
            factors.append(other)
            return _unwind(rows, factors)
        if other.axes() > 1 and other.value.shape[-1] == 1 and (root := other.made_by("rsqrt", "pow")):
            return rows, _split_constant(root[0])[1]
    return None


def _read_norm(states: _Value) -> Norm | None:
    """What the operations suggest. Only `_reproduces` can tell that it is so."""
    factors: list[_Value] = []
    if (found := _unwind(states, factors)) is None:
        return None
    (source, epsilon), hidden = found, states.value.shape[-1]
    scale, gains = 1.0, [_split_constant(factor) for factor in factors if factor.axes()]
    for factor in factors:
        scale *= 1.0 if factor.axes() else float(factor.value)
    terms = source.made_by("add")
    if not terms or any(not term.axes() or term.value.numel() != source.value.numel() for term in terms):
        terms = (source,)
    # The residual is the older term. Under autocast it is also the wider one.
    parts = [term.stored() for term in sorted(terms, key=lambda term: -term.time)]
    dtype = torch.promote_types(parts[0].dtype, parts[-1].dtype)
    gain, offset = (gains[0][0].stored(), gains[0][1]) if gains else (torch.ones(hidden, dtype=dtype), 0)
    if len(gains) > 1 or gain.shape != (hidden,) or offset not in (0, 1) or not {dtype, gain.dtype} <= set(DTYPE_NAMES):
        return None
    x, *residual = (part.to(dtype).reshape(-1, hidden) for part in parts)
    return Norm(x, residual[0] if residual else None, gain, epsilon, int(offset), scale)


def _reproduces(norm: Norm, states: torch.Tensor) -> bool:
    """In FP64, within a few roundings of the narrower type. The floor allows for a long sum in fp32."""
    types = torch.finfo(norm.x.dtype), torch.finfo(states.dtype)
    relative = _ROUNDINGS * max(2**-20, *(one.eps / 2 for one in types))
    gain = (norm.gain_offset + norm.gain.double()) * norm.scale
    underflow = max(one.tiny for one in types) * gain.abs().clamp(min=1)
    for rows in torch.arange(len(states)).split(_ROWS_AT_ONCE):  # type: ignore[no-untyped-call]
        total = norm.x[rows].double() + (0 if norm.residual is None else norm.residual[rows].double())
        exact = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + norm.epsilon) * gain
        if not ((states[rows] - exact).abs() <= relative * exact.abs() + underflow).all():
            return False
    return True


def _joined(norms: list[Norm | None], rows: torch.Tensor | slice) -> Norm | None:
    """One norm with the chosen rows of all, if all were seen and are alike."""
    seen = [norm for norm in norms if norm is not None]
    residuals = [norm.residual for norm in seen if norm.residual is not None]
    if not seen or len(seen) < len(norms) or len(residuals) not in (0, len(seen)):
        return None
    x = torch.cat([norm.x for norm in seen])
    return replace(seen[0], x=x[rows], residual=torch.cat(residuals)[rows] if residuals else None)


class NormTap:
    """Collects the norm ahead of a router. `discard` and `commit` are as for the router's own tap."""

    def __init__(self) -> None:
        self._trace = _Trace()
        self._pending: list[Norm | None] = []
        self._kept: list[Norm | None] = []

    @contextmanager
    def tracing(self) -> Iterator[None]:
        try:
            with self._trace:
                yield
        finally:
            self._trace = _Trace()  # The old one holds operands alive.

    def observe(self, states: torch.Tensor) -> None:
        self._pending.append(_read_norm(self._trace.value_of(states)))

    def discard(self) -> None:
        self._pending = []

    def commit(self, keep: torch.Tensor) -> None:
        self._kept.append(_joined(self._pending, keep))
        self.discard()

    def reproducing(self, states: torch.Tensor) -> Norm | None:
        """The norm of all kept tokens, if it gives these hidden states."""
        norm, self._kept = _joined(self._kept, slice(None)), []
        return norm if norm is not None and _reproduces(norm, states) else None
