"""Prints calibration.md from the results that scripts/report-timing left in a folder. Exits 1 if a target is missed.

Usage: calibration_page.py FOLDER
"""

import statistics
import sys
from pathlib import Path
from typing import Any

from pages import results_in, table

MOST_FALSE_ALARMS, FEWEST_FOUND, TRIES = 2, 95, 100
AGREEMENT_SHARE, AGREEMENT_US = 0.05, 0.1

Results = dict[str, Any]
Row = list[object]


def tries_of(processes: list[Results]) -> list[Results]:
    timings = [timing for results in processes for timing in results["runs"][0]["timings"]]
    tries = [timing for timing in timings if timing["tier"] != timing["baseline"]]
    if len(tries) != TRIES or not all(timing["verdict"] for timing in tries):
        raise SystemExit(f"{processes[0]['command']} and its repeats did not give {TRIES} verdicts")
    return tries


def verdict_row(title: str, tries: list[Results], target: str, met: bool) -> Row:
    counts = [
        sum(timing["verdict"] == verdict for timing in tries) for verdict in ("faster", "slower", "no_difference")
    ]
    base = statistics.median(timing["median_us"] * timing["speedup"] for timing in tries)
    changes = sorted(100 * (1 / timing["speedup"] - 1) for timing in tries)
    spread = f"{statistics.median(changes):+.2f}% ({changes[0]:+.2f}% to {changes[-1]:+.2f}%)"
    return [title, f"{base:.2f}", spread, *counts, target, outcome(met)]


def outcome(met: bool) -> str:
    return "met" if met else "**missed**"


def agreement_rows(ours: Results, theirs: Results) -> list[tuple[Row, bool]]:
    medians = {
        ("cublas" if timing["tier"] == "cublas" else "calibration", timing["method"], timing["batch_size"]): timing[
            "median_us"
        ]
        for timing in ours["runs"][0]["timings"]
    }
    our_kernels = {
        timing["batch_size"]: [kernel["name"] for kernel in timing["kernels"]]
        for timing in ours["runs"][0]["timings"]
        if (timing["tier"], timing["method"]) == ("cublas", "span")
    }
    unlike = {
        ("cublas", timing["batch_size"])
        for timing in theirs["timings"]
        if (timing["subject"], timing["method"]) == ("cublas", "span")
        and not set(our_kernels[timing["batch_size"]]) <= set(timing["kernels"])
    }
    rows = []
    for timing in sorted(theirs["timings"], key=lambda one: (one["subject"], one["method"])):
        key = timing["subject"], timing["method"], timing["batch_size"]
        gap = medians[key] - timing["median_us"]
        met = abs(gap) <= max(AGREEMENT_US, AGREEMENT_SHARE * timing["median_us"])
        figures = f"{medians[key]:.2f}", f"{timing['median_us']:.2f}", f"{gap:+.2f} ({gap / timing['median_us']:+.1%})"
        comparable = (key[0], key[2]) not in unlike
        result = outcome(met) if comparable else "other kernels"
        rows.append(([key[0], key[1].replace("_", " "), key[2], *figures, result], met or not comparable))
    return rows


def main(folder: Path) -> int:
    itself, planted, (ours,), (theirs,) = (
        [results_in(path) for path in sorted(folder.glob(f"{name}*.json"))]
        for name in ("itself", "planted", "agreement", "torch")
    )
    equal_tries, planted_tries = tries_of(itself), tries_of(planted)
    quiet = sum(timing["verdict"] != "no_difference" for timing in equal_tries) <= MOST_FALSE_ALARMS
    keen = sum(timing["verdict"] == "slower" for timing in planted_tries) >= FEWEST_FOUND
    verdicts = [
        verdict_row("`mma` and the gate, against itself", equal_tries, f"at most {MOST_FALSE_ALARMS} differ", quiet),
        verdict_row("a planted 0.15 µs", planted_tries, f"at least {FEWEST_FOUND} slower", keen),
    ]
    agreement = agreement_rows(ours, theirs)
    environment = ours["environment"]
    versions = ", ".join(f"{name} {version}" for name, version in environment["versions"].items())
    warnings = dict.fromkeys(text for results in (*itself, *planted, ours) for text in results["runs"][0]["warnings"])
    lines = [
        "# Can router-profile's times be trusted?",
        "",
        f"`scripts/report-timing` wrote this page on an {environment['gpu']} ({versions}; {theirs['versions']}).",
        "The data are synthetic, in the shape of gpt-oss-120b, with cold weights and PDL on.",
        *(f"\nWarning: {text}" for text in warnings),
        "",
        "## Verdicts",
        "",
        f"Each row is {len(itself)} processes. In each, a try is one batch size from 1 to {TRIES // len(itself)},",
        "behind a producer, with new buffers, graphs, pilot and rounds. The planted slowdown is idle time, counted in",
        "cycles, that is added to `scripts/lib/calibration_kernel.cu`.",
        "",
        table(
            [
                "comparison",
                "baseline (µs)",
                "change: median (range)",
                "faster",
                "slower",
                "no difference",
                "target",
                "",
            ],
            verdicts,
        ),
        "## Against torch",
        "",
        "`scripts/lib/torch_timings.py` uses none of routerlab. It times chains in torch's CUDA graphs, behind an",
        "RMS norm in Triton, and spans with the torch profiler. For `cublas` it calls `F.linear`.",
        f"The target is agreement within {AGREEMENT_SHARE:.0%} or {AGREEMENT_US} µs.",
        '"other kernels" marks a size at which cuBLAS gave torch another kernel than it gave routerlab. Such a row',
        "does not test the timers. It shows how far the `cublas` baseline is from `F.linear` there.",
        "",
        table(
            ["kernel", "method", "M", "routerlab (µs)", "torch (µs)", "difference", ""], (row for row, _ in agreement)
        ),
        "## Commands",
        "",
        "```",
        *(results["command"] for results in (itself[0], planted[0], ours)),
        "```",
    ]
    print("\n".join(lines))
    return 0 if quiet and keen and all(met for _, met in agreement) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
