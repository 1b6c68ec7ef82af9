"""The block-aligned tables in plain torch, as tiers of the alignment.

router-verify --stage align --ep 8 --tiers examples/align_torch.py:align,examples/align_torch.py:marks_expert_zero
router-verify --stage align --tiers examples/align_torch.py:gate_and_align
"""

import torch
from torch import Tensor

import routerlab


def align(ids: Tensor, expert_map: Tensor | None, experts: int, block_size: int, filler: int = -1) -> dict[str, Tensor]:
    pairs, chosen = ids.numel(), ids.flatten().long()
    if expert_map is not None:
        chosen = torch.where(chosen < 0, -1, expert_map[chosen].long())
    # Pairs that have no expert here sort last, into a place and a block that are cut off at the end.
    chosen = torch.where(chosen < 0, experts, chosen)
    counts = chosen.new_zeros(experts + 1).scatter_add_(0, chosen, torch.ones_like(chosen))
    padded = (counts + block_size - 1) // block_size * block_size
    starts = padded.cumsum(0) - padded
    blocks = -(-(pairs + min(pairs, experts) * (block_size - 1)) // block_size)

    owners, order = chosen.sort(stable=True)
    places = starts[owners] + torch.arange(pairs, device=ids.device) - (counts.cumsum(0) - counts)[owners]
    places = torch.where(owners == experts, blocks * block_size, places)
    sorted_token_ids = chosen.new_full((blocks * block_size + 1,), pairs).scatter_(0, places, order)
    expert_ids = chosen.new_full((blocks + 1,), filler).scatter_(0, places // block_size, owners)
    return {
        "sorted_token_ids": sorted_token_ids[:-1],
        "expert_ids": expert_ids[:-1],
        "num_tokens_post_pad": starts[experts:],
    }


def marks_expert_zero(ids: Tensor, expert_map: Tensor | None, experts: int, block_size: int) -> dict[str, Tensor]:
    """Wrong: as if expert_ids had begun as zeros."""
    return align(ids, expert_map, experts, block_size, filler=0)


def needs_plain_softmax(case: routerlab.StageCase) -> str | None:
    is_plain = case.scoring == "softmax" and case.renormalize and case.groups == 1 and not case.has_options
    return None if is_plain and "selection_bias" not in case.tensors else "it computes a softmax of the top k"


@routerlab.tier(stage="gate-align", declines=needs_plain_softmax)
def gate_and_align(
    logits: Tensor, expert_map: Tensor | None, experts: int, top_k: int, block_size: int, scale: float
) -> dict[str, Tensor]:
    best, ids = logits.float().topk(top_k)
    return {"ids": ids, "weights": best.softmax(1) * scale} | align(ids, expert_map, experts, block_size)
