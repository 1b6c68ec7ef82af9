"""routerlab.replace_routers, on small random models. ROUTERLAB_TEST_ALL=1 takes every type."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import routerlab
import tiny_models
from routerlab.drop_in import stand_in
from routerlab.record import families

# Between them, these return each kind of result, and hold each kind of tensor.
SAMPLE = [
    "dbrx",
    "deepseek_v4",
    "gemma4_text",
    "inkling_text",
    "jetmoe",
    "llama4_text",
    "minimax_m2",
    "switch_transformers",
]
IDS = torch.randint(200, (2, 9), generator=torch.Generator().manual_seed(0))


def load(model_type, folder, dtype=torch.float32, **settings):
    return tiny_models.load_whole(tiny_models.save_model(model_type, folder, **settings), dtype=dtype)


def forward(model, ids=IDS):
    reader = model.get_submodule(families.TEXT_READER.get(model.config.model_type, ""))
    return reader(input_ids=ids, use_cache=False)[0]


def step(model, run=forward):
    """The outputs, and the gradient of each parameter that has one."""
    model.zero_grad()
    outputs = run(model)
    (outputs * torch.linspace(-1, 1, outputs.shape[-1], device=outputs.device)).sum().backward()
    return {"outputs": outputs.detach()} | {
        name: one.grad for name, one in model.named_parameters() if one.grad is not None
    }


def assert_agree(ours, stock, tolerance=1e-3):
    assert ours.keys() == stock.keys()
    for name, right in stock.items():
        assert (ours[name] - right).norm() <= tolerance * right.norm() + 1e-6, name


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    return load("granitemoe", tmp_path_factory.mktemp("granite"))


@pytest.mark.parametrize("model_type", tiny_models.TYPES if tiny_models.TEST_ALL else SAMPLE)
def test_outputs_and_gradients_are_the_stock_routers(model_type, tmp_path, monkeypatch):
    model = load(model_type, tmp_path)
    stock, state = step(model), torch.random.get_rng_state()
    names = routerlab.replace_routers(model)
    assert len(names) >= 2 and torch.equal(state, torch.random.get_rng_state())

    calls = []
    monkeypatch.setattr(stand_in, "route", lambda *given, **rule: calls.append(1) or routerlab.route(*given, **rule))
    assert_agree(step(model), stock)
    assert len(calls) >= 2
    with torch.no_grad():
        assert forward(copy.deepcopy(model).bfloat16()).isfinite().all()
        routerlab.restore_routers(model)
        calls.clear()
        assert torch.equal(forward(model), stock["outputs"]) and not calls


def test_the_model_keeps_its_state_and_its_router_logits_and_a_copy_has_its_own_weights(tmp_path):
    original = load("mixtral", tmp_path)
    model = copy.deepcopy(original)
    stock = model(IDS, labels=IDS, output_router_logits=True)
    assert routerlab.replace_routers(model) == routerlab.replace_routers(model)
    assert model.state_dict().keys() == original.state_dict().keys()
    assert torch.allclose(model(IDS, labels=IDS, output_router_logits=True).loss, stock.loss)
    assert torch.equal(*(one.generate(IDS[:1], max_new_tokens=4, do_sample=False) for one in (model, original)))

    other = copy.deepcopy(model)
    other.model.layers[0].mlp.gate.weight.data.neg_()
    assert not torch.allclose(forward(other), forward(model))
    routerlab.restore_routers(model)
    assert not any("forward" in vars(module) for module in model.modules())


def test_a_token_has_the_same_bits_alone_and_logits_can_be_rounded(granite):
    model = copy.deepcopy(granite).bfloat16()
    router = model.get_submodule(routerlab.replace_routers(model, logits_dtype=torch.bfloat16)[0])
    states = torch.randn(33, tiny_models.HIDDEN, generator=torch.Generator().manual_seed(0)).bfloat16()
    for together, alone in zip(router(states), router(states[7:8]), strict=True):
        assert torch.equal(together[7:8], alone)
        assert together.shape[1] == tiny_models.TOP_K or torch.equal(together, together.bfloat16().to(together.dtype))


def test_what_it_cannot_stand_in_for_is_refused_and_nothing_changes(granite, tmp_path):
    model = copy.deepcopy(granite)
    model.model.layers[2].block_sparse_moe.router.top_k = 3
    with pytest.raises(routerlab.BadInput, match=r"layers\.2.*other results than the rule"):
        routerlab.replace_routers(model)
    assert not any("forward" in vars(module) for module in model.modules())
    with pytest.raises(routerlab.BadInput, match="takes a transformers model"):
        routerlab.replace_routers(torch.nn.Linear(2, 2))
    model.config = transformers.LlamaConfig()
    with pytest.raises(routerlab.BadInput, match="knows no router of a 'llama' model"):
        routerlab.replace_routers(model)

    noisy = load("phimoe", tmp_path)
    routerlab.replace_routers(noisy)
    with pytest.raises(routerlab.BadInput, match="draws random numbers in training"):
        forward(noisy.train())


def test_it_traces_without_a_break(granite):
    model = copy.deepcopy(granite)
    router = model.get_submodule(routerlab.replace_routers(model)[0])
    states = torch.randn(5, tiny_models.HIDDEN)
    traced = torch.compile(router, backend="eager", fullgraph=True)
    assert all(map(torch.equal, traced(states), router(states)))


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    """Ours and the stock model, with experts that never wait for the GPU."""
    stock = load("granitemoe", tmp_path_factory.mktemp("short"), num_hidden_layers=2).cuda()
    stock.set_experts_implementation("batched_mm")
    stock.set_attn_implementation("eager")
    ours = copy.deepcopy(stock)
    routerlab.replace_routers(ours)
    return ours, stock, IDS.cuda()


@pytest.mark.gpu
def test_it_trains_under_torch_compile(on_gpu):
    ours, stock, ids = on_gpu
    compiled = torch.compile(lambda model: model(input_ids=ids, use_cache=False).logits, fullgraph=True)
    assert_agree(step(ours, compiled), step(stock, lambda model: forward(model, ids)))


@pytest.mark.gpu
def test_it_generates_under_torch_compile(on_gpu):
    ours, stock, ids = on_gpu
    generator = copy.deepcopy(ours)
    generator.forward = torch.compile(generator.forward, dynamic=True)
    assert torch.equal(*(one.generate(ids[:1], max_new_tokens=4, do_sample=False) for one in (generator, stock)))


@pytest.mark.gpu
def test_it_generates_and_trains_in_a_cuda_graph(on_gpu):
    ours, stock, ids = on_gpu
    fed, length = ids.clone(), ids.shape[1]
    mask = torch.full((length, length), -torch.inf, device="cuda").triu(1).expand(len(ids), 1, -1, -1)

    def run(model):
        return model(input_ids=fed, attention_mask=mask, use_cache=False).logits

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step(ours, run)
        torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step(ours, run)

    fed.copy_(ids.flip(1))
    graph.replay()
    assert_agree(replayed, step(stock, run))
    for place in range(4, length):
        graph.replay()
        fed[:, place] = replayed["outputs"][:, place - 1].argmax(-1)
    prompt = fed[:, :4]
    assert torch.equal(fed, stock.generate(prompt, attention_mask=torch.ones_like(prompt), max_length=length))
