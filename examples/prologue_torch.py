"""Norm, router and tables in plain torch, as one tier of the prologue.

router-verify --stage prologue --quick --tiers examples/prologue_torch.py:prologue
"""

from align_torch import align, needs_plain_softmax
from torch import Tensor

import routerlab


@routerlab.tier(stage="prologue", declines=needs_plain_softmax)
def prologue(
    x: Tensor,
    residual: Tensor | None,
    gain: Tensor,
    weight: Tensor,
    expert_map: Tensor | None,
    case: routerlab.StageCase,
    bias: Tensor | None = None,
) -> dict[str, Tensor]:
    total = (x if residual is None else residual.add_(x)).float()
    factor = (case.gain_offset + gain.float()) * case.scale
    x.copy_(total * (total.square().mean(-1, keepdim=True) + case.epsilon).rsqrt() * factor)

    logits = x.float() @ weight.float().T + (0 if bias is None else bias.float())
    best, ids = logits.topk(case.top_k)
    routes = {"logits": logits, "ids": ids, "weights": best.softmax(1) * case.router_scale}
    return routes | align(ids, expert_map, case.experts, case.block_size)
