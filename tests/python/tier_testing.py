"""What the tests of users' tiers share. Import `built_root` into a test module to point routerlab at the build."""

import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
TIERS = Path(__file__).resolve().parent / "tiers"
EXAMPLES = REPOSITORY / "examples"
INCLUDE = REPOSITORY / "runtime" / "include"
SMALL = {"hidden": 64, "experts": 16, "top_k": 2, "tokens": 32, "batch_sizes": [1, 8, 32]}


@pytest.fixture(scope="module", autouse=True)
def built_root(build_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROUTERLAB_ROOT", str(build_folder))
        patch.setenv("ROUTERLAB_PYTHON", sys.executable)
        yield


def compile_c(source, output, *flags):
    command = ["cc", "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE}", source, "-o", output, *flags]
    subprocess.run(command, check=True)
    return output


def compile_plugin(source, folder):
    return compile_c(source, folder / f"lib{source.stem}.so", "-shared", "-fPIC", "-lm")


def told(tier):
    """All that a result says of a tier's faults."""
    return "\n".join([tier.reason, *tier.notes, *(failure.message for failure in tier.failures)])


def failed_checks(tier):
    return {check.check for check in tier.checks if check.verdict == "fail"}
