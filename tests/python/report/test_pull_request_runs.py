"""What router-report pr runs when it is given no results: its flags, its baseline and its search for peers."""

import json
import re
import xml.etree.ElementTree as ET

import pytest

from tier_testing import compile_c

SMALL = ["--hidden", 64, "--experts", 8, "--top-k", 2, "--tokens", 32, "--batch-sizes", "1,8", "--quick"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

# The pauses are far longer than any noise, so that the order of the times is certain.
KERNEL = r"""
#include <routerlab/plugin.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

static float at(const rl_matrix* matrix, int64_t row, int64_t column) {
  const uint32_t bits = (uint32_t)((const uint16_t*)matrix->data)[row * matrix->stride + column] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static const char* launch(void* context, void* prepared, const rl_router* router, rl_batch* batch) {
  (void)context, (void)prepared;
  ACT;
  for (int64_t token = 0; token < batch->tokens; ++token) {
    for (int expert = 0; expert < router->experts; ++expert) {
      double sum = 0;
      for (int h = 0; h < router->hidden; ++h)
        sum += (double)at(&batch->hidden, token, h) * at(&router->weight, expert, h);
      ((float*)batch->logits.data)[token * batch->logits.stride + expert] = (float)sum;
    }
  }
  return 0;
}

const char* rl_describe_tier(rl_tier* tier) {
  tier->version = RL_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->logits_dtype = RL_FP32;
  tier->launch = launch;
  return 0;
}
"""
ACTS = {
    "slow": "usleep(20000)",
    "quick": "usleep(500)",
    "crashes": "raise(SIGSEGV)",
    "hangs": "sleep(100)",
    "wrong": "if (batch->tokens > 0) return 0",
}


def shown(body):
    return re.sub(r"<details>.*?</details>", "", body, flags=re.DOTALL)


def flags_of(run, *command):
    return set(re.findall(r"(?:^  |,)(--[a-z-]+)", run(*command, "--help").stdout, re.MULTILINE))


def test_it_takes_every_flag_of_both_commands(run):
    theirs = flags_of(run, "router-verify") | flags_of(run, "router-profile")
    assert {"--expect-kernel", "--rounds", "--ep"} < theirs
    assert theirs - flags_of(run, "router-report", "pr") == {"--version"}


def test_each_flag_reaches_its_command_and_the_audits_only_the_candidate(run, tmp_path):
    flags = ["--rounds", 11, "--checks", "invariance", "--waive", "ties", "--require-invariant", "--json", "r.json"]
    outputs = ["--csv", "r.csv", "--svg", "a b", "-o", "body.md", "--label", "mine", "--purpose", "Why."]
    tiers = ["--candidate", "cpu-gate@1-64", "--baseline", "cpu-gate"]
    done = run("router-report", "pr", *SMALL, *tiers, *flags, *outputs, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    timed, verified = (
        json.loads((tmp_path / f"r-{kind}.json").read_text())["runs"][0] for kind in ("profile", "verify")
    )
    assert {(timing["stage"], timing["samples"]) for timing in timed["timings"]} == {("gate", 11)}
    assert {tier["name"]: bool(tier["probes"]) for tier in verified["tiers"]} == {
        "cpu-gate@1-64": True,
        "cpu-gate": False,
    }
    assert (tmp_path / "r-verify.csv").exists() and (tmp_path / "r-profile.csv").exists()
    body = shown((tmp_path / "body.md").read_text())
    assert body.startswith("## Purpose\n\nWhy.\n\nmine passes verification")
    assert "mine had these edge cases waived: ties." in body
    assert "](a%20b/body-speed-up.svg)" in body
    assert "Speed-up of mine over cpu-gate" in ET.parse(tmp_path / "a b/body-speed-up.svg").getroot().itertext()


def test_an_audit_that_was_not_made_gives_no_body(run, tmp_path):
    flags = ["--candidate", "cpu@1-64", "--baseline", "cpu", "--expect-kernel", "k:1", "-o", "body.md"]
    done = run("router-report", "pr", *SMALL, *flags, cwd=tmp_path)
    assert (done.returncode, "the dispatch check was not made" in done.stderr) == (3, True)
    assert list(tmp_path.iterdir()) == []


def test_without_any_peer_the_baseline_is_a_built_in_tier_of_the_same_step(run):
    done = run(
        "router-report", "pr", *SMALL, "--candidate", "cpu-gate@1-64", env=NO_GPU | {"ROUTERLAB_PYTHON": "false"}
    )
    assert done.returncode == 0, done.stderr
    assert "passes verification, and against cpu-gate " in done.stdout


@pytest.mark.gpu
def test_the_baseline_is_vllm_where_it_is_installed(run):
    if run("router-profile", "--tiers", "vllm", "--batch-sizes", 1, "--quick").returncode != 0:
        pytest.skip("needs vLLM")
    done = run("router-report", "pr", "--candidate", "gate", "--quick")
    assert done.returncode == 0, done.stderr
    assert "gate passes verification, and against vllm " in done.stdout


def test_a_quicker_peer_gets_a_column_and_a_broken_one_spoils_nothing(run, tmp_path):
    (tmp_path / "kernel.c").write_text(KERNEL)
    for name, act in ACTS.items():
        compile_c(
            tmp_path / "kernel.c", tmp_path / f"{name}.so", "-shared", "-fPIC", "-D_DEFAULT_SOURCE", f"-DACT={act}"
        )

    flags = ["--peers", "./crashes.so,./hangs.so,./wrong.so,./quick.so", "--peer-timeout", 2, "--rounds", 9]
    tiers = ["--candidate", "cpu", "--baseline", "./slow.so", "--batch-sizes", 8]
    done = run("router-report", "pr", *SMALL[:8], "--quick", *tiers, *flags, cwd=tmp_path, env=NO_GPU)
    assert done.returncode == 0, done.stderr
    body = shown(done.stdout)
    assert "cpu passes verification" in body
    assert "| speed-up over slow.so | quick.so (µs) | speed-up over it |" in body
    assert "too long to compile: ./crashes.so, ./hangs.so and ./wrong.so." in body
