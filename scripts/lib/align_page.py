"""The last step of scripts/report-align: prints the page, from the results in the working folder.

Usage: align_page.py MODEL...
"""

import sys
from pathlib import Path
from typing import Any

from pages import results_in, table

OURS = "align?tables=blocks"
LARGEST_DECODE = 64  # up to here the blocks are of 16, and then of 64, as in vLLM's defaults
OPENING = """# Block-aligned tables

Written by `scripts/report-align`. [docs/align.md](../../docs/align.md) defines the tables and the checks. The ids are
those of synthetic routers with each model's shape and rule.
"""
TIMES = f"""## Times

Microseconds a call behind a producer, in a CUDA graph, with no expert map. Blocks are of 16 up to
M = {LARGEST_DECODE}, and then of 64. `{OURS}`, `vllm-align` and `sglang-align` write the same three tables,
`align` all five, and `ogs-align` those of `matmul_ogs` for four block sizes. The speed-up is that of the first row over
the quickest peer at that size.
"""
VERDICTS = """## Verdicts

With blocks of 16 and 64, on 1 and 8 ranks. The order is that of the pairs within an expert, over repeated runs.
Marlin's bits depend on it.
"""


def time_table(run: Any) -> str:
    times: dict[str, dict[int, float]] = {}
    for timing in run["timings"]:
        size = timing["batch_size"]
        if timing["block_size"] == (16 if size <= LARGEST_DECODE else 64):
            times.setdefault(timing["tier"], {})[size] = timing["median_us"]
    sizes = sorted(times[OURS])
    peers = [own for name, own in times.items() if name not in (OURS, "align")]
    best = {size: min(peer[size] for peer in peers if size in peer) for size in sizes}
    rows = [
        [f"`{name}`", *(f"{own[size]:.2f}" if size in own else "-" for size in sizes)] for name, own in times.items()
    ]
    speedups = ["speed-up", *(f"{best[size] / times[OURS][size]:.2f}x" for size in sizes)]
    return table([f"{run['fixture']['name']}, M", *(f"{size:,}" for size in sizes)], [*rows, speedups])


def verdict_row(model: str, tier: Any) -> list[str]:
    probes = [probe["verdict"] for probe in tier["probes"]]
    passed = f"{probes.count('pass')} of {len(probes)}"
    declined = [probe["name"] for probe in tier["probes"] if probe["verdict"] == "unsupported"]
    return [model, f"`{tier['name']}`", tier["verdict"], tier.get("order", "-"), passed, ", ".join(declined) or "-"]


def remarks(model: str, tier: Any) -> list[str]:
    texts = [one["message"] for one in tier["failures"][:1]]
    texts += [one["text"].partition(". ")[0] for one in tier["findings"]]
    if tier["verdict"] == "crashed":
        texts.append(tier["reason"].splitlines()[-1])
    return [f"- `{tier['name']}` on {model}: {text}.\n" for text in texts]


def setting(results: Any) -> str:
    environment = results["environment"]
    versions = ", ".join(f"{name} {version}" for name, version in environment["versions"].items())
    return f"{environment['gpu']}; {versions}.\n"


def main(models: list[str]) -> None:
    profiles = [results_in(Path(f"profile-{model}.json")) for model in models]
    verified = [(model, results_in(path)) for model in models for path in sorted(Path().glob(f"verify-{model}-*.json"))]
    tiers = [(model, tier) for model, results in verified for tier in results["runs"][0]["tiers"]]
    commands = [profiles[0]["command"], *(results["command"] for _, results in verified[:1])]
    print(
        OPENING,
        setting(profiles[0]),
        TIMES,
        *(time_table(results["runs"][0]) for results in profiles),
        VERDICTS,
        table(["model", "tier", "verdict", "order", "probes passed", "declined"], [verdict_row(*one) for one in tiers]),
        "".join(line for one in tiers for line in remarks(*one)),
        "## Commands\n\nThe others differ only in the model and the tier.\n",
        "".join(f"    {command}\n" for command in commands),
        sep="\n",
        end="",
    )


if __name__ == "__main__":
    main(sys.argv[1:])
