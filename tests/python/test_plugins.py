"""Kernels behind the C interface, right and faulty, on the CPU."""

import ctypes
import subprocess

import pytest

import routerlab
from routerlab.worker import abi
from tier_testing import EXAMPLES, SMALL, TIERS, built_root, compile_c, compile_plugin, failed_checks, told  # noqa: F401


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return compile_plugin(TIERS / "faulty_route.c", tmp_path_factory.mktemp("plugin"))


def test_the_example_is_verified_and_profiled_with_no_python(run, tmp_path):
    library = compile_plugin(EXAMPLES / "cpu_plugin.c", tmp_path)
    for command in ("router-verify", "router-profile"):
        arguments = ("--tiers", f"./{library.name}", "--tokens", 64, "--batch-sizes", "1,8")
        ended = run(command, *arguments, cwd=tmp_path, env={"ROUTERLAB_PYTHON": tmp_path / "no-python"})
        assert ended.returncode == 0, ended.stdout + ended.stderr
        assert library.name in ended.stdout


def test_a_plugin_that_declines_every_case_gives_its_reason(tmp_path):
    library = compile_plugin(EXAMPLES / "cpu_plugin.c", tmp_path)
    results = routerlab.verify(library, model="switch-base-8", tokens=16, batch_sizes=[1, 16])
    assert results.exit_code == 3
    assert results.tiers[str(library)].verdict == "unsupported"
    assert "only bf16" in results.tiers[str(library)].reason


def test_a_right_route_passes(plugin):
    results = routerlab.verify(plugin, **SMALL)
    assert results, results.text
    assert results.tiers[str(plugin)].routing.same == SMALL["tokens"]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("logit", "logits"),
        ("expert", "routing"),
        ("duplicate", "routing"),
        ("nan", "weights"),
        ("unwritten", "logits"),
        ("overrun", "guards"),
    ],
)
def test_a_fault_fails_its_check(plugin, fault, check):
    results = routerlab.verify(f"{plugin}?fault={fault}", **SMALL)
    assert results.exit_code == 1
    assert check in failed_checks(results.tiers[f"{plugin}?fault={fault}"]), results.text


def test_an_error_and_a_crash_leave_other_tiers_their_results(plugin):
    error, crash = f"{plugin}?fault=error", f"{plugin}?fault=segfault"
    results = routerlab.verify([error, crash, plugin], **SMALL)
    assert results.exit_code == 1
    assert "the kernel's own words" in told(results.tiers[error])
    assert results.tiers[crash].verdict == "crashed"
    assert results.tiers[str(plugin)]


def test_bad_parameters_and_bad_libraries_are_bad_input(plugin, tmp_path):
    with pytest.raises(routerlab.BadInput, match="there is no such fault"):
        routerlab.verify(f"{plugin}?fault=other", **SMALL)
    with pytest.raises(routerlab.BadInput, match="absent.so"):
        routerlab.verify(tmp_path / "absent.so", **SMALL)
    (tmp_path / "empty.c").write_text("int nothing;\n")
    with pytest.raises(routerlab.BadInput, match="rl_describe_tier"):
        routerlab.verify(compile_plugin(tmp_path / "empty.c", tmp_path), **SMALL)


def test_python_lays_out_the_structs_as_c_does(tmp_path):
    expected = {}
    for struct in (abi.Matrix, abi.Router, abi.Options, abi.Batch, abi.Gradients, abi.Tier):
        name = f"rl_{struct.__name__.lower()}"
        expected[f"sizeof({name})"] = ctypes.sizeof(struct)
        expected |= {f"offsetof({name}, {field})": getattr(struct, field).offset for field, _ in struct._fields_}
    prints = "".join(f'printf("%zu\\n", {expression});' for expression in expected)
    (tmp_path / "layout.c").write_text(f"#include <routerlab/plugin.h>\n#include <stdio.h>\nint main() {{{prints}}}\n")
    printed = subprocess.check_output([compile_c(tmp_path / "layout.c", tmp_path / "layout")], text=True)
    assert dict(zip(expected, map(int, printed.split()), strict=True)) == expected
