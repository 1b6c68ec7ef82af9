"""Sharded and quantised checkpoints: only what leads up to the router is fetched, read and held."""

import json
import shutil

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
h5py = pytest.importorskip("h5py")

import huggingface_hub
from safetensors.torch import load_file, save_file

import routerlab
import tiny_models
from record_testing import assert_same_recording, assert_verifies, attributes, block_output, read, record
from routerlab import mxfp4
from routerlab.convert import cli as convert
from routerlab.record import checkpoint, cli, loading, quantization
from routerlab.record.families import FAMILIES
from routerlab.record.source import find_source


def without_later_shards(folder, layer):
    partial = shutil.copytree(folder, folder.with_name("partial"))
    tiny_models.shard(partial)
    tiny_models.delete_shards_after_router(partial, layer)
    return partial


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return tiny_models.save_model("gpt_oss", tmp_path_factory.mktemp("gpt_oss"))


@pytest.fixture
def model(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "tiny")


def test_mxfp4_shards_give_what_transformers_expands(run, model):
    tiny_models.use_mxfp4_experts(model)
    path = record(without_later_shards(model, 1))
    assert_verifies(run, path)

    whole = tiny_models.load_whole(
        model, dtype=torch.bfloat16, quantization_config=transformers.Mxfp4Config(dequantize=True)
    )
    seen = []
    whole.model.layers[1].mlp.router.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        whole(input_ids=read(path, "token_ids").long()[None], use_cache=False)
    assert torch.equal(read(path, "hidden_states"), seen[0].flatten(0, -2).float())


def experts_verdict(path):
    return routerlab.verify("recorded:model", path, stage="experts").tiers["recorded:model"].verdict


def test_mxfp4_experts_keep_their_bytes_and_give_the_blocks_output(model, tmp_path):
    tiny_models.use_mxfp4_experts(model)
    stored = load_file(model / "model.safetensors")
    stem = "model.layers.1.mlp.experts"
    stored[f"{stem}.down_proj_blocks"][:, 0] &= 0x99  # Quantising these small values again would lower their scales.
    for name in ("gate_up_proj", "down_proj"):
        stored[f"{stem}.{name}_bias"].normal_()
    save_file(stored, model / "model.safetensors")
    path = record(model, "--expert-dtype", "mxfp4", "--tokens", 24)

    for ours, theirs in (("w13", "gate_up_proj"), ("w2", "down_proj")):
        assert torch.equal(read(path, f"experts/{ours}"), stored[f"{stem}.{theirs}_blocks"].flatten(-2))
        assert torch.equal(read(path, f"experts/{ours}_scales"), stored[f"{stem}.{theirs}_scales"])
        assert torch.equal(read(path, f"experts/{ours}_bias"), stored[f"{stem}.{theirs}_bias"].float())
    activation = {"activation": "clamped-swiglu", "alpha": 1.702, "limit": 7, "interleaved": 1}
    assert attributes(path, "experts") == {"expert_dtype": "mxfp4", "origin": "recorded", **activation}
    expanding = transformers.Mxfp4Config(dequantize=True)
    whole = tiny_models.load_whole(model, dtype=torch.bfloat16, quantization_config=expanding)
    assert torch.equal(read(path, "outputs/model/experts_out"), block_output(whole, whole.model.layers[1].mlp, path))

    exported, imported = tmp_path / "f.safetensors", tmp_path / "imported.h5"
    assert convert.main(["export", str(path), "-o", str(exported)]) == 0
    assert convert.main(["import", str(exported), "-o", str(imported)]) == 0
    assert attributes(imported, "experts") == attributes(path, "experts")
    assert torch.equal(read(imported, "experts/w2"), read(path, "experts/w2"))
    assert experts_verdict(imported) == "pass"
    with h5py.File(path, "r+") as file:
        file["experts"].attrs["interleaved"] = 0
    assert experts_verdict(path) == "fail"


def test_other_experts_are_quantised_and_labelled_so(model, capsys):
    matrices = load_file(model / "model.safetensors")["model.layers.1.mlp.experts.down_proj"].mT
    path = record(model, "--expert-dtype", "bf16", "--tokens", 24)
    assert torch.equal(read(path, "experts/w2"), matrices.float())
    assert attributes(path, "experts")["origin"] == "recorded" and "quantised" not in capsys.readouterr().err
    exact = read(path, "outputs/model/experts_out")

    path = record(model, "--expert-dtype", "mxfp4", "--tokens", 24)
    assert torch.equal(read(path, "experts/w2"), mxfp4.quantize(matrices)[0])
    assert attributes(path, "experts")["origin"] == "quantised" and "quantised" in capsys.readouterr().err
    assert 0.05 < (read(path, "outputs/model/experts_out") - exact).norm() / exact.norm() < 0.4
    assert "--expert-dtype mxfp4" in attributes(path, "/")["command"]


def test_experts_that_compute_something_else_are_not_passed(model, tmp_path, capsys):
    loaded = tiny_models.load_whole(model)
    loaded.model.layers[1].mlp.experts.register_forward_hook(lambda _module, _inputs, output: output * 1.1)
    with routerlab.record_routers(loaded, tmp_path / "f.h5", 1, expert_dtype="bf16") as live:
        loaded(torch.tensor([[5, 6, 7]]))
    assert live.reproduced == {1: False}
    assert "CANNOT REPRODUCE the expert outputs" in capsys.readouterr().err


def test_experts_that_cannot_be_stored_are_refused_before_any_weight_is_read(model, capsys):
    (model / "model.safetensors").unlink()
    tiny_models.edit_config(model, intermediate_size=48)
    record(model, "--expert-dtype", "mxfp4", code=2)
    assert "multiples of 32, and theirs are 48 and 64; leave out --expert-dtype" in capsys.readouterr().err


def test_quantising_rounds_ties_to_even_and_clamps():
    given = [7.9, -5, 3.5, 2.5, 1.75, 1.25, -0.75, 0.25]
    codes, scales = mxfp4.quantize(torch.tensor([[given + [0] * 24, [0] * 32]]) / 8)
    assert scales.tolist() == [[[124], [0]]]
    assert codes[0, 0, :4].tolist() == [0xE7, 0x46, 0x24, 0x0A] and not codes[0, 1].any()


def test_quantising_takes_the_nearest_value_of_the_right_scale():
    torch.manual_seed(0)
    values = torch.randn(3, 40, 96) * torch.exp2(torch.randint(-100, 100, (3, 40, 1)))
    codes, scales = mxfp4.quantize(values)
    blocks, scale = values.double().unflatten(-1, (-1, 32)), torch.exp2(scales.double() - 127)[..., None]
    largest = blocks.abs().amax(-1, keepdim=True) / scale
    assert ((largest >= 4) & (largest < 8)).all()
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    nearest = (blocks[..., None] - scale[..., None] * torch.cat([sizes, -sizes])).abs().amin(-1).flatten(-2)
    assert torch.equal((mxfp4.dequantize(codes, scales, torch.bfloat16).double() - values).abs(), nearest)


def test_fp8_shards_with_ragged_blocks_give_the_weights_they_stand_for(run, tmp_path):
    # Like the real model's 576 rows, none of these is a whole number of blocks.
    sizes = {"hidden_size": 192, "moe_intermediate_size": 144, "kv_lora_rank": 257, "num_hidden_layers": 4}
    folder = tiny_models.save_model("deepseek_v3", tmp_path / "fp8", **sizes)
    plain = shutil.copytree(folder, tmp_path / "plain")
    save_file(tiny_models.use_fp8_blocks(folder), plain / "model.safetensors")
    path = record(without_later_shards(folder, 2), layer=2)
    assert_same_recording(path, record(plain, layer=2))
    assert_verifies(run, path)


def test_fp4_experts_in_an_fp8_checkpoint():
    stored = {
        "w1.weight": torch.tensor([[0x71] * 16 + [0xA2] * 16], dtype=torch.uint8).view(torch.int8),
        "w1.scale": torch.tensor([[128, 126]], dtype=torch.uint8).view(torch.float8_e8m0fnu),
    }
    readers = {name: tensor.clone for name, tensor in stored.items()}
    expanded = quantization.expand(readers, {"quant_method": "fp8"}, torch.bfloat16)
    assert list(expanded) == ["w1.weight"]
    assert expanded["w1.weight"]().tolist() == [[1.0, 12.0] * 16 + [0.5, -0.5] * 16]


@pytest.mark.parametrize(
    ("layout", "message"),
    [(None, "is quantised, but its scales"), ({"quant_method": "fp8"}, "check weight_block_size")],
)
def test_fp8_that_the_config_misdescribes_is_refused(tmp_path, capsys, layout, message):
    folder = tiny_models.save_model("deepseek_v3", tmp_path / "fp8")
    tiny_models.use_fp8_blocks(folder, block=32)
    tiny_models.edit_config(folder, quantization_config=layout)
    record(folder, code=2)
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("absent", [huggingface_hub.errors.EntryNotFoundError, ConnectionError])
def test_only_the_shards_before_the_router_are_downloaded(model, tmp_path, monkeypatch, absent):
    tiny_models.shard(model)
    asked = []

    def download(_name, file, revision):
        if not (model / file).exists():
            raise absent(file)
        asked.append(file)
        return model / file

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    (tmp_path / "ids.jsonl").write_text('{"input_ids": [5, 6, 7]}')
    arguments = ["--model", "owner/tiny", "--layers", 1, "--prompts", tmp_path / "ids.jsonl", "-o", tmp_path / "f.h5"]
    assert cli.main([*map(str, arguments), "--token-ids"]) == 0
    shards = [file.removesuffix(".safetensors") for file in asked if file.endswith(".safetensors")]
    assert sorted(shards) == ["embeddings", "layer0", "layer0-experts", "layer1"]
    assert read(tmp_path / "f.h5", "token_ids").tolist() == [5, 6, 7]


def test_bytes_read_and_held_do_not_grow_with_later_layers(tmp_path, monkeypatch):
    read_sizes = []

    def counted(reader):
        def read_and_count():
            tensor = reader()
            read_sizes.append(tensor.nbytes)
            return tensor

        return read_and_count

    opener = checkpoint._open
    monkeypatch.setattr(checkpoint, "_open", lambda path: {name: counted(r) for name, r in opener(path).items()})

    def cost(layers):
        folder = tiny_models.save_model("gpt_oss", tmp_path / str(layers), num_hidden_layers=layers)
        source, family = find_source(str(folder), None), FAMILIES["gpt_oss"]
        read_sizes.clear()
        loaded = loading.load_model(source, loading.load_skeleton(source, family), family, 1, "auto", False)
        assert not [name for name in loaded.state_dict() if "lm_head" in name or "1.mlp.experts" in name]
        return sum(read_sizes), sum(tensor.nbytes for tensor in loaded.state_dict().values())

    assert cost(2) == cost(12) > (0, 0)


def test_missing_shard_is_named(model, capsys):
    record(without_later_shards(model, 1), layer=2, code=2)
    assert "lacks layer1-experts.safetensors" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("{", "is not JSON with a weight_map"),
        (json.dumps({"weight_map": {"a": "../other.safetensors"}}), "outside the model's folder"),
        (json.dumps({"weight_map": {"a": "shard.safetensors"}}), "lacks a, which its index lists"),
    ],
)
def test_bad_index_is_refused(model, capsys, index, message):
    (model / "model.safetensors").rename(model / "shard.safetensors")
    (model / "model.safetensors.index.json").write_text(index)
    record(model, code=2)
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_pytorch_file_and_config_with_a_mark_give_the_same_recording(model):
    other = shutil.copytree(model, model.with_name("other"))
    torch.save(load_file(other / "model.safetensors"), other / "pytorch_model.bin")
    (other / "model.safetensors").unlink()
    (other / "config.json").write_text((model / "config.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_same_recording(record(other), record(model))


def test_chat_prompts_use_the_template(model, tmp_path):
    (model / "chat_template.jinja").write_text("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}")
    (tmp_path / "chat.jsonl").write_text('{"messages": [{"role": "user", "content": "hi"}]}')
    ids = read(record(model, "--prompts", tmp_path / "chat.jsonl"), "token_ids")
    assert transformers.AutoTokenizer.from_pretrained(model).decode(ids) == "<user>hi"


def test_a_text_config_is_searched_for_quantisation_and_code(tmp_path, capsys):
    folder = tiny_models.save_model("kimi_k25", tmp_path / "tiny")
    text = json.loads((folder / "config.json").read_text())["text_config"] | {"model_type": "kimi_k2"}
    tiny_models.edit_config(folder, text_config=text | {"attn_implementation": "owner/kernel"})
    assert loading.load_config(find_source(str(folder), None)).text_config._attn_implementation is None
    record(folder, "--tokens", 8)
    tiny_models.edit_config(folder, text_config=text | {"quantization_config": {"quant_method": "compressed-tensors"}})
    record(folder, code=2)
    assert "quantised with 'compressed-tensors'" in capsys.readouterr().err
