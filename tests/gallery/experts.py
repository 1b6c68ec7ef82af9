"""Expert kernels in bf16 torch, as a model's own loop is: honest ones, and one for each planted fault."""

import torch
import torch.nn.functional as F

import routerlab
from routerlab import mxfp4

TILE = 128


def prepare(w13, w13_scales, w2, w2_scales, fault=None):
    def decode(values, scales):
        if scales is None:
            return values
        if fault == "nibbles":
            values = values << 4 | values >> 4
        if fault == "next-scale":
            scales = scales.flatten().roll(-1).view(scales.shape)
        if fault == "fp16-scales":
            return mxfp4.dequantize(values, scales, torch.float16).bfloat16()
        return mxfp4.dequantize(values, scales, torch.bfloat16)

    return decode(w13, w13_scales), decode(w2, w2_scales)


def activate(both, case, fault):
    gate, linear = (both[:, 0::2], both[:, 1::2]) if case.interleaved else both.chunk(2, -1)
    if fault == "swapped":
        gate, linear = linear, gate
    if case.activation == "silu":
        return F.silu(gate) * linear
    if fault != "no-clamp":
        gate, linear = gate.clamp(max=case.limit), linear.clamp(-case.limit, case.limit)
    return gate * torch.sigmoid(case.alpha * gate) * (linear + 1)


def project(rows, matrix, bias, fault):
    if fault == "junk-padding":  # the weights are padded with zeros, and the rows with whatever was there
        columns = rows.shape[1]
        padded = rows.new_empty(len(rows), columns + -columns % TILE)
        padded[:, :columns] = rows
        rows, matrix = padded, F.pad(matrix, (0, -columns % TILE))
    sums = rows @ matrix.T
    return sums if bias is None else sums + bias.to(sums.dtype)


@routerlab.tier(stage="experts", prepare=prepare)
def loop(x, ids, weights, prepared, w13_bias, w2_bias, case, fault=None, per_slot=False):
    slot_rows = x.new_empty(*ids.shape, case.hidden)
    out = torch.zeros_like(x)
    if fault == "runs-on":  # whole tiles of H, with no mask
        x, w13 = (torch.cat([one, one.roll(-1, -2)[..., : -case.hidden % TILE]], -1) for one in (x, prepared[0]))
        prepared = (w13, prepared[1])
    if fault == "remote-is-0":
        ids = ids.clamp(min=0)
    for place, expert in enumerate(ids[ids >= 0].unique().tolist()):
        tokens, slots = torch.where(ids == expert)
        if fault == "whole-tiles" and len(tokens) == 17:
            tokens, slots = tokens[:16], slots[:16]
        own = place if fault == "skips-idle" else expert
        biases = [None if bias is None else bias[own] for bias in (w13_bias, w2_bias)]
        middle = activate(project(x[tokens], prepared[0][own], biases[0], fault), case, fault)
        slot_rows[tokens, slots] = rows = project(middle, prepared[1][own], biases[1], fault)
        out.index_add_(0, tokens, rows * weights[tokens, slots, None].to(x.dtype))
    return {"slot_rows": slot_rows} if per_slot else out


claims_fp32 = routerlab.tier(stage="experts", prepare=prepare, precision="fp32")(loop)
