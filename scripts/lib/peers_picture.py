"""The README's picture: a panel for each model, with the time of a route against the batch size."""

import math
from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape

from best_peers import best_of
from pages import times_behind_producer

# A line's colour, and its dashes.
STYLES = {
    "best peers": ("#d55e00", "none"),
    "vllm": ("#7b3294", "6 3"),
    "sglang": ("#009e73", "3 4"),
    "auto": ("#0072b2", "none"),
}
PANEL_WIDTH, PANEL_HEIGHT, TOP = 320, 290, 84
LABELLED_SIZES = (1, 16, 128, 1024, 8192)

Lines = dict[str, dict[int, float]]  # microseconds by name, then by batch size


def text(x: float, y: float, words: object, size: int = 12, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{escape(str(words))}</text>'


def stroke(points: list[tuple[float, float]], name: str) -> str:
    colour, dashes = STYLES[name]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>'


def lines_of(run: Any) -> Lines:
    times = times_behind_producer(run, "route")
    lines = {name: {size: times[size][name] for size in times if name in times[size]} for name in STYLES}
    return lines | {"best peers": {size: time for size, (time, _) in best_of(run, "route").items()}}


def panel(title: str, lines: Lines, left: float, top: float) -> Iterator[str]:
    width, height = PANEL_WIDTH - 85, PANEL_HEIGHT - 75
    sizes = sorted(lines["auto"])
    times = [time for line in lines.values() for time in line.values()]
    least, most = min(times) / 1.2, max(times) * 1.2

    def x_of(size: int) -> float:
        return left + width * math.log(size) / math.log(max(sizes[-1], 2))

    def y_of(time: float) -> float:
        return top + 25 + height * math.log(most / time) / math.log(most / least)

    yield text(left, top + 14, title, 14)
    for tick in (digit * 10**power for power in range(4) for digit in (1, 2, 5)):
        if least <= tick <= most:
            yield f'<path d="M{left:.0f} {y_of(tick):.0f}h{width:.0f}" stroke="#ddd"/>'
            yield text(left - 8, y_of(tick) + 4, f"{tick} µs", anchor="end")
    yield from (text(x_of(size), top + height + 41, size, 11, "middle") for size in LABELLED_SIZES)
    yield text(left + width / 2, top + height + 58, "tokens in the batch", anchor="middle")
    for name, line in lines.items():
        yield stroke([(x_of(size), y_of(time)) for size, time in line.items()], name)


def picture(runs: Mapping[str, Any], gpu: str) -> str:
    width, height = PANEL_WIDTH * len(runs), TOP + PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        text(16, 26, "Time of one call, from hidden states to expert ids and weights (lower is better)", 16),
        text(16, 46, f"{gpu}; synthetic data; behind a producer, cold weights, PDL on; both axes logarithmic"),
    ]
    for place, name in enumerate(STYLES):
        parts += [stroke([(16 + 110 * place, 64), (42 + 110 * place, 64)], name), text(48 + 110 * place, 68, name)]
    for place, (model, run) in enumerate(runs.items()):
        parts += panel(model, lines_of(run), 62 + place * PANEL_WIDTH, TOP)
    return "\n".join([*parts, "</svg>\n"])
