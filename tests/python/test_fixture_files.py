"""Files as users make them, good, odd and broken; and router-fixture synth and info."""

import re
import subprocess
import sys

import h5py
import numpy as np
import pytest

from plain_fixture import EXPERTS, TOKENS, TOP_K, assert_refused, replace, run_for_results, write_fixture


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my fixture.h5"


def change(name, function):
    return lambda file: replace(file, name, function(file[name][()]))


def add(name, values):
    return lambda file: file.create_dataset(name, data=values)


def attributes(group, **values):
    return lambda file: file[group].attrs.update(values)


def recreate(name, **options):
    def edit(file):
        values = file[name][()]
        del file[name]
        file.create_dataset(name, data=values, **options)

    return edit


ODD = {
    "plain": None,
    "big-endian": change("hidden_states", lambda x: x.astype(">f2")),
    "fp64": change("router/weight", lambda w: w.astype("f8")),
    "batch axis": change("hidden_states", lambda x: x.reshape(4, TOKENS // 4, -1)),
    "gzip": recreate("hidden_states", compression="gzip", shuffle=True),
    "byte ids": change("outputs/mine/expert_ids", lambda ids: ids.astype("u1")),
    "numpy attributes": attributes("router", top_k=[3.0], scoring=np.bytes_("SoftMax"), renormalize=True),
    "a stranger's dataset": add("prompts", ["one", "two"]),
}


@pytest.mark.parametrize("edit", ODD.values(), ids=ODD)
def test_odd_files_are_read_rightly(run, path, edit):
    write_fixture(path, edit)
    done = run_for_results(run, path.parent, "router-verify", "--fixture", path, "--tiers", "recorded:mine")
    assert done.returncode == 0, done.text
    assert done.tiers["recorded:mine"]["routing"]["same"] == TOKENS
    assert done.results["runs"][0]["fixture"]["origin"] == "unknown"


def link_out(file):
    write_fixture(file.filename + ".other")
    replace(file, "hidden_states", h5py.ExternalLink(file.filename + ".other", "hidden_states"))


def declare_huge(file):
    del file["hidden_states"]
    file.create_dataset("hidden_states", (1 << 32, 96), "f2", chunks=(64, 96))


def declare_more_than_is_stored(file):
    del file["hidden_states"]
    file.create_dataset("hidden_states", (1 << 29, 96), "f2", chunks=(64, 96), compression="gzip")[:64] = 1


def write_half(file):
    del file["hidden_states"]
    dataset = file.create_dataset("hidden_states", (1 << 15, 96), "f2", chunks=(1 << 14, 96), fletcher32=True)
    dataset[:64] = 1


def declare_narrower(file):
    replace(file, "hidden_states", file["hidden_states"][()].astype("f4"))
    file["hidden_states"].attrs["dtype"] = "bf16"


def store_outside(file):
    values = file.pop("hidden_states")[()]
    file.create_dataset("hidden_states", data=values, external=[(file.filename + ".raw", 0, values.nbytes)])


def link_out_softly(file):
    write_fixture(file.filename + ".other")
    file["door"] = h5py.ExternalLink(file.filename + ".other", "outputs")
    file["outputs/away"] = h5py.SoftLink("/door/mine")


def hash_beyond_experts(file):
    file["token_ids"] = np.zeros(TOKENS, "i4")
    file["router/hash_table"] = np.full((5, TOP_K), EXPERTS)


BROKEN = {
    "no group /router": lambda file: file.pop("router"),
    "no /router/weight": lambda file: file.pop("router/weight"),
    "no attribute top_k": lambda file: file["router"].attrs.pop("top_k"),
    "top_k is 17": attributes("router", top_k=17),
    "whole number": attributes("router", top_k=2.5),
    "cannot be 'tanh'": attributes("router", scoring="tanh"),
    "do not divide": attributes("router", groups=3),
    "format version is 2": attributes("/", format_version=2),
    "Transpose the hidden states": change("hidden_states", lambda x: x.T),
    "must be [tokens, H] and [E, H]": change("router/weight", lambda w: w[:, 1:]),
    "given twice": attributes("router", TOP_K=2),
    "is declared to be bf16, but holds": declare_narrower,
    "never written": declare_more_than_is_stored,
    "only 1 of its 2 chunks": write_half,
    "keeps its values in other files": store_outside,
    "/outputs/away links to another file": link_out_softly,
    "must be finite": change("router/weight", lambda w: w * np.nan),
    "no tokens": change("hidden_states", lambda x: x[:0]),
    "16-bit integers": change("hidden_states", lambda x: x.view("u2")),
    "floating-point numbers": change("hidden_states", lambda x: x.astype("S8")),
    "use gzip": recreate("hidden_states", compression="lzf"),
    "/router/bias has the shape [15]": add("router/bias", np.zeros(EXPERTS - 1, "f4")),
    "expert_ids has the shape": change("outputs/mine/expert_ids", lambda ids: ids[:, :2]),
    "does not hold integers": change("outputs/mine/expert_ids", lambda ids: ids.astype("f4")),
    "links to another file": link_out,
    "too many": declare_huge,
    "from 0 to 15": hash_beyond_experts,
}


@pytest.mark.parametrize(("cause", "edit"), BROKEN.items(), ids=BROKEN)
def test_broken_files_get_one_line_with_the_cause(run, path, cause, edit):
    write_fixture(path, edit)
    done = run("router-verify", "--fixture", path)
    assert_refused(done, cause)
    assert done.stderr.count("\n") == 1
    assert path.name in done.stderr


@pytest.mark.parametrize(("kept", "cause"), [(0, "not an HDF5 file"), (3000, "cut short")])
@pytest.mark.parametrize("command", ["router-verify --fixture", "router-profile --fixture", "router-fixture info"])
def test_files_cut_short(run, path, command, kept, cause):
    write_fixture(path)
    path.write_bytes(path.read_bytes()[:kept])
    done = run(*command.split(), path)
    assert_refused(done, cause)
    assert done.stderr.count("\n") == 1


def test_a_missing_file_points_to_record_and_synth(run, tmp_path):
    done = run("router-verify", "--fixture", "gptoss120b_layer3.h5", cwd=tmp_path)
    assert done.returncode == 2
    assert "router-fixture record" in done.stderr
    assert "router-fixture synth" in done.stderr


def test_logits_may_stand_in_for_the_hidden_states(run, path):
    def keep_logits(file):
        del file["hidden_states"], file["router/weight"]
        file.move("outputs/mine/logits", "logits")

    write_fixture(path, keep_logits)
    done = run_for_results(run, path.parent, "router-verify", "--fixture", path, "--tiers", "cpu-gate,recorded:mine")
    assert done.returncode == 0, done.text
    assert [tier["verdict"] for tier in done.tiers.values()] == ["pass", "pass"]


def test_the_version_1_file_verifies(run, repository):
    done = run("router-verify", "--fixture", repository / "tests/data/fixture_v1.h5", "--tiers", "recorded:numpy,cpu")
    assert done.returncode == 0, done.stdout + done.stderr


def test_synth_is_seeded_and_h5py_reads_it_as_numbers(run, tmp_path):
    def synth(name, seed):
        done = run(
            "router-fixture", "synth", "--model", "GPT-OSS-20B", "--tokens", 8, "--seed", seed, "-o", name, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        return (tmp_path / name).read_bytes()

    assert synth("a.h5", 1) == synth("b.h5", 1) != synth("c.h5", 2)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.attrs["origin"] == "synthetic"
        assert file["hidden_states"].shape == (8, 2880)
        assert 0.5 < file["hidden_states"][()].astype("f8").std() < 2
    described = run("router-fixture", "info", tmp_path / "a.h5")
    assert described.returncode == 0
    assert "synthetic" in described.stdout.lower()
    assert "H 2880, E 32, k 4" in described.stdout


def test_synth_and_info_do_not_hold_the_fixture(build_folder, path):
    shape = ["--hidden", "8192", "--experts", "4", "--tokens", "16000"]
    for arguments in (["synth", *shape, "-o", path], ["info", path]):
        # Started from a small process, because a child's peak begins at its parent's.
        measure = "import os,subprocess,sys; print(*os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2][2:3])"
        command = [sys.executable, "-S", "-c", measure, build_folder / "bin/router-fixture", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "16,000 tokens" in done.stdout
        assert int(done.stdout.split()[-1]) * 1024 < path.stat().st_size / 2
    path.unlink()


def test_the_example_in_the_docs(run, repository, tmp_path):
    example = re.search(r"```python\n(.*?)```", (repository / "docs/fixtures.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) <= 10
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)
    tiers = ["--tiers", "cpu,recorded:numpy", "--batch-sizes", "1,7"]
    done = run_for_results(run, tmp_path, "router-verify", "--fixture", tmp_path / "mine.h5", *tiers)
    assert [tier["verdict"] for tier in done.tiers.values()] == ["pass", "pass"], done.text


def test_synth_leaves_the_old_file_when_it_fails(run, path):
    path.write_text("old")
    assert_refused(run("router-fixture", "synth", "--model", "gpt-5", "-o", path), "gpt-oss-120b")
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "old")]


def test_info_credits_the_shipped_recording(run):
    done = run("router-fixture", "info", "fixtures/data/granite_layer3.h5")
    assert done.returncode == 0
    for fact in ["granite-3.1-1b-a400m-instruct", "recorded", "4,096", "H 1024, E 32, k 8", "apache-2.0"]:
        assert fact.lower() in done.stdout.lower()
