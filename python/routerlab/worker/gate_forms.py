"""The forms in which gates return their choice, each turned into k slots. Nothing here waits for the device."""

import torch
from torch import Tensor

# core/model/outputs.h has the same.
_SURPLUS_EXPERT_ID = 0x7F7F7F7E
_STRAY_WEIGHT_ID = 0x7F7F7F7D
_NO_EXPERT = -1


def is_plain(weights: Tensor, ids: Tensor, slots: int) -> bool:
    return ids.dtype in (torch.int32, torch.int64) and ids.shape == weights.shape and ids.shape[1:] == (slots,)


def fits(weights: Tensor, ids: Tensor, experts: int, slots: int) -> bool:
    """Whether `as_slots` would take them, with no work on their device."""
    return is_plain(*as_slots(weights.to("meta"), ids.to("meta"), experts, slots), slots)


def as_slots(weights: Tensor, ids: Tensor, experts: int, slots: int) -> tuple[Tensor, Tensor]:
    """`experts` counts the shared ones too. A form that is not known comes back as it is, for the caller to refuse."""
    if ids.dtype == torch.bool:
        return (
            _from_map(weights, ids, slots)
            if ids.shape == weights.shape and ids.shape[1:] == (experts,)
            else (weights, ids)
        )
    if slots == 1:  # as argmax and max give them
        weights, ids = (one[:, None] if one.dim() == 1 else one for one in (weights, ids))
    ids = _signed(ids, experts)
    if ids.shape[1:] == (slots,) and weights.shape == (len(ids), experts) and experts != slots:
        return weights.gather(1, ids.clamp(0, experts - 1)), ids
    return weights, ids


def unpacked(packed: Tensor) -> tuple[Tensor, Tensor]:
    """From int32 words that hold an id in the upper half, and a bf16 weight in the lower."""
    return packed.to(torch.int16).view(torch.bfloat16), packed >> 16


def count_of_valid(is_padding: Tensor) -> Tensor:
    """The rows up to the last token, as an int32 tensor of one value."""
    return (len(is_padding) - is_padding.flip(0).int().cumprod(0).sum(0, keepdim=True)).int()


def without_inner_padding(ids: Tensor, is_padding: Tensor, count: Tensor) -> Tensor:
    """A count cannot name padding rows that lie between tokens, so a tier that takes one does not answer for those."""
    is_inner = is_padding & (torch.arange(len(ids), device=ids.device) < count)
    return ids.masked_fill(is_inner[:, None], _NO_EXPERT)


def _signed(ids: Tensor, experts: int) -> Tensor:
    """In an unsigned type, -1 is the largest value."""
    if ids.dtype.is_signed:
        return ids.long()
    largest = torch.iinfo(ids.dtype).max
    wide = ids.view(torch.int64) if ids.dtype == torch.uint64 else ids.long()
    return wide.masked_fill(wide == largest, _NO_EXPERT) if experts <= largest < 2**63 else wide


def _from_map(weights: Tensor, chosen: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    ids = chosen.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, :slots]
    slot_weights = weights.gather(1, ids)
    ids = ids.masked_fill(~chosen.gather(1, ids), _NO_EXPERT)
    has_stray = ((weights != 0) & weights.isfinite() & ~chosen).any(1, keepdim=True)
    ids = ids.masked_fill(has_stray, _STRAY_WEIGHT_ID)
    return slot_weights, ids.masked_fill(chosen.sum(1, keepdim=True) > slots, _SURPLUS_EXPERT_ID)
