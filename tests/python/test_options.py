"""The formula's further options, through fixtures, Python tiers, plug-ins and the layout."""

import runpy
from functools import partial
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import routerlab
from plain_fixture import EXPERTS, TOKENS, TOP_K, assert_refused, run_for_results, write_fixture
from tier_testing import REPOSITORY, TIERS, built_root, compile_plugin, told  # noqa: F401

FEW = {"batch_sizes": [1, 7, 40], "save_failures": "none"}
# Never write this file again: it stands for those that users already have.
VERSION_2 = REPOSITORY / "tests/data/fixture_v2.h5"
REPLICAS = np.stack([np.roll(np.arange(EXPERTS), 5), np.arange(EXPERTS) + EXPERTS], axis=1)


@pytest.fixture(scope="module")
def formula():
    pytest.importorskip("torch")
    return SimpleNamespace(**runpy.run_path(TIERS / "whole_formula.py"))


def verified(tiers, fixture=None, **flags):
    return list(routerlab.verify(tiers, fixture, **FEW | flags).tiers.values())


def fixture_with(folder, datasets=None, version=2, **rule):
    def edit(file):
        del file["outputs"]
        if version:
            file.attrs["format_version"] = version
        file["router"].attrs.update(rule)
        for name, values in (datasets or {}).items():
            file[name] = values

    write_fixture(folder / "options.h5", edit)
    return folder / "options.h5"


def cause_of(tier):
    return " ".join(str(fault) for fault in tier.faults)


def test_a_file_of_version_2_stays_readable(run):
    done = run("router-verify", "--fixture", VERSION_2, "--tiers", "recorded:torch,cpu,cpu-twin", "--quick")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("model", "version"), [("mixtral-8x7b", 1), ("grok-1", 2)])
def test_only_a_fixture_with_an_option_is_of_version_2(run, tmp_path, model, version):
    run("router-fixture", "synth", "--model", model, "--tokens", 2, "-o", tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.attrs["format_version"] == version


REFUSED = {
    "format_version to 2": {"soft_cap": 30, "version": None},
    "softcap of /router is not understood": {"softcap": 30},
    "/router/bias_vl is not understood": {"datasets": {"router/bias_vl": np.zeros(EXPERTS)}},
    "but no /token_ids": {
        "datasets": {"router/image_bias": np.zeros(EXPERTS), "router/selection_bias": np.zeros(EXPERTS)},
        "image_token_last": 3,
    },
    "pad rows with -1": {"datasets": {"router/replicas": REPLICAS * [1, 0]}},
    "holds -1 in row 5": {"datasets": {"router/replicas": REPLICAS - 1}},
    "must be [tokens, k]": {"datasets": {"given_ids": np.zeros((TOKENS, TOP_K + 1), "i4")}},
    "/given_ids holds 16": {"datasets": {"given_ids": np.full((TOKENS, TOP_K), EXPERTS)}},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_whose_options_are_in_doubt_is_refused(run, tmp_path, cause):
    assert_refused(run("router-fixture", "info", fixture_with(tmp_path, **REFUSED[cause])), cause)


@pytest.mark.parametrize(
    ("model", "option", "cause"),
    [
        ("phi-3.5-moe", "mixer_threshold", "ignores mixer_threshold"),
        ("kimi-k2+sum-floor", "sum_floor", "ignores sum_floor"),
        ("qwen3-30b+given-ids", "given_ids", "ignores the given ids"),
    ],
)
def test_a_python_gate_passes_with_an_option_and_is_told_when_it_forgets_it(formula, model, option, cause):
    tiers = {"right": formula.gate, "forgets": partial(formula.gate, forget=option)}
    right, forgets = verified(tiers, model=model, hidden=64, experts=16, tokens=40)
    assert right, told(right)
    assert cause in cause_of(forgets)


def test_a_python_gate_gets_many_options_at_once(formula):
    (tier,) = verified(formula.gate, VERSION_2)
    assert tier, told(tier)


def test_the_replica_may_change_with_the_row(formula, tmp_path):
    saved, fixture = tmp_path / "saved.h5", fixture_with(tmp_path, {"router/replicas": REPLICAS})
    (tier,) = verified(formula.gate, fixture, checks="invariance", require_invariant=True, save_outputs=saved)
    assert tier, told(tier)
    with h5py.File(saved) as file:
        (ids,) = (group["expert_ids"][:] for group in file["outputs"].values())
    assert ids[::2].max() < EXPERTS <= ids[1::2].min()
    assert routerlab.verify(f"recorded:{tier.name}", saved)


def test_ids_that_are_mapped_to_replicas_twice_fail(formula, tmp_path):
    once, twice = verified(
        [formula.gate, formula.maps_twice], fixture_with(tmp_path, {"router/replicas": REPLICAS[:, 0]})
    )
    assert once, told(once)
    assert "maps ids to replicas twice" in cause_of(twice)


def test_packed_outputs_and_padding_by_count(formula, tmp_path):
    wrong = [partial(formula.packed, swap=True), partial(formula.counted, slack=1), formula.not_packed]
    tiers = verified([formula.packed, formula.counted, *wrong], fixture_with(tmp_path), probes="padding,empty-batch")
    assert [tier.verdict for tier in tiers] == ["pass", "pass", "fail", "fail", "crashed"]
    assert "is padding" in told(tiers[3])
    assert "one int32 tensor" in told(tiers[4])


def test_a_plugin_is_handed_only_the_options_that_it_names(tmp_path):
    plugin = compile_plugin(TIERS / "capped_gate.c", tmp_path)
    names = [str(plugin), f"{plugin}?silent=1"]

    def verify(**options):
        fixture = fixture_with(tmp_path, top_k=1, scoring="sigmoid", renormalize=0, **options)
        return verified(names, fixture)

    knows, silent = verify(soft_cap=2)
    assert (knows.verdict, silent.verdict) == ("pass", "unsupported")
    assert "uses soft_cap" in silent.reason
    assert "uses logit_scale" in verify(soft_cap=2, logit_scale=3)[0].reason
    assert all(verify(zero_experts=4))


@pytest.mark.parametrize("option", ["zero_experts", "shared_experts"])
def test_the_layout_sends_zero_and_shared_experts_nowhere(run, tmp_path, option):
    logits = write_fixture(tmp_path / "plain.h5")
    flags = ("--fixture", fixture_with(tmp_path, **{option: 2}), "--stage", "layout", "--ep", 2, "--quick")
    assert run("router-verify", *flags, "--tiers", "cpu-layout").returncode == 0
    done = run_for_results(run, tmp_path, "router-profile", *flags, "--tiers", "cpu-layout", "--batch-sizes", 1)
    ids = np.argsort(-logits)[:, :TOP_K] if option == "zero_experts" else np.argsort(-logits[:, :-2])[:, : TOP_K - 2]
    assert done.results["runs"][0]["load"]["expert_pairs"] == list(np.bincount(ids.ravel(), minlength=EXPERTS)[:-2])


def test_the_layout_refuses_replicas(run, tmp_path):
    fixture = fixture_with(tmp_path, {"router/replicas": REPLICAS})
    assert_refused(run("router-verify", "--fixture", fixture, "--stage", "layout"), "has replicas")
