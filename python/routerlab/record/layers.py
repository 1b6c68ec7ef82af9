"""Finds a model's layers and their routers, and checks a choice among them."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from .families import Family
from .messages import InputError

LAYER_LISTS = ("layers", "block", "blocks", "h")


def lookup(layer: torch.nn.Module, path: str | None) -> Any:
    """The module or tensor at a dotted path, or None where this layer lacks it."""
    found: Any = layer if path else None
    for name in (path or "").split("."):
        found = getattr(found, name, None)
    return found


def moe_layer_paths(model: torch.nn.Module, family: Family) -> dict[int, str]:
    """The layers that have a router, by number. Of two stacks, such as an encoder and a decoder, the first."""
    paths: dict[int, str] = {}
    stack = None
    for path, module in model.named_modules():
        match = re.fullmatch(rf"((?:.*\.)?(?:{'|'.join(LAYER_LISTS)}))\.(\d+)", path)
        if match and stack in (None, match[1]) and isinstance(lookup(module, family.router), torch.nn.Module):
            stack = match[1]
            paths[int(match[2])] = path
    return paths


def stack_path(model: torch.nn.Module, family: Family) -> str:
    """Where the list of those layers is."""
    return next(iter(moe_layer_paths(model, family).values())).rpartition(".")[0]


def moe_layers(model: torch.nn.Module, family: Family) -> dict[int, torch.nn.Module]:
    return {number: model.get_submodule(path) for number, path in moe_layer_paths(model, family).items()}


def _ranges(numbers: Sequence[int]) -> str:
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def _no_router(model: torch.nn.Module, family: Family, name: str) -> InputError:
    if family.known:
        return InputError(f"{name} has only dense layers; give --model a mixture-of-experts model")
    pattern = re.compile(r".*?\.\d+\.(.*(?:gate|router))")
    likely = sorted({match[1] for path, _ in model.named_modules() if (match := pattern.fullmatch(path))})
    hint = f", such as {' or '.join(likely)}" if likely else ""
    return InputError(
        f"no layer of {name} has a module '{family.router}'; give --router-module a path in a layer{hint}"
    )


def choose_layers(model: Any, family: Family, wanted: Sequence[int] | None, name: str) -> list[int]:
    """The wanted layers, or all MoE layers for None, once each is known to have a router that can be recorded."""
    layers = moe_layers(model, family)
    if not layers:
        raise _no_router(model, family, name)
    chosen = sorted(layers if wanted is None else set(wanted))
    for number in chosen:
        if number not in layers:
            exists = 0 <= number < len(model.get_submodule(stack_path(model, family)))
            cause = f"layer {number} of {name} is dense" if exists else f"{name} has no layer {number}"
            raise InputError(f"{cause}; give --layers some of its MoE layers: {_ranges(sorted(layers))}")
        for path in family.required_tensors:
            if not isinstance(lookup(layers[number], path), torch.Tensor):
                raise InputError(f"layer {number} of {name} has no tensor '{path}'; give its path within the layer")
    return chosen
