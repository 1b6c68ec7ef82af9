"""The last step of scripts/report-prologue: prints the page, from the results in the working folder.

Usage: prologue_page.py MODEL...
"""

import sys
from pathlib import Path
from typing import Any

from pages import results_in, table, times_behind_producer
from prologue_run import BIASLESS, CRASHES, OURS, SIZES_BY_BLOCK, chain_of, choices_at

OPENING = """# The prologue

Written by `scripts/report-prologue`. [docs/prologue.md](../../docs/prologue.md) defines the stage: add and RMSNorm,
logits, top-k and the block-aligned tables. The routers are synthetic, with each model's shape and rule.
"""
TIMES = """## Times

Microseconds a call behind a producer, in a CUDA graph, with cold weights. Blocks are of 16 up to M = 64, and then of
64. Both sides write the three tables of `moe_align_block_size`. Each speed-up is over the best chain of peers in the
same run.
"""
CHAINS = """## The best chains

At each size, every pairing of a logits kernel with a gate was tried in one chain, and so was each norm and each align
kernel. The changes that helped were then tried together. On gpt-oss, SGLang's GEMM counts although it adds no bias.
triton_kernels is left out, since it writes other tables. [peers.md](peers.md) and [align.md](align.md) have the peers'
verdicts, and the times of those that were left out as slower.
"""


def times_of(profiles: list[Any]) -> dict[int, dict[str, float]]:
    return {size: own for one in profiles for size, own in times_behind_producer(one["runs"][0], "prologue").items()}


def best_chain(times: dict[str, float]) -> str:
    return min(times.keys() - OURS.keys(), key=times.__getitem__)


def links_of(names: tuple[str, ...]) -> list[str]:
    return "+".join(names).split("+")


def time_table(model: str, times: dict[int, dict[str, float]]) -> str:
    best = {size: own[best_chain(own)] for size, own in times.items()}
    rows = [["the best chain of peers", *(f"{time:.2f}" for time in best.values())]]
    for tier, label in OURS.items():
        rows.append([label, *(f"{own[tier]:.2f} ({best[size] / own[tier]:.2f}x)" for size, own in times.items())])
    return table([f"{model}, M", *(f"{size:,}" for size in times)], rows)


def chain_rows(model: str, times: dict[int, dict[str, float]]) -> list[list[str]]:
    def shown(peer: str) -> str:
        return "`sglang-tiny-gemm`, with no bias" if peer == BIASLESS else f"`{peer}`"

    return [[model, f"{size:,}", *map(shown, links_of(chain_of(best_chain(own))))] for size, own in times.items()]


def verdict_rows(model: str, results: Any) -> list[list[str]]:
    rows = []
    for tier in results["runs"][0]["tiers"]:
        probes = [probe["verdict"] for probe in tier["probes"]]
        rows.append([model, f"`{tier['name']}`", tier["verdict"], f"{probes.count('pass')} of {len(probes)}"])
    return rows


def main(models: list[str]) -> None:
    profiles = {
        model: [results_in(Path(f"profile-{model}-{block}.json")) for block in SIZES_BY_BLOCK] for model in models
    }
    verified = {model: results_in(Path(f"verify-{model}.json")) for model in models}
    times = {model: times_of(own) for model, own in profiles.items()}
    runs = [one for own in profiles.values() for one in own]
    versions = {name: version for one in runs for name, version in one["environment"]["versions"].items()}
    tried = sorted(
        {peer for model in models for place in choices_at(model, 1) for peer in links_of(place)} - {BIASLESS}
    )
    crashes = CRASHES.read_text().splitlines() if CRASHES.exists() else []
    warnings = dict.fromkeys([*crashes, *(warning for one in runs for warning in one["runs"][0]["warnings"])])
    print(
        OPENING,
        f"{runs[0]['environment']['gpu']}; {', '.join(f'{name} {version}' for name, version in versions.items())}.\n",
        TIMES,
        *(time_table(model, own) for model, own in times.items()),
        *(f"Warning: {warning}\n" for warning in warnings),
        CHAINS,
        table(
            ["model", "M", "norm", "logits", "gate", "align"],
            [row for model, own in times.items() for row in chain_rows(model, own)],
        ),
        f"The peers that were tried: {', '.join(f'`{peer}`' for peer in tried)}.\n",
        "## Verdicts\n",
        table(
            ["model", "tier", "verdict", "probes passed"],
            [row for model, results in verified.items() for row in verdict_rows(model, results)],
        ),
        "## Commands\n\nThe others differ in the model, the block size and the chains.\n",
        "".join(f"    {one['command']}\n" for one in (verified[models[0]], runs[0])),
        sep="\n",
        end="",
    )


if __name__ == "__main__":
    main(sys.argv[1:])
