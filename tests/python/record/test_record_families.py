"""Each model type, on a small random model, against its own forward pass. ROUTERLAB_TEST_ALL=1 takes every type."""

import re
import shutil

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
h5py = pytest.importorskip("h5py")

from safetensors.torch import load_file, save_file

import routerlab
import tiny_models
from record_testing import (
    assert_gives_the_hidden_states,
    attributes,
    dtype_of,
    norm_members,
    read,
    record,
    record_from_shards,
)
from routerlab.convert import cli as convert
from routerlab.record import families, layers
from routerlab.record.model_config import find_family
from routerlab.record.overrides import Overrides
from routerlab.record.rule import Rule

# A LayerNorm, a gated norm, a norm after the block, or one over several streams.
WITHOUT_NORM = ("axk2", "dbrx", "flex_olmo", "phimoe", "qwen4_exp", "qwen4_moe")
# Their routers' layers show no plain add before the norm.
WITHOUT_RESIDUAL = ("cohere2_moe", "deepseek_v4", "glm5_next", "hy_v4", "hy_v4_vl", "inkling2", "inkling2_loop")
WITHOUT_RESIDUAL += ("nemo_speechlm", "nemotron_h", "nemotron_h_omni")
EXPERTS_REFUSED = {
    "common module": "dbrx jetmoe llama4 switch_transformers",
    "neither SiLU": "deepseek_v4 diffusion_gemma gemma4 glm5_next hy_v4 hy_v4_vl inkling2 inkling2_loop",
    "no gate projection": "ergo nemo_speechlm nemotron_h nemotron_h_omni",
    "shared or zero experts": "inkling inkling_mm_model longcat_flash",
    "a norm follows": "muse_spark",
}


def verdict(path):
    return routerlab.verify("recorded:model", path).tiers["recorded:model"].verdict


def assert_each_part_of_the_rule_matters(path):
    """The model's outputs fit the recorded rule, and none that differs from it in one part."""
    assert verdict(path) == "pass"
    rule, usual = attributes(path, "router"), vars(Rule())
    changes = [
        {name: usual[name]} for name in ("scale", "logit_scale", "soft_cap", "bias_on_logits", "mixer_threshold")
    ]
    changes += [{"top_groups": rule["groups"]}, {"shared_experts": 0}]
    changes = [change for change in changes if (usual | rule | change) != (usual | rule)]
    if "mixer_threshold" not in rule:
        changes += [{"scoring": "sigmoid" if rule["scoring"] == "softmax" else "softmax"}]
        changes += [] if "sum_floor" in rule else [{"renormalize": 1 - rule["renormalize"]}]
    with h5py.File(path) as file:
        changes += [name for name in ("selection_bias", "expert_scale", "bias") if name in file["router"]]
    for change in changes:
        with h5py.File(wrong := shutil.copy(path, path.with_name("wrong.h5")), "r+") as file:
            if isinstance(change, dict):
                file["router"].attrs.update(change)
            else:
                file["router"][change][...] = file["router"][change][...][::-1]
        assert verdict(wrong) == "fail", change


def assert_importing_gives_the_same_router(folder, path):
    dump, imported = path.with_name("dump.pt"), path.with_name("imported.h5")
    torch.save({"x": read(path, "hidden_states"), "topk_ids": read(path, "outputs/model/expert_ids")}, dump)
    assert convert.main(["import", str(dump), "--checkpoint", str(folder), "--layer", "1", "-o", str(imported)]) == 0
    assert attributes(imported, "router") == attributes(path, "router")
    with h5py.File(path) as first, h5py.File(imported) as second:
        assert set(first["router"]) == set(second["router"])
        for name in first["router"]:
            assert (first["router"][name][...] == second["router"][name][...]).all(), name


def assert_equals_a_run_of_the_whole_model(model, reader, path):
    family = find_family(model.config.to_dict(), Overrides())
    routed = layers.moe_layers(model, family)
    for layer in routed.values() if family.fp32_weight else ():
        layers.lookup(layer, family.router).float()
    returned = []
    router = layers.lookup(routed[1], family.router)
    with router.register_forward_hook(lambda _module, _inputs, outputs: returned.append(outputs)), torch.no_grad():
        reader(input_ids=read(path, "token_ids").long()[None], use_cache=False)
    outputs = returned[0]

    ids, weights = read(path, "outputs/model/expert_ids").long(), read(path, "outputs/model/expert_weights")
    if isinstance(outputs, torch.Tensor):
        assert torch.equal(read(path, "outputs/model/logits"), outputs.float())
    elif family.returns == "dense":
        assert torch.equal(torch.zeros(outputs[0].shape).scatter(1, ids, weights), outputs[0].float())
    elif family.returns == "capacity":
        dispatched = next(tensor for tensor in outputs if not tensor.is_floating_point()).reshape(len(ids), -1)
        assert torch.equal(dispatched.gather(1, ids).flatten(), dispatched.sum(1))
        assert dispatched.any() and ids.min() >= 0
        assert torch.equal(weights, next(t for t in outputs if t.is_floating_point()).reshape(-1, 1).float())
    elif family.returns == "sorted":
        assert torch.equal(weights.flatten()[outputs[0]], outputs[2].float())
        assert ids.flatten().bincount(minlength=tiny_models.EXPERTS).tolist() == outputs[3]
    else:
        chosen = next(tensor for tensor in outputs if not tensor.is_floating_point())
        factor = layers.lookup(routed[1], family.later_factor) or 1
        assert torch.equal(ids[:, : chosen.shape[1]], chosen)
        assert torch.equal(weights[:, : chosen.shape[1]], outputs[1].float() * factor)


def assert_records_while_it_runs(model, reader, path):
    ids = torch.tensor([[1, 1, 11, 12, 13], [21, 22, 23, 24, 25]])
    with routerlab.record_routers(model, path, layers=2, token_ids=True) as live, torch.no_grad():
        reader(input_ids=ids, attention_mask=(ids != 1).long(), use_cache=False)
    assert read(path, "token_ids").tolist() == ids[ids != 1].tolist()
    assert live.reproduced == {2: True}


def assert_stores_its_experts_or_says_why_not(model, reader, path, name):
    def record_with(expert_dtype):
        with routerlab.record_routers(model, path, layers=2, expert_dtype=expert_dtype) as live, torch.no_grad():
            reader(input_ids=torch.arange(20, 32)[None], use_cache=False)
        return live.reproduced

    if causes := [cause for cause, names in EXPERTS_REFUSED.items() if name in names.split()]:
        with pytest.raises(routerlab.BadInput, match=causes[0]):
            record_with("bf16")
        return
    family = find_family(model.config.to_dict(), Overrides())
    tiny_models.enlarge_experts(layers.lookup(layers.moe_layers(model, family)[2], family.experts))
    assert record_with("bf16") == record_with("mxfp4") == {2: True}


def assert_has_its_norm(path, name):
    if name in WITHOUT_NORM:
        assert not norm_members(path)
        return
    assert norm_members(path) == {"x", "gain"} | (set() if name in WITHOUT_RESIDUAL else {"residual"})
    assert_gives_the_hidden_states(path)
    assert attributes(path, "norm")["scale"] == (tiny_models.HIDDEN**-0.5 if "gemma" in name else 1)
    assert read(path, "norm/gain").std() > 0.1


@pytest.mark.parametrize("model_type", tiny_models.SWEPT)
def test_family(model_type, tmp_path, capsys):
    folder = tiny_models.save_model(model_type, tmp_path / "whole")
    path = record_from_shards(folder, model_type)
    assert "ignores" not in capsys.readouterr().err
    assert_each_part_of_the_rule_matters(path)
    assert_has_its_norm(path, model_type.removesuffix("_text"))
    model = tiny_models.load_whole(folder, dtype=dtype_of(model_type).replace("fp32", "float32"))
    reader = model.get_submodule(families.TEXT_READER.get(model_type, ""))
    assert_equals_a_run_of_the_whole_model(model, reader, path)
    assert_records_while_it_runs(model, reader, tmp_path / "live.h5")
    assert_importing_gives_the_same_router(folder, path)
    assert_stores_its_experts_or_says_why_not(model, reader, tmp_path / "experts.h5", model_type.removesuffix("_text"))


@pytest.mark.parametrize("model_type", tiny_models.SWEPT)
def test_a_router_stored_in_fp32_is_not_rounded(model_type, tmp_path):
    if model_type == "ergo":
        pytest.skip("Ergo's own forward pass rounds its router's weight")
    folder = tiny_models.save_model(model_type, tmp_path / "tiny")
    tensors, stored = load_file(folder / "model.safetensors"), {}
    for role in ("weight", "bias", "selection_bias", "expert_scale"):
        ends = (*families.ANY_TENSORS[role], *[families.EITHER_BIAS] * (role == "selection_bias"))
        for name in [name for name in tensors if re.sub(r"^(?!decoder)\D*\.1\.", "", name) in ends]:
            tensors[name] = stored[role] = tensors[name].float() * (1 + 2**-12)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    path = record(folder, "--tokens", 24, "--dtype", dtype_of(model_type))
    assert "weight" in stored
    for role, tensor in stored.items():
        assert torch.equal(read(path, f"router/{role}").flatten()[: tensor.numel()], tensor.flatten()), role


@pytest.mark.parametrize("model_type", tiny_models.SWEPT if tiny_models.TEST_ALL else ["deepseek_v2", "qwen3_moe"])
def test_the_other_renormalisation_is_obeyed_or_named(model_type, tmp_path, capsys):
    usual = find_family({"model_type": model_type}, Overrides()).rule.renormalize
    folder = tiny_models.save_model(model_type, tmp_path / "tiny", norm_topk_prob=not usual)
    path = record(folder, "--tokens", 24, "--dtype", dtype_of(model_type))
    assert ("ignores norm_topk_prob" in capsys.readouterr().err) == (attributes(path, "router")["renormalize"] == usual)
    assert verdict(path) == "pass"


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("cohere2_moe", {"expert_selection_fn": "softmax", "norm_topk_prob": False}),
        ("dbrx", {"moe_normalize_expert_weights": None}),
        ("lfm2_moe", {"use_expert_bias": False}),
        ("hunyuan_v1_moe", {"moe_topk": [2, 3, 4]}),
    ],
)
def test_a_familys_other_rule(model_type, settings, tmp_path):
    folder = tiny_models.save_model(model_type, tmp_path / "tiny", **settings)
    assert_importing_gives_the_same_router(folder, record(folder, "--tokens", 24))


def test_a_router_that_multiplies_with_mm(tmp_path):
    """Kolibri's and Ergo's do so on a GPU."""
    model = tiny_models.load_whole(tiny_models.save_model("mixtral", tmp_path / "tiny"), dtype=torch.float32)
    gate = model.model.layers[1].mlp.gate

    def forward(states):
        best = (logits := torch.mm(states, gate.weight.t())).topk(tiny_models.TOP_K)
        return logits, best.values.softmax(-1), best.indices

    gate.forward = forward
    with routerlab.record_routers(model, tmp_path / "f.h5", layers=1) as live:
        model(torch.tensor([[5, 6, 7]]))
    assert live.reproduced == {1: True}


def test_a_running_model_that_has_rounded_its_selection_bias_is_pointed_out(tmp_path, capsys):
    model = tiny_models.load_whole(tiny_models.save_model("minimax_m2", tmp_path / "tiny"))
    for dtype in (torch.float32, torch.bfloat16):
        with routerlab.record_routers(model.to(dtype), tmp_path / "f.h5", layers=1):
            model(torch.tensor([[5, 6, 7]]))
        assert ("in 16 bits" in capsys.readouterr().err) == (dtype == torch.bfloat16)
