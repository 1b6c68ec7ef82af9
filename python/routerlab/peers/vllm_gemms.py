"""vLLM's router GEMMs. All write fp32 logits, and all but the last are written in the CuTe DSL."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..router import Case, Router
from ..tier import tier
from . import limits, vllm_files
from .limits import unless
from .packages import import_kernels, require_hopper, version_of

FP32_GEMM_SHAPES = ((3072, 256), (4096, 352), (5120, 256), (6144, 128), (8192, 256))  # H and E

_CUTE_KERNELS = "vllm.model_executor.kernels.linear.cute_dsl"
_DSL = "nvidia-cutlass-dsl"
_LONGEST_BATCH = 8192  # that vLLM's server schedules by default on an H100, compiles for, and runs once as it starts


def _import_cute(module: str) -> tuple[ModuleType, dict[str, str]]:
    """Two of the files import the DSL only as they compile, which is too late to say that it is missing."""
    kernels = vllm_files.import_file(module, (9, 0))
    import_kernels("cutlass.cute", _DSL, (9, 0))
    import_kernels("quack.compile_utils", "quack-kernels", (9, 0))
    return kernels, vllm_files.versions() | {_DSL: version_of(_DSL)}


def _needs_plain_product(case: Case) -> str | None:
    return limits.needs_no_bias(case.router) or limits.needs_dense_rows(case, case.router.hidden)


def _needs_fp32_weight(router: Router) -> str | None:
    return unless(router.weight is not None and router.weight.dtype == torch.float32, "it needs fp32 weights")


def _needs_whole_vectors(router: Router) -> str | None:
    return unless(router.hidden % 8 == 0, "it needs H to be a multiple of 8")


def ll_bf16_declines(case: Case) -> str | None:
    return limits.needs_bf16_operands(case) or _needs_whole_vectors(case.router) or _needs_plain_product(case)


def ll_bf16() -> Callable[..., Any]:
    kernels, versions = _import_cute(f"{_CUTE_KERNELS}.ll_bf16")

    # vLLM gives it up to 16 tokens, and warms up each of those sizes. Only Inkling gives it 64.
    @tier(
        stage="logits",
        device="cuda",
        logits_dtype="fp32",
        min_tokens=1,
        max_tokens=64,
        declines=ll_bf16_declines,
        warm_up=range(1, 17),
        versions=versions,
    )
    def launch(x: Tensor, router: Router) -> Any:
        return kernels.ll_bf16_gemm(x, router.weight)

    return launch


def ll_fp32w_declines(case: Case) -> str | None:
    return _needs_fp32_weight(case.router) or _needs_plain_product(case)


def ll_fp32w() -> Callable[..., Any]:
    kernels, versions = _import_cute(f"{_CUTE_KERNELS}.ll_fp32w")

    # It is compiled for each batch size, and vLLM warms up all 32.
    @tier(
        stage="logits",
        device="cuda",
        logits_dtype="fp32",
        min_tokens=1,
        max_tokens=32,
        declines=ll_fp32w_declines,
        warm_up=range(1, 33),
        versions=versions,
    )
    def launch(x: Tensor, router: Router) -> Any:
        return kernels.LL_FP32W_GEMM_KERNEL(x, router.weight)

    return launch


def bf16x3_declines(case: Case) -> str | None:
    return (
        _needs_fp32_weight(case.router)
        or unless(case.input_dtype == torch.bfloat16, "it needs bf16 hidden states")
        or _needs_whole_vectors(case.router)
        or _needs_plain_product(case)
    )


def bf16x3() -> Callable[..., Any]:
    kernels, versions = _import_cute(f"{vllm_files.FUSED_MOE}.router.bf16x3_router_gemm_sm90")
    require_hopper()

    def warm_up(router: Router) -> None:
        kernels._SM90_BF16X3_ROUTER_GEMM_KERNEL.warmup(K=router.hidden, E=router.experts, max_tokens=_LONGEST_BATCH)
        assert router.weight is not None
        for tokens in (*limits.GRAPH_SIZES, _LONGEST_BATCH):  # that only compiled, and a first launch loads
            launch(router.weight.new_zeros((tokens, router.hidden), dtype=torch.bfloat16), router)

    @tier(
        stage="logits", device="cuda", logits_dtype="fp32", declines=bf16x3_declines, warm_up=warm_up, versions=versions
    )
    def launch(x: Tensor, router: Router) -> Any:
        return kernels.bf16x3_router_gemm(x, router.weight)

    return launch


def fp32_gemm_declines(case: Case) -> str | None:
    router = case.router
    return (
        _needs_fp32_weight(router)
        or unless(case.input_dtype != torch.float16, "it needs bf16 or fp32 hidden states")
        or unless(
            (router.hidden, router.experts) in FP32_GEMM_SHAPES,
            f"it has no kernel for H {router.hidden} and E {router.experts}",
        )
        or _needs_plain_product(case)
    )


def fp32_gemm() -> Callable[..., Any]:
    operator = vllm_files.operator("fp32_router_gemm", "_C", (9, 0))

    @tier(
        stage="logits",
        device="cuda",
        logits_dtype="fp32",
        min_tokens=1,
        max_tokens=32,
        declines=fp32_gemm_declines,
        versions=vllm_files.versions(),
    )
    def launch(x: Tensor, router: Router, out: Tensor) -> None:
        operator(out, x, router.weight)

    return launch
