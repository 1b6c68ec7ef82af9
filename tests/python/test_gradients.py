"""--checks gradients: right backward passes pass under every rule, and wrong ones fail and are explained."""

import pytest

from plain_fixture import run_for_results

pytest.importorskip("torch")

TIERS = "tests/python/tiers/backward.py"
HONEST = [*(f"{TIERS}:{name}" for name in ("route", "logits", "in_bf16", "prepared_into_out")), f"{TIERS}:gate"]
FAULTS = {
    "dropped": "No gradient reaches the weight from its weights",
    "too-large": "The gradient of the weight is 1.05 times the right one",
    "constant-sum": "for a loss on its weights, the gradient of the weight",
    "frozen-bias": "No gradient reaches the bias",
    "frozen-input": "No gradient reaches the hidden states",
    "frozen-logits": "No gradient reaches the weight from its logits",
    "in-place": "modified by an inplace operation",
}
RULES = ["deepseek-v3+replicas", "deepseek-v4-flash-hash", "grok-1", "inkling", "kimi-k2+sum-floor", "muse-spark"]
RULES += ["olmoe-1b-7b", "phi-3.5-moe", "qwen3-30b+given-ids"]


def gradients_of(tier):
    return next(check for check in tier["checks"] if check["check"] == "gradients")


@pytest.fixture(scope="module")
def tiers(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gradients")
    names = ",".join([*HONEST, *(f"{TIERS}:route?fault={fault}" for fault in FAULTS)])
    shape = ("--model", "gpt-oss-20b", "--hidden", 128, "--quick")
    done = run_for_results(
        run, folder, "router-verify", *shape, "--checks", "gradients", "--tiers", names, "--save-failures", folder
    )
    assert done.returncode == 1, done.text
    return done.tiers


@pytest.mark.parametrize("name", HONEST)
def test_a_right_backward_pass_passes(tiers, name):
    assert (tiers[name]["verdict"], gradients_of(tiers[name])["verdict"]) == ("pass", "pass"), tiers[name]["failures"]


@pytest.mark.parametrize(("fault", "words"), FAULTS.items())
def test_a_wrong_one_fails_only_this_check(tiers, fault, words):
    tier = tiers[f"{TIERS}:route?fault={fault}"]
    assert [check["check"] for check in tier["checks"] if check["verdict"] == "fail"] == ["gradients"]
    assert words in tier["faults"][0]["diagnosis"] + tier["failures"][0]["message"]
    assert "--checks gradients" in tier["faults"][0]["replay"]


def test_autograd_agrees_with_the_reference_under_every_rule(run, tmp_path):
    paths = [tmp_path / f"{name}.h5" for name in RULES]
    for seed, (name, path) in enumerate(zip(RULES, paths, strict=True)):
        made = run(
            "router-fixture", "synth", "--model", name, "--hidden", 64, "--tokens", 17, "--seed", seed, "-o", path
        )
        assert made.returncode == 0, made.stderr
    flags = ("--checks", "gradients", "--batch-sizes", 17, "--tiers", f"{TIERS}:route,{TIERS}:gate")
    done = run_for_results(run, tmp_path, "router-verify", "--fixture", *paths, *flags, "--save-failures", "none")
    verdicts = [gradients_of(tier)["verdict"] for one in done.results["runs"] for tier in one["tiers"]]
    assert (done.returncode, verdicts) == (0, ["pass"] * 2 * len(RULES)), done.text


def test_it_runs_only_by_name_and_a_tier_without_a_backward_pass_does_not_pass_it(run, tmp_path):
    shape = ("--hidden", 64, "--experts", 8, "--quick", "--tiers", "cpu")
    done = run_for_results(run, tmp_path, "router-verify", *shape, "--checks", "gradients")
    assert done.returncode == 3 and "gradients: it has no backward pass" in done.text
    done = run_for_results(run, tmp_path, "router-verify", *shape, "--checks", "all")
    assert "gradients" not in [check["check"] for check in done.tiers["cpu"]["checks"]]
