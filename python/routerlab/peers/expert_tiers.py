"""The peers of the experts stage: vLLM's matmul_ogs, SGLang's Marlin and torch's grouped GEMM."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import mxfp4
from ..errors import BadInput
from ..stage import StageCase
from ..tier import tier
from . import align_tiers, vllm_files
from .limits import unless
from .packages import import_kernels, version_of

_CLAMPED = "clamped-swiglu"
_MARLIN_BLOCKS = (8, 16, 32, 48, 64)
# Marlin knows its weights' type by this number: 2 exponent bits, 1 of mantissa, a sign, and no infinity.
_E2M1 = SimpleNamespace(id=2 | 1 << 8 | 1 << 16 | 1 << 49)
# Triton compiles again when an integer becomes 1 or a multiple of 16. These only count a batch's rows and tiles.
_OGS_COUNTS = ("NRows", "num_idxs", "writeback_size", "grid_m", "TOKENS_PER_EXPT_FOR_ANNOTATION")


class _Projection(NamedTuple):
    """In a peer's own layout."""

    matrices: Any
    scales: Any
    bias: Tensor | None


def _needs_bf16_input(case: StageCase) -> str | None:
    x = case.tensors["x"]
    return unless(x is not None and x.dtype == torch.bfloat16, "it needs bf16 hidden states")


def _needs_mxfp4(case: StageCase) -> str | None:
    return unless(case.expert_dtype == "mxfp4", "it needs --expert-dtype mxfp4") or _needs_bf16_input(case)


def _needs_sizes(case: StageCase, multiple: int, least: int) -> str | None:
    fits = all(size % multiple == 0 and size >= least for size in (case.hidden, case.intermediate))
    return unless(fits, f"it needs H and the intermediate size to be multiples of {multiple}, from {least} up")


def _halves(rows: Tensor, interleaved: bool) -> Tensor:
    """[E, 2 I, ...] as [E, 2, I, ...], with the gate first."""
    return torch.unflatten(rows, 1, (-1, 2)).transpose(1, 2) if interleaved else torch.unflatten(rows, 1, (2, -1))


def ogs_declines(case: StageCase) -> str | None:
    return (
        _needs_mxfp4(case)
        or unless(case.activation == _CLAMPED and case.interleaved, "it has only gpt-oss's interleaved, clamped SwiGLU")
        or _needs_sizes(case, 64, 192)
    )


def ogs() -> Callable[..., Any]:
    moe = align_tiers.ogs_caller()
    swizzling, matmul, flags, swiglu = (
        vllm_files.import_file(module, (9, 0))
        for module in (
            "vllm.model_executor.layers.quantization.utils.mxfp4_utils",
            "triton_kernels.matmul_ogs",
            "triton_kernels.matmul_ogs_details.opt_flags",
            "triton_kernels.swiglu",
        )
    )
    # It keeps the kernels that it first makes under a name, so vLLM's calls get these.
    activation = matmul.FnSpecs("swiglu", swiglu.swiglu_fn, ("alpha", "limit"), _OGS_COUNTS)
    for fused in (activation, matmul.FnSpecs("dflt", None, (), _OGS_COUNTS)):
        matmul.get_kernels(fused_activation=fused)

    def swizzled(codes: Tensor, scales: Tensor, bias: Tensor | None) -> _Projection:
        matrices, flex, scales = swizzling._swizzle_mxfp4(codes, scales)  # On Hopper it also sets split_k to 1.
        precision = matmul.PrecisionConfig(weight_scale=scales, flex_ctx=matmul.FlexCtx(rhs_data=flex))
        return _Projection(matrices, precision, bias)

    def prepare(
        w13: Tensor, w13_scales: Tensor, w13_bias: Tensor | None, w2: Tensor, w2_scales: Tensor, w2_bias: Tensor | None
    ) -> tuple[_Projection, _Projection]:
        return swizzled(w13, w13_scales, w13_bias), swizzled(w2, w2_scales, w2_bias)

    def summed(x: Tensor, up: _Projection, down: _Projection, tables: Any, alpha: float, limit: float) -> Any:
        config = SimpleNamespace(w1_precision=up.scales, w1_bias=up.bias, w2_precision=down.scales, w2_bias=down.bias)
        arguments = (x.new_empty(x.shape), x, up.matrices, down.matrices, *tables, tables[0].n_expts_act)
        return moe.triton_kernel_fused_experts(*arguments, quant_config=config, swiglu_alpha=alpha, swiglu_limit=limit)

    def unsummed(x: Tensor, up: _Projection, down: _Projection, tables: Any, alpha: float, limit: float) -> Any:
        """The same two calls, with no weights, and with the sum taken out as vLLM does it for LoRA."""
        routing, gather, scatter = tables
        fused, top_k = matmul.FusedActivation(activation, (alpha, limit), 2), routing.n_expts_act
        middle = matmul.matmul_ogs(x, up.matrices, up.bias, routing, gather, None, up.scales, fused_activation=fused)
        routing.n_expts_act = 1
        rows = matmul.matmul_ogs(middle, down.matrices, down.bias, routing, None, scatter, down.scales)
        return rows.view(len(x), top_k, x.shape[1])

    @tier(stage="experts", device="cuda", prepare=prepare, declines=ogs_declines, versions=vllm_files.versions())
    def launch(
        x: Tensor,
        ids: Tensor,
        weights: Tensor,
        prepared: tuple[_Projection, _Projection],
        experts: int,
        alpha: float,
        limit: float,
        split_k: int | str | None = None,
        per_slot: bool = False,
    ) -> dict[str, Tensor]:
        if split_k not in (None, "auto", *range(1, 33)):
            raise BadInput(f"split_k must be auto or a number from 1 to 32, not {split_k!r}")
        constraint = {"split_k": None if split_k == "auto" else split_k}
        with nullcontext() if split_k is None else mock.patch.dict(flags._opt_flags_constraints, constraint):
            tables = moe.make_routing_data(ids, weights, experts)
            name, run = ("slot_rows", unsummed) if per_slot else ("out", summed)
            return {name: run(x, *prepared, tables, alpha, limit)}

    return launch


def marlin_declines(case: StageCase) -> str | None:
    has_tables = case.tensors.get("sorted_token_ids") is not None
    takes_block = not has_tables or case.block_size in _MARLIN_BLOCKS
    return _needs_mxfp4(case) or unless(takes_block, f"it takes blocks of {', '.join(map(str, _MARLIN_BLOCKS))}")


def _padded(tensor: Tensor, *sizes: int) -> Tensor:
    """With zeros, so that its last axes have these sizes."""
    missing = [size - now for size, now in zip(sizes, tensor.shape[-len(sizes) :], strict=True)]
    return F.pad(tensor, [amount for count in reversed(missing) for amount in (0, count)])


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def marlin() -> Callable[..., Any]:
    align = align_tiers.sglang()
    gemm, repack, swiglu, summing = (
        import_kernels(f"sglang.kernels.ops.{module}", "sglang", (8, 0))
        for module in (
            "moe.moe_wna16_marlin",
            "quantization.gptq_marlin_repack",
            "activation.minimax_m3_swiglu",
            "moe.moe_topk_sum",
        )
    )
    if importlib.util.find_spec("sgl_kernel") is None:  # The GEMM imports it only to tell FP8 weights from others.
        sys.modules["sgl_kernel.scalar_type"] = mock.MagicMock()
    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count

    def repacked(codes: Tensor, scales: Tensor, bias: Tensor | None, shape: tuple[int, ...]) -> _Projection:
        """`shape` is an expert's padded rows, on one axis or two, and then its padded columns."""
        *rows, columns = shape
        codes = _padded(codes, *rows, columns // 2).flatten(1, -2).view(torch.int32)
        no_order = codes.new_empty(0)
        tiles = [repack.gptq_marlin_repack(one.T.contiguous(), no_order, columns, len(one), 4) for one in codes]
        # Scales and biases lie in the order in which a warp's threads hold the columns of the result.
        scales = _padded(scales, *rows, columns // mxfp4.BLOCK).flatten(1, -2).mT
        scales = scales.reshape(-1, 8, 8).mT.reshape(-1, 2, 2).mT.reshape(scales.shape)
        if bias is not None:
            bias = _padded(bias.bfloat16(), *rows).reshape(-1, 4, 4, 2).transpose(1, 2).reshape(len(bias), -1)
        return _Projection(torch.stack(tiles), scales.view(torch.float8_e8m0fnu), bias)

    def prepare(
        w13: Tensor,
        w13_scales: Tensor,
        w13_bias: Tensor | None,
        w2: Tensor,
        w2_scales: Tensor,
        w2_bias: Tensor | None,
        case: StageCase,
    ) -> tuple[_Projection, _Projection]:
        hidden, middle = _round_up(case.hidden, 256), _round_up(case.intermediate, 128)  # as SGLang pads them
        codes, scales = _halves(w13, case.interleaved), _halves(w13_scales, case.interleaved)
        bias = None if w13_bias is None else _halves(w13_bias, case.interleaved)
        return repacked(codes, scales, bias, (2, middle, hidden)), repacked(w2, w2_scales, w2_bias, (hidden, middle))

    def own_tables(ids: Tensor, experts: int) -> tuple[Any, ...]:
        """With SGLang's choice of a block size, and its align. A token's ids repeat where several are -1."""
        block = next((size for size in _MARLIN_BLOCKS if ids.numel() / experts / size < 0.9), _MARLIN_BLOCKS[-1])
        room = {name: ids.new_empty(ids.numel() + (experts + 2) * block) for name in align_tiers.BLOCK_TABLES}
        tables = align(ids=ids, expert_map=None, local_experts=experts, block_size=block, has_repeats=True, out=room)
        return (*(tables[name] for name in align_tiers.BLOCK_TABLES), block)

    @tier(
        stage="experts",
        device="cuda",
        min_tokens=1,
        prepare=prepare,
        declines=marlin_declines,
        versions={"sglang": version_of("sglang")},
    )
    def launch(
        x: Tensor,
        ids: Tensor,
        weights: Tensor,
        prepared: tuple[_Projection, _Projection],
        case: StageCase,
        sorted_token_ids: Tensor | None = None,
        expert_ids: Tensor | None = None,
        num_tokens_post_pad: Tensor | None = None,
    ) -> dict[str, Tensor]:
        up, down = prepared
        locks = ids.new_zeros(4 * multiprocessors)  # Calls on two streams would hang if they shared them.
        ids, (tokens, top_k) = ids.contiguous(), ids.shape
        given = (sorted_token_ids, expert_ids, num_tokens_post_pad, case.block_size)
        *tables, block = own_tables(ids, case.experts) if sorted_token_ids is None else given

        def project(rows: Tensor, by: _Projection, slots: int, weighted: bool) -> Any:
            width = by.scales.shape[-1]
            operands = (rows, rows.new_empty(tokens * top_k, width), by.matrices, by.bias, by.scales, *[None] * 4)
            sizes = {"size_m": len(rows), "size_n": width, "size_k": rows.shape[1]}
            return gemm.moe_wna16_marlin_gemm(
                *operands, locks, *tables, weights, block, slots, weighted, False, _E2M1, **sizes, use_fp32_reduce=True
            )

        hidden = down.scales.shape[-1]
        both = project(x.contiguous() if hidden == case.hidden else _padded(x, hidden), up, top_k, False)
        form = (case.alpha, 1.0, case.limit) if case.activation == _CLAMPED else (1.0, 0.0, None)
        rows = project(swiglu.swiglu_oai_split(both, *form), down, 1, True).view(tokens, top_k, hidden)
        return {"out": summing.moe_topk_sum_masked(rows, ids, x.new_empty(tokens, hidden))[:, : case.hidden]}

    return launch


def grouped_declines(case: StageCase) -> str | None:
    return _needs_bf16_input(case) or _needs_sizes(case, 8, 8)


def _bf16_matrices(w13: Tensor, w13_scales: Tensor | None, w2: Tensor, w2_scales: Tensor | None) -> list[Tensor]:
    """bf16 holds MXFP4's values exactly."""
    return [
        (matrices if scales is None else mxfp4.dequantize(matrices, scales, torch.bfloat16)).mT
        for matrices, scales in ((w13, w13_scales), (w2, w2_scales))
    ]


def _grouped_experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    prepared: list[Tensor],
    w13_bias: Tensor | None,
    w2_bias: Tensor | None,
    case: StageCase,
) -> dict[str, Tensor]:
    owners, order = (ids.flatten() % (case.experts + 1)).sort(stable=True)  # -1 comes last, and is in no group
    ends = torch.searchsorted(owners, torch.arange(case.experts, device=x.device), right=True, out_int32=True)
    owners = owners.clamp(max=case.experts - 1)

    def project(rows: Tensor, matrices: Tensor, bias: Tensor | None) -> Tensor:
        product = F.grouped_mm(rows, matrices, offs=ends).float()
        return product if bias is None else product + bias[owners]

    gate, linear = _halves(project(x[order // case.top_k], prepared[0], w13_bias), case.interleaved).unbind(1)
    if case.activation == _CLAMPED:
        gate, linear = gate.clamp(max=case.limit), linear.clamp(-case.limit, case.limit)
        middle = gate * (case.alpha * gate).sigmoid() * (linear + 1)
    else:
        middle = F.silu(gate) * linear
    rows = project(middle.bfloat16().contiguous(), prepared[1], w2_bias)
    rows = torch.empty_like(rows).index_copy_(0, order, rows).view(*ids.shape, case.hidden)
    return {"out": torch.where(ids[..., None] < 0, 0, rows * weights[..., None]).sum(1).bfloat16()}


def grouped() -> Callable[..., Any]:
    return tier(stage="experts", prepare=_bf16_matrices, declines=grouped_declines)(_grouped_experts)
