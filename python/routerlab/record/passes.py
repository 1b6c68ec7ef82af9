"""Follows the forward passes that a user's own code makes, and tells their tokens from their padding."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .experts import ExpertRequest
from .families import Family
from .layers import moe_layer_paths
from .messages import InputError
from .recording import Recording
from .tap import Tap


def _default_pad_token(model: Any) -> int | None:
    """What generate() pads with: the padding token, or else the first end-of-text token."""
    for name in ("pad_token_id", "eos_token_id"):
        for config in (getattr(model, "generation_config", None), model.config.get_text_config()):
            value = getattr(config, name, None)
            if value is not None and value != []:
                return int(value[0] if isinstance(value, list) else value)
    return None


def _real_tokens(shape: torch.Size, ids: torch.Tensor | None, mask: Any, pad_token: int | None) -> torch.Tensor:
    batch, length = shape
    if mask is None:
        real = torch.ones(shape, dtype=torch.bool)
    elif isinstance(mask, torch.Tensor) and mask.ndim == 2 and len(mask) == batch and mask.shape[1] >= length:
        real = mask[:, -length:].cpu() != 0  # The mask also covers the tokens in the cache.
    else:
        raise InputError(
            "cannot tell padding from this attention mask; give the model a [batch, sequence] mask, "
            "and generate with the default cache"
        )
    # generate() feeds padding to the finished rows of a batch, one token a step, and does not mask it.
    if ids is not None and pad_token is not None and batch > 1 and (mask is None or length == 1):
        real &= ids != pad_token
    return real.flatten()


class Passes:
    def __init__(
        self,
        model: Any,
        family: Family,
        layers: Sequence[int],
        limit: int | None,
        pad_token: int | None,
        experts: ExpertRequest | None,
    ) -> None:
        paths = moe_layer_paths(model, family)
        self._taps = {number: Tap(model.get_submodule(paths[number]), family, experts) for number in layers}
        # The user may call the model, or any module of it that holds the layers.
        parts = paths[layers[0]].split(".")[:-2]
        self._entries = [model.get_submodule(".".join(parts[:depth])) for depth in range(len(parts) + 1)]
        if family.encoder_class:
            self._entries = self._entries[-1:]  # The whole model also runs its decoder alone.
        self._limit = limit
        self._pad_token = _default_pad_token(model) if pad_token is None else pad_token
        self._entered: torch.nn.Module | None = None
        self._keep = torch.empty(0, dtype=torch.bool)
        self._ids: torch.Tensor | None = None
        self._kept_ids: list[torch.Tensor] = []
        self.tokens = 0

    @contextmanager
    def watched(self) -> Iterator[None]:
        with ExitStack() as stack:
            for tap in self._taps.values():
                # Gradient checkpointing runs layers again, outside any pass.
                stack.enter_context(tap.attached(stop_after=False, active=lambda: self._entered is not None))
            for module in self._entries:
                stack.enter_context(module.register_forward_pre_hook(self._begin, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(self._end, always_call=True))
            yield

    def recordings(self) -> dict[int, Recording]:
        if self.tokens == 0:
            raise InputError("no tokens were recorded; run the model inside the block, without torch.compile")
        complete = sum(map(len, self._kept_ids)) == self.tokens
        token_ids = torch.cat(self._kept_ids) if complete else None
        return {number: tap.recording(token_ids) for number, tap in self._taps.items()}

    def _begin(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._entered is not None or self.tokens == self._limit:
            return
        arguments = dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | kwargs
        ids, embeddings = arguments.get("input_ids"), arguments.get("inputs_embeds")
        if ids is None and embeddings is None:
            return
        self._ids = None if ids is None else ids.to("cpu", copy=True)
        shape = arguments["input_ids" if ids is not None else "inputs_embeds"].shape[:2]
        self._keep = _real_tokens(shape, self._ids, arguments.get("attention_mask"), self._pad_token)
        if self._limit is not None:
            self._keep &= self._keep.cumsum(0) <= self._limit - self.tokens
        for tap in self._taps.values():
            tap.discard()
        self._entered = module

    def _end(self, module: torch.nn.Module, _args: Any, output: Any) -> None:
        if module is not self._entered:
            return
        self._entered = None
        if output is None:  # The pass raised, and the user may go on to the next.
            return
        for tap in self._taps.values():
            tap.commit(self._keep)
        self.tokens += int(self._keep.sum())
        if self._ids is not None:
            self._kept_ids.append(self._ids.flatten()[self._keep])
