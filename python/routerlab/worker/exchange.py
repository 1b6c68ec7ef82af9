"""An exchange between ranks as a tier of the worker. stages/layer/ranks/process_exchange.cpp is the other side."""

import atexit
import datetime
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import Unavailable
from ..stage import StageCase
from ..tier import declaration_of, tier
from .messages import TierError
from .signature import parse_parameters

_SHAPE = ("rank", "ranks", "experts", "placement", "top_k", "hidden")
_WARM_UP_ROUNDS = 2


def as_stage_tier(make: Callable[..., Any], query: str) -> Callable[..., dict[str, Tensor]]:
    """`make(group, case)` gives an object with `dispatch` and `combine`, as docs/ranks.md describes."""
    if not dist.is_available():
        raise Unavailable("this torch was built without torch.distributed")
    exchange = _Exchange(make, parse_parameters(query))

    def step(
        case: StageCase,
        out: dict[str, Tensor],
        x: Tensor,
        ids: Any = None,
        weights: Any = None,
        rank_of: Any = None,
        local_id: Any = None,
    ) -> dict[str, Tensor]:
        # The worker's buffers end with this call, and a handle may hold on to what it was given.
        if case.step == "dispatch":
            exchange.fit(case, x, rank_of, local_id)
            exchange.dispatch((x.clone(), ids.clone(), weights.clone()), out)
        else:
            exchange.combine(case.step, x, out)
        return out

    declared = declaration_of(make)
    if declared.prepare:
        raise TierError("an exchange has no weights to `prepare`: set it up in its constructor")
    return tier(**vars(declared))(step)


class _Exchange:
    """What one rank keeps from a dispatch to its combine."""

    def __init__(self, make: Callable[..., Any], parameters: dict[str, Any]) -> None:
        self._make = make
        self._parameters = parameters
        self._shape: dict[str, Any] = {}
        self._tier: Any = None
        self._sent: tuple[Tensor, ...] = ()
        self._handle: Any = None
        self._is_live = torch.zeros(0, dtype=torch.bool)  # of each row that arrived: whether it has an expert here

    def fit(self, case: StageCase, x: Tensor, rank_of: Tensor, local_id: Tensor) -> None:
        """Every rank makes a new tier at the same call, so a constructor may use the group."""
        shape = {name: getattr(case, name) for name in _SHAPE} | {"dtype": x.dtype, "device": x.device}
        if shape == self._shape:
            return
        _join_group(case)
        whole = StageCase(**shape, rank_of=rank_of.long(), local_id=local_id.long())
        self._tier, self._shape = self._make(dist.group.WORLD, whole, **self._parameters), shape
        if not all(callable(getattr(self._tier, name, None)) for name in ("dispatch", "combine")):
            raise TierError(f"it gave a {type(self._tier).__name__}, and an exchange has `dispatch` and `combine`")

    def dispatch(self, sent: tuple[Tensor, ...], out: dict[str, Tensor]) -> None:
        self._sent = sent
        self._time(out["microseconds"], "dispatch")
        x, ids, weights, self._handle = self._arrivals()
        self._is_live = (ids != -1).any(1)
        for name, tensor in (("x", x), ("ids", ids.clamp(-2, 2**31 - 1)), ("weights", weights)):
            room = out[f"received_{name}"]
            live = tensor[self._is_live][: len(room)]
            room[: len(live)] = live
        out["received"].fill_(len(live))
        out["takes_slots"].fill_(hasattr(self._tier, "combine_slots"))

    def combine(self, method: str, live_rows: Tensor, out: dict[str, Tensor]) -> None:
        rows = live_rows.new_zeros(len(self._is_live), live_rows.shape[1])
        rows[self._is_live] = live_rows
        if method == "combine_slots":
            rows = rows.view(len(rows), self._shape["top_k"], self._shape["hidden"])
        result = getattr(self._tier, method)(rows.clone(), self._handle)
        out["combined"].copy_(self._checked(f"the result of {method}", result, out["combined"]))
        self._time(out["microseconds"], method, rows)

    def _arrivals(self) -> tuple[Tensor, Tensor, Tensor, Any]:
        returned = self._tier.dispatch(*self._sent)
        if not isinstance(returned, (tuple, list)) or len(returned) != 4:
            raise TierError("dispatch must return four values: (x, ids, weights, handle)")
        x, ids, weights, handle = returned
        rows = len(x) if isinstance(x, Tensor) and x.ndim else 0
        for name, got, sent in zip(("x", "ids", "weights"), returned, self._sent, strict=False):
            self._checked(f"the {name} of dispatch", got, sent, rows)
        if x.dtype != self._shape["dtype"]:
            raise TierError(f"dispatch returned x as {x.dtype}, and was given {self._shape['dtype']}")
        return x, ids.long(), weights, handle

    def _checked(self, what: str, got: Any, like: Tensor, rows: int | None = None) -> Tensor:
        shape = [len(like) if rows is None else rows, like.shape[1]]
        if not isinstance(got, Tensor):
            raise TierError(f"{what} is of type {type(got).__name__}, not a torch tensor")
        if (list(got.shape), got.is_floating_point(), got.device) != (shape, like.is_floating_point(), like.device):
            kind = "floats" if like.is_floating_point() else "integers"
            raise TierError(
                f"{what} is {got.dtype} {list(got.shape)} on {got.device}, and must be {kind} {shape} on {like.device}"
            )
        return got

    def _time(self, times: Tensor, method: str, rows: Tensor | None = None) -> None:
        """Each round is a dispatch with its combine, since a library may need them in pairs."""
        for index in range(-_WARM_UP_ROUNDS, len(times)) if len(times) else ():
            (x, _, _, handle), microseconds = self._timed(self._tier.dispatch, *self._sent)
            if rows is None:
                self._tier.combine(x, handle)
            else:
                _, microseconds = self._timed(getattr(self._tier, method), rows, handle)
            times[max(index, 0)] = microseconds

    def _timed(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        device = self._shape["device"]
        dist.all_reduce(torch.zeros(1, device=device))  # all start together
        _synchronize(device)
        start = time.perf_counter()
        result = function(*arguments)
        _synchronize(device)
        return result, 1e6 * (time.perf_counter() - start)


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _join_group(case: StageCase) -> None:
    if dist.is_initialized():
        return
    # The ranks are on one machine, so nothing needs to listen beyond it.
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo",
        store=dist.FileStore(case.meeting_place, case.ranks),  # type: ignore[attr-defined]
        rank=case.rank,
        world_size=case.ranks,
        timeout=datetime.timedelta(seconds=case.patience),
    )
    atexit.register(dist.destroy_process_group)
