"""A Python function as a tier of any stage but the router. Tensors, roles and settings all come from the call."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..stage import StageCase
from ..tier import Declaration
from . import abi, tensors
from .messages import TierError
from .poison import Poisoner
from .signature import StageSignature
from .streams import on_stream

_META = torch.device("meta")


class StageTier:
    def __init__(
        self,
        function: Callable[..., Any],
        declaration: Declaration,
        signature: StageSignature,
        device: torch.device,
        poisoner: Poisoner,
        query: str,
    ) -> None:
        self._function = function
        self._declaration = declaration
        self._signature = signature
        self._device = device
        self._poisoner = poisoner
        self._last_results: list[torch.Tensor] = []  # which the worker may still read
        self._prepared: dict[int, Any] = {}
        self._numbers = itertools.count(1)
        prepare = declaration.prepare
        self._prepare = prepare and (prepare, StageSignature(prepare, signature.stage, (), query, shares_query=True))

    def prepare(self, call: abi.Call) -> int:
        assert self._prepare
        function, signature = self._prepare
        with on_stream(self._device, call.stream):
            slots = {name: slot for name, slot in _slots_of(call).items() if slot.role in (abi.WEIGHT, abi.PARAMETER)}
            constants = {name: tensors.tensor(slot, self._device) for name, slot in slots.items()}
            arguments, keywords = signature.bind(_settings_of(call) | constants | {"case": _case_of(call)})
            # Poisoned, since padding that it leaves unwritten would otherwise be zeros by luck.
            prepared = self._poisoner.call(True, function, *arguments, **keywords)
        self._prepared[number := next(self._numbers)] = prepared
        return number

    def release(self, number: int) -> None:
        del self._prepared[number]

    def declines(self, call: abi.Call) -> str | None:
        return self._declaration.refusal(call.tokens, lambda: _case_of(call))

    def launch(self, call: abi.Call) -> None:
        slots, takes = _slots_of(call), self._signature.takes
        with on_stream(self._device, call.stream):
            given = {name: tensors.tensor(slot, self._device) for name, slot in slots.items()}
            out = {name: given[name] for name, slot in slots.items() if slot.role == abi.OUTPUT and slot.axes}
            offered = _settings_of(call) | {"out": out, "prepared": self._prepared.get(call.prepared)} | given
            if self._signature.may_take_case:  # making it is part of an eager timing
                offered["case"] = _case_of(call)
            arguments, keywords = self._signature.bind(offered)
            result = self._poisoner.call(call.verifying == 1, self._function, *arguments, **keywords)

            results = {name: slot for name, slot in slots.items() if slot.role in (abi.IN_OUT, abi.OUTPUT)}
            if result is None:
                takes_all = "out" in takes and "out" not in slots
                written = {name: out[name] for name in out if takes_all or name in takes}
                result = written if written or len(out) < len(results) else None
            returned = _by_name(result, results, self._signature.stage)
            for name in out.keys() - returned.keys():
                slots[name].data = None
            self._last_results = [
                self._hand_over(name, tensor, slots[name], call.verifying) for name, tensor in returned.items()
            ]

    def _hand_over(self, name: str, tensor: torch.Tensor, slot: abi.Tensor, verifying: int) -> torch.Tensor:
        # The worker knows whether a vector may have another length.
        shape = list(tensor.shape) if tensor.ndim == slot.axes == 1 else slot.shape[: slot.axes]
        if list(tensor.shape) != shape:
            raise TierError(f"it returned {name} of shape {list(tensor.shape)}, not {shape}")
        tensors.check_device(name, tensor, self._device)
        if not verifying:  # nothing reads results during a timing, so no copy of them is timed
            return tensor
        slot.shape[0] = shape[0]
        tensor = tensors.plain(tensor)
        dtype = tensor.dtype
        if dtype not in tensors.DTYPE_CODES:
            dtype = torch.float32 if tensor.is_floating_point() else torch.int32
        place = (tensor.data_ptr(), tensors.DTYPE_CODES.get(tensor.dtype), list(tensor.stride()))
        if place != (slot.data, slot.dtype, slot.strides[: slot.axes]):
            # Always a copy: it may lie in another tensor of the call, as when a sum is left in its first operand.
            tensor = torch.empty(shape, dtype=dtype, device=self._device).copy_(tensor)
            slot.data = tensor.data_ptr() or slot.data  # an empty tensor has no address
            slot.dtype = tensors.DTYPE_CODES[dtype]
            slot.strides[: slot.axes] = tensor.stride()
        return tensor


def _slots_of(call: abi.Call) -> dict[str, abi.Tensor]:
    return {slot.name.decode(): slot for slot in call.tensors[: call.tensor_count]}


def _settings_of(call: abi.Call) -> dict[str, Any]:
    kinds = {abi.INT64: int, abi.BOOL: bool}
    return {
        one.name.decode(): kinds.get(one.dtype, float)(one.number) if one.text is None else one.text.decode()
        for one in call.settings[: call.setting_count]
    }


def _case_of(call: abi.Call) -> StageCase:
    shapes = {name: tensors.tensor(slot, _META) for name, slot in _slots_of(call).items()}
    return StageCase(**_settings_of(call) | {"tokens": call.tokens, "tensors": shapes})


def _by_name(result: Any, slots: Mapping[str, abi.Tensor], stage: str) -> dict[str, torch.Tensor]:
    """Leaves out a member that is None, or that the call lacks."""
    known = ", ".join(slots)
    is_ordered = all(slot.role == abi.IN_OUT for slot in slots.values())
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    elif hasattr(result, "_asdict"):
        result = result._asdict()
    elif isinstance(result, torch.Tensor) and (len(slots) == 1 or "out" in slots):
        result = {"out" if "out" in slots else next(iter(slots)): result}
    elif is_ordered and isinstance(result, (torch.Tensor, tuple, list)):
        members = [result] if isinstance(result, torch.Tensor) else result
        if len(members) > len(slots):
            raise TierError(f"it returned {len(members)} values, but a tier of the {stage} returns ({known})")
        result = dict(zip(slots, members, strict=False))
    if not isinstance(result, Mapping):
        form = f"({known}), or None if it works in place" if is_ordered else f"a dict with any of {known}"
        raise TierError(f"it returned {type(result).__name__}, but a tier of the {stage} returns {form}")
    returned = {name: tensor for name, tensor in result.items() if tensor is not None}
    for name, tensor in returned.items():
        if name not in slots:
            raise TierError(f"it returned {name!r}, which is none of {known}")
        if not isinstance(tensor, torch.Tensor):
            raise TierError(f"it returned {name} as {type(tensor).__name__}, not as a torch tensor")
    return {name: tensor for name, tensor in returned.items() if slots[name].axes}
