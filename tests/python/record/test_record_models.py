"""Recordings of small models: they hold the model's own numbers, and router-verify reproduces their routing."""

import shutil
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
h5py = pytest.importorskip("h5py")

import routerlab
import tiny_models
from record_testing import TEXT, V4_RUNS_IN_BF16, assert_verifies, attributes, read, record, record_from_shards
from routerlab.record import cli, writer

SHIPPED = Path(__file__).resolve().parents[3] / "fixtures/data/granite_layer3.h5"


def precisions(path):
    declared = attributes(path, "outputs/model")
    return tuple(declared[f"{part}_precision"] for part in ("logits", "scores", "weights"))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives a family's model folder and the recording of its layer 1, made once, without the later shards."""
    made = {}

    def get(model_type):
        if model_type not in made:
            folder = tiny_models.save_model(model_type, tmp_path_factory.mktemp(model_type) / "whole")
            made[model_type] = folder, record_from_shards(folder, model_type)
        return made[model_type]

    return get


def test_command_records_gpt_oss_and_it_verifies(run, recorded, tmp_path):
    folder, _ = recorded("gpt_oss")
    output = tmp_path / "gptoss.h5"
    result = run("router-fixture", "record", "--model", folder, "--layers", 2, "--tokens", 700, "-o", output)
    assert result.returncode == 0, result.stderr
    assert result.stdout == ""
    assert "recorded 700 of 700 tokens" in result.stderr
    assert "the reference reproduces the model's routing" in result.stderr
    assert read(output, "hidden_states").shape == (700, tiny_models.HIDDEN)
    assert read(output, "router/bias").abs().min() > 0
    assert_verifies(run, output)


@pytest.mark.parametrize(
    ("model_type", "expected"),
    [
        ("gpt_oss", {"scoring": "softmax", "renormalize": 1, "scale": 1, "top_k": 4}),
        ("olmoe", {"scoring": "softmax", "renormalize": 0}),
        ("deepseek_v2", {"renormalize": 0, "scale": 1.7, "groups": 4, "top_groups": 2, "group_score": "max"}),
        ("deepseek_v3", {"scoring": "sigmoid", "epsilon": 1e-20, "groups": 4, "group_score": "top2sum"}),
        ("deepseek_v4", {"scoring": "sqrtsoftplus", "renormalize": 1, "scale": 1.7}),
        ("kimi_k2", {"scoring": "sigmoid", "renormalize": 1, "scale": 2.827, "groups": 1}),
        ("switch_transformers", {"scoring": "softmax", "renormalize": 0, "top_k": 1}),
        ("minimax_m2", {"scoring": "sigmoid", "renormalize": 1, "epsilon": 0}),
        ("llama4_text", {"scoring": "sigmoid", "renormalize": 0, "top_k": 1}),
    ],
)
def test_rule(recorded, model_type, expected):
    rule = attributes(recorded(model_type)[1], "router")
    assert {name: rule[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("model_type", "expected"),
    [
        ("gpt_oss", ("bf16", "fp32", "bf16")),
        ("granitemoe", ("bf16", "fp32", "bf16")),
        ("mixtral", ("bf16", "fp32", "fp32")),
        ("switch_transformers", ("fp32", "bf16", "bf16")),
        ("deepseek_v3", ("fp32", "fp32", "fp32")),
        ("deepseek_v4", ("bf16" if V4_RUNS_IN_BF16 else "fp32",) * 3),
    ],
)
def test_precision_is_what_the_model_computes_in(recorded, model_type, expected):
    assert precisions(recorded(model_type)[1]) == expected


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_other_types_verify(run, tmp_path, dtype):
    path = record(tiny_models.save_model("granitemoe", tmp_path / "tiny"), "--dtype", dtype)
    assert precisions(path) == (dtype, "fp32", dtype)
    assert_verifies(run, path)


def test_inputs_that_the_router_widens_are_stored_narrow(recorded):
    with h5py.File(recorded("deepseek_v3")[1]) as file:
        assert file["hidden_states"].id.get_type().get_size() == 2
        assert file["router/selection_bias"].id.get_type().get_size() == 4


def test_hash_layer_verifies(run, tmp_path):
    path = record(tiny_models.save_model("deepseek_v4", tmp_path / "tiny"), "--dtype", "fp32", layer=0)
    table_rows = read(path, "router/hash_table")[read(path, "token_ids")]
    assert torch.equal(read(path, "outputs/model/expert_ids"), table_rows)
    assert_verifies(run, path)


def test_later_layers_are_not_needed_and_the_file_repeats(recorded, tmp_path):
    folder, from_shards = recorded("gpt_oss")
    partial = shutil.copytree(folder, tmp_path / "tiny")
    tiny_models.drop_weights(partial, containing="layers.2.")
    assert record(partial).read_bytes() == from_shards.read_bytes()


@pytest.mark.parametrize(
    ("wanted", "output", "names"),
    [("2,1", "f.h5", "f_layer{}.h5"), ("2,1", "l{layer}.h5", "l{}.h5"), ("all", "f.h5", "f_layer{}.h5")],
)
def test_several_layers_give_a_file_each(recorded, tmp_path, wanted, output, names):
    folder, alone = recorded("deepseek_v3")  # Its layer 0 is dense.
    text = folder.parent / "prompts.txt"
    arguments = ["--model", folder, "--layers", wanted, "--prompts", text, "--device", "cpu", "-o", tmp_path / output]
    assert cli.main([str(argument) for argument in arguments]) == 0
    paths = sorted(tmp_path.iterdir())
    assert [path.name for path in paths] == [names.format(1), names.format(2)]
    assert [attributes(path, "/")["layer"] for path in paths] == [1, 2]
    assert torch.equal(read(paths[0], "hidden_states"), read(alone, "hidden_states"))
    assert not torch.equal(read(paths[1], "hidden_states"), read(alone, "hidden_states"))


def test_provenance_names_no_local_path(tmp_path, capsys):
    folder = tiny_models.save_model("mixtral", tmp_path / "tiny")
    (folder / "README.md").write_text("---\nlicense: other\nlicense_name: tiny-terms\n---\nlicense: not this\n")
    path = record(folder)
    root = attributes(path, "/")
    assert (root["format_version"], root["origin"], root["model"]) == (1, "recorded", "tiny")
    assert root["license"] == "tiny-terms"
    assert root["command"].startswith("router-fixture record --model tiny --layers 1 --prompts prompts.txt")
    assert str(tmp_path) not in repr(root)
    assert len(read(path, "token_ids")) == len(TEXT)
    assert f"only {len(TEXT)} of the 4096 tokens" in capsys.readouterr().err


def test_every_bf16_value_is_stored_exactly(tmp_path):
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    values = bits.view(torch.bfloat16)
    with h5py.File(tmp_path / "values.h5", "w") as file:
        writer.write_tensor(file, "values", values)
    with h5py.File(tmp_path / "values.h5") as file:
        dataset, stored = file["values"].id, torch.empty_like(bits)
        assert dataset.get_type().get_fields() == (15, 7, 8, 0, 7)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, stored.numpy(), mtype=dataset.get_type())
    assert torch.equal(stored, bits)
    torch.testing.assert_close(read(tmp_path / "values.h5", "values"), values.float(), rtol=0, atol=0, equal_nan=True)


def test_shipped_fixture_is_as_documented():
    root = attributes(SHIPPED, "/")
    credits = " ".join((SHIPPED.parent / "README.md").read_text().replace("\\\n", "").split())
    assert root["command"] in credits
    assert root["revision"] in root["command"]
    assert read(SHIPPED, "hidden_states").shape == (4096, 1024)
    assert precisions(SHIPPED) == ("bf16", "fp32", "bf16")
    assert SHIPPED.stat().st_size < 9_000_000


def test_the_ids_of_your_prompts_are_stored_only_on_request(tmp_path):
    folder = tiny_models.save_model("olmoe", tmp_path / "tiny")
    with routerlab.record_routers(model := tiny_models.load_whole(folder), tmp_path / "live.h5", layers=1):
        model(torch.tensor([[5, 6, 7]]))
    for path in (record(folder, token_ids=False), tmp_path / "live.h5"):
        with h5py.File(path) as file:
            assert "hidden_states" in file and "token_ids" not in file
