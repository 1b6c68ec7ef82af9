"""A Python function as a layout tier: what the worker's callbacks do."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..stage import StageCase
from ..tier import Declaration
from . import abi, layout_abi, tensors
from .messages import TierError
from .poison import Poisoner
from .signature import parse_parameters
from .streams import on_stream

_CODES = {**tensors.DTYPE_CODES, torch.bool: layout_abi.BOOL, torch.uint8: layout_abi.BOOL}


class PythonLayoutTier:
    def __init__(
        self, function: Callable[..., Any], declaration: Declaration, query: str, device: str, poisoner: Poisoner
    ) -> None:
        self._function = function
        self._declaration = declaration
        self._parameters = parse_parameters(query)
        self._takes_out = _takes_out(function, self._parameters)
        self._device = torch.device("cuda", 0) if device == "cuda" else torch.device("cpu")
        self._poisoner = poisoner
        self._last_tables: list[torch.Tensor] = []  # which the worker may still read

    def declines(self, batch: layout_abi.Batch) -> str | None:
        declared: Any = self._declaration
        if batch.tokens < declared.min_tokens:
            return f"it takes batches of at least {declared.min_tokens}"
        if declared.max_tokens is not None and batch.tokens > declared.max_tokens:
            return f"it takes batches of at most {declared.max_tokens}"
        reason = declared.declines and declared.declines(_case_of(batch))
        return (reason if isinstance(reason, str) else "its `declines` says so") if reason else None

    def launch(self, batch: layout_abi.Batch) -> None:
        with on_stream(self._device, batch.stream):
            ids, weights = tensors.matrix(batch.ids, self._device), tensors.matrix(batch.weights, self._device)
            keywords = dict(self._parameters)
            if self._takes_out:
                keywords["out"] = {name: self._buffer(name, getattr(batch, name)) for name in layout_abi.TABLES}
            poisoned = bool(batch.verifying)
            result = self._poisoner.call(poisoned, self._function, ids, weights, _case_of(batch), **keywords)
            tables = _tables_in(keywords.get("out") if result is None else result)
            for name in set(layout_abi.TABLES) - set(tables):
                getattr(batch, name).data = None
            self._last_tables = [self._hand_over(name, table, batch) for name, table in tables.items()]

    def _buffer(self, name: str, target: abi.Matrix) -> torch.Tensor:
        dtype = torch.bool if target.dtype == layout_abi.BOOL else tensors.DTYPES[target.dtype]
        flat = tensors.vector(target.data, dtype, target.rows * target.columns, self._device)
        assert flat is not None, "the worker gave no buffer"
        return flat.view(_shape_of(name, target))

    def _hand_over(self, name: str, table: torch.Tensor, batch: layout_abi.Batch) -> torch.Tensor:
        target: abi.Matrix = getattr(batch, name)
        if table.shape != _shape_of(name, target):
            raise TierError(f"it returned {name} of shape {list(table.shape)}, not {list(_shape_of(name, target))}")
        if table.device != self._device:
            advice = '; for a tier on the CPU, declare @routerlab.tier(device="cpu")' if table.is_cpu else ""
            raise TierError(f"it returned {name} on {table.device}, but its inputs are on {self._device}{advice}")
        if batch.verifying:  # nothing reads the tables during a timing, so no copy of them is timed
            table = tensors.plain(table)
            if table.dtype not in _CODES:
                table = table.float() if table.is_floating_point() else table.int()
            table = table.contiguous()
            target.dtype = _CODES[table.dtype]
            target.data = table.data_ptr() or target.data  # an empty tensor has no address
        return table


def _takes_out(function: Callable[..., Any], parameters: Mapping[str, Any]) -> bool:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:  # a C function may not show its arguments
        return False
    takes_out = "out" in signature.parameters
    try:
        signature.bind(None, None, None, **({"out": None} if takes_out else {}), **parameters)
    except TypeError as error:
        raise TierError(
            f"with --ep, a tier is called with (ids, weights, case), and this takes ({', '.join(signature.parameters)})"
            f": {error}"
        ) from error
    return takes_out


def _case_of(batch: layout_abi.Batch) -> StageCase:
    return StageCase(
        tokens=batch.tokens,
        top_k=batch.top_k,
        experts=batch.experts,
        ranks=batch.ranks,
        rank=batch.rank,
        placement=layout_abi.PLACEMENTS[batch.placement],
        has_unrouted=bool(batch.has_unrouted),
        has_repeats=bool(batch.has_repeats),
    )


def _shape_of(name: str, target: abi.Matrix) -> tuple[int, ...]:
    return (target.rows, target.columns) if name == "token_in_rank" else (target.rows,)


def _tables_in(result: Any) -> dict[str, torch.Tensor]:
    """A dict, a named tuple or a dataclass. A table that is None is left out."""
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    elif hasattr(result, "_asdict"):
        result = result._asdict()
    known = ", ".join(layout_abi.TABLES)
    if not isinstance(result, Mapping):
        raise TierError(f"it returned {type(result).__name__}, but a layout tier returns a dict with any of {known}")
    tables = {name: table for name, table in result.items() if table is not None}
    for name, table in tables.items():
        if name not in layout_abi.TABLES:
            raise TierError(f"it returned {name!r}, which is none of {known}")
        if not isinstance(table, torch.Tensor):
            raise TierError(f"it returned {name} as {type(table).__name__}, not as a torch tensor")
    return tables
