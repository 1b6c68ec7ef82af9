"""What the scripts that write report pages share."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def table(titles: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def results_in(path: Path) -> Any:
    return json.loads(path.read_text())


def times_behind_producer(run: Any, stage: str) -> dict[int, dict[str, float]]:
    """Microseconds by batch size, then by tier."""
    times: dict[int, dict[str, float]] = {}
    for timing in run["timings"]:
        if timing["stage"] == stage and timing["method"] == "behind_producer":
            times.setdefault(timing["batch_size"], {})[timing["tier"]] = timing["median_us"]
    return dict(sorted(times.items()))
