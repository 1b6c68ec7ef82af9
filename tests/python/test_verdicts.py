"""No false alarm, no false cause, no easy miss, and one screen."""

import re
import shlex
from pathlib import Path

import pytest

from plain_fixture import run_for_results

STYLES = Path(__file__).resolve().parents[1] / "gallery/styles.py"
SMALL = ("--hidden", 64, "--experts", 16)


@pytest.fixture
def verify(run, tmp_path):
    def verify_styles(*names, model="gpt-oss-20b", flags=(), command="router-verify", tokens=256):
        tiers = ",".join(f"{STYLES}:{name}" for name in names)
        arguments = ("--tiers", tiers, "--model", model, *SMALL, "--tokens", tokens, *flags)
        done = run_for_results(run, tmp_path, command, *arguments, cwd=tmp_path)
        done.each = list(done.tiers.values())
        done.lines = done.stdout.splitlines()
        return done

    return verify_styles


def verdicts(done):
    return [tier["verdict"] for tier in done.each]


def first_faults(done, key):
    assert done.returncode == 1, done.text
    return [tier["faults"][0][key] for tier in done.each]


HONEST = (
    *(f"ids_of_type?name={name}" for name in ("int8", "uint8", "int16", "uint16", "uint32", "uint64")),
    "dense",
    "dense?form=ids",
    "padded?expert=0&weight=0",
    "padded?expert=-1&weight=0.5",
    "packs_in_prepare",
    "all_in_bf16",
)


def test_honest_styles_pass_with_no_finding(verify):
    done = verify(*HONEST, flags=("--strict", "--batch-sizes", "1,17,256"))
    assert set(verdicts(done)) == {"pass"}, done.text
    assert verdicts(verify("one_dimension", model="llama-4-scout", flags=("--strict", "--quick"))) == ["pass"]


def test_honest_styles_can_be_timed(verify):
    done = verify("dense", "ids_of_type?name=uint32", flags=("--quick",), command="router-profile")
    assert verdicts(done) == ["pass", "pass"], done.text


def test_what_looks_like_those_styles_fails(verify):
    wrong = {
        "dense?form=surplus": "its map has more than 4 experts",
        "dense?form=short": "holds expert -1",
        "dense?form=stray": "a weight for an expert that is not in its map",
        "padded?expert=0&weight=0.5": "is padding, but slot 0 holds expert 0 with the weight 0.5",
        "padded?expert=16&weight=0": "is padding, but slot 0 holds expert 16",
        "padded?expert=0&weight=0&everywhere=true": "duplicate",
        "padded?expert=-1&weight=0.5&everywhere=true": "holds expert -1",
    }
    done = verify(*wrong, flags=("--quick",))
    assert set(verdicts(done)) == {"fail"}
    for tier, words in zip(done.each, wrong.values(), strict=True):
        assert words in tier["failures"][0]["message"]


def test_hidden_bf16_logits_are_named_first_and_their_cost_is_told_once_declared(verify):
    done = verify("hidden_bf16")
    assert first_faults(done, "kind") == ["precision"]
    assert done.text.index("Its logits look rounded to bf16") < done.text.index("What:")
    assert 'logits_precision="bf16"' in done.text
    declared = verify("declared_bf16", tokens=4096)
    flips = declared.each[0]["routing"]["near_ties"]
    assert flips > 0
    assert f"passes as declared (bf16 logits): {flips} of 4,096 tokens change experts" in declared.text
    assert "as declared" not in verify("plain").text


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ("value=1e-20", "adds an epsilon of 1e-20"),
        ("value=1e-6", "adds an epsilon of 1e-06"),
        ("value=1.1920929e-7&clamps=true", "clamps the sum of scores to an epsilon of 1.19e-07"),
    ],
)
def test_an_epsilon_of_its_own_is_named(verify, parameters, words):
    assert words in first_faults(verify(f"own_epsilon?{parameters}", model="minimax-m2"), "diagnosis")[0]


def test_a_declaration_that_only_a_probe_needs_has_its_cost_told(verify):
    done = verify("declared_epsilon?value=1.1920929e-7&clamps=true", model="minimax-m2")
    assert "passes the extremes probe as declared (epsilon 1.19e-07)" in done.text
    done = verify("declared_tanh", model="kimi-k2")
    assert done.returncode == 0
    assert re.search(r"passes the extremes probe as declared \(tanh_sigmoid\): .* weights are off by up to", done.text)
    assert "declare tanh_sigmoid=True" in verify("by_tanh", model="kimi-k2").text


@pytest.mark.parametrize(
    ("name", "model", "probe", "words"),
    [
        ("caches_by_address", "gpt-oss-20b", "rewritten-router", "it is wrong after its router is rewritten in place"),
        ("ranks_sigmoids", "llama-4-scout", "equal-scores", "of the logits 18 and 30 it takes 18"),
    ],
)
def test_a_finding_takes_a_line_and_fails_only_under_strict(verify, run, tmp_path, name, model, probe, words):
    done = verify(name, model=model, flags=("--quick",))
    assert (done.returncode, verdicts(done), done.each[0]["faults"]) == (0, ["pass"], [])
    assert [finding["name"] for finding in done.each[0]["findings"]] == [probe]
    assert sum(words in line for line in done.lines) == 1
    assert done.lines[-1] == "router-verify: 1 passed; 1 finding"
    assert not (tmp_path / "routerlab-failures").exists()

    (replay,) = first_faults(verify(name, model=model, flags=("--quick", "--strict")), "replay")
    assert run(*shlex.split(replay), cwd=tmp_path).returncode == 1


def test_a_stale_copy_spoils_no_later_fixture(run, tmp_path):
    paths = [tmp_path / name for name in ("a.h5", "b.h5")]
    for path in paths:
        assert run("router-fixture", "synth", "--model", "gpt-oss-20b", *SMALL, "-o", path).returncode == 0
    flags = ("--tiers", f"{STYLES}:caches_by_address", "--quick", "--checks", "all", "--probes", "rewritten-router")
    assert run("router-verify", "--fixture", *paths, *flags, cwd=tmp_path).returncode == 0


@pytest.mark.gpu
def test_calls_that_cannot_overlap_are_a_finding(verify):
    done = verify("shares_scratch", "has_own_scratch", flags=("--quick",))
    assert verdicts(done) == ["pass", "pass"], done.text
    assert [[finding["name"] for finding in tier["findings"]] for tier in done.each] == [["overlap"], []]


def test_causes_are_true(verify):
    causes = {
        "all_in_bf16?gain=1.02": "Every weight is 2% too large.",
        "all_in_bf16?gain=1.005": "% too large on average.",
        "all_in_bf16?gain=0.995": "% too small on average.",
        "halved_shared_slot": "Only a shared slot's weight is wrong.",
        "narrow_store": "it wrote 32-bit ids to a 64-bit buffer.",
        "scores_for_logits": "Its logits are the scores. Its ids and weights are right.",
        "never_takes?expert=15": "never looks at the experts from 15 up",
    }
    done = verify(*causes, "never_takes?expert=14", flags=("--quick",))
    *found, none = first_faults(done, "diagnosis")
    for diagnosis, words in zip(found, causes.values(), strict=True):
        assert words in diagnosis
    assert none == ""
    assert "it misses expert 14" in done.each[-1]["faults"][0]["where"]
    assert done.each[3]["faults"][0]["where"].endswith("slot 4")
    written = int(re.search(r"holds expert (\d+)", done.each[4]["failures"][0]["message"])[1])
    assert written >= 2**32
    assert max(divmod(written, 2**32)) < 16
    assert [check["check"] for check in done.each[5]["checks"] if check["verdict"] == "fail"] == ["logits"]


def test_a_bias_replays(verify, run, tmp_path):
    (replay,) = first_faults(verify("all_in_bf16?gain=1.005", flags=("--quick",)), "replay")
    assert run(*shlex.split(replay), cwd=tmp_path).returncode == 1


def test_default_sizes_find_each_edge(verify):
    edges = {
        "loses_ragged_tail?above=512": "wrong from M = 513, at 513, 1031, 3001, 4099;",
        "loses_ragged_tail?above=4096": "wrong from M = 4097 to",
        "wrong_between?first=513&last=4095": "wrong from M = 513 to 4095;",
        "wrong_between?first=5000&last=99999": "wrong from M = 5000 up;",
        "wrong_between?first=63&last=63": "wrong at M = 63;",
        "raises_from?first=100": "wrong from M = 100 up;",
    }
    done = verify(*edges)
    for where, opening in zip(first_faults(done, "where"), edges.values(), strict=True):
        assert where.startswith(opening)
    assert "in row 512 of a batch" in done.each[0]["faults"][0]["where"]


def test_every_size_that_is_timed_is_verified(verify):
    timed = verify("plain", flags=("--rounds", 1), command="router-profile").results["runs"][0]["timings"]
    verified = {case["batch_size"] for case in verify("plain").each[0]["cases"]}
    assert len({timing["batch_size"] for timing in timed} - verified) == 0 < len(timed)


def test_no_probe_is_listed_for_a_fault_that_is_known(verify):
    done = verify("wrong_between?first=1&last=99999", flags=("--details",))
    assert not [probe["name"] for probe in done.each[0]["probes"] if probe["verdict"] == "fail"]
    assert len(done.each[0]["faults"]) == 1
    assert "every-expert" not in done.text


def test_a_tier_that_varies_or_fails_elsewhere_never_looks_clean(verify):
    done = verify("varies", flags=("--quick", "--details"))
    assert "invariance (varies)" in done.text
    assert "invariance (pass)" not in done.text
    for flags in (("--checks", "invariance"), ()):
        done = verify("wrong_between?first=63&last=63", flags=("--details", *flags))
        assert done.returncode == 1
        assert not re.search(r"fail logits - \S+e-0|256 / 0 / 0", done.text)


def test_one_screen_ends_in_the_verdict(verify, run, tmp_path):
    passed = verify("all_in_bf16", flags=("--markdown", "report.md"))
    assert len(passed.lines) <= 30
    assert passed.lines[-1] == "router-verify: 1 passed"
    assert "A pass covers this one rule. --sweep" in passed.text
    assert "ULP" not in passed.text
    shown, folded = (tmp_path / "report.md").read_text().split("<details>")
    assert "ULP" not in shown
    assert "ULP" in folded.split("</details>")[0]
    assert folded.endswith("router-verify: 1 passed\n")
    detailed = verify("all_in_bf16", flags=("--details",))
    assert "ULP" in detailed.text
    assert detailed.lines[-1] == passed.lines[-1]

    for name in ("hidden_bf16", "loses_ragged_tail?above=512", "raises_from?first=100"):
        failed = verify(name)
        assert len(failed.lines) <= 40
        assert "FAILED" in failed.lines[-1]
        assert all(part in failed.text for part in ("What:", "Where:", "router-verify --fixture"))

    every_tier = run("router-verify", "--quick", env={"CUDA_VISIBLE_DEVICES": ""}).stdout.splitlines()
    assert sum("Not run" in line for line in every_tier) == 1
    assert not any("skipped" in line for line in every_tier[1:-1])


def test_the_profiler_prints_one_table_and_no_advice_without_a_verdict(run, tmp_path):
    def profile(rounds):
        return run_for_results(
            run, tmp_path, "router-profile", "--tiers", "cpu,cpu-twin,cpu-gate", *SMALL, "--quick", "--rounds", rounds
        )

    few = profile(3)
    assert few.text.count("in microseconds") == 1
    assert few.results["runs"][0]["dispatches"] == []
    assert not re.search("gives way|no tier beats", few.text)
    assert profile(9).results["runs"][0]["dispatches"] != []


def test_a_pull_request_claims_nothing_where_nothing_was_verified(verify, run, tmp_path):
    tiers = ("plain", "wrong_between?first=1024&last=99999")
    verify(*tiers, flags=("--batch-sizes", "1,256"))
    (tmp_path / "results.json").rename(tmp_path / "verify.json")
    verify(*tiers, flags=("--batch-sizes", "1,2048,8192", "--rounds", 9), command="router-profile")
    done = run("router-report", "pr", "verify.json", "results.json", "--baseline", f"{STYLES}:plain", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    body = done.stdout
    gap, claims = body.splitlines()[2].split("against")
    assert "is NOT VERIFIED at 2048 and 8192 tokens, so nothing is claimed there" in gap
    assert "at 1 token" in claims
    assert not re.search("2048|8192", claims)
    assert "Crossover" not in body


LAYOUT = ("--ep", 8, "--quick")


def test_any_order_within_an_expert_is_a_finding(verify):
    tiers = [
        f"sorted_pairs?tables={names}" for names in ("gather", "scatter", "gate_scales", "gather-scatter-gate_scales")
    ]
    done = verify(*tiers, "sorted_pairs?order=rising", flags=LAYOUT)
    assert done.returncode == 0, done.text
    assert [len(tier["findings"]) for tier in done.each] == [1, 1, 1, 1, 0]
    assert verify(tiers[0], flags=(*LAYOUT, "--strict")).returncode == 1
    assert verify("sorted_pairs?tables=gather-gate_scales&order=mixed", flags=LAYOUT).returncode == 1


def test_layout_causes_are_true(verify):
    done = verify("sorted_pairs?order=unrouted first", "even_shares", "even_shares?refuses=true", flags=LAYOUT)
    assert verdicts(done) == ["fail", "fail", "pass"]
    assert done.each[0]["cause"] == "an id of -1 is taken for expert 0"
    assert "holds only where R divides E" in done.each[1]["cause"]
    assert "(3 ranks" in done.each[1]["failures"][0]["message"]
    probes = {probe["name"]: probe for probe in done.each[2]["probes"]}
    assert "it refused: ValueError: E must divide by R" in probes["uneven-ranks"]["detail"]
    assert probes["batch-edges"]["verdict"] == "pass"  # although it takes only one of the placements
