"""The summary that opens peers.md: auto against the quickest peer, or pairing of peers, of the same run."""

from pathlib import Path

from pages import results_in, table, times_behind_producer

from routerlab.peers import NAMES as PEERS

OURS = {"route": "auto", "logits": "auto-logits"}
OPENING = """## auto against the best peers

Microseconds behind a producer, with cold weights and PDL, on synthetic data. The peers' route is the quickest pairing
of a logits kernel (cuBLAS included) with a gate. SGLang's logits kernel takes no bias, so it competes on gpt-oss-120b's
shape only without one. DeepSeek-V3 routes on fp32 logits, so its routes leave out the kernels that give only bf16.
"""


def is_rival(tier: str, stage: str) -> bool:
    """A route that ends in our own gate is no rival."""
    parts = [part.partition("@")[0] for part in tier.split("+")]
    theirs = all(part in PEERS or part.startswith("cublas") for part in parts)
    return theirs and (stage == "logits" or len(parts) == 2 or parts == ["torch"])


def summary(titled_results: dict[str, Path]) -> str:
    text = OPENING
    for title, path in titled_results.items():
        if not path.exists():
            text += f"\n### {title}\n\nNot timed in this run.\n"
            continue
        run = results_in(path)["runs"][0]
        rows: dict[int, list[object]] = {}
        for stage, ours in OURS.items():
            for size, times in times_behind_producer(run, stage).items():
                time, rival = min((time, tier) for tier, time in times.items() if is_rival(tier, stage))
                cells = [f"{times[ours]:.2f}", f"{time:.2f}", f"**{time / times[ours]:.2f}x**", f"`{rival}`"]
                rows.setdefault(size, [size]).extend(cells)
        titles = ["M", "route: `auto`", "peers", "speed-up", "by", "logits: `auto`", "peers", "speed-up", "by"]
        text += f"\n### {title}\n\n{table(titles, rows.values())}"
    return text
