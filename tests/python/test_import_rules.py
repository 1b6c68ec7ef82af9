"""The rule that router-fixture import takes from a config.json, a preset or flags."""

import codecs
import json

import h5py
import numpy as np
import pytest

from plain_fixture import assert_refused


@pytest.fixture
def imports(run, tmp_path):
    def import_with(config, *flags, left_out=("selection-bias", "expert-scale")):
        np.save(tmp_path / "logits.npy", np.zeros((2, 960), "f4"))
        if config is not None:
            (tmp_path / "config.json").write_bytes(config if isinstance(config, bytes) else json.dumps(config).encode())
            flags = ("--config", "config.json", *flags)
        flags = (*flags, *(f"--leave-out={part}" for part in left_out))
        done = run("router-fixture", "import", "logits.npy", *flags, "-o", "out.h5", cwd=tmp_path)
        if done.returncode == 0:
            with h5py.File(tmp_path / "out.h5") as file:
                done.rule = dict(file["router"].attrs)
        return done

    return import_with


V2 = {"topk_method": "group_limited_greedy", "n_group": 8, "topk_group": 3, "routed_scaling_factor": 16.0}
# What a published model changes of the defaults in transformers.
MODELS = {
    "gpt-oss-120b": ("gpt_oss", {}),
    "deepseek-v2-lite": ("deepseek_v2", {"num_experts_per_tok": 6}),
    "deepseek-v2": ("deepseek_v2", {"num_experts_per_tok": 6, **V2}),
    "deepseek-v3": ("deepseek_v3", {}),
    "deepseek-v3.2": ("deepseek_v32", {}),
    "deepseek-v4-flash": ("deepseek_v4", {}),
    "kimi-k2": ("deepseek_v3", {"n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.827}),
    "glm-4.5": ("glm4_moe", {"routed_scaling_factor": 2.5}),
    "glm-5": ("glm_moe_dsa", {}),
    "minimax-m2": ("minimax_m2", {}),
    "mimo-v2-flash": ("mimo_v2_flash", {}),
    "nemotron-3-nano": ("nemotron_h", {"num_experts_per_tok": 6, "routed_scaling_factor": 2.5}),
    "qwen3-30b": ("qwen3_moe", {"norm_topk_prob": True}),
    "qwen3-next": ("qwen3_next", {}),
    "mixtral-8x7b": ("mixtral", {}),
    "llama-4-scout": ("llama4", {}),
    "gemma-4-26b-a4b": ("gemma4", {"text_config": {"num_experts": 128, "top_k_experts": 8}}),
    "granite-1b-a400m": ("granitemoe", {"num_experts_per_tok": 8}),
    "olmoe-1b-7b": ("olmoe", {}),
    "switch-base-8": ("switch_transformers", {}),
}


@pytest.mark.parametrize("preset", MODELS)
def test_a_config_from_transformers_gives_the_presets_rule(imports, preset):
    transformers = pytest.importorskip("transformers")
    model_type, settings = MODELS[preset]
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {model_type}")
    done = imports(transformers.AutoConfig.for_model(model_type, **settings).to_json_string().encode())
    assert done.returncode == 0, done.stderr
    assert "is not known" not in done.stderr
    assert done.rule == imports(None, "--model", preset).rule


V3 = {"model_type": "deepseek_v3", "num_experts_per_tok": 8, "n_group": 8, "routed_scaling_factor": 2.5}
WINDOWS_LINES = json.dumps(V3, indent=2).replace("\n", "\r\n")
SPELLINGS = {
    "BOM and CRLF": codecs.BOM_UTF8 + WINDOWS_LINES.encode(),
    "UTF-16": WINDOWS_LINES.encode("utf-16"),
    "Infinity": {**V3, "time_step_limit": [0.0, float("inf")], "note": 'a "NaN'},
    "strings in upper case": {name.upper(): str(value).upper() for name, value in V3.items()},
    "nulls": {**V3, "topk_method": None, "router_logit_softcapping": None, "final_logit_softcapping": 30.0},
    "multimodal": {"model_type": "other", "text_config": V3},
}


@pytest.mark.parametrize("config", SPELLINGS.values(), ids=SPELLINGS)
def test_configs_as_people_save_them(imports, config):
    assert imports(config).rule == imports(None, "--model", "deepseek-v3").rule


REFUSED = {
    "SparseMixer": {"model_type": "phimoe", "num_experts_per_tok": 2},
    "zero_expert_num is set": {**V3, "zero_expert_num": 256},
    "router_logit_softcapping is set": {**V3, "router_logit_softcapping": 30.0},
    "image tokens": {"model_type": "ernie4_5_moe_vl"},
    "scoring_func is 'relu'": {**V3, "scoring_func": "relu"},
    "topk_method is sinkhorn": {**V3, "topk_method": "sinkhorn"},
    "give --top-k": {"model_type": "llama", "top_k": 5},
    "give --scoring": {"model_type": "new_moe", "num_experts_per_tok": 2},
    "give --renormalize": {"model_type": "deepseek_v2", "num_experts_per_tok": 2, "norm_topk_prob": True},
    "must be a number": {**V3, "n_group": [8, 4]},
    "must be finite": {**V3, "routed_scaling_factor": float("nan")},
    "could mean 1 or 2.5": {**V3, "routed_scaling_factor": None},
    "twice": b'{"n_group": 8, "n_group": 4}',
    "not valid JSON": WINDOWS_LINES.encode()[:-5],
    "nested": b"[" * 100_000,
}


@pytest.mark.parametrize(("cause", "config"), REFUSED.items(), ids=REFUSED)
def test_rules_that_cannot_be_stated_are_refused_by_name(imports, cause, config):
    done = imports(config)
    assert_refused(done, cause)
    assert done.stderr.count("\n") == 1


def test_flags_win_and_what_is_missing_is_named(imports):
    done = imports(V3, "--scale", 1, "--no-renormalize")
    assert [done.rule[name] for name in ("scale", "renormalize", "groups")] == [1, 0, 8]
    assert_refused(imports(V3, left_out=()), "need --selection-bias")
    assert "H 2880 and E 128" in imports(None, "--model", "gpt-oss-120b").stderr
    assert_refused(imports(None), "--config config.json, --model PRESET or --top-k")
