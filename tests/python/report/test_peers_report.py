"""What scripts/report-peers runs, and the page that it makes of made-up results."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

REPOSITORY = Path(__file__).resolve().parents[3]
sys.path.insert(0, str(REPOSITORY / "scripts/lib"))
import peers_page
import peers_plan as plan
import peers_run

REGISTRY = (REPOSITORY / "stages/route/tiers/registry.def").read_text()
STAGES = {"torch": "route", "vllm": "route", "sglang": "route", "auto": "route", "auto?pdl=safe": "route"}
STAGES |= {"sglang-gate": "gate", "gate": "gate"}
QUICK = {"auto": 2, "auto-logits": 2, "cublas-tuned": 1, "cublas-tuned+sglang-gate": 3, "vllm": 5}


def tier(name, **changes):
    usual = {"name": name, "stage": "route" if "+" in name else STAGES.get(name, "logits"), "verdict": "pass"}
    usual |= {"reason": "why", "batch_invariant": True, "probes": [], "findings": [], "relies_on": [], "probe_cost": ""}
    return usual | {"checks": [{"check": "warmup", "verdict": "pass"}], "late_loads": []} | changes


def save(folder, job, tiers, model="a model", timings=()):
    spec = {"hidden": 64, "experts": 8, "weight_dtype": "bf16", "has_bias": False}
    run = {"fixture": {"name": model, "spec": spec}, "tiers": tiers, "timings": list(timings), "warnings": []}
    (folder / f"{job}.json").write_text(json.dumps({"environment": {"gpu": "A <GPU>", "versions": {}}, "runs": [run]}))


def tiers_in(command):
    return command[command.index("--tiers") + 1].split(",")


@pytest.fixture
def work(tmp_path):
    """As a run leaves it in which all went well. A logits tier is timed as a route too, with our gate."""
    for job, command in peers_run.checks(plan.PEERS):
        save(tmp_path, job, [tier(name) for name in tiers_in(command)])
    for job, command in peers_run.timings(tmp_path, plan.PEERS):
        if job.startswith("times-"):
            tiers = [tier(name) for name in tiers_in(command)]
            timings = [
                {"tier": one["name"], "stage": stage, "method": "behind_producer", "batch_size": size}
                | {"median_us": QUICK.get(one["name"], 9)}
                for one in tiers
                for stage in {one["stage"], "route" if one["stage"] == "logits" else one["stage"]}
                for size in plan.SIZES
            ]
            save(tmp_path, job, tiers, job.removeprefix("times-"), timings)
    return tmp_path


def page_of(work):
    assert peers_page.main(work, work / "peers.md", work / "peers.svg") == 0
    return (work / "peers.md").read_text()


def test_the_page_opens_with_a_row_for_every_peer_of_the_registry(work):
    save(work, "probes-torch", [tier("torch", verdict="fail", batch_invariant=False)])
    save(work, "warm-up-torch", [tier("torch", verdict="fail", late_loads=[{"batch_size": 16}])])
    opening, _, rest = page_of(work).partition("\n## ")
    registered = re.findall(r'^(?:PEER\("|GPU_TIER\("(?=cublas))(.+?)"', REGISTRY, re.M)
    assert sorted(re.findall(r"^\| `(.+?)`", opening, re.M)) == sorted(registered)
    assert "| `torch` | route | gpt-oss-120b | **fail** | 0 of 0 | no | 16 | 9.00 (2.00) |" in opening
    assert "- `torch`: **fails** on a model: why" in rest


def test_auto_is_held_against_the_quickest_route_that_has_no_part_of_ours(work):
    route = "| 16 | 2.00 | 9.00 | 5.00 | 9.00 | 3.00 | **1.50x** | `cublas-tuned+sglang-gate` |"
    assert f"{route} 2.00 | 1.00 | **0.50x** | `cublas-tuned` |" in page_of(work)
    assert set(plan.CONTESTS) <= {element.text for element in ElementTree.parse(work / "peers.svg").iter()}


@pytest.mark.parametrize(
    ("job", "name", "verdict", "complete"),
    [
        ("probes-sglang-gate", "sglang-gate", "fail", True),
        ("values-minimax-m2", "cublas+vllm-topk-softmax", "unsupported", True),
        ("probes-sglang-gate", "sglang-gate", "unsupported", False),
        ("probes-sglang-gate", "sglang-gate", "skipped", False),
        ("warm-up-sglang-gate", "sglang-gate", "crashed", False),
        ("values-minimax-m2", "auto", "fail", False),
        ("warm-up-vllm", None, None, False),
    ],
)
def test_only_a_complete_run_replaces_the_page(work, job, name, verdict, complete):
    save(work, job, [tier(name, verdict=verdict)]) if name else (work / f"{job}.json").unlink()
    (work / "peers.md").write_text("old")
    assert peers_page.main(work, work / "peers.md", work / "peers.svg") == (0 if complete else 1)
    assert ((work / "peers.md").read_text() != "old") == (work / "peers.svg").exists() == complete
    assert (work / "peers.incomplete.md").exists() != complete
