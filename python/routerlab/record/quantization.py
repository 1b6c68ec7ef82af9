"""Expands MXFP4 and FP8 weights as they are read.

transformers can do so too, but it infers an FP8 block's size from the number of scales. That fails on the
576 rows of DeepSeek-V3's kv_a_proj_with_mqa, whose last block is half full.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from .. import mxfp4
from .checkpoint import Reader
from .messages import InputError


def check_quantization(quantization: Mapping[str, Any], model: str) -> None:
    method = quantization.get("quant_method")
    if quantization and method not in ("mxfp4", "fp8"):
        raise InputError(
            f"{model} is quantised with '{method}', and only mxfp4 and fp8 can be read; "
            "load it yourself and use routerlab.record_routers, or record the unquantised model"
        )


def _scale_values(scales: torch.Tensor) -> torch.Tensor:
    return mxfp4.scale_values(scales) if scales.dtype == torch.uint8 else scales.float()


def read_mxfp4(name: str, read_blocks: Reader, read_scales: Reader) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes and scales of a projection, which gpt-oss stores as [experts, outputs, blocks, 16] bytes."""
    blocks, scales = read_blocks(), read_scales()
    if blocks.ndim != 4 or blocks.shape != (*scales.shape, mxfp4.BLOCK // 2) or scales.itemsize != 1:
        raise InputError(f"the MXFP4 blocks and scales of {name} do not match; download the model again")
    return blocks.flatten(-2).view(torch.uint8), scales.view(torch.uint8)


def _expand_mxfp4(name: str, read_blocks: Reader, read_scales: Reader, dtype: torch.dtype) -> torch.Tensor:
    """The model holds [experts, inputs, outputs]."""
    codes, scales = read_mxfp4(name, read_blocks, read_scales)
    expanded = torch.empty(len(codes), 2 * codes.shape[2], codes.shape[1], dtype=dtype)
    for expert in range(len(codes)):  # Transposing all at once would hold them twice.
        expanded[expert] = mxfp4.dequantize(codes[expert, None], scales[expert, None], dtype)[0].T
    return expanded


def _expand_fp8(name: str, read: Reader, read_scales: Reader, block: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    stored, scales = read(), _scale_values(read_scales())
    if stored.dtype in (torch.int8, torch.uint8):  # DeepSeek-V4's experts are FP4 inside an FP8 checkpoint.
        values, block = mxfp4.unpack(stored), (1, mxfp4.BLOCK)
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
