"""The last step of scripts/report-layout: prints a summary, and then the working folder's reports in short.

Usage: layout_page.py FIXTURE...
"""

import sys
from pathlib import Path
from typing import Any

from pages import results_in, table
from short_report import shortened

SMALL_BATCH = 128
METHODS = {"behind_producer": "behind a producer", "back_to_back": "back to back"}
OPENING = """# Layout, dispatch and combine

Written by `scripts/report-layout`. [docs/parallelism.md](../../docs/parallelism.md) defines the tables, the checks and
the timings. The reports under this summary name their GPU, versions and commands.
"""
TIMES = f"""Microseconds for one layout of up to {SMALL_BATCH} tokens on 8 ranks, in a chain of calls in a CUDA graph.
`layout` makes all eight tables. `torch-sort` is only a stable `argsort`, `scatter_add_` and `cumsum`, which make three;
`torch-layout` makes five. Speed-ups are taken size by size.
"""


def run_of(job: str) -> Any:
    return results_in(Path(f"{job}.json"))["runs"][0]


def extent(values: list[float], decimals: int) -> str:
    return f"{min(values):.{decimals}f} to {max(values):.{decimals}f}"


def verdict_row(fixture: str) -> list[str]:
    run = run_of(f"verify-{fixture}")
    gpu, cpu = run["tiers"][0], run_of(f"cpu-{fixture}")["tiers"][0]
    return [
        run["fixture"]["name"],
        run["fixture"]["origin"],
        ", ".join(map(str, run["parallelism"]["ranks"])),
        gpu["verdict"],
        f"{sum(probe['verdict'] == 'pass' for probe in gpu['probes'])} of {len(gpu['probes'])}",
        "yes" if gpu["round_trip_hash"] == cpu["round_trip_hash"] else "NO",
    ]


def time_row(fixture: str, method: str) -> list[str]:
    times: dict[str, list[float]] = {}
    for timing in run_of(f"profile-{fixture}")["timings"]:
        if (timing["step"], timing["method"]) == ("layout", method) and timing["batch_size"] <= SMALL_BATCH:
            times.setdefault(timing["tier"], []).append(timing["median_us"])
    row = [fixture, METHODS[method], extent(times["layout"], 2)]
    for peer in ("torch-sort", "torch-layout"):
        speedups = [theirs / ours for theirs, ours in zip(times[peer], times["layout"], strict=True)]
        row += [extent(times[peer], 1), extent(speedups, 1)]
    return row


def short_form(job: str, report: str) -> str:
    """A synthetic fixture's load says nothing about a model."""
    load = [] if job.endswith("granite") else ["Load"]
    return shortened(report, ["Does H =", "Each of", *load])


def main(fixtures: list[str]) -> None:
    verdicts = table(
        ["fixture", "origin", "ranks", "`layout`", "probes passed", "the CPU's bits"],
        [verdict_row(fixture) for fixture in fixtures],
    )
    times = table(
        ["fixture", "chain", "`layout`", "`torch-sort`", "speed-up", "`torch-layout`", "speed-up"],
        [time_row(fixture, method) for method in METHODS for fixture in fixtures],
    )
    jobs = [*(f"verify-{name}" for name in [*fixtures, "torch"]), *(f"profile-{name}" for name in fixtures)]
    picture = "![The load of the real recording on its experts and on 8 ranks](load.svg)\n"
    reports = [short_form(job, Path(f"{job}.md").read_text()) for job in jobs]
    print(OPENING, verdicts, TIMES, times, picture, *reports, sep="\n", end="")


if __name__ == "__main__":
    main(sys.argv[1:])
