"""`routerlab.route`: the tier `auto` as the torch operator `routerlab::route`.

The operator is opaque to torch.compile, so the kernel is chosen for each call's batch size and never frozen in a trace.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._route_library import Allocate, RouteCall, library
from .errors import BadInput, RouterlabError
from .worker import abi

_FLOATS = {torch.bfloat16: abi.BF16, torch.float16: abi.FP16, torch.float32: abi.FP32}
_TYPES = _FLOATS | {torch.int32: abi.INT32}
_INTEGERS = (torch.int32, torch.int64)
_INT32_MAX = 2**31 - 1
_ROOM_FOR_CODE = 128 << 20


def route(
    x: Tensor,
    weight: Tensor,
    top_k: int,
    *,
    bias: Tensor | None = None,
    scoring: str = "softmax",
    renormalize: bool = True,
    epsilon: float = 0.0,
    scale: float = 1.0,
    groups: int = 1,
    top_groups: int = 1,
    group_score: str = "top2sum",
    selection_bias: Tensor | None = None,
    expert_scale: Tensor | None = None,
    hash_table: Tensor | None = None,
    token_ids: Tensor | None = None,
    is_padding: Tensor | None = None,
    return_logits: bool = False,
    logits_dtype: torch.dtype = torch.float32,
    pdl: bool = False,
    image_bias: Tensor | None = None,
    replicas: Tensor | None = None,
    given_ids: Tensor | None = None,
    logit_scale: float = 1.0,
    soft_cap: float = 0.0,
    sum_floor: float = 0.0,
    mixer_threshold: float = 0.0,
    bias_on_logits: bool = False,
    group_best: int = 0,
    group_quota: int = 0,
    shared_experts: int = 0,
    zero_experts: int = 0,
    image_token_first: int = 0,
    image_token_last: int = -1,
) -> tuple[Tensor, ...]:
    """Routes `x` [..., H] with `weight` [E, H]. Returns `(weights, ids)`, or `(logits, weights, ids)`.

    A token gets the same bits in any batch, and CPU tensors get the bits of a Hopper GPU. There is no backward pass.
    `pdl` lets the call start early. docs/library.md has the rule for what the kernels ahead may then write.
    """
    tensors = (x, weight, bias, selection_bias, expert_scale, hash_table, token_ids, is_padding)
    # Torch would give an operator that has no rule for tangents a derivative of zero.
    if forward_ad._current_level >= 0 and any(_has_tangent(tensor) for tensor in (*tensors, image_bias)):
        raise BadInput("routerlab.route has no derivative: detach its inputs")
    rule = (top_k, scoring, renormalize, epsilon, scale, groups, top_groups, group_score)
    numbers = (logit_scale, soft_cap, sum_floor, mixer_threshold, bias_on_logits)
    counts = (group_best, group_quota, shared_experts, zero_experts, image_token_first, image_token_last)
    options = (image_bias, replicas, given_ids, *numbers, *counts)
    logits, weights, ids = torch.ops.routerlab.route(*tensors, *rule, return_logits, logits_dtype, pdl, *options)
    return (logits, weights, ids) if return_logits else (weights, ids)


@torch.library.custom_op("routerlab::route", mutates_args=(), device_types=("cpu", "cuda"))
def _operator(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    selection_bias: Tensor | None,
    expert_scale: Tensor | None,
    hash_table: Tensor | None,
    token_ids: Tensor | None,
    is_padding: Tensor | None,
    top_k: int,
    scoring: str,
    renormalize: bool,
    epsilon: float,
    scale: float,
    groups: int,
    top_groups: int,
    group_score: str,
    return_logits: bool,
    logits_dtype: torch.dtype,
    pdl: bool,
    image_bias: Tensor | None = None,
    replicas: Tensor | None = None,
    given_ids: Tensor | None = None,
    logit_scale: float = 1.0,
    soft_cap: float = 0.0,
    sum_floor: float = 0.0,
    mixer_threshold: float = 0.0,
    bias_on_logits: bool = False,
    group_best: int = 0,
    group_quota: int = 0,
    shared_experts: int = 0,
    zero_experts: int = 0,
    image_token_first: int = 0,
    image_token_last: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    logits, weights, ids = _empty_outputs(x, weight, top_k, return_logits, logits_dtype)
    tensors = (bias, selection_bias, expert_scale, hash_table, token_ids, is_padding, image_bias, replicas, given_ids)
    _check_tensors(top_k, x, weight, *tensors)
    experts, hidden = weight.shape

    arrays = _Arrays()
    router = abi.Router(
        hidden=_int32(hidden),
        experts=_int32(experts),
        top_k=top_k,
        scoring=_position("scoring", scoring, abi.SCORINGS),
        renormalize=renormalize,
        groups=_int32(groups),
        top_groups=_int32(top_groups),
        group_score=_position("group_score", group_score, abi.GROUP_SCORES),
        epsilon=epsilon,
        scale=scale,
        weight=arrays.matrix(weight),
        bias=arrays.matrix(bias),
        selection_bias=arrays.address(selection_bias, torch.float32),
        expert_scale=arrays.address(expert_scale, torch.float32),
        hash_table=arrays.address(hash_table, torch.int32),
        vocabulary=0 if hash_table is None else _int32(len(hash_table)),
    )
    options = abi.Options(
        size=ctypes.sizeof(abi.Options),
        logit_scale=logit_scale,
        soft_cap=soft_cap,
        sum_floor=sum_floor,
        mixer_threshold=mixer_threshold,
        bias_on_logits=bias_on_logits,
        group_best=_int32(group_best),
        group_quota=_int32(group_quota),
        shared_experts=_int32(shared_experts),
        zero_experts=_int32(zero_experts),
        image_token_first=_int32(image_token_first),
        image_token_last=_int32(image_token_last),
        replica_columns=0 if replicas is None else _int32(replicas.shape[1]),
        image_bias=arrays.address(image_bias, torch.float32),
        replicas=arrays.address(replicas, torch.int32),
    )
    router_is_constant = not arrays.copies
    call = RouteCall(
        hidden=arrays.matrix(x),
        logits=arrays.matrix(logits),
        ids=arrays.matrix(ids),
        weights=arrays.matrix(weights),
        token_ids=arrays.address(token_ids, torch.int32),
        is_padding=arrays.address(None if is_padding is None else is_padding.view(torch.uint8), torch.uint8),
        pdl=pdl and router_is_constant,
    )
    arguments = (router, options, call, arrays.address(given_ids, torch.int32))
    if x.is_cuda:
        kind_of_call = (x.shape, x.dtype, weight.shape, weight.dtype, logits.dtype, top_k, scoring, groups, top_groups)
        _make_room_for_code(x.device, *kind_of_call)
        error = _route_on_gpu(*arguments, x.device)
    else:
        error = library().rl_route_extended_on_cpu(*arguments)
    if error:
        message = error.decode()
        raise RouterlabError(message) if "CUDA" in message else BadInput(message)
    return (logits if return_logits else logits.new_empty(0)), weights, ids


def _has_tangent(tensor: Tensor | None) -> bool:
    unpack: Any = forward_ad.unpack_dual  # which has no types
    return tensor is not None and unpack(tensor).tangent is not None


@functools.lru_cache(maxsize=1 << 14)
def _make_room_for_code(device: torch.device, *_kind_of_call: object) -> None:
    """CUDA loads a kernel's code at its first launch, and does not try again if torch's cache left it no room."""
    with torch.cuda.device(device):
        if not torch.cuda.is_current_stream_capturing() and torch.cuda.mem_get_info()[0] < _ROOM_FOR_CODE:
            torch.cuda.empty_cache()


def _route_on_gpu(
    router: abi.Router, options: abi.Options, call: RouteCall, given_ids: int | None, device: torch.device
) -> bytes | None:
    """Scratch comes from torch like any intermediate tensor, so its cache and its graphs' pools serve."""
    scratch: list[Tensor] = []
    failures: list[BaseException] = []

    def allocate(size: int, _context: int | None) -> int | None:
        try:
            scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
            return scratch[-1].data_ptr()
        except BaseException as failure:  # which cannot pass through C
            failures.append(failure)
            return None

    with torch.cuda.device(device):
        call.stream = torch.cuda.current_stream().cuda_stream
        error: bytes | None = library().rl_route_extended(router, options, call, given_ids, Allocate(allocate), None)
    scratch.clear()  # now, and not when the callback is collected
    if failures:
        raise failures.pop()
    return error


# Torch also comes here, and not to the operator, if any one tensor is on the meta device.
@_operator.register_fake
def _shapes(x: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    top_k, return_logits, logits_dtype = others[6], others[14], others[15]
    logits, weights, ids = _empty_outputs(x, weight, top_k, return_logits, logits_dtype)
    _check_tensors(top_k, x, weight, *others[:6], *others[17:20])  # torch leaves out trailing defaults
    return (logits if return_logits else logits.new_empty(0)), weights, ids


def _check_tensors(
    top_k: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    selection_bias: Tensor | None,
    expert_scale: Tensor | None,
    hash_table: Tensor | None,
    token_ids: Tensor | None,
    is_padding: Tensor | None,
    image_bias: Tensor | None = None,
    replicas: Tensor | None = None,
    given_ids: Tensor | None = None,
) -> None:
    experts, hidden = weight.shape
    _require("x", x, x, (*x.shape[:-1], hidden), tuple(_FLOATS))
    _require("weight", weight, x, weight.shape, tuple(_FLOATS))
    vectors = {"bias": bias, "selection_bias": selection_bias, "expert_scale": expert_scale, "image_bias": image_bias}
    for name, per_expert in vectors.items():
        _require(name, per_expert, x, (experts,), tuple(_FLOATS))
    vocabulary = hash_table.shape[0] if hash_table is not None and hash_table.dim() > 0 else 0
    _require("hash_table", hash_table, x, (vocabulary or 1, top_k), _INTEGERS)
    most_replicas = replicas.shape[1] if replicas is not None and replicas.dim() > 1 else 0
    _require("replicas", replicas, x, (experts, most_replicas or 1), _INTEGERS)
    _require("given_ids", given_ids, x, (*x.shape[:-1], top_k), _INTEGERS)
    _require("token_ids", token_ids, x, x.shape[:-1], _INTEGERS)
    _require("is_padding", is_padding, x, x.shape[:-1], (torch.bool, torch.uint8))


def _empty_outputs(
    x: Tensor, weight: Tensor, top_k: int, return_logits: bool, logits_dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    if x.dim() < 1 or weight.dim() != 2:
        raise BadInput(f"x is {list(x.shape)} and weight is {list(weight.shape)}: they must be [..., H] and [E, H]")
    if not 1 <= top_k <= weight.shape[0]:
        raise BadInput(f"top_k is {top_k}: it must be from 1 to the number of experts, {weight.shape[0]}")
    if logits_dtype not in _FLOATS:
        raise BadInput(f"logits_dtype is {logits_dtype}: it must be {_either(tuple(_FLOATS))}")
    # The gate reads rounded logits only from a buffer of their type.
    stores_logits = return_logits or logits_dtype != torch.float32
    tokens = x.shape[:-1]
    return (
        x.new_empty((*tokens, weight.shape[0]) if stores_logits else (0,), dtype=logits_dtype),
        x.new_empty((*tokens, top_k), dtype=torch.float32),
        x.new_empty((*tokens, top_k), dtype=torch.int32),
    )


class _Arrays:
    """Describes tensors to the library, and keeps alive the copies of those that it cannot read as they lie."""

    def __init__(self) -> None:
        self.copies: list[Tensor] = []

    def matrix(self, tensor: Tensor | None) -> abi.Matrix:
        if tensor is None:
            return abi.Matrix()
        columns = tensor.shape[-1]
        rows = tensor.reshape(tensor.shape[:-1].numel(), columns)
        if rows.stride(1) != 1 or rows.stride(0) < columns:
            rows = rows.contiguous()
        return abi.Matrix(self._kept(rows, tensor), _TYPES[rows.dtype], len(rows), columns, rows.stride(0))

    def address(self, tensor: Tensor | None, dtype: torch.dtype) -> int | None:
        if tensor is None:
            return None
        # An id beyond int32 must stay out of range, and not wrap into it.
        narrowed = tensor.clamp(-1, _INT32_MAX) if tensor.dtype == torch.int64 else tensor
        return self._kept(narrowed.to(dtype).contiguous(), tensor)

    def _kept(self, used: Tensor, given: Tensor) -> int | None:
        if used.data_ptr() != given.data_ptr():
            self.copies.append(used)
        return used.data_ptr() if used.numel() else None


def _require(name: str, tensor: Tensor | None, x: Tensor, shape: Sequence[int], dtypes: Sequence[torch.dtype]) -> None:
    if tensor is None:
        return
    if tensor.device != x.device:
        raise BadInput(f"{name} is on {tensor.device} and x is on {x.device}: move them to one device")
    if tuple(tensor.shape) != tuple(shape):
        raise BadInput(f"{name} is {list(tensor.shape)}: it must be {list(shape)}")
    if tensor.dtype not in dtypes:
        raise BadInput(f"{name} is {tensor.dtype}: it must be {_either(dtypes)}")


def _position(name: str, value: str, choices: Sequence[str]) -> int:
    if value not in choices:
        raise BadInput(f"{name} is '{value}': it must be {_either(choices)}")
    return choices.index(value)


def _either(choices: Sequence[object]) -> str:
    return f"{', '.join(map(str, choices[:-1]))} or {choices[-1]}"


def _int32(value: int) -> int:
    """ctypes would wrap a larger value into the range that the library accepts."""
    return max(-_INT32_MAX, min(value, _INT32_MAX))
