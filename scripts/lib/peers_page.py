"""The last step of scripts/report-peers: tells failures from mishaps, and writes the page from the saved JSON.

Usage: peers_page.py FOLDER_OF_JOBS PAGE PICTURE
"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import best_peers
import peers_plan as plan
from pages import results_in, table, times_behind_producer
from peers_picture import picture

SHOWN_SIZES = (1, 16, 128, 2048)
OPENING = """# The peers

{gpu}, synthetic data. Times are microseconds behind a producer, with cold weights and PDL.
In brackets is routerlab's tier for the same stage and model: `auto`, `auto-logits` or `gate`.
[docs/peers.md](../../docs/peers.md) says how each peer is called.
"""
LEGEND = """\
- The verdict is that of every default check and probe. A probe that did not pass was declined, or is listed below.
- "Late loads" gives the sizes, of {sizes}, whose first call compiled or loaded something after the
  warm-up that the peer's adapter declares.
- A time is missing where the peer declines the size, or where a kernel for a few tokens was not timed.
"""

Jobs = Mapping[str, Any]  # the results, by the job's name


def first_tier(results: Any) -> Any:
    return results["runs"][0]["tiers"][0]


def mishaps(work: Path, jobs: Jobs) -> Iterator[str]:
    """A peer may fail or decline. It may not crash or be skipped, and our own tiers must pass."""
    needed = {f"{kind}-{peer}" for peer in plan.PEERS for kind in ("probes", "warm-up")}
    needed |= {f"times-{model}" for model in (*plan.CONTESTS, "specialists")}
    needed |= {log.stem for log in work.glob("values-*.log")}
    for job in sorted(needed - set(jobs)):
        log = work / f"{job}.log"
        yield f"{job} gave no results:\n{log.read_text()[-1500:] if log.exists() else 'it was not run'}"
    for job, results in jobs.items():
        for tier in (tier for run in results["runs"] for tier in run["tiers"]):
            allowed = ["pass"]
            if set(plan.parts_of(tier["name"])) <= set(plan.PEERS):
                allowed += ["fail"] if job.startswith(("probes-", "warm-up-")) else ["fail", "unsupported"]
            if tier["verdict"] not in allowed:
                yield f"{job}: {tier['name']}: {tier['verdict']}: {tier['reason'][-1500:]}"


def timed_runs(jobs: Jobs) -> dict[str, Any]:
    """By model."""
    runs = [run for job, results in jobs.items() if job.startswith("times-") for run in results["runs"]]
    return {run["fixture"]["name"].removesuffix(".h5"): run for run in runs}


def late_sizes(results: Any) -> str:
    tier = first_tier(results) if results else {"checks": []}
    if not any(check["check"] == "warmup" and check["verdict"] in ("pass", "fail") for check in tier["checks"]):
        return "not audited"
    return ", ".join(str(load["batch_size"]) for load in tier["late_loads"]) or "no"


def peer_row(peer: str, jobs: Jobs, run: Any) -> list[str]:
    tier = first_tier(jobs[f"probes-{peer}"])
    passed = sum(probe["verdict"] == "pass" for probe in tier["probes"])
    verdict = tier["verdict"] if tier["verdict"] == "pass" else f"**{tier['verdict']}**"
    row = [f"`{peer}`", tier["stage"], plan.home_of(peer), verdict, f"{passed} of {len(tier['probes'])}"]
    row += [{True: "yes", False: "no", None: "-"}[tier["batch_invariant"]], late_sizes(jobs.get(f"warm-up-{peer}"))]
    times = times_behind_producer(run, tier["stage"]) if run else {}
    for size in SHOWN_SIZES:
        own, ours = (
            times.get(size, {}).get(name) for name in (plan.timed_name(peer), plan.OURS.get(tier["stage"], ""))
        )
        row.append(f"{own:.2f} ({ours:.2f})" if own and ours else "-")
    return row


def peers_table(jobs: Jobs, runs: Mapping[str, Any]) -> str:
    peers = [peer for peer in plan.PEERS if f"probes-{peer}" in jobs]
    models, stages = list(plan.PEERS_ON), list(plan.OURS)
    rows = [peer_row(peer, jobs, runs.get(plan.home_of(peer))) for peer in peers]
    rows.sort(key=lambda row: ([*stages, row[1]].index(row[1]), models.index(row[2])))
    titles = ("peer", "stage", "model", "verdict", "probes passed", "batch-invariant", "late loads")
    return table((*titles, *(f"M = {size}" for size in SHOWN_SIZES)), rows)


def remarks(jobs: Jobs) -> Iterator[str]:
    """Every failure, finding and cost of a declaration, a line for each peer."""
    for job, results in jobs.items():
        run = results["runs"][0]
        for tier in run["tiers"] if job.startswith(("probes-", "values-")) else ():
            said = [
                f"**fails** `{probe['name']}`: {probe['detail'].partition('. ')[0]}"
                for probe in tier["probes"]
                if probe["verdict"] in ("fail", "crashed") and not probe["finding"]
            ]
            if tier["verdict"] == "fail" and not said:
                said = [f"**fails** on {run['fixture']['name']}: {tier['reason']}"]
            if job.startswith("probes-"):
                said += [f"finding `{finding['name']}`: {finding['text']}" for finding in tier["findings"]]
                if tier["relies_on"]:
                    changed = f"{tier['routing']['near_ties']} of {tier['routing']['tokens']} tokens change experts"
                    said.append(f"with {', '.join(tier['relies_on'])}, {changed}")
                elif tier["probe_cost"]:
                    said.append(tier["probe_cost"])
            if said:
                yield f"- `{tier['name']}`: {' '.join('; '.join(said).split())}\n"


def provenance(jobs: Jobs, runs: Mapping[str, Any]) -> str:
    versions = {name: version for one in jobs.values() for name, version in one["environment"]["versions"].items()}
    warnings = [f"- Warning, for {model}: {warning}\n" for model, run in runs.items() for warning in run["warnings"]]
    return f"""## Versions and commands

`scripts/report-peers` wrote this page. {", ".join(map(" ".join, sorted(versions.items())))}.

{"".join(warnings)}```sh
router-verify  --model MODEL --tokens 512 --tiers PEER
router-verify  --model MODEL --tokens 512 --tiers PEER --checks warmup --batch-sizes {plan.listed(plan.WARM_UP_SIZES)}
router-profile --model MODEL --tokens 512 --tiers OURS,PEERS,PAIRS {" ".join(plan.TIMING_FLAGS)}
```
"""


def replace(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text)
    partial.replace(path)
    print(f"wrote {path}")


def main(work: Path, page: Path, picture_path: Path) -> int:
    jobs = {path.stem: results_in(path) for path in sorted(work.glob("*.json"))}
    found = list(mishaps(work, jobs))
    for mishap in found:
        print(f"error: {mishap}", file=sys.stderr)
    runs = timed_runs(jobs)
    contests = {model: runs[model] for model in plan.CONTESTS if model in runs}
    gpu = next((results["environment"]["gpu"] for results in jobs.values()), "No GPU")
    parts = [
        OPENING.format(gpu=gpu),
        peers_table(jobs, runs),
        LEGEND.format(sizes=", ".join(map(str, plan.WARM_UP_SIZES))),
        "## Failures, findings and the cost of declarations\n",
        "".join(remarks(jobs)) or "None.\n",
        best_peers.summary(contests),
        provenance(jobs, runs),
    ]
    replace(page.with_suffix(".incomplete.md") if found else page, "\n".join(parts))
    if not found:
        replace(picture_path, picture(contests, gpu))
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
