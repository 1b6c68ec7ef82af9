"""auto against the engines' own choices, and against the quickest peer or pairing of peers of the same run."""

from collections.abc import Mapping
from typing import Any

import peers_plan as plan
from pages import table, times_behind_producer

OPENING = """## auto against the best peers

`auto?pdl=safe` is the library's default call, and `vllm` and `sglang` are what each engine runs. The speed-up is
`auto`'s. The best route is the quickest of the engines, of the other whole routers, and of the pairings of a logits
kernel with a gate, whatever the type of its logits. It has no part of routerlab's.
"""
BESIDE_AUTO = (plan.LIBRARY_DEFAULT, *plan.ENGINES)
TITLES = ("M", "route: `auto`", *(f"`{tier}`" for tier in BESIDE_AUTO), "best", "speed-up", "by")
LOGITS_TITLES = ("logits: `auto`", "best", "speed-up", "by")


def best_of(run: Any, stage: str) -> dict[int, tuple[float, str]]:
    """By batch size, the time and name of the quickest peer. A route that ends in our own gate is no peer's."""
    whole = {tier["name"] for tier in run["tiers"] if tier["stage"] == "route"}
    best = {}
    for size, times in times_behind_producer(run, stage).items():
        rivals = [
            (time, "+".join(plan.parts_of(tier)))
            for tier, time in times.items()
            if set(plan.parts_of(tier)) <= set(plan.PEERS) and (stage != "route" or tier in whole)
        ]
        if rivals:
            best[size] = min(rivals)
    return best


def summary(runs: Mapping[str, Any]) -> str:
    text = OPENING
    for model, run in runs.items():
        rows: dict[int, list[object]] = {}
        for stage in ("route", "logits"):
            times = times_behind_producer(run, stage)
            for size, (time, rival) in best_of(run, stage).items():
                shown = (plan.OURS[stage], *(BESIDE_AUTO if stage == "route" else ()))
                cells = [f"{times[size][tier]:.2f}" if tier in times[size] else "-" for tier in shown]
                lead = time / times[size][plan.OURS[stage]]
                rows.setdefault(size, [size]).extend([*cells, f"{time:.2f}", f"**{lead:.2f}x**", f"`{rival}`"])
        spec = run["fixture"]["spec"]
        shape = f"H {spec['hidden']}, E {spec['experts']}, {spec['weight_dtype']} weights"
        text += f"\n### {model}: {shape}{', a bias' * spec['has_bias']}\n\n"
        text += table((*TITLES, *LOGITS_TITLES), rows.values())
    return text
