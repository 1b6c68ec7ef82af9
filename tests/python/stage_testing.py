"""Plays the worker's part for one Python tier of a stage, on the CPU."""

import contextlib
import ctypes

import torch

from routerlab.worker import abi, tensors
from routerlab.worker.host import Host
from routerlab.worker.messages import TierError


class OpenTier:
    def __init__(self, description, given, settings):
        self.description, self._given, self._settings = description, given, settings

    def declines(self):
        return self._ask(self.description.declines, 0)[0]

    def launch(self, verifying=1):
        """Copies of the results that it gave, by name."""
        message, slots = self._ask(self.description.launch, verifying)
        if message:
            raise TierError(message)
        results = [slot for slot in slots if slot.role >= abi.IN_OUT and slot.data]
        return {slot.name.decode(): tensors.tensor(slot, torch.device("cpu")).clone() for slot in results}

    def _ask(self, function, verifying):
        slots = (abi.Tensor * len(self._given))(*(_slot(name, *rest) for name, rest in self._given.items()))
        settings = (abi.Setting * len(self._settings))(*(_setting(*item) for item in self._settings.items()))
        call = abi.Call(b"", slots[0].shape[0], slots, settings, len(slots), len(settings), verifying=verifying)
        message = function(None, ctypes.byref(call))
        return message and ctypes.string_at(message).decode(), slots


def _slot(name, role, tensor):
    if tensor is None:
        return abi.Tensor(name.encode(), role=role)
    dtype = tensors.DTYPE_CODES[tensor.dtype]
    return abi.Tensor(name.encode(), tensor.data_ptr(), role, dtype, tensor.ndim, tuple(tensor.shape), tensor.stride())


def _setting(name, value):
    if isinstance(value, str):
        return abi.Setting(name.encode(), value.encode())
    return abi.Setting(name.encode(), None, value, {int: abi.INT64, bool: abi.BOOL, float: abi.FP32}[type(value)])


@contextlib.contextmanager
def opened(stage, tier, given, settings, query=""):
    """`tier` is a function or a tier's name. `given` holds a role and a tensor, or None, for each name."""
    arguments = ",".join(name for name, (role, _) in given.items() if role != abi.OUTPUT)
    description = abi.StageTier(stage=stage.encode(), parameters=query.encode(), arguments=arguments.encode())
    with contextlib.closing(Host({"it": tier})) as host:
        host.open(stage.encode(), b"python:it" if callable(tier) else tier.encode(), ctypes.addressof(description))
        yield OpenTier(description, given, settings)
