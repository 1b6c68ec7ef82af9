"""Says whether a fixture can state a layer's experts, and which activation they have. It needs no weights.

No family is named. transformers gives most of them one kind of module, which says how it holds its matrices.
"""

import itertools
from typing import Any

import torch

from .. import mxfp4
from .families import Family
from .layers import lookup
from .messages import InputError
from .recording import DTYPE_NAMES, Activation

# Gate and linear values on both sides of zero, and beyond any clamp.
_TRIAL_VALUES = (-1e4, -30.0, -2.0, -0.5, 0.0, 0.3, 1.0, 3.0, 30.0, 1e4)


def _activated(activation: Activation, both: torch.Tensor) -> torch.Tensor:
    gate, linear = (both[:, 0::2], both[:, 1::2]) if activation.interleaved else both.chunk(2, -1)
    if activation.name == "silu":
        return gate * gate.sigmoid() * linear
    gate, linear = gate.clamp(max=activation.limit), linear.clamp(-activation.limit, activation.limit)
    return gate * (activation.alpha * gate).sigmoid() * (linear + 1)


def _find_activation(module: Any) -> Activation | None:
    """By what the module computes, since its attributes' names do not tell."""
    both = torch.cartesian_prod(*[torch.tensor(_TRIAL_VALUES, dtype=torch.float64)] * 4)  # two gates, two linears
    try:
        seen = module._apply_gate(both).double()
    except RuntimeError:  # It has weights of its own.
        return None
    alpha, limit = (getattr(module, name, getattr(module, f"swiglu_{name}", None)) for name in ("alpha", "limit"))
    forms = [("silu", 0.0, 0.0), *([("clamped-swiglu", float(alpha), float(limit))] if alpha and limit else [])]
    known = (Activation(*form, interleaved) for form, interleaved in itertools.product(forms, (False, True)))
    return next((one for one in known if torch.allclose(seen, _activated(one, both), rtol=1e-5, atol=1e-9)), None)


def _obstacle(module: Any, family: Family, expert_dtype: str) -> str | None:
    if not hasattr(module, "_apply_gate") or not hasattr(module, "is_transposed"):
        return "they are not in transformers' common module for experts"
    if family.rule.shared_experts or family.rule.zero_experts:
        return "its router also chooses shared or zero experts"
    if not module.has_gate:
        return "they have no gate projection"
    if getattr(module, "has_post_expert_norm", False):
        return "a norm follows each"
    if module.down_proj.dtype not in DTYPE_NAMES:
        return "the loaded model holds them quantised"
    sizes = module.down_proj.shape[1:]
    if expert_dtype == "mxfp4" and any(size % mxfp4.BLOCK for size in sizes):
        return f"MXFP4 needs sizes that are multiples of {mxfp4.BLOCK}, and theirs are {sizes[0]} and {sizes[1]}"
    return None


def cannot_store(cause: str) -> InputError:
    return InputError(f"this model's experts cannot be stored: {cause}; leave out --expert-dtype to record its router")


def activation_of(layer: torch.nn.Module, family: Family, expert_dtype: str) -> Activation:
    """Raises InputError for experts that a fixture cannot state."""
    module = lookup(layer, family.experts)
    if cause := _obstacle(module, family, expert_dtype):
        raise cannot_store(cause)
    if (activation := _find_activation(module)) is None:
        raise cannot_store("their activation is neither SiLU nor gpt-oss's clamped SwiGLU")
    return activation
