"""The plug-in on vLLM's own MoE blocks, on the CPU."""

import os
from types import SimpleNamespace

import pytest

if os.environ.get("ROUTERLAB_TEST_ENGINE") != "vllm":
    pytest.skip(
        "it sets up vLLM in this process: run it alone, with ROUTERLAB_TEST_ENGINE=vllm", allow_module_level=True
    )
os.environ["VLLM_TARGET_DEVICE"] = "cpu"

import torch
import transformers
from vllm import distributed
from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.models import deepseek_v2, gpt_oss, granitemoe
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker.worker_base import WorkerWrapperBase

import routerlab
from record_testing import attributes, read
from routerlab.record.rule import Rule
from routerlab.serving import vllm_worker
from routerlab.serving.settings import RecordSettings

HIDDEN, EXPERTS, TOP_K, PREFIX = 64, 16, 4, "model.layers.3.mlp"
SIZES = {"hidden_size": HIDDEN, "intermediate_size": 32, "num_experts_per_tok": TOP_K, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "num_hidden_layers": 4}
DEEPSEEK = {"n_routed_experts": EXPERTS, "moe_intermediate_size": 32, "n_group": 4, "topk_group": 2}
DEEPSEEK |= {"n_shared_experts": 1, "scoring_func": "sigmoid", "topk_method": "noaux_tc"}
MODELS = {
    "GraniteMoe": ({}, lambda _: granitemoe.GraniteMoeMoE(EXPERTS, TOP_K, HIDDEN, 32, prefix=PREFIX)),
    "GptOss": ({"num_local_experts": EXPERTS}, lambda config: gpt_oss.MLPBlock(config, 3, PREFIX)),
    "DeepseekV3": (
        DEEPSEEK,
        lambda config: deepseek_v2.DeepseekV2MoE(config.model_config.hf_config, config.parallel_config, prefix=PREFIX),
    ),
}
RULES = {"GraniteMoe": {}, "GptOss": {}, "DeepseekV3": {"scoring": "sigmoid", "groups": 4, "top_groups": 2}}


class Worker:
    """One block of vLLM's. The GPU wheel has no experts for a CPU, so a stand-in notes what they are given."""

    def __init__(self, name, folder, enforce_eager):
        getattr(transformers, f"{name}Config")(
            **SIZES, **MODELS[name][0], architectures=[f"{name}ForCausalLM"]
        ).save_pretrained(folder)
        model = ModelConfig(str(folder), dtype="bfloat16", skip_tokenizer_init=True, enforce_eager=enforce_eager)
        self.name, self.config, self.folder = name, VllmConfig(model_config=model), folder

    def load_model(self):
        torch.manual_seed(0)
        with set_current_vllm_config(self.config), set_default_torch_dtype(torch.bfloat16):
            if not distributed.model_parallel_is_initialized():
                distributed.init_distributed_environment(1, 0, f"file://{self.folder}/store", 0, "gloo")
                distributed.initialize_model_parallel()
            self.block = MODELS[self.name][1](self.config)
        for parameter in self.block.parameters():
            parameter.data.normal_(std=0.2)
        for module in self.block.modules():
            module.cpu_linear = torch.nn.functional.linear
        self.gate = getattr(self.block, "gate", None) or self.block.router
        experts = self.block.experts.routed_experts
        experts.forward_modular = self.run_experts
        experts._ensure_moe_quant_config_init = lambda: None

    def run_experts(self, x, topk_weights, topk_ids, **_shared):
        self.choice = topk_weights, topk_ids
        return x.clone()

    def get_model(self):
        return self.block

    def execute_model(self, step):
        with set_forward_context(None, self.config), torch.inference_mode():
            self.block(step.x)

    def shutdown(self):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    def start(name, replaces_router=False, enforce_eager=True):
        for method in ("load_model", "execute_model", "shutdown"):
            monkeypatch.setattr(WorkerWrapperBase, method, getattr(WorkerWrapperBase, method, None), raising=False)
        monkeypatch.setattr(vllm_worker.BaseRouter, "supports_monolithic_kernels", True)
        monkeypatch.setenv("VLLM_DISABLE_COMPILE_CACHE", "0")
        monkeypatch.setattr(type(current_platform), "check_and_update_config", lambda *_: None)  # It wants triton-cpu.
        vllm_worker.install(RecordSettings(str(tmp_path / "f.h5"), (3,), 100, 1), replaces_router)
        wrapper = WorkerWrapperBase()
        wrapper.worker = Worker(name, tmp_path, enforce_eager)
        wrapper.vllm_config, wrapper.mm_receiver_cache = wrapper.worker.config, None
        wrapper.load_model()
        return wrapper

    return start


def step(tokens):
    return SimpleNamespace(x=torch.randn(tokens, HIDDEN).bfloat16(), total_num_scheduled_tokens=tokens)


@pytest.mark.parametrize("name", MODELS)
def test_it_records_real_passes(serve, name, tmp_path, capsys):
    wrapper = serve(name)
    wrapper.worker.execute_model(step(5))  # as a warm-up does
    steps = [step(30), step(1)]
    for one in steps:
        wrapper.execute_model(one)
    wrapper.shutdown()
    assert torch.equal(read(tmp_path / "f.h5", "hidden_states"), torch.cat([one.x for one in steps]).float())
    assert attributes(tmp_path / "f.h5", "router")["scale"] == (2.5 if name == "DeepseekV3" else 1)
    log = capsys.readouterr().err
    assert "the reference reproduces the model's routing" in log and "WARNING:" not in log


@pytest.mark.parametrize("name", MODELS)
def test_the_experts_get_the_bits_of_our_router(serve, name, capsys):
    wrapper = serve(name, replaces_router=True)
    wrapper.execute_model(given := step(30))
    wrapper.shutdown()
    gate, runner = wrapper.gate, wrapper.block.experts
    rule = RULES[name] | {"scale": runner.routed_experts.routed_scaling_factor}
    bias = getattr(gate, "e_score_correction_bias", None)
    ours = routerlab.route(given.x, gate.weight, TOP_K, bias=gate.bias, selection_bias=bias, **rule)
    assert all(map(torch.equal, ours, wrapper.choice))
    assert runner.moe_config.require_decomposed_backend
    log = capsys.readouterr().err
    assert "its router is in 1 of 1" in log and "WARNING:" not in log


def test_a_monolithic_back_end_is_named(serve, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(MoERunner, "is_monolithic", True)
    wrapper = serve("GptOss", replaces_router=True)
    wrapper.block.experts._apply_quant_method = lambda hidden_states, **_: (None, hidden_states)
    wrapper.execute_model(step(8))
    wrapper.shutdown()
    assert len(read(tmp_path / "f.h5", "outputs/model/logits")) == 8
    log = capsys.readouterr().err
    assert "routes inside its own kernel" in log and "BYPASSES THE ENGINE'S TOP-K" in log


def test_a_model_that_goes_round_the_gate_is_named(serve, capsys):
    wrapper = serve("GptOss", replaces_router=True)
    wrapper.block.forward = lambda x: wrapper.block.experts(x, x @ wrapper.gate.weight.T)
    wrapper.execute_model(step(8))
    log = capsys.readouterr().err
    assert "computes or rounds the logits itself" in log and "BYPASSED THE GATE" in log


def test_a_rule_that_vllm_does_not_follow_is_left_alone(serve, monkeypatch, capsys):
    monkeypatch.setattr("routerlab.serving.vllm_blocks.engine_rule", lambda *_: Rule(scale=1.1))
    assert not serve("GraniteMoe", replaces_router=True).gate.is_ours
    assert "otherwise than its settings say" in capsys.readouterr().err


def test_recording_needs_eager_mode(serve):
    with pytest.raises(routerlab.BadInput, match="--enforce-eager"):
        serve("GraniteMoe", enforce_eager=False)
