"""What a Python tier of any stage but the router is told of a case."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class StageCase(SimpleNamespace):
    """One batch. Each of the stage's settings is an attribute too, such as the layout's `experts` and `ranks`."""

    tokens: int
    tensors: dict[str, Tensor | None]  # with shapes, types and strides, but no data. An absent one is None
