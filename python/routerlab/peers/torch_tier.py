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
from .limits import USUAL_EPSILON, cuts_groups, needs_bf16_operands, needs_no_bias, unless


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


def linear_fp32() -> Callable[..., Any]:
    """As the engines get fp32 logits from cuBLAS."""

    @tier(
        stage="logits",
        device="cuda",
        logits_dtype="fp32",
        declines=linear_fp32_declines,
        versions={"torch": torch.__version__},
    )
    def launch(x: Tensor, router: Router) -> Tensor:
        assert router.weight is not None
        return torch.mm(x, router.weight.T, out_dtype=torch.float32)

    return launch


def linear_fp32_declines(case: Case) -> str | None:
    return needs_bf16_operands(case) or needs_no_bias(case.router)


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
    x: Tensor,
    router: Router,
    token_ids: Tensor | None = None,
    given_ids: Tensor | None = None,
    is_padding: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    logits = _linear(x, router)
    if given_ids is not None and is_padding is not None:
        given_ids = given_ids.masked_fill(is_padding[:, None], 0)
    weights, ids = _gate(logits, router, token_ids, given_ids)
    if router.scale != 1:
        weights = weights * router.scale
    if router.expert_scale is not None:
        weights = weights * router.expert_scale[ids]
    if router.replicas is not None:
        ids = router.replicas[:, 0][ids]
    if is_padding is not None:
        padded = is_padding[:, None]
        weights, ids = weights.masked_fill(padded, 0), ids.masked_fill(padded, -1)
    return logits, weights, ids


def _gate(logits: Tensor, router: Router, token_ids: Tensor | None, given_ids: Tensor | None) -> tuple[Tensor, Tensor]:
    if router.is_plain_softmax and router.renormalize and router.epsilon <= USUAL_EPSILON:
        best, ids = logits.topk(router.top_k)
        return best.softmax(-1, dtype=torch.float32), ids
    if router.logit_scale != 1:
        logits = logits.float() * router.logit_scale
    if router.soft_cap:
        logits = router.soft_cap * torch.tanh(logits.float() / router.soft_cap)
    if router.mixer_threshold:
        return _sparsemixer(logits.float(), router)
    scores = _scores(logits, router.scoring)
    ids = given_ids.long() if given_ids is not None else _choose_or_look_up(logits, scores, router, token_ids)
    # As Inkling and routing replay do it, so that scores which all underflow still have a ratio.
    if (
        (given_ids is not None or router.shared_experts)
        and router.renormalize
        and not router.epsilon + router.sum_floor
    ):
        return _log_scores(logits.gather(-1, ids).float(), router.scoring).softmax(-1), ids
    weights = scores.gather(-1, ids)
    if router.renormalize:
        total = weights.sum(-1, keepdim=True) + router.epsilon
        weights = weights / (total.clamp(min=router.sum_floor) if router.sum_floor else total)
    return weights, ids


def _sparsemixer(logits: Tensor, router: Router) -> tuple[Tensor, Tensor]:
    best, ids = logits.topk(router.top_k)
    weights = []
    for slot in range(router.top_k):
        top = best[:, slot, None]
        far = (top - logits) / torch.maximum(logits.abs(), top) > router.mixer_threshold
        close = logits.masked_fill(far.scatter(-1, ids[:, :slot], True), -torch.inf)
        weights.append(close.softmax(-1).gather(-1, ids[:, slot, None]))
    return torch.cat(weights, -1), ids


def _scores(logits: Tensor, scoring: str) -> Tensor:
    if scoring == "softmax":
        return logits.softmax(-1, dtype=torch.float32)
    return logits.float().sigmoid() if scoring == "sigmoid" else F.softplus(logits.float()).sqrt()


def _log_scores(logits: Tensor, scoring: str) -> Tensor:
    """Up to a term that a token's experts share."""
    if scoring == "softmax":
        return logits
    return F.logsigmoid(logits) if scoring == "sigmoid" else F.softplus(logits).log() / 2


def _choose_or_look_up(logits: Tensor, scores: Tensor, router: Router, token_ids: Tensor | None) -> Tensor:
    def choose(bias: Tensor | None) -> Tensor:
        if bias is None:
            return _choose(scores if cuts_groups(router) else logits, router)  # scores can tie where logits do not
        return _choose((logits if router.bias_on_logits else scores) + bias, router)

    if router.hash_table is None and router.image_bias is None:
        return choose(router.selection_bias)
    assert token_ids is not None
    if router.image_bias is None:
        assert router.hash_table is not None
        return router.hash_table[token_ids].long()
    is_image = ((token_ids >= router.image_token_first) & (token_ids <= router.image_token_last))[:, None]
    if router.hash_table is not None:
        looked_up = router.hash_table[token_ids.masked_fill(is_image[:, 0], 0)]
        return torch.where(is_image, choose(router.image_bias), looked_up)
    assert router.selection_bias is not None
    return choose(torch.where(is_image, router.image_bias, router.selection_bias))


def _choose(ranking: Tensor, router: Router) -> Tensor:
    ranked = router.experts - router.shared_experts
    groups = ranking[:, :ranked].reshape(len(ranking), router.groups, ranked // router.groups)
    if cuts_groups(router):
        summed = router.group_best or (2 if router.group_score == "top2sum" else 1)
        merit = groups.topk(summed).values.sum(-1)
        groups = groups.masked_fill(_all_but_best(merit, router.top_groups)[..., None], -torch.inf)
    if 0 < router.group_quota < groups.shape[-1]:
        groups = groups.masked_fill(_all_but_best(groups, router.group_quota), -torch.inf)
    ids = groups.flatten(-2).topk(router.top_k - router.shared_experts).indices
    if not router.shared_experts:
        return ids
    return torch.cat((ids, torch.arange(ranked, router.experts, device=ids.device).expand(len(ids), -1)), -1)


def _all_but_best(values: Tensor, count: int) -> Tensor:
    return torch.ones_like(values, dtype=torch.bool).scatter_(-1, values.topk(count).indices, False)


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
