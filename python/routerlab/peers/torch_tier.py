"""Each stage in eager torch, as model code writes it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..router import Case, Router
from ..stage import StageCase
from ..tier import tier
from .limits import USUAL_EPSILON, cuts_groups, unless


def route() -> Callable[..., Any]:
    """The whole routing formula: F.linear, topk and softmax."""
    declare = tier(
        stage="route",
        scores_precision="fp32",
        weights_precision="fp32",
        declines=declines,
        versions={"torch": torch.__version__},
    )
    return declare(_route)


def linear() -> Callable[..., Any]:
    """Its first step alone, for which torch can pick another kernel of cuBLAS than our tier does."""
    return tier(stage="logits", declines=declines, versions={"torch": torch.__version__})(_linear)


def declines(case: Case) -> str | None:
    """F.linear has one type, the weight's. Widening to it loses nothing; narrowing would change the router."""
    weight, bias = case.router.weight, case.router.bias
    if weight is None:
        return "it needs hidden states and a weight"
    types = {case.input_dtype, weight.dtype, weight.dtype if bias is None else bias.dtype}
    return unless(
        len(types) == 1 or weight.dtype == torch.float32,
        "F.linear needs the hidden states, the weight and the bias in one type, or an fp32 weight",
    )


def _linear(x: Tensor, router: Router) -> Tensor:
    assert router.weight is not None
    dtype = router.weight.dtype
    return F.linear(x.to(dtype), router.weight, None if router.bias is None else router.bias.to(dtype))


def _route(
    x: Tensor, router: Router, token_ids: Tensor | None = None, is_padding: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    logits = _linear(x, router)
    weights, ids = _gate(logits, router, token_ids)
    if router.scale != 1:
        weights = weights * router.scale
    if router.expert_scale is not None:
        weights = weights * router.expert_scale[ids]
    if is_padding is not None:
        padded = is_padding[:, None]
        weights, ids = weights.masked_fill(padded, 0), ids.masked_fill(padded, -1)
    return logits, weights, ids


def _gate(logits: Tensor, router: Router, token_ids: Tensor | None) -> tuple[Tensor, Tensor]:
    if router.is_plain_softmax and router.renormalize and router.epsilon <= USUAL_EPSILON:
        best, ids = logits.topk(router.top_k)
        return best.softmax(-1, dtype=torch.float32), ids
    scores = _scores(logits, router.scoring)
    if router.hash_table is not None:
        assert token_ids is not None
        ids = router.hash_table[token_ids].long()
    else:
        ids = _ranking(logits, scores, router).topk(router.top_k).indices
    weights = scores.gather(-1, ids)
    if router.renormalize:
        weights = weights / (weights.sum(-1, keepdim=True) + router.epsilon)
    return weights, ids


def _scores(logits: Tensor, scoring: str) -> Tensor:
    if scoring == "softmax":
        return logits.softmax(-1, dtype=torch.float32)
    return logits.float().sigmoid() if scoring == "sigmoid" else F.softplus(logits.float()).sqrt()


def _ranking(logits: Tensor, scores: Tensor, router: Router) -> Tensor:
    if router.selection_bias is not None:
        scores = scores + router.selection_bias
    elif not cuts_groups(router):
        return logits  # scores can tie where logits do not
    if not cuts_groups(router):
        return scores
    groups = scores.view(len(scores), router.groups, router.experts // router.groups)
    summed = min(2, groups.shape[-1]) if router.group_score == "top2sum" else 1
    merit = groups.topk(summed).values.sum(-1)
    dropped = torch.ones_like(merit, dtype=torch.bool).scatter_(-1, merit.topk(router.top_groups).indices, False)
    return groups.masked_fill(dropped[..., None], -torch.inf).flatten(-2)


def sort() -> Callable[..., Any]:
    """The layout with as few kernels as torch's operators allow."""
    return tier(stage="layout", declines=lambda case: case.has_unrouted and "it takes no id of -1")(_sorted_tables)


def layout() -> Callable[..., Any]:
    return tier(stage="layout")(_five_tables)


# A tier's first call at a size is never captured, so these are made outside any graph. They are kept for good,
# since a graph may still read them.
@functools.cache
def _ones(count: int, device: torch.device) -> Tensor:
    return torch.ones(1, dtype=torch.int32, device=device).expand(count)


@functools.cache
def _offsets(count: int, device: torch.device) -> Tensor:
    """Only the leading zero is reused."""
    return torch.zeros(count + 1, dtype=torch.int32, device=device)


def _sort(bins: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    order = torch.argsort(bins, stable=True)
    index = bins if torch.__version__ >= (2, 8) else bins.long()  # type: ignore[operator]
    histogram = torch.zeros(count, dtype=torch.int32, device=bins.device)
    histogram.scatter_add_(0, index, _ones(len(bins), bins.device))
    offsets = _offsets(count, bins.device)
    torch.cumsum(histogram, 0, dtype=torch.int32, out=offsets[1:])
    return order, histogram, offsets


def _sorted_tables(ids: Tensor, _weights: Tensor, case: StageCase) -> dict[str, Tensor]:
    gather, histogram, offsets = _sort(ids.flatten(), case.experts)
    return {"histogram": histogram, "offsets": offsets, "gather": gather}


def _five_tables(ids: Tensor, weights: Tensor, case: StageCase) -> dict[str, Tensor]:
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


def norm() -> Callable[..., Any]:
    return tier(stage="norm")(_norm)


def _norm(
    x: Tensor, residual: Tensor | None, gain: Tensor, epsilon: float, gain_offset: float, scale: float
) -> tuple[Tensor, Tensor]:
    """As transformers rounds it: Llama's norm before a plain gain, and Gemma's after a gain of 1 + g."""
    total = x if residual is None else residual + x
    wide = total.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + epsilon)
    gained = normed * (gain_offset + gain.float()) if gain_offset else gain * normed.to(x.dtype)
    return (gained if scale == 1 else gained * scale).to(x.dtype), total
