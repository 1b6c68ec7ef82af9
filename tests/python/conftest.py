"""What the Python tests share: the built commands, and whether they find a GPU."""

import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ROUTERLAB_BUILD", REPOSITORY / "build")).resolve()
COMMAND_TIMEOUT_S = 600

sys.path.insert(0, str(REPOSITORY / "python"))
os.environ["ROUTERLAB_ROOT"] = str(BUILD)  # For the package. The commands must find the build without it.


@functools.cache
def why_no_gpu():
    """None where GPU tests can run. It does not ask the commands, so a fault of theirs cannot become a skip."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    smi = shutil.which("nvidia-smi")
    if not smi or "GPU " not in subprocess.run([smi, "-L"], capture_output=True, text=True, check=False).stdout:
        return "this machine has no NVIDIA GPU"
    commands = BUILD / "compile_commands.json"
    if commands.exists() and not re.search(r'\.cu"', commands.read_text()):
        return "routerlab was built without CUDA"
    return None


def pytest_configure():
    if os.environ.get("ROUTERLAB_REQUIRE_GPU", "") not in ("", "0") and why_no_gpu():
        pytest.exit(f"ROUTERLAB_REQUIRE_GPU is set, but {why_no_gpu()}", returncode=1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that fills the GPU's memory must not run beside the tests of other processes."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if item.get_closest_marker("whole_gpu") and not why_no_gpu() else fcntl.LOCK_SH)
        return (yield)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and why_no_gpu():
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {why_no_gpu()}"))


@pytest.fixture(scope="session")
def has_gpu():
    return why_no_gpu() is None


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def build_folder():
    return BUILD


@pytest.fixture(scope="session")
def run():
    """Runs a built command, by default in the repository's root. `env` adds variables; a None there removes one."""

    def run_command(command, *arguments, env=None, cwd=None):
        program = BUILD / "bin" / command
        if not program.exists():
            pytest.fail(f"{program} is not built: run scripts/test")
        variables = {**os.environ, "ROUTERLAB_PYTHON": sys.executable, "ROUTERLAB_ROOT": None, **(env or {})}
        return subprocess.run(
            [program, *map(str, arguments)],
            env={name: str(value) for name, value in variables.items() if value is not None},
            cwd=cwd or REPOSITORY,
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_S,
            check=False,
        )

    return run_command
