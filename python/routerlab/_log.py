"""A full or closed log loses its lines, and not the work that prints them."""

import contextlib
import io
import os
import sys
from typing import Any


class _Forgiving(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return os.write(self._descriptor, data)
        return len(data)


def forgive_log_errors() -> None:
    """For a process of ours whose stdout and stderr carry no results."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(_Forgiving(descriptor)), errors="backslashreplace", line_buffering=True)
        for descriptor in (1, 2)
    )
