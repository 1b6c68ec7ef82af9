"""--stage norm through the commands: its data, its tiers, and what the engine does for it."""

import shlex

import numpy as np
import pytest

import routerlab
from plain_fixture import HIDDEN, TOKENS, assert_refused, replace, run_for_results, write_fixture
from tier_testing import EXAMPLES, built_root, compile_plugin  # noqa: F401

SMALL = {"stage": "norm", "hidden": 72, "tokens": 32, "batch_sizes": [1, 8, 32], "quick": True}
OWN_PROBES = {"small-rows", "zero-rows", "large-rows", "every-column", "gains", "one-rounding", "non-finite"}


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return str(compile_plugin(EXAMPLES / "norm_plugin.c", tmp_path_factory.mktemp("plugin")))


@pytest.fixture(scope="module")
def forgetful(tmp_path_factory):
    source = tmp_path_factory.mktemp("forgetful") / "forgetful.c"
    source.write_text((EXAMPLES / "norm_plugin.c").read_text().replace("+ epsilon", "+ 0 * epsilon"))
    return compile_plugin(source, source.parent)


def with_norm(path, edit=None):
    def add_norm(file):
        random = np.random.default_rng(1)
        file.attrs["origin"] = "recorded"
        file["norm/x"], file["norm/residual"] = random.normal(size=(2, TOKENS, HIDDEN)).astype(np.float16)
        file["norm/gain"] = random.normal(size=HIDDEN).astype(np.float32)
        file["norm"].attrs.update(epsilon=1e-5, gain_offset=1)
        if edit:
            edit(file)

    write_fixture(path, add_norm)
    return path


def passed_probes(tier):
    return {name for name, probe in tier.probes.items() if probe.verdict == "pass"}


def hash_of(run, path):
    return run("router-fixture", "info", path).stdout.split("hash")[1].split()[0]


@pytest.mark.parametrize(
    ("flags", "described"),
    [
        ({}, "bf16 rows with a residual, bf16 gain, epsilon 1e-06"),
        ({"gain_offset": 1, "norm_epsilon": 0.001, "row_stride": 75}, "gain of 1 + g, epsilon 0.001"),
        ({"model": "gemma-4-26b-a4b", "hidden": 100}, "without a residual, bf16 gain, epsilon 1e-06, scale 0.1"),
    ],
)
def test_our_tier_and_the_c_example_pass(plugin, flags, described):
    results = routerlab.verify(["cpu-norm", plugin], **SMALL | flags)
    assert results, results.text
    assert described in results.run.norm
    for tier in results.tiers.values():
        assert tier.batch_invariant
        assert passed_probes(tier) >= OWN_PROBES | {"row-stride", "empty-batch"}
        assert 0.2 < tier.max_share_of_tolerance <= 1


def test_made_up_rows_are_labelled_so_beside_a_real_router():
    results = routerlab.verify("cpu-norm", stage="norm", tokens=8, batch_sizes=8, checks="norm")
    assert results.run.fixture.name.endswith("granite_layer3.h5")
    assert results.run.fixture.origin == "synthetic"
    assert "SYNTHETIC" in results.markdown


def test_a_fixtures_own_norm_is_used_and_leaves_the_router_alone(run, tmp_path):
    path, plain = with_norm(tmp_path / "norm.h5"), tmp_path / "plain.h5"
    write_fixture(plain)
    results = routerlab.verify("cpu-norm", path, stage="norm", quick=True)
    assert results, results.text
    assert results.run.fixture.origin == "recorded"
    assert results.run.norm == "fp16 rows with a residual, fp32 gain of 1 + g, epsilon 1e-05"
    assert_refused(run("router-verify", "--fixture", path, "--gain-offset", 0), "has a norm of its own")
    routed = [routerlab.verify("cpu", one, batch_sizes=8, checks="logits").tiers["cpu"] for one in (path, plain)]
    assert routed[0].cases == routed[1].cases


def test_the_hash_covers_the_norm_and_survives_an_export(run, tmp_path):
    path = with_norm(tmp_path / "norm.h5")
    assert run("router-fixture", "export", path, "-o", tmp_path / "all.safetensors").returncode == 0
    imported = run("router-fixture", "import", tmp_path / "all.safetensors", "-o", tmp_path / "again.h5")
    assert "Norm: fp16 rows with a residual" in imported.stdout, imported.stderr
    other = with_norm(tmp_path / "other.h5", lambda file: replace(file, "norm/residual", file["norm/x"][...]))
    assert hash_of(run, path) == hash_of(run, tmp_path / "again.h5") != hash_of(run, other)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda file: replace(file, "norm/x", file["norm/x"][1:]), "/norm/x has the shape [39, 96]"),
        (lambda file: replace(file, "norm/residual", np.zeros((TOKENS, HIDDEN), "f4")), "store both in the wider type"),
        (lambda file: replace(file, "norm/gain", np.ones(3, "f4")), "it must be [H]"),
        (lambda file: replace(file, "norm/gain", np.ones(HIDDEN, "i4")), "does not hold floating-point"),
        (lambda file: replace(file, "norm/gain", np.full(HIDDEN, np.inf, "f4")), "must be finite"),
        (lambda file: file.pop("norm/gain"), "no /norm/gain"),
        (lambda file: file["norm"].attrs.pop("epsilon"), "epsilon of /norm is missing"),
        (lambda file: file["norm"].attrs.update(gain_offset=2), "gain offset of /norm is 2"),
    ],
)
def test_a_bad_group_is_refused(run, tmp_path, edit, cause):
    assert_refused(run("router-verify", "--stage", "norm", "--fixture", with_norm(tmp_path / "bad.h5", edit)), cause)


def test_a_users_own_dataset_named_norm_is_ignored(run, tmp_path):
    done = run("router-fixture", "info", with_norm(tmp_path / "own.h5", lambda file: replace(file, "norm", [1.0])))
    assert done.returncode == 0
    assert "/norm is ignored" in done.stdout


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [("--norm-epsilon", "tiny", "a number"), ("--norm-scale", 0, "from 0.0001"), ("--norm-of", "y", "sum or x")],
)
def test_a_bad_flag_is_refused(run, flag, value, cause):
    assert_refused(run("router-verify", "--hidden", 64, flag, value), cause)


def test_a_mistake_is_named_and_its_saved_failure_replays(run, tmp_path, forgetful):
    flags = ["--hidden", 72, "--tokens", 32, "--gain-offset", 1, "--quick", "--save-failures", tmp_path]
    done = run_for_results(run, tmp_path, "router-verify", "--tiers", forgetful, *flags)
    fault = done.tiers[str(forgetful)]["faults"][0]
    assert (done.returncode, fault["found_by"], fault["diagnosis"]) == (1, "small-rows", "It leaves out epsilon.")
    again = run_for_results(run, tmp_path, *shlex.split(fault["replay"]), cwd=tmp_path)
    assert again.returncode == 1
    assert again.tiers[str(forgetful)]["faults"][0]["diagnosis"] == fault["diagnosis"]


def test_shards_merge_to_the_whole_run(run, tmp_path):
    flags = ["--stage", "norm", "--hidden", 8, "--tokens", 20000, "--tiers", "cpu-norm", "--batch-sizes", 512]
    flags += ["--checks", "norm,residual"]
    shards = [tmp_path / f"shard{index}.json" for index in (1, 2)]
    for index, path in enumerate(shards, 1):
        assert run("router-verify", *flags, "--shard", f"{index}/2", "--json", path).returncode == 0
    merged = run_for_results(run, tmp_path, "router-report", "merge", *shards)
    assert merged.results["runs"] == run_for_results(run, tmp_path, "router-verify", *flags).results["runs"]


def test_a_pull_request_is_written_from_both_commands(run, tmp_path, plugin):
    flags = ["--stage", "norm", "--hidden", 72, "--tokens", 32, "--batch-sizes", "1,32", "--quick"]
    files = [tmp_path / "verify.json", tmp_path / "profile.json"]
    for command, path in zip(("router-verify", "router-profile"), files, strict=True):
        done = run(command, *flags, "--tiers", f"cpu-norm,{plugin}", "--json", path)
        assert done.returncode == 0, done.stdout + done.stderr
    body = run("router-report", "pr", *files, "--candidate", plugin, "--baseline", "cpu-norm")
    assert body.returncode == 0, body.stdout + body.stderr
    assert "bf16 rows with a residual" in body.stdout


def test_python_tiers_pass_fail_or_keep_their_own_gain(tmp_path):
    torch = pytest.importorskip("torch")
    kept = {}

    def closure(x, residual, gain, epsilon):
        total = x.float() + residual.float()
        own = kept.setdefault("gain", gain.clone())
        return torch.nn.functional.rms_norm(total, total.shape[1:], own.float(), epsilon), total

    example = f"{EXAMPLES}/norm_torch.py"
    tiers = ["torch-norm", f"{example}:norm", closure, f"{example}:forgets_epsilon"]
    results = routerlab.verify(tiers, **SMALL, save_failures=tmp_path)
    assert [tier.verdict for tier in results.tiers.values()] == ["pass", "pass", "pass", "fail"], results.text
    assert "a gain of its own" in results.tiers["python:closure"].probes["gains"].detail


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [{"hidden": 2880}, {"hidden": 1001, "norm_of": "x", "norm_dtype": "fp16"}])
def test_the_cuda_tier_has_the_cpus_bits(flags):
    results = routerlab.verify(["norm", "cpu-norm"], **SMALL | flags, strict=True)
    assert results, results.text
    assert passed_probes(results.tiers["norm"]) >= OWN_PROBES | {"late-producer", "graph-replay"}
    assert results.difference("norm", "cpu-norm").identical
