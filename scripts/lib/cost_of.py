"""Usage: cost_of.py FILE COMMAND...
Runs a command, and writes as JSON its seconds and the most memory that it and its descendants held together.
A page that two processes share counts twice.
"""

import contextlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path


def resident_bytes(root: int) -> int:
    children: dict[int, list[int]] = {}
    pages = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            pages[int(folder.name)] = int((folder / "statm").read_text().split()[1])
            children.setdefault(parent, []).append(int(folder.name))
    family = [root]
    for member in family:
        family += children.get(member, [])
    return sum(pages.get(member, 0) for member in family) * resource.getpagesize()


def main() -> int:
    start, peak = time.monotonic(), 0
    with subprocess.Popen(sys.argv[2:]) as command:
        while command.poll() is None:
            peak = max(peak, resident_bytes(command.pid))
            time.sleep(0.2)
    Path(sys.argv[1]).write_text(json.dumps({"seconds": time.monotonic() - start, "peak_bytes": peak}))
    return command.returncode


if __name__ == "__main__":
    sys.exit(main())
