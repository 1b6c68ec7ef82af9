"""Runs the commands of scripts/report-peers. Each leaves NAME.log and NAME.json in the folder.

Usage: peers_run.py FOLDER check|time [PEER...]

`check` verifies and audits side by side, which also compiles. `time` follows it, and needs the GPU alone.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import peers_plan as plan
from pages import results_in
from peers_plan import listed

Job = tuple[str, list[str]]  # its name, and its command


def on_model(command: str, model: str, tiers: Sequence[str]) -> list[str]:
    return [command, "--model", model, "--tokens", "512", "--tiers", listed(tiers)]


def verify(name: str, model: str, tiers: Sequence[str], *flags: str) -> Job:
    return name, [*on_model("router-verify", model, tiers), *flags, "--save-failures", "none"]


def checks(peers: Sequence[str]) -> Iterator[Job]:
    """A peer takes the probes and audits on one model. On the others, its values are checked at the timed sizes."""
    values = ("--checks", "logits,routing,weights", "--batch-sizes")
    for model, peer in product(plan.CONTESTS, peers):
        for sizes in plan.COMPILED_APART.get(peer, ()) if peer in plan.PEERS_ON[model] else ():
            yield verify(f"values-{model}-{peer}-{sizes}", model, [peer], *values, sizes)
    audit = ("--checks", "warmup", "--batch-sizes", listed(plan.WARM_UP_SIZES))
    for is_slow in (True, False):
        homes = {peer: plan.home_of(peer) for peer in peers if (peer in plan.SLOW_TO_COMPILE) == is_slow}
        yield from (verify(f"probes-{peer}", home, [peer]) for peer, home in homes.items())
        yield from (verify(f"warm-up-{peer}", home, [peer], *audit) for peer, home in homes.items())
    for model in plan.CONTESTS:
        present = [peer for peer in peers if peer in plan.PEERS_ON[model] and peer not in plan.COMPILED_APART]
        tiers = [plan.OURS["route"], plan.LIBRARY_DEFAULT, *(peer for peer in present if plan.home_of(peer) != model)]
        tiers += [pair for pair in plan.COMPILED_IN_A_PAIR if set(plan.parts_of(pair)) <= set(present)]
        yield verify(f"values-{model}", model, tiers, *values, listed(plan.SIZES))


def timings(work: Path, peers: Sequence[str]) -> Iterator[Job]:
    """A peer is paired by the stage that its verification found. One that could not run there is left out."""
    files = [work / f"probes-{peer}.json" for peer in peers]
    verified = [results_in(file)["runs"][0]["tiers"][0] for file in files if file.exists()]
    stages = {tier["name"]: tier["stage"] for tier in verified if tier["verdict"] in ("pass", "fail")}
    for model in plan.CONTESTS:
        present = [peer for peer in plan.PEERS_ON[model] if peer in stages]
        paired = [peer for peer in present if peer not in plan.UNPAIRED]
        halves = ([plan.timed_name(peer) for peer in paired if stages[peer] == half] for half in ("logits", "gate"))
        tiers = [*plan.OURS.values(), plan.LIBRARY_DEFAULT, *map(plan.timed_name, present)]
        tiers += map("+".join, product(*halves))
        yield f"times-{model}", [*on_model("router-profile", model, tiers), *plan.TIMING_FLAGS]

    # One process serves all of these, since starting Python takes longer than timing a gate.
    fixtures, tiers = [], [plan.OURS["route"], plan.OURS["gate"]]
    for model in plan.SPECIALISTS:
        if present := [peer for peer in plan.PEERS_ON[model] if peer in stages]:
            fixture = str(work / f"{model}.h5")
            yield f"synth-{model}", ["router-fixture", "synth", "--model", model, "--tokens", "512", "-o", fixture]
            fixtures += ["--fixture", fixture]
            tiers += present
    if fixtures:
        yield "times-specialists", ["router-profile", *fixtures, "--tiers", listed(tiers), *plan.TIMING_FLAGS]


def run(work: Path, job: Job, threads: int | None = None) -> None:
    """The page tells a failure from a mishap, so the exit code is of no use here."""
    name, command = job
    if command[0] != "router-fixture":
        command = [*command, "--timeout", "150", "--json", str(work / f"{name}.json")]
    variables = {"OMP_NUM_THREADS": str(threads)} if threads else {}
    start = time.monotonic()
    with (work / f"{name}.log").open("w") as log:
        subprocess.run(command, stdout=log, stderr=log, env=os.environ | variables, check=False)
    print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)


def main(work: Path, phase: str, peers: Sequence[str]) -> None:
    if phase == "check":
        # Much of a job's time is spent waiting for the GPU, or for another's compiler.
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)) * 3 // 2) as pool:
            list(pool.map(lambda job: run(work, job, threads=1), checks(peers)))
    else:
        for job in timings(work, peers):
            run(work, job)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[2] not in ("check", "time"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:] or plan.PEERS)
