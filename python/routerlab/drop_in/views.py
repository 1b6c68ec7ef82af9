"""The things that transformers' routers return, each made from one routing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..record.rule import Rule


class Routed(NamedTuple):
    logits: Tensor  # [tokens, E]
    weights: Tensor  # [tokens, k], with any shared experts last
    ids: Tensor  # likewise, in int64
    rule: Rule
    module: Any  # the router
    batch_shape: tuple[int, ...]  # of its input, without H

    def routed_part(self, tensor: Tensor) -> Tensor:
        return tensor[:, : tensor.shape[1] - self.rule.shared_experts].contiguous()

    def by_expert(self) -> Tensor:
        return self.ids.flatten().argsort(stable=True)


def _shaped_logits(routed: Routed) -> Tensor:
    logits, cap = routed.logits * routed.rule.logit_scale, routed.rule.soft_cap
    return cap * torch.tanh(logits / cap) if cap else logits


def _within_capacity(routed: Routed) -> Tensor:
    """Switch drops the tokens of a sequence that come after an expert is full."""
    chosen: Tensor = F.one_hot(routed.ids[:, 0].view(routed.batch_shape), routed.logits.shape[1])
    capacity: int = routed.module.expert_capacity
    return chosen * (chosen.cumsum(-2) <= capacity)


View = Callable[[Routed], Any]

_COMMON: dict[str, View] = {
    "logits": lambda routed: routed.routed_part(routed.logits),
    "shaped logits": _shaped_logits,
    "probabilities": lambda routed: routed.logits.float().softmax(-1),
    "weights": lambda routed: routed.routed_part(routed.weights),
    "ids": lambda routed: routed.routed_part(routed.ids),
}
# Beside those, by Family.returns.
_FURTHER: dict[str, dict[str, View]] = {
    "ids": {},
    "shared": {"shared weights": lambda routed: routed.weights[:, -routed.rule.shared_experts :].contiguous()},
    "dense": {
        "dense weights": lambda routed: routed.weights.new_zeros(routed.logits.shape).scatter(
            1, routed.ids, routed.weights
        )
    },
    "sorted": {
        "pairs by expert": Routed.by_expert,
        "tokens by expert": lambda routed: routed.by_expert() // routed.ids.shape[1],
        "weights by expert": lambda routed: routed.weights.flatten()[routed.by_expert()],
        "loads": lambda routed: routed.ids.flatten().bincount(minlength=routed.logits.shape[1]).tolist(),
    },
    "capacity": {
        "choices within capacity": _within_capacity,
        "choices": lambda routed: F.one_hot(routed.ids.view(*routed.batch_shape, 1), routed.logits.shape[1]),
        "weights by sequence": lambda routed: routed.weights.view(*routed.batch_shape, 1),
        "logits by sequence": lambda routed: routed.logits.view(*routed.batch_shape, -1),
    },
}
VIEWS = _COMMON | {name: view for views in _FURTHER.values() for name, view in views.items()}


def names_for(form: str) -> list[str]:
    return [*_COMMON, *_FURTHER[form]]
