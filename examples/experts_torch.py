r"""The experts in plain torch, rightly and with one classic mistake.

router-verify --stage experts --model granite-1b-a400m --quick \
  --tiers "examples/experts_torch.py:experts,examples/experts_torch.py:experts?swapped=true"
"""

from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor

import routerlab


def decode(matrices: Tensor, scales: Tensor | None) -> Tensor:
    """In MXFP4 a byte holds two values, the first in its low half, and 32 values share a power of two."""
    if scales is None:
        return matrices.float()
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=matrices.device)
    values = torch.cat([sizes, -sizes])[torch.stack([matrices & 15, matrices >> 4], -1).int()]
    return (values.view(*scales.shape, 32) * torch.exp2(scales - 127.0)[..., None]).flatten(-2)


def prepare(w13: Tensor, w13_scales: Tensor | None, w2: Tensor, w2_scales: Tensor | None) -> tuple[Tensor, Tensor]:
    """Runs once for a set of weights, and is not timed. A real kernel would repack them here."""
    return decode(w13, w13_scales), decode(w2, w2_scales)


@routerlab.tier(stage="experts", prepare=prepare)
def experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    prepared: tuple[Tensor, Tensor],
    w13_bias: Tensor | None,
    w2_bias: Tensor | None,
    case: SimpleNamespace,
    swapped: bool = False,
) -> Tensor:
    """Every expert gets every token, which is slow, but never waits for the GPU and so runs in a graph."""
    total = torch.zeros(x.shape, device=x.device)
    for expert, (w13, w2) in enumerate(zip(*prepared, strict=True)):
        both = F.linear(x.float(), w13, None if w13_bias is None else w13_bias[expert])
        halves = (both[:, 0::2], both[:, 1::2]) if case.interleaved else both.chunk(2, -1)
        gate, linear = halves[::-1] if swapped else halves
        if case.activation == "silu":
            middle = F.silu(gate) * linear
        else:
            gate, linear = gate.clamp(max=case.limit), linear.clamp(-case.limit, case.limit)
            middle = gate * torch.sigmoid(case.alpha * gate) * (linear + 1)
        rows = F.linear(middle, w2, None if w2_bias is None else w2_bias[expert])
        weight = torch.where(ids == expert, weights, 0).sum(1, keepdim=True)
        total += torch.where((ids == expert).any(1, keepdim=True), weight * rows, 0)
    return total.to(x.dtype)
