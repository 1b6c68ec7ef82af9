"""--stage align: our tiers, users' own in C and Python, planted faults, tiers that cover the gate, and the peers."""

import shlex
import sys

import pytest

import routerlab
from plain_fixture import assert_refused
from tier_testing import EXAMPLES, TIERS, built_root, compile_plugin, failed_checks, told  # noqa: F401

SMALL = {"stage": "align", "hidden": 16, "experts": 12, "top_k": 3, "tokens": 64, "batch_sizes": [0, 1, 41, 300]}


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return compile_plugin(TIERS / "faulty_align.c", tmp_path_factory.mktemp("plugin"))


def findings(tier):
    return {finding.name: finding.text for finding in tier.findings}


def test_our_tiers_pass_on_a_model_in_every_variant(has_gpu):
    results = routerlab.verify(stage="align", model="granite-1b-a400m", quick=True, block_size=[1, 48], ep=[1, 3, 40])
    assert results, results.text
    for name in ["cpu-align", *["align"] * has_gpu]:
        tier = results.tiers[name]
        assert {check.check for check in tier.checks if check.verdict == "pass"} >= {"tables", "unused", "replay"}
        assert (tier.order, tier.findings) == ("stable", [])
        assert {probe.verdict for probe in tier.probes.values()} == {"pass"}
        assert {"block-edges", "most-padding", "unrouted", "repeats"} <= set(tier.probes)


def test_our_tiers_can_write_the_three_tables_alone(has_gpu):
    tiers = [f"{name}?tables=blocks" for name in ["cpu-align", *["align"] * has_gpu]]
    results = routerlab.verify(tiers, stage="align", model="granite-1b-a400m", quick=True)
    assert results, results.text
    assert [results.tiers[name].verdict for name in tiers] == ["pass"] * len(tiers)
    with pytest.raises(routerlab.BadInput, match="tables cannot be 'no': use all or blocks"):
        routerlab.verify(["cpu-align?tables=no"], stage="align", model="granite-1b-a400m", quick=True)


def test_honest_habits_pass_and_an_order_that_changes_is_a_finding(plugin):
    orders = {"none": "stable", "no_tail": "stable", "trimmed": "stable", "backwards": "fixed", "atomics": "changes"}
    results = routerlab.verify([f"{plugin}?fault={habit}" for habit in orders], **SMALL, ep=[1, 5])
    assert results, results.text
    assert [tier.order for tier in results.tiers.values()] == list(orders.values())
    *steady, atomics = map(findings, results.tiers.values())
    assert not any(steady)
    assert "2 orders in 20 runs" in atomics["order"]


@pytest.mark.parametrize(
    ("fault", "check", "found_by", "words"),
    [
        ("filler", "unused", "unused", "marked as expert 0's"),
        ("no_map", "tables", "tables", "ignores expert_map"),
        ("wrap", "tables", "unrouted", "wraps round"),
        ("bit_matrix", "tables", "repeats", "counts only once"),
        ("extra_block", "tables", "block-edges", "a whole block of padding"),
        ("little_room", "tables", "most-padding", "is lost"),
        ("short_counter", "tables", "same-token", "token "),
        ("stale", "replay", "replay", "Scratch is not reset"),
        ("overrun", "guards", "guards", "past the end of its sorted_token_ids"),
        ("atomics", "order", "order", "changes between runs"),
    ],
)
def test_a_planted_fault_is_caught_named_and_replayed(plugin, run, tmp_path, fault, check, found_by, words):
    flags = SMALL | {"ep": 2 if fault == "no_map" else 1, "strict": fault == "atomics", "save_failures": tmp_path}
    if fault in ("extra_block", "little_room"):  # ordinary ids must not be what finds them
        flags |= {"batch_sizes": 1, "block_size": 8, "waive": "batch-edges"}
    results = routerlab.verify(f"{plugin}?fault={fault}", **flags)
    (tier,) = results.tiers.values()
    assert failed_checks(tier) - {"probes"} == {check}, results.text
    assert tier.faults[0].found_by == found_by
    assert words in told(tier) + tier.faults[0].diagnosis
    replayed = run(*shlex.split(tier.faults[0].replay), cwd=tmp_path)
    assert replayed.returncode == 1, replayed.stdout + replayed.stderr


@pytest.fixture(scope="module")
def python_tiers():
    """Many tiers in one run, in this process."""
    torch = pytest.importorskip("torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        from align_torch import align, gate_and_align, marks_expert_zero
    del sys.modules["align_torch"]

    def mapped_afterwards(ids, expert_map, experts, block_size):
        tables = align(ids, None, experts, block_size)
        return tables | {"expert_ids": expert_map[tables["expert_ids"]]}

    def gate(change, **declared):
        @routerlab.tier(stage="gate-align", device="cpu", **declared)
        def changed(logits, expert_map, experts, top_k, block_size):
            return change(logits, lambda given: gate_and_align(given, expert_map, experts, top_k, block_size, 1))

        return changed

    def on_cpu(function):
        return routerlab.tier(device="cpu")(function)

    def coarse_weights(logits, right):
        return right(logits) | {"weights": right(logits)["weights"].bfloat16().float()}

    tiers = {
        "example": on_cpu(align),
        "filler": on_cpu(marks_expert_zero),
        "mapped afterwards": on_cpu(mapped_afterwards),
        "two of three": on_cpu(lambda ids, out: {"expert_ids": out["expert_ids"].fill_(-1)}),
        "gate": gate(lambda logits, right: right(logits)),
        "other ids": gate(
            lambda logits, right: (
                right(logits) | {"ids": right(logits)["ids"].roll(1, 1), "weights": right(logits)["weights"].roll(1, 1)}
            )
        ),
        "lowest": gate(lambda logits, right: right(-logits)),
        "no ids": gate(lambda logits, right: right(logits) | {"ids": None}),
        "zero floor": gate(lambda logits, right: right(torch.where(logits.amax(1, keepdim=True) < 0, 0, logits))),
        "coarse": gate(coarse_weights),
        "declared": gate(coarse_weights, weights_precision="bf16"),
    }
    results = routerlab.verify(
        list(tiers.values()),
        **SMALL | {"batch_sizes": [0, 41]},
        ep=2,
        placement="contiguous",
        quick=True,
        save_failures="none",
    )
    return dict(zip(tiers, results.tiers.values(), strict=True))


def test_python_tiers_choose_their_own_lengths_and_types(python_tiers):
    assert python_tiers["example"].passed and not python_tiers["example"].findings
    assert failed_checks(python_tiers["filler"]) == {"unused"}
    assert "did not return sorted_token_ids" in told(python_tiers["two of three"])


def test_the_filler_of_vllms_own_wrapper_is_a_finding(python_tiers):
    tier = python_tiers["mapped afterwards"]
    assert tier.passed and "looked up in expert_map" in findings(tier)["unused"]


def test_a_gate_is_judged_as_the_routers_and_its_tables_on_its_own_ids(python_tiers):
    gate = python_tiers["gate"]
    assert gate.passed and gate.stage == "gate-align"
    assert {"ties", "non-finite", "same-token"} <= set(gate.probes) and "unrouted" not in gate.probes
    assert failed_checks(python_tiers["other ids"]) == {"tables"}
    assert "routing" in failed_checks(python_tiers["lowest"]) and "tables" not in failed_checks(python_tiers["lowest"])
    assert "both ids and weights" in told(python_tiers["no ids"])
    assert python_tiers["zero floor"].probes["negative"].verdict == "fail"


def test_a_gate_may_declare_its_precision(python_tiers):
    assert failed_checks(python_tiers["coarse"]) == {"weights"}
    assert "It would pass with" in told(python_tiers["coarse"])
    assert python_tiers["declared"].passed and python_tiers["declared"].relies_on == ["bf16 weights"]


def test_a_profile_times_each_block_size(plugin):
    flags = SMALL | {"batch_sizes": 9, "block_size": [16, 64], "quick": True}
    timings = routerlab.profile([plugin, "cpu-align"], **flags).run.timings
    assert [(timing.block_size, timing.speedup > 0) for timing in timings if timing.tier == "cpu-align"] == [
        (16, True),
        (64, True),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--block-size 0", "--block-size"),
        ("--block-size 1025", "1024"),
        ("--block-size 16-128", "at most 8"),
        ("--block-size 16 --ep 1025", "1024"),
        ("--block-size 16 --batch-sizes 1048577", "1048576"),
        ("--block-size 16 --model deepseek-v3 --batch-sizes 600000", "524288"),
        ("--block-size 16 --logits-dtype fp8", "bf16, fp16 or fp32"),
        ("--block-size 16 --routing recorded:absent", "are model"),
        ("--stage align --tiers cpu-layout", "cpu-layout"),
        ("--stage gate --block-size 16", "--block-size is for"),
    ],
)
def test_bad_input_is_refused(run, arguments, cause):
    assert_refused(run("router-verify", *arguments.split()), cause)


@pytest.mark.gpu
@pytest.mark.parametrize("peer", ["vllm-align", "sglang-align", "ogs-align", "ogs-gate-align"])
def test_no_peer_is_accused(peer):
    flags = {"model": "granite-1b-a400m", "batch_sizes": [1, 300], "checks": "routing,weights,tables,unused,guards"}
    tier = routerlab.verify(peer, stage="align", ep=[1, 4], **flags).tiers[peer]
    if tier.verdict == "skipped":
        pytest.skip(tier.reason)
    assert tier.passed, told(tier)
