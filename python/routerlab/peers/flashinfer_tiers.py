"""FlashInfer's tinygemm, its GEMM for DeepSeek-shaped routers, its fused top-k and its norm."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..router import Case, GateOut, Router
from ..stage import StageCase
from ..tier import tier
from . import limits
from .limits import unless
from .packages import import_kernels, version_of

_DISTRIBUTION = "flashinfer-python"

# The router GEMM has one entry point for each H, E and type of logits.
_ROUTER_GEMMS = {
    (6144, 256, torch.float32): "mm_M1_16_K6144_N256",
    (7168, 128, torch.bfloat16): "mm_M1_16_K7168_N128",
    (7168, 256, torch.float32): "mm_M1_16_K7168_N256",
    (7168, 256, torch.bfloat16): "mm_M1_16_K7168_N256_bf16",
    (7168, 384, torch.float32): "mm_M1_16_K7168_N384",
    (7168, 384, torch.bfloat16): "mm_M1_16_K7168_N384_bf16",
    (7168, 896, torch.float32): "mm_M1_16_K7168_N896",
    (7168, 896, torch.bfloat16): "mm_M1_16_K7168_N896_bf16",
}


def _versions() -> dict[str, str]:
    return {"flashinfer": version_of(_DISTRIBUTION)}


def tinygemm_declines(case: Case) -> str | None:
    router = case.router
    return (
        limits.needs_bf16_operands(case)
        or unless(router.bias is None or router.bias.dtype == torch.bfloat16, "it needs a bf16 bias")
        or unless(router.experts % 16 == 0, "it needs E to be a multiple of 16")
        or unless(router.hidden % 64 == 0, "it needs H to be a multiple of 64")
        or limits.needs_dense_rows(case, router.hidden)
    )


def tinygemm() -> Callable[..., Any]:
    gemm = import_kernels("flashinfer.gemm", _DISTRIBUTION, (9, 0))

    @tier(
        stage="logits",
        device="cuda",
        logits_dtype="bf16",
        min_tokens=1,
        declines=tinygemm_declines,
        warm_up=limits.GRAPH_SIZES,
        versions=_versions(),
    )
    def launch(x: Tensor, router: Router, out: Tensor) -> None:
        gemm.tinygemm_bf16(x, router.weight, out, router.bias, use_pdl=True)

    return launch


def router_gemm_declines(case: Case) -> str | None:
    router = case.router
    return (
        limits.needs_bf16_operands(case)
        or unless(
            (router.hidden, router.experts, case.logits_dtype) in _ROUTER_GEMMS,
            f"it has no kernel for H {router.hidden}, E {router.experts} and "
            f"{str(case.logits_dtype).removeprefix('torch.')} logits",
        )
        or limits.needs_no_bias(router)
        or limits.needs_dense_rows(case, router.hidden)
    )


def router_gemm() -> Callable[..., Any]:
    gemm = import_kernels("flashinfer.gemm", _DISTRIBUTION, (9, 0))

    @tier(
        stage="logits",
        device="cuda",
        min_tokens=1,
        max_tokens=16,
        declines=router_gemm_declines,
        versions=_versions(),
    )
    def launch(x: Tensor, router: Router, out: Tensor) -> None:
        assert router.weight is not None
        kernel = getattr(gemm, _ROUTER_GEMMS[router.hidden, router.experts, out.dtype])
        kernel(x, router.weight.T, out, True)  # with PDL

    return launch


def topk_declines(case: Case) -> str | None:
    router = case.router
    groups, kept = limits.group_arguments(router)
    # The kernel has eight warps, one for each group, and four slots for kept groups. Its wrapper checks neither.
    fits = router.experts <= 384 if groups == 1 else groups <= 8 and kept <= 4 and router.experts <= 32 * groups
    return (
        limits.needs_renormalised_sigmoid(router)
        or limits.needs_known_options(router)
        or limits.needs_no_tables(router)
        or limits.needs_usual_epsilon(router)
        or limits.needs_top2sum(router)
        or unless(router.top_k <= 8, "it needs k of at most 8")
        or unless(router.top_k <= groups * kept, "it refuses a k above groups times top_groups")
        or unless(fits, "it takes up to 8 groups of up to 32 experts and keeps up to 4, or 384 experts in no groups")
        or limits.needs_dense_rows(case, router.experts)
    )


def topk() -> Callable[..., Any]:
    fused_moe = import_kernels("flashinfer.fused_moe", _DISTRIBUTION, (8, 9))

    # Its weights have the type of its logits. Its sigmoid is 1 / (1 + exp(-z)), so it does not declare tanh.
    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="fp32",
        declines=topk_declines,
        prepare=limits.selection_bias_or_zeros,
        versions=_versions(),
    )
    def launch(logits: Tensor, router: Router, out: GateOut) -> None:
        groups, kept = limits.group_arguments(router)
        fused_moe.fused_topk_deepseek(
            logits, router.prepared, groups, kept, router.top_k, router.scale, out.weights, out.ids, True
        )

    return launch


def norm_declines(case: StageCase, is_cuda: bool, shared_bytes: int) -> str | None:
    """`is_cuda` tells its CUDA kernels from those in the CuTe DSL."""
    x = case.tensors["x"]
    assert x is not None
    types = (torch.bfloat16, torch.float16) if is_cuda else (torch.bfloat16, torch.float16, torch.float32)
    # It chooses its vectors by H alone, whatever the stride. With a residual, the CUDA kernel keeps the sum in shared
    # memory as fp32, beside a partial sum for each of 32 warps.
    fits = not is_cuda or case.tensors["residual"] is None or 4 * (case.hidden + 32) <= shared_bytes
    return limits.needs_plain_norm(case, types, math.gcd(16, case.hidden * x.dtype.itemsize)) or unless(
        fits, f"a row of {case.hidden} does not fit in shared memory"
    )


def norm() -> Callable[..., Any]:
    kernels = import_kernels("flashinfer.norm", _DISTRIBUTION, (8, 0))
    # It falls back to its CUDA kernels by itself where the CuTe DSL does not import.
    is_cuda = kernels._use_cuda_norm(torch.device("cuda", 0))
    shared_bytes = torch.cuda.get_device_properties(0).shared_memory_per_block_optin

    @tier(
        stage="norm",
        device="cuda",
        min_tokens=1,
        declines=functools.partial(norm_declines, is_cuda=is_cuda, shared_bytes=shared_bytes),
        versions=_versions() | {"flashinfer-norm": "cuda" if is_cuda else "cute-dsl"},
    )
    def launch(x: Tensor, residual: Tensor | None, gain: Tensor, epsilon: float, gain_offset: float) -> None:
        if residual is None:
            (kernels.gemma_rmsnorm if gain_offset else kernels.rmsnorm)(x, gain, epsilon, x)
        else:
            fused = kernels.gemma_fused_add_rmsnorm if gain_offset else kernels.fused_add_rmsnorm
            fused(x, residual, gain, epsilon)

    return launch
