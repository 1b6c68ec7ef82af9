"""What a Python tier is told of the router, and of a case that it may decline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor, dtype

# The further options that change a route. zero_experts does not.
OPTIONS = (
    "logit_scale",
    "soft_cap",
    "bias_on_logits",
    "group_best",
    "group_quota",
    "shared_experts",
    "sum_floor",
    "mixer_threshold",
    "image_bias",
    "replicas",
    "given_ids",
)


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

    # The further options, which few models use.
    logit_scale: float = 1.0
    soft_cap: float = 0.0
    bias_on_logits: bool = False
    group_best: int = 0
    group_quota: int = 0
    shared_experts: int = 0
    zero_experts: int = 0
    sum_floor: float = 0.0
    mixer_threshold: float = 0.0
    image_token_first: int = 0
    image_token_last: int = -1
    image_bias: Tensor | None = None  # [E] fp32
    replicas: Tensor | None = None  # [E, R] int32, padded with -1
    has_given_ids: bool = False  # they come with each batch, as the argument `given_ids`

    @property
    def options(self) -> tuple[str, ...]:
        """The further options that a gate has to follow, so that a tier can decline those that it does not know."""
        in_use = {
            "logit_scale": self.logit_scale != 1,
            "image_bias": self.image_bias is not None,
            "replicas": self.replicas is not None,
            "given_ids": self.has_given_ids,
        }
        return tuple(name for name in OPTIONS if (in_use[name] if name in in_use else getattr(self, name)))

    @property
    def is_plain_softmax(self) -> bool:
        """Whether the rule is top-k of the logits with softmax weights, and has no further part or option."""
        has_tensors = any(extra is not None for extra in (self.selection_bias, self.expert_scale, self.hash_table))
        return self.scoring == "softmax" and self.top_groups >= self.groups and not has_tensors and not self.options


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
