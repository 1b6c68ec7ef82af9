"""Bad requests and damaged models end with one line that names the cause, and leave no file behind."""

import shutil
import signal
import sys

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytest.importorskip("h5py")

import huggingface_hub

import tiny_models
from routerlab.record import cli, writer


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return tiny_models.save_model("deepseek_v2", tmp_path_factory.mktemp("deepseek"))


@pytest.fixture
def model(pristine, tmp_path):
    """A copy to damage. Layer 0 is dense; layers 1 and 2 have routers."""
    return shutil.copytree(pristine, tmp_path / "tiny")


@pytest.fixture
def record(model, tmp_path, monkeypatch):
    """Records into an empty current folder, with the hub switched off. Later options override earlier ones."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    return lambda *options: cli.main(["--model", str(model), "--layers", "1", "--tokens", "50", "-o", "f.h5", *options])


@pytest.fixture
def refusal(record, tmp_path, capsys):
    """Gives the error line of a recording that must fail."""

    def attempt(*options, code=2, before_loading=True):
        capsys.readouterr()
        assert record(*options) == code
        lines = capsys.readouterr().err.splitlines()
        assert lines[-1].startswith("error: ")
        assert len(lines) == 1 or not before_loading
        assert list((tmp_path / "out").iterdir()) == []
        return lines[-1]

    return attempt


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layers", "three"], "such as 3 or 0,3,8-11"),
        (["--layers", "2-1"], "such as 3 or 0,3,8-11"),
        (["--layers", "1-3"], "has no layer 3"),
        (["-o", "../tiny/model.safetensors"], "a fixture is HDF5"),
        (["--layers=-1"], "layer numbers from 0"),
        (["--layers", "1,3"], "has no layer 3; give --layers some of its MoE layers: 1-2"),
        (["--layers", "0"], "layer 0 of tiny is dense; give --layers some of its MoE layers: 1-2"),
        (["--tokens", "0"], "positive whole number"),
        (["--scale", "nan"], "--scale must be a positive number"),
        (["--top-groups", "5"], "cannot keep 5 of 4 groups"),
        (["--router-module", "mlp.router"], "give --router-module a path in a layer, such as mlp.gate"),
        (["--selection-bias", "mlp.bias"], "has no tensor 'mlp.bias'"),
        (["--dtype", "int8"], "invalid choice"),
        (["--revision", "main"], "applies to hub models"),
        (["--model", "routerlab/no-such-model"], "could not be fetched from the hub"),
        (["--model", "./absent"], "is not a folder"),
        (["--model", "."], "cannot read config.json"),
        (["--prompts", "absent.txt"], "cannot read the prompts file"),
        (["-o", "absent/f.h5"], "cannot write absent/f.h5"),
        (["-o", "."], "names a folder"),
        (["-o", "../tiny/config.json", "--prompts", "../tiny/config.json"], "is the prompts file"),
    ],
)
def test_bad_request(refusal, options, message):
    assert message in refusal(*options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "nllb-moe"}, "'nllb-moe' model: its weights depend on which choices fit"),
        ({"model_type": "gpt2"}, "'gpt2' model: it has no router"),
        ({"topk_method": "noaux_tc"}, "topk_method 'noaux_tc' is not supported"),
        ({"first_k_dense_replace": 3, "mlp_layer_types": ["dense"] * 3}, "only dense layers"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised with 'awq'"),
        ({"vocab_size": 16}, "does not fit the model"),
    ],
)
def test_unsupported_model(refusal, model, changes, message):
    tiny_models.edit_config(model, **changes)
    assert message in refusal()


def test_code_in_a_checkpoint_is_not_run(record, model, tmp_path):
    marker = tmp_path / "ran"
    (model / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()\n")
    tiny_models.edit_config(model, auto_map={"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"})
    assert record() == 0
    assert not marker.exists()


def test_damaged_config(refusal, model):
    (model / "config.json").write_text("{")
    assert "is not JSON with a model_type" in refusal()


def test_missing_tokenizer(refusal, model):
    for path in model.glob("tokenizer*"):
        path.unlink()
    assert "tokenizer of tiny" in refusal()


def test_truncated_weights(refusal, model):
    path = model / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1000])
    assert "cannot load the weights" in refusal(before_loading=False)


def test_missing_weights_are_not_made_up(refusal, model):
    tiny_models.drop_weights(model, containing="layers.1.mlp.gate.")
    assert "lacks 1 of its weights" in refusal(before_loading=False)


def test_missing_device(refusal, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "use --device cpu" in refusal("--device", "cuda", code=3)


@pytest.mark.parametrize("package", ["torch", "transformers", "h5py"])
def test_missing_package(refusal, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    line = refusal(code=3)
    assert f"needs {package}" in line
    assert "pip install torch" in line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_write_keeps_the_old_file(record, tmp_path, monkeypatch, number):
    old = tmp_path / "out/f.h5"
    old.write_text("an earlier recording")
    monkeypatch.setattr(writer, "write_tensor", lambda *_: signal.raise_signal(number))
    # Background jobs start with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert record() == 130
    finally:
        signal.signal(signal.SIGINT, previous)
    assert list(old.parent.iterdir()) == [old]
    assert old.read_text() == "an earlier recording"
