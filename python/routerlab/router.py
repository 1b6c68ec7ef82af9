"""What a Python tier is told of the router, and of a case that it may decline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor, dtype


@dataclass(eq=False)
class Router:
    """A router's tensors and rule, under the names that they have in a fixture. Absent tensors are None."""

    hidden: int  # 0 when the fixture has only logits
    experts: int
    top_k: int
    scoring: str  # "softmax", "sigmoid" or "sqrtsoftplus"
    renormalize: bool
    epsilon: float
    scale: float
    groups: int
    top_groups: int
    group_score: str  # "top2sum" or "max"
    weight: Tensor | None  # [E, H]
    bias: Tensor | None  # [E]
    selection_bias: Tensor | None  # [E] fp32
    expert_scale: Tensor | None  # [E] fp32
    hash_table: Tensor | None  # [vocabulary, k] int32
    prepared: Any = None  # what the tier's `prepare` returned

    @property
    def is_plain_softmax(self) -> bool:
        """Whether the rule is top-k of the logits with softmax weights: no selection bias, groups or tables."""
        extras = (self.selection_bias, self.expert_scale, self.hash_table)
        return self.scoring == "softmax" and self.top_groups >= self.groups and all(e is None for e in extras)


@dataclass(frozen=True)
class Case:
    """One batch size of one router. The router's tensors have shapes and types here, but no data."""

    tokens: int
    router: Router
    input_dtype: dtype  # of the function's first argument: the hidden states, or a gate's logits
    logits_dtype: dtype
    row_stride: int  # of that argument, in elements


class Out(NamedTuple):
    """`out=`: routerlab's guarded, pre-filled buffers. A tier that declares stage="logits" gets that tensor alone."""

    logits: Tensor  # [M, E]
    weights: Tensor  # [M, k + shared_slots] fp32
    ids: Tensor  # [M, k + shared_slots] int32


class GateOut(NamedTuple):
    """`out=` for a gate."""

    weights: Tensor
    ids: Tensor
