"""A call of the C library, made ready once for its settings and layouts. A repeat only fills in addresses."""

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._route_library import AlignCall, Allocate, Norm, PrologueCall, library
from ..errors import BadInput, RouterlabError
from ..worker import abi
from .steps import ALIGN, GATE, NORM, Step, checked_results, either

_CODES = {torch.bfloat16: abi.BF16, torch.float16: abi.FP16, torch.float32: abi.FP32, torch.int32: abi.INT32}
_GUARDS: Any = torch._C._dynamo.guards  # whose allocators have no types
_INT32_MAX = 2**31 - 1
_ROOM_FOR_CODE = 128 << 20
_WORD = ctypes.sizeof(ctypes.c_void_p)


class _Structs(ctypes.Structure):
    _fields_ = (
        ("call", PrologueCall),
        ("norm", Norm),
        ("router", abi.Router),
        ("options", abi.Options),
        ("align", AlignCall),
    )


# Where each tensor goes, with the type that the kernels need it in, if they take only one.
_PLACES: dict[str, tuple[str, torch.dtype | None]] = {
    "x": ("call.route.hidden", None),
    "logits": ("call.route.logits", None),
    "ids": ("call.route.ids", torch.int32),
    "weights": ("call.route.weights", torch.float32),
    "token_ids": ("call.route.token_ids", torch.int32),
    "is_padding": ("call.route.is_padding", torch.uint8),
    "given_ids": ("call.given_ids", torch.int32),
    "gain": ("norm.gain", None),
    "residual": ("norm.residual", None),
    "weight": ("router.weight", None),
    "bias": ("router.bias", None),
    "selection_bias": ("router.selection_bias", torch.float32),
    "expert_scale": ("router.expert_scale", torch.float32),
    "hash_table": ("router.hash_table", torch.int32),
    "image_bias": ("options.image_bias", torch.float32),
    "replicas": ("options.replicas", torch.int32),
    "expert_map": ("align.expert_map", torch.int32),
    "sorted_token_ids": ("align.sorted_token_ids", torch.int32),
    "expert_ids": ("align.expert_ids", torch.int32),
    "num_tokens_post_pad": ("align.num_tokens_post_pad", torch.int32),
    "token_offs_pad": ("align.token_offs_pad", torch.int32),
    "block_pid_map": ("align.block_pid_map", torch.int32),
}
_OF_TOKENS = ("x", "logits", "ids", "token_ids", "is_padding", "given_ids")


class Launch:
    """For one thread, since the library reads its structs while other threads run."""

    def __init__(self, step: Step, given: Mapping[str, Any]) -> None:
        given = step.completed(given)
        results = checked_results(step, given)
        self._device: torch.device = given[step.arguments[0]].device
        if self._device.type not in ("cpu", "cuda", "meta"):
            raise BadInput(f"{step.arguments[0]} is on {self._device}: move it to the CPU or an NVIDIA GPU")
        self._structs = _Structs()
        self._words = memoryview(self._structs).cast("B").cast("Q")
        self._written = [name for name in step.written if given["gain"] is not None and given[name] is not None]
        self._inputs = [self._input(name, given[name]) for name in step.arguments if isinstance(given[name], Tensor)]
        self._outputs = []
        for name, (shape, dtype) in results.items():
            own = _PLACES[name][1] or dtype
            strides = tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))
            self._outputs.append((self._describe(name, own, shape, shape[-1]), shape, strides, own))
        # Each result's place among those, and the type that it still has to be given.
        self._results = [
            (list(results).index(name), None if _PLACES[name][1] in (None, results[name][1]) else results[name][1])
            for name in step.returned(given)
        ]
        _fill_in_settings(self._structs, step, given)
        # The kernel that makes a copy is the one directly ahead.
        copies_a_constant = any(prepare and name not in _OF_TOKENS for name, _, prepare in self._inputs)
        self._structs.call.route.pdl = bool(given["pdl"]) and not copies_a_constant
        self._address = ctypes.addressof(self._structs)
        self._gpu = self._device.index if self._device.type == "cuda" else None
        if self._gpu is not None:
            self._scratch = _Scratch(self._device)
            self._structs.call.allocate = self._scratch.allocate
            self._stream_word = _field("call.route.stream")[0] // _WORD
            _make_room_for_code(self._device)

    def __call__(self, given: Mapping[str, Any]) -> tuple[Tensor, ...]:
        # The private calls here are those that torch.compile's own code makes. Their public forms take twice as long.
        if self._gpu is not None and torch._C._cuda_getDevice() != self._gpu:
            with torch.cuda.device(self._gpu):
                return self(given)
        empty = self._empty_elsewhere if self._gpu is None else _GUARDS._empty_strided_cuda
        words, copies, outputs = self._words, [], []
        for name, word, prepare in self._inputs:
            tensor = given[name]
            if prepare:
                copies.append(tensor := prepare(tensor))
            words[word] = tensor.data_ptr()
        for word, shape, strides, dtype in self._outputs:
            outputs.append(tensor := empty(shape, strides, dtype))
            words[word] = tensor.data_ptr()
        if error := self._run_on_cpu() if self._gpu is None else self._run_on_gpu(self._gpu):
            message = error.decode()
            raise RouterlabError(message) if "CUDA" in message else BadInput(message)
        for name in self._written:
            torch.autograd.graph.increment_version(given[name])
        return tuple([outputs[at] if dtype is None else outputs[at].to(dtype) for at, dtype in self._results])

    def _empty_elsewhere(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=self._device)

    def _run_on_cpu(self) -> bytes | None:
        return None if self._device.type == "meta" else library().rl_prologue_on_cpu(self._address)

    def _run_on_gpu(self, index: int) -> bytes | None:
        self._words[self._stream_word] = torch._C._cuda_getCurrentRawStream(index)
        error: bytes | None = library().rl_prologue(self._address)
        self._scratch.blocks.clear()
        if self._scratch.failures:
            raise self._scratch.failures.pop()
        return error

    def _input(self, name: str, tensor: Tensor) -> tuple[str, int, Callable[[Tensor], Tensor] | None]:
        """With the function that copies a tensor which the kernels cannot read as it lies."""
        place, dtype = _PLACES[name]
        prepare = functools.partial(_dense, dtype) if dtype else _rows
        used = prepare(tensor)
        is_copy = used.data_ptr() != tensor.data_ptr()
        if is_copy and name in self._written:
            raise BadInput(
                f"{name} is written in place, so its rows must be contiguous and evenly spaced, and its strides are "
                f"{list(tensor.stride())}: pass {name}.contiguous()"
            )
        stride = 0 if not used.dim() else used.shape[-1] if dtype else used.stride(0)
        return name, self._describe(name, used.dtype, used.shape, stride), prepare if is_copy else None

    def _describe(self, name: str, dtype: torch.dtype, shape: Sequence[int], stride: int) -> int:
        """Fills in all but the address. Returns the word for that."""
        offset, kind = _field(_PLACES[name][0])
        member = kind.from_buffer(self._structs, offset)
        if kind is abi.Matrix:
            member.dtype, member.stride = _CODES[dtype], stride
            member.rows, member.columns = torch.Size(shape[:-1]).numel(), shape[-1]
        elif hasattr(member, "length"):
            member.length = shape[0]
        return offset // _WORD


class _Scratch:
    """It comes from torch like any intermediate tensor, so torch's cache and its graphs' pools serve."""

    def __init__(self, device: torch.device) -> None:
        blocks: list[Tensor] = []
        failures: list[BaseException] = []

        def allocate(size: int, _context: int | None) -> int | None:
            try:
                blocks.append(torch.empty(size, dtype=torch.uint8, device=device))
                return blocks[-1].data_ptr()
            except BaseException as failure:  # which cannot pass through C
                failures.append(failure)
                return None

        self.blocks, self.failures, self.allocate = blocks, failures, Allocate(allocate)


@functools.cache
def _field(path: str) -> tuple[int, Any]:
    """Its offset in _Structs, and its type."""
    offset = 0
    kind: Any = _Structs
    for name in path.split("."):
        offset, kind = offset + getattr(kind, name).offset, dict(kind._fields_)[name]
    return offset, kind


def _rows(tensor: Tensor) -> Tensor:
    rows = tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1])
    is_readable = (rows.stride(1) == 1 or rows.shape[1] == 1) and rows.stride(0) >= rows.shape[1]
    return rows if is_readable else rows.contiguous()


def _dense(dtype: torch.dtype, tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.int64:  # an id beyond int32 must stay out of range, and not wrap into it
        tensor = tensor.clamp(-1, _INT32_MAX)
    return (tensor.view(dtype) if tensor.dtype == torch.bool else tensor.to(dtype)).contiguous()


def _fill_in_settings(structs: _Structs, step: Step, given: Mapping[str, Any]) -> None:
    def fill(name: str, **values: Any) -> None:
        struct = getattr(structs, name)
        for member, kind in struct._fields_:
            if (
                kind in (ctypes.c_int32, ctypes.c_double)
                and (value := values.get(member, given.get(member))) is not None
            ):
                # ctypes would wrap a larger value into the range that the library accepts.
                setattr(struct, member, max(-_INT32_MAX, min(value, _INT32_MAX)) if kind is ctypes.c_int32 else value)
        setattr(structs.call, name, ctypes.addressof(struct))

    if given["gain"] is not None:
        fill("norm", epsilon=given["norm_epsilon"], scale=given["norm_scale"])
    experts = 0
    if step not in (NORM, ALIGN):
        experts, hidden = (given["logits"].shape[-1], 0) if step is GATE else given["weight"].shape
        table, replicas = given["hash_table"], given["replicas"]
        fill(
            "router",
            hidden=hidden,
            experts=experts,
            top_k=given["top_k"] or 1,
            scoring=_position("scoring", given, abi.SCORINGS),
            group_score=_position("group_score", given, abi.GROUP_SCORES),
            vocabulary=0 if table is None else len(table),
        )
        fill("options", replica_columns=0 if replicas is None else replicas.shape[1])
        structs.options.size = ctypes.sizeof(abi.Options)
    if given["block_size"]:
        fill("align", experts=given["experts"] or experts)


def _position(name: str, given: Mapping[str, Any], choices: Sequence[str]) -> int:
    if given[name] not in choices:
        raise BadInput(f"{name} is '{given[name]}': it must be {either(choices)}")
    return choices.index(given[name])


def _make_room_for_code(device: torch.device) -> None:
    """CUDA loads a kernel's code at its first launch, and does not try again if torch's cache left it no room."""
    with torch.cuda.device(device):
        if not torch.cuda.is_current_stream_capturing() and torch.cuda.mem_get_info()[0] < _ROOM_FOR_CODE:
            torch.cuda.empty_cache()
