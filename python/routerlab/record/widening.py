"""Lets a router keep an fp32 weight in a model of 16 bits, as engines do."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .families import Family
from .layers import lookup


class _WideLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.nn.functional.linear:
            args = (args[0].to(args[1].dtype), *args[1:])
        return func(*args, **(kwargs or {}))


def widen_router(layer: torch.nn.Module, family: Family, dtype: torch.dtype) -> None:
    """The router's linear layer computes in its weight's type from now on. `dtype` is the model's."""
    router = lookup(layer, family.router)
    forward = router.forward

    def widened(*args: Any, **kwargs: Any) -> Any:
        with _WideLinear():
            return forward(*args, **kwargs)

    def narrow(_experts: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        return tuple(tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in args)

    router.forward = widened
    # These routers hand on the type of their logits, and their experts take only the model's.
    if family.scores_in_logits_type or family.returns == "dense":
        lookup(layer, family.experts).register_forward_pre_hook(narrow)
