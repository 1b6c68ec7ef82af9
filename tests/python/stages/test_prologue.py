"""--stage prologue: the twin, chains of other stages' tiers, a user's fused tier, and a fault in each step."""

import shlex
import sys

import pytest

import routerlab
from plain_fixture import assert_refused
from tier_testing import EXAMPLES, TIERS, built_root, compile_plugin, failed_checks, told  # noqa: F401

SMALL = {
    "stage": "prologue",
    "hidden": 32,
    "experts": 8,
    "top_k": 2,
    "tokens": 40,
    "batch_sizes": [1, 7, 40],
    "quick": True,
}
SEPARATE = "cpu-norm+cpu-twin+cpu-align"


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return compile_plugin(TIERS / "faulty_align.c", tmp_path_factory.mktemp("plugin"))


def passed_checks(tier):
    return {check.check for check in tier.checks if check.verdict == "pass"}


@pytest.mark.parametrize(
    "flags", [{}, {"ep": 3, "block_size": 5, "logits_dtype": "bf16", "norm_of": "x", "gain_offset": 1}]
)
def test_it_has_the_bits_of_the_separate_stages(flags, has_gpu):
    tiers = ["cpu-twin", SEPARATE, *["prologue", "prologue?pdl=safe", "norm+auto+align"] * has_gpu]
    results = routerlab.verify(tiers, **SMALL | flags)
    assert results, results.text
    for tier in results.tiers.values():
        assert passed_checks(tier) >= {
            "norm",
            "routing",
            "weights",
            "tables",
            "unused",
            "order",
            "invariance",
            "guards",
        }
        assert (tier.batch_invariant, tier.order) == (True, "stable")
        assert {tier.probes[name].verdict for name in ("gains", "ties", "padding", "block-edges")} == {"pass"}
    assert len(results.run.pairs) == len(tiers) * (len(tiers) - 1) // 2
    assert all(pair.difference.identical and pair.difference.tokens == 40 for pair in results.run.pairs)


def test_a_router_with_a_hash_table_and_a_norm_with_a_scale():
    for model in ("deepseek-v4-flash-hash", "gemma-4-26b-a4b"):
        flags = {
            "stage": "prologue",
            "model": model,
            "tokens": 3,
            "batch_sizes": [1, 3],
            "checks": "norm,routing,weights,tables",
        }
        results = routerlab.verify(["cpu-twin", SEPARATE, "cpu-norm+cpu+cpu-gate+cpu-align"], **flags)
        assert results, results.text


def test_a_chain_may_stop_early_pair_and_dispatch(plugin):
    tiers = ["cpu-norm+cpu", "cpu-twin?tables=no", f"cpu-norm+cpu@1-7/cpu+cpu-gate+{plugin}?fault=atomics"]
    results = routerlab.verify(tiers, **SMALL, probes="padding,empty-batch")
    assert results, results.text
    *without, whole = results.tiers.values()
    assert [tier.check("tables").detail for tier in without] == ["it returns no tables"] * 2
    assert whole.order == "changes" and [finding.name for finding in whole.findings] == ["order"]


@pytest.mark.parametrize(
    ("fault", "check", "found_by", "words"),
    [("filler", "unused", "unused", "marked as expert 0's"), ("wrap", "probes", "padding", "wraps round")],
)
def test_wrong_tables_are_named_and_replayed(plugin, run, tmp_path, fault, check, found_by, words):
    flags = SMALL | {"block_size": 4, "norm_epsilon": 1e-5, "save_failures": tmp_path}
    (tier,) = routerlab.verify(f"cpu-norm+cpu-twin+align={plugin}?fault={fault}", **flags).tiers.values()
    assert failed_checks(tier) == {check}, told(tier)
    assert (tier.faults[0].kind, tier.faults[0].found_by) == ("tables", found_by)
    assert words in tier.faults[0].diagnosis
    replayed = run(*shlex.split(tier.faults[0].replay), cwd=tmp_path)
    assert replayed.returncode == 1, replayed.stdout + replayed.stderr


@pytest.fixture(scope="module")
def fused():
    """Many tiers in one run, in this process."""
    torch = pytest.importorskip("torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        from prologue_torch import prologue
    del sys.modules["prologue_torch"], sys.modules["align_torch"]

    def variant(change):
        @routerlab.tier(stage="prologue", device="cpu")
        def changed(x, residual, gain, weight, case):
            def right(**settings):
                return prologue(x, residual, gain, weight, None, routerlab.StageCase(**vars(case) | settings))

            return change(right, x, weight)

        return changed

    def routes_the_old_rows(right, x, weight):
        best, ids = (x.float() @ weight.float().T).topk(2)
        right()
        return {"ids": ids, "weights": best.softmax(1)}

    def with_stale_tables(right, _x, _weight):
        result = right()
        return result | {"ids": result["ids"].flip(1), "weights": result["weights"].flip(1)}

    def depends_on_the_batch(right, x, _weight):
        result = right()
        return result | {"weights": result["weights"].nextafter(torch.ones(())) if len(x) > 7 else result["weights"]}

    def overflows(right, _x, _weight):
        result = right()
        scores = result["logits"].gather(1, result["ids"]).exp()
        return result | {"weights": scores / scores.sum(1, keepdim=True)}

    tiers = {
        "overflow": variant(overflows),
        "right": variant(lambda right, x, weight: right()),
        "no epsilon": variant(lambda right, x, weight: right(epsilon=0)),
        "old rows": variant(routes_the_old_rows),
        "stale tables": variant(with_stale_tables),
        "batch": variant(depends_on_the_batch),
        "no ids": variant(lambda right, x, weight: right() | {"ids": None}),
    }
    results = routerlab.verify(
        list(tiers.values()), **SMALL, probes="small-rows,extremes,same-token", save_failures="none"
    )
    return dict(zip(tiers, results.tiers.values(), strict=True))


def test_each_step_of_a_fused_tier_is_judged_on_what_the_one_before_returned(fused):
    assert fused["right"].passed and "logits" in passed_checks(fused["right"]), told(fused["right"])
    assert "epsilon" in fused["no epsilon"].faults[0].diagnosis.lower()
    assert failed_checks(fused["old rows"]) == {"routing", "weights"}
    assert failed_checks(fused["stale tables"]) == {"tables"}
    assert fused["batch"].passed and fused["batch"].batch_invariant is False
    assert "it returned no ids" in fused["no ids"].reason


def test_the_routers_probes_keep_their_sizes_through_the_norm(fused):
    assert [(fault.found_by, fault.kind) for fault in fused["overflow"].faults] == [("extremes", "extremes")]


def test_a_fused_c_tier_whose_tables_are_as_long_as_its_tokens_need_is_verified_and_timed(tmp_path):
    fused = str(compile_plugin(TIERS / "fused_prologue.c", tmp_path))
    tier = routerlab.verify([fused], **SMALL).tiers[fused]
    assert tier.passed and tier.batch_invariant, told(tier)
    assert passed_checks(tier) >= {"norm", "routing", "weights", "tables", "order"}
    stale = routerlab.verify([f"{fused}?stale"], **SMALL).tiers[f"{fused}?stale"]
    assert failed_checks(stale) == {"routing", "weights"}
    timings = routerlab.profile([fused], **SMALL | {"batch_sizes": 7}).run.timings
    assert [(timing.stage, timing.median_us > 0) for timing in timings] == [("prologue", True)]


def test_a_chain_is_timed_as_one():
    timings = routerlab.profile(["cpu-twin", SEPARATE], **SMALL | {"batch_sizes": 7}).run.timings
    assert [(timing.tier, timing.stage, timing.flops) for timing in timings] == [
        (tier, "prologue", 2 * 7 * 32 * 8) for tier in ("cpu-twin", SEPARATE)
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--block-size 16,64", "takes one in each run"),
        ("--ep 2,4", "takes one in each run"),
        ("--tiers cpu-norm", "chain it with others"),
        ("--tiers cpu-twin+cpu-align", "is no chain"),
        ("--tiers cpu-norm+cpu-align", "is no chain"),
        ("--tiers cpu-norm+cpu-gate+cpu-align", "is a gate tier"),
        ("--tiers cpu-norm+absent", "no prologue tier 'absent'"),
        ("--tiers cpu-twin?tables=some", "all, blocks or no"),
    ],
)
def test_bad_input_is_refused(run, arguments, cause):
    assert_refused(run("router-verify", "--stage", "prologue", "--tokens", 4, *arguments.split()), cause)
