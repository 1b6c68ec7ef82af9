"""The hook on SGLang's own gates and top-k, on the CPU, attached by SGLang's own code."""

import os

import pytest

if os.environ.get("ROUTERLAB_TEST_ENGINE") != "sglang":
    pytest.skip(
        "it sets up SGLang in this process: run it alone, with ROUTERLAB_TEST_ENGINE=sglang", allow_module_level=True
    )

import torch
import transformers
from sglang.srt import runtime_context
from sglang.srt.layers.linear import ReplicatedLinear
from sglang.srt.layers.moe.topk import TopK, TopKOutputFormat
from sglang.srt.model_executor.hook_manager import register_forward_hooks
from sglang.srt.server_args import ServerArgs

from record_testing import attributes, read, wait_for_writes

HIDDEN, EXPERTS, TOP_K = 64, 16, 4
GROUPS = {"use_grouped_topk": True, "num_expert_group": 4, "topk_group": 2}
BIASED = GROUPS | {"correction_bias": torch.linspace(0, 0.3, EXPERTS), "routed_scaling_factor": 2.5}


class Layers(torch.nn.Module):
    """The router of an MoE block, put together as SGLang's models do it."""

    def __init__(self, **rule):
        super().__init__()
        torch.manual_seed(0)
        self.gate = ReplicatedLinear(HIDDEN, EXPERTS, bias=True, params_dtype=torch.bfloat16)
        self.topk = TopK(TOP_K, layer_id=3, **{"output_format": TopKOutputFormat.STANDARD} | rule)
        for parameter in self.gate.parameters():
            parameter.data.normal_(std=0.2)

    def forward(self, x):
        logits, _ = self.gate(x)
        return self.topk(x, logits)


def hooked(folder, graphs=False, **rule):
    transformers.GraniteMoeConfig(architectures=["GraniteMoeForCausalLM"]).save_pretrained(folder)
    flags = {f"disable_{phase}_cuda_graph": not graphs for phase in ("prefill", "decode")}
    arguments = ServerArgs(model_path=str(folder), device="cpu", **flags)
    runtime_context.publish(arguments, role="scheduler", ranks=runtime_context.SpawnRanks(world_rank=0))
    model = torch.nn.ModuleDict({"model": Layers(**rule)})
    config = {"output": str(folder / "f.h5"), "layers": [3], "tokens": 20}
    spec = {"target_modules": ["model"], "hook_factory": "routerlab.serving.sglang_hook:record", "config": config}
    register_forward_hooks(model, [spec])
    return model.model


def serve(model):
    batches = [torch.randn(tokens, HIDDEN).bfloat16() for tokens in (5, 19, 1)]
    with torch.inference_mode():
        for x in batches:
            model(x)
    wait_for_writes()
    return torch.cat(batches[1:]).float()


@pytest.mark.parametrize(
    "rule", [{}, {"renormalize": False}, GROUPS, BIASED, BIASED | {"apply_routed_scaling_factor_on_output": True}]
)
def test_it_records_from_the_second_pass(tmp_path, capsys, rule):
    x = serve(hooked(tmp_path, **rule))
    assert torch.equal(read(tmp_path / "f.h5", "hidden_states"), x)
    assert attributes(tmp_path / "f.h5", "router")["scale"] == rule.get("routed_scaling_factor", 1)
    log = capsys.readouterr().err
    assert "the reference reproduces the model's routing" in log and "WARNING:" not in log


def test_a_back_end_that_routes_by_itself_is_named(tmp_path, capsys):
    model = hooked(tmp_path, output_format=TopKOutputFormat.BYPASSED)
    model.topk.forward = model.topk.forward_cuda  # which then launches nothing
    serve(model)
    assert len(read(tmp_path / "f.h5", "outputs/model/logits")) == 20
    assert "BYPASSES THE ENGINE'S TOP-K" in capsys.readouterr().err


def test_graphs_are_named(tmp_path, capsys):
    hooked(tmp_path, graphs=True)
    assert "--disable-decode-cuda-graph" in capsys.readouterr().err
