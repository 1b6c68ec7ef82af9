"""Collects a layer's routed experts in a fixture's form, and what the model's own code computes with them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import mxfp4
from .expert_form import activation_of, cannot_store
from .families import Family
from .layers import lookup
from .recording import Experts, StopForward, copied_rows

# A fixture's name for each projection, and transformers'.
PROJECTIONS = {"w13": "gate_up_proj", "w2": "down_proj"}
_TOKENS_AT_ONCE = 4096


@dataclass(frozen=True)
class ExpertRequest:
    dtype: str
    # The codes and scales of each projection, where the checkpoint has them.
    published: Mapping[str, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)


class ExpertsTap:
    """`discard` and `commit` are as for the router's own tap."""

    def __init__(self, layer: torch.nn.Module, family: Family, request: ExpertRequest) -> None:
        self._activation = activation_of(layer, family, request.dtype)
        self._module = lookup(layer, family.experts)
        if self._module.down_proj.is_meta:
            raise cannot_store("the loaded model has offloaded them")
        self._factor = lookup(layer, family.later_factor)
        self._request = request
        self._pending: list[list[torch.Tensor]] = []  # For each call: its input, ids, weights and output.
        self._kept: list[list[torch.Tensor]] = []

    @contextmanager
    def attached(self, stop_after: bool, active: Callable[[], bool]) -> Iterator[None]:
        def after(_module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: torch.Tensor) -> None:
            if active():
                self._pending.append([copied_rows(part) for part in (*args, *kwargs.values(), output)])
                if stop_after:
                    raise StopForward

        with self._module.register_forward_hook(after, with_kwargs=True):
            yield

    def discard(self) -> None:
        self._pending = []

    def commit(self, keep: torch.Tensor) -> None:
        parts = [torch.cat(part) for part in zip(*self._pending, strict=True)]
        if len(parts) != 4 or any(len(part) != len(keep) for part in parts):
            raise cannot_store("they are not given each token once, with its ids and weights")
        self._kept.append([part[keep] for part in parts])
        self.discard()

    def recorded(self, states: torch.Tensor) -> Experts:
        x, ids, weights, output = (torch.cat(parts) for parts in zip(*self._kept, strict=True))
        self._kept = []
        if x.shape != states.shape or not torch.equal(x.to(states.dtype), states):
            raise cannot_store("their input is not the router's")

        tensors: dict[str, torch.Tensor] = {}
        changed: dict[str, torch.Tensor] = {}
        for name, own_name in PROJECTIONS.items():
            own = getattr(self._module, own_name).detach()
            stored, values = self._stored(name, self._turned(own).cpu())
            tensors |= stored
            if not torch.equal(values := self._turned(values).to(own), own):
                changed[own_name] = values.contiguous()
            if self._module.has_bias:
                tensors[f"{name}_bias"] = getattr(self._module, f"{own_name}_bias").detach().float().cpu()
        if changed:  # The output must belong to the experts that are stored.
            output = self._run_with(changed, x, ids, weights)
        is_published = not changed if self._request.dtype == "bf16" else bool(self._request.published)
        origin = "recorded" if is_published else "quantised"
        scaled = output if self._factor is None else output * self._factor
        return Experts(self._request.dtype, origin, self._activation, tensors, scaled)

    def _turned(self, matrices: torch.Tensor) -> torch.Tensor:
        """Between the module's form and [experts, outputs, inputs], in either direction."""
        return matrices.mT if self._module.is_transposed else matrices

    def _stored(self, name: str, matrices: torch.Tensor) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """A projection's datasets, and the values that they stand for."""
        if self._request.dtype == "bf16":
            rounded = matrices.bfloat16()
            return {name: rounded}, rounded
        codes, scales = self._request.published.get(name) or mxfp4.quantize(matrices)
        return {name: codes, f"{name}_scales": scales}, mxfp4.dequantize(codes, scales, torch.bfloat16)

    @torch.no_grad()
    def _run_with(self, matrices: dict[str, torch.Tensor], x: torch.Tensor, *choice: torch.Tensor) -> torch.Tensor:
        own, outputs = self._module.down_proj, []
        for start in range(0, len(x), _TOKENS_AT_ONCE):
            rows = slice(start, start + _TOKENS_AT_ONCE)
            arguments = (x[rows].to(own), *(part[rows].to(own.device) for part in choice))
            outputs.append(torch.func.functional_call(self._module, matrices, arguments).cpu())
        return torch.cat(outputs)
