"""Observes one layer's router while the model runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .families import Family
from .layers import lookup
from .messages import MachineError
from .recording import Recording, Router


class StopForward(Exception):
    """Unwinds the forward pass once the last wanted router has run."""


class _Operations(TorchFunctionMode):
    """Notes the linear layers and top-k calls inside a router.

    What a router returns differs by family and release, and may be widened after rounding (Granite) or lack the
    logits (Gemma 4). The linear call shows its true operands, and the type that it computed in.
    """

    def __init__(self) -> None:
        super().__init__()
        self.linears: list[tuple[tuple[torch.Tensor, ...], torch.Tensor]] = []
        self.choices: list[torch.Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.nn.functional.linear:
            self.linears.append(((*args, *(kwargs or {}).values()), result))
        elif func in (torch.topk, torch.Tensor.topk):
            self.choices.append(result.indices)
        return result


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    # A copy, because the model may go on to change its tensors in place.
    return tensor.detach().reshape(-1, tensor.shape[-1]).to("cpu", copy=True)


def _narrow_if_exact(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Undoes a widening such as DeepSeek's x.float(): an engine hands its kernel the narrow values."""
    narrow = tensor.to(dtype)
    return narrow if dtype.itemsize < tensor.dtype.itemsize and torch.equal(narrow.to(tensor.dtype), tensor) else tensor


class Tap:
    def __init__(self, layer: torch.nn.Module, family: Family) -> None:
        self._layer = layer
        self._family = family
        self._module = lookup(layer, family.router)
        self._router: Router | None = None
        self._calls: list[tuple[torch.Tensor, ...]] = []

    @contextmanager
    def attached(self, stop_after: bool) -> Iterator[None]:
        forward = self._module.forward

        def observed(states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            with _Operations() as operations:
                result = forward(states, *args, **kwargs)
            self._keep(states.dtype, operations, result)
            if stop_after:
                raise StopForward
            return result

        self._module.forward = observed
        try:
            yield
        finally:
            self._module.forward = forward

    def recording(self, token_ids: torch.Tensor) -> Recording:
        if self._router is None or sum(len(call[0]) for call in self._calls) != len(token_ids):
            raise self._unfamiliar("did not see each token once")
        states, logits, ids, weights = (torch.cat(parts) for parts in zip(*self._calls, strict=True))
        scores_dtype = logits.dtype if self._family.scores_in_logits_type else torch.float32
        return Recording(self._router, token_ids, states, logits, ids, weights, scores_dtype)

    def _keep(self, dtype: torch.dtype, operations: _Operations, result: tuple[torch.Tensor, ...]) -> None:
        if len(operations.linears) != 1:
            raise self._unfamiliar("is not built on one linear layer")
        (states, *parameters), logits = operations.linears[0]
        if self._family.dense_weights:
            ids = operations.choices[-1]
            weights = result[0].gather(-1, ids)
        else:
            # Releases disagree on whether the ids come first or last; the weights are always between.
            ids = result[2] if result[0].is_floating_point() else result[0]
            weights = result[1]
        if ids.is_floating_point() or ids.shape != weights.shape:
            raise self._unfamiliar("does not return ids and weights")
        self._calls.append((_narrow_if_exact(_rows(states), dtype), _rows(logits), _rows(ids), _rows(weights)))
        if self._router is None:
            self._router = self._read_router(dtype, *parameters)

    def _read_router(self, dtype: torch.dtype, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Router:
        def read(tensor: torch.Tensor | None) -> torch.Tensor | None:
            return None if tensor is None else tensor.detach().cpu()

        return Router(
            rule=self._family.rule(self._module),
            weight=_narrow_if_exact(_rows(weight), dtype),
            bias=read(bias),
            selection_bias=read(lookup(self._layer, self._family.selection_bias)),
            expert_scale=read(lookup(self._layer, self._family.expert_scale)),
            hash_table=read(lookup(self._layer, self._family.hash_table)),
        )

    def _unfamiliar(self, how: str) -> MachineError:
        return MachineError(
            f"{type(self._module).__name__} {how} in this release of transformers; install one from 5.17 to 5.27"
        )
