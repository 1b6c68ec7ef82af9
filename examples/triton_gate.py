"""Top-k and softmax fused in one Triton kernel, checked on bf16 logits, where ties are common.

    router-verify --tiers examples/triton_gate.py:gate --hidden 256 --experts 32,65,128 --top-k 1-5 --logits-dtype bf16
    router-report pr --candidate examples/triton_gate.py:gate

Without a GPU, set TRITON_INTERPRET=1 and add --tokens 32 --batch-sizes 1,32 --checks routing,weights.
"""

import os

import torch
import triton
import triton.language as tl

import routerlab


@triton.jit
def top_k_softmax(
    logits,
    logits_stride,
    weights,
    weights_stride,
    ids,
    ids_stride,
    epsilon,
    scale,
    EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    experts = tl.arange(0, BLOCK)
    exists = experts < EXPERTS
    row = tl.load(logits + token * logits_stride + experts, exists).to(tl.float32)
    # A NaN ranks last. It equals nothing, so it would otherwise leave a slot with no winner.
    row = tl.where(exists & (row == row), row, -float("inf"))

    slots = tl.full((BLOCK,), -1, tl.int32)
    for slot in tl.static_range(TOP_K):
        left = exists & (slots < 0)
        best = tl.max(tl.where(left, row, -float("inf")), axis=0)
        winner = tl.min(tl.where(left & (row == best), experts, BLOCK), axis=0)  # a tie goes to the lower id
        slots = tl.where(experts == winner, slot, slots)
    chosen = slots >= 0

    scores = tl.exp(row - tl.max(row, axis=0))
    scores = scores / tl.sum(scores, axis=0)
    if RENORMALIZE:
        scores = scores / (tl.sum(tl.where(chosen, scores, 0.0), axis=0) + epsilon)
    tl.store(weights + token * weights_stride + slots, scores * scale, chosen)
    tl.store(ids + token * ids_stride + slots, experts, chosen)


@routerlab.tier(
    device="cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda",
    scores_precision="fp32",
    weights_precision="fp32",
    batch_invariant=True,
    declines=lambda case: None if case.router.is_plain_softmax else "plain softmax only",
)
def gate(logits: torch.Tensor, router: routerlab.Router, out: routerlab.GateOut) -> None:
    weights, ids = out
    top_k_softmax[(len(logits),)](
        logits,
        logits.stride(0),
        weights,
        weights.stride(0),
        ids,
        ids.stride(0),
        router.epsilon,
        router.scale,
        EXPERTS=router.experts,
        TOP_K=router.top_k,
        RENORMALIZE=router.renormalize,
        BLOCK=triton.next_power_of_2(router.experts),
        num_warps=1,
    )
