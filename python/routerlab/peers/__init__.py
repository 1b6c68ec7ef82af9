"""Other projects' kernels, as ready tiers. A peer's package is imported only when the peer is loaded."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from ..errors import Unavailable

# A peer's name, its package's module here, and the function there that makes it.
_ROUTERS = {
    "vllm": ("engines", "vllm"),
    "sglang": ("engines", "sglang"),
    "torch": ("torch_tier", "route"),
    "torch-linear": ("torch_tier", "linear"),
    "torch-linear-fp32": ("torch_tier", "linear_fp32"),
    "flashinfer-tinygemm": ("flashinfer_tiers", "tinygemm"),
    "flashinfer-router-gemm": ("flashinfer_tiers", "router_gemm"),
    "flashinfer-topk": ("flashinfer_tiers", "topk"),
    "sglang-tiny-gemm": ("sglang_gemms", "tiny_gemm"),
    "sglang-matvec": ("sglang_gemms", "matvec"),
    "sglang-persistent": ("sglang_gemms", "persistent"),
    "sglang-grok-router": ("sglang_gemms", "grok_router"),
    "sglang-gate": ("sglang_tiers", "gate"),
    "sglang-packed-gate": ("sglang_tiers", "packed_gate"),
    "sglang-inkling-gate": ("sglang_tiers", "inkling_gate"),
    "sglang-gemma4-gate": ("sglang_tiers", "gemma4_gate"),
    "vllm-ll-bf16": ("vllm_gemms", "ll_bf16"),
    "vllm-ll-fp32w": ("vllm_gemms", "ll_fp32w"),
    "vllm-bf16x3": ("vllm_gemms", "bf16x3"),
    "vllm-fp32-gemm": ("vllm_gemms", "fp32_gemm"),
    "vllm-topk-softmax": ("vllm_tiers", "topk_softmax"),
    "vllm-topk-sigmoid": ("vllm_tiers", "topk_sigmoid"),
    "vllm-ogs-gate": ("vllm_tiers", "ogs_gate"),
    "vllm-dsv4-topk": ("vllm_tiers", "dsv4_topk"),
    "vllm-grouped-topk": ("vllm_tiers", "grouped_topk"),
    "vllm-topk-softplus": ("vllm_tiers", "topk_softplus"),
    "vllm-muse-routing": ("vllm_tiers", "muse_routing"),
    "vllm-logit-bias-topk": ("vllm_tiers", "logit_bias_topk"),
}
_PEERS = {
    **_ROUTERS,
    "torch-sort": ("torch_tier", "sort"),
    "torch-layout": ("torch_tier", "layout"),
    "torch-norm": ("torch_tier", "norm"),
    "sglang-norm": ("sglang_tiers", "norm"),
    "flashinfer-norm": ("flashinfer_tiers", "norm"),
    "vllm-align": ("align_tiers", "vllm"),
    "sglang-align": ("align_tiers", "sglang"),
    "ogs-align": ("align_tiers", "ogs"),
    "ogs-gate-align": ("align_tiers", "ogs_with_gate"),
    "vllm-ogs": ("expert_tiers", "ogs"),
    "sglang-marlin": ("expert_tiers", "marlin"),
    "torch-grouped": ("expert_tiers", "grouped"),
    "all-to-all": ("all_to_all", "exchange"),
}
NAMES = tuple(_ROUTERS)  # of the router's peers


def load(name: str) -> Callable[..., Any]:
    """The peer as a declared tier. Raises `Unavailable` if this machine cannot run it."""
    if name not in _PEERS:
        raise ValueError(f"there is no peer named {name!r}; the peers are {', '.join(_PEERS)}")
    if importlib.util.find_spec("torch") is None:
        raise Unavailable("torch is not installed: pip install torch")
    module, maker = _PEERS[name]
    made: Callable[..., Any] = getattr(importlib.import_module(f".{module}", __name__), maker)()
    return made
