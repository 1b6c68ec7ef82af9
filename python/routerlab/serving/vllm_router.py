"""Puts routerlab's logits and gate into a loaded vLLM model."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.custom_op import PluggableLayer
from vllm.model_executor.layers.fused_moe.router import base_router
from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear

import routerlab

from ..record.messages import say
from .blocks import Block, warn_by_cause, warn_loudly, weight_of

_BYPASSED = "VLLM BYPASSES ROUTERLAB'S ROUTER"
_TRIAL_TOKENS = 64


@PluggableLayer.register_oot(name="GateLinear")
class RouterlabGate(GateLinear):  # type: ignore[misc]
    """vLLM's own layer, until `is_ours` is set."""

    is_ours = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.loaded_weight = [getattr(self, "weight", None)]  # In a list, it is no second parameter.

    def forward(self, x: Tensor) -> Any:
        if not self.is_ours:
            return super().forward(x)
        logits = routerlab.logits(x, weight_of(self), bias=self.bias)
        return (logits, None) if self.return_bias else logits


class _OurChoice:
    """Stands in for a router's `_compute_routing`, so vLLM still captures ids and maps them to replicas."""

    def __init__(self, block: Block) -> None:
        self._block, self._rule = block, asdict(block.rule)
        self.logits_dtype: torch.dtype | None = None  # of the last call

    def __call__(self, _x: Tensor, logits: Tensor, _ids_dtype: Any, input_ids: Any = None) -> tuple[Tensor, Tensor]:
        self.logits_dtype = logits.dtype
        # Older releases mark no padding.
        is_padding = getattr(base_router, "get_moe_padding_mask", lambda _tokens: None)(len(logits))
        bias = self._block.selection_bias
        weights, ids = routerlab.gate(
            logits, self._block.top_k, selection_bias=bias, is_padding=is_padding, **self._rule
        )
        return weights, ids


def _routes_alike(block: Block, router: Any) -> bool:
    """Tries both on random logits, in case vLLM's settings do not mean what they seem to."""
    weight = weight_of(block.gate)
    seeded = torch.Generator().manual_seed(0)
    logits = torch.randn(_TRIAL_TOKENS, len(weight), generator=seeded, device="cpu").float().to(weight.device)
    x = weight.new_zeros(_TRIAL_TOKENS, weight.shape[1])
    theirs, ours = (
        torch.zeros_like(logits).scatter(1, ids.long(), weights.float())
        for weights, ids in (choose(x, logits.clone(), None) for choose in (router._compute_routing, _OurChoice(block)))
    )
    # A near-tie may fall either way.
    return int(torch.isclose(ours, theirs, rtol=0.02, atol=0).all(1).sum()) >= _TRIAL_TOKENS - 2


def _obstacle(block: Block, runner: Any) -> str | None:
    if runner.is_monolithic:
        return "Its back end routes inside its own kernel: choose another with --moe-backend."
    if not isinstance(block.gate, RouterlabGate) or block.gate.skip_bias_add:
        return f"Its logits come from a {type(block.gate).__name__}, and not from vLLM's plain GateLinear."
    return None if _routes_alike(block, runner.router) else "vLLM routes otherwise than its settings say."


class Replacement:
    """A layer gets both halves of our router, or is left as it is."""

    def __init__(self, blocks: dict[int, Block | str], runners: dict[int, Any]) -> None:
        self._unchecked: dict[int, _OurChoice] = {}
        left = {number: block for number, block in blocks.items() if isinstance(block, str)}
        for block in (block for block in blocks.values() if isinstance(block, Block)):
            if obstacle := _obstacle(block, runners[block.layer]):
                left[block.layer] = obstacle
                continue
            block.gate.is_ours = True
            runners[block.layer].router._compute_routing = self._unchecked[block.layer] = _OurChoice(block)
        say(f"routerlab: its router is in {len(self._unchecked)} of {len(blocks)} MoE layers")
        warn_by_cause(_BYPASSED, left)
        if not blocks:
            warn_loudly(_BYPASSED, (), "No MoE layer of this model was recognised.")

    def check_use(self) -> None:
        """After a pass. A model's own code can go round either half."""
        causes = {
            number: "The model computes or rounds the logits itself." if choice.logits_dtype else "It was never called."
            for number, choice in self._unchecked.items()
            if choice.logits_dtype != torch.float32
        }
        self._unchecked = {}
        warn_by_cause(_BYPASSED, causes)
