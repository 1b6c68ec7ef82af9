"""--stage layer: each planted fault and dependence is laid at the right step, and honest chains pass."""

import functools
import json
import os
import re
import runpy
import shlex

import pytest

pytest.importorskip("torch")

import routerlab
from tier_testing import TIERS

SHAPE = shlex.split("--stage layer --hidden 64 --experts 8 --top-k 3 --intermediate 32 --quick")
SPREAD = [*SHAPE, "--ep", "4", "--dp", "2"]
STEPS = ("norm", "route", "layout", "dispatch", "align", "experts", "combine")
OURS = "cpu-norm+cpu+cpu-layout+cpu-align"  # on a machine with a GPU too


def chain(text):
    """The tier in which these functions of layer_steps.py take their places."""
    return "+".join([OURS, *(f"{TIERS}/layer_steps.py:{function}" for function in text.split())])


FAULTS = {
    "norm?wrong=true": "norm",
    "route?wrong=true": "route",
    "layout": "layout",
    "dispatch": "dispatch",
    "align?wrong=true": "align",
    "experts?wrong=swapped": "experts",
    "experts?wrong=alone": "experts",
    "combine?wrong=true": "combine",
    "experts?wrong=swapped route?wrong=true": "route",
}
# Each chain's dependences, all of them. A router that gives bf16 weights leaves ties for a combine to break.
DEPENDENCES = {
    "norm route align experts combine": [],
    **{f"{step}?on={on}": [(on, step)] for step in ("norm", "route", "experts") for on in ("batch", "run", "ranks")},
    **{f"route combine?on={on}": [(on, "combine")] for on in ("batch", "run", "ranks")},
    "route?on=run-alone": [("run", "route")],
    "route?on=batch experts?on=batch": [("batch", "route"), ("batch", "experts")],
    "experts?sums=true": [("ranks", "experts")],
    "experts?sums=true&on=ranks": [("ranks", "experts")],
    "align?shuffled=true experts": [],
    "experts?by_order=true&on=run align?shuffled=true": [("run", "experts")],
    "experts?by_order=true align?shuffled=true": [("run", "experts")],
}
BOASTFUL = f"{OURS}+route={TIERS}/layer_steps.py:boastful_route"


@pytest.fixture(scope="module")
def verify(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer")

    def run_verify(*arguments, command="router-verify"):
        (folder / "out.json").unlink(missing_ok=True)
        ended = run(command, *arguments, "--json", "out.json", cwd=folder, env={"OMP_NUM_THREADS": 1})
        assert ended.returncode in (0, 1), ended.stderr
        ended.runs = json.loads((folder / "out.json").read_text())["runs"]
        ended.tiers = {tier["name"]: tier for tier in ended.runs[0]["tiers"]}
        return ended

    return run_verify


@pytest.fixture(scope="module")
def planted(verify):
    names = [*map(chain, [*FAULTS, *DEPENDENCES]), BOASTFUL, chain("experts?wrong=crash")]
    return verify(*SPREAD, "--tiers", ",".join(names)).tiers


def failed_checks(tier):
    return [check["check"] for check in tier["checks"] if check["verdict"] == "fail"]


@pytest.mark.parametrize(("name", "step"), FAULTS.items())
def test_a_fault_is_laid_at_its_own_step(planted, name, step):
    tier = planted[chain(name)]
    assert (tier["verdict"], tier["wrong_step"]) == ("fail", step)
    assert failed_checks(tier) == ["delivery" if step == "dispatch" else step]
    assert tier["faults"][0]["where"].startswith(f"first in {step} ({TIERS}/layer_steps.py:{step}")


def test_a_fault_has_its_stages_diagnosis_and_replays(planted, verify):
    fault = planted[chain("experts?wrong=alone")]["faults"][0]
    assert "swapped" in fault["diagnosis"]
    assert "wrong at M = 1; right at M = 16, 64" in fault["where"]
    (again,) = verify(*shlex.split(fault["replay"])[1:]).tiers.values()
    assert again["wrong_step"] == "experts"


def test_a_crash_names_its_step(planted):
    tier = planted[chain("experts?wrong=crash")]
    assert tier["verdict"] == "crashed"
    assert tier["reason"].startswith("at M = 64, in experts, ")


@pytest.mark.parametrize(("name", "wanted"), DEPENDENCES.items())
def test_a_dependence_is_laid_at_its_own_step(planted, name, wanted):
    tier = planted[chain(name)]
    assert [(one["on"], one["step"]) for one in tier["dependences"]] == wanted
    # Other bits from the same inputs fail, as they do in the step's own stage. The rest are findings.
    assert failed_checks(tier) == (["determinism"] if "on=run" in name else [])
    told = [finding["text"] for finding in tier["findings"]] + [failure["message"] for failure in tier["failures"]]
    for (_, step), opening in zip(wanted, ("first", "also"), strict=False):
        assert any(line.startswith(f"{opening} in {step} (") for line in told)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (
            "experts?sums=true",
            "as each rank rounds its partial sum. With a row for each slot, added in fp32, none does",
        ),
        ("experts?sums=true&on=ranks", "% still do"),
        (
            "experts?by_order=true align?shuffled=true",
            "orders an expert's rows anew each time. After a stable align, one",
        ),
        ("experts?by_order=true&on=run align?shuffled=true", "After a stable align, still [2-5]"),
    ],
)
def test_a_cause_is_given_only_if_its_experiment_shows_it(planted, name, ending):
    (found,) = planted[chain(name)]["dependences"]
    assert re.search(f"{ending}$", found["text"])
    assert 0 < found["share"] < 1
    assert (found["distinct_outputs"] > 1) == ("shuffled" in name)


def test_an_order_that_changes_and_harms_nothing_is_a_finding(planted):
    (finding,) = planted[chain("align?shuffled=true experts")]["findings"]
    assert "5 orders in 5 runs" in finding["text"]


def test_a_step_that_declares_invariance_is_held_to_it(planted):
    assert failed_checks(planted[BOASTFUL]) == ["invariance"]


@pytest.mark.parametrize(("flags", "failed"), [([], []), (["--strict"], ["rank_invariance"])])
def test_strict_fails_a_dependence(verify, flags, failed):
    ended = verify(*SPREAD, "--tiers", f"{OURS}+cpu-experts", *flags)
    assert [failed_checks(tier) for tier in ended.tiers.values()] == [failed]
    assert ended.returncode == len(failed)
    assert "each rank rounds its partial sum" in " ".join(ended.stdout.split())


def test_later_names_take_places_and_halves_of_the_router_pair(verify):
    tiers = verify(*SHAPE, "--ep", "1", "--tiers", f"{OURS}+cpu-twin,cpu-gate+cpu,cpu-gate,cpu-twin+built-in").tiers
    routers = [tier["steps"][1]["tier"] for tier in tiers.values()]
    assert routers[:3] == ["cpu-twin", "cpu+cpu-gate", "cpu+cpu-gate"]
    assert routers[3] in ("auto", "cpu")


@pytest.mark.parametrize("seed", range(100 if os.environ.get("ROUTERLAB_TEST_ALL") else 4))
def test_our_own_layer_passes_and_depends_on_nothing(verify, seed):
    """With idle ranks, ranks without experts, and numbers of them that do not divide E."""
    ranks = ("2,8", "3", "5", "11")[seed % 4]
    kinds = ["--expert-dtype", "mxfp4", "--activation", "clamped-swiglu"] if seed % 3 == 0 else []
    spread = ["--ep", ranks, "--dp", 1 + seed % 3, "--placement", "contiguous,round-robin", "--block-size", 1 + seed]
    ended = verify(*SHAPE, *spread, *kinds, "--seed", seed, "--strict", "--require-invariant")
    (tier,) = ended.tiers.values()
    assert (ended.returncode, tier["dependences"], sorted(tier["compared"])) == (0, [], ["batch", "ranks", "run"])
    assert [one["step"] for one in tier["steps"]] == list(STEPS)


def test_each_step_is_timed_in_the_form_that_its_tier_needs(verify):
    tiers = [OURS, f"{OURS}+cpu-experts"]
    flags = ["--batch-sizes", "16", "--rounds", "1", "--tiers", ",".join(tiers)]
    ended = verify(*SPREAD, *flags, command="router-profile")
    for tier, last in zip(tiers, ("combine", "combine of partial sums"), strict=True):
        timed = [one["stage"] for one in ended.runs[0]["timings"] if one["tier"] == tier and one["median_us"] > 0]
        assert timed == [f"layer, {step}" for step in (*STEPS[:-1], last)]
    assert "The sum of the steps" in ended.stdout


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        ("--tiers mine.so", "as in experts=mine.so"),
        ("--tiers expert=cpu-experts", "no place 'expert'"),
        ("--tiers experts=cpu-norm", "no experts tier 'cpu-norm'"),
        ("--tiers cpu-expert", "those of --stage experts"),
        ("--block-size 8,16", "a layer has one"),
        ("--ep 2 --dp 3", "from 1 to 2"),
        ("--routing reference", "does nothing for the layer"),
        ("--probes skew", "has no probes"),
        ("--tokens 20000", "--tokens 16384 or fewer"),
        ("--batch-sizes 16385", "16384"),
    ],
)
def test_bad_input_is_refused_with_its_cure(run, flags, cure):
    ended = run("router-verify", *SHAPE, *flags.split())
    assert ended.returncode == 2
    assert cure in ended.stderr


@pytest.mark.parametrize(
    ("flags", "stage"),
    [("--ep 2", "layout"), ("--ep 2 --block-size 8", "align"), ("--ep 2 --tiers cpu-align", "align")],
)
def test_a_flag_of_several_stages_never_selects_the_layer(run, flags, stage):
    ended = run("router-verify", *flags.split(), "--list-tiers")
    assert f"cpu-{stage}" in ended.stdout


def test_functions_take_their_declared_places_through_the_api(tmp_path):
    """And a wrong step fails, whichever checks are asked for."""
    steps = runpy.run_path(str(TIERS / "layer_steps.py"))
    wrong = routerlab.tier(stage="combine", device="cpu")(functools.partial(steps["combine"], wrong=True))
    shape = {"hidden": 64, "experts": 8, "intermediate": 32, "batch_sizes": 4, "ep": 2, "save_failures": tmp_path}
    (tier,) = routerlab.verify([(OURS, steps["experts"], wrong)], stage="layer", checks="norm", **shape).tiers.values()
    assert (tier.verdict, tier.wrong_step, tier.steps[5].tier) == ("fail", "combine", "python:experts")
    assert tier.faults[0].replay.startswith(
        'routerlab.verify([("cpu-norm", "cpu", "cpu-layout", "cpu-align", experts, '
    )


def test_the_chain_gives_what_one_call_of_the_experts_gives(run, tmp_path):
    """No step's judge can see a mistake between the steps, such as a scale of 16 that is deferred and then lost."""
    saved = tmp_path / "saved.h5"
    flags = "--model deepseek-v2 --hidden 64 --experts 16 --top-k 3 --intermediate 32 --tokens 16 --batch-sizes 16"
    ended = run("router-verify", *flags.split(), "--checks", "experts", "--save-outputs", saved, cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr

    @routerlab.tier(stage="gate", device="cpu", defers_scale=True)
    def unscaled(logits, router):
        scores = logits.softmax(1).unflatten(1, (router.groups, -1))
        best = scores.amax(2, keepdim=True)
        kept = best >= best.topk(router.top_groups, 1).values[:, -1:]
        return tuple((scores * kept).flatten(1).topk(router.top_k))

    shape = {"intermediate": 32, "ep": 3, "dp": 2, "placement": "round-robin", "batch_sizes": 16, "checks": "experts"}
    results = routerlab.verify(["built-in", "cpu-experts", unscaled], saved, stage="layer", **shape)
    assert results
    for tier in results.tiers.values():
        found = re.search(
            r"16 of 16 tokens the same experts, and their outputs differ by (\S+)", tier.against_recording
        )
        assert float(found[1]) < 2**-7
