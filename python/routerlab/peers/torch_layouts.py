"""The layout in torch's own operators, with as few kernels as they allow."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..stage import StageCase
from ..tier import tier

Tables = dict[str, torch.Tensor]


# A tier's first call at a size is never captured, so these are made outside any graph. They are kept for good,
# since a graph may still read them.
@functools.cache
def _ones(count: int, device: torch.device) -> torch.Tensor:
    return torch.ones(1, dtype=torch.int32, device=device).expand(count)


@functools.cache
def _offsets(count: int, device: torch.device) -> torch.Tensor:
    """Only the leading zero is reused."""
    return torch.zeros(count + 1, dtype=torch.int32, device=device)


def _sort(bins: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    order = torch.argsort(bins, stable=True)
    index = bins if torch.__version__ >= (2, 8) else bins.long()  # type: ignore[operator]
    histogram = torch.zeros(count, dtype=torch.int32, device=bins.device)
    histogram.scatter_add_(0, index, _ones(len(bins), bins.device))
    offsets = _offsets(count, bins.device)
    torch.cumsum(histogram, 0, dtype=torch.int32, out=offsets[1:])
    return order, histogram, offsets


def _declines_unrouted(case: Any) -> str | None:
    return "it takes no id of -1" if case.has_unrouted else None


@tier(declines=_declines_unrouted)
def sort(ids: torch.Tensor, _weights: torch.Tensor, case: StageCase) -> Tables:
    gather, histogram, offsets = _sort(ids.flatten(), case.experts)
    return {"histogram": histogram, "offsets": offsets, "gather": gather}


def layout(ids: torch.Tensor, weights: torch.Tensor, case: StageCase) -> Tables:
    flat = ids.flatten()
    order, histogram, offsets = _sort(flat % (case.experts + 1), case.experts + 1)  # -1 gets a last bin of its own
    places = torch.arange(len(flat), dtype=torch.int32, device=ids.device)
    unused = places >= offsets[-2]
    scatter = torch.empty_like(places).scatter_(0, order, places.masked_fill_(unused, -1))
    gate_scales = weights.flatten()[order].masked_fill_(unused, 0)
    return {
        "histogram": histogram[:-1],
        "offsets": offsets[:-1],
        "gather": order.masked_fill_(unused, -1),
        "scatter": scatter,
        "gate_scales": gate_scales,
    }


TIERS: dict[str, Callable[..., Any]] = {"torch-sort": sort, "torch-layout": layout}
