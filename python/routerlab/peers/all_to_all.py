"""Dispatch and combine on torch.distributed's all_to_all_single, with gloo or NCCL (docs/ranks.md)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..stage import StageCase
from ..tier import tier


@dataclass
class Handle:
    ids: Tensor  # [M, k] of this rank's own tokens
    weights: Tensor
    tokens: Tensor  # of each row that was sent: those for rank 0, then those for rank 1, and so on
    sent_slots: Tensor  # [rows sent, k]: whether the row's receiver holds the slot's expert
    received_slots: Tensor
    sent: list[int]  # rows, for each rank
    received: list[int]


class AllToAll:
    """A token goes once to each rank that holds one of its experts. Every sum is in fp32, and is rounded once."""

    def __init__(self, group: Any, case: StageCase) -> None:
        self.group = group
        self.case = case

    def dispatch(self, x: Tensor, ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor, Handle]:
        case, experts = self.case, ids.long()
        homes = torch.where(experts < 0, -1, case.rank_of[experts])
        is_there = homes == torch.arange(case.ranks, device=x.device)[:, None, None]  # [ranks, M, k]
        goes = is_there.any(2)
        ranks, tokens = goes.nonzero(as_tuple=True)
        slots = is_there[ranks, tokens]

        ones = [1] * case.ranks
        sent, received = goes.sum(1).tolist(), self.swap(goes.sum(1), ones, ones).tolist()
        local_ids = self.swap(torch.where(slots, case.local_id[experts[tokens]], -1), sent, received)
        handle = Handle(ids, weights, tokens, slots, local_ids >= 0, sent, received)
        return self.swap(x[tokens], sent, received), local_ids, self.swap(weights[tokens], sent, received), handle

    def combine(self, rows: Tensor, handle: Handle) -> Tensor:
        """Adds the ranks' partial sums in the order of the ranks."""
        back = self.swap(rows, handle.received, handle.sent)
        sums = rows.new_zeros(len(handle.ids), rows.shape[1], dtype=torch.float32)
        for tokens, part in zip(torch.split(handle.tokens, handle.sent), torch.split(back, handle.sent), strict=True):
            sums[tokens] += part
        return sums.to(self.case.dtype)

    def combine_slots(self, slot_rows: Tensor, handle: Handle) -> Tensor:
        """Sends a row back for each slot, and adds in slot order, so that the bits do not depend on the ranks."""
        sending = [int(part.sum()) for part in torch.split(handle.received_slots, handle.received)]
        coming = [int(part.sum()) for part in torch.split(handle.sent_slots, handle.sent)]
        rows, slots = handle.sent_slots.nonzero(as_tuple=True)
        own = slot_rows.new_zeros(len(handle.ids), *slot_rows.shape[1:])
        own[handle.tokens[rows], slots] = self.swap(slot_rows[handle.received_slots], sending, coming)
        weights = torch.where(handle.ids < 0, 0, handle.weights)
        sums = own.new_zeros(len(own), own.shape[2], dtype=torch.float32)
        for slot in range(own.shape[1]):
            sums += weights[:, slot, None] * own[:, slot].float()
        return sums.to(self.case.dtype)

    def swap(self, rows: Tensor, sending: list[int], coming: list[int]) -> Tensor:
        arrived = rows.new_empty(sum(coming), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows.contiguous(), coming, sending, group=self.group)
        return arrived


def exchange() -> Callable[..., AllToAll]:
    return tier(stage="layer", batch_invariant=True)(AllToAll)
