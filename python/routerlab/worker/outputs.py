"""What goes into a tier as `out=`, and how what it returns gets back to the worker."""

from typing import Any

import torch

from ..router import GateOut, Out
from . import abi, gate_forms, tensors
from .messages import TierError

_FORMS = {
    None: "logits, (weights, ids) or (logits, weights, ids)",
    "logits": "logits",
    "gate": "(weights, ids)",
    "route": "(weights, ids) or (logits, weights, ids)",
}


def buffers(stage: str | None, batch: abi.Batch, device: torch.device) -> Any:
    """`out=` has the form of the stage's result, and in every form its members can be had by name."""
    if stage == "logits":
        logits = tensors.matrix(batch.logits, device)
        if not hasattr(logits, "logits"):
            vars(logits)["logits"] = logits.detach()
        return logits
    weights, ids = tensors.matrix(batch.weights, device), tensors.matrix(batch.ids, device)
    return GateOut(weights, ids) if stage == "gate" else Out(tensors.matrix(batch.logits, device), weights, ids)


def detached(out: Any) -> Any:
    """The same buffers. What autograd notes on these does not outlast the call."""
    if isinstance(out, tuple):
        return type(out)(*(one.detach() for one in out))
    logits = out.detach()
    vars(logits)["logits"] = logits
    return logits


def unpack(result: Any, stage: str | None, batch: abi.Batch, device: torch.device) -> tuple[Any, ...]:
    """What a tier that declares `packed` returned, in the form of any other's."""
    *logits, packed = result if isinstance(result, (tuple, list)) and result else (result,)
    shape = (batch.ids.rows, batch.ids.columns)
    if len(logits) > (stage != "gate") or getattr(packed, "dtype", None) != torch.int32 or packed.shape != shape:
        raise TierError(
            f"it declares packed=True, so it must return one int32 tensor of shape {list(shape)}"
            + ("" if stage == "gate" else ", or (logits, that tensor)")
        )
    if batch.verifying:
        return (*logits, *gate_forms.unpacked(tensors.plain(packed)))
    return (*logits, tensors.matrix(batch.weights, device), packed)  # nothing reads them during a timing


def drop_inner_padding(batch: abi.Batch, count: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Follows `hand_over`. The tensor that this returns must be kept alive."""
    is_padding = tensors.vector(batch.is_padding, torch.bool, batch.tokens, device)
    assert is_padding is not None
    ids = gate_forms.without_inner_padding(tensors.matrix(batch.ids, device), is_padding, count)
    _point(batch.ids, ids)
    return ids


def hand_over(
    result: Any, stage: str | None, batch: abi.Batch, experts: int, top_k: int, slots: int, device: torch.device
) -> list[torch.Tensor]:
    """Points the batch at what a tier returned, with no copy. The tensors that this returns must be kept alive."""
    returned = _name_members(result, stage)
    _check_types(returned, device)
    names = ["weights", "ids"] if stage == "gate" else ["logits", "weights", "ids"]
    if "ids" in returned and not gate_forms.is_plain(returned["weights"], returned["ids"], top_k + slots):
        if batch.verifying:
            returned["weights"], returned["ids"] = gate_forms.as_slots(
                tensors.plain(returned["weights"]), tensors.plain(returned["ids"]), experts + slots, top_k + slots
            )
        elif gate_forms.fits(returned["weights"], returned["ids"], experts + slots, top_k + slots):
            names = names[:-2]  # nothing reads them during a timing, so the batch keeps its own
    kept = []
    for name in names:
        target: abi.Matrix = getattr(batch, name)
        tensor = returned.get(name)
        if tensor is None:
            target.data = None
            continue
        _check_shape(name, tensor, batch.tokens, experts if name == "logits" else top_k + slots, top_k)
        # A gate may read the logits next. Nothing reads the others during a timing, so no copy of them is timed.
        if batch.verifying or name == "logits":
            tensor = _readable(tensor)
        _point(target, tensor)
        kept.append(tensor)
    return kept


def _name_members(result: Any, stage: str | None) -> dict[str, Any]:
    members = tuple(result) if isinstance(result, (tuple, list)) else (result,)
    names = {1: ("logits",), 2: ("weights", "ids"), 3: ("logits", "weights", "ids")}.get(len(members), ())
    returned = {name: member for name, member in zip(names, members, strict=False) if member is not None}
    fits = all(isinstance(member, torch.Tensor) for member in returned.values())
    if set(returned) == {"logits"}:
        fits = fits and stage in (None, "logits")
    else:
        fits = fits and {"weights", "ids"} <= set(returned) and stage != "logits"
    if not fits:
        shown = ", ".join("None" if member is None else type(member).__name__ for member in members)
        shown = f"({shown})" if isinstance(result, (tuple, list)) else shown
        raise TierError(
            f"it returned {shown}, but a {stage or 'Python'} tier returns {_FORMS[stage]}, as torch tensors"
        )
    return returned


def _check_types(returned: dict[str, torch.Tensor], device: torch.device) -> None:
    if "ids" in returned and returned["ids"].is_floating_point() and not returned["weights"].is_floating_point():
        raise TierError("it returned (ids, weights): the order is (weights, ids), as torch.topk has it")
    for name, tensor in returned.items():
        if name == "ids" and (tensor.is_floating_point() or tensor.is_complex()):
            raise TierError(f"it returned ids of type {tensor.dtype}; they must be integers, or a boolean map")
        if name != "ids" and not tensor.is_floating_point():
            raise TierError(f"it returned {name} of type {tensor.dtype}; they must be floating-point")
        tensors.check_device(name, tensor, device)


def _check_shape(name: str, tensor: torch.Tensor, rows: int, columns: int, top_k: int) -> None:
    if tensor.dtype == torch.bool:
        raise TierError(f"it returned a boolean map of shape {list(tensor.shape)}; it and the weights must be [M, E]")
    if tensor.shape == (rows, columns):
        return
    message = f"it returned {name} of shape {list(tensor.shape)}, and [{rows}, {columns}] was expected"
    if name != "logits" and tensor.dim() == 2 and len(tensor) == rows and tensor.shape[1] >= top_k:
        slots = tensor.shape[1] - top_k
        message += f"; with k = {top_k} and {slots} for shared experts, declare @routerlab.tier(shared_slots={slots})"
    raise TierError(message)


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    """The worker reads rows of adjacent elements, of the types that the C interface has."""
    tensor = tensors.plain(tensor)
    if tensor.dtype not in tensors.DTYPE_CODES:
        tensor = tensor.float()
    in_rows = tensor.stride(1) == 1 and tensor.stride(0) >= tensor.shape[1]
    return tensor if in_rows else tensor.contiguous()


def _point(target: abi.Matrix, tensor: torch.Tensor) -> None:
    # An empty tensor has no address, and NULL would mean that it was not returned.
    target.data = tensor.data_ptr() or target.data
    target.dtype = tensors.DTYPE_CODES.get(tensor.dtype, abi.FP32)
    target.rows, target.columns = tensor.shape
    target.stride = max(tensor.stride(0), target.columns) if target.rows > 1 else target.columns
