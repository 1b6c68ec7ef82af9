"""The scripts' decisions, on a mock machine whose programs only note how they were called."""

import os
import shutil
import subprocess
import sys

import pytest

REAL_TOOLS = ("bash", "dirname", "realpath", "sed", "grep", "mkdir", "cat")
HEADERS = (
    "CLI/CLI.hpp",
    "eigen3/Eigen/Core",
    "fmt/format.h",
    "hdf5/serial/hdf5.h",
    "nlohmann/json.hpp",
    "zlib.h",
    "catch2/catch_test_macros.hpp",
)
SPREAD = "-n auto --maxprocesses 8 --dist loadfile"
ONE_GPU = "echo 'GPU 0: NVIDIA H100'"


class Machine:
    def __init__(self, folder, repository):
        self.folder, self.repository = folder, repository
        (folder / "bin").mkdir()
        for tool in REAL_TOOLS:
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        for header in HEADERS:
            (folder / "include" / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / "include" / header).touch()
        for program in ("apt-get", "c++", "cmake", "ctest", "ninja", "python3"):
            self.mock(f"bin/{program}")
        self.mock("bin/id", "echo 0")
        self.mock("build/bin/router-verify", "echo verified")
        self.mock("build/bin/router-profile", "echo profiled")

    def mock(self, path, body=""):
        program = self.folder / path
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f'#!/bin/sh\necho "{path} $*" >>"{self.folder}/calls"\n{body}\n')
        program.chmod(0o755)

    def remove(self, *programs):
        for program in programs:
            (self.folder / "bin" / program).unlink()

    def calls(self, program):
        lines = (self.folder / "calls").read_text().splitlines() if (self.folder / "calls").exists() else []
        return [line.partition(" ")[2] for line in lines if line.partition(" ")[0] == program]

    def run(self, script, *arguments, **variables):
        folder = self.folder
        env = {"PATH": folder / "bin", "HOME": folder, "CMAKE_PREFIX_PATH": folder, "ROUTERLAB_BUILD": folder / "build"}
        command = [self.repository / "scripts" / script, *arguments]
        return subprocess.run(command, env=env | variables, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture
def machine(tmp_path, repository):
    folder = tmp_path / "a machine"
    folder.mkdir()
    return Machine(folder, repository)


def test_run_needs_neither_apt_nor_python_when_all_is_there(machine):
    result = machine.run("run", "--quick")
    assert (result.returncode, result.stdout.split()) == (0, ["verified", "profiled"]), result.stderr
    assert machine.calls("bin/apt-get") == machine.calls("bin/python3") == []
    assert machine.calls("build/bin/router-verify") == machine.calls("build/bin/router-profile") == ["--quick"]


@pytest.mark.parametrize(
    ("smi", "waits"), [(None, True), ("echo No devices were found; exit 6", True), (ONE_GPU, False)]
)
def test_run_lets_cuda_wait_only_without_a_gpu(machine, smi, waits):
    if smi:
        machine.mock("bin/nvidia-smi", smi)
    assert machine.run("run").returncode == 0
    assert ("-DROUTERLAB_CUDA_CAN_WAIT=ON" in machine.calls("bin/cmake")[0]) == waits


def test_run_shows_results_before_it_builds_what_they_do_not_need(machine):
    assert machine.run("run").returncode == 0
    calls = (machine.folder / "calls").read_text().splitlines()
    assert [call.partition("--target ")[2] or call.strip() for call in calls[1:]] == [
        "router-verify router-profile routerlab-worker",
        "build/bin/router-verify",
        "build/bin/router-profile",
        "router-fixture router-report routerlab_route",
    ]


def test_run_shows_a_failure_of_its_last_build(machine):
    machine.mock("bin/cmake", 'case "$*" in *router-report*) echo "a compiler error"; exit 1 ;; esac')
    result = machine.run("run")
    assert result.returncode == 1
    assert "a compiler error" in result.stderr


@pytest.fixture
def asks_for_cuda(tmp_path, repository):
    """Runs the real cmake/Cuda.cmake in one build folder, as far as the line that would start the compiler."""
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(trial NONE)\n"
        'macro(enable_language)\nmessage(STATUS "asked for CUDA")\nreturn()\nendmacro()\n'
        f'include("{repository}/cmake/Cuda.cmake")\n'
    )
    env = {name: value for name, value in os.environ.items() if name != "CUDACXX"}

    def configure(*options, **variables):
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-GNinja", "-DROUTERLAB_NVCC=/a/nvcc", *options]
        result = subprocess.run(command, env=env | variables, capture_output=True, text=True, check=True)
        return "asked for CUDA" in result.stdout

    return configure


def test_cuda_waits_for_one_configuration_and_then_stays(asks_for_cuda):
    wait = "-DROUTERLAB_CUDA_CAN_WAIT=ON"
    assert [asks_for_cuda(*options) for options in ([wait], [wait], [], [wait])] == [False, False, True, True]


@pytest.mark.parametrize(
    "option", ["ROUTERLAB_CUDA=ON", "ROUTERLAB_CUDA_ARCHITECTURES=90a", "CMAKE_CUDA_COMPILER=/b", "CUDAToolkit_ROOT=/b"]
)
def test_cuda_that_was_asked_for_does_not_wait(asks_for_cuda, option):
    assert not asks_for_cuda("-DROUTERLAB_CUDA_CAN_WAIT=ON")
    assert asks_for_cuda(f"-D{option}", "-DROUTERLAB_CUDA_CAN_WAIT=ON")


def test_root_installs_only_what_is_missing(machine):
    machine.remove("ninja")
    assert machine.run("run").returncode == 0
    assert machine.calls("bin/apt-get")[-1] == "install -y -qq --no-install-recommends ninja-build"


def test_without_root_one_command_is_printed(machine):
    machine.remove("ninja", "cmake")
    machine.mock("bin/id", "echo 1000")
    result = machine.run("run")
    assert result.returncode == 3
    assert "sudo sh -c 'apt-get update && apt-get install -y cmake ninja-build'" in result.stderr
    assert machine.calls("bin/apt-get") == []


def test_without_apt_the_packages_are_named(machine):
    machine.remove("ninja", "apt-get")
    result = machine.run("run")
    assert result.returncode == 3
    assert "ninja-build" in result.stderr


def test_a_failed_verification_is_not_profiled(machine):
    machine.mock("build/bin/router-verify", "exit 1")
    assert machine.run("run").returncode == 1
    assert machine.calls("build/bin/router-profile") == []


@pytest.mark.parametrize(("ctest", "python", "status"), [("", "", 0), ("exit 8", "", 1), ("", '[ "$2" != pytest ]', 1)])
def test_both_suites_run_and_either_can_fail(machine, ctest, python, status):
    machine.mock("bin/ctest", ctest)
    machine.mock("bin/python3", python)
    assert machine.run("test", "-k", "gate", CMAKE_ARGS="-DROUTERLAB_WERROR=ON").returncode == status
    assert machine.calls("bin/cmake")[0].endswith("-DROUTERLAB_WERROR=ON -G Ninja -DROUTERLAB_TESTS=ON")
    assert len(machine.calls("bin/ctest")) == 1
    assert machine.calls("bin/python3")[-1] == f"-m pytest {SPREAD} -k gate"
    assert machine.calls("bin/apt-get") == []


@pytest.mark.parametrize("arguments", ["-n 0", "-n3", "--numprocesses=2", "-p no:xdist", "--pdb", "-s", "-xsv"])
def test_the_users_choice_of_processes_stands(machine, arguments):
    assert machine.run("test", *arguments.split()).returncode == 0
    assert machine.calls("bin/python3")[-1] == f"-m pytest {arguments}"
    assert machine.run("test", PYTEST_ADDOPTS=arguments).returncode == 0
    assert machine.calls("bin/python3")[-1] == "-m pytest"


def test_fewer_processes_share_a_gpu(machine):
    machine.mock("bin/nvidia-smi", ONE_GPU)
    assert machine.run("test").returncode == 0
    assert machine.calls("bin/python3")[-1] == "-m pytest -n auto --maxprocesses 4 --dist loadfile"


def test_a_python_without_xdist_runs_the_tests_in_one_process(machine):
    machine.mock("bin/python3", 'case "$*" in -c*xdist) echo xdist ;; esac')
    assert machine.run("test").returncode == 0
    assert [call for call in machine.calls("bin/python3") if call.startswith("-m")] == ["-m pytest"]


def test_idle_threads_sleep_unless_the_user_says_otherwise(machine):
    machine.mock("bin/python3", '[ "$2" != pytest ] || echo "$OMP_WAIT_POLICY"')
    assert machine.run("test").stdout == "passive\n"
    assert machine.run("test", OMP_WAIT_POLICY="active").stdout == "active\n"


@pytest.mark.parametrize("status", [0, 1])
def test_the_sanitized_tests_have_their_own_build_and_need_no_python(machine, status):
    machine.mock("build-sanitize/bin/routerlab-tests", f"exit {status}")
    assert machine.run("test", "--sanitize", "[gate]").returncode == status
    assert machine.calls("bin/cmake")[0].endswith("build-sanitize -G Ninja --preset sanitize")
    assert machine.calls("build-sanitize/bin/routerlab-tests") == ["[gate]"]
    assert machine.calls("bin/python3") == []


def test_a_python_that_lacks_modules_gives_way_to_the_cached_environment(machine):
    venv = ".cache/routerlab/venv/bin/python"
    machine.mock("bin/python3", "echo torch")
    machine.mock(venv, 'case "$*" in -c*h5py*) echo h5py ;; esac')
    assert machine.run("test").returncode == 0
    modules = [call for call in machine.calls(venv) if call.startswith("-m")]
    assert modules == ["-m pip install -q --no-compile --disable-pip-version-check h5py", f"-m pytest {SPREAD}"]


def test_a_chosen_python_is_never_changed(machine):
    machine.mock("mine/python", "echo torch")
    result = machine.run("test", ROUTERLAB_PYTHON=machine.folder / "mine/python")
    assert result.returncode == 3
    assert "ROUTERLAB_PYTHON" in result.stderr
    assert not any("pip" in call for call in machine.calls("mine/python"))


def test_lint_refuses_an_unknown_linter(machine):
    result = machine.run("lint", "spelling")
    assert result.returncode == 2
    assert "spelling" in result.stderr


@pytest.mark.parametrize(("smi", "message"), [("exit 9", "needs an NVIDIA GPU"), ("echo NVIDIA H200", "NVIDIA H200")])
def test_the_h100_report_needs_an_h100(machine, smi, message):
    machine.mock("bin/nvidia-smi", smi)
    result = machine.run("report-peers")
    assert result.returncode == 3
    assert message in result.stderr
    assert machine.calls("bin/cmake") == []


@pytest.mark.parametrize("command", ["router-verify", "router-profile"])
def test_a_short_report_keeps_the_headline_the_hardware_and_the_command(run, tmp_path, repository, command):
    whole = tmp_path / "whole.md"
    result = run(command, "--quick", "--tiers", "cpu", "--batch-sizes", "1", "--markdown", whole)
    assert result.returncode == 0, result.stderr
    script = repository / "scripts/lib/short_report.py"
    short = subprocess.run([sys.executable, script, whole], capture_output=True, text=True, check=True).stdout
    assert short.startswith(whole.read_text().partition("<details>")[0])
    assert "- Hardware: " in short
    assert f"```\n{command} --quick" in short
    assert "<details>" not in short
    assert set(short.splitlines()) - set(whole.read_text().splitlines()) <= {"#### Versions and command"}
