"""Our kernels for torch: the norm, the logits, the gate and the aligned tables, apart or together (docs/torch.md)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from .operators import call
from .steps import ALIGN, GATE, LOGITS, NORM, PROLOGUE, ROUTE

if TYPE_CHECKING:
    from torch import dtype
    from typing_extensions import Unpack

    from .steps import GateKeywords, PrologueKeywords, RouteKeywords


def route(x: Tensor, weight: Tensor, top_k: int, **keywords: Unpack[RouteKeywords]) -> tuple[Tensor, ...]:
    """Routes `x` [..., H] with `weight` [E, H]. Returns `(weights, ids)`, or `(logits, weights, ids)`.

    A token gets the same bits in any batch, and CPU tensors get the bits of a Hopper GPU.
    """
    return call(ROUTE, {"x": x, "weight": weight, "top_k": top_k, **keywords})


def logits(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, logits_dtype: dtype | None = None, pdl: bool = False
) -> Tensor:
    """The logits [..., E] that `route` computes. They are fp32 unless `logits_dtype` says otherwise."""
    return call(LOGITS, {"x": x, "weight": weight, "bias": bias, "logits_dtype": logits_dtype, "pdl": pdl})[0]


def gate(logits: Tensor, top_k: int, **keywords: Unpack[GateKeywords]) -> tuple[Tensor, ...]:
    """The `(weights, ids)` that `route` gives for these logits [..., E]."""
    return call(GATE, {"logits": logits, "top_k": top_k, **keywords})


def align(
    ids: Tensor,
    experts: int,
    block_size: int,
    expert_map: Tensor | None = None,
    *,
    ogs: bool = False,
    pdl: bool = False,
) -> tuple[Tensor, ...]:
    """`(sorted_token_ids, expert_ids, num_tokens_post_pad)` of `ids` [..., k], with each expert's pairs rising.

    With `ogs`, `token_offs_pad` and `block_pid_map` follow.
    """
    given = {"ids": ids, "experts": experts, "block_size": block_size, "expert_map": expert_map, "ogs": ogs, "pdl": pdl}
    return call(ALIGN, given)


def norm(
    x: Tensor,
    gain: Tensor,
    residual: Tensor | None = None,
    *,
    norm_epsilon: float = 1e-6,
    gain_offset: float = 0.0,
    norm_scale: float = 1.0,
    pdl: bool = False,
) -> None:
    """In place: `residual` becomes x + residual, and `x` [..., H] the RMSNorm of that sum."""
    numbers = {"norm_epsilon": norm_epsilon, "gain_offset": gain_offset, "norm_scale": norm_scale}
    call(NORM, {"x": x, "gain": gain, "residual": residual, "pdl": pdl, **numbers})


def prologue(x: Tensor, weight: Tensor, top_k: int, **keywords: Unpack[PrologueKeywords]) -> tuple[Tensor, ...]:
    """With a `gain`, `norm` in place; then `route`; then, with a `block_size`, `align`. It returns their results."""
    return call(PROLOGUE, {"x": x, "weight": weight, "top_k": top_k, **keywords})
