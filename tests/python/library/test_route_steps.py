"""The steps as operators of their own, the prologue, and the derivatives."""

import ctypes
import subprocess

import pytest

torch = pytest.importorskip("torch")

from test_route_op import CUDA, GROUPED, assert_same, drawn, problem, this_build  # noqa: F401
from test_route_options import CASES, EXPERTS, LISTS, TOKENS, TOP_K, WEIGHT, X, by_torch

import routerlab
from routerlab._route_library import AlignCall, Norm, PrologueCall, Table
from routerlab.ops import steps

RULES = {name: rule | options for name, (rule, options) in CASES.items()} | {
    "softmax": {},
    "softmax with epsilon": {"epsilon": 0.3, "scale": 2.0},
    "sigmoid in groups": GROUPED,
    "sigmoid unnormalised": {"scoring": "sigmoid", "renormalize": False},
    "sqrtsoftplus": {"scoring": "sqrtsoftplus", "epsilon": 1e-20},
    "repeated ids": {"given_ids": LISTS[:, [0, 1, 0, 0]], "expert_scale": drawn(EXPERTS).float()},
}


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


def on(device, rule):
    return {name: value.to(device) if torch.is_tensor(value) else value for name, value in rule.items()}


@pytest.mark.parametrize("name", ["softmax", "many"])
def test_the_logits_and_then_the_gate_have_the_bits_of_the_route(device, name):
    x, weight, bias, rule = X.to(device), WEIGHT.to(device), drawn(EXPERTS, device=device), on(device, RULES[name])
    for dtype in (torch.float32, torch.bfloat16):
        whole = routerlab.route(x, weight, TOP_K, bias=bias, return_logits=True, logits_dtype=dtype, **rule)
        logits = routerlab.logits(x, weight, bias, logits_dtype=dtype)
        assert_same((logits, *routerlab.gate(logits, TOP_K, **rule)), whole)


def test_ids_and_weights_come_in_the_types_that_are_asked_for(device):
    x, weight = problem(device)
    weights, ids = routerlab.route(x, weight, 4)
    chosen = routerlab.route(x, weight, 4, ids_dtype=torch.int64, weights_dtype=torch.bfloat16)
    assert_same(chosen, (weights.bfloat16(), ids.long()))


@pytest.mark.parametrize("tokens", [0, 1, 37, 1500])
def test_the_tables_list_each_experts_pairs_in_rising_order(device, tokens):
    ids = torch.randint(-1, 6, (tokens, 3), generator=torch.Generator().manual_seed(tokens))
    expert_map = torch.tensor([0, -1, 1, 2, -1, 3])
    tables = routerlab.align(ids.to(device), 6, 4, expert_map.to(device), ogs=True)
    pairs, owners, count, first_blocks, block_map = (table.tolist() for table in tables)
    local = torch.where(ids < 0, -1, expert_map[ids]).flatten()
    runs = [(local == expert).nonzero().flatten().tolist() for expert in range(6)]
    runs = [run + [3 * tokens] * (-len(run) % 4) for run in runs]
    blocks = [(block, expert) for expert, run in enumerate(runs) for block in range(len(run) // 4)]
    assert len(pairs) == (3 * tokens + 6 * 3 if tokens > 1 else 3 * tokens * 4)
    assert count == [4 * len(blocks)] == [4 * first_blocks[-1]]
    assert pairs == sum(runs, []) + [3 * tokens] * (len(pairs) - count[0])
    assert owners == [expert for _, expert in blocks] + [-1] * (len(owners) - len(blocks))
    assert block_map[: len(blocks)] == [(block << 16) + expert for block, expert in blocks]


@pytest.mark.parametrize("tokens", [0, 5, 300])
def test_the_prologue_has_the_bits_of_its_steps(device, tokens):
    x, weight = problem(device, tokens=tokens)
    residual, gain = x.flip(1) * 3, drawn(264, device=device)
    total = x.double() + residual.double()
    exact = total * (total.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * (1 + gain.double())
    rows, stream = x.clone(), residual.clone()
    routerlab.norm(rows, gain, stream, norm_epsilon=1e-5, gain_offset=1)
    assert_same([stream], [total.bfloat16()])
    torch.testing.assert_close(rows, exact.bfloat16())
    weights, ids = routerlab.route(rows, weight, 4, **GROUPED)
    norm = {"gain": gain, "residual": residual, "norm_epsilon": 1e-5, "gain_offset": 1}
    whole = routerlab.prologue(x, weight, 4, block_size=16, **norm, **GROUPED)
    assert_same((x, residual, *whole), (rows, stream, weights, ids, *routerlab.align(ids, 32, 16)))


def test_a_call_like_an_earlier_one_reads_its_own_tensors(device):
    x, weight = problem(device, tokens=8)
    table, token_ids = LISTS.to(device), torch.arange(8, device=device)
    for shift in range(3):
        rolled = weight.roll(shift, 0).T.contiguous().T
        logits, _, ids = routerlab.route(
            x, rolled, 4, hash_table=table, token_ids=token_ids + shift, return_logits=True
        )
        assert_same((logits.roll(-shift, 1), ids.long()), (routerlab.logits(x, weight), table[shift : shift + 8]))


def test_autograd_notices_that_the_norm_wrote_to_a_saved_tensor():
    x, factor = drawn(4, 64), drawn(64).requires_grad_()
    product = (x * factor).sum()
    routerlab.norm(x, drawn(64))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, w: routerlab.norm(x.T.contiguous().T, w[0]), "written in place"),
        (lambda x, w: routerlab.norm(x, w[0], x), "a buffer each"),
        (lambda x, w: routerlab.norm(x, w[0], x.float()), "residual is torch.float32: it must be torch.bfloat16"),
        (lambda x, w: routerlab.norm(x, w[0].requires_grad_()), "no derivative, and gain requires one"),
        (lambda x, w: routerlab.prologue(x, w, 2, residual=x + 1), "needs a gain"),
        (lambda x, w: routerlab.prologue(x, w, 2, ogs=True), "block_size is 0"),
        (lambda x, w: routerlab.align(x, 8, 16), "ids is torch.bfloat16"),
        (lambda x, w: routerlab.align(x.long(), 2000, 16), "experts is 2000"),
        (lambda x, w: routerlab.gate(x[0, 0], 1), "needs a last axis"),
        (lambda x, w: routerlab.route(x, w, 2, ids_dtype=torch.int16), "ids_dtype is torch.int16"),
        (lambda x, w: routerlab.route(x, None, 2), "weight is of type NoneType"),
    ],
)
def test_bad_arguments_of_the_steps_are_refused(call, cause):
    with pytest.raises(routerlab.BadInput, match=cause):
        call(*problem("cpu", tokens=4))


def test_a_keyword_of_another_step_is_refused():
    with pytest.raises(TypeError, match=r"gate\(\) got an unexpected keyword argument 'bias'"):
        routerlab.gate(drawn(4, 8), 2, bias=drawn(8))


def gradients(route, leaves, uses_logits=True):
    leaves = [leaf.clone().requires_grad_() for leaf in leaves]
    logits, weights, _ = route(*leaves)
    loss = (weights * drawn(*weights.shape, device=weights.device)).sum()
    return torch.autograd.grad(loss + logits.sin().sum() / 64 if uses_logits else loss, leaves)


@pytest.mark.parametrize("name", RULES)
def test_the_gradients_are_those_of_plain_torch_under_every_rule(device, name):
    rule = RULES[name]
    leaves = (X.float(), WEIGHT, drawn(EXPERTS).float(), rule.get("expert_scale", 1 + drawn(EXPERTS).float() / 4))

    def ours(x, weight, bias, expert_scale, return_logits=True):
        own = on(device, rule) | {"bias": bias, "expert_scale": expert_scale, "return_logits": return_logits}
        return (None, *routerlab.route(x, weight, TOP_K, **own))[-3:]

    def plain(x, weight, bias, expert_scale):
        return by_torch(rule | {"bias": bias, "expert_scale": expert_scale}, x, weight)

    moved = [leaf.to(device) for leaf in leaves]
    got = gradients(ours, moved)
    torch.testing.assert_close(got, gradients(plain, leaves), rtol=1e-4, atol=2e-5, check_device=False)
    assert_same(gradients(ours, moved), got)
    hidden = gradients(lambda *given: ours(*given, return_logits=False), moved, uses_logits=False)
    torch.testing.assert_close(hidden, gradients(plain, leaves, False), rtol=1e-4, atol=2e-5, check_device=False)


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid", "sqrtsoftplus"])
def test_gradients_stay_finite_for_extreme_logits_and_for_padding_that_is_not(scoring):
    x, is_padding = X.float() * 100, torch.arange(TOKENS) % 5 == 0
    x[is_padding] = torch.nan
    rule = {"scoring": scoring, "given_ids": LISTS, "return_logits": True}
    got = gradients(lambda x, w: routerlab.route(x, w, TOP_K, is_padding=is_padding, **rule), (x, WEIGHT), False)
    assert all(gradient.isfinite().all() for gradient in got)
    assert not got[0][is_padding].any() and got[1].any()


def test_the_two_halves_have_the_gradients_of_the_whole_also_when_compiled(device):
    rule = on(device, RULES["many"]) | {"ids_dtype": torch.int64}

    def halves(x, weight):
        logits = routerlab.logits(x, weight)
        return logits, *routerlab.gate(logits, TOP_K, **rule)

    def whole(x, weight):
        return routerlab.route(x, weight, TOP_K, return_logits=True, **rule)

    leaves = (X.float().to(device), WEIGHT.to(device))
    compiled = torch.compile(whole, backend="inductor" if device == "cuda" else "aot_eager", fullgraph=True)
    for other in (halves, compiled):
        torch.testing.assert_close(gradients(other, leaves), gradients(whole, leaves), rtol=1e-4, atol=2e-5)


def test_the_prologue_compiles_to_one_graph_for_every_batch_size(device):
    x, weight = problem(device, tokens=40)
    gain = drawn(264, device=device)

    def layer(x, residual):
        return *routerlab.prologue(x, weight, 4, gain=gain, residual=residual, block_size=8), x + residual

    compiled = torch.compile(
        layer, backend="inductor" if device == "cuda" else "aot_eager", fullgraph=True, dynamic=True
    )
    for tokens in (40, 3):
        with torch.compiler.set_stance("default" if tokens == 40 else "fail_on_recompile"):
            assert_same(compiled(x[:tokens] * 1, x[:tokens] * 2), layer(x[:tokens] * 1, x[:tokens] * 2))


@pytest.mark.parametrize("step", [steps.LOGITS, steps.GATE, steps.ROUTE, steps.ALIGN, steps.NORM, steps.PROLOGUE])
def test_each_is_a_well_formed_operator(device, step):
    x, weight = problem(device)
    given = {"x": x, "weight": weight, "logits": x, "ids": LISTS.to(device), "top_k": 4, "experts": 32, "block_size": 8}
    given = steps.DEFAULTS | given | {"gain": weight[0], "residual": x * 2, "ids_dtype": torch.int64}
    operator, arguments = getattr(torch.ops.routerlab, step.name).default, [given[name] for name in step.arguments]
    torch.library.opcheck(operator, tuple(arguments), test_utils=("test_schema", "test_faketensor"))


def test_ctypes_lays_out_the_structs_as_c_does(repository, tmp_path):
    structs = {"rl_table": Table, "rl_align_call": AlignCall, "rl_norm": Norm, "rl_prologue_call": PrologueCall}
    lines = ["#include <routerlab/prologue.h>"]
    for name, struct in structs.items():
        facts = {f"offsetof({name}, {member})": getattr(struct, member).offset for member, _ in struct._fields_}
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        lines += [f'_Static_assert({what} == {size}, "{what}");' for what, size in facts.items()]
    (tmp_path / "layout.c").write_text("\n".join(lines))
    folders = [f"-I{repository}/{folder}/include" for folder in ("library", "runtime")]
    subprocess.run(["cc", "-fsyntax-only", *folders, tmp_path / "layout.c"], check=True)


def test_a_mode_sees_the_operator_of_an_eager_call():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, weight = problem("cpu", tokens=4)
    traced = make_fx(lambda x: routerlab.route(x, weight, 4))(x)
    assert_same(traced(x.flip(0)), routerlab.route(x.flip(0), weight, 4))
