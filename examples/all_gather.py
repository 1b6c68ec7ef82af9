"""An exchange between ranks in which every rank gets every token, and all_reduce adds up the results.

torchrun --nproc-per-node 2 --no-python router-verify --stage layer --quick \
    --tiers exchange=examples/all_gather.py:AllGather
"""

import torch
import torch.distributed as dist
from torch import Tensor

import routerlab


@routerlab.tier(stage="layer", precision="bf16")  # all_reduce rounds after each addition
class AllGather:
    def __init__(self, group: dist.ProcessGroup, case: routerlab.StageCase) -> None:
        self.group, self.case = group, case

    def dispatch(self, x: Tensor, ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor, slice]:
        most = torch.tensor(max(len(x), 1), device=x.device)
        dist.all_reduce(most, dist.ReduceOp.MAX, self.group)
        rows, first = int(most), int(most) * self.case.rank
        ids = self.gather(ids, rows, -1).long()
        is_here = (ids >= 0) & (self.case.rank_of[ids] == self.case.rank)
        local_ids = torch.where(is_here, self.case.local_id[ids], -1)
        return self.gather(x, rows, 0), local_ids, self.gather(weights, rows, 0), slice(first, first + len(x))

    def combine(self, rows: Tensor, own: slice) -> Tensor:
        dist.all_reduce(rows, group=self.group)
        return rows[own]

    def gather(self, tensor: Tensor, rows: int, padding: int) -> Tensor:
        padded = torch.nn.functional.pad(tensor, (0, 0, 0, rows - len(tensor)), value=padding)
        everyone = padded.new_empty(rows * self.case.ranks, tensor.shape[1])
        dist.all_gather_into_tensor(everyone, padded, self.group)
        return everyone
