"""The last step of scripts/report-presets: prints a page from the results in the working folder.

Usage: presets_page.py PRESET...
"""

import sys
from pathlib import Path

from pages import results_in, table, times_behind_producer

PAGE = """# auto against cuBLAS, on every preset

Written by `scripts/report-presets` on: {gpu}; {versions}. The data is synthetic. Presets that differ from one
below in nothing that a kernel sees are left out, as are those with a `+`, and `switch-base-8`, whose hidden states are
fp32.

## Speed

The time of `cublas-fp32` and `gate` over that of `auto`, at each batch size: behind a producer, cold weights, PDL.
Figures under 1 are bold. Each row is one run, such as `{profile}`.

{speed}
## Accuracy

The rms error of the logits against FP64 at M = 8192. Each row is one run, such as `{verify}`.

{accuracy}"""


def main(presets: list[str]) -> str:
    speed, accuracy = [], []
    for preset in presets:
        profile, verify = (results_in(Path(f"{command}-{preset}.json")) for command in ("profile", "verify"))
        times = times_behind_producer(profile["runs"][0], "route")
        ratios = [at["cublas-fp32"] / at["auto"] for at in times.values()]
        speed.append([preset, *(f"**{ratio:.2f}**" if round(ratio, 2) < 1 else f"{ratio:.2f}" for ratio in ratios)])
        run = verify["runs"][0]
        spec = run["fixture"]["spec"]
        rms = {tier["name"]: tier["logit_errors"]["rms"] for tier in run["tiers"]}
        errors = [f"{rms['cublas-fp32']:.1e}", f"{rms['auto']:.1e}", f"{rms['cublas-fp32'] / rms['auto']:.1f}"]
        accuracy.append([preset, spec["hidden"], spec["experts"], spec["weight_dtype"], *errors])
    environment = profile["environment"]
    return PAGE.format(
        gpu=environment["gpu"],
        versions=", ".join(f"{name} {version}" for name, version in environment["versions"].items()),
        profile=profile["command"],
        verify=verify["command"],
        speed=table(["preset", *times], speed),
        accuracy=table(["preset", "H", "E", "weights", "`cublas-fp32`", "`auto`", "ratio"], accuracy),
    )


if __name__ == "__main__":
    print(main(sys.argv[1:]), end="")
