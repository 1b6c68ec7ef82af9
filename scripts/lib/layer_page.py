"""Prints layer.md from the files that scripts/report-layer has left in the working folder."""

import re
from pathlib import Path

from pages import results_in, table

FINDINGS = {
    "plain": "vLLM's `matmul_ogs` path",
    "split": "The same, without its `split_k = 1`",
    "ranks": "On 4 ranks",
    "order": "SGLang's Marlin after vLLM's align",
}


def command_of(name: str) -> str:
    return re.sub(r" --markdown .*", "", results_in(Path(f"{name}.json"))["command"])


def lines_of(name: str, *openings: str) -> str:
    """Those items of the first screen that open in one of these ways."""
    screen = Path(f"{name}.md").read_text().partition("<details")[0]
    found = [line for line in screen.splitlines() if line.replace("\\", "").removeprefix("- ").startswith(openings)]
    if not found:
        raise SystemExit(f"{name}.md has no line that opens with {' or '.join(openings)}")
    return "\n".join(found)


def steps_table() -> str:
    (run,) = results_in(Path("times.json"))["runs"]
    sizes = sorted({timing["batch_size"] for timing in run["timings"]})
    times = {(timing["step"], timing["batch_size"]): timing["median_us"] for timing in run["timings"]}
    steps = run["tiers"][0]["steps"]
    rows = [[one["step"], f"`{one['tier']}`", *(f"{times[one['step'], m]:.1f}" for m in sizes)] for one in steps]
    return table(["step", "tier", *(f"M = {m:,}" for m in sizes)], rows)


def main() -> None:
    cost = results_in(Path("whole.cost"))
    versions = results_in(Path("whole.json"))["environment"]["versions"]
    versions |= results_in(Path("order.json"))["environment"]["versions"]
    print(f"""# The whole layer

`scripts/report-layer` wrote this page. Each list holds the command's own lines, which
[Layer](../../docs/layer.md) explains. All weights and tokens are synthetic, in gpt-oss's shapes.

{lines_of("whole", "Hardware")}
- Versions: {", ".join(f"{name} {versions[name]}" for name in ("vllm", "sglang", "torch", "triton"))}

## vLLM's gpt-oss-120b on 8 ranks

    {command_of("whole")}

It passed in {cost["seconds"]:.0f} s from empty JIT caches, while the next four commands shared the machine.
Its processes held at most {cost["peak_bytes"] / 1e9:.1f} GB of host memory together.

{lines_of("whole", "experts (", "finding (")}

## Four findings, on gpt-oss-20b's 32 experts
""")
    for name, title in FINDINGS.items():
        lines = lines_of(name, "experts (" if name == "plain" else "finding (")
        print(f"**{title}**\n\n    {command_of(name)}\n\n{lines}\n")
    print(
        f"""## Each step's time

    {command_of("times")}

In microseconds, on the rank with most to do in that step. M counts the tokens of all ranks. The ranks are slices of
one GPU, so no time here includes communication. `vllm-ogs` makes its own tables, so its time includes that of `align`.

{steps_table()}""",
        end="",
    )


if __name__ == "__main__":
    main()
