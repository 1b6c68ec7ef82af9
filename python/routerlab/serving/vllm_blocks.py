"""Finds the MoE blocks of a loaded vLLM model, and reads their rules."""

from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

from ..record.rule import SCORINGS
from .blocks import Block, engine_rule, find_gate, weight_of

# The routers whose settings say all that they do.
_PLAIN_ROUTERS = ("CPURouter", "FusedTopKBiasRouter", "FusedTopKRouter", "GroupedTopKRouter")


def _obstacle(runner: Any, gate: Any) -> str | None:
    router, experts = runner.router, runner.routed_experts
    if gate is None or not (gate.weight.numel() or hasattr(gate, "loaded_weight")):
        return "Its block has no linear layer named gate or router."
    if weight_of(gate).dtype not in (torch.bfloat16, torch.float16, torch.float32):
        return "Its gate is quantised."
    if type(router).__name__ not in _PLAIN_ROUTERS or experts.custom_routing_function is not None:
        return f"The model routes with code of its own, in {type(router).__name__}."
    has_tables = any(getattr(router, name, None) is not None for name in ("_hash_indices_table", "bias_vl"))
    if has_tables or experts.scoring_func not in SCORINGS:
        return "Its rule needs the token ids, or has an unknown scoring."
    if getattr(router, "num_fused_shared_experts", 0) or runner._fse_fuse_gate:
        return "Its shared experts are fused into its routing."
    return None


def find_blocks(model: torch.nn.Module) -> tuple[dict[int, Block | str], dict[int, Any]]:
    """By layer: the block, or why it cannot be used; and vLLM's runner."""
    blocks: dict[int, Block | str] = {}
    runners = {}
    for parent in model.modules():
        for runner in (child for child in parent.children() if isinstance(child, MoERunner)):
            number, experts = runner.layer_id, runner.routed_experts
            gate = find_gate(parent) if runner.gate is None else runner.gate
            groups = (experts.num_expert_group, experts.topk_group) if experts.use_grouped_topk else None
            bias = experts.e_score_correction_bias
            rule = engine_rule(experts.scoring_func, experts.renormalize, experts.routed_scaling_factor, groups, bias)
            block = Block(number, gate, experts.top_k, rule, bias, runner.routed_scaling_factor)
            is_second = number in blocks
            blocks[number] = "It has several MoE blocks." if is_second else _obstacle(runner, gate) or block
            runners[number] = runner
    return blocks, runners
