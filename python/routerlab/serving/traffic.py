"""Records routers from a server's passes, within a cap on memory. It knows no engine."""

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..record.messages import RecordError, say
from ..record.outputs import plan_outputs
from ..record.recording import Recording, Router, narrow_if_exact
from ..record.saving import save_recordings
from .blocks import Block, warn_by_cause, warn_loudly, weight_of
from .settings import RecordSettings

NOT_RECORDED = "NOTHING IS RECORDED"
_SECONDS_BETWEEN_WRITES = 5.0


class _Layer:
    """A pass is copied in after the rows that are kept, and counts once it has ended."""

    def __init__(self, block: Block, path: Path, most_tokens: int, most_bytes: int) -> None:
        self.block, self.path = block, path
        self._limits = most_tokens, most_bytes
        self._router: list[Any] = []  # as it was at the first token
        self._rows: list[Tensor] = []  # hidden states, logits, ids and weights
        self.tokens = self.written = 0
        self.is_open = self.has_choice = True
        self.in_pass = 0  # the rows that the gate was given, kept or not
        self.pass_has_choice = False

    def see_logits(self, x: Tensor, logits: Tensor) -> None:
        if not self._rows:
            columns = (x.shape[1], logits.shape[1], self.block.top_k, self.block.top_k)
            types = list(zip(columns, (x.dtype, logits.dtype, torch.int32, torch.float32), strict=True))
            fitting = self._limits[1] // sum(count * dtype.itemsize for count, dtype in types)
            capacity = min(self._limits[0], max(fitting, 1))
            self._rows = [torch.empty(capacity, count, dtype=dtype, device="cpu") for count, dtype in types]
        self.in_pass, self.pass_has_choice = len(x), False
        self._copy_in(self._rows[:2], x, logits)

    def see_choice(self, ids: Tensor, weights: Tensor) -> None:
        # Data parallelism can gather other ranks' rows between the logits and the choice.
        if len(ids) == self.in_pass > 0:
            self.pass_has_choice = True
            self._copy_in(self._rows[2:], ids, weights)

    def _copy_in(self, targets: list[Tensor], *parts: Tensor) -> None:
        for rows, part in zip(targets, parts, strict=True):
            free = rows[self.tokens :][: len(part)]
            free.copy_(part.detach()[: len(free)])

    def has_its_router(self) -> bool:
        """A trainer may update a server's weights."""
        tensors = (weight_of(self.block.gate), getattr(self.block.gate, "bias", None), self.block.selection_bias)
        now = [None if one is None else one.detach().to("cpu", copy=True) for one in tensors]
        self._router = self._router or now
        return all(new is None or torch.equal(old, new) for old, new in zip(self._router, now, strict=True))

    def keep_pass(self, is_padding: Tensor | None) -> None:
        new = [rows[self.tokens :][: self.in_pass] for rows in self._rows]
        is_real = new[1].isfinite().all(1)
        if self.pass_has_choice:
            is_real &= (new[2] >= 0).all(1)
        if is_padding is not None and len(is_padding) == self.in_pass:
            is_real &= ~is_padding[: len(is_real)].cpu()
        if not is_real.all():
            self._copy_in(self._rows, *(rows[is_real] for rows in new))
        self.has_choice &= self.pass_has_choice  # A fixture has it for every token or for none.
        self.tokens += int(is_real.sum())
        self.is_open = self.tokens < len(self._rows[0])

    def recording(self) -> Recording:
        self.written = self.tokens
        x, logits, ids, weights = (rows[: self.written] for rows in self._rows)
        # Values that the model's type holds were rounded to it. A top-k may also score in the type that it is given.
        block, weights = self.block, narrow_if_exact(weights, x.dtype)
        dtype = min(logits.dtype, weights.dtype, key=lambda one: one.itemsize)
        logits = narrow_if_exact(logits, x.dtype)
        if block.later_scale != 1:
            weights = weights.float() * block.later_scale
        ids_seen, weights_seen = (ids, weights) if self.has_choice else (None, None)
        weight, bias, selection_bias = self._router
        rule = replace(block.rule, scale=block.rule.scale * block.later_scale)
        router = Router(rule, weight, bias, selection_bias, None, None)
        return Recording(router, block.top_k, None, x, logits, ids_seen, weights_seen, dtype, dtype, None, None)


class TrafficRecorder:
    """An engine's plug-in calls `begin_pass` and `end_pass` round real traffic, and `see_choice` between them."""

    def __init__(
        self, found: Mapping[int, Block | str], settings: RecordSettings, provenance: Mapping[str, str]
    ) -> None:
        """`found` has each MoE layer of this process, or the reason why it cannot be recorded."""
        wanted = sorted(found) if settings.layers is None else settings.layers
        absent = "This process has no such MoE layer." if found else "No MoE layer of this model was recognised."
        entries = {number: found.get(number, absent) for number in wanted}
        warn_by_cause(NOT_RECORDED, {number: why for number, why in entries.items() if isinstance(why, str)})
        if not wanted:
            warn_loudly(NOT_RECORDED, (), absent)
        self.blocks = [block for block in entries.values() if isinstance(block, Block)]
        paths = plan_outputs(settings.output, wanted, settings.layers is None, None)
        limits = settings.tokens, (settings.mib << 20) // max(len(self.blocks), 1)
        self._layers = {block.layer: _Layer(block, paths[block.layer].absolute(), *limits) for block in self.blocks}
        self._settings, self._provenance = settings, provenance
        self._in_pass = False
        self._warned: set[str] = set()
        self._timer: threading.Timer | None = None
        self._writing = threading.Lock()
        for layer in self._layers.values():
            layer.block.gate.register_forward_hook(functools.partial(self._see_logits, layer))

    def begin_pass(self) -> None:
        self._in_pass = True
        for layer in self._layers.values():
            layer.in_pass = 0

    def _see_logits(self, layer: _Layer, _gate: Any, inputs: Sequence[Tensor], output: Any) -> None:
        if self._in_pass and layer.is_open and inputs:
            logits = output[0] if isinstance(output, tuple) else output
            layer.see_logits(inputs[0].flatten(0, -2), logits.flatten(0, -2))

    def see_choice(self, number: int, ids: Tensor, weights: Tensor) -> None:
        if self._in_pass:
            self._layers[number].see_choice(ids, weights)

    def end_pass(self, advice: str, is_padding: Tensor | None = None) -> None:
        """`advice` is for a pass that had tokens, and ran no gate."""
        self._in_pass = False
        waiting = [layer for layer in self._layers.values() if layer.is_open]
        self._warn_once("A PASS BYPASSED THE GATE", [layer for layer in waiting if not layer.in_pass], advice)
        seen = [layer for layer in waiting if layer.in_pass]
        self._warn_once(
            "THE BACK END BYPASSES THE ENGINE'S TOP-K",
            [layer for layer in seen if not layer.pass_has_choice],
            "Hidden states and logits are recorded, but not the choice of experts, so the rule cannot be checked.",
        )
        changed = [layer for layer in seen if not layer.has_its_router()]
        self._warn_once("THE ROUTER HAS CHANGED", changed, "A fixture has one router, so the recording ends here.")
        for layer in seen:
            if layer in changed:
                layer.is_open = False
            else:
                layer.keep_pass(is_padding)
        if seen:
            self._plan_write()

    def _warn_once(self, what: str, layers: list[_Layer], why: str) -> None:
        if layers and what not in self._warned:
            self._warned.add(what)
            warn_loudly(what, (layer.block.layer for layer in layers), why)

    def _plan_write(self) -> None:
        """On a thread, so that requests do not wait. A server is often killed, so it does not wait for the end."""
        is_done = not any(layer.is_open for layer in self._layers.values())
        if is_done:
            tokens, settings = max(layer.tokens for layer in self._layers.values()), self._settings
            say(f"routerlab: the recording has ended at {tokens} tokens, of {settings.tokens} in {settings.mib} MiB")
            self._cancel_timer()
        if not self._timer:
            self._timer = timer = threading.Timer(0 if is_done else _SECONDS_BETWEEN_WRITES, self.write)
            timer.daemon = False  # Python waits for it at exit.
            timer.start()

    def _cancel_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()

    def write(self) -> None:
        """The layers that have new tokens."""
        self._cancel_timer()
        with self._writing:
            for number, layer in self._layers.items():
                if layer.tokens == layer.written:
                    continue
                try:
                    save_recordings({number: layer.recording()}, {number: layer.path}, self._provenance, False, False)
                except RecordError as error:
                    warn_loudly("THE FIXTURE WAS NOT WRITTEN", [number], str(error))
