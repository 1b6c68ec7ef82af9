"""The timing of scripts/report-prologue: finds the quickest chain of peers at each size, and times ours beside it.

Usage: prologue_run.py MODEL. It leaves profile-MODEL-BLOCK.json in the working folder, for each block size.
"""

import subprocess
import sys
from pathlib import Path

from pages import results_in, times_behind_producer

Chain = tuple[str, ...]  # a norm, a route as LOGITS+GATE, and an align kernel

OURS = {
    "prologue?tables=blocks&pdl=safe": "`prologue`, by default",
    "prologue?tables=blocks": "`prologue` with `pdl`",
}
SIZES_BY_BLOCK = {16: (1, 16, 64), 64: (512, 2048, 8192)}  # as in vLLM's defaults
BIASLESS = "biasless_gemm.py:tiny_gemm"
CRASHES = Path("crashes.txt")  # of peers, for the page

_NORMS = ("sglang-norm", "flashinfer-norm")
_ALIGNS = ("sglang-align", "vllm-align")
_CUBLAS = ("cublas-fp32-tuned", "cublas-tuned")
_FEW_TOKENS = {
    "gpt-oss-120b": (BIASLESS, "flashinfer-tinygemm"),
    "deepseek-v3": ("sglang-tiny-gemm", "flashinfer-tinygemm", "flashinfer-router-gemm", "vllm-ll-bf16"),
}
_GATES = {
    "gpt-oss-120b": ("sglang-gate", "vllm-topk-softmax"),
    "deepseek-v3": ("sglang-gate", "flashinfer-topk", "vllm-grouped-topk"),
}
_LARGEST_FEW = 512  # beyond it the kernels for a few tokens are far behind, and slow to time


def choices_at(model: str, size: int) -> list[tuple[str, ...]]:
    """The peers for each place of a chain. The first of each takes every size."""
    gemms = (*_CUBLAS, *(_FEW_TOKENS[model] if size <= _LARGEST_FEW else ()))
    return [_NORMS, tuple(f"{gemm}+{gate}" for gemm in gemms for gate in _GATES[model]), _ALIGNS]


def neighbours(chain: Chain, place: int, choices: tuple[str, ...]) -> list[Chain]:
    return [(*chain[:place], peer, *chain[place + 1 :]) for peer in choices]


def name_of(chain: Chain, size: int) -> str:
    return "+".join((f"{chain[0]}@{size}", *chain[1:]))


def chain_of(name: str) -> Chain:
    norm, logits, gate, align = name.split("+")
    return norm.partition("@")[0], f"{logits}+{gate}", align


def profile(model: str, block: int, chains: dict[int, list[Chain]]) -> dict[int, dict[Chain, float]]:
    names = dict.fromkeys(name_of(chain, size) for size, some in chains.items() for chain in some)
    result = Path(f"profile-{model}-{block}.json")
    command = ["router-profile", "--stage", "prologue", "--model", model, "--block-size", str(block)]
    command += ["--batch-sizes", ",".join(map(str, chains)), "--methods", "behind-producer", "--rounds", "9"]
    result.unlink(missing_ok=True)
    subprocess.run([*command, "--tiers", ",".join([*OURS, *names]), "--json", result], check=False)
    [run] = results_in(result)["runs"]
    for tier in run["tiers"]:
        reason = (tier["reason"].splitlines() or [""])[-1]
        if tier["verdict"] == "skipped" or (tier["name"] in OURS and tier["verdict"] != "pass"):
            sys.exit(f"error: {tier['name']} did not run: {reason}")
        if tier["verdict"] == "crashed":
            with CRASHES.open("a") as crashes:
                print(f"On {model}, `{tier['name']}` crashed, and has no time: {reason}", file=crashes)
    return {
        size: {chain_of(name): time for name, time in times.items() if name not in OURS}
        for size, times in times_behind_producer(run, "prologue").items()
    }


def search(model: str, block: int) -> None:
    """Tries every peer in each place of one chain. If several changes help, it times them together too."""
    tries = {}
    for size in SIZES_BY_BLOCK[block]:
        choices = choices_at(model, size)
        first = tuple(peers[0] for peers in choices)
        tries[size] = [neighbours(first, place, peers) for place, peers in enumerate(choices)]
    tried = {size: [chain for some in places for chain in some] for size, places in tries.items()}
    times = profile(model, block, tried)
    finalists = {}
    for size, places in tries.items():
        timed = times[size]
        winners = [min(timed.keys() & some, key=timed.__getitem__) for some in places]
        finalists[size] = [*winners, tuple(winner[place] for place, winner in enumerate(winners))]
    if any(some[-1] not in tried[size] for size, some in finalists.items()):
        profile(model, block, finalists)


if __name__ == "__main__":
    for block_size in SIZES_BY_BLOCK:
        search(sys.argv[1], block_size)
