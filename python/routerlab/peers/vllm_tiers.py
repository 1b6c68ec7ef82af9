"""vLLM's gates."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..errors import Unavailable
from ..router import Case, GateOut, Router
from ..tier import tier
from . import limits, vllm_files
from .limits import unless

DSV4_EXPERTS = (256, 384)

_SIGMOID = 1  # grouped_topk's scoring_func
_MUSE_EPSILON = 1e-15
_SOFTPLUS_EXPERTS = (1, 2, 4, 8, 16, 32, 64, 128, 192, 256, 320, 384, 448, 512, 576)


def _load(name: str) -> tuple[Any, dict[str, str]]:
    """An operator, and the version for reports."""
    operator, versions = vllm_files.operator(name), vllm_files.versions()
    if "is_padding" not in str(operator._schema):
        raise Unavailable(
            f"{name} of vLLM {versions['vllm']} takes no padding mask, so it is too old; see docs/peers.md"
        )
    return operator, versions


@functools.cache
def _source_rows(tokens: int, top_k: int) -> Tensor:
    """An output that nothing reads. One for each batch size keeps its allocation out of timings."""
    return torch.empty(tokens, top_k, dtype=torch.int32, device="cuda")


def topk_declines(case: Case, scoring: str) -> str | None:
    router = case.router
    return (
        unless(router.scoring == scoring, f"it computes {scoring} scores only")
        or limits.needs_known_options(router)
        or limits.needs_no_groups(router)
        or limits.needs_no_tables(router)
        or limits.needs_usual_epsilon(router)
    )


def topk_softmax() -> Callable[..., Any]:
    operator, versions = _load("topk_softmax")
    declines = functools.partial(topk_declines, scoring="softmax")

    @tier(stage="gate", device="cuda", defers_scale=True, min_tokens=1, declines=declines, versions=versions)
    def launch(logits: Tensor, router: Router, out: GateOut, is_padding: Tensor | None = None) -> None:
        rows = _source_rows(len(logits), router.top_k)
        operator(out.weights, out.ids, rows, logits, router.renormalize, router.selection_bias, is_padding)

    return launch


def topk_sigmoid() -> Callable[..., Any]:
    operator, versions = _load("topk_sigmoid")
    declines = functools.partial(topk_declines, scoring="sigmoid")

    @tier(stage="gate", device="cuda", min_tokens=1, declines=declines, versions=versions)
    def launch(logits: Tensor, router: Router, out: GateOut, is_padding: Tensor | None = None) -> None:
        rows = _source_rows(len(logits), router.top_k)
        operator(
            out.weights, out.ids, rows, logits, router.renormalize, router.selection_bias, router.scale, is_padding
        )

    return launch


def ogs_gate_declines(case: Case) -> str | None:
    router = case.router
    return (
        unless(router.is_plain_softmax and router.renormalize, "it computes a renormalised softmax, and no more")
        or limits.needs_usual_epsilon(router)
        or unless(limits.is_power_of_two(router.top_k) and router.top_k <= 32, "it needs k a power of two, up to 32")
    )


def ogs_gate() -> Callable[..., Any]:
    kernels = vllm_files.import_file("triton_kernels.topk")

    # `routing` starts with this; its other kernels only sort the pairs by expert. The weights have the logits' type.
    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="bf16",
        defers_scale=True,
        declines=ogs_gate_declines,
        warm_up=limits.GRAPH_SIZES,
        versions=vllm_files.versions(),
    )
    def launch(logits: Tensor, router: Router) -> Any:
        found = kernels.topk(logits, router.top_k)
        return found[:2] if isinstance(found, tuple) else (found.vals, found.indx)  # a sparse matrix since 3.6

    return launch


def grouped_topk_declines(case: Case) -> str | None:
    router = case.router
    groups, _ = limits.group_arguments(router)
    return (
        unless(router.scoring == "sigmoid", "it computes sigmoid scores only")
        or limits.needs_known_options(router)
        or limits.needs_no_tables(router)
        or limits.needs_usual_epsilon(router)
        or limits.needs_top2sum(router)
        or unless(groups <= 32 and router.top_k <= 32, "it takes up to 32 groups, and k up to 32")
        or limits.needs_dense_rows(case, router.experts)
    )


def grouped_topk() -> Callable[..., Any]:
    operator, versions = _load("grouped_topk")

    # It allocates its outputs, and computes sigmoid as (tanh(z / 2) + 1) / 2.
    @tier(
        stage="gate",
        device="cuda",
        tanh_sigmoid=True,
        min_tokens=1,
        declines=grouped_topk_declines,
        prepare=limits.selection_bias_or_zeros,
        versions=versions,
    )
    def launch(logits: Tensor, router: Router, is_padding: Tensor | None = None) -> Any:
        groups, kept = limits.group_arguments(router)
        return operator(
            logits, groups, kept, router.top_k, router.renormalize, router.scale, router.prepared, _SIGMOID, is_padding
        )

    return launch


def _needs_sqrtsoftplus(case: Case) -> str | None:
    router = case.router
    images_from_zero = router.image_bias is not None and router.image_token_first <= 0
    return (
        unless(router.scoring == "sqrtsoftplus", "it computes sqrtsoftplus scores only")
        or limits.needs_known_options(router, "image_bias")
        or limits.needs_image_tokens(router, 5)
        or unless(not images_from_zero, "an image_token_first of 0 turns its image bias off")
        or unless(router.expert_scale is None, "it takes no expert_scale")
        or limits.needs_no_groups(router)
        or limits.needs_usual_epsilon(router)
        or limits.needs_dense_rows(case, router.experts)
    )


def topk_softplus_declines(case: Case) -> str | None:
    experts = case.router.experts
    return _needs_sqrtsoftplus(case) or unless(experts in _SOFTPLUS_EXPERTS, f"it has no kernel for E {experts}")


def topk_softplus() -> Callable[..., Any]:
    operator, versions = _load("topk_softplus_sqrt")

    @tier(stage="gate", device="cuda", min_tokens=1, declines=topk_softplus_declines, versions=versions)
    def launch(
        logits: Tensor, router: Router, out: GateOut, token_ids: Tensor | None = None, is_padding: Tensor | None = None
    ) -> None:
        hashed = router.hash_table is not None
        operator(
            out.weights,
            out.ids,
            _source_rows(len(logits), router.top_k),
            logits,
            router.renormalize,
            router.scale,
            None if hashed else router.selection_bias,
            token_ids if hashed or router.image_bias is not None else None,
            router.hash_table,
            is_padding,
            router.image_bias,
            router.image_token_first,
        )

    return launch


def dsv4_topk_declines(case: Case) -> str | None:
    router = case.router
    return (
        _needs_sqrtsoftplus(case)
        or limits.needs_no_tables(router)
        or unless(router.renormalize, "it always renormalises")
        or unless(router.experts in DSV4_EXPERTS and router.top_k == 6, "it needs E 256 or 384, and k 6")
    )


def dsv4_topk() -> Callable[..., Any]:
    kernels = vllm_files.import_file(f"{vllm_files.FUSED_MOE}.router.dsv4_topk")

    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="fp32",
        declines=dsv4_topk_declines,
        prepare=limits.selection_bias_or_zeros,
        versions=vllm_files.versions(),
    )
    def launch(
        logits: Tensor, router: Router, token_ids: Tensor | None = None, is_padding: Tensor | None = None
    ) -> Any:
        images = () if router.image_bias is None else (token_ids, router.image_bias, router.image_token_first)
        return kernels.dsv4_topk(logits, router.prepared, torch.int32, router.scale, is_padding, *images)

    return launch


def muse_routing_declines(case: Case) -> str | None:
    router = case.router
    return (
        limits.needs_renormalised_sigmoid(router)
        or limits.needs_known_options(router, "logit_scale")
        or limits.needs_no_tables(router)
        or limits.needs_no_groups(router)
        or unless((router.experts, router.top_k) == (256, 8), "it needs E 256 and k 8")
        or limits.needs_aligned_rows(case)
    )


def muse_routing() -> Callable[..., Any]:
    operator, versions = _load("muse_spark_routing")

    # vLLM passes this epsilon for a rule that has none, too.
    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="fp32",
        epsilon=_MUSE_EPSILON,
        min_tokens=1,
        declines=muse_routing_declines,
        prepare=limits.selection_bias_or_zeros,
        versions=versions,
    )
    def launch(logits: Tensor, router: Router, out: GateOut, is_padding: Tensor | None = None) -> None:
        numbers = (router.logit_scale, router.scale, max(router.epsilon, _MUSE_EPSILON))
        operator(out.weights, out.ids, logits, router.prepared, *numbers, is_padding)

    return launch


def logit_bias_topk_declines(case: Case) -> str | None:
    router = case.router
    return (
        unless(router.bias_on_logits, "it is for a router with bias_on_logits")
        or unless(router.scoring == "sigmoid", "it computes sigmoid scores only")
        or limits.needs_known_options(router, "bias_on_logits")
        or limits.needs_no_tables(router)
        or limits.needs_no_groups(router)
        or limits.needs_usual_epsilon(router)
        or unless(router.top_k <= 31, "it needs k of at most 31")
    )


def logit_bias_topk() -> Callable[..., Any]:
    kernels = vllm_files.import_file("vllm.models.nemotron_shortcut.nvidia.moe.fused_topk")

    # It allocates its outputs, and always adds the usual epsilon.
    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="fp32",
        epsilon=limits.USUAL_EPSILON,
        declines=logit_bias_topk_declines,
        warm_up=limits.GRAPH_SIZES,
        versions=vllm_files.versions(),
    )
    def launch(logits: Tensor, router: Router, is_padding: Tensor | None = None) -> Any:
        return kernels.fused_logit_bias_topk(
            logits,
            router.selection_bias,
            router.top_k,
            renormalize=router.renormalize,
            routed_scaling_factor=router.scale,
            is_padding=is_padding,
        )

    return launch
