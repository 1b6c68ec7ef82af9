"""The whole routing formula in eager torch, as model code writes it: F.linear, topk and softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..router import Case, Router
from ..tier import tier
from .limits import USUAL_EPSILON, cuts_groups, unless


def route() -> Callable[..., Any]:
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
