"""A gate with three habits of serving engines, each of which fails verification unless it is declared.

It leaves the rule's scale to the kernel that sums the experts, appends a slot for a shared expert, and routes padding
rows nowhere. Its `is_padding` parameter declares the last.

    router-verify --tiers examples/serving_gate.py:gate --model kimi-k2
"""

import torch
import torch.nn.functional as F

import routerlab

SHARED_WEIGHT = 0.5


def declines(case: routerlab.Case) -> str | None:
    router = case.router
    if router.scoring == "sqrtsoftplus" or router.top_groups < router.groups:
        return "it takes softmax or sigmoid scores, with no groups"
    if router.hash_table is not None or router.expert_scale is not None or router.options:
        return "it takes no hash table, no expert scale and no further option"
    return None


@routerlab.tier(precision="fp32", defers_scale=True, shared_slots=1, shared_weight=SHARED_WEIGHT, declines=declines)
def gate(
    logits: torch.Tensor, router: routerlab.Router, is_padding: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    logits = logits.float()
    scores = logits.softmax(dim=1) if router.scoring == "softmax" else logits.sigmoid()
    ranked = logits if router.selection_bias is None else scores + router.selection_bias
    ids = ranked.topk(router.top_k).indices
    weights = scores.gather(1, ids)
    if router.renormalize:
        total = weights.sum(dim=1, keepdim=True) + router.epsilon
        weights = weights / total.masked_fill(total == 0, 1)  # every sigmoid may have underflowed
    weights, ids = F.pad(weights, (0, 1), value=SHARED_WEIGHT), F.pad(ids, (0, 1), value=router.experts)
    if is_padding is not None:
        weights, ids = weights.masked_fill(is_padding[:, None], 0), ids.masked_fill(is_padding[:, None], -1)
    return weights, ids
