"""An installed routerlab does the main job away from the checkout, from a wheel and from `cmake --install`."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

COMMANDS = ("router-verify", "router-profile", "router-fixture", "router-report")
TIER = """
import os, sys
import routerlab

@routerlab.tier(device="cpu", versions={"prefix": sys.prefix, "package": os.path.dirname(routerlab.__file__)})
def linear(x, router):
    return x.float() @ router.weight.float().T
"""
ROUTE = """
import routerlab, torch
print(*routerlab.route(torch.tensor([0.0, 2, 1]), torch.eye(3), 2)[1].tolist())
"""
SMALL = ("--tokens", "64", "--batch-sizes", "1,64")


def call(*command, cwd, status=0, **variables):
    """Runs a program with nothing in its environment that points back to the checkout."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("ROUTERLAB_") and k != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def do_the_main_job(programs, folder):
    for command in COMMANDS:
        assert command in call(programs / command, "--help", cwd=folder).stdout
    call(programs / "router-verify", "--quick", "--json", "verify.json", cwd=folder)
    [verified] = json.loads((folder / "verify.json").read_text())["runs"]
    verdicts = {tier["name"]: tier["verdict"] for tier in verified["tiers"]}
    assert verified["fixture"]["origin"] == "recorded"
    assert verdicts["cpu"] == verdicts["recorded:model"] == "pass"
    call(programs / "router-profile", "--tiers", "cpu", "--batch-sizes", "8", "--json", "profile.json", cwd=folder)
    [profiled] = json.loads((folder / "profile.json").read_text())["runs"]
    assert min(timing["median_us"] for timing in profiled["timings"]) > 0


def versions_seen_by_a_python_tier(programs, folder, **variables):
    (folder / "mine.py").write_text(TIER)
    arguments = ("--tiers", "mine.py:linear", *SMALL, "--json", "mine.json")
    call(programs / "router-verify", *arguments, cwd=folder, **variables)
    return json.loads((folder / "mine.json").read_text())["environment"]["versions"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, build_folder):
    """Installed and then moved, since nothing in the tree may depend on where it is."""
    folder = tmp_path_factory.mktemp("cmake")
    call("cmake", "--install", build_folder, "--prefix", folder / "first", cwd=folder)
    return (folder / "first").rename(folder / "moved here")


def test_cmake_install_does_the_main_job(prefix, tmp_path):
    assert (prefix / "include/routerlab/plugin.h").is_file()
    assert not [path for path in prefix.rglob("*") if path.is_symlink()]
    do_the_main_job(prefix / "bin", tmp_path)


def test_cmake_install_brings_its_python_package(prefix, tmp_path):
    pytest.importorskip("torch")
    versions = versions_seen_by_a_python_tier(prefix / "bin", tmp_path, ROUTERLAB_PYTHON=sys.executable)
    assert Path(versions["package"]).is_relative_to(prefix)


def test_cmake_install_exports_the_shipped_fixture(prefix, tmp_path):
    pytest.importorskip("safetensors")
    call(prefix / "bin/router-fixture", "export", "-o", "a.safetensors", cwd=tmp_path, ROUTERLAB_PYTHON=sys.executable)
    assert (tmp_path / "a.safetensors").stat().st_size > 1_000_000


def pip_building(*arguments, cwd, build_folder):
    """Without CUDA, so that this also tests that build."""
    offline = ["--no-build-isolation", "--no-index"] if importlib.util.find_spec("scikit_build_core") else []
    # pip would call the compiler by Python's name for it, under which ccache finds nothing of the main build.
    compiler = re.search(r"^CMAKE_CXX_COMPILER:\w+=(.*)", (build_folder / "CMakeCache.txt").read_text(), re.M)[1]
    variables = {"CXX": compiler, "CMAKE_ARGS": os.environ.get("CMAKE_ARGS", "") + " -DROUTERLAB_CUDA=OFF"}
    # Nor does it unless both builds lie equally far from the source, whose path it makes relative.
    with tempfile.TemporaryDirectory(prefix=f"{build_folder.name}-wheel-", dir=build_folder.parent) as beside:
        variables["SKBUILD_BUILD_DIR"] = variables["CCACHE_BASEDIR"] = beside
        call(sys.executable, "-m", "pip", *arguments, "--no-deps", *offline, cwd=cwd, **variables)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, repository, build_folder):
    folder = tmp_path_factory.mktemp("wheel")
    pip_building("wheel", repository, cwd=folder, build_folder=build_folder)
    [built] = folder.glob("routerlab-*.whl")
    return built


@pytest.fixture
def empty_venv(tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv", cwd=tmp_path)
    return tmp_path / "venv"


@pytest.fixture
def venv(wheel, empty_venv, tmp_path):
    call(
        sys.executable, "-m", "pip", "--python", empty_venv / "bin/python", "install", "--no-index", wheel, cwd=tmp_path
    )
    return empty_venv


def lend_torch(venv):
    """Returns the environment's own folder of packages."""
    torch = pytest.importorskip("torch")
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "borrowed_torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    return packages


@pytest.mark.wheel
def test_the_wheel_holds_its_data_and_one_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    wanted = ("py.typed", "record/default_prompts.txt", "_native/include/routerlab/plugin.h")
    assert {f"routerlab/{name}" for name in wanted} <= set(names)
    assert [name for name in names if name.endswith("/tier.py")] == ["routerlab/tier.py"]
    assert "-py3-none-linux" in wheel.name


@pytest.mark.wheel
def test_the_wheel_does_the_main_job_with_nothing_else_installed(venv, tmp_path):
    do_the_main_job(venv / "bin", tmp_path)
    refusal = call(venv / "bin/router-verify", "--tiers", "mma", cwd=tmp_path, status=3)
    assert "CUDA" in refusal.stdout + refusal.stderr
    refusal = call(venv / "bin/router-fixture", "export", "-o", "a.safetensors", cwd=tmp_path, status=3)
    assert "-m pip install torch numpy safetensors h5py" in refusal.stderr
    program = "import routerlab; print(routerlab.verify('cpu', tokens=64).tiers['cpu'].verdict)"
    assert call(venv / "bin/python", "-c", program, cwd=tmp_path).stdout.split() == ["pass"]


@pytest.mark.wheel
def test_the_wheel_runs_python_tiers_in_its_own_environment(venv, tmp_path):
    packages = lend_torch(venv)
    versions = versions_seen_by_a_python_tier(venv / "bin", tmp_path)
    assert Path(versions["prefix"]) == venv
    assert Path(versions["package"]) == packages / "routerlab"

    program = """
import routerlab
from mine import linear
for function in (linear, lambda x, router: linear(x, router) + 1):
    print(bool(routerlab.verify(function, tokens=64, batch_sizes=[1, 64])))
"""
    assert call(venv / "bin/python", "-c", program + ROUTE, cwd=tmp_path).stdout.split() == ["True", "False", "1", "2"]


@pytest.mark.wheel
@pytest.mark.skipif(not os.environ.get("ROUTERLAB_TEST_ALL"), reason="compiles all again: set ROUTERLAB_TEST_ALL=1")
def test_the_last_commit_installs_from_a_git_url(empty_venv, repository, build_folder, tmp_path):
    lend_torch(empty_venv)
    python = empty_venv / "bin/python"
    pip_building("--python", python, "install", f"git+{repository.as_uri()}", cwd=tmp_path, build_folder=build_folder)
    do_the_main_job(empty_venv / "bin", tmp_path)
    assert call(python, "-c", ROUTE, cwd=tmp_path).stdout.split() == ["1", "2"]
