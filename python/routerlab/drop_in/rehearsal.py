"""Runs a stock router beside ours, on random tensors, to learn what it returns and to be sure that the two agree.

The order, the types and even the meaning of a router's results differ between families and releases of transformers.
"""

import copy
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..errors import BadInput
from ..record.messages import summarize
from .stand_in import Plan, Result, routing
from .views import VIEWS, Routed, names_for

_TOKENS = 12
_SEEDS = 2  # One may meet a near-tie.


def _double(module: Any, draw: Callable[[Tensor], Tensor]) -> Any:
    """The same module without hooks, on the CPU. The real tensors may be zeros, sharded or offloaded."""
    other = copy.copy(module)
    for name, value in vars(module).items():
        if name.endswith("_hooks"):
            vars(other)[name] = type(value)()
    vars(other).pop("forward", None)
    other._modules = {name: _double(child, draw) for name, child in module._modules.items()}
    other._buffers = {name: None if one is None else draw(one) for name, one in module._buffers.items()}
    other._parameters = {
        name: None if one is None else torch.nn.Parameter(draw(one), requires_grad=False)
        for name, one in module._parameters.items()
    }
    return other


class _Rehearsal:
    def __init__(self, module: Any, plan: Plan, outer_bias: Tensor | None, seed: int, dtype: torch.dtype) -> None:
        self._dtype, self._generator = dtype, torch.Generator().manual_seed(seed)
        experts, hidden = module.get_submodule(plan.linear or "").weight.shape
        self._experts = experts
        self._module = _double(module, self._draw).eval()
        self._plan = replace(plan, logits_dtype=torch.float32)
        self.states = torch.randn(1, _TOKENS, hidden, generator=self._generator)
        self._further: list[Tensor | None] = []
        if len(inspect.signature(self._module.forward).parameters) > 1:
            has_table = hasattr(module, plan.hash_table or "")
            bias = None if outer_bias is None else self._draw(outer_bias)
            self._further = [torch.arange(_TOKENS)[None] % 2 if has_table else bias]

    def _draw(self, like: Tensor) -> Tensor:
        if not like.is_floating_point():
            return torch.randint(self._experts, tuple(like.shape), generator=self._generator)
        noise = torch.randn(tuple(like.shape), generator=self._generator)
        is_matrix = like.ndim == 2 and len(like) > 1  # Logits then spread by about 2.
        return (noise * 2 / math.sqrt(like.shape[1]) if is_matrix else 1 + noise / 8).to(self._dtype)

    def stock(self, has_sequences: bool, training: bool = False) -> Any:
        self.states = self.states.view(1, _TOKENS, -1) if has_sequences else self.states.view(_TOKENS, -1)
        return self._module.train(training)(self.states.clone(), *self._further)

    def ours(self) -> Routed:
        return routing(self._module, self._plan, self.states, next(iter(self._further), None))


def _members(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _agree(ours: Any, theirs: Any, in_any_order: bool = False) -> bool:
    if not isinstance(ours, Tensor) or not isinstance(theirs, Tensor):
        return type(ours) is type(theirs) and bool(ours == theirs)
    if ours.shape != theirs.shape or ours.is_floating_point() != theirs.is_floating_point():
        return False
    if in_any_order:
        ours, theirs = ours.sort().values, theirs.sort().values
    return torch.allclose(ours.double(), theirs.double(), rtol=1e-4, atol=1e-4 if ours.is_floating_point() else 0.5)


def _views_of(result: Any, routed: Routed, form: str) -> list[str | None]:
    made = {name: VIEWS[name](routed) for name in names_for(form)}
    return [
        next((name for loosely in (False, True) for name in made if _agree(made[name], member, loosely)), None)
        for member in _members(result)
    ]


def _types(module: Any, plan: Plan, outer_bias: Tensor | None, has_sequences: bool) -> list[torch.dtype | None]:
    """fp32 for the results that stay so when the hidden states are narrower."""

    def narrow_results(weight_dtype: torch.dtype) -> Any:
        rehearsal = _Rehearsal(module, plan, outer_bias, 0, weight_dtype)
        rehearsal.states = rehearsal.states.bfloat16()
        return rehearsal.stock(has_sequences)

    try:
        results = narrow_results(torch.bfloat16)
    except RuntimeError:  # Inkling 2 widens its input, and so needs a weight in fp32.
        results = narrow_results(torch.float32)
    return [torch.float32 if getattr(one, "dtype", None) == torch.float32 else None for one in results]


def _learn(module: Any, plan: Plan, form: str, outer_bias: Tensor | None, has_sequences: bool) -> Plan | None:
    for seed in range(_SEEDS):
        rehearsal = _Rehearsal(module, plan, outer_bias, seed, torch.float32)
        result = rehearsal.stock(has_sequences)
        views = _views_of(result, rehearsal.ours(), form)
        if None in views:
            continue
        # A gate that follows logits alone must get them as they are.
        types = _types(module, plan, outer_bias, has_sequences) if len(views) > 1 else [plan.logits_dtype]
        state = torch.random.get_rng_state()
        rehearsal.stock(has_sequences, training=True)
        return replace(
            plan,
            results=tuple(Result(view, dtype) for view, dtype in zip(views, types, strict=True) if view),
            is_tuple=isinstance(result, tuple),
            trains_with_noise=not torch.equal(state, torch.random.get_rng_state()),
        )
    return None


def order_of_gate(module: Any, plan: Plan, gate: Callable[..., Any]) -> tuple[str, ...]:
    """Of the weights and ids that a block's own `gate` makes of its router's logits."""
    with torch.no_grad(), torch.device("cpu"):
        for seed in range(_SEEDS):
            rehearsal = _Rehearsal(module, plan, None, seed, torch.float32)
            routed = rehearsal.ours()
            arguments = (rehearsal.states[0], routed.logits)[-len(inspect.signature(gate).parameters) :]
            order = tuple(map(str, _views_of(gate(*arguments), routed, "ids")))
            if sorted(order) == ["ids", "weights"]:
                return order
    raise BadInput(f"the block of {plan.name} chooses other experts or weights than the rule of its config")


def completed(module: Any, plan: Plan, form: str, outer_bias: Tensor | None) -> Plan:
    """`outer_bias` is a selection bias that the block holds, and passes to the router."""
    cause = "it gives other results than the rule of its config"
    with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.random.fork_rng([]):
        # Some routers take [tokens, H] only, and some [batch, sequence, H] only.
        for has_sequences in (True,) if form == "capacity" else (False, True):
            try:
                if learned := _learn(module, plan, form, outer_bias, has_sequences):
                    return learned
            except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
                cause = summarize(error)
    raise BadInput(
        f"routerlab's router cannot stand in for {plan.name} ({type(module).__name__}): {cause}. "
        "Load the model without fused kernels or adapters on its routers"
    )
