"""Puts torch's work on the worker's stream, which may be capturing a graph."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def on_stream(device: torch.device, handle: int | None) -> Iterator[None]:
    with torch.no_grad():
        if device.type != "cuda":
            yield
            return
        with torch.cuda.stream(_stream(device, handle)):
            if torch.cuda.is_current_stream_capturing():
                with torch.cuda.use_mem_pool(_graph_pool()):
                    yield
            else:
                yield


@functools.cache
def _stream(device: torch.device, handle: int | None) -> Any:
    if not handle:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(handle, device)  # type: ignore[no-untyped-call]


@functools.cache
def _graph_pool() -> Any:
    """A replay writes to memory that its capture has long since freed, so nothing outside graphs may be given it."""
    pool = torch.cuda.MemPool()
    # Never destroyed: its destructor calls CUDA, which at exit may be gone, or broken by a faulty tier.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    return pool
