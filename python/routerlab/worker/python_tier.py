"""A Python function as a router's tier: what the worker's callbacks do."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import torch

from ..router import Case, Router
from ..tier import Declaration
from . import abi, gate_forms, outputs, tensors
from .poison import Poisoner
from .signature import Signature
from .streams import on_stream


class PythonTier:
    def __init__(
        self,
        function: Callable[..., Any],
        declaration: Declaration,
        signature: Signature,
        device: torch.device,
        poisoner: Poisoner,
    ) -> None:
        self._function = function
        self.declaration = declaration
        self.signature = signature
        self._device = device
        self._poisoner = poisoner
        self._routers: dict[int, Router] = {}
        self._state_numbers = itertools.count(1)
        self._last_outputs: list[torch.Tensor] = []

    def declines(self, router: abi.ExtendedRouter, batch: abi.Batch) -> str | None:
        source = self._input_of(batch)
        return self.declaration.refusal(
            batch.tokens,
            lambda: Case(
                tokens=batch.tokens,
                router=tensors.router(router, torch.device("meta")),
                input_dtype=tensors.DTYPES[source.dtype],
                logits_dtype=tensors.DTYPES[batch.logits.dtype],
                row_stride=source.stride,
            ),
        )

    def prepare(self, source: abi.ExtendedRouter, stream: int | None) -> int:
        with on_stream(self._device, stream):
            router = tensors.router(source, self._device)
            if self.declaration.prepare is not None:
                router.prepared = self.declaration.prepare(router)
        state = next(self._state_numbers)
        self._routers[state] = router
        return state

    def release(self, state: int) -> None:
        self._routers.pop(state, None)

    def warm_up(self, state: int, stream: int | None) -> None:
        if callable(self.declaration.warm_up):
            with on_stream(self._device, stream):
                self.declaration.warm_up(self._routers[state])

    def launch(self, state: int, batch: abi.Batch) -> None:
        router = self._routers[state]
        with on_stream(self._device, batch.stream):
            source = tensors.matrix(self._input_of(batch), self._device)
            self._call(source, router, batch, self._keywords(batch, router.top_k))

    def differentiate(self, state: int, batch: abi.Batch, gradients: abi.Gradients) -> None:
        """A gradient that autograd does not reach is zero, as it is to an optimizer."""
        router, device, is_gate = self._routers[state], self._device, self.signature.stage == "gate"
        with on_stream(device, batch.stream), torch.enable_grad():
            given = {"input": tensors.matrix(self._input_of(batch), device)}
            given |= {} if is_gate else {name: getattr(router, name) for name in ("weight", "bias")}
            leaves = {name: one.detach().requires_grad_() for name, one in given.items() if one is not None}
            router = dataclasses.replace(router, weight=leaves.get("weight", router.weight), bias=leaves.get("bias"))
            if self.declaration.prepare is not None:
                router.prepared = self.declaration.prepare(router)
            keywords = self._keywords(batch, router.top_k)
            if "out" in keywords:
                keywords["out"] = outputs.detached(keywords["out"])
            self._call(leaves["input"], router, batch, keywords)

            results = [(self._last_outputs[0], gradients.of_logits)] if batch.logits.data and not is_gate else []
            results += [(self._last_outputs[-2], gradients.of_weights)] if batch.ids.data else []
            terms = [(one * tensors.matrix(factors, device)).sum() for one, factors in results if one.requires_grad]
            if terms:
                self._poisoner.call(True, torch.autograd.backward, terms, inputs=list(leaves.values()))
            for name, leaf in leaves.items():
                target = tensors.matrix(getattr(gradients, f"of_{name}"), device)
                target.zero_() if leaf.grad is None else target.copy_(leaf.grad.reshape(target.shape))

    def _call(self, source: torch.Tensor, router: Router, batch: abi.Batch, keywords: dict[str, Any]) -> None:
        device, stage = self._device, self.signature.stage
        poisoned = batch.verifying == 1 and "out" not in keywords
        result = self._poisoner.call(poisoned, self._function, source, router, **keywords)
        if result is None:
            result = keywords.get("out")
        if self.declaration.packed:
            result = outputs.unpack(result, stage, batch, device)
        self._last_outputs = outputs.hand_over(
            result, stage, batch, router.experts, router.top_k, self.declaration.shared_slots, device
        )
        if (count := keywords.get("valid_tokens")) is not None and batch.ids.data:
            self._last_outputs.append(outputs.drop_inner_padding(batch, count, device))

    def _input_of(self, batch: abi.Batch) -> abi.Matrix:
        source: abi.Matrix = batch.logits if self.signature.stage == "gate" else batch.hidden
        return source

    def _keywords(self, batch: abi.Batch, top_k: int) -> dict[str, Any]:
        keywords, takes = dict(self.signature.parameters), self.signature.takes
        if "out" in takes:
            keywords["out"] = outputs.buffers(self.signature.stage, batch, self._device)
        if "token_ids" in takes:
            keywords["token_ids"] = tensors.vector(batch.token_ids, torch.int32, batch.tokens, self._device)
        if "given_ids" in takes:
            keywords["given_ids"] = tensors.table(batch.given_ids, batch.tokens, top_k, self._device)
        if "is_padding" in takes:
            keywords["is_padding"] = tensors.vector(batch.is_padding, torch.bool, batch.tokens, self._device)
        if "valid_tokens" in takes:  # counting would be timed, so a timing has no padding
            mask = tensors.vector(batch.is_padding, torch.bool, batch.tokens, self._device)
            keywords["valid_tokens"] = gate_forms.count_of_valid(mask) if mask is not None and batch.verifying else None
        return keywords
