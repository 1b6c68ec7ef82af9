"""Fills the memory that torch hands out, so that an element that a kernel never wrote cannot pass by luck.

The allocator would otherwise return the block that holds the last call's right answer. The filling sits under torch's
dispatcher, where it also covers C++ extensions, and where torch.compile cannot see it: a dispatch mode, a function mode
or a patched torch.empty would each cause a recompilation, and deterministic mode changes kernels.
"""

import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch

_POISONS: dict[torch.dtype, float | int] = {
    **dict.fromkeys((torch.bfloat16, torch.float16, torch.float32, torch.float64), math.nan),
    **{
        dtype: int.from_bytes(b"\x7f" * dtype.itemsize, "little")
        for dtype in (
            torch.uint8,
            torch.int8,
            torch.int16,
            torch.int32,
            torch.int64,
            torch.uint16,
            torch.uint32,
            torch.uint64,
        )
    },
}
_OPERATORS = ("empty.memory_format", "empty_strided")  # empty_like and new_empty end in these
_INDUCTOR_ALLOCATORS = ("_empty_strided_cpu", "_empty_strided_cuda")  # these skip the dispatcher

_filling = False


class Poisoner:
    """Hooks torch's allocations from its making until `close`."""

    def __init__(self) -> None:
        self._library: Any = None
        self._supported = hasattr(torch.library, "get_kernel")
        if not self._supported:
            print("warning: before torch 2.9 new tensors cannot be poisoned; a tier can take out=", file=sys.stderr)
        # Generated code binds these as it loads, so they have to be in place before anything is compiled.
        self._guards = torch._C._dynamo.guards
        self._originals = {name: getattr(self._guards, name) for name in _INDUCTOR_ALLOCATORS}
        for name, original in self._originals.items():
            setattr(self._guards, name, _poisoning(original))

    def call(self, poisoned: bool, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        global _filling
        # The hook costs microseconds, so a call that may be timed runs without it.
        if not poisoned:
            self._unhook()
        elif self._library is None and self._supported:
            self._hook()
        _filling = poisoned
        try:
            return function(*arguments, **keywords)
        finally:
            _filling = False

    def close(self) -> None:
        self._unhook()
        for name, original in self._originals.items():
            setattr(self._guards, name, original)

    def _hook(self) -> None:
        self._library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of any kernel that is overridden
            for key in ("CPU", "CUDA") if torch.version.cuda else ("CPU",):
                for operator in _OPERATORS:
                    original = torch.library.get_kernel(f"aten::{operator}", key)
                    self._library.impl(operator, _poisoning(original.call_boxed), key, with_keyset=True)

    def _unhook(self) -> None:
        if self._library is not None:
            self._library._destroy()
            self._library = None


def _poisoning(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def allocate_poisoned(*arguments: Any, **keywords: Any) -> torch.Tensor:
        tensor = allocate(*arguments, **keywords)
        if _filling and tensor.dtype in _POISONS and tensor.numel():
            tensor.fill_(_POISONS[tensor.dtype])
        return tensor

    return allocate_poisoned
