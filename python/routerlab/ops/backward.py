"""The derivative of the formula of docs/routing.md, in fp32, with the choice of experts held fixed.

No sum here is made with atomics, so a gradient is the same from run to run.
"""

import math
from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_SOFTPLUS_IS_EXP_BELOW = -20.0


def product_gradients(known: Mapping[str, Any], by_logits: Tensor, wanted: Container[str]) -> dict[str, Tensor]:
    x, weight = known["x"], known["weight"]
    by_logits = by_logits.reshape(-1, weight.shape[0])
    found = {}
    if "x" in wanted:
        found["x"] = (by_logits @ weight.float()).view(x.shape)
    if "weight" in wanted:
        rows = x.reshape(-1, weight.shape[1]).float()
        if known["is_padding"] is not None:  # such a row may hold NaN, which zero does not cancel
            rows = torch.where((by_logits != 0).any(1, keepdim=True) | rows.isfinite(), rows, 0)
        found["weight"] = by_logits.T @ rows
    if "bias" in wanted:
        found["bias"] = by_logits.sum(0)
    return found


def gate_gradients(known: Mapping[str, Any], experts: Tensor, by_weights: Tensor, of_scale: bool) -> dict[str, Tensor]:
    """By the logits, and with `of_scale` by `expert_scale`. It works on logarithms, since scores underflow."""
    is_routed = experts[..., :1] >= 0
    experts = experts.clamp(min=0)
    y = torch.where(is_routed, known["logits"].float(), 0) * known["logit_scale"]
    slope = known["logit_scale"]
    if cap := known["soft_cap"]:
        slope = slope / torch.cosh(y / cap) ** 2
        y = cap * torch.tanh(y / cap)

    def spread(of_slots: Tensor) -> Tensor:
        """Only listed experts can repeat within a token."""
        may_repeat = known["hash_table"] is not None or known["given_ids"] is not None
        total = torch.zeros_like(y)
        for slots in [slice(j, j + 1) for j in range(known["top_k"])] if may_repeat else [slice(None)]:
            total = total.scatter_add(-1, experts[..., slots], of_slots[..., slots])
        return total

    chosen = y.gather(-1, experts)
    if known["mixer_threshold"]:
        rivals = _mixer_rivals(y, chosen, experts, known["mixer_threshold"])
        logs = chosen - rivals.logsumexp(-1)
    elif known["scoring"] == "softmax":
        logs = y.log_softmax(-1).gather(-1, experts)
    else:
        logs, log_slopes = _pointwise_logs(known["scoring"], chosen)

    shares, sum_counts = _normalised(known, logs)
    by_scales = torch.where(is_routed, by_weights, 0) * shares * known["scale"]
    by_logs = by_scales if known["expert_scale"] is None else by_scales * known["expert_scale"].float()[experts]
    if known["renormalize"]:
        by_logs = by_logs - shares * by_logs.sum(-1, keepdim=True) * sum_counts

    if known["mixer_threshold"]:
        by_y = spread(by_logs) - (by_logs[..., None] * rivals.softmax(-1)).sum(-2)
    elif known["scoring"] != "softmax":
        by_y = spread(by_logs * log_slopes)
    elif known["renormalize"] and not known["epsilon"] and not known["sum_floor"]:
        by_y = spread(by_logs)  # the softmax's denominator cancels
    else:
        by_y = spread(by_logs) - by_logs.sum(-1, keepdim=True) * y.softmax(-1)
    found = {"logits": by_y * slope}
    if of_scale:
        found["expert_scale"] = spread(by_scales).reshape(-1, y.shape[-1]).sum(0)
    return found


def _pointwise_logs(scoring: str, y: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm of each score, and its derivative."""
    if scoring == "sigmoid":
        return functional.logsigmoid(y), torch.sigmoid(-y)
    bounded = y.clamp(min=_SOFTPLUS_IS_EXP_BELOW)
    softplus = functional.softplus(bounded)
    return (softplus.log() + (y - bounded)) / 2, bounded.sigmoid() / softplus / 2


def _mixer_rivals(y: Tensor, chosen: Tensor, experts: Tensor, threshold: float) -> Tensor:
    """[..., k, E]: for each slot, the values that its softmax is over, and -inf for the others."""
    is_it = experts[..., None] == torch.arange(y.shape[-1], device=y.device)
    was_taken = is_it.cumsum(-2).bool() & ~is_it
    y, top = y[..., None, :], chosen[..., None]
    return torch.where(was_taken | ((top - y) / torch.maximum(y.abs(), top) > threshold), -math.inf, y)


def _normalised(known: Mapping[str, Any], logs: Tensor) -> tuple[Tensor, Tensor | float]:
    """The weights before any scale, and whether the divisor is their sum and not the floor."""
    if not known["renormalize"]:
        return logs.exp(), 0.0
    top = logs.amax(-1, keepdim=True)
    logs = logs - top
    divisor = logs.exp().sum(-1, keepdim=True)
    if known["epsilon"]:
        divisor = divisor + (math.log(known["epsilon"]) - top).exp()
    if not known["sum_floor"]:
        return logs.exp() / divisor, 1.0
    floor = (math.log(known["sum_floor"]) - top).exp()
    return logs.exp() / torch.maximum(divisor, floor), divisor >= floor
