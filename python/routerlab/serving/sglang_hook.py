"""A factory for SGLang's --forward-hooks, which records routers from its traffic."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import sglang
import torch
from sglang.srt.layers.moe.topk import TopK, is_expert_remapping_enabled
from sglang.srt.runtime_context import get_exec, get_model, get_parallel

from ..record.live import model_provenance
from ..record.rule import SCORINGS
from .blocks import Block, engine_rule, find_gate, warn_loudly
from .settings import read_settings
from .traffic import TrafficRecorder


def _block_of(parent: torch.nn.Module, topk: Any) -> Block | str:
    config, gate = topk.topk_config, find_gate(parent)
    if gate is None or gate.weight.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        return "Its block has no unquantised linear layer named gate or router."
    if config.custom_routing_function is not None or config.scoring_func not in SCORINGS:
        return "The model routes with code of its own."
    if config.shared_experts.num_shared_topk_slots or topk.enable_waterfill:
        return "Its shared experts are fused into its routing: add --disable-shared-experts-fusion."
    if is_expert_remapping_enabled():
        return "Its top-k returns physical ids: serve without EPLB and with the trivial placement of experts."
    groups = (config.num_expert_group, config.topk_group) if config.use_grouped_topk else None
    scales = (config.routed_scaling_factor or 1.0, 1.0)
    now, later = scales if config.apply_routed_scaling_factor_on_output else scales[::-1]
    # With a selection bias its grouped top-k takes sigmoids, whatever the scoring is called.
    is_sigmoid = groups and config.correction_bias is not None and config.scoring_func == "softmax"
    rule = engine_rule(
        "sigmoid" if is_sigmoid else config.scoring_func, config.renormalize, now, groups, config.correction_bias
    )
    return Block(topk.layer_id, gate, config.top_k, rule, config.correction_bias, later)


def _see_choice(recorder: TrafficRecorder, topk: Any, _inputs: Any, output: Any) -> None:
    if hasattr(output, "topk_ids"):  # Otherwise the back end routes inside its own kernel.
        recorder.see_choice(topk.layer_id, output.topk_ids, output.topk_weights)


def record(config: Mapping[str, Any]) -> Callable[..., None]:
    """The hook is for a module that holds the layers. It first sees that after a pass, which is not recorded."""
    settings = read_settings(config, lambda name: f'"{name}" in the hook\'s config')
    graphs = get_exec().graph.cuda_graph_config
    if phases := [phase for phase in ("prefill", "decode") if getattr(graphs, phase).backend != "disabled"]:
        flags = " ".join(f"--disable-{phase}-cuda-graph" for phase in phases)
        warn_loudly("CUDA GRAPHS BYPASS THE RECORDING", (), f"Only eager passes are recorded. For all, add {flags}.")
    # Each stage of a pipeline records its own layers. Other ranks would write the same files.
    records = get_parallel().tp_rank == 0 and not get_parallel().dp_rank
    attached: set[torch.nn.Module] = set()

    def attach(model: Any, *_call: Any) -> None:
        if model in attached or not records:
            return
        attached.add(model)
        pairs = [(parent, child) for parent in model.modules() for child in parent.children() if type(child) is TopK]
        if any(topk.is_draft for _, topk in pairs):
            return
        provenance = model_provenance(get_model().model_path, None)
        provenance |= {"command": "SGLang hook", "software": f"sglang {sglang.__version__}"}
        recorder = TrafficRecorder(
            {topk.layer_id: _block_of(parent, topk) for parent, topk in pairs}, settings, provenance
        )
        for _, topk in pairs:
            if any(block.layer == topk.layer_id for block in recorder.blocks):
                topk.register_forward_hook(functools.partial(_see_choice, recorder))
        advice = "The model computes its logits without calling its gate, or this rank was idle."
        model.register_forward_pre_hook(lambda *_call: recorder.begin_pass())
        model.register_forward_hook(lambda *_call: recorder.end_pass(advice))

    return attach
