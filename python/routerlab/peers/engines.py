"""What vLLM and SGLang run by default on Hopper, for each router and batch size.

The tables were read from the versions named here. An engine chooses by the model's code, which a fixture lacks, so a
row knows its model by H, E, k and the scoring. Any other router gets the engine's general path.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch

from ..router import Router
from ..tier import float_type
from . import limits, vllm_files
from .choice import Choice, Chooser, Pieces
from .packages import import_kernels, version_of
from .vllm_gemms import FP32_GEMM_SHAPES
from .vllm_tiers import DSV4_EXPERTS

VLLM_VERSION = "0.36.0"
SGLANG_VERSION = "1.0.1"

_GENERAL = "general"
_LINEAR = (("torch-linear", None),)
_LINEAR_FP32 = (("torch-linear-fp32", None), *_LINEAR)


class _Row(NamedTuple):
    """Where a model leaves the general path."""

    first: Pieces = _LINEAR  # for bf16 weights
    gate: str | None = _GENERAL


_MODELS = {
    (2880, 32, 4, "softmax"): "gpt-oss",
    (2880, 128, 4, "softmax"): "gpt-oss",
    (2048, 64, 6, "softmax"): "DeepSeek-V2",
    (5120, 160, 6, "softmax"): "DeepSeek-V2",
    (7168, 256, 8, "sigmoid"): "DeepSeek-V3",
    (4096, 256, 6, "sqrtsoftplus"): "DeepSeek-V4",
    (7168, 384, 6, "sqrtsoftplus"): "DeepSeek-V4",
    (5120, 384, 6, "sqrtsoftplus"): "DeepSeek-V4.1",
    (7168, 384, 8, "sigmoid"): "Kimi-K2",
    (7168, 896, 16, "sigmoid"): "Kimi-K3",
    (5120, 160, 8, "sigmoid"): "GLM-4.5",
    (6144, 256, 8, "sigmoid"): "GLM-5",
    (6144, 128, 4, "sigmoid"): "MiniMax-M3",
    (4096, 256, 8, "sigmoid"): "MiMo-V2",
    (2688, 128, 6, "sigmoid"): "Nemotron-3",
    (4096, 512, 22, "sigmoid"): "Nemotron-3",
    (5120, 16, 1, "sigmoid"): "Llama-4",
    (5120, 128, 1, "sigmoid"): "Llama-4",
    (2816, 128, 8, "softmax"): "Gemma-4",
    (6144, 8, 2, "softmax"): "Grok-1",
    (6144, 258, 8, "sigmoid"): "Inkling",
    (8192, 256, 8, "sigmoid"): "Muse-Spark",
}

# From each model's file, and from gate_linear.py and router_factory.py in model_executor/layers/fused_moe/router/.
_LL_BF16 = (("vllm-ll-bf16", 16), *_LINEAR_FP32)
_VLLM = {
    "gpt-oss": _Row(gate="vllm-ogs-gate"),
    "DeepSeek-V4": _Row(_LL_BF16),
    "DeepSeek-V4.1": _Row(_LL_BF16),
    "Kimi-K2": _Row(gate="vllm-grouped-topk"),  # these ask for groups, and have one
    "Kimi-K3": _Row(_LL_BF16, "vllm-grouped-topk"),
    "GLM-4.5": _Row(gate="vllm-grouped-topk"),
    "GLM-5": _Row(_LL_BF16, "vllm-grouped-topk"),
    "MiMo-V2": _Row(_LL_BF16, "vllm-grouped-topk"),
    "Nemotron-3": _Row(_LL_BF16, "vllm-grouped-topk"),
    "Llama-4": _Row(gate=None),
    "Gemma-4": _Row(_LL_BF16, None),
    "Inkling": _Row((("vllm-ll-bf16", 64), *_LINEAR_FP32), None),
}

# From srt/models/ and srt/layers/moe/topk.py.
_TINY_GEMM = (("sglang-tiny-gemm", 16), *_LINEAR_FP32)
_SGLANG = {
    "gpt-oss": _Row((("flashinfer-tinygemm", 128), *_LINEAR)),
    "DeepSeek-V2": _Row(_TINY_GEMM, None),
    "DeepSeek-V3": _Row(_TINY_GEMM),
    "DeepSeek-V4": _Row(_TINY_GEMM),
    "DeepSeek-V4.1": _Row(_TINY_GEMM, "sglang-gate?log1p=true"),
    "Kimi-K2": _Row(_TINY_GEMM),
    "Kimi-K3": _Row(_TINY_GEMM),
    "GLM-5": _Row(_TINY_GEMM),
    "MiniMax-M3": _Row(_TINY_GEMM),
    "MiMo-V2": _Row(_LINEAR_FP32),
    "Nemotron-3": _Row(_LINEAR_FP32),
    "Llama-4": _Row(gate=None),
    "Gemma-4": _Row(gate="sglang-gemma4-gate"),
    "Grok-1": _Row((("sglang-grok-router", None),), None),
    "Inkling": _Row((), "sglang-inkling-gate"),
    "Muse-Spark": _Row((), None),
}


def _row_of(table: dict[str, _Row], router: Router) -> _Row:
    return table.get(_MODELS.get((router.hidden, router.experts, router.top_k, router.scoring), ""), _Row())


def _weight_type(router: Router) -> str:
    """A fixture of logits alone has no weight, and its logits count as fp32."""
    return float_type("the weight", None if router.weight is None else router.weight.dtype) or "fp32"


def _logits_type(first: Pieces, router: Router) -> str:
    """torch.mm, which can write fp32, takes no bias."""
    return "fp32" if _LINEAR_FP32[0] in first and router.bias is None else _weight_type(router)


def _vllm_fp32_weights(router: Router) -> Pieces:
    shape, rest = (router.hidden, router.experts), (("vllm-bf16x3", None), *_LINEAR)
    if shape == (8192, 256):
        return (("vllm-fp32-gemm", 16), *rest)
    if shape in FP32_GEMM_SHAPES:  # it keeps the hidden states that BF16x3 cannot take up to 32
        return (("vllm-fp32-gemm", 24), rest[0], ("vllm-fp32-gemm", 32), *_LINEAR)
    return (("vllm-ll-fp32w", 32), *rest)


def _vllm_general_gate(router: Router, logits_dtype: str) -> str:
    is_special = logits_dtype == "fp32" and router.renormalize and router.selection_bias is not None
    if router.scoring == "sqrtsoftplus":
        fits = is_special and router.experts in DSV4_EXPERTS and router.top_k == 6 and router.hash_table is None
        return "vllm-dsv4-topk" if fits else "vllm-topk-softplus"
    if limits.cuts_groups(router):
        return "vllm-grouped-topk"
    if router.scoring == "softmax":
        return "vllm-topk-softmax"
    return "vllm-muse-routing" if is_special and (router.experts, router.top_k) == (256, 8) else "vllm-topk-sigmoid"


def vllm_choice(router: Router) -> Choice:
    row = _Row(_LL_BF16, "vllm-logit-bias-topk") if router.bias_on_logits else _row_of(_VLLM, router)
    first = _vllm_fp32_weights(router) if _weight_type(router) == "fp32" else row.first
    logits_dtype = _logits_type(first, router)
    return Choice(first, logits_dtype, _vllm_general_gate(router, logits_dtype) if row.gate == _GENERAL else row.gate)


def sglang_choice(router: Router) -> Choice:
    row = _row_of(_SGLANG, router)
    first = _LINEAR if row.first == _TINY_GEMM and _weight_type(router) == "fp32" else row.first
    logits_dtype = _logits_type(first, router) if first else "fp32"
    return Choice(first, logits_dtype, "sglang-gate" if row.gate == _GENERAL else row.gate)


def mismatch(name: str, followed: str, installed: str, capability: tuple[int, int]) -> str | None:
    """The warning for an installation that may choose otherwise. A local version, after a +, is the same release."""
    found = [] if installed.partition("+")[0] == followed else [f"the installed version is {installed}"]
    if capability != (9, 0):
        found.append("this GPU has compute capability {}.{}".format(*capability))
    if not found:
        return None
    return (
        f"The tier {name.lower()} follows {name} {followed} on Hopper, but {' and '.join(found)}, "
        f"so {name} itself may choose other kernels here."
    )


def _engine(name: str, choose: Callable[[Router], Choice], followed: str, versions: dict[str, str]) -> Chooser:
    warning = mismatch(name, followed, versions[name.lower()], torch.cuda.get_device_capability())
    known = {package: version for package, version in versions.items() if version != "unknown"}
    # Below 33 some kernels are compiled for each size, which vLLM does before it captures its graphs.
    sizes = tuple(sorted({*range(1, 33), *limits.GRAPH_SIZES}))
    return Chooser(name, choose, warm_up=sizes, versions=known | {f"choices of {name}": followed}, warning=warning)


def vllm() -> Chooser:
    vllm_files.operator("topk_softmax")  # so that the tier is unavailable without vLLM, whatever it would choose
    others = {package: version_of(package) for package in ("nvidia-cutlass-dsl", "triton")}
    return _engine("vLLM", vllm_choice, VLLM_VERSION, vllm_files.versions() | others)


def sglang() -> Chooser:
    import_kernels("sglang.kernels.ops.moe.moe_fused_gate", "sglang", (8, 0))
    versions = {"sglang": version_of("sglang"), "flashinfer": version_of("flashinfer-python")}
    return _engine("SGLang", sglang_choice, SGLANG_VERSION, versions)
