"""A tensor of any file, as a numpy view that is read only where it is used."""

import errno
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..record.messages import InputError, RecordError, summarize

Values: TypeAlias = np.ndarray[Any, Any]

# numpy has no bf16, so that is held as two bytes of no type, which nothing can take for integers.
BF16 = np.dtype("V2")
_PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class Array:
    label: str  # FILE:NAME
    dtype: str  # bf16, fp32, int64 and so on
    shape: tuple[int, ...]
    load: Callable[[], Values]  # Raises InputError if it cannot be read, which matters only if it is used.
    attributes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def values(self) -> Values:
        return self.load()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        """All axes but the last count as rows, so [batch, sequence, H] reads as [tokens, H]."""
        return math.prod(self.shape[:-1])

    @property
    def columns(self) -> int:
        return self.shape[-1] if self.shape else 1

    def holding(self, values: Values) -> "Array":
        return replace(self, shape=values.shape, load=lambda: values)

    def declared(self, **attributes: str) -> "Array":
        return replace(self.holding(self.values), attributes=self.attributes | attributes)


def label_of(path: Path, name: str) -> str:
    return f"{path}:{name}" if name else str(path)


def type_name(dtype: np.dtype[Any]) -> str:
    return "opaque16" if dtype == BF16 else dtype.name.replace("float", "fp")


def number_in(array: Array) -> float:
    """Of an array with one element."""
    values = array.values.reshape(1)
    return float(((values.view("<u2").astype("u4") << 16).view("f4") if values.dtype == BF16 else values)[0])


def require_numbers(dtype: np.dtype[Any], label: str) -> None:
    if dtype.kind not in "biuf" and dtype != BF16:
        held = "pickled objects" if dtype.hasobject else f"values of the type {dtype}"
        raise InputError(f"{label} holds {held}, which are not read: save an array of plain numbers")


def quantised(label: str, dtype: str) -> InputError:
    return InputError(f"{label} is {dtype}, which is not read: dequantise it to bf16, fp16 or fp32")


def pieces(values: Values, at: Any = ()) -> Iterator[Any]:
    """Indices that cover `values` in row-major order, some megabytes at a time."""
    part = np.asarray(values[at])
    if part.nbytes <= _PIECE_BYTES:
        yield at
    elif step := _PIECE_BYTES // part[0].nbytes:
        yield from ((*at, slice(first, first + step)) for first in range(0, len(part), step))
    else:
        for index in range(len(part)):
            yield from pieces(values, (*at, index))


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """The libraries raise all manner of exceptions for a damaged file."""
    try:
        yield
    except (RecordError, ImportError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise  # While it was unpacked: no fault of this file.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: cannot open it: {error.strerror}") from error
        raise InputError(f"{path}: it is damaged or cut short ({summarize(error)}): save or copy it again") from error
