"""Cuts a command's markdown report to what a page keeps: its headline, and the versions and command behind it.

Usage: short_report.py REPORT
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

PROVENANCE = re.compile(r"^#+ Versions and command\n\n(.*?)(^```\n.*?^```\n)", re.M | re.S)
FOLDED = re.compile(r"^<details>.*?(?:^</details>\n+|\Z)", re.M | re.S)


def shortened(report: str, without: Sequence[str] = ()) -> str:
    """`without` holds the first words of headings whose sections go too."""
    provenance = PROVENANCE.search(report)
    if not provenance:  # no figure may lose its command
        return report
    headline = FOLDED.sub("", report[: provenance.start()])
    for heading in without:
        headline = re.sub(rf"^#+ {re.escape(heading)}.*?(?=^#+ |\Z)", "", headline, flags=re.M | re.S)
    clock = "".join(line for line in re.findall(r"^- Clock: .*\n", report, re.M) if line not in headline)
    versions = re.sub(r"^- Loaded .*\n", "", provenance[1], flags=re.M)
    return f"{headline}#### Versions and command\n\n{clock}{versions}{provenance[2]}"


if __name__ == "__main__":
    print(shortened(Path(sys.argv[1]).read_text()), end="")
