"""The peers: what each declines, why one is unavailable, and torch's verdicts. The others run where they can."""

import functools
import importlib.util
import json
import sys

import pytest

torch = pytest.importorskip("torch")

import routerlab
from routerlab import peers
from routerlab.peers import flashinfer_tiers, packages, sglang_gemms, sglang_tiers, torch_tier, vllm_gemms, vllm_tiers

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
MINIMAX = UNGROUPED | {"hidden": 3072, "weight": FP32}
GROK = {"hidden": 6144, "experts": 8, "top_k": 2, "renormalize": False, "soft_cap": 30}
SGLANG = {"sglang-gate", "sglang-packed-gate"}
GATES = {
    "flashinfer-topk": flashinfer_tiers.topk_declines,
    "sglang-gate": sglang_tiers.gate_declines,
    "sglang-packed-gate": sglang_tiers.packed_gate_declines,
    "sglang-inkling-gate": sglang_tiers.inkling_gate_declines,
    "vllm-topk-softplus": vllm_tiers.topk_softplus_declines,
    "vllm-muse-routing": vllm_tiers.muse_routing_declines,
    "vllm-logit-bias-topk": vllm_tiers.logit_bias_topk_declines,
    "sglang-gemma4-gate": sglang_tiers.gemma4_gate_declines,
    "vllm-ogs-gate": vllm_tiers.ogs_gate_declines,
    "vllm-dsv4-topk": vllm_tiers.dsv4_topk_declines,
    "vllm-topk-softmax": functools.partial(vllm_tiers.topk_declines, scoring="softmax"),
    "vllm-topk-sigmoid": functools.partial(vllm_tiers.topk_declines, scoring="sigmoid"),
    "vllm-grouped-topk": vllm_tiers.grouped_topk_declines,
}
DECLINES = GATES | {
    "torch": torch_tier.declines,
    "torch-linear": torch_tier.declines,
    "flashinfer-tinygemm": flashinfer_tiers.tinygemm_declines,
    "flashinfer-router-gemm": flashinfer_tiers.router_gemm_declines,
    "sglang-tiny-gemm": functools.partial(sglang_gemms.tiny_gemm_declines, has_kernel=lambda e, h, _: h % 64 == 0),
    "torch-linear-fp32": torch_tier.linear_fp32_declines,
    "sglang-matvec": sglang_gemms.matvec_declines,
    "sglang-persistent": sglang_gemms.persistent_declines,
    "sglang-grok-router": sglang_gemms.grok_router_declines,
    "vllm-ll-bf16": vllm_gemms.ll_bf16_declines,
    "vllm-ll-fp32w": vllm_gemms.ll_fp32w_declines,
    "vllm-bf16x3": vllm_gemms.bf16x3_declines,
    "vllm-fp32-gemm": vllm_gemms.fp32_gemm_declines,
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
    assert set(DECLINES) | {"vllm", "sglang"} == set(peers.NAMES)
    takers = {peer for peer in DECLINES if reason(peer, **GPT_OSS) is None}
    gemms = {"torch", "torch-linear", "flashinfer-tinygemm", "sglang-persistent"}
    assert takers == gemms | {"vllm-topk-softmax", "vllm-ogs-gate"} | SGLANG
    gemms |= {"torch-linear-fp32", "flashinfer-router-gemm", "sglang-tiny-gemm", "vllm-ll-bf16"}
    assert {peer for peer in DECLINES if reason(peer, **DEEPSEEK) is None} - set(GATES) == gemms
    assert gates_for(DEEPSEEK) == {"flashinfer-topk", "vllm-grouped-topk"} | SGLANG


@pytest.mark.parametrize(
    ("rule", "takers"),
    [
        (MINIMAX, {"vllm-ll-fp32w", "vllm-bf16x3", "vllm-fp32-gemm", "sglang-matvec", "vllm-topk-sigmoid"}),
        (GROK, {"sglang-grok-router", "sglang-matvec"}),
        (GPT_OSS | {"expert_scale": FP32}, {"sglang-gemma4-gate"}),
        (UNGROUPED | {"scoring": "sqrtsoftplus", "top_k": 6}, {"vllm-dsv4-topk"}),
    ],
)
def test_a_special_kernel_takes_its_model(rule, takers):
    assert {peer: reason(peer, **rule) for peer in takers} == dict.fromkeys(takers)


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
        ("sglang-matvec", DEEPSEEK, "multiple of 2048"),
        ("sglang-persistent", MINIMAX, "one type"),
        ("sglang-grok-router", GROK | {"renormalize": True}, "does not renormalise"),
        ("sglang-grok-router", GROK | {"top_k": 3}, "k up to 2"),
        ("vllm-ll-bf16", DEEPSEEK | {"hidden": 100}, "multiple of 8"),
        ("vllm-ll-bf16", DEEPSEEK | {"extra_stride": 8}, "dense rows"),
        ("vllm-ll-fp32w", DEEPSEEK, "fp32 weights"),
        ("vllm-bf16x3", MINIMAX | {"x": FP32}, "bf16 hidden states"),
        ("vllm-fp32-gemm", MINIMAX | {"experts": 128}, "no kernel"),
        ("vllm-ogs-gate", GPT_OSS | {"top_k": 6}, "power of two"),
        ("vllm-dsv4-topk", UNGROUPED | {"scoring": "sqrtsoftplus"}, "k 6"),
        ("vllm-grouped-topk", DEEPSEEK | {"group_score": "max"}, "two best"),
        ("vllm-grouped-topk", DEEPSEEK | {"epsilon": 1e-6}, "epsilon"),
        ("vllm-grouped-topk", DEEPSEEK | {"groups": 64}, "32 groups"),
    ],
)
def test_a_limit_is_declined_by_name(peer, rule, words):
    assert words in reason(peer, **rule)


def test_an_unknown_name_lists_the_peers():
    with pytest.raises(ValueError, match="sglang-gate"):
        peers.load("sglang-gait")


def test_an_absent_package_says_how_to_install_it():
    with pytest.raises(routerlab.Unavailable, match="pip install no-such-peer"):
        packages.import_kernels("no_such_peer.kernels", "no-such-peer", (9, 0))


def test_a_package_that_does_not_import_is_unavailable(tmp_path, monkeypatch):
    (tmp_path / "broken_peer.py").write_text("raise RuntimeError('built for another torch')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(packages, "require_gpu", lambda _: None)
    with pytest.raises(routerlab.Unavailable, match="RuntimeError: built for another torch"):
        packages.import_kernels("broken_peer", "broken-peer", (9, 0))


def test_only_a_module_that_does_not_import_gets_a_stand_in(tmp_path, monkeypatch):
    (tmp_path / "sound_settings.py").write_text("FLAG = 'real'")
    (tmp_path / "broken_settings.py").write_text("import a_dependency_that_is_absent")
    monkeypatch.syspath_prepend(tmp_path)
    for module, expected in (("sound_settings", "real"), ("broken_settings", "ours")):
        packages.stand_in_if_broken(module, FLAG="ours")
        assert expected == sys.modules.pop(module).FLAG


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
