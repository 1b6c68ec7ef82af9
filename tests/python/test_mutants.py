"""Generated faults: each is caught or changes nothing that matters, and none is blamed on something else.

CI runs a sample. `ROUTERLAB_TEST_ALL=1 scripts/test -k mutants -s` runs them all, and prints the counts.
"""

import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

import routerlab
from plain_fixture import run_for_results

GALLERY = Path(__file__).resolve().parents[1] / "gallery"
sys.path.insert(0, str(GALLERY))
import mutants

MODELS = (
    "gpt-oss-20b",
    "deepseek-v3",
    "deepseek-v2",
    "deepseek-v4-flash",
    "minimax-m2",
    "olmoe-1b-7b",
    "gemma-4-26b-a4b",
    "llama-4-scout",
)
PER_MODEL = 75 if os.environ.get("ROUTERLAB_TEST_ALL") else 8
SHAPE = ("--hidden", 64, "--experts", 16, "--tokens", 128)
# What was seen in an experiment, and blames nothing.
OBSERVATION = re.compile(r"Token \d+ is wrong in row \d+ at M = \d+, and right in row 0 at M = \d+\.")


def largest_change(mutant, model):
    """By torch alone: the largest relative change of any expert's weight, which is 0 where it is not chosen."""
    seen = {}

    @routerlab.tier(device="cpu")
    def keep_inputs(x, router):
        if not seen:
            batch = x.repeat(64, 1)
            seen["outputs"] = [mutants.run(one, batch, router) for one in (mutant, mutants.Mutant())]
        return mutants.run(mutants.Mutant(), x, router)

    shape = {"hidden": 64, "experts": 16, "tokens": 128}
    assert routerlab.verify(keep_inputs, model=model, **shape, batch_sizes=128, checks="logits")
    changed, right = (torch.zeros_like(z).scatter(1, ids, weights) for z, weights, ids in seen["outputs"])
    return ((changed - right).abs() / right.abs().clamp(min=1e-30)).max().item()


@pytest.mark.parametrize("model", MODELS)
def test_mutants_are_caught_or_harmless_and_never_get_a_false_cause(run, tmp_path, model):
    first = 1000 * MODELS.index(model)
    names = {
        f"{GALLERY}/mutants.py:{mutants.mutant_of(seed).form}?seed={seed}": mutants.mutant_of(seed)
        for seed in range(first, first + PER_MODEL)
    }
    flags = ("--model", model, *SHAPE, "--save-failures", "none")
    done = run_for_results(run, tmp_path, "router-verify", "--tiers", ",".join(names), *flags)
    counts = Counter()
    for name, mutant in names.items():
        tier = done.tiers[name]
        assert tier["verdict"] in ("pass", "fail"), (mutant, tier["reason"])
        if tier["verdict"] == "pass":
            change = largest_change(mutant, model)
            assert change < 1e-5, mutant
            counts["changed nothing" if change == 0 else "within tolerance"] += 1
            continue
        counts["caught"] += 1
        causes = [fault["diagnosis"] for fault in tier["faults"] if not OBSERVATION.fullmatch(fault["diagnosis"])]
        for cause in filter(None, causes):
            assert any(part in cause for part in mutant.true_causes), (mutant, cause)
        counts["with a true cause"] += any(causes)
        assert not {"races", "graphs", "variance"} & {fault["kind"] for fault in tier["faults"]}, mutant
        where = tier["faults"][0]["where"]
        if mutant.first_size > 1:
            assert where.startswith(f"wrong from M = {mutant.first_size} up;"), (mutant, where)
            counts["with the edge found"] += 1
    assert counts["caught"] > 0
    print(f"\n{model}: {len(names)} mutants: {dict(counts)}")
