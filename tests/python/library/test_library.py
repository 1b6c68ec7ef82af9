"""The kernel library installs alone, and a project outside the tree builds against it."""

import ctypes
import shutil
import subprocess

import pytest

from routerlab._route_library import RouteCall
from routerlab.worker import abi

ROUTES = [f"token {token}: expert {token} (0.731), expert {token + 8} (0.269)" for token in range(3)]


def call(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, build_folder):
    folder = tmp_path_factory.mktemp("library")
    call("cmake", "--install", build_folder, "--component", "library", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_the_library_installs_without_the_commands_or_their_dependencies(prefix):
    assert sorted(path.name for path in prefix.iterdir()) == ["include", "lib", "share"]
    [library] = prefix.rglob("*.so")
    needed = call("readelf", "--dynamic", library)
    assert not [name for name in ("fmt", "hdf5", "cublas", "cupti", "cudart") if f"[lib{name}" in needed]
    exported = [line.split()[-1] for line in call("nm", "--dynamic", "--defined-only", library).splitlines()]
    assert {"rl_route", "rl_align"} <= set(exported)
    assert not [name for name in exported if "cuda" in name or "routerlab" in name]


def test_the_example_builds_outside_the_tree(prefix, repository, tmp_path, has_gpu):
    source = shutil.copytree(repository / "examples/library", tmp_path / "example")
    flags = "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
    call("cmake", "-S", source, "-B", tmp_path / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    call("cmake", "--build", tmp_path / "build")
    last = "the GPU gives the same bits" if has_gpu else "no GPU to compare with"
    assert call(tmp_path / "build/route_tokens").splitlines() == [*ROUTES, last]
    blocks = ["local expert 0: pairs 2 and 8", "local expert 1: pairs 0 and 3", "local expert 1: pairs 6 and 8"]
    assert call(tmp_path / "build/align_ids").splitlines() == blocks


def test_the_library_alone_looks_for_no_other_package(repository, tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CLI11", "Eigen3", "fmt", "HDF5", "nlohmann_json")]
    options = ["-GNinja", "-DROUTERLAB_LIBRARY_ONLY=ON", "-DROUTERLAB_CUDA=OFF"]
    call("cmake", "-S", repository, "-B", tmp_path, *options, *hidden)
    links = [line for line in call("ninja", "-C", tmp_path, "-t", "commands").splitlines() if "-shared" in line]
    assert len(links) == 1
    assert "librouterlab_route.so" in links[0]


def test_ctypes_lays_out_a_call_as_c_does(prefix, tmp_path):
    sizes = {f"offsetof(rl_route_call, {name})": getattr(RouteCall, name).offset for name, _ in RouteCall._fields_}
    sizes["sizeof(rl_route_call)"] = ctypes.sizeof(RouteCall)
    lines = [f'_Static_assert({what} == {size}, "{what}");' for what, size in sizes.items()]
    (tmp_path / "layout.c").write_text("\n".join(["#include <routerlab/route.h>", *lines]))
    call("cc", "-fsyntax-only", "-I", prefix / "include", tmp_path / "layout.c")


def test_the_c_interface_names_what_is_wrong(prefix, has_gpu):
    library = ctypes.CDLL(str(prefix / "lib/routerlab/librouterlab_route.so"))
    memory = (ctypes.c_float * 64)()

    def matrix(dtype, rows, columns, stride=None, shift=0):
        return abi.Matrix(ctypes.addressof(memory) + shift, dtype, rows, columns, stride or columns)

    def message(function=library.rl_route_on_cpu, **changes):
        router = abi.Router(4, 3, top_k=2, groups=1, top_groups=1, scale=1, weight=matrix(abi.FP32, 3, 4))
        buffers = {"hidden": matrix(abi.FP32, 2, 4), "ids": matrix(abi.INT32, 2, 2), "weights": matrix(abi.FP32, 2, 2)}
        function.restype = ctypes.c_char_p
        return (function(ctypes.byref(router), ctypes.byref(RouteCall(**buffers | changes))) or b"").decode()

    assert message() == ""
    assert message(logits=matrix(abi.BF16, 2, 3), ids=abi.Matrix(), weights=abi.Matrix()) == ""
    assert message(ids=abi.Matrix()) == "ids is missing"
    assert message(ids=matrix(abi.INT64, 2, 2)) == "ids must be int32"
    assert message(logits=matrix(abi.FP32, 2, 4)) == "logits is [2, 4]: it must be [2, 3]"
    assert message(hidden=matrix(abi.FP32, 2, 4, stride=3)) == "the row stride of hidden is 3: it must be at least 4"
    assert message(hidden=matrix(abi.FP32, 2, 4, shift=2)) == "hidden is not aligned to its elements"
    assert "1048576" in message(hidden=matrix(abi.FP32, 2**20 + 1, 4))
    if has_gpu:
        assert "the workspace must have" in message(library.rl_route, workspace=256, workspace_bytes=1)
    else:
        assert "CUDA" in message(library.rl_route)


def test_options_of_another_size_are_refused(prefix):
    route = ctypes.CDLL(str(prefix / "lib/routerlab/librouterlab_route.so")).rl_route_extended_on_cpu
    route.restype = ctypes.c_char_p
    memory = (ctypes.c_float * 12)()
    weight = abi.Matrix(ctypes.addressof(memory), abi.FP32, 3, 4, 4)
    router = ctypes.byref(abi.Router(4, 3, top_k=2, groups=1, top_groups=1, scale=1, weight=weight))
    options = abi.Options(ctypes.sizeof(abi.Options), logit_scale=1, image_token_last=-1)
    assert route(router, ctypes.byref(options), ctypes.byref(RouteCall()), None) is None
    assert b"RL_DEFAULT_OPTIONS" in route(router, ctypes.byref(abi.Options()), ctypes.byref(RouteCall()), None)
