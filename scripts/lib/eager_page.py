"""Prints, as markdown, the host time of an eager call of routerlab.route beside that of torch's three calls."""

import statistics
import time
from collections.abc import Callable

import torch

import routerlab

HIDDEN, EXPERTS, TOP_K = 2880, 128, 4  # gpt-oss-120b
CALLS, ROUNDS = 100, 21  # so few calls never fill the queue of launches
SIZES = (1, 16, 512)


def microseconds(subjects: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median over interleaved rounds, after one to warm up."""
    rounds: dict[str, list[float]] = {name: [] for name in subjects}
    for _ in range(1 + ROUNDS):
        for name, call in subjects.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            rounds[name].append((time.perf_counter() - start) * 1e6 / CALLS)
    return {name: statistics.median(times[1:]) for name, times in rounds.items()}


def subjects_at(tokens: int) -> dict[str, Callable[[], object]]:
    x, weight, bias = (
        torch.randn(shape, device="cuda", dtype=torch.bfloat16)
        for shape in ((tokens, HIDDEN), (EXPERTS, HIDDEN), EXPERTS)
    )
    trained, rows, residual, gain = weight.clone().requires_grad_(), x.clone(), x.clone(), torch.ones_like(x[0])

    def plain(weight: torch.Tensor) -> object:
        values, ids = torch.nn.functional.linear(x, weight, bias).topk(TOP_K)
        return values.softmax(-1), ids

    return {
        "`F.linear`, `topk` and `softmax`": lambda: plain(weight),
        "`routerlab.route`": lambda: routerlab.route(x, weight, TOP_K, bias=bias),
        "`routerlab.prologue`, with the norm and the tables": lambda: routerlab.prologue(
            rows, weight, TOP_K, bias=bias, gain=gain, residual=residual, block_size=16
        ),
        "torch's three, with a weight that requires a gradient": lambda: plain(trained),
        "`routerlab.route`, with that weight": lambda: routerlab.route(x, trained, TOP_K, bias=bias),
    }


def main() -> None:
    times = [microseconds(subjects_at(tokens)) for tokens in SIZES]
    print("# The host time of an eager call\n\n`scripts/report-eager` wrote this page.\n")
    print(f"In microseconds, for H {HIDDEN}, E {EXPERTS} and k {TOP_K} in bf16.")
    print(f"Each is the median of {ROUNDS} rounds of {CALLS} calls, with no wait for the GPU in between.")
    print(f"Torch {torch.__version__}, {torch.cuda.get_device_name()}.\n")
    print("| call | " + " | ".join(f"M = {tokens}" for tokens in SIZES) + " |\n|---|" + "---:|" * len(SIZES))
    for name in times[0]:
        print(f"| {name} | " + " | ".join(f"{one[name]:.1f}" for one in times) + " |")


if __name__ == "__main__":
    main()
