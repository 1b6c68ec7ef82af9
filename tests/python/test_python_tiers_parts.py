"""The parts of the Python worker that need no command."""

import functools
import os
import subprocess
import sys

import pytest

import routerlab
from routerlab.tier import declaration_of
from routerlab.worker.devices import place
from routerlab.worker.loading import load
from routerlab.worker.messages import TierError
from routerlab.worker.signature import read_signature
from tier_testing import REPOSITORY, TIERS


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def poisoner(torch):
    from routerlab.worker.poison import Poisoner

    poisoner = Poisoner()
    yield poisoner
    poisoner.close()


def test_importing_routerlab_does_not_import_torch():
    code = "import sys, routerlab; sys.exit('torch' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "python")}
    assert subprocess.run([sys.executable, "-c", code], env=environment, check=False).returncode == 0


def test_a_function_can_be_declared_twice_and_still_be_called():
    def add(x, router):
        return x + router

    narrow, wide = routerlab.tier(precision="bf16", scores_precision="fp32")(add), routerlab.tier(max_tokens=4)(add)
    assert narrow(1, 2) == wide(1, router=2) == 3
    assert (declaration_of(narrow).logits_precision, declaration_of(narrow).scores_precision) == ("bf16", "fp32")
    assert declaration_of(functools.partial(wide)).max_tokens == 4
    assert declaration_of(add).max_tokens is None


@pytest.mark.parametrize(
    "arguments",
    [{"stage": "all"}, {"device": "gpu"}, {"precision": "fp8"}, {"shared_slots": -1}, {"warm_up": 8}, {"declines": ""}],
)
def test_a_bad_declaration_names_its_argument(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        routerlab.tier(**arguments)


@pytest.mark.parametrize(
    ("wanted", "has_gpu", "torch_cuda", "device"),
    [
        (None, True, "13.2", "cuda"),
        (None, False, "12.8", "cpu"),
        ("cpu", True, "12.8", "cpu"),
        (None, True, None, "cpu"),
    ],
)
def test_where_a_tier_runs(wanted, has_gpu, torch_cuda, device):
    placement = place(wanted, has_gpu=has_gpu, torch_cuda=torch_cuda, worker_cuda=13000)
    assert placement.device == device
    assert (placement.warning is not None) == (torch_cuda is None)


def test_a_clash_of_cuda_versions_names_both_and_the_fix():
    with pytest.raises(routerlab.Unavailable, match=r"CUDA 13\.0.*CUDA 12\.8.*rebuild routerlab.*torch for CUDA 12"):
        place(None, has_gpu=True, torch_cuda="13.0", worker_cuda=12080)
    with pytest.raises(routerlab.Unavailable, match="without CUDA.*torch for CUDA 13"):
        place("cuda", has_gpu=True, torch_cuda=None, worker_cuda=13000)


def test_a_signature_tells_the_stage_and_takes_parameters():
    signature = read_signature(lambda logits, router, out, a, b, c, d: None, None, "a=1&b=0.5&c=true&d=nan")
    assert (signature.stage, signature.takes) == ("gate", ("out",))
    assert signature.parameters == {"a": 1, "b": 0.5, "c": True, "d": "nan"}


@pytest.mark.parametrize(
    ("query", "words"),
    [("", "missing"), ("a=1&b=2", "'b'"), ("a", "key=value"), ("a=1&a=2", "twice"), ("a=1&out=2", "routerlab passes")],
)
def test_bad_parameters_are_explained(query, words):
    with pytest.raises(TierError, match=words):
        read_signature(lambda x, router, a: None, None, query)


def test_compiled_functions_and_modules_keep_their_signature_and_declaration(torch):
    class Gate(torch.nn.Module):
        def forward(self, logits, router, is_padding):
            pass

    declare, compile_ = routerlab.tier(max_tokens=4), functools.partial(torch.compile, backend="eager")
    for function in (declare(compile_(Gate().forward)), compile_(declare(Gate().forward)), declare(compile_(Gate()))):
        signature = read_signature(function, None, "")
        assert (signature.stage, signature.takes, declaration_of(function).max_tokens) == ("gate", ("is_padding",), 4)


@pytest.mark.usefixtures("torch")
def test_a_wrong_name_is_explained():
    with pytest.raises(TierError, match="no file absent.py"):
        load("absent.py:route", {})
    with pytest.raises(TierError, match="no function 'rout'; it defines .*route_into"):
        load(f"{TIERS}/samples.py:rout", {})
    with pytest.raises(TierError, match="not a function"):
        load(f"{TIERS}/samples.py:torch", {})


def test_a_file_named_like_a_module_does_not_replace_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "functools.py").write_text("def route(x, router): return 5\n")
    route = load(f"{tmp_path}/functools.py:route", {})
    assert route(0, 0) == 5
    assert route is load(f"{tmp_path}/functools.py:route", {})
    assert sys.modules["functools"] is functools


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_new_tensors_are_poisoned(torch, poisoner, device):
    like = torch.ones(3, device=device)
    assert poisoner.call(True, torch.empty, 3, dtype=torch.bfloat16, device=device).isnan().all()
    assert poisoner.call(True, torch.empty_like, like).isnan().all()
    assert (poisoner.call(True, like.new_empty, 3, dtype=torch.int32) == 0x7F7F7F7F).all()
    assert (poisoner.call(True, torch.zeros_like, like) == 0).all()


def test_neither_poison_nor_another_state_causes_a_recompilation(torch, poisoner):
    from routerlab.worker import abi, tensors

    graphs = []
    compiled = torch.compile(
        lambda x, router: (x @ router.weight.T * router.scale).topk(router.top_k).values,
        backend=lambda graph, _inputs: graphs.append(graph) or graph,
        fullgraph=True,
    )
    weights = [torch.full((4, 8), float(state)) for state in range(4)]
    for state, weight in enumerate(weights):
        source = abi.Router(hidden=8, experts=4, top_k=2, scale=2)
        source.weight = abi.Matrix(weight.data_ptr(), abi.FP32, 4, 8, 8)
        router = tensors.router(abi.ExtendedRouter(source), weight.device)
        assert router.weight.data_ptr() == weight.data_ptr()
        assert (poisoner.call(state % 2 == 0, compiled, torch.ones(3, 8), router) == 16 * state).all()
    assert len(graphs) == 1
