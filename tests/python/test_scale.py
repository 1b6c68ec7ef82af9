"""Long fixtures, many fixtures, and shards."""

import json
import os
import platform
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

import routerlab
from plain_fixture import assert_refused, run_for_results
from tier_testing import EXAMPLES, TIERS, built_root, compile_plugin  # noqa: F401

CHUNK = 8192
LONG = 3 * CHUNK + 5
WRONG_TOKENS = [CHUNK + 7, LONG - 1]
FLAGS = ["--tiers", "cpu,recorded:mine", "--batch-sizes", "1,64"]
ONE_THREAD = {"OMP_NUM_THREADS": 1}


def write_layer(path, layer, tokens, wrong=(), marked=None):
    random = np.random.default_rng(layer)
    x = random.normal(size=(tokens, 16)).astype(np.float32)
    weight = (random.normal(size=(8, 16)) / 4).astype(np.float32)
    if marked is not None:
        x[marked, 0] = 1000
    exact = x.astype(np.float64) @ weight.astype(np.float64).T
    logits = exact.astype(np.float32)
    logits[list(wrong), 3] += 0.5
    with h5py.File(path, "w") as file:
        file.attrs["layer"] = layer
        file["hidden_states"] = x
        file["router/weight"] = weight
        file["router"].attrs["top_k"] = 2
        file["outputs/mine/logits"] = logits
    return logits - exact


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Three layers of 1, 4 and 2 chunks, whose names do not sort as their numbers do. Layer 10's recording is wrong."""
    folder = tmp_path_factory.mktemp("model")
    write_layer(folder / "c.h5", 2, 100)
    write_layer(folder / "b,1.h5", 10, LONG, WRONG_TOKENS)
    write_layer(folder / "a.HDF5", 11, CHUNK + 1)
    (folder / "notes.txt").write_text("not a fixture")
    (folder / "._c.h5").write_text("not a fixture")
    return folder


@pytest.fixture
def verify(run, tmp_path):
    return lambda *arguments: run_for_results(run, tmp_path, "router-verify", *arguments, env=ONE_THREAD)


@pytest.fixture
def merge(run, tmp_path):
    return lambda *arguments: run_for_results(run, tmp_path, "router-report", "merge", *arguments)


def run_shards(run, folder, count, *arguments):
    paths = [folder / f"{index}-of-{count}.json" for index in range(1, count + 1)]
    for index, path in enumerate(paths, 1):
        done = run("router-verify", *arguments, "--shard", f"{index}/{count}", "--json", path, env=ONE_THREAD)
        assert done.returncode in (0, 1), done.stderr
        assert done.stdout.startswith(f"router-verify: shard {index} of {count}")
    return paths


@pytest.fixture(scope="module")
def shards(run, model, tmp_path_factory):
    return run_shards(run, tmp_path_factory.mktemp("shards"), 3, "--fixture", model, *FLAGS)


def test_every_token_of_a_long_file_is_checked_once_and_named_by_its_place(verify, tmp_path):
    errors = write_layer(tmp_path / "f.h5", 0, LONG, WRONG_TOKENS)
    done = verify("--fixture", tmp_path / "f.h5", *FLAGS, "--details")
    assert done.returncode == 1, done.text
    mine, cpu = done.tiers["recorded:mine"], done.tiers["cpu"]
    assert mine["reason"] == "logits (2 faults)"
    assert [failure["token"] for failure in mine["failures"]] == WRONG_TOKENS
    assert all(f"token {token}, expert 3:" in done.text for token in WRONG_TOKENS)
    assert mine["logit_errors"]["count"] == errors.size
    assert mine["logit_errors"]["rms"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-9)
    assert (cpu["verdict"], cpu["batch_invariant"], cpu["routing"]["tokens"]) == ("pass", True, LONG)
    assert [case["rows"] for case in cpu["cases"]] == [32, LONG]
    assert done.results["runs"][0]["pairs"][0]["difference"]["tokens"] == LONG
    assert "tokens 0 to 8,191 at every batch size" in done.text


def test_memory_does_not_grow_with_tokens(build_folder):
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )

    def peak_mib(tokens):
        command = [build_folder / "bin/router-verify", "--hidden", "512", "--experts", "8", "--tokens", str(tokens)]
        command += ["--tiers", "cpu-gate", "--batch-sizes", "512"]
        return (
            int(subprocess.run([sys.executable, "-c", script, *command], capture_output=True, check=True).stdout) / 1024
        )

    # The longer one's hidden states alone are 195 MiB.
    assert peak_mib(200_000) < peak_mib(50_000) + 60


def test_a_folder_is_summed_up_by_layer(verify, model):
    done = verify("--fixture", model, *FLAGS, "--details")
    assert done.returncode == 1, done.text
    assert done.stdout.startswith("router-verify: 3 files, 32,874 tokens: 2 passed, 1 failed")
    assert [run["fixture"]["layer"] for run in done.results["runs"]] == ["2", "10", "11"]
    assert done.text.index("2 c.h5 100 pass") < done.text.index("10 b,1.h5 24,581 fail") < done.text.index("11 a.HDF5")
    assert done.text.count("Largest errors against FP64") == 1

    listed = verify(
        "--fixture", model / "a.HDF5", model / "c.h5", "--fixture", model / "b,1.h5", model / "c.h5", *FLAGS
    )
    assert listed.results["runs"] == done.results["runs"]


def test_the_profiler_and_python_take_many_files(run, model, tmp_path):
    done = run_for_results(
        run, tmp_path, "router-profile", "--fixture", model, "--tiers=cpu", "--batch-sizes=1", "--quick"
    )
    assert done.returncode == 0, done.text
    assert [run["fixture"]["tokens"] for run in done.results["runs"]] == [100, LONG, CHUNK + 1]

    results = routerlab.verify("recorded:mine", [model / "b,1.h5", model / "c.h5"])
    assert [(bool(run.tiers["recorded:mine"]), run.chunk_tokens) for run in results.runs] == [(True, 0), (False, CHUNK)]
    assert routerlab.verify("recorded:mine", model, shard="3/3").json["shard"]["index"] == 3


@pytest.mark.parametrize("count", [1, 3, 9])
def test_merged_shards_are_one_run(run, verify, merge, model, tmp_path, count):
    whole = verify("--fixture", model, *FLAGS)
    paths = run_shards(run, tmp_path, count, "--fixture", model, *FLAGS)
    merged = merge(*reversed(paths), "--markdown", tmp_path / "merged.md")
    assert merged.returncode == whole.returncode == 1
    assert whole.results.pop("command") == f"{merged.results.pop('command')} --json {tmp_path / 'results.json'}"
    assert merged.results == whole.results
    assert merged.stdout.split("Versions and command")[0] == whole.stdout.split("Versions and command")[0]
    assert "## By layer" in (tmp_path / "merged.md").read_text()


def test_a_function_of_the_caller_runs_on_every_chunk(model):
    pytest.importorskip("torch")

    def logits(x, router):
        return x @ router.weight.T

    results = routerlab.verify(logits, model / "b,1.h5", batch_sizes=[1, 4096])
    assert results, results.text
    assert results.tiers["python:logits"].logit_errors.count == LONG * 8


def test_synthetic_shapes_are_sharded_too(run, verify, merge, tmp_path):
    flags = ["--hidden", 32, "--experts", "8,16", "--tokens", CHUNK + 9, "--tiers", "cpu", "--require-invariant"]
    whole = verify(*flags)
    merged = merge(*run_shards(run, tmp_path, 4, *flags))
    assert merged.returncode == whole.returncode == 0
    assert merged.results["runs"] == whole.results["runs"]


def test_a_crash_ends_a_tier_at_the_same_chunk_in_shards(run, verify, merge, tmp_path):
    write_layer(tmp_path / "f.h5", 0, LONG, marked=CHUNK + 100)
    plugin = compile_plugin(TIERS / "marked_token.c", tmp_path)
    flags = ["--fixture", tmp_path / "f.h5", "--tiers", f"{plugin},cpu", "--batch-sizes", "1,64"]
    whole = verify(*flags)
    crashed = whole.tiers[str(plugin)]
    assert (whole.returncode, crashed["verdict"], crashed["routing"]["tokens"]) == (1, "crashed", CHUNK)
    assert crashed["reason"].startswith("in tokens 8192 to 16383, at M = 64")
    assert whole.tiers["cpu"]["routing"]["tokens"] == LONG
    assert merge(*run_shards(run, tmp_path, 4, *flags)).results["runs"] == whole.results["runs"]


def test_a_missing_shard_is_named_and_nothing_of_its_files_passes(run, merge, shards, tmp_path):
    done = merge(shards[0], shards[2])
    assert done.returncode == 2
    assert done.stdout.startswith("router-verify: INCOMPLETE")
    assert "shard 2 of 3 is missing" in done.stderr
    assert done.results["missing_shards"] == [2]
    assert [tier["verdict"] for tier in done.results["runs"][1]["tiers"]] == ["skipped", "fail"]
    assert "shards 2-3 of 3 are missing" in merge(shards[0]).stderr
    for partial in (tmp_path / "results.json", shards[0]):
        assert_refused(run("router-report", "compare", partial, partial), "only part of a run")


def test_merge_refuses_what_is_not_one_run(run, verify, merge, model, shards, tmp_path):
    assert_refused(merge(*shards, shards[1]), "are both shard 2")
    assert_refused(run("router-report", "merge", *shards, "--json", shards[0]), "is an input")
    other = tmp_path / "other.json"
    for flags, cause in [
        (["--fixture", model, *FLAGS, "--shard", "3/4"], "the number of shards"),
        (["--fixture", model, *FLAGS, "--shard", "3/3", "--checks", "logits"], "--checks"),
        (["--fixture", model, *FLAGS, "--shard", "3/3", "--tokens", 50], "a number of tokens"),
        (["--fixture", model / "c.h5", *FLAGS, "--shard", "3/3"], "the fixtures"),
        (["--fixture", model / "c.h5", *FLAGS], "is not a shard"),
    ]:
        run("router-verify", *flags, "--json", other, env=ONE_THREAD)
        assert_refused(merge(*shards[:2], other), cause)

    for spoil, cause in [
        (lambda results: results["shard"]["chunks"].pop(), "does not hold the chunks"),
        (lambda results: results["shard"]["chunks"][0].update(fixture=99), "does not hold the chunks"),
        (lambda results: results["shard"].update(count=0), "does not hold the chunks"),
        (lambda results: results["runs"][1]["fixture"].update(hash="0"), "changed between shards"),
    ]:
        results = json.loads(shards[1].read_text())
        spoil(results)
        other.write_text(json.dumps(results))
        assert_refused(merge(shards[0], other, shards[2]), cause)


def test_shards_from_unlike_machines_give_a_warning(merge, shards, tmp_path):
    results = json.loads(shards[1].read_text())
    results["environment"]["gpu"] = "Another GPU"
    (tmp_path / "other.json").write_text(json.dumps(results))
    assert (
        "The shards had different GPUs: Another GPU in 2;" in merge(shards[0], tmp_path / "other.json", shards[2]).text
    )


def test_bad_flags_are_refused_before_any_work(verify, model, tmp_path):
    for shard in ["0/4", "5/4", "1", "1/2/3", "a/b", "1/99999999999"]:
        assert_refused(verify("--fixture", model, "--shard", shard), "I from 1 to N")
    saved = ["--save-outputs", tmp_path / "saved.h5"]
    assert_refused(verify("--model", "gpt-oss-120b", "--tokens", 1_000_000, *saved), "holds every token in memory")
    assert_refused(verify("--fixture", model, *saved), "takes one fixture")
    assert_refused(verify("--fixture", model / "c.h5", "--shard", "1/2", *saved), "excludes")
    assert_refused(verify("--fixture", model, "--markdown", model / "c.h5"), "is an input")
    assert_refused(verify("--fixture", model, "--tiers", "recorded:other"), "c.h5: there is no 'recorded:other'")
    assert_refused(verify("--fixture", tmp_path), "holds no .h5")
    absent = verify("--fixture", model, tmp_path / "absent.h5")
    assert (absent.returncode, absent.stdout, "absent.h5" in absent.stderr) == (2, "", True)


def test_hashes_of_other_chunks_are_not_called_a_change(run, model, tmp_path):
    flags = ["--fixture", model / "a.HDF5", "--tiers", "cpu", "--batch-sizes", "1,64"]
    run("router-verify", *flags, "--json", tmp_path / "a.json")
    run("router-verify", *flags, "--json", tmp_path / "b.json", "--save-outputs", tmp_path / "b.h5")
    done = run("router-report", "compare", tmp_path / "a.json", tmp_path / "b.json")
    assert done.returncode == 0, done.stdout
    assert "other chunks" in " ".join(done.stdout.split())


# Stands in for the scheduler only: it runs each task at once. docs/scale.md has the run on a real Slurm.
SBATCH = """#!/bin/bash
tasks=1
while [[ $1 == --* ]]; do [[ $1 == --array=* ]] && tasks=${1##*-}; shift; done
for ((task = 1; task <= tasks; task++)); do SLURM_ARRAY_TASK_ID=$task bash "$@" >&2; done
echo 7
"""


def test_the_slurm_scripts_give_the_result_of_one_run(verify, build_folder, model, tmp_path):
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{build_folder / 'bin'}:{os.environ['PATH']}"}
    command = [EXAMPLES / "slurm/submit.sh", "2", tmp_path / "an audit", "--fixture", model, *FLAGS]
    subprocess.run(command, env=env, capture_output=True, check=True)
    merged = json.loads((tmp_path / "an audit/results.json").read_text())
    assert merged["runs"] == verify("--fixture", model, *FLAGS).results["runs"]
    assert "earlier audit" in subprocess.run(command, env=env, capture_output=True, text=True, check=False).stderr


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("nm"), reason="needs x86-64 and nm")
@pytest.mark.parametrize("width", ["avx2", "avx512"])
def test_no_wide_instruction_can_reach_a_narrow_cpu(build_folder, width):
    """The linker keeps one copy of a shared inline function, and start-up code runs on every CPU."""
    (compiled,) = build_folder.glob(f"stages/CMakeFiles/routerlab_reference_{width}.dir/**/*.o")
    listed = subprocess.run(["nm", "--defined-only", compiled], capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[1:] for line in listed.splitlines()]
    shared = [name for kind, name in symbols if kind in "TW" and f"Eigen_{width}" not in name]
    assert [name for name in shared if "call_terminate" not in name] == [
        f"_ZN9routerlab{len('sum_segments_' + width)}sum_segments_{width}ERKNS_11SegmentSumsE"
    ]
    assert not [name for _, name in symbols if name.startswith("_GLOBAL__sub_I")]
