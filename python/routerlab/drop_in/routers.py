"""Finds a model's routers, and swaps their forward functions. Modules, parameters and hooks stay as they are."""

import functools
import re
from dataclasses import asdict, replace
from typing import Any

import torch

from ..errors import BadInput
from ..record.families import Family
from ..record.layers import choose_layers, lookup, moe_layers
from ..record.model_config import describe, find_family
from ..record.overrides import Overrides
from . import rehearsal, stand_in

_ORIGINALS = "_routerlab_originals"
_BLOCK_GATE = "route_tokens_to_experts"


def put_in(model: Any, logits_dtype: torch.dtype | None) -> list[str]:
    if not hasattr(getattr(model, "config", None), "model_type"):
        raise BadInput(f"replace_routers takes a transformers model, not a {type(model).__name__}")
    logits_dtype = logits_dtype or torch.float32
    if logits_dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise BadInput(f"logits_dtype is {logits_dtype!r}: it must be torch.float32, torch.bfloat16 or torch.float16")
    config = model.config.to_dict()
    if not describe(config, 0).known:
        raise BadInput(f"routerlab knows no router of a '{config['model_type']}' model: call routerlab.route yourself")
    family = find_family(config, Overrides())
    choose_layers(model, family, None, config["model_type"])  # It refuses a dense model.
    # A decoder has the routers of its encoder. A vision tower's are of other classes.
    kinds = {type(lookup(layer, family.router)) for layer in moe_layers(model, family).values()}
    names = [name for name, module in model.named_modules() if type(module) in kinds and _is_placed(name, family)]
    changes = [change for name in names for change in _changes(model, name, family, config, logits_dtype)]
    take_out(model)
    for module, attribute, function in changes:
        vars(module).setdefault(_ORIGINALS, {})[attribute] = vars(module).get(attribute)
        setattr(module, attribute, function)
    return names


def take_out(model: torch.nn.Module) -> None:
    for module in model.modules():
        for attribute, original in vars(module).pop(_ORIGINALS, {}).items():
            delattr(module, attribute)
            if original is not None:
                setattr(module, attribute, original)


def _is_placed(name: str, family: Family) -> bool:
    return name.split(".")[-1] == family.router.split(".")[-1]


def _changes(
    model: Any, name: str, family: Family, config: dict[str, Any], logits_dtype: torch.dtype
) -> list[tuple[Any, str, Any]]:
    module, block = model.get_submodule(name), model.get_submodule(name.rpartition(".")[0])

    def within_router(path: str | None) -> str | None:
        return path.removeprefix(f"{family.router}.") if path and path.startswith(f"{family.router}.") else None

    def of_block(path: str | None) -> Any:
        return lookup(block, path.rpartition(".")[2]) if path and not within_router(path) else None

    rule = replace(family.rule, scale=family.rule.scale / (of_block(family.later_factor) or 1))
    layer = int(re.findall(r"\.(\d+)\.", name)[0])
    plan = stand_in.Plan(
        name=name,
        rule=rule,
        options=asdict(rule),
        top_k=describe(config, layer).rule["top_k"],
        logits_dtype=logits_dtype,
        linear=family.linear,
        selection_bias=within_router(family.selection_bias),
        expert_scale=within_router(family.expert_scale),
        scale_tensor=within_router(family.scale_tensor),
        hash_table=within_router(family.hash_table),
    )
    plan = rehearsal.completed(module, plan, family.returns, of_block(family.selection_bias))
    # accelerate's own forward fetches offloaded weights, and then calls this one.
    attribute = "_old_forward" if hasattr(module, "_old_forward") else "forward"
    changes = [(module, attribute, functools.partial(stand_in.forward, module, plan))]
    if len(plan.results) > 1:
        return changes
    has_tensors = family.selection_bias or family.expert_scale or family.hash_table
    if has_tensors or not hasattr(block, _BLOCK_GATE):
        raise BadInput(f"{name} returns only logits, and its block chooses the experts: upgrade transformers")
    order = rehearsal.order_of_gate(module, plan, functools.partial(getattr(type(block), _BLOCK_GATE), block))
    return [*changes, (block, _BLOCK_GATE, functools.partial(stand_in.choose, module, plan, order))]
