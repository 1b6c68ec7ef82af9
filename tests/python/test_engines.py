"""The tiers vllm and sglang: their tables, how a choice runs, and how vLLM's files are loaded."""

import json
import sys

import pytest

torch = pytest.importorskip("torch")

import routerlab
from routerlab import peers
from routerlab.peers import engines, packages, vllm_files

BF16, FP32 = torch.bfloat16, torch.float32
CHOOSER = "tests/python/tiers/chooser.py"
BIASED = {"scoring": "sigmoid", "selection_bias": FP32}
MODELS = {
    "granite": (1024, 32, 8, {}),
    "gpt-oss": (2880, 128, 4, {"bias": BF16}),
    "deepseek-v3": (7168, 256, 8, BIASED | {"groups": 8, "top_groups": 4}),
    "softmax-of-that-shape": (7168, 256, 8, {}),
    "kimi-k2": (7168, 384, 8, BIASED),
    "sigmoid-with-no-row": (7168, 320, 8, BIASED),
    "glm-5": (6144, 256, 8, BIASED),
    "glm-4.5": (5120, 160, 8, BIASED | {"weight": FP32}),
    "minimax-m2": (3072, 256, 8, BIASED | {"weight": FP32}),
    "muse": (8192, 256, 8, BIASED | {"weight": FP32}),
    "v4": (4096, 256, 6, BIASED | {"scoring": "sqrtsoftplus"}),
    "v4-hash": (4096, 256, 6, {"scoring": "sqrtsoftplus", "hash_table": torch.int32}),
    "nemotron": (256, 128, 6, BIASED | {"bias_on_logits": True}),
    "gemma-4": (2816, 128, 8, {"expert_scale": FP32}),
    "grok-1": (6144, 8, 2, {}),
}


def router_of(hidden, experts, top_k, changes):
    rule = {"scoring": "softmax", "renormalize": True, "epsilon": 0, "scale": 1, "weight": BF16}
    rule |= {"groups": 1, "top_groups": 1, "group_score": "top2sum"} | changes
    for name in ("weight", "bias", "selection_bias", "expert_scale", "hash_table"):
        rule[name] = torch.empty(1, dtype=rule[name], device="meta") if name in rule else None
    return routerlab.Router(hidden, experts, top_k, **rule)


@pytest.mark.parametrize(
    ("engine", "model", "expected"),
    [
        ("vllm", "granite", "torch-linear, bf16, vllm-topk-softmax"),
        ("vllm", "gpt-oss", "torch-linear, bf16, vllm-ogs-gate"),
        ("vllm", "deepseek-v3", "torch-linear, bf16, vllm-grouped-topk"),
        ("vllm", "kimi-k2", "torch-linear, bf16, vllm-grouped-topk"),
        ("vllm", "sigmoid-with-no-row", "torch-linear, bf16, vllm-topk-sigmoid"),
        ("vllm", "glm-5", "vllm-ll-bf16@16/torch-linear-fp32/torch-linear, fp32, vllm-grouped-topk"),
        ("vllm", "glm-4.5", "vllm-ll-fp32w@32/vllm-bf16x3/torch-linear, fp32, vllm-grouped-topk"),
        ("vllm", "minimax-m2", "vllm-fp32-gemm@24/vllm-bf16x3/vllm-fp32-gemm@32/torch-linear, fp32, vllm-muse-routing"),
        ("vllm", "muse", "vllm-fp32-gemm@16/vllm-bf16x3/torch-linear, fp32, vllm-muse-routing"),
        ("vllm", "v4", "vllm-ll-bf16@16/torch-linear-fp32/torch-linear, fp32, vllm-dsv4-topk"),
        ("vllm", "v4-hash", "vllm-ll-bf16@16/torch-linear-fp32/torch-linear, fp32, vllm-topk-softplus"),
        ("vllm", "nemotron", "vllm-ll-bf16@16/torch-linear-fp32/torch-linear, fp32, vllm-logit-bias-topk"),
        ("sglang", "granite", "torch-linear, bf16, sglang-gate"),
        ("sglang", "gpt-oss", "flashinfer-tinygemm@128/torch-linear, bf16, sglang-gate"),
        ("sglang", "deepseek-v3", "sglang-tiny-gemm@16/torch-linear-fp32/torch-linear, fp32, sglang-gate"),
        ("sglang", "softmax-of-that-shape", "torch-linear, bf16, sglang-gate"),
        ("sglang", "glm-4.5", "torch-linear, fp32, sglang-gate"),
        ("sglang", "gemma-4", "torch-linear, bf16, sglang-gemma4-gate"),
        ("sglang", "grok-1", "sglang-grok-router, bf16, None"),
    ],
)
def test_each_engine_chooses_as_its_source_does(engine, model, expected):
    choice = getattr(engines, f"{engine}_choice")(router_of(*MODELS[model]))
    pieces = "/".join(name if most is None else f"{name}@{most}" for name, most in choice.first)
    assert f"{pieces}, {choice.logits_dtype}, {choice.gate}" == expected


def test_the_tables_name_only_known_models_and_peers():
    assert set(engines._VLLM) | set(engines._SGLANG) == set(engines._MODELS.values())
    for *shape, scoring in engines._MODELS:
        for choose in (engines.vllm_choice, engines.sglang_choice):
            for weight in (BF16, FP32):
                choice = choose(router_of(*shape, {"scoring": scoring, "weight": weight, "selection_bias": FP32}))
                names = [name for name, _ in choice.first] + [choice.gate or "torch"]
                assert {name.partition("?")[0] for name in names} <= set(peers.NAMES)


def test_another_version_or_gpu_gets_a_warning():
    assert engines.mismatch("vLLM", "0.36.0", "0.36.0+cu130", (9, 0)) is None
    older = engines.mismatch("vLLM", "0.36.0", "0.35.1", (9, 0))
    assert "follows vLLM 0.36.0" in older
    assert "installed version is 0.35.1" in older
    assert "compute capability 8.0" in engines.mismatch("vLLM", "0.36.0", "0.36.0", (8, 0))


def results_of(run, tmp_path, command, tiers, *flags):
    tiers = ",".join(tier.replace("@@", f"{CHOOSER}:") for tier in tiers)
    shape = ("--hidden", 64, "--top-k", 2, "--tokens", 16)
    done = run(
        command, "--tiers", tiers, *shape, *flags, "--json", tmp_path / "out.json", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode != 2, done.stderr
    return done, json.loads((tmp_path / "out.json").read_text())


def test_a_choice_runs_with_its_own_types_declarations_and_thresholds(run, tmp_path):
    names = ["@@engine", "@@engine?stage=gate", "@@engine+@@scaling", "@@large+@@engine"]
    names += ["@@wrong_from_5", "@@half_installed", "@@gateless"]
    flags = (
        "--experts",
        "8,16",
        "--batch-sizes",
        "1,3-5",
        "--checks",
        "routing,weights,logits",
        "--save-failures",
        "none",
    )
    done, results = results_of(run, tmp_path, "router-verify", names, *flags)
    assert results["environment"]["versions"]["toy"] == "2"
    assert "Warning: The installed Toy is another." in " ".join(done.stdout.split())
    for one, logits, defers in zip(results["runs"], ("bf16", "fp32"), (True, False), strict=True):
        whole, gate, first_half, second_half, wrong, half_installed, gateless = one["tiers"]
        for tier in (whole, gate, first_half, second_half):
            assert [case["verdict"] for case in tier["cases"]] == ["pass"] * 4, tier
            assert "Warning: The installed Toy is another." in tier["notes"]
        assert [tier["stage"] for tier in (whole, gate)] == ["route", "gate"]
        assert [tier["precision"]["logits"] for tier in (whole, first_half)] == [logits] * 2
        assert [tier["declaration"]["defers_scale"] for tier in (whole, gate, second_half)] == [defers] * 3
        assert [case["verdict"] for case in wrong["cases"]] == ["pass", "fail", "pass", "fail"]
        assert [case["verdict"] for case in half_installed["cases"]] == ["unsupported"] * 3 + ["pass"]
        assert "no_such_package" in half_installed["cases"][0]["reason"]
        assert (gateless["verdict"], "no adapter" in gateless["reason"]) == ("unsupported", True)


@pytest.mark.parametrize(("flags", "steps"), [((), {"route", "gate"}), (("--stage", "gate"), {"gate"})])
def test_an_engine_is_timed_at_the_candidates_step(run, tmp_path, flags, steps):
    more = ("--experts", 8, "--batch-sizes", 2, "--rounds", 3, "--baseline", f"{CHOOSER}:engine", *flags)
    done, results = results_of(run, tmp_path, "router-profile", ["@@engine", "@@scaling"], *more)
    [one] = results["runs"]
    assert sorted(timing["stage"] for timing in one["timings"] if timing["tier"].endswith("engine")) == sorted(steps)
    [candidate] = [timing for timing in one["timings"] if timing["tier"].endswith("scaling")]
    assert candidate["baseline"] == f"{CHOOSER}:engine"
    assert one["warnings"] == ["The installed Toy is another."]
    assert "warning: The installed Toy is another." in done.stderr


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A made-up vLLM whose one kernel file asks for the platform. What a test imports is forgotten after it."""
    files = {
        "__init__.py": "",
        "_version.py": "__version__: str\n__version__ = version = '0.1.2'\n",
        "platforms.py": "current_platform = 'real'",
        "kernels/__init__.py": "",
        "kernels/gemm.py": "from vllm.platforms import current_platform",
        "model_executor/layers/fused_moe/__init__.py": "",
        "third_party/triton_kernels/topk.py": "",
        "_moe_C_stable_libtorch.abi3.so": "not a library",
    }
    for name, text in files.items():
        (tmp_path / "vllm" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "vllm" / name).write_text(text)
    for variable in ("ROUTERLAB_VLLM_LIBRARY", "ROUTERLAB_VLLM_VERSION"):
        monkeypatch.delenv(variable, raising=False)
    for module in (packages, vllm_files):
        monkeypatch.setattr(module, "require_gpu", lambda _: None)
    monkeypatch.setattr(
        vllm_files, "_stand_ins", lambda: {"vllm.platforms": type("", (), {"current_platform": "ours"})}
    )

    def take_modules():
        return {
            name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(("vllm", "triton_kernels"))
        }

    earlier = take_modules()
    yield tmp_path / "vllm"
    take_modules()
    sys.modules.update(earlier)


def test_vllm_is_found_without_being_imported(package, monkeypatch):
    monkeypatch.syspath_prepend(package.parent)
    assert vllm_files.find_library() == package / "_moe_C_stable_libtorch.abi3.so"
    assert vllm_files.versions() == {"vllm": "0.1.2"}
    with pytest.raises(routerlab.Unavailable, match=r"has no _C\*.so"):
        vllm_files.find_library("_C")
    assert "vllm" not in sys.modules


def test_a_vllm_that_imports_gets_no_stand_ins(package, monkeypatch):
    monkeypatch.syspath_prepend(package.parent)
    assert vllm_files.import_file("vllm.kernels.gemm").current_platform == "real"


@pytest.mark.parametrize("installed", [True, False])
def test_a_file_is_imported_from_a_vllm_that_does_not_import(package, monkeypatch, installed):
    for name in ("kernels/__init__.py", "model_executor/layers/fused_moe/__init__.py"):
        (package / name).write_text("import a_dependency_that_is_absent")
    if installed:
        monkeypatch.syspath_prepend(package.parent)
    else:
        monkeypatch.setenv("ROUTERLAB_VLLM_LIBRARY", str(package / "_moe_C_stable_libtorch.abi3.so"))
    assert vllm_files.import_file("vllm.kernels.gemm").current_platform == "ours"
    assert vllm_files.import_file("triton_kernels.topk").__file__ == str(package / "third_party/triton_kernels/topk.py")
    with pytest.raises(routerlab.Unavailable, match=r"vllm\.kernels\.gone .* does not import"):
        vllm_files.import_file("vllm.kernels.gone")


def test_a_lone_vllm_library(package, tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTERLAB_VLLM_LIBRARY", str(library := tmp_path / "moe.so"))
    monkeypatch.setenv("ROUTERLAB_VLLM_VERSION", "1.2.3")
    with pytest.raises(routerlab.Unavailable, match="not a file"):
        vllm_files.find_library()
    library.write_text("not a library")
    assert (vllm_files.find_library(), vllm_files.versions()) == (library, {"vllm": "1.2.3"})
    for name in ("vllm-topk-softmax", "vllm"):
        with pytest.raises(routerlab.Unavailable, match="does not load from"):
            peers.load(name)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("model", ["qwen3-30b", "gpt-oss-20b", "deepseek-v3"])
def test_an_installed_engine_routes_rightly(run, engine, model):
    flags = ("--tokens", 256, "--batch-sizes", "1,17,129", "--checks", "logits,routing,weights", "--timeout", 300)
    done = run("router-verify", "--tiers", engine, "--model", model, *flags, "--save-failures", "none")
    if "not installed" in done.stdout + done.stderr:
        pytest.skip(f"{engine} is not installed")
    assert done.returncode == 0, done.stdout
