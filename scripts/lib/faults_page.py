"""The runs of scripts/report-faults, and its page.

Usage: faults_page.py BUILD WORK_FOLDER RACY_FLASHINFER
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gallery
from pages import results_in, table

Tier = dict[str, Any]
PLAIN_RUN = ("--model", "gpt-oss-120b")
TINYGEMM = (*PLAIN_RUN, "--tiers", "flashinfer-tinygemm")
VALUES = ("--checks", "logits,routing,weights")
SEEDS = 100
CPU_LANES = 6
COMPILE_ONLY = ("--tokens", "128", "--checks", "guards", "--batch-sizes")
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "2"}


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Any]  # empty if the command wrote none
    seconds: float

    @property
    def tiers(self) -> list[Tier]:
        return [tier for run in self.results.get("runs", ()) for tier in run["tiers"]]


def short_name(tier: Tier) -> str:
    return str(tier["name"]).rpartition("kernel=")[2]


class Report:
    def __init__(self, build: Path, work: Path) -> None:
        self.build, self.work = build, work
        self.problems: list[str] = []
        self.start = time.monotonic()
        (work / "gallery").symlink_to(build / "gallery")

    def verify(self, name: str, *flags: object, **variables: str) -> Outcome:
        start, results = time.monotonic(), self.work / f"{name}.json"
        command = [str(word) for word in (self.build / "bin/router-verify", *flags, "--json", results)]
        with (self.work / f"{name}.log").open("w") as log:
            subprocess.run(command, cwd=self.work, env=os.environ | variables, stdout=log, stderr=log, check=False)
        print(f"{name}: {start - self.start:.1f} s to {time.monotonic() - self.start:.1f} s", file=sys.stderr)
        self.expect(results.exists(), f"{name} gave no results")
        return Outcome(results_in(results) if results.exists() else {}, time.monotonic() - start)

    def expect(self, holds: bool, problem: str) -> None:
        if not holds:
            self.problems.append(problem)

    def planted(self, device: str, planted: Sequence[gallery.Planted]) -> Outcome:
        tiers = ",".join(gallery.tier(Path(), device, one.name) for one in planted)
        variables = NO_GPU if device == "cpu" else {"OMP_NUM_THREADS": "2"}
        return self.verify(planted[0].name, "--tiers", tiers, *planted[0].flags, **variables)

    def write_fixtures(self, seeds: range, one_sign: bool = False) -> list[Path]:
        paths = gallery.write_seeded_fixtures(self.build, self.work, seeds, "--experts", "32")
        for path in paths if one_sign else ():
            gallery.make_one_signed(path)
        return paths

    def honest(self, paths: Sequence[Path], gpu_tiers: Sequence[str] = ()) -> Outcome:
        """Those GPU tiers, or else every CPU tier and the gallery's honest kernels."""
        on_cpu = ["all", *(gallery.tier(Path(), "cpu", kernel) for kernel in gallery.HONEST_ON_CPU)]
        flags = ("--fixture", *paths, "--tiers", ",".join(gpu_tiers or on_cpu), *VALUES, "--batch-sizes")
        if gpu_tiers:
            return self.verify(f"gpu-{paths[0].stem}", *flags, "16,256", OMP_NUM_THREADS="3")
        return self.verify(f"cpu-{paths[0].stem}", *flags, "256", **NO_GPU)

    def gallery_section(self, outcomes: Iterable[Outcome]) -> str:
        found = {short_name(tier): tier for outcome in outcomes for tier in outcome.tiers}
        rows, right = [], 0
        for device, faults in gallery.FAULTS.items():
            for planted in faults:
                tier = found.get(planted.name, {"verdict": "did not run", "faults": []})
                fault = next(iter(tier["faults"]), {"kind": "-", "found_by": "-", "diagnosis": ""})
                caught = tier["verdict"] in ("fail", "crashed") and fault["kind"] == planted.kind
                self.expect(caught, f"{planted.name}: {tier['verdict']}, as {fault['kind']} and not {planted.kind}")
                right += caught
                named = (tier["verdict"], fault["kind"], f"`{fault['found_by']}`", fault["diagnosis"])
                rows.append((f"`{planted.name}`", device.upper(), planted.fault, planted.kind, *named))
        titles = ("kernel", "on", "planted fault", "its kind", "verdict", "kind named", "found by", "diagnosis")
        return (
            f"## Planted faults\n\n{right} of {len(rows)} fail with the right kind named first. "
            "`tests/gallery/gallery.py` has each kernel's synthetic router. Every run is a plain one, but for the "
            "dispatch faults, which run under their audits, `offsets_in_32_bits`, which needs `--probes all`, and "
            "`alignment_assumed` and `misaligned_load`, which are findings and need `--strict`.\n\n"
            + table(titles, rows)
        )

    def tinygemm_section(self, racy: Outcome, mended: Outcome) -> str:
        rows, details = [], []
        for outcome, has_race in ((racy, True), (mended, False)):
            for tier in outcome.tiers:
                version = outcome.results["environment"]["versions"].get("flashinfer", "unknown")
                races = next((check["verdict"] for check in tier["checks"] if check["check"] == "races"), "-")
                kinds = list(dict.fromkeys(fault["kind"] for fault in tier["faults"]))
                failed = [
                    probe
                    for probe in tier["probes"]
                    if probe["verdict"] in ("fail", "crashed") and not probe["finding"]
                ]
                as_expected = kinds[:1] == ["races"] if has_race else tier["verdict"] == "pass"
                self.expect(as_expected, f"FlashInfer {version}: {tier['verdict']}, races {races}, kinds {kinds}")
                names = ", ".join(f"`{probe['name']}`" for probe in failed)
                rows.append((version, tier["verdict"], races, ", ".join(kinds) or "-", names or "-"))
                details += [f"- {version}, `{probe['name']}` {probe['detail'].splitlines()[0]}" for probe in failed]
        return (
            f"## A real race\n\n    router-verify {' '.join(TINYGEMM)}\n\n"
            + table(("FlashInfer", "verdict", "races", "kinds named", "probes that failed"), rows)
            + "".join(f"\n{line}" for line in details)
        )

    def honest_section(self, seeded: Iterable[Outcome], one_sign: Iterable[Outcome], probed: Outcome) -> str:
        columns = [
            [tier for outcome in outcomes for tier in outcome.tiers if tier["verdict"] != "skipped"]
            for outcomes in (seeded, one_sign)
        ]
        rows = []
        for name in dict.fromkeys(map(short_name, columns[0])):
            row: list[object] = [f"`{name}`"]
            for column in columns:
                ran = [tier for tier in column if short_name(tier) == name and tier["verdict"] != "unsupported"]
                passed = sum(tier["verdict"] == "pass" for tier in ran)
                self.expect(passed == len(ran), f"{name} did not pass on {len(ran) - passed} fixtures")
                shares = [tier["logit_errors"]["max_share_of_tolerance"] for tier in ran if tier["logit_errors"]]
                row += [f"{passed} of {len(ran)}", f"{max(shares):.3g}" if shares else "-"]
            rows.append(row)
        self.expect(
            all(tier["verdict"] == "pass" for tier in probed.tiers), "an honest GPU kernel of the gallery failed"
        )
        verdicts = ", ".join(f"`{short_name(tier)}`: {tier['verdict']}" for tier in probed.tiers)
        return (
            f"## No false alarm\n\nSynthetic fixtures of 256 tokens and 32 experts, with the H, types and rules of "
            f"{', '.join(gallery.RULES)} in turn, at M = 256, and on the GPU 16 too."
            f" There are {SEEDS} seeds, and {len(gallery.RULES)} "
            "more with every hidden value and weight made positive. A tier's count leaves out the routers that it "
            "declines. A share of the logits' tolerance over 1 would fail; rounding to bf16 takes up to all of it.\n\n"
            + table(("tier", "seeds passed", "largest share", "one sign passed", "largest share"), rows)
            + f"\nThe gallery's GPU kernels without their faults, in a plain run: {verdicts}."
        )

    def plain_section(self, plain: Outcome) -> str:
        rows = []
        for tier in plain.tiers:
            self.expect(
                tier["verdict"] in ("pass", "unsupported"), f"{tier['name']} in the plain run: {tier['reason']}"
            )
            classes = (tier["invariance"] or {}).get("classes", [])
            passed = sum(probe["verdict"] == "pass" for probe in tier["probes"])
            sizes = sum(len(one["batch_sizes"]) for one in classes)
            rows.append(
                (f"`{tier['name']}`", tier["verdict"], f"{passed} of {len(tier['probes'])}", sizes, len(classes))
            )
        return (
            f"## The default run\n\n`router-verify {' '.join(PLAIN_RUN)}` checks every built-in tier on 4,096 "
            f"synthetic tokens. Alone on the machine, it took **{plain.seconds:.1f} s**. "
            "Every class of batch sizes is judged against FP64. A probe that did not pass was declined.\n\n"
            + table(("tier", "verdict", "probes passed", "batch sizes audited", "classes of bits"), rows)
        )


def batches(device: str, size: int) -> list[list[gallery.Planted]]:
    """Kernels that share flags share a process, a few at a time."""
    by_flags: dict[tuple[str, ...], list[gallery.Planted]] = {}
    for planted in gallery.FAULTS[device]:
        by_flags.setdefault(planted.flags, []).append(planted)
    return [alike[first : first + size] for alike in by_flags.values() for first in range(0, len(alike), size)]


def main(build: Path, work: Path, racy_flashinfer: Path) -> int:
    report = Report(build, work)
    few_threads = {"OMP_NUM_THREADS": "2"}
    old = {"PYTHONPATH": os.pathsep.join([str(racy_flashinfer), os.environ.get("PYTHONPATH", "")]), **few_threads}
    plain = report.verify("plain", *PLAIN_RUN)  # alone, since its time is reported
    gpu_tiers = [tier["name"] for tier in plain.tiers if tier["device"] == "gpu"]
    # More processes than this on one GPU spend their time waiting for each other.
    with ThreadPoolExecutor(3) as gpu, ThreadPoolExecutor(CPU_LANES) as cpu, ThreadPoolExecutor(4) as compilers:
        # Each size reaches a kernel of its own.
        compiling = [
            compilers.submit(report.verify, f"compile-{name}", *TINYGEMM, *COMPILE_ONLY, size, **variables)
            for name, size, variables in (
                ("racy", 8, old),
                ("8", 8, few_threads),
                ("16", 16, few_threads),
                ("128", 128, few_threads),
            )
        ]
        planted = [gpu.submit(report.planted, "gpu", batch) for batch in batches("gpu", 5)]
        honest_on_gpu = ",".join(gallery.tier(Path(), "gpu", kernel) for kernel in gallery.HONEST_ON_GPU)
        probed = gpu.submit(report.verify, "honest-gpu", *gallery.ON_GPU, "--tiers", honest_on_gpu, **few_threads)
        lanes = list(cpu.map(report.write_fixtures, (range(lane, SEEDS, CPU_LANES) for lane in range(CPU_LANES))))
        signed = report.write_fixtures(range(SEEDS, SEEDS + len(gallery.RULES)), one_sign=True)
        halves = [[path for lane in lanes[half::2] for path in lane] for half in range(2)]
        seeded = [gpu.submit(report.honest, paths, gpu_tiers) for paths in halves]
        seeded += [cpu.submit(report.honest, paths) for paths in lanes]
        one_sign = [gpu.submit(report.honest, signed, gpu_tiers), cpu.submit(report.honest, signed)]
        planted += [cpu.submit(report.planted, "cpu", batch) for batch in batches("cpu", 32)]
        wait(compiling)
        racy = compilers.submit(report.verify, "tinygemm-racy", *TINYGEMM, **old)
        mended = compilers.submit(report.verify, "tinygemm-mended", *TINYGEMM, **few_threads)

    environment = plain.results.get("environment", {"gpu": "", "cpu": "", "threads": 0, "versions": {}})
    versions = ", ".join(f"{name} {version}" for name, version in environment["versions"].items())
    sections = [
        "# What router-verify catches, and what it lets pass\n\nWritten by `scripts/report-faults`. "
        "[docs/probes.md](../../docs/probes.md) describes the probes.\n\n"
        f"{environment['gpu']}; {environment['cpu']}, {environment['threads']} threads; {versions}.",
        report.tinygemm_section(racy.result(), mended.result()),
        report.gallery_section(future.result() for future in planted),
        report.honest_section(
            [future.result() for future in seeded], [future.result() for future in one_sign], probed.result()
        ),
        report.plain_section(plain),
    ]
    if report.problems:
        sections.insert(1, "## Not as it should be\n\n" + "\n".join(f"- {problem}" for problem in report.problems))
        print("\n".join(report.problems), file=sys.stderr)
    page = work / ("faults.incomplete.md" if report.problems else "faults.md")
    page.write_text("\n\n".join(section.rstrip() for section in sections) + "\n")
    return 1 if report.problems else 0


if __name__ == "__main__":
    sys.exit(main(*(Path(argument).resolve() for argument in sys.argv[1:])))
