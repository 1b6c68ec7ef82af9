"""Exchanges between ranks with planted faults, and honest ones of other habits than all-to-all's."""

import os
import signal
import time

import torch

import routerlab
from routerlab.peers.all_to_all import AllToAll


class Shuffled:
    """Rows arrive in another order each time, and it takes only partial sums, as DeepEP does."""

    def __init__(self, group, case):
        self.inner = AllToAll(group, case)
        self.random = torch.Generator().manual_seed(case.rank)

    def dispatch(self, x, ids, weights):
        x, ids, weights, handle = self.inner.dispatch(x, ids, weights)
        order = torch.randperm(len(x), generator=self.random).to(x.device)
        return x[order], ids[order], torch.where(ids < 0, 0, weights)[order], (handle, order)

    def combine(self, rows, handle):
        return self.inner.combine(rows[handle[1].argsort()], handle[0])


contiguous_only = routerlab.tier(declines=lambda case: case.placement != "contiguous" and "its experts lie in runs")(
    Shuffled
)


class Planted(Shuffled):
    """Only the rank `on` has the fault."""

    def __init__(self, group, case, fault, on=1):
        super().__init__(group, case)
        self.case, self.fault = case, fault if case.rank == on else None

    def dispatch(self, x, ids, weights):
        self.misbehave("dispatch")
        if self.fault == "idle_returns" and len(x) == 0:
            return x, ids, weights, None
        x, ids, weights, handle = super().dispatch(x, ids, weights)
        if self.fault == "lost":
            ids[-1:] = -1
        if self.fault == "doubled":
            x, ids, weights = (torch.cat([tensor, tensor[:1]]) for tensor in (x, ids, weights))
        if self.fault == "global":
            ids = torch.where(ids < 0, -1, (self.case.rank_of == self.case.rank).nonzero()[ids, 0])
        if self.fault == "weights":
            weights = weights.bfloat16().float()
        if self.fault == "column":
            x[:, -1] = 0
        return (x, ids, weights) if self.fault == "no_handle" else (x, ids, weights, handle)

    def combine(self, rows, handle):
        self.misbehave("combine")
        result = self.inner.combine(rows, handle[0]) if self.fault == "order" else super().combine(rows, handle)
        if self.fault == "unwritten":
            return torch.empty_like(result)
        if self.fault == "truncates":
            return (result.view(torch.int16) & ~1).view(result.dtype)
        return result

    def misbehave(self, step):
        if self.fault == f"raises_in_{step}":
            raise RuntimeError("the tier's own words")
        if self.fault == f"dies_in_{step}":
            os.kill(os.getpid(), signal.SIGKILL)
        # A worker is the child of its rank's command.
        if self.fault == f"command_dies_in_{step}":
            os.kill(os.getppid(), signal.SIGKILL)
        if self.fault == f"command_hangs_in_{step}":
            os.kill(os.getppid(), signal.SIGSTOP)
        if self.fault and self.fault.endswith(f"hangs_in_{step}"):
            time.sleep(3600)
