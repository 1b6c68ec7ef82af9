"""router-verify from the command line to its exit code and reports."""

import re

import numpy as np
import pytest

from plain_fixture import TOKENS, TOP_K, assert_refused, run_for_results, softmax, write_fixture

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
GPU_TIERS = ["cublas", "cublas-fp32", "cublas-tuned", "cublas-fp32-tuned", "gemv", "mma", "ladder", "gate"]
SMALL = ["--hidden", 64, "--experts", 8, "--top-k", 2, "--tokens", 32, "--batch-sizes", "1,5"]
TOKEN = 17


@pytest.fixture
def verify(run, tmp_path):
    return lambda *arguments, **options: run_for_results(run, tmp_path, "router-verify", *arguments, **options)


class Recording:
    """Spoils one token of a correct recording."""

    def __init__(self, verify, path):
        self.verify, self.path = verify, path
        self.logits = write_fixture(path)[TOKEN]
        self.ranked = np.argsort(-self.logits)

    def failure(self, check, **rows):
        def edit(file):
            for name, row in rows.items():
                if row is None:
                    del file["outputs/mine"][name]
                else:
                    file["outputs/mine"][name][TOKEN] = row

        write_fixture(self.path, edit)
        done = self.verify("--fixture", self.path, "--tiers", "recorded:mine")
        assert done.returncode == 1, done.text
        tier = done.tiers["recorded:mine"]
        assert tier["verdict"] == "fail"
        assert {failure["token"] for failure in tier["failures"]} == {TOKEN}
        failure = next(failure for failure in tier["failures"] if failure["check"] == check)
        assert failure["message"] in done.text
        assert f"token {TOKEN}" in failure["message"]
        return failure


@pytest.fixture
def recording(verify, tmp_path):
    return Recording(verify, tmp_path / "fixture.h5")


def shows(failure, *values):
    numbers = [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", failure["message"])]
    return all(any(number == pytest.approx(value, rel=5e-3) for number in numbers) for value in values)


def test_a_wrong_logit_fails_with_both_values(recording):
    expert = recording.ranked[-1]
    logits = recording.logits.copy()
    logits[expert] -= 0.125
    failure = recording.failure("logits", logits=logits)
    assert failure["expert"] == expert
    assert f"expert {expert}" in failure["message"]
    assert shows(failure, logits[expert], recording.logits[expert]), failure


@pytest.mark.parametrize("own_logits", [{}, {"logits": None}], ids=["with logits", "ids alone"])
def test_a_wrong_expert_fails_with_both_values_and_the_margin(recording, own_logits):
    missed, wrong = recording.ranked[[TOP_K - 1, TOP_K + 2]]
    ids = [*recording.ranked[: TOP_K - 1], wrong]
    failure = recording.failure("routing", expert_ids=ids, expert_weights=softmax(recording.logits[ids]), **own_logits)
    assert f"expert {wrong}" in failure["message"]
    assert f"expert {missed}" in failure["message"]
    values = recording.logits[[missed, wrong]]
    assert shows(failure, *values, values[0] - values[1]), failure


def test_a_duplicate_id_fails(recording):
    failure = recording.failure("routing", expert_ids=recording.ranked[[0, 1, 1]])
    assert failure["expert"] == recording.ranked[1]


@pytest.mark.parametrize("bad_id", [-1, 16, (1 << 32) + 1])
def test_an_id_out_of_range_fails(recording, bad_id):
    recording.failure("routing", expert_ids=[*recording.ranked[:2], bad_id])


def test_a_nan_logit_fails(recording):
    failure = recording.failure("logits", logits=np.where(np.arange(16) == 5, np.nan, recording.logits))
    assert failure["expert"] == 5
    assert "nan" in failure["message"].lower()
    assert shows(failure, recording.logits[5])


@pytest.mark.parametrize("factor", [np.nan, 1.001, 0])
def test_a_wrong_weight_fails(recording, factor):
    weights = softmax(recording.logits[recording.ranked[:TOP_K]])
    failure = recording.failure("weights", expert_weights=weights * [1, factor, 1])
    assert failure["expert"] == recording.ranked[1]
    assert shows(failure, weights[1])


def test_narrow_logits_pass_only_when_declared(verify, tmp_path):
    def narrow(file):
        del file["outputs/mine/expert_ids"], file["outputs/mine/expert_weights"]
        logits = file["outputs/mine/logits"]
        logits[...] = logits[()].astype(np.float16)
        file.copy("outputs/mine", "outputs/declared")
        file["outputs/declared"].attrs["logits_precision"] = "fp16"

    write_fixture(tmp_path / "f.h5", narrow)
    done = verify("--fixture", tmp_path / "f.h5", "--tiers", "recorded:mine,recorded:declared")
    assert done.returncode == 1
    assert [tier["verdict"] for tier in done.tiers.values()] == ["fail", "pass"]
    assert "logits_precision" in done.text


def test_the_reference_reproduces_the_real_models_routing(verify):
    done = verify("--tiers", "recorded:model")
    assert done.returncode == 0, done.text
    assert "shipped" in done.stderr
    routing = done.tiers["recorded:model"]["routing"]
    assert routing["same"] + routing["near_ties"] == routing["tokens"] == 4096
    assert 0 < routing["near_ties"] < 80
    assert done.results["runs"][0]["fixture"]["origin"] == "recorded"


def test_without_a_gpu_the_cpu_tiers_pass_and_the_others_say_why_not(verify):
    done = verify(*SMALL, env=NO_GPU)
    assert done.returncode == 0, done.text
    assert done.tiers["cpu"]["verdict"] == done.tiers["cpu-gate"]["verdict"] == "pass"
    assert done.tiers["cpu"]["batch_invariant"] is True
    for name in GPU_TIERS:
        assert done.tiers[name]["verdict"] == "skipped"
        assert done.tiers[name]["reason"]
    assert "synthetic" in done.stdout.lower()


@pytest.mark.parametrize("model", ["gpt-oss-120b", "deepseek-v2", "deepseek-v3", "deepseek-v4-flash", "glm-4.5"])
def test_the_cpu_tiers_pass_on_each_kind_of_rule(verify, model):
    done = verify("--model", model, "--tokens", 64, "--batch-sizes", "1,7", "--tiers", "cpu,cpu-gate")
    assert done.returncode == 0, done.text
    assert done.tiers["cpu"]["routing"]["tokens"] >= 64


@pytest.mark.parametrize(
    "arguments",
    [["--tiers", "cpu,mma"], ["--tiers", "cpu", "--expect-kernel", "gemm:1"]],
    ids=["a GPU tier", "a kernel audit"],
)
def test_asking_for_what_the_machine_cannot_do_exits_3(verify, arguments):
    done = verify(*SMALL, *arguments, env=NO_GPU)
    assert done.returncode == 3, done.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--tiers mam", "no tier 'mam'"),
        ("--tiers recorded:absent", "absent"),
        ("--tiers cpu@9-1", "9-1"),
        ("--batch-sizes 8-1", "--batch-sizes"),
        ("--checks logit", "logit"),
        ("--model gpt-5", "gpt-oss-120b"),
        ("--model gpt-oss-20b --fixture f.h5", "--fixture"),
        ("--hidden 8 --experts 4 --top-k 5", "top_k is 5"),
        ("--logits-dtype int8", "bf16, fp16 or fp32"),
        ("--tiers cpu --expect-kernel gemm", "NAME:SIZES"),
        ("--tiers cpu --expect-kernel mma=gemm:1", "not in this run"),
        ("--json absent/results.json", "cannot write"),
        ("--frobnicate", "--help"),
    ],
)
def test_bad_usage_exits_2(run, tmp_path, arguments, cause):
    assert_refused(run("router-verify", *arguments.split(), cwd=tmp_path), cause)


def test_json_is_versioned_and_markdown_keeps_a_name_as_text(verify, tmp_path):
    write_fixture(tmp_path / "f.h5", lambda file: file.move("outputs/mine", "outputs/a|<b>"))
    done = verify("--fixture", tmp_path / "f.h5", "--batch-sizes", 1, "--markdown", tmp_path / "r.md", env=NO_GPU)
    assert done.returncode == 0, done.text
    assert (done.results["format"], done.results["format_version"]) == ("routerlab-verify", 1)
    [pair] = [p for p in done.results["runs"][0]["pairs"] if {p["first"], p["second"]} == {"cpu", "recorded:a|<b>"}]
    assert (pair["difference"]["tokens"], pair["difference"]["rerouted"]) == (TOKENS, 0)
    markdown = (tmp_path / "r.md").read_text()
    assert done.results["runs"][0]["fixture"]["hash"] in markdown
    assert not any("a|<b>" in line for line in markdown.splitlines() if line.startswith("|"))


def test_saved_outputs_verify_as_recordings(verify, tmp_path):
    first = verify(*SMALL, "--tiers", "cpu", "--save-outputs", tmp_path / "saved.h5")
    again = verify("--fixture", tmp_path / "saved.h5", "--tiers", "recorded:cpu")
    assert (first.returncode, again.returncode) == (0, 0), first.text + again.text
    assert again.tiers["recorded:cpu"]["logit_errors"]["max_ut"] == first.tiers["cpu"]["logit_errors"]["max_ut"]


@pytest.mark.gpu
@pytest.mark.parametrize("model", [None, "gpt-oss-120b", "deepseek-v3"])
def test_every_tier_passes_on_the_gpu(verify, model):
    done = verify(*(["--model", model] if model else []))
    assert done.returncode == 0, done.stdout + done.stderr
    assert {name: done.tiers[name]["verdict"] for name in GPU_TIERS} == dict.fromkeys(GPU_TIERS, "pass")
    assert done.tiers["mma"]["batch_invariant"] is True
    if model:
        assert done.tiers["ladder"]["batch_invariant"] is False


@pytest.mark.gpu
def test_the_ladder_fails_where_invariance_or_one_kernel_is_required(verify):
    sizes = ["--model", "gpt-oss-120b", "--tokens", 512, "--batch-sizes", "1,512", "--tiers", "mma,ladder"]
    done = verify(*sizes, "--require-invariant", "--expect-kernel", "mma_logits:1-512")
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.tiers["mma"]["verdict"] == "pass", done.stdout
    assert {failure["check"] for failure in done.tiers["ladder"]["failures"]} == {"invariance", "dispatch"}, done.stdout


@pytest.mark.gpu
def test_our_tiers_load_nothing_after_their_warm_up(verify):
    done = verify("--model", "gpt-oss-120b", "--tokens", 512, "--tiers", "mma,gate", "--checks", "warmup")
    assert done.returncode == 0, done.stdout + done.stderr
    for tier in done.tiers.values():
        assert [check["verdict"] for check in tier["checks"] if check["check"] == "warmup"] == ["pass"]
        assert tier["late_loads"] == []


def test_saved_outputs_of_a_gate_on_bf16_logits_pass_as_a_recording(run, tmp_path):
    saved = tmp_path / "saved.h5"
    first = run("router-verify", "--tiers", "cpu-gate", "--logits-dtype", "bf16", "--quick", "--save-outputs", saved)
    assert first.returncode == 0, first.stdout + first.stderr
    again = run("router-verify", "--fixture", saved, "--tiers", "recorded:cpu-gate")
    assert again.returncode == 0, again.stdout + again.stderr
