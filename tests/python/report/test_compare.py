"""router-report compare, on files that the real commands write."""

import json
import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest

SHAPE = ["--hidden", 64, "--experts", 16, "--top-k", 2, "--tokens", 64]


def words(result):
    """The report with its line breaks undone."""
    return " ".join(result.stdout.split())


@pytest.fixture(scope="module")
def verify(run, tmp_path_factory):
    def run_verify(tiers="cpu", sizes="1,8,64", *more):
        folder = tmp_path_factory.mktemp("run")
        results, outputs = folder / "results.json", folder / "outputs.h5"
        flags = ["--tiers", tiers, "--batch-sizes", sizes, "--json", results, "--save-outputs", outputs]
        flags += ["--checks", "logits,routing,weights,invariance"]
        done = run("router-verify", *SHAPE, *flags, *more)
        assert done.returncode == 0, done.stdout + done.stderr
        return results, outputs

    return run_verify


@pytest.fixture(scope="module")
def before(verify):
    return verify()


@pytest.fixture(scope="module")
def plugin(repository, tmp_path_factory):
    """Builds the CPU example, after some edits to its source."""

    def build(*edits):
        source = (repository / "examples/cpu_plugin.c").read_text()
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        folder = tmp_path_factory.mktemp("plugin")
        (folder / "mine.c").write_text(source)
        compiler = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", f"-I{repository}/runtime/include"]
        subprocess.run([*compiler, folder / "mine.c", "-o", folder / "libmine.so"], check=True)
        return folder / "libmine.so"

    return build


def test_a_repeated_run_is_unchanged_in_every_form(run, verify, before):
    (json_a, h5_a), (json_b, h5_b) = before, verify()
    for files in (
        [json_a, json_b],
        [h5_a, h5_b],
        [json_a, h5_a, json_b, h5_b],
        [json_a, json_b, "--outputs", h5_a, h5_b],
        ["--outputs", h5_a, h5_b, json_a, json_b],
    ):
        result = run("router-report", "compare", *files)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "the same bits (kernels were not recorded)" in result.stdout


def test_the_first_tokens_of_the_shipped_fixture_and_its_recording_are_compared(run, tmp_path):
    files = [tmp_path / name for name in ("a.json", "a.h5", "b.json", "b.h5")]
    for results, outputs in (files[:2], files[2:]):
        flags = ["--tiers", "cpu,recorded:model", "--tokens", 32, "--batch-sizes", "0,1,32"]
        assert run("router-verify", *flags, "--json", results, "--save-outputs", outputs).returncode == 0
    result = run("router-report", "compare", *files)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "cpu unchanged same at 2 batch sizes not compared recorded:model unchanged same" in words(result)


def test_a_rebuilt_plugin_is_paired_with_its_first_build(run, verify, plugin):
    result = run("router-report", "compare", *verify(plugin()), *verify(plugin()))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "paired because" in words(result)


def test_another_order_of_additions_is_found_and_located(run, verify, plugin, tmp_path):
    backwards = ("column = 0; column < router->hidden; ++column", "column = router->hidden - 1; column >= 0; --column")
    first, second = verify(plugin()), verify(plugin(backwards))
    logits = []
    for _, path in (first, second):
        with h5py.File(path) as file:
            (group,) = file["outputs"].values()
            logits.append(group["logits"][:])
    places = np.argwhere(logits[0] != logits[1])
    token, expert = places[0]

    reports = ["--json", tmp_path / "c.json", "--markdown", tmp_path / "c.md"]
    result = run("router-report", "compare", *first, *second, *reports)
    assert result.returncode == 1
    assert f"{len(places):,} of 1,024 logits changed, first at token {token}, expert {expert}: " in words(result)
    assert f"{logits[0][token, expert]!s} before, {logits[1][token, expert]!s} after" in words(result)
    assert f"token {token}, expert {expert}" in (tmp_path / "c.md").read_text()
    comparison = json.loads((tmp_path / "c.json").read_text())
    assert comparison["changed"]
    assert comparison["runs"][0]["tiers"][0]["changes"][0]["batch_sizes"] == [1, 8, 64]
    for files in zip(first, second, strict=True):
        assert run("router-report", "compare", *files).returncode == 1


def test_a_change_at_one_batch_size_is_reported_there_alone(run, verify, plugin, tmp_path):
    nudged = plugin(
        ("batch_invariant = 1", "batch_invariant = 0"),
        ("float sum = 0;", "float sum = batch->tokens == 8 ? 1e-7F : 0;"),
    )
    first, second = verify(plugin()), verify(nudged)
    for files in zip(first, second, strict=True):
        assert run("router-report", "compare", *files, "--json", tmp_path / "c.json").returncode == 1
        changes = json.loads((tmp_path / "c.json").read_text())["runs"][0]["tiers"][0]["changes"]
        assert [change["batch_sizes"] for change in changes if change["message"] != "no longer batch-invariant"] == [
            [8]
        ]


def test_a_rerouted_token_is_named(run, before, tmp_path):
    edited = shutil.copy(before[1], tmp_path / "edited")
    with h5py.File(edited, "r+") as file:
        ids = file["outputs/cpu/expert_ids"]
        was, now = ids[5, 1], min(set(range(16)) - set(ids[5]))
        ids[5, 1] = now
    result = run("router-report", "compare", before[1], edited)
    assert result.returncode == 1
    assert f"token 5, slot 1: {was} before, {now} after; 1 of 64 tokens rerouted" in words(result)


@pytest.mark.parametrize("more", [("cpu,cpu-gate", "1,8,64"), ("cpu", "1,4,8,64")])
def test_running_less_is_a_change_and_running_more_is_not(run, verify, before, more):
    for smaller, larger in zip(before, verify(*more), strict=True):
        result = run("router-report", "compare", larger, smaller)
        assert result.returncode == 1
        assert "ran before and not after" in words(result)
        assert run("router-report", "compare", smaller, larger).returncode == 0


def test_files_that_cannot_be_compared_are_refused(run, verify, before, tmp_path):
    results, outputs = before
    other_results, other_outputs = verify("cpu", "1,8,64", "--seed", 99)
    (tmp_path / "cut.json").write_text(results.read_text()[:200])
    (tmp_path / "new.json").write_text(json.dumps({**json.loads(results.read_text()), "format_version": 2}))
    for arguments, cause in [
        ([results, other_results], "different fixtures"),
        ([outputs, other_outputs], "different fixtures"),
        ([results, results, other_outputs, other_outputs], "in common with the results"),
        ([results, tmp_path / "cut.json"], "cut.json"),
        ([results, tmp_path / "new.json"], "newer routerlab"),
        ([results, tmp_path / "none.json"], "does not exist"),
        ([results, outputs], "it got 1 results file and 1 outputs file"),
        ([], "it got 0"),
        ([results, results, "--json", results], "is an input"),
    ]:
        result = run("router-report", "compare", *arguments)
        assert (result.returncode, result.stdout) == (2, "")
        assert cause in result.stderr


def test_version_1_files_are_still_read(run, repository):
    verified, profiled = (repository / f"tests/data/results_v1_{kind}.json" for kind in ("verify", "profile"))
    result = run("router-report", "compare", verified, verified)
    assert result.returncode == 0
    assert "compared with itself" in words(result)
    result = run("router-report", "compare", profiled, profiled)
    assert result.returncode == 0
    assert "no time is slower beyond the threshold (kernels and bits were not recorded)" in words(result)


@pytest.mark.gpu
def test_kernels_are_compared_on_a_gpu(run, verify):
    first = verify("gate")[0]
    result = run("router-report", "compare", first, verify("gate")[0])
    assert result.returncode == 0, result.stdout + result.stderr
    assert "the same bits and the same kernels" in result.stdout
