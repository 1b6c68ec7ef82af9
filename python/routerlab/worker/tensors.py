"""Torch tensors that lie over the worker's buffers."""

import functools

import torch

from ..router import Router
from . import abi
from .messages import TierError

DTYPES = {
    abi.BF16: torch.bfloat16,
    abi.FP16: torch.float16,
    abi.FP32: torch.float32,
    abi.INT32: torch.int32,
    abi.INT64: torch.int64,
    abi.BOOL: torch.bool,
}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
DTYPES[abi.UINT8] = torch.uint8  # only weights have it: a result of uint8 is taken as int32


# These tensors own nothing, so one that outlives its buffer is right again for the next buffer at that address.
@functools.lru_cache(maxsize=1 << 14)
def _tensor_at(
    address: int | None, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...], device: torch.device
) -> torch.Tensor:
    if device.type == "meta" or 0 in shape:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    assert address, "the worker gave no buffer"
    elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    # No public call makes a bf16 tensor on either device that is not a view, and torch.compile guards a view's base.
    storage = torch._C._construct_storage_from_data_pointer(address, device, elements * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """With its values in its memory. A negated view keeps its sign in a flag, and a sparse or zero tensor has none."""
    if (
        type(tensor) is torch.Tensor
        and tensor.layout == torch.strided
        and not (tensor.is_neg() or tensor._is_zerotensor())
    ):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor.to_dense())


def check_device(name: str, result: torch.Tensor, device: torch.device) -> None:
    if result.device != device:
        advice = '; for a tier on the CPU, declare @routerlab.tier(device="cpu")' if result.is_cpu else ""
        raise TierError(f"it returned {name} on {result.device}, but its inputs are on {device}{advice}")


def tensor(source: abi.Tensor, device: torch.device) -> torch.Tensor | None:
    if not (axes := source.axes):
        return None
    address = None if device.type == "meta" else source.data
    return _tensor_at(address, DTYPES[source.dtype], tuple(source.shape[:axes]), tuple(source.strides[:axes]), device)


def matrix(source: abi.Matrix, device: torch.device) -> torch.Tensor:
    return _tensor_at(source.data, DTYPES[source.dtype], (source.rows, source.columns), (source.stride, 1), device)


def vector(address: int | None, dtype: torch.dtype, length: int, device: torch.device) -> torch.Tensor | None:
    return _tensor_at(address, dtype, (length,), (1,), device) if address else None


def table(address: int | None, rows: int, columns: int, device: torch.device) -> torch.Tensor | None:
    return _tensor_at(address, torch.int32, (rows, columns), (columns, 1), device) if address else None


def router(extended: abi.ExtendedRouter, device: torch.device) -> Router:
    source, options = extended.router, extended.options
    experts, top_k = source.experts, source.top_k
    return Router(
        hidden=source.hidden,
        experts=experts,
        top_k=top_k,
        scoring=abi.SCORINGS[source.scoring],
        renormalize=bool(source.renormalize),
        epsilon=source.epsilon,
        scale=source.scale,
        groups=source.groups,
        top_groups=source.top_groups,
        group_score=abi.GROUP_SCORES[source.group_score],
        weight=matrix(source.weight, device) if source.hidden and source.weight.data else None,
        bias=vector(source.bias.data, DTYPES[source.bias.dtype], experts, device) if source.bias.data else None,
        selection_bias=vector(source.selection_bias, torch.float32, experts, device),
        expert_scale=vector(source.expert_scale, torch.float32, experts, device),
        hash_table=table(source.hash_table, source.vocabulary, top_k, device),
        logit_scale=options.logit_scale,
        soft_cap=options.soft_cap,
        bias_on_logits=bool(options.bias_on_logits),
        group_best=options.group_best,
        group_quota=options.group_quota,
        shared_experts=options.shared_experts,
        zero_experts=options.zero_experts,
        sum_floor=options.sum_floor,
        mixer_threshold=options.mixer_threshold,
        image_token_first=options.image_token_first,
        image_token_last=options.image_token_last,
        image_bias=vector(options.image_bias, torch.float32, experts, device),
        replicas=table(options.replicas, experts, options.replica_columns, device),
        has_given_ids=bool(options.has_given_ids),
    )
