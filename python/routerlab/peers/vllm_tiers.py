"""vLLM's topk_softmax and grouped_topk, from its library of compiled MoE operators. vLLM itself is not imported."""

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
from .packages import require_gpu, version_of

_SIGMOID = 1  # grouped_topk's scoring_func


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
    """An output of topk_softmax that nothing reads. One for each batch size keeps its allocation out of timings."""
    return torch.empty(tokens, top_k, dtype=torch.int32, device="cuda")


def topk_softmax_declines(case: Case) -> str | None:
    router = case.router
    return (
        unless(router.scoring == "softmax", "it computes softmax scores only")
        or unless(not limits.cuts_groups(router), "it takes no groups")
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
