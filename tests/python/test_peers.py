"""The peers: what each declines, why one is unavailable, and torch's verdicts. The others run where they can."""

import functools
import importlib.util
import json
import sys

import pytest

torch = pytest.importorskip("torch")

import routerlab
from routerlab import peers
from routerlab.peers import flashinfer_tiers, packages, sglang_tiers, torch_tier, vllm_tiers

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
GPT_OSS = {"hidden": 2880, "experts": 128, "top_k": 4, "bias": BF16}
DEEPSEEK = {
    "hidden": 7168,
    "experts": 256,
    "top_k": 8,
    "scoring": "sigmoid",
    "selection_bias": FP32,
    "epsilon": 1e-20,
    "scale": 2.5,
    "groups": 8,
    "top_groups": 4,
}
UNGROUPED = DEEPSEEK | {"groups": 1, "top_groups": 1}
SGLANG = {"sglang-gate", "sglang-packed-gate"}
GATES = {
    "flashinfer-topk": flashinfer_tiers.topk_declines,
    "sglang-gate": sglang_tiers.gate_declines,
    "sglang-packed-gate": sglang_tiers.packed_gate_declines,
    "sglang-inkling-gate": sglang_tiers.inkling_gate_declines,
    "vllm-topk-softplus": vllm_tiers.topk_softplus_declines,
    "vllm-muse-routing": vllm_tiers.muse_routing_declines,
    "vllm-logit-bias-topk": vllm_tiers.logit_bias_topk_declines,
    "vllm-topk-softmax": vllm_tiers.topk_softmax_declines,
    "vllm-grouped-topk": vllm_tiers.grouped_topk_declines,
}
DECLINES = GATES | {
    "torch": torch_tier.declines,
    "torch-linear": torch_tier.declines,
    "flashinfer-tinygemm": flashinfer_tiers.tinygemm_declines,
    "flashinfer-router-gemm": flashinfer_tiers.router_gemm_declines,
    "sglang-tiny-gemm": functools.partial(sglang_tiers.tiny_gemm_declines, has_kernel=lambda e, h, _: h % 64 == 0),
}


def reason(peer, *, x=BF16, logits=FP32, extra_stride=0, **changes):
    """Why the peer declines a rule, in which each tensor is given by its type."""
    rule = {"scoring": "softmax", "renormalize": True, "epsilon": 0, "scale": 1, "weight": BF16}
    rule |= {"groups": 1, "top_groups": 1, "group_score": "top2sum"} | changes
    for name in ("weight", "bias", "selection_bias", "expert_scale", "hash_table", "image_bias", "replicas"):
        rule[name] = torch.empty(1, dtype=rule[name], device="meta") if name in rule else None
    router = routerlab.Router(**rule)
    dtype, width = (logits, router.experts) if peer in GATES else (x, router.hidden)
    return DECLINES[peer](routerlab.Case(8, router, dtype, logits, width + extra_stride))


def gates_for(rule):
    return {peer for peer in GATES if reason(peer, **rule) is None}


def test_who_takes_gpt_oss_and_deepseek():
    assert set(DECLINES) == set(peers.NAMES)
    takers = {peer for peer in DECLINES if reason(peer, **GPT_OSS) is None}
    assert takers == {"torch", "torch-linear", "flashinfer-tinygemm", "vllm-topk-softmax"} | SGLANG
    assert {peer for peer in DECLINES if reason(peer, **DEEPSEEK)} <= set(GATES)
    assert gates_for(DEEPSEEK) == {"flashinfer-topk", "vllm-grouped-topk"} | SGLANG


@pytest.mark.parametrize(
    ("option", "takers"),
    [
        ({"logit_scale": 0.5}, {"vllm-muse-routing"}),
        ({"soft_cap": 30}, SGLANG),
        ({"bias_on_logits": True}, {"vllm-logit-bias-topk"}),
        ({"shared_experts": 2}, {"sglang-inkling-gate"}),
        ({"image_bias": FP32, "image_token_first": 9, "image_token_last": 9}, SGLANG),
        ({"image_bias": FP32, "image_token_first": 9, "image_token_last": 13}, {"vllm-topk-softplus"}),
        ({"replicas": torch.int32}, {"sglang-gate"}),
        ({"group_best": 3}, set()),
        ({"group_quota": 2}, set()),
        ({"sum_floor": 0.1}, set()),
        ({"mixer_threshold": 0.02}, set()),
        ({"has_given_ids": True}, set()),
    ],
)
def test_only_a_gate_that_knows_an_option_takes_it(option, takers):
    rules = (GPT_OSS, DEEPSEEK, UNGROUPED, UNGROUPED | {"scoring": "sqrtsoftplus"})
    assert set().union(*(gates_for(rule | option) for rule in rules)) == takers
    assert reason("torch", **DEEPSEEK | option) is None


@pytest.mark.parametrize(
    ("peer", "rule", "words"),
    [
        ("torch", GPT_OSS | {"bias": FP32}, "one type"),
        ("flashinfer-tinygemm", GPT_OSS | {"experts": 40}, "multiple of 16"),
        ("flashinfer-tinygemm", GPT_OSS | {"hidden": 2888}, "multiple of 64"),
        ("flashinfer-tinygemm", GPT_OSS | {"bias": FP32}, "bf16 bias"),
        ("flashinfer-tinygemm", GPT_OSS | {"weight": FP32}, "bf16 hidden states and weights"),
        ("flashinfer-tinygemm", GPT_OSS | {"extra_stride": 192}, "dense rows"),
        ("flashinfer-router-gemm", DEEPSEEK | {"hidden": 6144, "logits": BF16}, "no kernel"),
        ("flashinfer-router-gemm", DEEPSEEK | {"bias": BF16}, "bias"),
        ("flashinfer-topk", DEEPSEEK | {"groups": 16}, "8 groups"),
        ("flashinfer-topk", DEEPSEEK | {"top_groups": 5}, "keeps up to 4"),
        ("flashinfer-topk", DEEPSEEK | {"groups": 1, "top_groups": 1}, "groups times top_groups"),
        ("flashinfer-topk", DEEPSEEK | {"renormalize": False}, "renormalised"),
        ("sglang-tiny-gemm", GPT_OSS, "bias"),
        ("sglang-tiny-gemm", DEEPSEEK | {"x": FP16}, "bf16 hidden states"),
        ("sglang-tiny-gemm", DEEPSEEK | {"hidden": 100}, "no kernel"),
        ("sglang-tiny-gemm", DEEPSEEK | {"extra_stride": 4}, "16 bytes"),
        ("sglang-gate", GPT_OSS | {"selection_bias": FP32}, "to the logits"),
        ("sglang-gate", GPT_OSS | {"groups": 8, "top_groups": 4}, "by their logits"),
        ("sglang-gate", DEEPSEEK | {"hash_table": torch.int32}, "hash table"),
        ("sglang-gate", DEEPSEEK | {"soft_cap": 30}, "softmax only"),
        ("sglang-gate", DEEPSEEK | {"sum_floor": 0.1, "has_given_ids": True}, "no sum_floor or given_ids"),
        ("sglang-inkling-gate", UNGROUPED | {"shared_experts": 4}, "power of two"),
        ("vllm-topk-softplus", UNGROUPED | {"scoring": "sqrtsoftplus", "experts": 96}, "no kernel for E 96"),
        ("vllm-muse-routing", UNGROUPED | {"top_k": 6}, "k 8"),
        ("vllm-topk-softmax", GPT_OSS | {"groups": 8, "top_groups": 3}, "no groups"),
        ("vllm-topk-softmax", GPT_OSS | {"expert_scale": FP32}, "expert_scale"),
        ("vllm-grouped-topk", DEEPSEEK | {"group_score": "max"}, "two best"),
        ("vllm-grouped-topk", DEEPSEEK | {"epsilon": 1e-6}, "epsilon"),
        ("vllm-grouped-topk", DEEPSEEK | {"groups": 64}, "32 groups"),
    ],
)
def test_a_limit_is_declined_by_name(peer, rule, words):
    assert words in reason(peer, **rule)


def test_an_unknown_name_lists_the_peers():
    with pytest.raises(ValueError, match="sglang-gate"):
        peers.load("sglang")


def test_an_absent_package_says_how_to_install_it():
    with pytest.raises(routerlab.Unavailable, match="pip install no-such-peer"):
        packages.import_kernels("no_such_peer.kernels", "no-such-peer", (9, 0))


def test_a_package_that_does_not_import_is_unavailable(tmp_path, monkeypatch):
    (tmp_path / "broken_peer.py").write_text("raise RuntimeError('built for another torch')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(packages, "require_gpu", lambda _: None)
    with pytest.raises(routerlab.Unavailable, match="RuntimeError: built for another torch"):
        packages.import_kernels("broken_peer", "broken-peer", (9, 0))


def test_vllm_is_found_without_being_imported(tmp_path, monkeypatch):
    (package := tmp_path / "vllm").mkdir()
    (package / "__init__.py").write_text("raise RuntimeError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("ROUTERLAB_VLLM_LIBRARY", raising=False)
    with pytest.raises(routerlab.Unavailable, match="has no _moe_C"):
        vllm_tiers.find_library()
    (library := package / "_moe_C.abi3.so").touch()
    assert vllm_tiers.find_library()[0] == library
    assert "vllm" not in sys.modules


def test_a_lone_vllm_library(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTERLAB_VLLM_LIBRARY", str(library := tmp_path / "moe.so"))
    monkeypatch.setenv("ROUTERLAB_VLLM_VERSION", "1.2.3")
    with pytest.raises(routerlab.Unavailable, match="not a file"):
        vllm_tiers.find_library()
    library.write_text("not a library")
    assert vllm_tiers.find_library() == (library, "1.2.3")
    monkeypatch.setattr(vllm_tiers, "require_gpu", lambda _: None)
    with pytest.raises(routerlab.Unavailable, match="does not load from"):
        peers.load("vllm-topk-softmax")


@pytest.mark.parametrize(
    "model",
    [
        "gpt-oss-20b",
        "deepseek-v2",
        "deepseek-v3",
        "deepseek-v4-flash-hash",
        "minimax-m2",
        "gemma-4-26b-a4b",
        "qwen3-30b+given-ids",
    ],
)
def test_torch_passes_on_every_kind_of_rule(model):
    results = routerlab.verify(peers.load("torch"), model=model, hidden=128, experts=32, tokens=32, batch_sizes=[1, 32])
    [tier] = results.tiers.values()
    # With no epsilon, the formula as model code writes it divides 0 by 0 once every sigmoid underflows.
    expected = ("fail", ["extremes"]) if model == "minimax-m2" else ("pass", [])
    assert (tier.verdict, tier.kinds) == expected, results


def test_a_peer_that_is_not_installed_is_skipped_unless_named(run, tmp_path):
    if importlib.util.find_spec("sglang"):
        pytest.skip("sglang is installed")
    small = ("--tokens", 32, "--batch-sizes", "1,32")
    assert run("router-verify", "--tiers", "peers", *small, "--json", tmp_path / "all.json").returncode == 0
    results = json.loads((tmp_path / "all.json").read_text())
    tiers = {tier["name"]: tier for tier in results["runs"][0]["tiers"]}
    assert tiers["torch"]["verdict"] == "pass"
    assert tiers["sglang-gate"]["verdict"] == "skipped"
    assert results["environment"]["versions"]["torch"] == torch.__version__
    named = run("router-verify", "--tiers", "sglang-gate", *small)
    assert named.returncode == 3
    assert "pip install sglang" in named.stdout + named.stderr
