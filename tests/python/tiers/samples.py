"""Python tiers for the tests, right and faulty, for a renormalised softmax rule. All run on the CPU."""

import ctypes
import os
from pathlib import Path

import torch
import torch.nn.functional as F

import routerlab

on_cpu = routerlab.tier(device="cpu")


def exact_logits(x, router):
    return F.linear(x.double(), router.weight.double(), None if router.bias is None else router.bias.double()).float()


def top_k(logits, router):
    top, ids = logits.float().topk(router.top_k)
    return top.softmax(dim=1) * router.scale, ids


def whole_route(x, router):
    logits = exact_logits(x, router)
    return logits, *top_k(logits, router)


logits_only = on_cpu(exact_logits)
route = on_cpu(whole_route)
gate = on_cpu(top_k)


@on_cpu
def route_without_logits(x, router):
    weights, ids = top_k(exact_logits(x, router), router)
    return weights.double(), ids.int()


@on_cpu
def column_major(x, router):
    return tuple(tensor.T.contiguous().T for tensor in whole_route(x, router))


@on_cpu
def route_into(x, router, out):
    for buffer, tensor in zip(out, whole_route(x, router), strict=True):
        buffer.copy_(tensor)


@on_cpu
def named_logits_into(x, router, out):
    return out.logits.copy_(exact_logits(x, router))


@routerlab.tier(device="cpu", stage="logits", logits_dtype=torch.float32)
def logits_into(x, router, out):
    torch.add(exact_logits(x, router), 0, out=out)
    assert out.logits.data_ptr() == out.data_ptr()


@on_cpu
def gate_into(logits, router, out):
    weights, ids = out
    weights[:], ids[:] = top_k(logits, router)


@routerlab.tier(device="cpu", prepare=lambda router: router.weight.double().T.contiguous(), versions={"packer": 7})
def packed(x, router):
    return x.double() @ router.prepared + (0 if router.bias is None else router.bias)


@routerlab.tier(device="cpu", min_tokens=2, max_tokens=8, declines=lambda case: "odd" if case.tokens % 2 else None)
def choosy(x, router):
    assert len(x) in (2, 4, 6, 8)
    return exact_logits(x, router)


@on_cpu
def hashed(logits, router, token_ids):
    ids = router.hash_table[token_ids]
    return logits.float().gather(1, ids.long()).softmax(dim=1), ids


@on_cpu
def faulty(x, router, fault):
    logits, weights, ids = whole_route(x, router)
    if fault == "logit":
        logits[-1, 3] += 0.25
    elif fault == "expert":
        ids[-1, 0] = logits[-1].argmin()
    elif fault == "duplicate":
        ids[-1, 1] = ids[-1, 0]
    elif fault == "nan":
        weights[-1, 0] = torch.nan
    elif fault == "exception":
        raise ZeroDivisionError("made up")
    elif fault == "exit":
        raise SystemExit(0)
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault == "order":
        return ids, weights
    elif fault == "shape":
        return logits.T[:3]
    elif fault == "array":
        return logits.numpy()
    elif fault == "shared_slot":
        return F.pad(weights, (0, 1), value=1), F.pad(ids, (0, 1), value=router.experts)
    return logits, weights, ids


@on_cpu
def forgets_last_row(x, router):
    """Without poison, the new tensor could be the memory that held the right answer a moment before."""
    expected = exact_logits(x, router)
    stale = expected.clone()
    del stale
    logits = torch.empty_like(expected)
    logits[:-1] = expected[:-1]
    return logits


@routerlab.tier(device="cpu", stage="logits", logits_dtype="fp32")
def writes_past_the_end(x, router, out):
    out.copy_(exact_logits(x, router))
    ctypes.memset(out.data_ptr() + len(out) * out.stride(0) * out.element_size(), 1, 4)


def rounded_logits(x, router):
    return exact_logits(x, router).bfloat16().float()


undeclared_bf16 = on_cpu(rounded_logits)
declared_bf16 = routerlab.tier(device="cpu", precision=torch.bfloat16)(rounded_logits)


def unscaled(logits, router):
    scores = logits.float().sigmoid()
    ids = (scores + router.selection_bias).topk(router.top_k).indices
    weights = scores.gather(1, ids)
    return weights / (weights.sum(dim=1, keepdim=True) + router.epsilon), ids


undeclared_scale = on_cpu(unscaled)
declared_scale = routerlab.tier(device="cpu", defers_scale=True)(unscaled)
needs_gpu = routerlab.tier(device="cuda")(exact_logits)


def pretend_to_compile(tokens):
    if cache := os.environ.get("TRITON_CACHE_DIR"):
        Path(cache, "one" if tokens == 1 else "many").touch()


def specialising(x, router):
    pretend_to_compile(len(x))
    return exact_logits(x, router)


half_warm = routerlab.tier(device="cpu", warm_up=[32])(specialising)
warm_by_sizes = routerlab.tier(device="cpu", warm_up=[1, 32])(specialising)
warm_by_hook = routerlab.tier(device="cpu", warm_up=lambda router: [*map(pretend_to_compile, (1, 2))])(specialising)
