"""What runs in place of a transformers router's forward. It reads the module's own tensors at each call."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import BadInput
from ..ops import gate, route
from ..record.rule import Rule
from .views import VIEWS, Routed


@dataclass(frozen=True)
class Result:
    """One member of what the stock router returns."""

    view: str
    dtype: torch.dtype | None = None  # of a tensor of floats; None for that of the hidden states


@dataclass(frozen=True)
class Plan:
    """For one router. Paths are within its module."""

    name: str
    rule: Rule
    options: dict[str, Any]  # that rule, as keywords of `route`
    top_k: int
    logits_dtype: torch.dtype
    linear: str | None
    selection_bias: str | None
    expert_scale: str | None
    scale_tensor: str | None
    hash_table: str | None
    results: tuple[Result, ...] = ()
    is_tuple: bool = True
    trains_with_noise: bool = False


def _member(module: Any, path: str | None) -> Any:
    found = module if path else None
    for name in path.split(".") if path else ():
        found = getattr(found, name, None)
    return found


def routing(module: Any, plan: Plan, hidden_states: Tensor, further: Tensor | None) -> Routed:
    """`further` is the stock router's second argument: token ids for a hash table, or else the selection bias."""
    linear = _member(module, plan.linear) if plan.linear else module
    if plan.linear and not isinstance(linear, torch.nn.Linear):
        raise BadInput(f"{plan.name}.{plan.linear} is a {type(linear).__name__}, not a plain linear layer: merge it")
    x = hidden_states.reshape(-1, hidden_states.shape[-1])
    if hasattr(module, "scalar_root_size"):  # Gemma 4's router has a norm of its own.
        x = module.norm(x) * module.scale * module.scalar_root_size
    table = _member(module, plan.hash_table)
    selection_bias = _member(module, plan.selection_bias) if plan.selection_bias or table is not None else further
    if selection_bias is not None:
        selection_bias = selection_bias.detach().flatten()
        if plan.rule.shared_experts:
            selection_bias = F.pad(selection_bias, (0, plan.rule.shared_experts))
    logits, weights, ids = route(
        x,
        linear.weight,
        plan.top_k,
        bias=getattr(linear, "bias", None),
        selection_bias=selection_bias,
        expert_scale=_member(module, plan.expert_scale),
        hash_table=table,
        token_ids=None if table is None or further is None else further.flatten(),
        return_logits=True,
        logits_dtype=plan.logits_dtype,
        ids_dtype=torch.int64,
        **plan.options,
    )
    if plan.scale_tensor:
        weights = weights * _member(module, plan.scale_tensor).float()
    return Routed(logits, weights, ids, plan.rule, module, tuple(hidden_states.shape[:-1]))


def forward(module: Any, plan: Plan, *arguments: Any, **keywords: Any) -> Any:
    if plan.trains_with_noise and module.training:
        raise BadInput(
            f"{plan.name} draws random numbers in training, and routerlab's router does not: call its .eval(), which "
            "keeps gradients, or take ours out with restore_routers"
        )
    hidden_states, further, *_ = (*arguments, *keywords.values(), None)
    routed = routing(module, plan, hidden_states, further)
    results = []
    for result in plan.results:
        value = VIEWS[result.view](routed)
        is_float = isinstance(value, Tensor) and value.is_floating_point()
        results.append(value.to(result.dtype or hidden_states.dtype) if is_float else value)
    return tuple(results) if plan.is_tuple else results[0]


def choose(module: Any, plan: Plan, order: tuple[str, ...], *arguments: Tensor) -> tuple[Tensor, ...]:
    """For a block whose router returns only logits, as DBRX's does. They are its last argument."""
    weights, ids = gate(arguments[-1].to(plan.logits_dtype), plan.top_k, ids_dtype=torch.int64, **plan.options)
    results = {"weights": weights.to(module.get_submodule(plan.linear or "").weight.dtype), "ids": ids}
    return tuple(results[name] for name in order)
