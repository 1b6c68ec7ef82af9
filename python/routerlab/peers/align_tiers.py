"""The engines' kernels for the block-aligned tables, each with buffers of the length that its engine gives it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..errors import Unavailable
from ..stage import StageCase
from ..tier import tier
from . import vllm_files
from .limits import unless
from .packages import import_kernels, version_of

Tables = dict[str, Tensor]

BLOCK_TABLES = ("sorted_token_ids", "expert_ids", "num_tokens_post_pad")
_VLLM_MOST_EXPERTS = 992  # rounded up to whole warps, they must be fewer than a block's 1,024 threads
_OGS_BLOCK_SIZES = (16, 32, 64, 128)


def _block_tables(out: Tables, pairs: int, buckets: int, block_size: int, multiple: int = 1) -> Tables:
    places = -(-(pairs + min(pairs, buckets) * (block_size - 1)) // multiple) * multiple
    lengths = (places, -(-places // block_size), 1)
    return {name: out[name][:length] for name, length in zip(BLOCK_TABLES, lengths, strict=True)}


def _local_ids(ids: Tensor, expert_map: Tensor | None) -> Tensor:
    """For the kernels that take no map. The entry that is added is the one that an id of -1 finds."""
    return ids if expert_map is None else torch.nn.functional.pad(expert_map, (0, 1), value=-1)[ids]


def vllm_declines(case: StageCase) -> str | None:
    return unless(case.experts <= _VLLM_MOST_EXPERTS, f"it takes up to {_VLLM_MOST_EXPERTS} experts")


def vllm() -> Callable[..., Any]:
    operator = vllm_files.operator("moe_align_block_size")

    @tier(stage="align", device="cuda", min_tokens=1, declines=vllm_declines, versions=vllm_files.versions())
    def launch(
        ids: Tensor,
        expert_map: Tensor | None,
        experts: int,
        block_size: int,
        out: Tables,
        ignore_invalid_experts: bool = True,
    ) -> Tables:
        tables = _block_tables(out, ids.numel(), experts, block_size)
        operator(ids, experts, block_size, *tables.values(), expert_map if ignore_invalid_experts else None)
        if expert_map is not None and not ignore_invalid_experts:
            tables["expert_ids"].copy_(expert_map[tables["expert_ids"]])
        return tables

    return launch


def sglang() -> Callable[..., Any]:
    general, pairwise, single = (
        import_kernels(f"sglang.kernels.ops.moe.moe_align{suffix}", "sglang", (8, 0))
        for suffix in ("", "_small_numel", "_single_token")
    )

    @tier(stage="align", device="cuda", min_tokens=1, versions={"sglang": version_of("sglang")})
    def launch(
        ids: Tensor, expert_map: Tensor | None, local_experts: int, block_size: int, has_repeats: bool, out: Tables
    ) -> Tables:
        if len(ids) == 1 and expert_map is None and not has_repeats:  # as before its Marlin
            return dict(zip(BLOCK_TABLES, single.moe_align_single_token(ids, block_size), strict=True))
        ids, pairs, buckets = _local_ids(ids, expert_map), ids.numel(), local_experts + 1
        tables = _block_tables(out, pairs, buckets, block_size, multiple=4)
        threads = general.select_single_cta_threads(
            pairs, buckets, sorted_ids_to_pad=len(tables["sorted_token_ids"]), pairwise_available=True
        )
        if threads is None and pairs <= pairwise.SMALL_NUMEL_LIMIT:
            pairwise.moe_align_small_numel(ids, buckets, block_size, *tables.values())
        else:  # it picks between one block and two kernels by itself
            general.moe_align_block_size(ids, buckets, block_size, *tables.values(), ids.new_empty(buckets + 1), True)
        return tables

    return launch


def ogs_caller() -> ModuleType:
    """Importing it also lets triton_kernels sort for a k that is no power of two."""
    caller = vllm_files.import_file(f"{vllm_files.FUSED_MOE}.experts.gpt_oss_triton_kernels_moe")
    if caller.triton_kernels_version != "3.5.1":
        raise Unavailable(f"triton_kernels {caller.triton_kernels_version} has other tables: use the one in vLLM")
    return caller


def _padded_tables(routing: Any, block_size: int) -> Tables:
    return {name: getattr(routing.expt_data, name)[block_size] for name in ("token_offs_pad", "block_pid_map")}


@functools.cache
def _any_weights(tokens: int, top_k: int) -> Tensor:
    """Sorted for a table that nothing reads. One for each batch size keeps its making out of timings."""
    return torch.ones(tokens, top_k, dtype=torch.bfloat16, device="cuda")


def _needs_ogs_shape(case: StageCase) -> str | None:
    return unless(case.block_size in _OGS_BLOCK_SIZES, "it makes tables for blocks of 16, 32, 64 and 128") or unless(
        case.local_experts > 0, "it needs an expert on each rank"
    )


def ogs_declines(case: StageCase) -> str | None:
    return _needs_ogs_shape(case) or unless(not case.has_repeats, "its bit matrix needs a token's ids to be distinct")


def ogs() -> Callable[..., Any]:
    caller = ogs_caller()

    @tier(stage="align", device="cuda", min_tokens=1, declines=ogs_declines, versions=vllm_files.versions())
    def launch(ids: Tensor, expert_map: Tensor | None, local_experts: int, block_size: int) -> Tables:
        routing, _, _ = caller.make_routing_data(_local_ids(ids, expert_map), _any_weights(*ids.shape), local_experts)
        return _padded_tables(routing, block_size)

    return launch


def ogs_with_gate_declines(case: StageCase) -> str | None:
    has_bias = case.tensors.get("selection_bias") is not None
    is_plain = case.scoring == "softmax" and case.renormalize and case.scale == 1 and case.top_groups >= case.groups
    return (
        unless(is_plain and not has_bias and not case.has_options, "it computes a softmax of the top k, and no more")
        or unless(case.top_k > 1 and case.top_k.bit_count() == 1, "it needs k to be 2, 4, 8, 16 or 32")
        or _needs_ogs_shape(case)
    )


def ogs_with_gate() -> Callable[..., Any]:
    caller = ogs_caller()
    top, sorting = (vllm_files.import_file(f"triton_kernels.{name}") for name in ("topk", "routing"))

    # These are the two halves of its `routing`, which does not return the ids. vLLM maps them in between.
    @tier(
        stage="gate-align", device="cuda", min_tokens=1, declines=ogs_with_gate_declines, versions=vllm_files.versions()
    )
    def launch(logits: Tensor, expert_map: Tensor | None, local_experts: int, top_k: int, block_size: int) -> Tables:
        weights, ids, bitmatrix = top.topk(logits, top_k, apply_softmax=True)
        if expert_map is None:
            routing, _, _ = sorting.routing_from_bitmatrix(bitmatrix, weights, ids, local_experts, top_k)
        else:
            routing, _, _ = caller.make_routing_data(expert_map[ids.long()], weights, local_experts)
        return {"ids": ids, "weights": weights} | _padded_tables(routing, block_size)

    return launch
