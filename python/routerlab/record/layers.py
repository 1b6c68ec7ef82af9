"""Finds a model's decoder layers, and keeps the later ones from being loaded."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .families import Family
from .messages import InputError


def lookup(layer: torch.nn.Module, path: str | None) -> Any:
    """The module or tensor at a dotted path, or None where this layer lacks it."""
    found: Any = layer if path else None
    for name in (path or "").split("."):
        found = getattr(found, name, None)
    return found


def moe_layers(model: torch.nn.Module, family: Family) -> dict[int, torch.nn.Module]:
    """The decoder layers that have a router, by number."""
    return {
        int(match[1]): module
        for name, module in model.named_modules()
        if (match := re.search(r"(?:^|\.)layers\.(\d+)$", name)) and lookup(module, family.router) is not None
    }


def _ranges(numbers: Sequence[int]) -> str:
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def check_layers(wanted: Sequence[int], moe: Sequence[int], count: int, model: str) -> None:
    if not moe:
        raise InputError(f"{model} has only dense layers; give --model a mixture-of-experts model")
    for layer in wanted:
        if layer not in moe:
            cause = f"layer {layer} of {model} is dense" if layer < count else f"{model} has no layer {layer}"
            raise InputError(f"{cause}; give --layers some of its MoE layers: {_ranges(moe)}")


@contextmanager
def only_first_layers(keep: int, count: int) -> Iterator[None]:
    """Models built inside get the first `keep` of their `count` layers, so the others' weights are never read.

    Lowering num_hidden_layers would not do: some families derive a layer's type or a table's width from it.
    """

    def shorten(_parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> torch.nn.Module | None:
        if name == "layers" and isinstance(child, torch.nn.ModuleList) and len(child) == count:
            return child[:keep]
        return None

    # torch documents that a hook may return a replacement, but annotates it as returning None.
    register: Any = torch.nn.modules.module.register_module_module_registration_hook
    with register(shorten):
        yield
