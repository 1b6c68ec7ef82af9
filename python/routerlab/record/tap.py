"""Observes one layer's router while the model runs."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .experts import ExpertRequest, ExpertsTap
from .families import Family
from .layers import lookup
from .messages import InputError, MachineError, RecordError
from .norm import NormTap
from .recording import Recording, Router, StopForward, copied_rows, narrow_if_exact


class _Operations(TorchFunctionMode):
    """Notes the linear layers and top-k calls inside a router.

    What a router returns differs by family and release, and may be widened after rounding (Granite) or lack the
    logits (Gemma 4). The linear call shows its true operands, and the type that it computed in.
    """

    def __init__(self) -> None:
        super().__init__()
        self.linears: list[tuple[tuple[torch.Tensor, ...], torch.Tensor]] = []
        self.choices: list[torch.Tensor] = []
        self.ranked_dtype: torch.dtype | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.nn.functional.linear:
            self.linears.append(((*args, *(kwargs or {}).values()), result))
        elif func is torch.mm:  # On a GPU, some routers ask it for an fp32 result.
            self.linears.append(((args[0], args[1].T), result))
        elif func in (torch.topk, torch.Tensor.topk):
            self.choices.append(result.indices)
            self.ranked_dtype = result.values.dtype
        elif func is torch.argmax:
            self.choices.append(result)
        elif func is torch.max and isinstance(result, tuple):
            self.choices.append(result[1])
        return result


def _find_choice(values: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Expert ids and their weights, among what a router returns or its experts are given."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)] if isinstance(values, tuple) else []
    for place, ids in enumerate(tensors):
        if not ids.is_floating_point() and ids.dtype != torch.bool:
            # Releases disagree on the order, but the weights are always beside the ids.
            for weights in (*tensors[place + 1 : place + 2], *tensors[:place][-1:]):
                if weights.is_floating_point() and weights.shape == ids.shape:
                    return ids, weights
    return None


def _read_choice(form: str, result: Any, choices: list[torch.Tensor], experts: int) -> tuple[torch.Tensor, ...]:
    """Ids and weights, from what a router returns and from what its top-k calls chose."""
    if form == "dense":  # A weight for every expert, zero for those not chosen, and no ids.
        return choices[-1], result[0].gather(-1, choices[-1])
    if form == "capacity":  # The largest of its rounded scores, and no choice beyond an expert's capacity.
        return choices[0].reshape(-1, 1), next(part for part in result if part.is_floating_point())
    if form == "sorted":  # The weights in the order of their experts.
        order, _tokens, weights, *_rest = result
        return choices[-1], weights[order.argsort()].view_as(choices[-1])
    if form == "shared":  # The weights of the shared experts come apart from the rest.
        _logits, weights, ids, shared = result
        shared_ids = torch.arange(experts - shared.shape[-1], experts, device=ids.device).expand_as(shared)
        return torch.cat([ids, shared_ids], -1), torch.cat([weights, shared], -1)
    return _find_choice(result) or ()


@contextmanager
def _replacing_forward(module: torch.nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")  # accelerate gives modules a forward of their own.
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own


class Tap:
    """Collects what a router sees and does. After each forward pass, `commit` says which tokens to keep."""

    def __init__(self, layer: torch.nn.Module, family: Family, experts: ExpertRequest | None) -> None:
        self._layer = layer
        self._family = family
        self._module = lookup(layer, family.router)
        # Where a router gives only logits, the choice shows in what its block hands to the experts.
        self._experts = lookup(layer, family.experts)
        self._norm = NormTap()
        self._experts_tap = experts and ExpertsTap(layer, family, experts)
        self._router: Router | None = None
        self._ranked_dtype: torch.dtype | None = None
        self._input_dtype = torch.float32
        self._pending: list[list[torch.Tensor]] = []  # For each call: states, logits, and perhaps ids and weights.
        self._kept: list[list[torch.Tensor]] = []

    @contextmanager
    def attached(self, stop_after: bool, active: Callable[[], bool] = lambda: True) -> Iterator[None]:
        forward, layer_forward = self._module.forward, self._layer.forward
        has_experts = isinstance(self._experts, torch.nn.Module)
        stops_at_choice = stop_after and self._experts_tap is None

        @functools.wraps(layer_forward)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with self._norm.tracing() if active() else nullcontext():
                return layer_forward(*args, **kwargs)

        def observed(*args: Any, **kwargs: Any) -> Any:
            if not active():
                return forward(*args, **kwargs)
            with _Operations() as operations:
                result = forward(*args, **kwargs)
            self._observe((*args, *kwargs.values())[0].dtype, operations, result)
            if stops_at_choice and (len(self._pending[-1]) > 2 or not has_experts):
                raise StopForward
            return result

        def before_experts(_module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if self._pending and len(self._pending[-1]) == 2:
                self._pending[-1] += map(copied_rows, _find_choice((*args, *kwargs.values())[1:]) or ())
                if stops_at_choice:
                    raise StopForward

        with ExitStack() as stack:
            stack.enter_context(_replacing_forward(self._layer, traced))
            stack.enter_context(_replacing_forward(self._module, observed))
            if has_experts:
                stack.enter_context(self._experts.register_forward_pre_hook(before_experts, with_kwargs=True))
            if self._experts_tap:
                stack.enter_context(self._experts_tap.attached(stop_after, active))
            yield

    def discard(self) -> None:
        self._pending = []
        self._norm.discard()
        if self._experts_tap:
            self._experts_tap.discard()

    def commit(self, keep: torch.Tensor) -> None:
        """`keep` holds a truth value for each token of the pass."""
        calls, self._pending = self._pending, []
        if not calls:
            raise self._unfamiliar("was never called, as when a fused or quantised block bypasses it")
        parts = [torch.cat(part) for part in zip(*calls, strict=True)]
        if any(len(part) != len(keep) for part in parts):
            raise self._unfamiliar("did not see each token once")
        self._kept.append([part[keep] for part in parts])
        self._norm.commit(keep)
        if self._experts_tap:
            self._experts_tap.commit(keep)

    def recording(self, token_ids: torch.Tensor | None) -> Recording:
        assert self._router is not None
        states, logits, *choice = (torch.cat(parts) for parts in zip(*self._kept, strict=True))
        self._kept = []
        ids, weights = choice or (None, None)
        top_k = self._family.top_k if ids is None else ids.shape[1]
        if top_k is None:
            raise InputError(f"{self._family.router} shows its logits but not the experts it chose; give --top-k")
        if self._family.top_k not in (None, top_k):
            raise InputError(f"--top-k is {self._family.top_k}, but the model chose {top_k} experts; leave it out")
        scores_dtype = self._scores_dtype(logits, weights)
        # Ergo rounds its weights, and then widens them again.
        weights_dtype = (logits if weights is None else narrow_if_exact(weights, self._input_dtype)).dtype
        if weights is not None and (factor := lookup(self._layer, self._family.later_factor)) not in (None, 1):
            weights = weights.float() * factor
        norm = self._norm.reproducing(states)
        experts = self._experts_tap.recorded(states) if self._experts_tap else None
        return Recording(
            self._router, top_k, token_ids, states, logits, ids, weights, scores_dtype, weights_dtype, norm, experts
        )

    def _scores_dtype(self, logits: torch.Tensor, weights: torch.Tensor | None) -> torch.dtype:
        if self._family.returns == "capacity" and weights is not None:
            return weights.dtype
        if self._family.scores_in_logits_type:
            return logits.dtype
        return torch.float32 if self._family.known else self._ranked_dtype or logits.dtype

    def _observe(self, dtype: torch.dtype, operations: _Operations, result: Any) -> None:
        if len(operations.linears) != 1:
            raise self._unfamiliar(f"runs {len(operations.linears)} linear layers, where a router has one")
        (states, weight, *bias), logits = operations.linears[0]
        self._norm.observe(states)
        choice = _read_choice(self._family.returns, result, operations.choices, len(weight))
        # Under autocast, the linear layer rounds its operands to the type of its result.
        states = narrow_if_exact(copied_rows(states).to(logits.dtype), dtype)
        self._pending.append([states, copied_rows(logits), *map(copied_rows, choice)])
        self._ranked_dtype, self._input_dtype = operations.ranked_dtype, dtype
        if self._router is None:
            operands = [None if operand is None else operand.to(logits.dtype) for operand in bias]
            self._router = self._read_router(dtype, weight.to(logits.dtype), *operands)

    def _read_router(self, dtype: torch.dtype, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Router:
        def read(tensor: torch.Tensor | None) -> torch.Tensor | None:
            return None if tensor is None else tensor.detach().to("cpu", copy=True)

        def per_expert(path: str | None, unranked: int = 0) -> torch.Tensor | None:
            tensor = lookup(self._layer, path)
            if tensor is not None and tensor.numel() + unranked != len(weight):
                raise InputError(f"{path} holds {tensor.numel()} values for {len(weight)} experts; name another tensor")
            return None if tensor is None else read(torch.nn.functional.pad(tensor.flatten(), (0, unranked)))

        rule, factor = self._family.rule, lookup(self._layer, self._family.scale_tensor)
        return Router(
            rule=rule if factor is None else replace(rule, scale=rule.scale * factor.item()),
            weight=narrow_if_exact(copied_rows(weight), dtype),
            bias=read(bias),
            selection_bias=per_expert(self._family.selection_bias, rule.shared_experts),
            expert_scale=per_expert(self._family.expert_scale),
            hash_table=read(lookup(self._layer, self._family.hash_table)),
        )

    def _unfamiliar(self, how: str) -> RecordError:
        cause = f"{self._family.router} ({type(self._module).__name__}) {how}"
        if self._family.known:
            return MachineError(f"{cause}; load the model without fused kernels, in transformers 5.17 to 5.27")
        return InputError(f"{cause}; give --router-module the module that computes the logits")
