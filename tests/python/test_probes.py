"""Preconditions, waivers and baselines; crashes, hangs and Ctrl-C; the invariance audit; saved failures."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from plain_fixture import assert_refused, run_for_results, write_fixture

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "gallery"))
import gallery

FEW = (*gallery.GPT_OSS, "--batch-sizes", "1,17")


@pytest.fixture
def verify(run, tmp_path):
    return lambda *arguments: run_for_results(run, tmp_path, "router-verify", *arguments, cwd=tmp_path)


@pytest.fixture
def kernel(build_folder):
    return lambda name: gallery.tier(build_folder, "cpu", name)


def probe(tier, name):
    return next(one for one in tier["probes"] if one["name"] == name)


def test_a_precondition_and_a_waiver_pass_and_stay_in_the_report(verify, kernel):
    assumes, lacks = kernel("assumes_finite"), kernel("stride_assumed")
    done = verify(*FEW, "--tiers", f"{assumes},{lacks}", "--waive", "row-stride,alignment", "--details")
    assert done.returncode == 0, done.text
    assert probe(done.tiers[assumes], "non-finite")["exemption"] == "precondition"
    assert probe(done.tiers[lacks], "non-finite")["verdict"] == "pass"
    assert [probe(done.tiers[lacks], "row-stride")[key] for key in ("verdict", "exemption")] == ["skipped", "waived"]
    assert "the caller zeroes such rows" in done.text
    assert "row-stride, alignment" in done.text


def test_a_fault_that_the_baseline_shares_is_marked_and_still_fails(verify, kernel):
    shares, alone = kernel("nan_leaves_slots"), kernel("stride_assumed")
    done = verify(*FEW, "--tiers", f"{shares},{alone}", "--baseline", kernel("nan_gives_expert_0"))
    assert done.returncode == 1
    assert list(done.tiers) == [shares, alone]
    assert probe(done.tiers[shares], "non-finite")["baseline_fails_too"]
    assert not probe(done.tiers[alone], "row-stride")["baseline_fails_too"]
    assert "which the baseline fails too" in done.text


def test_a_faulty_baseline_that_is_not_listed_fails_nobody(verify, kernel):
    assert verify(*FEW, "--tiers", "cpu", "--baseline", kernel("bias_dropped")).returncode == 0


def test_a_clean_refusal_of_a_layout_passes_and_the_rule_for_ties_is_told(verify, kernel):
    names = [kernel("refuses_strides"), kernel("ties_to_higher")]
    done = verify(*FEW, "--tiers", ",".join(names), "--details")
    assert done.returncode == 0, done.text
    assert probe(done.tiers[names[0]], "row-stride")["verdict"] == "unsupported"
    assert "the rows must be dense" in done.text
    assert [probe(done.tiers[name], "ties")["detail"].split()[-2] for name in names] == ["lower", "higher"]


def test_a_gate_on_a_fixture_of_logits_takes_the_probes(verify, tmp_path):
    def keep_logits(file):
        file.move("outputs/mine/logits", "logits")
        del file["hidden_states"], file["router/weight"], file["outputs"]

    write_fixture(tmp_path / "logits.h5", keep_logits)
    done = verify("--fixture", "logits.h5", "--tiers", "cpu-gate")
    assert done.returncode == 0, done.text
    passed = {one["name"] for one in done.tiers["cpu-gate"]["probes"] if one["verdict"] == "pass"}
    assert passed >= {"negative", "extremes", "non-finite", "ties", "row-stride", "empty-batch"}


def test_a_crash_and_a_hang_name_their_case_and_spare_the_others(verify, kernel):
    crashes, hangs = kernel("empty_batch_crashes"), kernel("hangs")
    some = ("--checks", "probes", "--probes", "batch-edges,empty-batch,ties")
    done = verify(*FEW, "--tiers", f"{crashes},{hangs},cpu", "--timeout", 2, *some)
    assert [tier["verdict"] for tier in done.tiers.values()] == ["crashed", "crashed", "pass"], done.text
    assert "empty-batch probe at M = 0" in done.tiers[crashes]["reason"]
    assert "batch-edges probe at M = 5" in done.tiers[hangs]["reason"]
    assert probe(done.tiers[hangs], "ties")["verdict"] == "skipped"
    assert [one["verdict"] for one in done.tiers["cpu"]["probes"]] == ["pass"] * 3


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_ctrl_c_leaves_no_process_and_no_file(build_folder, kernel, tmp_path):
    """The worker starts a child of its own in the warm-up audit, as a JIT compiler does, and then hangs."""
    (tmp_path / "tmp").mkdir()
    command = [build_folder / "bin/router-verify", *FEW, "--tiers", kernel("hangs_while_compiling")]
    command += ["--checks", "warmup", "--json", "results.json"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job starts with it ignored
    ) as process:
        pids = next(line for line in process.stderr if line.startswith("compiling")).split()[1:]
        assert list((tmp_path / "tmp").iterdir())
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
    deadline = time.monotonic() + 5
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_running, pids))
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]


def test_the_audit_groups_every_batch_size_by_its_bits(verify, kernel):
    name = kernel("order_by_batch_size")
    done = verify("--hidden", 40, "--experts", 8, "--tokens", 64, "--tiers", name, "--checks", "invariance")
    assert done.returncode == 1
    audit = done.tiers[name]["invariance"]
    usual, other = audit["classes"]
    assert other["batch_sizes"] == [2, 17, 128]
    edges = {power + step for power in (512, 1024, 2048, 4096, 8192) for step in (-1, 0, 1)}
    assert set(usual["batch_sizes"]) == (set(range(1, 301)) | edges | {1031, 3001, 4099}) - {2, 17, 128}
    assert sum(audit["ulp_histogram"]) == other["from_first_class"]["logits"] == 128 * 8
    assert sum(audit["ulp_histogram"][1:]) == other["from_first_class"]["logits_differing"] > 0
    assert {one["name"] for one in audit["rebatchings"]} == {
        "repeats",
        "row position",
        "neighbours",
        "data-parallel split",
    }


def test_the_smallest_margin_is_in_the_smallest_batch_and_counts_as_at_risk(verify, kernel, tmp_path):
    def tie_one_token(file):
        file["hidden_states"][23] = 0

    write_fixture(tmp_path / "f.h5", tie_one_token)
    name = kernel("order_by_batch_size")
    done = verify("--fixture", "f.h5", "--tiers", name, "--checks", "invariance", "--batch-sizes", "1,2,16")
    audit = done.tiers[name]["invariance"]
    assert (audit["tokens_at_risk"], audit["tokens"]) == (1, 40)
    # A row of zeros has the same logits in any order, so only the second row of M = 2 can differ.
    assert 0 < audit["classes"][1]["from_first_class"]["logits_differing"] <= 16


def test_a_recordings_failure_is_diagnosed_and_saved_with_its_rows(verify, tmp_path):
    def scale_twice(file):
        file["router"].attrs["scale"] = 2.0
        file["outputs/mine/expert_weights"][...] = file["outputs/mine/expert_weights"][()] * 4

    write_fixture(tmp_path / "f.h5", scale_twice)
    [fault] = verify("--fixture", "f.h5", "--tiers", "recorded:mine").tiers["recorded:mine"]["faults"]
    assert (fault["kind"], "scale twice" in fault["diagnosis"]) == ("weights", True)
    again = verify(*fault["replay"].split()[1:])
    assert (again.returncode, again.results["runs"][0]["tokens"]) == (1, 24)
    assert len(list((tmp_path / "routerlab-failures").iterdir())) == 1


@pytest.mark.parametrize("folder", ["none", "taken/below"])
def test_failures_that_are_not_saved_cost_no_result(verify, kernel, tmp_path, folder):
    (tmp_path / "taken").write_text("")
    done = verify(*FEW, "--tiers", kernel("bias_dropped"), "--checks", "logits", "--save-failures", folder)
    assert done.returncode == 1
    assert [fault["saved"] for fault in done.tiers[kernel("bias_dropped")]["faults"]] == [""]
    assert ("could not be saved" in done.text) == (folder != "none")


def test_layers_of_one_shape_are_probed_once(verify, tmp_path):
    for layer in "01":
        write_fixture(tmp_path / f"layer{layer}.h5")
    done = verify("--fixture", tmp_path, "--tiers", "cpu", "--batch-sizes", "1,8", "--waive", "ties")
    assert [bool(run["tiers"][0]["probes"]) for run in done.results["runs"]] == [True, False]
    assert "probes waived: ties" in done.text


def test_the_sweep_finds_a_tail_that_no_preset_has(verify, kernel):
    flags = ("--tokens", 2, "--batch-sizes", 2, "--checks", "logits", "--save-failures", "none")
    done = verify("--sweep", "--tiers", kernel("tail_of_h"), *flags)
    verdicts = {run["fixture"]["name"]: run["tiers"][0]["verdict"] for run in done.results["runs"]}
    assert (verdicts["hidden-tail"], verdicts["gpt-oss-120b"], verdicts["deepseek-v3"]) == ("fail", "pass", "pass")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--waive nan", "non-finite"),
        ("--probes tie", "no probe 'tie'"),
        ("--probes ties --checks logits", "--checks"),
        ("--baseline all", "one tier"),
        ("--sweep --model gpt-oss-20b", "--model"),
    ],
)
def test_bad_usage_exits_2(run, tmp_path, arguments, cause):
    assert_refused(run("router-verify", *arguments.split(), cwd=tmp_path), cause)
