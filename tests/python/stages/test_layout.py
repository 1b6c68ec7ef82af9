"""router-verify --ep and router-profile --ep: built-in kernels, users' own, planted faults, and the load."""

import csv
import json
import os
import runpy
import shlex
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import plain_fixture
import routerlab
from plain_fixture import assert_refused, replace, write_fixture
from tier_testing import EXAMPLES, TIERS, built_root, compile_plugin, failed_checks, told  # noqa: F401

# 3 ranks do not divide the experts, and with 32 some hold none. fp32 rows of 72 are padded to 128.
SMALL = {"hidden": 72, "experts": 16, "top_k": 4, "tokens": 40, "batch_sizes": [0, 1, 9], "ep": [1, 3]}
FP32 = SMALL | {"activation_dtype": "fp32", "row_stride": 80}
CHECKS = {"tables", "tokens", "guards", "replay", "padding", "round_trip", "rank_invariance"}


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return compile_plugin(TIERS / "faulty_layout.c", tmp_path_factory.mktemp("plugin"))


def passed_checks(tier):
    return {check.check for check in tier.checks if check.verdict == "pass"} - {"probes", "races"}


def test_the_shipped_recording_passes_on_every_number_of_ranks(run, has_gpu):
    done = run("router-verify", "--ep", "1,2,3,8,32", "--dp", 2, "--batch-sizes", "0,1,33")
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("2 passed" if has_gpu else "1 passed, 1 skipped") in done.stdout


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_every_check_runs_and_the_bits_do_not_depend_on_the_ranks(dtype):
    few = routerlab.verify_layout("cpu-layout", **SMALL, dp=2, activation_dtype=dtype).tiers["cpu-layout"]
    many = routerlab.verify_layout("cpu-layout", **SMALL | {"ep": 32}, activation_dtype=dtype).tiers["cpu-layout"]
    assert passed_checks(few) == passed_checks(many) == CHECKS
    assert few.round_trip_hash == many.round_trip_hash != ""
    assert 0.1 < few.max_share_of_tolerance <= 1


def test_it_says_what_gpt_oss_must_be_padded_to():
    results = routerlab.verify_layout("cpu-layout", model="gpt-oss-20b", tokens=4, batch_sizes=2, ep=2)
    padded = {(entry["backend"], entry["element_bytes"]): entry["padded"] for entry in results.run.paddings}
    assert padded["deepep-ht", 2] == padded["deepep-ll", 2] == 3072
    assert padded["multiple-of-128", 2] == padded["deepep-ht", 4] == 2944
    assert "padded from 2880 to 3072 (+6.7%, 384 bytes a row)" in results.text


def test_a_right_plugin_has_our_bits(plugin):
    results = routerlab.verify_layout([plugin, "cpu-layout"], **FP32)
    assert results, results.text
    assert results.tiers[str(plugin)].steps == ["layout", "dispatch", "combine"]
    assert len({tier.round_trip_hash for tier in results.tiers.values()}) == 1


@pytest.mark.parametrize(
    ("fault", "checks", "words"),
    [
        ("global", {"tables"}, "a global id is used as a local one"),
        ("wrap", {"tables", "tokens"}, "-1 wraps round to the last expert"),
        ("twice", {"tables", "tokens"}, "counted once for each of its experts on a rank"),
        ("repeat", {"tables", "tokens"}, "a top-k id is repeated"),
        ("bit_matrix", {"tables", "tokens"}, "a repeated top-k id counts only once"),
        ("unstable", {"tables"}, "not in the stable, rising order"),
        ("tail", {"tables"}, "was never written, and should be -1"),
        ("idle", {"tables", "tokens"}, "M = 0"),
        ("overrun", {"guards"}, "past the end of its offsets"),
        ("stale", {"replay"}, "called again"),
        ("stride", {"tokens"}, "does not hold the bits of token 1"),
        ("padding", {"padding"}, "padding must be zero"),
        ("leak", {"padding", "round_trip"}, "it took in padding"),
        ("weight", {"round_trip"}, "FP64 gives"),
        ("by_rank", {"rank_invariance"}, "not rank by rank"),
    ],
)
def test_a_planted_fault_is_caught_named_and_replayed(plugin, run, tmp_path, fault, checks, words):
    results = routerlab.verify_layout(
        f"{plugin}?fault={fault}", **FP32, strict=fault == "unstable", save_failures=tmp_path
    )
    (tier,) = results.tiers.values()
    assert results.exit_code == 1
    assert failed_checks(tier) - {"probes"} == checks, results.text
    assert words.lower() in " ".join(results.text.lower().split())
    replayed = run(*shlex.split(tier.faults[0].replay), cwd=tmp_path)
    assert replayed.returncode == 1, replayed.stdout + replayed.stderr


def test_a_known_mistake_is_the_cause_with_its_batch_sizes(plugin):
    (tier,) = routerlab.verify_layout(f"{plugin}?fault=global", **FP32, save_failures="none").tiers.values()
    assert tier.cause == "a global id is used as a local one"
    assert tier.wrong_sizes.startswith("wrong")


def test_shards_of_two_shapes_merge_into_one_run(run, tmp_path):
    flags = ["--tiers", "cpu-layout", "--hidden", 64, "--experts", "8,12", "--ep", 2, "--quick"]
    for index in (1, 2):
        assert (
            run("router-verify", *flags, "--shard", f"{index}/2", "--json", tmp_path / f"{index}.json").returncode == 0
        )
    merged = run("router-report", "merge", tmp_path / "1.json", tmp_path / "2.json", "--json", tmp_path / "merged.json")
    assert merged.returncode == 0, merged.stderr
    assert run("router-verify", *flags, "--json", tmp_path / "whole.json").returncode == 0
    merged, whole = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("merged", "whole"))
    assert merged["runs"] == whole["runs"]


def test_a_plugin_for_the_old_header_is_told_how_to_upgrade(run, tmp_path):
    source = tmp_path / "old.c"
    source.write_text('const char* rl_describe_layout(void* tier) { return tier ? 0 : "none"; }\n')
    assert_refused(run("router-verify", "--ep", 8, "--tiers", compile_plugin(source, tmp_path)), "rl_describe_stage")


@pytest.mark.parametrize("command", [routerlab.verify_layout, routerlab.profile_layout])
def test_an_error_and_a_crash_leave_other_tiers_their_results(plugin, command):
    error, crash = f"{plugin}?fault=error", f"{plugin}?fault=segfault"
    results = command(["cpu-layout", error, crash, plugin], **FP32 | {"batch_sizes": [1, 9]}, quick=True)
    assert results.exit_code == 1
    assert [tier.verdict for tier in results.tiers.values()] == ["pass", "crashed", "crashed", "pass"]
    assert "the kernel's own words" in results.tiers[error].reason
    assert "M = 9" in results.tiers[crash].reason


def test_junit_and_csv_hold_the_verdicts_and_the_times(plugin, tmp_path):
    files = {"junit": tmp_path / "results.xml", "csv": tmp_path / "results.csv"}

    def rows():
        return list(csv.DictReader(files["csv"].read_text().splitlines(), restkey="extra", restval="missing"))

    routerlab.verify_layout(f"{plugin}?fault=global", **FP32, **files)
    failed = ElementTree.parse(files["junit"]).findall(".//failure/..")
    assert [test.get("name") for test in failed] == ["verdict", "tables"]
    assert {(row["verdict"], "extra" in row) for row in rows()} >= {("fail", False)}

    results = routerlab.profile_layout([plugin, "cpu-layout"], **FP32 | {"batch_sizes": 9}, quick=True, **files)
    speedups = [timing.speedup for timing in results.run.timings if timing.tier == "cpu-layout"]
    assert len(speedups) == 6
    assert [float(row["speedup"]) for row in rows() if row["tier"] == "cpu-layout"] == pytest.approx(speedups, rel=1e-5)


def test_the_c_example_makes_some_tables_and_declines_some_cases(tmp_path):
    library = compile_plugin(EXAMPLES / "layout_plugin.c", tmp_path)
    tier = routerlab.verify_layout(library, **SMALL | {"ep": 8}, dp=2).tiers[str(library)]
    assert tier.passed and tier.cases_declined > 0
    assert tier.tables == ["histogram", "tokens_per_rank", "token_in_rank"]
    # Too large for a round trip, whose receivers would sort as one rank.
    nothing = routerlab.verify_layout(library, hidden=65536, experts=8, tokens=1, batch_sizes=1024, ep=3)
    assert nothing.exit_code == 3
    assert "must divide" in nothing.tiers[str(library)].reason


def test_python_tiers_and_torch(has_gpu):
    right, wrong = (f"{EXAMPLES}/rank_tables.py:{name}" for name in ("layout", "wraps_round"))
    results = routerlab.verify_layout(["peers", right, wrong, *["layout"] * has_gpu], **SMALL)
    assert [name for name, tier in results.tiers.items() if not tier.passed] == [wrong], results.text
    assert "-1 wraps round" in results.tiers[wrong].cause
    assert len(results.tiers["torch-layout"].tables) == 5
    assert results.tiers["torch-sort"].probes["unrouted"].verdict == "unsupported"
    assert all("replay" in passed_checks(tier) for tier in results.tiers.values())


def test_dispatch_and_combine_in_python_have_our_bits_and_their_faults_are_caught():
    pytest.importorskip("torch")
    defined = runpy.run_path(EXAMPLES / "rank_tables.py")
    example = {name: defined[name] for name in ("dispatch", "combine")}

    @routerlab.tier(stage="dispatch", device="cpu")
    def leaves_padding(hidden, token_in_rank, out):
        example["dispatch"](hidden, token_in_rank, out)
        out["packed"][:, -1] = 1

    @routerlab.tier(stage="combine", device="cpu")
    def reads_unrouted(expert_rows, weights, scatter, hidden_size):
        rows = expert_rows[scatter, :hidden_size].view(*weights.shape, hidden_size)
        return (weights[:, :, None] * rows).sum(1).to(expert_rows.dtype)

    tiers = ["cpu-layout", *example.values(), leaves_padding, reads_unrouted]
    results = routerlab.verify_layout(tiers, **SMALL, quick=True, save_failures="none")
    ours, dispatch, combine, padding, unrouted = results.tiers.values()
    assert (dispatch.steps, combine.steps) == (["dispatch"], ["combine"])
    assert ours.round_trip_hash == dispatch.round_trip_hash == combine.round_trip_hash != "", results.text
    assert "padding must be zero" in told(padding)
    assert unrouted.probes["unrouted"].verdict == "fail" and "an unused row" in told(unrouted)


LARGE = {"stage": "combine", "probes": "large-offsets", "batch_sizes": 9, "save_failures": "none"}


def test_a_combine_past_32_bits_that_the_host_cannot_hold_is_left_out(plugin):
    (tier,) = routerlab.verify_layout(plugin, **FP32 | LARGE).tiers.values()
    probe = tier.probes["large-offsets"]
    assert probe.verdict == "skipped" and "GiB of host memory, and the limit is 8" in probe.detail


@pytest.mark.skipif(not os.environ.get("ROUTERLAB_TEST_ALL"), reason="takes 6 GB: set ROUTERLAB_TEST_ALL=1")
def test_a_combine_with_offsets_of_32_bits_is_caught_on_the_cpu():
    torch = pytest.importorskip("torch")
    combine = runpy.run_path(EXAMPLES / "rank_tables.py")["combine"]

    @routerlab.tier(stage="combine", device="cpu")
    def narrow(expert_rows, weights, scatter, hidden_size, padded_size):
        assert scatter.dtype == torch.int32
        return combine(expert_rows, weights, (scatter * padded_size).abs() // padded_size, hidden_size)

    ours, wrong = routerlab.verify_layout(["cpu-layout", narrow], **SMALL | LARGE).tiers.values()
    assert ours.passed and ours.probes["large-offsets"].verdict == "pass"
    assert failed_checks(wrong) == {"probes"} and "past 2^31 elements" in told(wrong)


@pytest.mark.gpu
def test_a_combine_with_offsets_of_32_bits_is_caught_on_the_gpu():
    pytest.importorskip("triton")
    narrow = f"{TIERS}/triton_combine.py:combine"
    results = routerlab.verify_layout(["layout", f"{narrow}?wide=true", narrow], model="gpt-oss-120b", **LARGE)
    ours, wide, wrong = (tier.probes["large-offsets"].verdict for tier in results.tiers.values())
    assert ours == wide == "pass" and wrong in ("fail", "crashed"), results.text


def test_functions_of_this_process_and_their_mistakes():
    torch = pytest.importorskip("torch")

    @routerlab.tier(device="cpu", declines=lambda case: case.has_repeats and "its ids are distinct")
    def counts(ids, _weights, case, out):
        out["histogram"].copy_((ids[:, :, None] == torch.arange(case.experts)).any(1).sum(0))
        return {"histogram": out["histogram"]}

    def on_cpu(function):
        return routerlab.tier(device="cpu")(function)

    wrong = {
        "never written": on_cpu(lambda ids, weights, case: {"histogram": torch.empty(case.experts, dtype=torch.int64)}),
        "shape [1], not [16]": on_cpu(lambda ids, weights, case: {"histogram": torch.zeros(1)}),
        "must be integers": on_cpu(lambda ids, weights, case: {"histogram": torch.zeros(case.experts)}),
        "none of histogram": on_cpu(lambda ids, weights, case: {"hist": ids}),
        "returns a dict": on_cpu(lambda ids, weights, case: ids),
        "returned no result": on_cpu(lambda ids, weights, case: {}),
    }
    first, *others = routerlab.verify_layout([counts, *wrong.values()], **SMALL).tiers.values()
    assert first.passed and "its ids are distinct" in first.probes["repeats"].detail
    for words, tier in zip(wrong, others, strict=True):
        assert not tier.passed and words in told(tier)
    with pytest.raises(routerlab.BadInput, match=r"\(ids, weights, case\)"):
        routerlab.verify_layout(lambda x, router: x, **SMALL)


@pytest.mark.parametrize(("ids", "words"), [([5, 2, 5], "top-k id repeated"), ([1, 2, 16], "neither -1 nor below")])
def test_a_recorded_routing_that_would_break_the_next_kernel_fails(tmp_path, ids, words):
    write_fixture(tmp_path / "f.h5", lambda file: file["outputs/mine/expert_ids"].__setitem__(7, ids))
    results = routerlab.verify_layout("cpu-layout", tmp_path / "f.h5", routing="recorded:mine", batch_sizes=9)
    assert results.exit_code == 1
    assert results.run.routing_faults[0].startswith("token 7") and words in results.run.routing_faults[0]


def test_a_fixture_of_logits_has_its_tables_checked_and_no_round_trip(tmp_path):
    def keep_logits(file):
        file["logits"] = file["outputs/mine/logits"][:]
        del file["hidden_states"], file["router/weight"]

    write_fixture(tmp_path / "f.h5", keep_logits)
    results = routerlab.verify_layout("cpu-layout", tmp_path / "f.h5", batch_sizes=9, details=True)
    assert passed_checks(results.tiers["cpu-layout"]) == {"tables", "tokens", "guards", "replay"}
    assert "no hidden states" in " ".join(results.text.split())
    assert routerlab.profile_layout("cpu-layout", tmp_path / "f.h5", quick=True, svg=tmp_path)


def test_the_load_is_what_numpy_counts(tmp_path):
    padding = np.arange(plain_fixture.TOKENS) % 7 == 0
    logits = write_fixture(tmp_path / "a<b.h5", lambda file: file.create_dataset("is_padding", data=padding))
    results = routerlab.profile_layout(
        "cpu-layout",
        tmp_path / "a<b.h5",
        ep=5,
        dp=2,
        placement=["contiguous", "round-robin"],
        batch_sizes=[8],
        quick=True,
        svg=tmp_path,
    )
    assert {(timing.step, timing.median_us > 0) for timing in results.run.timings} == {
        (step, True) for step in ("layout", "dispatch", "combine")
    }
    chosen = np.zeros_like(logits, int)
    np.put_along_axis(chosen, np.argsort(-logits)[:, : plain_fixture.TOP_K], 1, 1)
    chosen[padding] = 0
    assert results.run.load["expert_pairs"] == chosen.sum(0).tolist()

    dealt, home, row_bytes = np.arange(16) % 5, np.repeat([0, 2], 20), 256 * 2
    for load, rank_of in zip(results.run.load["by_ranks"], [np.sort(dealt), dealt], strict=True):
        pairs = chosen @ np.eye(5, dtype=int)[rank_of]
        remote = pairs * (home[:, None] != np.arange(5))
        steps = pairs.reshape(-1, 8, 5).sum(1)
        assert load["pairs"] == pairs.sum(0).tolist()
        assert load["tokens"] == (pairs > 0).sum(0).tolist()
        assert load["dispatch_bytes"] == [(remote[home == rank] > 0).sum() * row_bytes for rank in range(5)]
        assert load["combine_bytes"] == (remote.sum(0) * row_bytes).tolist()
        assert load["imbalance"] == pytest.approx(pairs.sum(0).max() / pairs.sum(0).mean())
        assert load["by_batch_size"][0]["mean"] == pytest.approx((steps.max(1) / steps.mean(1)).mean())

    picture = ElementTree.parse(tmp_path / "load.svg").getroot()
    heights = np.array([float(bar.get("height")) for bar in picture.findall(".//{*}rect")[1:17]])
    assert heights / heights.max() == pytest.approx(chosen.sum(0) / chosen.sum(0).max(), abs=0.01)
    assert "a<b.h5" in "".join(picture.itertext())


def test_a_routing_without_any_expert_has_a_load_of_nothing(tmp_path):
    unrouted = np.full((plain_fixture.TOKENS, plain_fixture.TOP_K), -1)
    write_fixture(tmp_path / "f.h5", lambda file: replace(file, "outputs/mine/expert_ids", unrouted))
    results = routerlab.profile_layout(
        "cpu-layout", tmp_path / "f.h5", routing="recorded:mine", quick=True, svg=tmp_path
    )
    assert results.run.load["by_ranks"][0]["pairs"] == [0] * 8
    assert "nan" not in results.text + (tmp_path / "load.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--ep 0", "--ep"),
        ("--ep 1025", "1024"),
        ("--ep 2 --dp 3", "from 1 to 2"),
        ("--dp two", "--dp is 'two'"),
        ("--placement linear", "contiguous, round-robin"),
        ("--backend nccl", "deepep-ht"),
        ("--backend deepep-ll --hidden 9000", "too wide"),
        ("--activation-dtype fp8", "bf16, fp16 or fp32"),
        ("--routing recorded:absent", "are model"),
        ("--ep 8 --tiers mma", "no layout tier 'mma'"),
        ("--ep 8 --tiers absent.so", "absent.so"),
        ("--ep 8 --tiers cpu-layout?speed=1", "no parameter"),
        ("--ep 8 --stage gate", "--ep is for the layout"),
        ("--ep 8 --require-invariant", "--require-invariant does nothing"),
        ("--ep 1024 --batch-sizes 1000000", "131072"),
    ],
)
def test_bad_input_is_refused(run, arguments, cause):
    assert_refused(run("router-verify", *arguments.split()), cause)


def test_naming_the_gpu_tier_without_a_gpu_exits_with_3(run):
    done = run("router-verify", "--tiers", "layout", "--batch-sizes", 1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 3
    assert "layout did not run" in done.stderr


@pytest.mark.gpu
def test_the_gpu_has_the_bits_of_the_cpu_and_is_timed_beside_torch():
    tiers = ["layout", "layout?direct_pairs=0", "cpu-layout"]
    results = routerlab.verify_layout(tiers, **SMALL, row_stride=75)
    assert all(passed_checks(tier) == CHECKS for tier in results.tiers.values()), results.text
    assert len({tier.round_trip_hash for tier in results.tiers.values()}) == 1
    timings = routerlab.profile_layout(["torch-sort", "layout"], quick=True, batch_sizes=16).run.timings
    assert len(timings) == 3 * (1 + 3)
