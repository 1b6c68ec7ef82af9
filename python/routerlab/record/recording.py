"""What is recorded from one layer."""

from dataclasses import dataclass

import torch

from .rule import Rule

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class StopForward(Exception):
    """Unwinds the forward pass once the last wanted part has run."""


def copied_rows(tensor: torch.Tensor) -> torch.Tensor:
    # A copy, because the model may go on to change its tensors in place.
    return tensor.detach().reshape(-1, tensor.shape[-1]).to("cpu", copy=True)


def narrow_if_exact(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Undoes a widening such as DeepSeek's x.float(): an engine hands its kernel the narrow values."""
    narrow = tensor.to(dtype)
    return narrow if dtype.itemsize < tensor.dtype.itemsize and torch.equal(narrow.to(tensor.dtype), tensor) else tensor


@dataclass(frozen=True)
class Router:
    rule: Rule
    weight: torch.Tensor
    bias: torch.Tensor | None
    selection_bias: torch.Tensor | None
    expert_scale: torch.Tensor | None
    hash_table: torch.Tensor | None


@dataclass(frozen=True)
class Norm:
    """With s = x + residual, the hidden states are s * rsqrt(mean(s^2) + epsilon) * (gain_offset + gain) * scale."""

    x: torch.Tensor
    residual: torch.Tensor | None
    gain: torch.Tensor
    epsilon: float
    gain_offset: int
    scale: float


@dataclass(frozen=True)
class Activation:
    name: str  # "silu", or "clamped-swiglu" with the next two
    alpha: float
    limit: float
    interleaved: bool  # Gate and linear rows alternate. Otherwise the gate's half comes first.


@dataclass(frozen=True)
class Experts:
    dtype: str
    origin: str  # "recorded", or "quantised" if the recorder narrowed them
    activation: Activation
    tensors: dict[str, torch.Tensor]  # by their names in /experts
    output: torch.Tensor  # The weighted sum, as the model's own code computes it from these tensors.


@dataclass(frozen=True)
class Recording:
    """Tensors are on the CPU. Logits have the type that the model computed them in."""

    router: Router
    top_k: int
    token_ids: torch.Tensor | None  # None if the model was given embeddings.
    hidden_states: torch.Tensor
    logits: torch.Tensor
    expert_ids: torch.Tensor | None  # None, with the weights, if the model's choice could not be seen.
    expert_weights: torch.Tensor | None
    scores_dtype: torch.dtype
    weights_dtype: torch.dtype
    norm: Norm | None  # None if no RMSNorm was seen that gives the hidden states.
    experts: Experts | None  # None unless they were asked for.
