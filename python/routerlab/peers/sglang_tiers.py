"""SGLang's gates and its norm. Those that use PDL turn it on by themselves where the GPU has it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..router import Case, Router
from ..stage import StageCase
from ..tier import tier
from . import limits
from .limits import unless
from .packages import import_kernels, version_of

_VECTOR_BYTES = 16


def gate_declines(case: Case) -> str | None:
    router = case.router
    softmax = router.scoring == "softmax"
    return (
        limits.needs_no_tables(router)
        or unless(
            not softmax or router.selection_bias is None,
            "with softmax it adds a selection bias to the logits, and keeps it in the weights",
        )
        or limits.needs_known_options(router, "soft_cap", "image_bias", "replicas")
        or unless(softmax or not router.soft_cap, "it caps the logits of a softmax only")
        or limits.needs_image_tokens(router, 1)
        or unless(not softmax or not limits.cuts_groups(router), "with softmax it scores groups by their logits")
        or limits.needs_top2sum(router)
        or (None if case.row_stride == router.experts else limits.needs_aligned_rows(case))
    )


def packed_gate_declines(case: Case) -> str | None:
    return unless(case.router.replicas is None, "it packs logical ids, so it takes no replicas") or gate_declines(case)


class _Tables(NamedTuple):
    bias: Tensor | None
    physical_ids: Tensor | None = None  # one replica of each expert, as in SGLang's static dispatch
    load: Tensor | None = None  # which the mapping adds to, and nothing reads


def _tables(router: Router) -> _Tables:
    bias = None if router.scoring == "softmax" else limits.selection_bias_or_zeros(router)
    if router.replicas is None:
        return _Tables(bias)
    return _Tables(bias, router.replicas[:, 0].contiguous(), router.replicas.new_zeros(int(router.replicas.max()) + 1))


def _fused_gate() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.moe.moe_fused_gate", "sglang", (8, 0))

    def call(logits: Tensor, router: Router, token_ids: Tensor | None, valid: Tensor | None, **more: object) -> Any:
        groups, kept = limits.group_arguments(router)
        has_images = router.image_bias is not None
        return kernels.moe_fused_gate(
            logits,
            router.prepared.bias,
            router.top_k,
            router.scoring,
            renormalize=router.renormalize,
            routed_scaling_factor=router.scale,
            apply_routed_scaling_factor_on_output=True,
            moe_softcapping=router.soft_cap,
            num_expert_group=groups,
            topk_group=kept,
            bias_alt=router.image_bias,
            input_ids=token_ids if has_images else None,
            bias_alt_token_id=router.image_token_first if has_images else None,
            num_token_non_padded=valid,
            # Any epsilon rules out its radix kernel, so the usual one is left to its guard for a zero sum.
            renormalize_epsilon=router.epsilon if router.epsilon > limits.USUAL_EPSILON else 0.0,
            **more,
        )

    return call


def gate() -> Callable[..., Any]:
    fused_gate = _fused_gate()
    balancer = import_kernels("sglang.kernels.ops.moe.eplb_map_record", "sglang", (8, 0))

    # It allocates its outputs.
    @tier(
        stage="gate",
        device="cuda",
        declines=gate_declines,
        prepare=_tables,
        warm_up=limits.GRAPH_SIZES,
        versions={"sglang": version_of("sglang")},
    )
    def launch(
        logits: Tensor,
        router: Router,
        token_ids: Tensor | None = None,
        valid_tokens: Tensor | None = None,
        log1p: bool = False,
    ) -> tuple[Tensor, Tensor]:
        weights, ids = fused_gate(logits, router, token_ids, valid_tokens, sqrtsoftplus_log1p=log1p)
        if router.replicas is not None:
            ids = balancer.eplb_map_and_record(ids, router.prepared.physical_ids, router.prepared.load, valid_tokens)
        return weights, ids

    return launch


def packed_gate() -> Callable[..., Any]:
    fused_gate = _fused_gate()

    @tier(
        stage="gate",
        device="cuda",
        packed=True,
        declines=packed_gate_declines,
        prepare=_tables,
        warm_up=limits.GRAPH_SIZES,
        versions={"sglang": version_of("sglang")},
    )
    def launch(
        logits: Tensor, router: Router, token_ids: Tensor | None = None, valid_tokens: Tensor | None = None
    ) -> Tensor:
        packed = logits.new_empty((len(logits), router.top_k), dtype=torch.int32)
        fused_gate(logits, router, token_ids, valid_tokens, packed_out=packed)
        return packed

    return launch


def inkling_gate_declines(case: Case) -> str | None:
    router = case.router
    ranked = router.top_k - router.shared_experts
    return (
        unless(router.shared_experts > 0, "it is for a router with shared_experts")
        or limits.needs_renormalised_sigmoid(router)
        or limits.needs_known_options(router, "shared_experts")
        or limits.needs_no_tables(router)
        or limits.needs_no_groups(router)
        or limits.needs_usual_epsilon(router)
        or unless(
            (ranked - 1).bit_length() == (router.top_k - 1).bit_length() and router.top_k <= 16,
            "k, with and without the shared experts, must round up to the same power of two, of at most 16",
        )
    )


def _inkling_tensors(router: Router) -> tuple[Tensor, Tensor, Tensor]:
    """The bias of the ranked experts, a second scale of 1, and the ids of the shared experts."""
    ranked = router.experts - router.shared_experts
    bias = limits.selection_bias_or_zeros(router)[:ranked]
    return bias, bias.new_ones(1), torch.arange(ranked, router.experts, dtype=torch.int32, device=bias.device)


def inkling_gate() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.moe.sigmoid_gate_topk_renorm", "sglang", (8, 0))

    # Its weights have the type of its logits. It returns the shared experts' apart, so they are joined here.
    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="fp32",
        declines=inkling_gate_declines,
        prepare=_inkling_tensors,
        warm_up=limits.GRAPH_SIZES,
        versions={"sglang": version_of("sglang")},
    )
    def launch(logits: Tensor, router: Router) -> tuple[Tensor, Tensor]:
        bias, one, shared_ids = router.prepared
        weights, ids, shared_weights, _ = kernels.sigmoid_gate_topk_renorm(
            logits, router.top_k - router.shared_experts, router.shared_experts, router.scale, one, bias
        )
        return torch.cat((weights, shared_weights), 1), torch.cat((ids, shared_ids.expand(len(ids), -1)), 1)

    return launch


def gemma4_gate_declines(case: Case) -> str | None:
    router = case.router
    return (
        unless(router.expert_scale is not None, "it is for a router with expert_scale")
        or unless(router.scoring == "softmax" and router.renormalize, "it computes a renormalised softmax only")
        or unless(
            router.selection_bias is None and router.hash_table is None, "it takes no selection bias or hash table"
        )
        or limits.needs_known_options(router)
        or limits.needs_no_groups(router)
        or limits.needs_usual_epsilon(router)
        or unless(router.experts <= 1024, "it takes up to 1024 experts")
        or limits.needs_dense_rows(case, router.experts)
    )


def gemma4_gate() -> Callable[..., Any]:
    kernels = import_kernels("sglang.kernels.ops.moe.gemma4_routing", "sglang", (8, 0))

    @tier(
        stage="gate",
        device="cuda",
        defers_scale=True,
        declines=gemma4_gate_declines,
        versions={"sglang": version_of("sglang")},
    )
    def launch(logits: Tensor, router: Router) -> Any:
        return kernels.gemma4_fused_routing(logits, router.expert_scale, router.top_k)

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
