"""SGLang's kernels that start from the hidden states: three router GEMMs, and Grok's whole router."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..router import Case, Router
from ..tier import tier
from . import limits
from .limits import unless
from .packages import import_kernels, require_hopper, stand_in_if_broken, version_of


def _needs_bf16_rows(case: Case) -> str | None:
    weight = case.router.weight
    fits = weight is not None and case.input_dtype == torch.bfloat16 and weight.dtype != torch.float16
    return unless(fits, "it needs bf16 hidden states, and bf16 or fp32 weights")


def tiny_gemm_declines(case: Case, has_kernel: Callable[[int, int, torch.dtype], bool]) -> str | None:
    router, weight = case.router, case.router.weight
    return (
        _needs_bf16_rows(case)
        or limits.needs_no_bias(router)
        or unless(case.logits_dtype != torch.float16, "it writes bf16 or fp32 logits")
        or unless(
            weight is not None and has_kernel(router.experts, router.hidden, weight.dtype),
            f"it has no kernel for H {router.hidden} and E {router.experts} with these weights",
        )
        or limits.needs_aligned_rows(case)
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
        warm_up=limits.GRAPH_SIZES,
        versions={"sglang": version_of("sglang")},
    )
    def launch(x: Tensor, router: Router, out: Tensor) -> None:
        kernels.tiny_gemm_bf16(x, router.weight, out)

    return launch


def matvec_declines(case: Case) -> str | None:
    router = case.router
    columns = 1024 if router.weight is not None and router.weight.dtype == torch.float32 else 2048  # 16 bytes a thread
    return (
        _needs_bf16_rows(case)
        or limits.needs_no_bias(router)
        or unless(router.hidden % columns == 0, f"it needs H to be a multiple of {columns} with these weights")
        or unless(router.experts % 4 == 0, "it needs E to be a multiple of 4")
        or limits.needs_dense_rows(case, router.hidden)
    )


def matvec() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.gemm.router_gate_matvec_cuda", "sglang", (9, 0))
    require_hopper()

    @tier(
        stage="logits",
        device="cuda",
        logits_dtype="fp32",
        min_tokens=1,
        max_tokens=8,
        declines=matvec_declines,
        warm_up=limits.GRAPH_SIZES,
        versions={"sglang": version_of("sglang")},
    )
    def launch(x: Tensor, router: Router) -> Any:
        return kernels.router_gate_matvec_cuda(x, router.weight)

    return launch


def persistent_declines(case: Case) -> str | None:
    weight = case.router.weight
    return unless(
        weight is not None and weight.dtype == case.input_dtype, "it needs hidden states and weights of one type"
    )


def persistent() -> Callable[..., Any]:
    import_kernels("sglang", "sglang", (8, 0))
    stand_in_if_broken("sglang.srt.layers.deep_gemm_wrapper.configurer", ENABLE_JIT_DEEPGEMM=False)
    kernels = import_kernels("sglang.srt.batch_invariant_ops.batch_invariant_ops", "sglang", (8, 0))

    # The public function would take DeepGEMM or FlashInfer where those are installed and fit.
    @tier(
        stage="logits",
        device="cuda",
        batch_invariant=True,
        declines=persistent_declines,
        warm_up=limits.GRAPH_SIZES,
        versions={"sglang": version_of("sglang")},
    )
    def launch(x: Tensor, router: Router, out: Tensor) -> Any:
        assert router.weight is not None
        return kernels._matmul_persistent_triton(x, router.weight.T, out.dtype, router.bias)

    return launch


def grok_router_declines(case: Case) -> str | None:
    router = case.router
    return (
        unless(
            router.scoring == "softmax" and not router.renormalize,
            "it computes softmax scores only, and does not renormalise",
        )
        or limits.needs_known_options(router, "soft_cap")
        or limits.needs_no_bias(router)
        or unless(router.selection_bias is None, "it adds a selection bias to the logits, and keeps it in the weights")
        or limits.needs_no_tables(router)
        or limits.needs_no_groups(router)
        or unless(limits.is_power_of_two(router.experts) and router.top_k <= 2, "it needs E a power of two, k up to 2")
        or limits.needs_dense_rows(case, router.hidden)
    )


def _fp32_weight(router: Router) -> Tensor:
    """SGLang holds Grok's in fp32, whatever the checkpoint has."""
    assert router.weight is not None
    return router.weight.float()


def grok_router() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.moe.router", "sglang", (8, 0))
    stand_in_if_broken("sglang.srt.layers.dp_attention", is_dp_attention_enabled=lambda: False)

    @tier(
        stage="route",
        device="cuda",
        defers_scale=True,
        declines=grok_router_declines,
        prepare=_fp32_weight,
        warm_up=limits.GRAPH_SIZES,
        versions={"sglang": version_of("sglang")},
    )
    def launch(x: Tensor, router: Router) -> Any:
        return kernels.fused_moe_router_shim(router.soft_cap, x, router.prepared, router.top_k, False)

    return launch
