"""The Python examples, wherever torch runs. Triton's kernels are interpreted on the CPU."""

import os
import subprocess
import sys

import pytest

import routerlab
from tier_testing import EXAMPLES, REPOSITORY, SMALL, built_root  # noqa: F401

pytest.importorskip("torch")


@pytest.fixture
def interpreted(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def test_plain_torch_passes_on_the_real_fixture():
    results = routerlab.verify([f"{EXAMPLES}/plain_torch.py:{name}" for name in ("route", "linear")], quick=True)
    assert results, results.text


def test_the_serving_gate_passes_with_padding_and_a_scale(tmp_path):
    h5py, numpy = pytest.importorskip("h5py"), pytest.importorskip("numpy")
    random = numpy.random.default_rng(0)
    with h5py.File(tmp_path / "padded.h5", "w") as file:
        file["logits"] = random.normal(size=(32, 16)).astype("f4")
        file["is_padding"] = (numpy.arange(32) % 5 == 4).astype("u1")
        file["router/selection_bias"] = random.normal(0, 0.1, 16).astype("f4")
        file["router"].attrs.update(top_k=4, scoring="sigmoid", scale=2.5)
    name = f"{EXAMPLES}/serving_gate.py:gate"
    results = routerlab.verify(name, tmp_path / "padded.h5", batch_sizes=[1, 8, 32])
    assert results, results.text
    assert results.tiers[name].routing.tokens == 26


@pytest.mark.usefixtures("interpreted")
def test_the_triton_gate_passes_on_bf16_logits():
    shapes = {"hidden": 64, "experts": [32, 65, 128], "top_k": "1-5", "tokens": 4, "batch_sizes": 4}
    results = routerlab.verify(
        f"{EXAMPLES}/triton_gate.py:gate", **shapes, logits_dtype="bf16", checks="routing,weights"
    )
    assert results, results.text
    assert len(results.runs) == 15


@pytest.mark.usefixtures("interpreted")
def test_the_triton_gate_passes_the_probes_of_ties_and_nan():
    shape = {"hidden": 64, "experts": 5, "top_k": 2, "tokens": 4, "batch_sizes": 4}
    results = routerlab.verify(f"{EXAMPLES}/triton_gate.py:gate", **shape, checks="probes", probes="ties,non-finite")
    assert results, results.text


@pytest.mark.usefixtures("interpreted")
def test_the_faults_of_dispatch_and_warm_up_leave_every_number_right():
    names = ["frozen_branch.py:frozen", "frozen_branch.py:cured", "late_compile.py:late", "late_compile.py:cured"]
    shape = SMALL | {"experts": 4, "tokens": 18, "batch_sizes": [2, 18]}
    results = routerlab.verify([f"{EXAMPLES}/{name}" for name in names], **shape, checks="logits")
    assert results, results.text


COUNT_LAUNCHES = """
import types, torch, frozen_branch as example
from routerlab.tier import declaration_of

launches = []
example.small_batch_logits.add_pre_run_hook(lambda *arguments, **keywords: launches.append(1))
for tier in (example.frozen, example.cured):
    router = types.SimpleNamespace(hidden=8, experts=2, weight=torch.ones(2, 8, dtype=torch.bfloat16), bias=None)
    router.prepared = declaration_of(tier).prepare(router)
    for tokens in (1, 16, 17):
        launches.clear()
        assert (tier(torch.ones(tokens, 8, dtype=torch.bfloat16), router) == 8).all()
        print(len(launches))
"""


@pytest.mark.usefixtures("interpreted")
def test_the_branch_really_freezes_and_the_custom_op_thaws_it():
    environment = os.environ | {"PYTHONPATH": f"{REPOSITORY / 'python'}:{EXAMPLES}"}
    counts = subprocess.check_output([sys.executable, "-c", COUNT_LAUNCHES], env=environment, text=True).split()
    assert counts == ["0", "0", "0", "1", "1", "0"]
