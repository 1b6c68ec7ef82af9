"""The last step of scripts/report-peers: tells failures from mishaps, and joins the reports' headlines in one page.

Usage: peers_page.py FOLDER_OF_JOBS PAGE JOB...
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import best_peers
from pages import results_in, table
from short_report import shortened

from routerlab.peers import NAMES as PEERS

MEANT_TO_FAIL = ("examples/frozen_branch.py:frozen", "examples/late_compile.py:late")
SUMMARISED = {
    "profile-gpt-oss-120b": "gpt-oss-120b",
    "profile-unbiased": "gpt-oss-120b's shape without a bias",
    "profile-deepseek-v3": "DeepSeek-V3",
}
OPENING = """# The peers, the examples and routerlab's tiers

Written by `scripts/report-peers`. [docs/peers.md](../../docs/peers.md) says how each peer is called and what it
declares. Each section names its GPU, versions and command. The last two sections audit examples that are faulty on
purpose, beside their cures.
"""


def tiers_of(results: Path) -> list[dict[str, Any]]:
    return [tier for run in results_in(results)["runs"] for tier in run["tiers"]]


def expected_verdicts(tier: dict[str, Any]) -> tuple[str, ...]:
    if tier["name"] in MEANT_TO_FAIL:
        return ("fail",)
    has_peer = any(part.partition("@")[0] in PEERS for part in tier["name"].split("+"))
    return ("pass", "fail", "unsupported") if has_peer else ("pass",)


def mishaps(work: Path, jobs: list[str]) -> Iterator[str]:
    for job in jobs:
        if not (work / f"{job}.json").exists():
            yield f"{job} gave no results:\n{(work / f'{job}.log').read_text()[-1500:]}"
            continue
        for tier in tiers_of(work / f"{job}.json"):
            line = f"{job}: {tier['name']}: {tier['verdict']}: {tier['reason'][-1500:]}"
            if tier["verdict"] not in expected_verdicts(tier):
                yield line
            elif tier["verdict"] == "fail":
                print(f"failure: {line}")


def peer_row(results: Path) -> list[str]:
    run = results_in(results)["runs"][0]
    tier = run["tiers"][0]
    passed = sum(probe["verdict"] == "pass" for probe in tier["probes"])
    findings = "; ".join(f"`{finding['name']}`: {finding['text']}" for finding in tier["findings"])
    routing = tier["routing"]
    declared = (
        f"{', '.join(tier['relies_on'])}: {routing['near_ties']} of {routing['tokens']} tokens change experts"
        if tier["relies_on"]
        else ""
    )
    return [
        f"`{tier['name']}`",
        run["fixture"]["name"],
        tier["verdict"],
        f"{passed} of {len(tier['probes'])}",
        findings or "-",
        "; ".join(filter(None, (declared, tier["probe_cost"]))) or "-",
    ]


def peers_section(results: list[Path]) -> str:
    """A peer that did not pass gets its whole report too."""
    versions = {
        name: version for path in results for name, version in results_in(path)["environment"]["versions"].items()
    }
    rows = sorted(map(peer_row, results))
    failed = [path.with_suffix(".md").read_text() for path in results if tiers_of(path)[0]["verdict"] != "pass"]
    return "\n".join(
        [
            "## Each peer, with every default probe\n",
            "`router-verify --tiers PEER` on 512 synthetic tokens of a `--model`, or on the shipped recording. "
            "A probe that neither passed nor is a finding was declined by the peer's adapter. "
            f"{results_in(results[0])['environment']['gpu']}; {', '.join(map(' '.join, versions.items()))}.\n",
            table(("peer", "fixture", "verdict", "probes passed", "findings", "cost of its declarations"), rows),
            *failed,
        ]
    )


def main(work: Path, page: Path, jobs: list[str]) -> int:
    found = list(mishaps(work, jobs))
    for mishap in found:
        print(f"error: {mishap}", file=sys.stderr)
    sections = [work / f"{job}.md" for job in jobs if not job.startswith("peer-")]
    peers = [path for job in jobs if job.startswith("peer-") and (path := work / f"{job}.json").exists()]
    timed = {title: work / f"{job}.json" for job, title in SUMMARISED.items()}
    parts = [OPENING, *([peers_section(peers)] if peers else []), best_peers.summary(timed)]
    text = "\n".join([*parts, *(shortened(section.read_text()) for section in sections if section.exists())])
    if found:
        page = page.with_suffix(".incomplete.md")
    partial = page.with_name(f".{page.name}.partial")
    partial.write_text(text)
    partial.replace(page)
    print(f"wrote {page}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
