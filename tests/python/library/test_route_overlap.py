"""routerlab.route gives the bits of a quiet serial call on any mix of threads, streams and graphs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")

import routerlab

pytestmark = pytest.mark.gpu

RULE = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scale": 2.5}
# At DeepSeek-V3's shape these reach fused, a split, a relay and whole tiles. The C++ tests reach every plan.
SIZES = [1, 16, 256, 2048, 8192]


class Caller:
    def __init__(self, tokens, weight, seed):
        generator = torch.Generator("cuda").manual_seed(seed)
        self.x = torch.randn(tokens, 7168, device="cuda", generator=generator).bfloat16()
        self.weight = weight
        self.quiet = self.route()
        torch.cuda.synchronize()

    def route(self):
        return routerlab.route(self.x, self.weight, 8, **RULE)

    def captured(self, calls, stream=None):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            results = [self.route() for _ in range(calls)]
        return graph, results

    def wrong(self, results):
        torch.cuda.synchronize()
        pairs = zip(zip(*results, strict=True), self.quiet, strict=True)
        weights, ids = ((torch.stack(outputs) != quiet).flatten(1).any(1) for outputs, quiet in pairs)
        return int((weights | ids).sum())


@pytest.fixture(params=[(m, torch.bfloat16) for m in SIZES] + [(16, torch.float32), (512, torch.float32)], ids=str)
def callers(request):
    tokens, dtype = request.param
    generator = torch.Generator("cuda").manual_seed(0)
    weights = (torch.randn(4, 256, 7168, device="cuda", generator=generator) / 85).to(dtype)
    return [Caller(tokens, weight, seed) for seed, weight in enumerate(weights)]


def test_a_graph_replays_beside_eager_calls_on_the_stream_that_captured_it(callers):
    capturing, replaying = torch.cuda.Stream(), torch.cuda.Stream()
    graph, replayed = callers[0].captured(200, capturing)
    eager = []
    for _ in range(10):
        with torch.cuda.stream(replaying):
            graph.replay()
        with torch.cuda.stream(capturing):
            eager += [callers[1].route() for _ in range(10)]
    assert (callers[0].wrong(replayed), callers[1].wrong(eager)) == (0, 0)


def test_plain_graphs_replay_on_two_streams(callers):
    graphs = [caller.captured(500) for caller in callers[:2]]
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    for _ in range(5):
        for (graph, _), stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
        assert [caller.wrong(results) for caller, (_, results) in zip(callers, graphs, strict=False)] == [0, 0]


def test_new_threads_share_the_default_stream(callers):
    with ThreadPoolExecutor(len(callers)) as pool:
        results = list(pool.map(lambda caller: [caller.route() for _ in range(1000)], callers))
    assert [caller.wrong(own) for caller, own in zip(callers, results, strict=True)] == [0] * len(callers)


def test_being_pre_empted_is_no_error():
    hog = (
        "import torch; a = torch.randn(8192, 8192, device='cuda'); print(flush=True)\nwhile True: (a @ a).sum().item()"
    )
    weight = (torch.randn(256, 7168, device="cuda") / 85).bfloat16()
    callers = [Caller(tokens, weight, tokens) for tokens in (16, 2048)]
    with subprocess.Popen([sys.executable, "-c", hog], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline() == b"\n"
            for caller in callers:
                graph, results = caller.captured(500)
                for _ in range(50):
                    graph.replay()
                assert caller.wrong(results) == 0
        finally:
            other.kill()


FULL_MEMORY = """
import routerlab, torch

x = torch.randn(8192, 7168, device="cuda").bfloat16()
weight = (torch.randn(256, 7168, device="cuda") / 85).bfloat16()
if WARM:  # The kernels are loaded, and a new stream finds no room for its mailbox.
    for tokens in SIZES:
        routerlab.route(x[:tokens], weight, 8)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.set_stream(torch.cuda.Stream())
torch.nn.functional.linear(x, weight)
# Live tensors keep some small segments in the cache, for the outputs.
blocks, size = [torch.empty(1 << 19, dtype=torch.uint8, device="cuda") for _ in range(256)], 1 << 34
pins = blocks[::4]
while size >= 1 << 20:
    try:
        blocks.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        size //= 2
assert torch.cuda.mem_get_info()[0] < 4 << 20
del blocks
torch.nn.functional.linear(x, weight)
full = [[output.cpu() for output in routerlab.route(x[:tokens], weight, 8)] for tokens in SIZES]
assert not WARM or torch.cuda.mem_get_info()[0] < 4 << 20
del pins
torch.cuda.empty_cache()
for tokens, outputs in zip(SIZES, full):
    quiet = routerlab.route(x[:tokens], weight, 8)
    assert all(torch.equal(one, other.cpu()) for one, other in zip(outputs, quiet)), tokens
"""


@pytest.mark.whole_gpu
@pytest.mark.parametrize("warm", [False, True])
def test_it_runs_while_the_cache_of_torch_holds_all_free_memory(repository, warm):
    subprocess.run(
        [sys.executable, "-c", f"SIZES, WARM = {SIZES}, {warm}{FULL_MEMORY}"], cwd=repository / "python", check=True
    )
