"""vLLM's gates. All but one come from its library of compiled MoE operators, for which vLLM is not imported."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import Unavailable
from ..router import Case, GateOut, Router
from ..tier import tier
from . import limits
from .limits import unless
from .packages import import_kernels, require_gpu, version_of

_SIGMOID = 1  # grouped_topk's scoring_func
_SOFTPLUS_EXPERTS = (1, 2, 4, 8, 16, 32, 64, 128, 192, 256, 320, 384, 448, 512, 576)


def find_library() -> tuple[Path, str]:
    """The library and vLLM's version."""
    if chosen := os.environ.get("ROUTERLAB_VLLM_LIBRARY"):
        if not Path(chosen).is_file():
            raise Unavailable(f"ROUTERLAB_VLLM_LIBRARY names {chosen}, which is not a file")
        return Path(chosen), os.environ.get("ROUTERLAB_VLLM_VERSION", "unknown")
    package = importlib.util.find_spec("vllm")
    if package is None:
        raise Unavailable("vllm is not installed: pip install vllm, or set ROUTERLAB_VLLM_LIBRARY to its _moe_C*.so")
    for folder in package.submodule_search_locations or ():
        if libraries := sorted(Path(folder).glob("_moe_C*.so")):
            return libraries[0], version_of("vllm")
    raise Unavailable("the installed vllm has no _moe_C*.so: build it, or set ROUTERLAB_VLLM_LIBRARY to that file")


def _load(name: str) -> tuple[Any, dict[str, str]]:
    """An operator, and the version for reports."""
    library, version = find_library()
    require_gpu((8, 0))
    try:
        torch.ops.load_library(str(library))  # type: ignore[no-untyped-call,unused-ignore]
        operator = getattr(torch.ops._moe_C, name).default
    except (OSError, AttributeError) as error:
        cause = error.__cause__ or error
        raise Unavailable(f"{name} does not load from {library} with torch {torch.__version__}: {cause}") from error
    if "is_padding" not in str(operator._schema):
        raise Unavailable(f"{name} of vLLM {version} takes no padding mask, so it is too old; see docs/peers.md")
    return operator, {"vllm": version}


@functools.cache
def _source_rows(tokens: int, top_k: int) -> Tensor:
    """An output that nothing reads. One for each batch size keeps its allocation out of timings."""
    return torch.empty(tokens, top_k, dtype=torch.int32, device="cuda")


def topk_softmax_declines(case: Case) -> str | None:
    router = case.router
    return (
        unless(router.scoring == "softmax", "it computes softmax scores only")
        or limits.needs_known_options(router)
        or limits.needs_no_groups(router)
        or limits.needs_no_tables(router)
        or limits.needs_usual_epsilon(router)
    )


def topk_softmax() -> Callable[..., Any]:
    operator, versions = _load("topk_softmax")

    @tier(
        stage="gate", device="cuda", defers_scale=True, min_tokens=1, declines=topk_softmax_declines, versions=versions
    )
    def launch(logits: Tensor, router: Router, out: GateOut, is_padding: Tensor | None = None) -> None:
        rows = _source_rows(len(logits), router.top_k)
        operator(out.weights, out.ids, rows, logits, router.renormalize, router.selection_bias, is_padding)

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


def topk_softplus_declines(case: Case) -> str | None:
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
        or unless(router.experts in _SOFTPLUS_EXPERTS, f"it has no kernel for E {router.experts}")
        or limits.needs_dense_rows(case, router.experts)
    )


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

    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="fp32",
        min_tokens=1,
        declines=muse_routing_declines,
        prepare=limits.selection_bias_or_zeros,
        versions=versions,
    )
    def launch(logits: Tensor, router: Router, out: GateOut, is_padding: Tensor | None = None) -> None:
        numbers = (router.logit_scale, router.scale, router.epsilon)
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
    kernels = import_kernels("vllm.models.nemotron_shortcut.nvidia.moe.fused_topk", "vllm", (8, 0))

    # It allocates its outputs, and always adds the usual epsilon.
    @tier(
        stage="gate",
        device="cuda",
        logits_dtype="fp32",
        epsilon=limits.USUAL_EPSILON,
        declines=logit_bias_topk_declines,
        versions={"vllm": version_of("vllm")},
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
