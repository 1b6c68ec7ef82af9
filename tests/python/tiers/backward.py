"""Routers whose forward pass is right. Their backward passes are right too, unless they are given a fault."""

import torch
import torch.nn.functional as F
from whole_formula import gate

import routerlab


class _ScalesGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, values, factor):
        context.factor = factor
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.factor, None


class _ForgetsTheSum(torch.autograd.Function):
    """The weights of a renormalised softmax, whose backward pass takes the denominator for a constant."""

    @staticmethod
    def forward(context, logits, weights, ids):
        context.save_for_backward(logits, weights, ids)
        return weights.clone()

    @staticmethod
    def backward(context, gradient):
        logits, weights, ids = context.saved_tensors
        return torch.zeros_like(logits).scatter(1, ids, gradient * weights), None, None


@routerlab.tier(device="cpu")
def logits(x, router, fault=None):
    bias = None if router.bias is None else router.bias.float()
    if fault == "frozen-bias":
        bias = bias.detach()
    return F.linear((x.detach() if fault == "frozen-input" else x).float(), router.weight.float(), bias)


@routerlab.tier(device="cpu")
def route(x, router, token_ids=None, given_ids=None, fault=None):
    z = logits(x, router, fault)
    weights, ids = gate(z, router, token_ids, given_ids)
    if fault in ("dropped", "too-large"):
        weights = _ScalesGradient.apply(weights, 0 if fault == "dropped" else 1.05)
    if fault == "constant-sum":
        weights = _ForgetsTheSum.apply(z, weights.detach(), ids)
    if fault == "in-place":
        weights = weights.log().exp().mul_(1)
    return (z.detach() if fault == "frozen-logits" else z), weights, ids


@routerlab.tier(device="cpu", rounds_before_bias=True)
def in_bf16(x, router):
    z = x @ router.weight.T + router.bias
    top, ids = z.topk(router.top_k)
    return z, top.softmax(1), ids


@routerlab.tier(device="cpu", prepare=lambda router: router.weight.float().T.contiguous())
def prepared_into_out(x, router, out):
    out.logits.copy_(x.float() @ router.prepared + router.bias)
    top, ids = out.logits.topk(router.top_k)
    out.weights.copy_(top.softmax(1))
    out.ids.copy_(ids)
