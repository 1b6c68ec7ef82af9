"""A Triton kernel that compiles again after its warm-up, in the middle of someone's request; and the cure.

Triton specialises an integer argument three ways: equal to 1, a multiple of 16, or neither. All three kernels have the
same name. A warm-up at 64 tokens builds only one of them.

    router-verify --tiers examples/late_compile.py:late --checks warmup     # fails at 1 token, and at the next size
    router-verify --tiers examples/late_compile.py:cured --checks warmup    # passes
"""

import os
from collections.abc import Callable

import torch
import triton
import triton.language as tl

import routerlab

ROWS, COLUMNS = 4, 256
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


def tiled_logits(
    x,
    x_stride,
    weight,
    weight_stride,
    bias,
    logits,
    logits_stride,
    tokens,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    expert = tl.program_id(1)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, HIDDEN, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        inside = (rows[:, None] < tokens) & (columns[None, :] < HIDDEN)
        inputs = tl.load(x + rows[:, None] * x_stride + columns[None, :], inside, 0.0)
        weights = tl.load(weight + expert * weight_stride + columns, columns < HIDDEN, 0.0)
        sums += inputs.to(tl.float32) * weights.to(tl.float32)[None, :]
    tl.store(logits + rows * logits_stride + expert, tl.sum(sums, axis=1) + tl.load(bias + expert), rows < tokens)


def fp32_bias(router: routerlab.Router) -> torch.Tensor:
    return router.weight.new_zeros(router.experts, dtype=torch.float32) if router.bias is None else router.bias.float()


def tier_of(kernel: triton.JITFunction) -> Callable[..., None]:
    @routerlab.tier(stage="logits", device=DEVICE, logits_dtype="fp32", prepare=fp32_bias, warm_up=[64])
    def logits(x: torch.Tensor, router: routerlab.Router, out: torch.Tensor) -> None:
        weight, bias, tokens = router.weight, router.prepared, len(x)
        kernel[(triton.cdiv(tokens, ROWS), router.experts)](
            x, x.stride(0), weight, weight.stride(0), bias, out, out.stride(0), tokens, router.hidden, ROWS, COLUMNS
        )

    return logits


late = tier_of(triton.jit(tiled_logits))
# Keeping the specialisations and declaring warm_up=[1, 2, 16] would cure it too.
cured = tier_of(triton.jit(tiled_logits, do_not_specialize=["tokens"]))
