"""routerlab.route, on the CPU and on a GPU."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import routerlab

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
GROUPED = {"scoring": "sigmoid", "groups": 4, "top_groups": 2, "scale": 2.5}


@pytest.fixture(autouse=True)
def this_build(monkeypatch, build_folder):
    monkeypatch.setenv("ROUTERLAB_ROOT", str(build_folder))


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


def drawn(*shape, dtype=torch.bfloat16, device="cpu", scale=1.0):
    generator = torch.Generator().manual_seed(sum(shape))
    return (scale * torch.randn(shape, generator=generator)).to(dtype).to(device)


def problem(device, tokens=40, hidden=264, experts=32, dtype=torch.bfloat16, weight_dtype=None):
    weight = drawn(experts, hidden, dtype=weight_dtype or dtype, device=device, scale=hidden**-0.5)
    return drawn(tokens, hidden, dtype=dtype, device=device), weight


def assert_same(got, wanted):
    assert len(got) == len(wanted)
    for ours, theirs in zip(got, wanted, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.cpu(), rtol=0, atol=0, equal_nan=True)


def test_importing_routerlab_does_not_import_torch(repository):
    program = "import sys, routerlab; assert 'torch' not in sys.modules; routerlab.route; sys.modules['torch']"
    subprocess.run([sys.executable, "-c", program], cwd=repository / "python", check=True)


@pytest.mark.parametrize(
    "types",
    [(torch.bfloat16,) * 2, (torch.float16,) * 2, (torch.bfloat16, torch.float32), (torch.float32, torch.bfloat16)],
)
def test_it_follows_the_formula(device, types):
    x, weight = problem(device, dtype=types[0], weight_dtype=types[1])
    bias = drawn(32, dtype=types[1], device=device)
    logits, weights, ids = routerlab.route(x, weight, 4, bias=bias, return_logits=True)
    exact = x.double() @ weight.double().T + bias.double()
    best = exact.topk(4)
    torch.testing.assert_close(logits, exact.float(), rtol=0, atol=3e-6)
    torch.testing.assert_close(weights, best.values.softmax(-1).float(), rtol=1e-5, atol=0)
    assert ids.dtype == torch.int32
    assert ids.tolist() == best.indices.tolist()


def test_it_follows_a_grouped_rule(device):
    x, weight = problem(device)
    selection_bias, expert_scale = drawn(32, device=device, scale=0.1), drawn(32, device=device).abs().float()
    weights, ids = routerlab.route(x, weight, 4, selection_bias=selection_bias, expert_scale=expert_scale, **GROUPED)
    scores = (x.double() @ weight.double().T).sigmoid()
    ranks = (scores + selection_bias).view(40, 4, 8)
    dropped = ranks.topk(2).values.sum(-1).topk(2, largest=False).indices
    wanted = ranks.scatter(1, dropped[..., None].expand(-1, -1, 8), -torch.inf).view(40, 32).topk(4).indices
    chosen = scores.gather(1, wanted)
    assert ids.tolist() == wanted.tolist()
    torch.testing.assert_close(weights, (chosen / chosen.sum(-1, keepdim=True) * 2.5 * expert_scale[wanted]).float())


def test_padding_and_unknown_token_ids_get_no_expert(device):
    x, weight = problem(device, tokens=4)
    table = torch.tensor([[3, 1], [7, 7], [31, 0]], device=device)
    token_ids = torch.tensor([2, 1, 2**32, 0], device=device)
    is_padding = torch.tensor([False, False, False, True], device=device)
    weights, ids = routerlab.route(x, weight, 2, hash_table=table, token_ids=token_ids, is_padding=is_padding)
    assert ids.tolist() == [[31, 0], [7, 7], [-1, -1], [-1, -1]]
    assert weights[1:].tolist() == [[0.5, 0.5], [0, 0], [0, 0]]


def test_a_token_keeps_its_bits_in_any_batch_and_layout(device):
    x, weight = problem(device, tokens=300)

    def route(x, weight=weight):
        return routerlab.route(x, weight, 4, return_logits=True)

    whole = route(x)
    for rows in (slice(0), slice(7, 8), slice(3, 20), slice(1, None, 2)):
        assert_same(route(x[rows]), [output[rows] for output in whole])
    assert_same(route(x[5]), [output[5] for output in whole])
    assert_same(route(x[5].expand(3, -1)), [output[5].expand(3, -1) for output in whole])
    assert_same(route(x.view(3, 100, -1).transpose(0, 1)), [o.view(3, 100, -1).transpose(0, 1) for o in whole])
    assert_same(route(x.T.contiguous().T, weight.T.contiguous().T), whole)
    assert_same(route(torch.nn.functional.pad(x, (1, 2))[:, 1:-2]), whole)


def test_rounded_logits_decide_whether_or_not_they_are_returned(device):
    x, weight = problem(device)
    logits, *routes = routerlab.route(x, weight, 4, return_logits=True, logits_dtype=torch.bfloat16)
    assert_same([logits], [routerlab.route(x, weight, 4, return_logits=True)[0].bfloat16()])
    assert_same(routerlab.route(x, weight, 4, logits_dtype=torch.bfloat16), routes)
    torch.testing.assert_close(routes[0], logits.float().topk(4).values.softmax(-1))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": drawn(4, 100)}, r"x is \[4, 100\]: it must be \[4, 264\]"),
        ({"x": drawn(4, 264, dtype=torch.float64)}, "x is torch.float64"),
        ({"weight": drawn(264)}, r"\[E, H\]"),
        ({"weight": drawn(1025, 264)}, "number of experts is 1025"),
        ({"top_k": 0}, "top_k is 0"),
        ({"weight": drawn(64, 264), "top_k": 33}, "top_k is 33: it must be from 1 to 32"),
        ({"bias": drawn(31)}, r"bias is \[31\]"),
        ({"scoring": "tanh"}, "softmax, sigmoid or sqrtsoftplus"),
        ({"groups": 5}, "divisor"),
        ({"groups": 2**32 + 1}, "divisor"),
        ({"groups": 16}, "raise top_groups"),
        ({"groups": 4, "top_groups": 5}, "top_groups is 5"),
        ({"groups": 32, "top_groups": 8}, "two experts in a group"),
        ({"scale": float("inf")}, "finite"),
        ({"epsilon": -1.0}, "negative"),
        ({"logits_dtype": torch.int32}, "logits_dtype"),
        ({"is_padding": torch.zeros(3, dtype=torch.bool)}, r"is_padding is \[3\]"),
        ({"hash_table": torch.zeros(5, 4, dtype=torch.int32)}, "needs token_ids"),
        ({"hash_table": torch.full((5, 4), 32), "token_ids": torch.zeros(4, dtype=torch.int32)}, "hash table is 32"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(change, cause):
    x, weight = problem("cpu", tokens=4)
    with pytest.raises(routerlab.BadInput, match=cause):
        routerlab.route(**{"x": x, "weight": weight, "top_k": 4} | change)


def test_a_derivative_is_refused_and_not_given_as_zero():
    x, weight = problem("cpu", tokens=4, dtype=torch.float32)
    with pytest.raises(routerlab.BadInput, match="no derivative"):
        torch.func.jvp(lambda x: routerlab.route(x, weight, 4)[0], (x,), (torch.ones_like(x),))


def test_one_compiled_graph_serves_every_batch_size(device):
    from torch._dynamo.testing import CompileCounterWithBackend

    x, weight = problem(device, tokens=300)

    def layer(x):
        return routerlab.route(x * 2, weight, 4, **GROUPED)

    backend = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    compiled = torch.compile(layer, backend=backend, fullgraph=True)
    for tokens in (300, 2, 17):
        batch = x[:tokens].clone()
        torch._dynamo.mark_dynamic(batch, 0)
        assert_same(compiled(batch), layer(batch))
    assert backend.frame_count == 1


@pytest.mark.gpu
@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
def test_a_hopper_gpu_and_the_cpu_give_the_same_bits(weight_dtype):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the CPU gives the bits of Hopper")
    x, weight = problem("cpu", tokens=2048, hidden=2880, experts=128, weight_dtype=weight_dtype)
    x[3] = torch.nan
    wanted = routerlab.route(x, weight, 4, return_logits=True)
    for tokens in (1, 16, 100, 2048):
        got = routerlab.route(x[:tokens].cuda(), weight.cuda(), 4, return_logits=True)
        assert_same(got, [output[:tokens] for output in wanted])


@pytest.mark.gpu
def test_graphs_are_captured_with_no_warm_up_and_outlive_a_larger_batch():
    x, weight = problem("cuda", tokens=8192, hidden=2880, experts=128)
    wanted = routerlab.route(x, weight, 4)
    stream = torch.cuda.Stream()
    captured = []
    for tokens in (1, 64, 8192):
        graph, batch = torch.cuda.CUDAGraph(), torch.zeros_like(x[:tokens])
        with torch.cuda.graph(graph, stream=stream):
            captured.append((graph, batch, routerlab.route(batch * 1, weight, 4, pdl=True)))
    for first in (0, 5):
        for graph, batch, outputs in captured:
            batch.copy_(x.roll(-first, 0)[: len(batch)])
            graph.replay()
            assert_same(outputs, [output.roll(-first, 0)[: len(batch)] for output in wanted])


@pytest.mark.gpu
def test_it_runs_in_the_graphs_of_torch_compile():
    x, weight = problem("cuda", tokens=64)
    compiled = torch.compile(lambda x: routerlab.route(x, weight, 4), mode="reduce-overhead", fullgraph=True)
    for batch in x.split(16):
        assert_same(compiled(batch), routerlab.route(batch, weight, 4))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [4, 9000])
def test_on_a_gpu_a_bad_row_of_the_hash_table_gives_no_expert(tokens):
    x, weight = problem("cuda", tokens=tokens)
    table = torch.tensor([[3, -1], [32, 7], [100_000, 0], [5, 5]], device="cuda")
    weights, ids = routerlab.route(x, weight, 2, hash_table=table, token_ids=torch.arange(tokens, device="cuda") % 4)
    assert ids.tolist() == [[-1, -1], [-1, -1], [-1, -1], [5, 5]] * (tokens // 4)
    assert weights.tolist() == [[0, 0], [0, 0], [0, 0], [0.5, 0.5]] * (tokens // 4)


@pytest.mark.parametrize(
    "name", ["x", "weight", "bias", "selection_bias", "expert_scale", "hash_table", "token_ids", "is_padding"]
)
def test_a_tensor_left_on_the_meta_device_is_refused(name, device):
    x, weight = problem(device, tokens=4)
    tensors = {"x": x, "weight": weight, "is_padding": torch.zeros(4, dtype=torch.bool, device=device)}
    tensors |= {key: drawn(32, device=device) for key in ("bias", "selection_bias", "expert_scale")}
    tensors |= {"hash_table": x.new_zeros(3, 2, dtype=torch.int32), "token_ids": x.new_zeros(4, dtype=torch.int32)}
    with pytest.raises(routerlab.BadInput, match="is on meta"):
        routerlab.route(**tensors | {name: tensors[name].to("meta")}, top_k=2)
    assert routerlab.route(**{key: tensor.to("meta") for key, tensor in tensors.items()}, top_k=2)[1].is_meta


@pytest.mark.gpu
def test_tensors_on_two_devices_are_refused():
    x, weight = problem("cpu")
    with pytest.raises(routerlab.BadInput, match="one device"):
        routerlab.route(x.cuda(), weight, 4)
