"""Expands MXFP4 and FP8 weights as they are read.

transformers can do so too, but it infers an FP8 block's size from the number of scales. That fails on the
576 rows of DeepSeek-V3's kv_a_proj_with_mqa, whose last block is half full.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from .checkpoint import Reader
from .messages import InputError

_E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_FP4_BLOCK = 32
_E8M0_BIAS = 127


def check_quantization(quantization: Mapping[str, Any], model: str) -> None:
    method = quantization.get("quant_method")
    if quantization and method not in ("mxfp4", "fp8"):
        raise InputError(
            f"{model} is quantised with '{method}', and only mxfp4 and fp8 can be read; "
            "load it yourself and use routerlab.record_routers, or record the unquantised model"
        )


def _unpack_fp4(packed: torch.Tensor) -> torch.Tensor:
    """Each byte holds two values, the low four bits first."""
    values = torch.tensor([*_E2M1_MAGNITUDES, *(-magnitude for magnitude in _E2M1_MAGNITUDES)])
    pairs = torch.stack([values.repeat(16), values.repeat_interleave(16)], dim=1)
    return torch.nn.functional.embedding(packed.view(torch.uint8).int(), pairs).flatten(-2)


def _scale_values(scales: torch.Tensor) -> torch.Tensor:
    return torch.exp2(scales.float() - _E8M0_BIAS) if scales.dtype == torch.uint8 else scales.float()


def _expand_mxfp4(name: str, read_blocks: Reader, read_scales: Reader, dtype: torch.dtype) -> torch.Tensor:
    """gpt-oss's [experts, outputs, blocks, 16] bytes become [experts, inputs, outputs]."""
    blocks, scales = read_blocks(), read_scales()
    if blocks.ndim != 4 or blocks.shape != (*scales.shape, _FP4_BLOCK // 2):
        raise InputError(f"the MXFP4 blocks and scales of {name} do not match; download the model again")
    experts, outputs, count, _ = blocks.shape
    expanded = torch.empty(experts, count * _FP4_BLOCK, outputs, dtype=dtype)
    for expert in range(experts):  # One at a time keeps the fp32 values small.
        expanded[expert] = (_unpack_fp4(blocks[expert]) * _scale_values(scales[expert])[..., None]).flatten(-2).T
    return expanded


def _expand_fp8(name: str, read: Reader, read_scales: Reader, block: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    stored, scales = read(), _scale_values(read_scales())
    if stored.dtype in (torch.int8, torch.uint8):  # DeepSeek-V4's experts are FP4 inside an FP8 checkpoint.
        values, block = _unpack_fp4(stored), (1, _FP4_BLOCK)
    else:
        values = stored.float()
    if scales.numel() == 1:
        return values.mul_(scales.reshape(())).to(dtype)
    *leading, rows, columns = values.shape
    if scales.shape != (*leading, -(-rows // block[0]), -(-columns // block[1])):
        raise InputError(
            f"{name} is {list(values.shape)} with {list(scales.shape)} scales, which is not one to each block of "
            f"{list(block)}; check weight_block_size in config.json"
        )
    spread = scales.repeat_interleave(block[0], dim=-2).repeat_interleave(block[1], dim=-1)
    return values.mul_(spread[..., :rows, :columns]).to(dtype)


def _read_unscaled(name: str, read: Reader) -> torch.Tensor:
    tensor = read()
    if tensor.dtype.itemsize == 1 and tensor.dtype != torch.bool:
        raise InputError(f"{name} is quantised, but its scales or config.json's quantization_config are missing")
    return tensor


def expand(readers: Mapping[str, Reader], quantization: Mapping[str, Any], dtype: torch.dtype) -> dict[str, Reader]:
    """The same checkpoint as if it had never been quantised."""
    method = quantization.get("quant_method")
    block = quantization.get("weight_block_size") or (128, 128)
    plain: dict[str, Reader] = {name: partial(_read_unscaled, name, read) for name, read in readers.items()}
    for name, read in readers.items():
        if method == "mxfp4" and name.endswith("_blocks"):
            stem = name.removesuffix("_blocks")
            if plain.pop(f"{stem}_scales", None):
                del plain[name]
                plain[stem] = partial(_expand_mxfp4, stem, read, readers[f"{stem}_scales"], dtype)
        elif method == "fp8":
            for scales in (f"{name}_scale_inv", f"{name.removesuffix('.weight')}.scale"):
                if plain.pop(scales, None):
                    plain[name] = partial(_expand_fp8, name, read, readers[scales], block, dtype)
    return plain
