"""SGLang's tiny_gemm, its fused gate and its norm. All turn on PDL by themselves where the GPU has it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..router import Case, Router
from ..stage import StageCase
from ..tier import tier
from . import limits
from .limits import unless
from .packages import import_kernels, version_of

_VECTOR_BYTES = 16


def _needs_aligned_rows(case: Case) -> str | None:
    aligned = case.row_stride * case.input_dtype.itemsize % _VECTOR_BYTES == 0
    return unless(aligned, f"it needs rows that start at multiples of {_VECTOR_BYTES} bytes")


def tiny_gemm_declines(case: Case, has_kernel: Callable[[int, int, torch.dtype], bool]) -> str | None:
    router, weight = case.router, case.router.weight
    if weight is None or case.input_dtype != torch.bfloat16 or weight.dtype == torch.float16:
        return "it needs bf16 hidden states, and bf16 or fp32 weights"
    return (
        limits.needs_no_bias(router)
        or unless(case.logits_dtype != torch.float16, "it writes bf16 or fp32 logits")
        or unless(
            has_kernel(router.experts, router.hidden, weight.dtype),
            f"it has no kernel for H {router.hidden} and E {router.experts} with these weights",
        )
        or _needs_aligned_rows(case)
    )


def tiny_gemm() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.gemm.tiny_gemm", "sglang", (8, 0))

    def has_kernel(experts: int, hidden: int, weight_dtype: torch.dtype) -> bool:
        # The public test assumes bf16 weights. fp32 ones can take only the kernel for CUDA cores.
        test = kernels.can_use_tiny_gemm if weight_dtype == torch.bfloat16 else kernels._supports_simt
        return bool(test(experts, hidden))

    @tier(
        stage="logits",
        device="cuda",
        declines=functools.partial(tiny_gemm_declines, has_kernel=has_kernel),
        versions={"sglang": version_of("sglang")},
    )
    def launch(x: Tensor, router: Router, out: Tensor) -> None:
        kernels.tiny_gemm_bf16(x, router.weight, out)

    return launch


def gate_declines(case: Case) -> str | None:
    router = case.router
    softmax = router.scoring == "softmax"
    return (
        limits.needs_no_tables(router)
        or unless(not softmax or router.selection_bias is None, "with softmax it adds a selection bias to the logits")
        or unless(not softmax or not limits.cuts_groups(router), "with softmax it scores groups by their logits")
        or limits.needs_top2sum(router)
        or (None if case.row_stride == router.experts else _needs_aligned_rows(case))
    )


def _bias(router: Router) -> Tensor | None:
    return None if router.scoring == "softmax" else limits.selection_bias_or_zeros(router)


def gate() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.moe.moe_fused_gate", "sglang", (8, 0))

    # It allocates its outputs. Its padding is a count of leading rows, which cannot express a mask.
    @tier(stage="gate", device="cuda", declines=gate_declines, prepare=_bias, versions={"sglang": version_of("sglang")})
    def launch(logits: Tensor, router: Router) -> Any:
        groups, kept = limits.group_arguments(router)
        return kernels.moe_fused_gate(
            logits,
            router.prepared,
            router.top_k,
            router.scoring,
            renormalize=router.renormalize,
            routed_scaling_factor=router.scale,
            apply_routed_scaling_factor_on_output=True,
            num_expert_group=groups,
            topk_group=kept,
            # Any epsilon rules out its radix kernel, so the usual one is left to its guard for a zero sum.
            renormalize_epsilon=router.epsilon if router.epsilon > limits.USUAL_EPSILON else 0.0,
        )

    return launch


def norm_declines(case: StageCase, takes_hidden: Callable[[int], bool], vector_bytes: int) -> str | None:
    return (
        unless(not case.gain_offset, "it takes no gain of 1 + g")
        or unless(takes_hidden(case.hidden), f"it has no kernel for H {case.hidden}")
        or limits.needs_plain_norm(case, (torch.bfloat16, torch.float16), vector_bytes)
    )


def norm() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.layernorm.norm", "sglang", (8, 0))
    declines = functools.partial(
        norm_declines,
        takes_hidden=kernels.is_supported_rmsnorm_hidden_size,
        vector_bytes=32 if torch.cuda.get_device_capability() >= (10, 0) else _VECTOR_BYTES,
    )

    @tier(stage="norm", device="cuda", declines=declines, versions={"sglang": version_of("sglang")})
    def launch(x: Tensor, residual: Tensor | None, gain: Tensor, epsilon: float) -> None:
        if residual is None:
            kernels.rmsnorm(x, gain, x, epsilon)
        else:
            kernels.fused_add_rmsnorm(x, residual, gain, epsilon)

    return launch
