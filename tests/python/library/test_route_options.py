"""The further options of the formula in routerlab.route, against the torch peer and from one device to the other."""

import pytest

torch = pytest.importorskip("torch")

import routerlab
from routerlab.peers import torch_tier

TOKENS, HIDDEN, EXPERTS, TOP_K = 48, 136, 32, 4


@pytest.fixture(autouse=True)
def this_build(monkeypatch, build_folder):
    monkeypatch.setenv("ROUTERLAB_ROOT", str(build_folder))


def drawn(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


X, WEIGHT = drawn(1, TOKENS, HIDDEN).bfloat16(), drawn(2, EXPERTS, HIDDEN) / 8
LISTS = drawn(3, TOKENS, EXPERTS).topk(TOP_K).indices
BIASED = {"scoring": "sigmoid", "selection_bias": drawn(4, EXPERTS) / 4}
IMAGES = {"image_bias": drawn(5, EXPERTS) / 4, "image_token_first": 7, "image_token_last": 20}
TOKEN_IDS = {"token_ids": torch.arange(TOKENS)}
REPLICAS = torch.stack((63 - torch.arange(EXPERTS), torch.full((EXPERTS,), -1)), 1)

# A rule, and the options that are added to it.
CASES = {
    "logit_scale": (BIASED, {"logit_scale": 0.3}),
    "soft_cap": ({"renormalize": False}, {"soft_cap": 2.0}),
    "bias_on_logits": (BIASED, {"bias_on_logits": True}),
    "group_best": (BIASED | {"groups": 4, "top_groups": 2}, {"group_best": 3}),
    "group_quota": ({"groups": 4, "top_groups": 4}, {"group_quota": 1}),
    "shared_experts": (BIASED, {"shared_experts": 2}),
    "sum_floor": ({}, {"sum_floor": 0.6}),
    "mixer_threshold": ({"renormalize": False}, {"mixer_threshold": 0.2}),
    "image_bias": (BIASED | TOKEN_IDS, IMAGES),
    "image_bias on a hash layer": ({"hash_table": LISTS} | TOKEN_IDS, IMAGES),
    "replicas": ({"expert_scale": drawn(6, EXPERTS)}, {"replicas": REPLICAS}),
    "given_ids": (BIASED, {"given_ids": LISTS}),
    "many": (
        BIASED | TOKEN_IDS | {"scoring": "softmax", "scale": 2.5, "is_padding": torch.arange(TOKENS) % 7 == 3},
        {"groups": 5, "top_groups": 3, "group_best": 3, "group_quota": 1, "shared_experts": 2, "replicas": REPLICAS}
        | {"logit_scale": 1.5, "soft_cap": 4.0, "bias_on_logits": True, "sum_floor": 0.3}
        | IMAGES,
    ),
}
OF_TOKENS = ("token_ids", "given_ids", "is_padding")


def by_torch(arguments, x=X, weight=WEIGHT):
    rule = {"scoring": "softmax", "renormalize": True, "epsilon": 0, "scale": 1, "groups": 1, "top_groups": 1}
    rule |= {"group_score": "top2sum"} | dict.fromkeys(("bias", "selection_bias", "expert_scale", "hash_table"))
    rule |= {name: value for name, value in arguments.items() if name not in OF_TOKENS}
    router = routerlab.Router(HIDDEN, EXPERTS, TOP_K, weight=weight, has_given_ids="given_ids" in arguments, **rule)
    return torch_tier.route()(x, router, **{name: arguments.get(name) for name in OF_TOKENS})


@pytest.mark.parametrize("name", CASES)
def test_it_follows_an_option_as_torch_does(name):
    rule, options = CASES[name]
    logits, weights, ids = routerlab.route(X, WEIGHT, TOP_K, **rule | options, return_logits=True)
    wanted = by_torch(rule | options)
    assert ids.tolist() == wanted[2].tolist()
    torch.testing.assert_close((logits, weights), wanted[:2], rtol=1e-5, atol=5e-6)
    without = routerlab.route(X, WEIGHT, TOP_K, **rule)
    assert not (torch.equal(weights, without[0]) and torch.equal(ids, without[1]))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_hopper_gives_the_bits_of_the_cpu_eagerly_and_in_a_graph(name):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the CPU gives the bits of Hopper")
    arguments = {"x": X, "weight": WEIGHT, "top_k": TOP_K} | CASES[name][0] | CASES[name][1]
    wanted = routerlab.route(**arguments)
    for tokens in (1, TOKENS, 3000):
        rows = torch.arange(tokens) % TOKENS
        batch = {key: value[rows] if key in ("x", *OF_TOKENS) else value for key, value in arguments.items()}
        batch = {key: value.cuda() if torch.is_tensor(value) else value for key, value in batch.items()}
        eager = routerlab.route(**batch)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = routerlab.route(**batch, pdl=True)
        graph.replay()
        for got, right in zip(eager + captured, wanted * 2, strict=True):
            assert torch.equal(got.cpu(), right[rows])


def test_the_options_pass_through_torch_compile():
    arguments = CASES["many"][0] | CASES["many"][1] | {"given_ids": LISTS}
    compiled = torch.compile(lambda x: routerlab.route(x, WEIGHT, TOP_K, **arguments), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(X), routerlab.route(X, WEIGHT, TOP_K, **arguments), rtol=0, atol=0)


def test_a_route_with_padding_can_be_replayed():
    rule = BIASED | {"is_padding": torch.arange(TOKENS) > 40}
    weights, ids = routerlab.route(X, WEIGHT, TOP_K, **rule)
    torch.testing.assert_close(routerlab.route(X, WEIGHT, TOP_K, **rule, given_ids=ids), (weights, ids), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"logit_scale": 0.0}, "logit_scale must be above 0"),
        ({"soft_cap": float("nan")}, "soft_cap must be"),
        ({"sum_floor": 0.1, "renormalize": False}, "needs renormalize"),
        ({"mixer_threshold": 0.02}, "without renormalize"),
        ({"bias_on_logits": True}, "needs a selection_bias"),
        ({"shared_experts": 4}, "shared_experts is 4: it must be from 0 to 3"),
        ({"shared_experts": 2, "groups": 4, "top_groups": 2}, "30 unshared experts"),
        ({"shared_experts": 1, "zero_experts": 1}, "keep one"),
        ({"group_best": 3}, "top_groups that is below groups"),
        ({"group_best": 9, "groups": 4, "top_groups": 2}, "group_best is 9"),
        ({"group_quota": 1, "groups": 4, "top_groups": 2}, "raise group_quota"),
        (BIASED | IMAGES, "needs token_ids"),
        (BIASED | TOKEN_IDS | {"image_bias": IMAGES["image_bias"]}, "give both"),
        ({"replicas": REPLICAS[:, 0]}, r"replicas is \[32\]"),
        ({"replicas": REPLICAS.flip(1)}, "expert 0 has no replica"),
        ({"given_ids": LISTS[:, :3]}, r"given_ids is \[48, 3\]"),
        ({"given_ids": LISTS + 2**32}, "a given id"),
        ({"given_ids": LISTS.to("meta")}, "is on meta"),
    ],
)
def test_bad_options_are_refused_with_their_cause(change, cause):
    with pytest.raises(routerlab.BadInput, match=cause):
        routerlab.route(X, WEIGHT, TOP_K, **change)
