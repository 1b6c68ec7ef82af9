"""Every example on a GPU: each fault caught, each cure passing, and all of them timed."""

import os
import shutil
import subprocess

import pytest

import routerlab
from tier_testing import EXAMPLES, INCLUDE, built_root, failed_checks  # noqa: F401

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")

FROZEN, THAWED = (f"{EXAMPLES}/frozen_branch.py:{name}" for name in ("frozen", "cured"))
LATE, EARLY = (f"{EXAMPLES}/late_compile.py:{name}" for name in ("late", "cured"))
TRITON_GATE = f"{EXAMPLES}/triton_gate.py:gate"
TORCH = [f"{EXAMPLES}/{name}" for name in ("plain_torch.py:route", "plain_torch.py:linear", "serving_gate.py:gate")]


def everything(results):
    return results.text + results.log


def kernel_names(results, tier, batch_size):
    return " ".join(kernel.name for kernel in results.timing(tier, batch_size, method="span").kernels)


def test_the_cuda_plugin_builds_passes_and_is_timed(tmp_path):
    nvcc = os.environ.get("CUDACXX") or shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        pytest.skip("nvcc was not found")
    library = str(tmp_path / "libmine.so")
    flags = ["-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC", f"-I{INCLUDE}"]
    subprocess.run([nvcc, *flags, EXAMPLES / "cuda_plugin.cu", "-o", library], check=True)
    verified = routerlab.verify(library, model="gpt-oss-120b", tokens=256, batch_sizes=[0, 1, 17, 256], row_stride=3072)
    assert verified, everything(verified)
    assert verified.tiers[library].batch_invariant
    profiled = routerlab.profile(library, batch_sizes=8, quick=True)
    assert profiled, everything(profiled)
    assert "warp_per_logit" in kernel_names(profiled, library, 8)


def test_the_torch_examples_pass():
    results = routerlab.verify(TORCH, tokens=512, batch_sizes=[0, 1, 17, 512])
    assert results, everything(results)
    assert {tier.device for tier in results.tiers.values()} == {"gpu"}


def test_the_triton_gate_passes_on_bf16_logits():
    shapes = {"hidden": 256, "experts": [32, 65, 128], "top_k": "1-5", "tokens": 512, "batch_sizes": [7, 512]}
    results = routerlab.verify(TRITON_GATE, **shapes, logits_dtype="bf16")
    assert results, everything(results)
    assert len(results.runs) == 15


def test_the_frozen_branch_is_caught_and_its_cure_passes():
    results = routerlab.verify(
        [FROZEN, THAWED], tokens=64, batch_sizes=[1, 16, 17, 64], expect_kernel="small_batch_logits:1-16"
    )
    assert failed_checks(results.tiers[FROZEN]) == {"dispatch"}, everything(results)
    assert results.tiers[THAWED], everything(results)
    assert results.tiers[THAWED].check("dispatch").verdict == "pass"


def test_the_late_compile_is_caught_and_its_cure_passes():
    results = routerlab.verify([LATE, EARLY], tokens=64, batch_sizes=[1, 3, 5, 16, 64], checks="logits,warmup")
    assert failed_checks(results.tiers[LATE]) == {"warmup"}, everything(results)
    assert [load.batch_size for load in results.tiers[LATE].late_loads] == [1, 3], everything(results)
    assert results.tiers[EARLY], everything(results)
    assert results.tiers[EARLY].check("warmup").verdict == "pass"


def test_the_python_examples_are_timed_with_none_of_our_copies():
    names = [*TORCH, TRITON_GATE, FROZEN, THAWED, EARLY]
    results = routerlab.profile(names, batch_sizes=8, quick=True)
    assert results, everything(results)
    assert all(results.timing(name, 8, method="back_to_back").median_us > 0 for name in names)
    assert kernel_names(results, TRITON_GATE, 8) == "top_k_softmax"
    assert kernel_names(results, THAWED, 8) == "small_batch_logits"


def test_a_closure_is_verified_and_timed_in_this_process():
    def exact(x, router):
        assert x.is_cuda
        return (x.double() @ router.weight.double().T).float()

    def forgets_last_row(x, router):
        logits = x.new_empty((len(x), router.experts), dtype=torch.float32)
        logits[:-1] = exact(x, router)[:-1]
        return logits

    verified = routerlab.verify([exact, forgets_last_row], tokens=64, batch_sizes=[1, 64])
    assert verified.tiers["python:exact"], everything(verified)
    assert "logits" in failed_checks(verified.tiers["python:forgets_last_row"]), everything(verified)
    profiled = routerlab.profile(exact, batch_sizes=8, quick=True)
    assert profiled, everything(profiled)
    assert profiled.timing("python:exact", 8).median_us > 0
