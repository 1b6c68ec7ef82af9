"""MXFP4, of the OCP Microscaling formats: 32 four-bit values (E2M1) along the last axis share a power of two (E8M0)."""

import torch
from torch import Tensor

BLOCK = 32
_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_LARGEST_EXPONENT = 2  # of a magnitude
_SIGN = 8
_SCALE_BIAS = 127


def unpack(codes: Tensor) -> Tensor:
    """In fp32, without scales. Each byte holds two values, the low four bits first."""
    values = torch.tensor([*_MAGNITUDES, *(-magnitude for magnitude in _MAGNITUDES)], device=codes.device)
    pairs = torch.stack([values.repeat(16), values.repeat_interleave(16)], dim=1)
    return torch.nn.functional.embedding(codes.view(torch.uint8).int(), pairs).flatten(-2)


def scale_values(scales: Tensor) -> Tensor:
    return scales.view(torch.float8_e8m0fnu).float()


def dequantize(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    """[experts, rows, columns / 2] and [experts, rows, columns / 32] give [experts, rows, columns]."""
    values = codes.new_empty((*scales.shape, BLOCK), dtype=dtype)
    for expert in range(len(codes)):  # One at a time keeps the fp32 values small.
        values[expert] = unpack(codes[expert]).view(values.shape[1:]) * scale_values(scales[expert])[..., None]
    return values.flatten(-2)


def quantize(values: Tensor) -> tuple[Tensor, Tensor]:
    """The codes and scales of finite [experts, rows, columns], by the specification's rule."""
    codes, scales = zip(*map(_quantize_matrix, values), strict=True)
    return torch.stack(codes), torch.stack(scales)


def _quantize_matrix(values: Tensor) -> tuple[Tensor, Tensor]:
    blocks = values.float().contiguous().view(len(values), -1, BLOCK)
    # The scale puts a block's largest value in the top binade, from 4 to 8. What exceeds 6 is clamped.
    largest_exponent = blocks.abs().amax(-1).view(torch.int32) >> 23  # with the same bias as a scale
    scales = (largest_exponent - _LARGEST_EXPONENT).clamp(min=0).to(torch.uint8)
    sizes = blocks.abs() * scale_values(2 * _SCALE_BIAS - scales)[..., None]

    magnitudes = torch.tensor(_MAGNITUDES, device=values.device)
    halfway = (magnitudes[:-1] + magnitudes[1:]) / 2
    down, up = (torch.bucketize(sizes, halfway, out_int32=True, right=ties_up) for ties_up in (False, True))
    nibbles = (torch.where(down % 2 == 0, down, up) + _SIGN * blocks.signbit()).to(torch.uint8).flatten(-2)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4, scales
