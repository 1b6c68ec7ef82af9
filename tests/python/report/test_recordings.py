"""router-report recordings: how two sides' routes differ, and what caused each flip."""

import json

import h5py
import numpy as np
import pytest

from plain_fixture import TOKENS, TOP_K, assert_refused, replace, write_fixture

OTHER_INPUT, STRAYS, BOTH, REORDERED, REWEIGHTED = 3, 5, 7, 9, 11


@pytest.fixture
def compare(run, tmp_path):
    def run_comparison(*sides):
        done = run("router-report", "recordings", *sides, "--json", "out.json", cwd=tmp_path)
        done.results = json.loads((tmp_path / "out.json").read_text()) if done.returncode < 2 else None
        return done

    return run_comparison


def reroute(file):
    """Makes the recorded ids right again for what the file now holds. Returns every token's ranking."""
    ranked = np.argsort(-(file["hidden_states"][()].astype(float) @ file["router/weight"][()].astype(float).T), axis=1)
    file["outputs/mine/expert_ids"][...] = ranked[:, :TOP_K]
    return ranked


def as_a_server(file):
    hidden, ids = file["hidden_states"], file["outputs/mine/expert_ids"]
    for token in (OTHER_INPUT, BOTH):
        hidden[token] = -hidden[token]
    ranked = reroute(file)
    for token in (STRAYS, BOTH):
        ids[token, TOP_K - 1] = ranked[token, TOP_K]
    ids[REORDERED] = ids[REORDERED][::-1]
    weights = file["outputs/mine/expert_weights"]
    weights[REORDERED] = weights[REORDERED][::-1]
    weights[REWEIGHTED, 0] += 0.125


def test_each_flip_gets_its_cause(compare, tmp_path):
    write_fixture(tmp_path / "trainer.h5")
    write_fixture(tmp_path / "server.h5", as_a_server)
    done = compare("trainer.h5", "server.h5:mine")
    assert done.returncode == 1, done.stderr
    found = done.results
    causes = {flip["token"]: (flip["cause"], flip["beyond_tolerance"]) for flip in found["flips"]}
    assert causes == {OTHER_INPUT: ("input", False), STRAYS: ("router", True), BOTH: ("both", True)}
    assert [found["difference"][key] for key in ("tokens", "rerouted", "reordered", "reweighted")] == [TOKENS, 3, 1, 1]
    assert found["inputs_differing"] == 2
    assert found["max_weight_difference"] == pytest.approx(0.125)
    assert f"3 of {TOKENS} tokens rerouted" in done.stdout


def test_other_weights_are_told_from_other_inputs(compare, tmp_path):
    def train_a_step(file):
        file["router/weight"][0] = -file["router/weight"][0]
        reroute(file)

    write_fixture(tmp_path / "a.h5")
    write_fixture(tmp_path / "b.h5", train_a_step)
    found = compare("a.h5", "b.h5").results
    assert list(found["flips_by_cause"]) == ["parameters"]
    assert not found["same_router"]


def test_one_file_gives_counts_and_no_cause(compare, tmp_path):
    def add_another(file):
        file.copy("outputs/mine", "outputs/theirs")
        ids = file["outputs/theirs/expert_ids"]
        ids[STRAYS] = ids[STRAYS + 1]
        ids[0] = ids[1]
        file["is_padding"] = np.arange(TOKENS) == 0

    write_fixture(tmp_path / "both.h5", add_another)
    found = compare("both.h5").results
    assert [(flip["token"], flip["cause"]) for flip in found["flips"]] == [(STRAYS, "unknown")]
    assert found["difference"]["tokens"] == TOKENS - 1
    assert compare("both.h5:mine", "both.h5:mine").returncode == 0
    assert_refused(compare("both.h5", "both.h5"), "both.h5:NAME")


def test_sides_that_cannot_be_compared_are_refused(compare, tmp_path):
    write_fixture(tmp_path / "a.h5")
    write_fixture(tmp_path / "no_ids.h5", lambda file: file.pop("outputs/mine/expert_ids"))
    write_fixture(tmp_path / "short.h5")
    with h5py.File(tmp_path / "short.h5", "r+") as file:
        for name in ("hidden_states", *(f"outputs/mine/{part}" for part in file["outputs/mine"])):
            replace(file, name, file[name][:8])
    assert_refused(compare("a.h5", "short.h5"), "the same tokens")
    assert_refused(compare("a.h5", "no_ids.h5"), "no expert_ids")
    assert_refused(compare("a.h5", "a.h5:other"), "it has mine")
    assert_refused(compare("a.h5"), "exactly two")
    assert compare("a.h5", "absent.h5").returncode == 2
