"""Engines write the id -1 for tokens that they did not route. No router gives that, so those rows become padding."""

import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..record.messages import InputError
from .arrays import Array, Values, pieces
from .names import counted


def _on_disk(shape: tuple[int, ...], dtype: Any, scratch: Path) -> Values:
    with tempfile.TemporaryFile(dir=scratch) as file:
        os.posix_fallocate(file.fileno(), 0, math.prod(shape) * np.dtype(dtype).itemsize)  # A full disk shows now.
        return np.memmap(file, dtype, "r+", shape=shape)


def _by_token(array: Array, tokens: int, scratch: Path) -> Values:
    """A copy of [tokens, slots] that can be changed."""
    copy = _on_disk(array.shape, array.values.dtype, scratch)
    copy[...] = array.values
    return copy.reshape(tokens, -1)


def _signed_ids(ids: Array, tokens: int, id_limit: int, scratch: Path) -> Values:
    """-1 that was cast to an unsigned type is its largest value. Reads it as -1 again, unless it could be an expert."""
    largest = np.iinfo(ids.values.dtype).max
    wraps = ids.values.dtype.kind == "u" and largest >= id_limit
    signed = _on_disk(ids.shape, np.int32, scratch)
    for index in pieces(ids.values):
        stored = ids.values[index]
        # Ids beyond int32 are clamped, so that they stay out of range.
        signed[index] = np.where(wraps & (stored == largest), -1, stored.astype(float).clip(-(2**31), 2**31 - 1))
    return signed.reshape(tokens, -1)


def check_padding_flags(flags: Array, tokens: int, notes: list[str]) -> None:
    """Padding is not judged, so an attention mask that is given for it would let anything pass."""
    if flags.size != tokens or flags.values.dtype.kind not in "biu":
        return  # The fixture's reader says what is wrong.
    padded = int(np.count_nonzero(flags.values))
    message = (
        f"{flags.label} marks {padded:,} of {counted(tokens, 'token')} as padding, which is not judged. If it is an "
        "attention mask, give mask == 0"
    )
    if padded == tokens > 0:
        raise InputError(message)
    if 2 * padded > tokens:
        notes.append(message)


def pad_unrouted_rows(
    parts: dict[str, Array], tokens: int, top_k: int, id_limit: int, policy: str, scratch: Path, notes: list[str]
) -> bool:
    """Replaces the recorded ids and weights and the padding flags in `parts`. Returns whether any row was unrouted."""
    given, weights, flags = parts["expert_ids"], parts.get("expert_weights"), parts.get("is_padding")
    if (
        given.values.dtype.kind not in "iu"
        or not (0 < tokens * top_k <= given.size and given.size % tokens == 0)
        or (weights and weights.size != given.size)
        or (flags and (flags.size != tokens or flags.values.dtype.kind not in "biu"))
    ):
        return False  # The fixture's reader says what is wrong.
    ids = _signed_ids(given, tokens, id_limit, scratch)
    parts["expert_ids"] = given.holding(ids.reshape(given.shape))  # The reader is still to check the shapes.
    least_empty = {"any": 1, "all": top_k, "keep": top_k + 1}[policy]
    is_padding = _on_disk((tokens,), bool, scratch)
    kept = 0
    for index in pieces(ids):
        empty = (ids[index][:, :top_k] == -1).sum(axis=1)
        is_padding[index] = empty >= least_empty
        kept += int(np.count_nonzero((empty > 0) & (empty < least_empty)))
    padded = int(np.count_nonzero(is_padding))
    if padded == tokens:
        raise InputError(f"{given.label} has -1 in every row, so no token was routed: is this an MoE layer?")
    if kept:
        notes.append(
            f"{given.label} keeps a -1 in {counted(kept, 'row')}, which router-verify will fail. If the engine drops "
            "experts on purpose, give --no-route any"
        )
    if not padded:
        return False
    notes.append(
        f"{given.label} has no route (-1) in {counted(padded, 'row')}: imported as padding, which is not judged"
    )
    if flags:
        np.logical_or(is_padding, flags.values.reshape(tokens), out=is_padding)
    parts["is_padding"] = Array(given.label, "bool", (tokens,), lambda: is_padding)
    # What an engine leaves beside an id of -1 means nothing.
    np.copyto(ids[:, :top_k], -1, where=is_padding[:, None])
    if weights:
        cleared = _by_token(weights, tokens, scratch)
        np.copyto(cleared[:, :top_k], np.zeros((), cleared.dtype), where=is_padding[:, None])
        parts["expert_weights"] = weights.holding(cleared.reshape(weights.shape))
    return True
