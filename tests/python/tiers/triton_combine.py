"""A combine in Triton, whose offsets have 32 bits unless it is told otherwise."""

import torch
import triton
import triton.language as tl

import routerlab

BLOCK = 1024


@triton.jit
def _add_up(rows, weights, scatter, out, hidden, stride, top_k: tl.constexpr, wide: tl.constexpr, block: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    sums = tl.zeros([block], tl.float32)
    for slot in range(top_k):
        place = tl.load(scatter + token * top_k + slot)
        if wide:
            place = place.to(tl.int64)
        row = tl.load(rows + place * stride + columns, mask=(columns < hidden) & (place >= 0), other=0.0)
        sums += tl.load(weights + token * top_k + slot) * row.to(tl.float32)
    tl.store(out + token * hidden + columns, sums.to(out.dtype.element_ty), mask=columns < hidden)


@routerlab.tier(stage="combine", device="cuda")
def combine(expert_rows: torch.Tensor, weights, scatter, combined, wide=False):
    tokens, hidden = combined.shape
    if tokens > 0:
        grid = (tokens, triton.cdiv(hidden, BLOCK))
        _add_up[grid](
            expert_rows, weights, scatter, combined, hidden, expert_rows.stride(0), weights.shape[1], wide, BLOCK
        )
    return combined
