"""Takes one layer out of tensors that hold every layer's."""

import numpy as np

from ..record.messages import InputError
from .arrays import Array
from .options import Request


def _take(array: Array, axis: int, index: int | None, notes: list[str]) -> Array:
    shape = list(array.shape)
    if index is None or index >= shape[axis]:
        reading = "[layers, tokens, ...]" if axis == 0 else "[tokens, layers, ...]"
        fix = ": give --layer or --layer-index" if index is None else f" and has no index {index}: give --layer-index"
        raise InputError(f"{array.label} is {shape}, which reads as {reading}{fix}, from 0 to {shape[axis] - 1}")
    notes.append(f"{array.label} is {shape}: index {index} of its layers was taken")
    return array.holding(np.moveaxis(array.values, axis, 0)[index])


def _layer_axis(array: Array, tokens: int) -> int | None:
    """[batch, sequence, k] and [tokens, layers, k] are told apart by the number of tokens in the input."""
    axes = (len(array.shape) - 2, 0)
    return next((axis for axis in axes if tokens != array.rows == tokens * array.shape[axis]), None)


def take_layers(parts: dict[str, Array], request: Request, notes: list[str]) -> None:
    first = "hidden_states" if "hidden_states" in parts else "logits"
    others = [
        name
        for name in ("logits", "expert_ids", "expert_weights", "given_ids")
        if name != first and name in parts and len(parts[name].shape) >= 3
    ]
    if len(shape := parts[first].shape) >= 3:
        if request.layer_index is not None and all(_layer_axis(parts[n], parts[first].rows) is None for n in others):
            parts[first] = _take(parts[first], len(shape) - 2, request.layer_index, notes)
        else:
            notes.append(
                f"{parts[first].label} is {list(shape)}, and was read as [batch, sequence, ...]. For "
                "[tokens, layers, ...], give --layer-index"
            )
    index = request.layer if request.layer_index is None else request.layer_index
    for name in others:
        if (axis := _layer_axis(parts[name], parts[first].rows)) is not None:
            parts[name] = _take(parts[name], axis, index, notes)
