"""Families that the recorder does not know take their router from flags, and a wrong rule is not kept quiet."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("h5py")

import tiny_models
from record_testing import assert_verifies, attributes, read, record
from routerlab.record import families, tap

DOTS = ["--router-module", "mlp.gate", "--scoring", "sigmoid", "--renormalize", "--epsilon", "1e-20", "--scale", "1.7"]
DOTS += ["--groups", "4", "--top-groups", "2"]
BIAS = ["--selection-bias", "mlp.gate.e_score_correction_bias"]
JAMBA = ["--router-module", "feed_forward.router", "--scoring", "softmax", "--no-renormalize"]


@pytest.fixture(autouse=True)
def forget_them(monkeypatch):
    for model_type in ("dots1", "jamba"):
        monkeypatch.delitem(families.FAMILIES, model_type)


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    return tiny_models.save_model("dots1", tmp_path_factory.mktemp("dots") / "tiny", norm_topk_prob=True)


@pytest.fixture(scope="module")
def jamba(tmp_path_factory):
    return tiny_models.save_model("jamba", tmp_path_factory.mktemp("jamba") / "tiny")


def test_flags_are_asked_for(dots, capsys):
    record(dots, "--router-module", "mlp.gate", code=2)
    assert "give --router-module, --scoring and --renormalize" in capsys.readouterr().err


def test_module_and_rule_from_flags(run, dots, capsys):
    path = record(dots, *DOTS, *BIAS)
    assert "WARNING" not in capsys.readouterr().err
    assert_verifies(run, path)
    assert "--router-module mlp.gate --scoring sigmoid --renormalize" in attributes(path, "/")["command"]


@pytest.mark.parametrize("flags", [DOTS, [*DOTS, *BIAS, "--scale", "1"], [*DOTS, *BIAS, "--group-score", "max"]])
def test_wrong_rule_is_loud_and_the_file_is_kept(dots, capsys, flags):
    path = record(dots, *flags, code=1)
    assert f"WARNING: the reference CANNOT REPRODUCE the routing recorded in {path}" in capsys.readouterr().err
    assert len(read(path, "hidden_states")) == 200


def test_router_that_is_a_bare_linear_layer(run, jamba):
    path = record(jamba, *JAMBA)
    assert read(path, "outputs/model/expert_ids").shape == (200, tiny_models.TOP_K)
    assert_verifies(run, path)


def test_further_options_from_flags(tmp_path, monkeypatch):
    folder = tiny_models.save_model("kolibri1", tmp_path / "tiny")
    monkeypatch.delitem(families.FAMILIES, "kolibri1")
    flags = ["--router-module", "mlp.gate", "--scoring", "sigmoid", "--no-renormalize", *BIAS]
    assert attributes(record(folder, *flags, code=1), "/")["format_version"] == 1
    assert attributes(record(folder, *flags, "--bias-on-logits"), "/")["format_version"] == 2


def test_choice_that_cannot_be_seen_leaves_the_rule_unchecked(run, jamba, capsys, monkeypatch):
    monkeypatch.setattr(tap, "_find_choice", lambda _values: None)
    record(jamba, *JAMBA, code=2)
    assert "give --top-k" in capsys.readouterr().err
    assert_verifies(run, record(jamba, *JAMBA, "--top-k", 4))
    assert "NOT CHECKED" in capsys.readouterr().err


def test_module_that_is_no_router_is_refused(dots, capsys):
    record(dots, *DOTS, "--router-module", "self_attn", code=2)
    assert "runs 4 linear layers" in capsys.readouterr().err


def test_missing_verifier_is_reported(dots, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("ROUTERLAB_ROOT", str(tmp_path))
    record(dots, *DOTS, *BIAS)
    assert "NOT CHECKED against the reference" in capsys.readouterr().err
