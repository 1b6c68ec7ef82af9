"""An engine's MoE block, as both plug-ins see it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..record.messages import say
from ..record.rule import Rule


@dataclass(frozen=True)
class Block:
    layer: int
    gate: Any  # the module that computes the logits
    top_k: int
    rule: Rule  # with the scale of the engine's top-k alone
    selection_bias: Tensor | None
    later_scale: float  # by which the engine multiplies the experts' sum


def find_gate(block: torch.nn.Module) -> Any:
    """The linear layer of a block's router, or None."""
    children = (getattr(block, name, None) for name in ("gate", "router"))
    return next((child for child in children if isinstance(getattr(child, "weight", None), Tensor)), None)


def weight_of(gate: Any) -> Tensor:
    """On a CPU, vLLM packs a linear layer's weight away and leaves an empty one."""
    weight: Tensor = gate.weight if gate.weight.numel() else gate.loaded_weight[0]
    return weight


def engine_rule(scoring: str, renormalize: bool, scale: float | None, groups: Any, selection_bias: Any) -> Rule:
    """Both engines score a group by its best expert, unless there is a selection bias."""
    count, kept = groups if groups and groups[1] < groups[0] else (1, 1)
    group_score = "max" if count > 1 and selection_bias is None else "top2sum"
    return Rule(scoring, bool(renormalize), 0.0, scale or 1.0, count, kept, group_score)


def warn_loudly(what: str, layers: Iterable[int], why: str) -> None:
    """A server's log is long."""
    rule, numbers = "!" * 100, ", ".join(map(str, sorted(layers)))
    say(f"{rule}\nrouterlab WARNING: {what}{f' (layers: {numbers})' if numbers else ''}\n  {why}\n{rule}")


def warn_by_cause(what: str, causes: dict[int, str]) -> None:
    for cause in dict.fromkeys(causes.values()):
        warn_loudly(what, (layer for layer in causes if causes[layer] == cause), cause)
