"""The peers of the experts stage, and its example. torch's runs anywhere, and the others where they can."""

import functools
import runpy

import pytest

torch = pytest.importorskip("torch")

import routerlab
from routerlab import peers
from routerlab.peers import expert_tiers
from routerlab.stage import StageCase
from tier_testing import EXAMPLES, built_root  # noqa: F401

SMALL = {"stage": "experts", "hidden": 64, "intermediate": 32, "experts": 8, "top_k": 2, "quick": True}
GPT_OSS = {"expert_dtype": "mxfp4", "activation": "clamped-swiglu", "interleaved": True, "hidden": 2880}


def load_or_skip(name):
    try:
        return peers.load(name)
    except routerlab.Unavailable as reason:
        pytest.skip(f"{name}: {reason}")


@pytest.mark.parametrize(("expert_dtype", "activation"), [("bf16", "silu"), ("mxfp4", "clamped-swiglu")])
def test_grouped_and_the_example_pass_and_its_mistake_fails(expert_dtype, activation):
    example = runpy.run_path(f"{EXAMPLES}/experts_torch.py")["experts"]
    tiers = {"grouped": peers.load("torch-grouped"), "example": example}
    tiers = {name: functools.partial(tier) for name, tier in tiers.items()}  # These run in this process.
    tiers["swapped"] = functools.partial(example, swapped=True)
    results = routerlab.verify(tiers, **SMALL, expert_dtype=expert_dtype, activation=activation)
    verdicts = {name.removeprefix("python:"): tier.verdict for name, tier in results.tiers.items()}
    assert verdicts == {"grouped": "pass", "example": "pass", "swapped": "fail"}, results.text


@pytest.mark.parametrize(
    ("changes", "takers"),
    [
        ({}, "ogs marlin grouped"),
        ({"expert_dtype": "bf16"}, "grouped"),
        ({"activation": "silu"}, "marlin grouped"),
        ({"interleaved": False}, "marlin grouped"),
        ({"hidden": 2912}, "marlin grouped"),
        ({"hidden": 128}, "marlin grouped"),
        ({"expert_dtype": "bf16", "hidden": 100}, ""),
        ({"block_size": 48}, "ogs marlin grouped"),
        ({"block_size": 128}, "ogs grouped"),
    ],
)
def test_who_takes_a_case(changes, takers):
    tables = torch.empty(8, dtype=torch.int32) if "block_size" in changes else None
    tensors = {"x": torch.empty(1, 1, dtype=torch.bfloat16), "sorted_token_ids": tables}
    case = StageCase(**GPT_OSS | {"intermediate": 2880, "block_size": 0, "tensors": tensors} | changes)
    taking = [name for name in ("ogs", "marlin", "grouped") if not getattr(expert_tiers, f"{name}_declines")(case)]
    assert taking == takers.split()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["vllm-ogs", "vllm-ogs?per_slot=true", "sglang-marlin"])
def test_a_peer_passes_with_sizes_that_need_padding(name):
    load_or_skip(name.partition("?")[0])
    shape = {"model": "gpt-oss-20b", "hidden": 320, "intermediate": 192}
    results = routerlab.verify(name, stage="experts", **shape, quick=True, timeout=600)
    assert results, results.text
