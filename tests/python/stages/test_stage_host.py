"""The host of Python tiers for stages other than the router, driven through stage.h's structs with no command."""

import collections
import ctypes
import dataclasses
import subprocess

import pytest

torch = pytest.importorskip("torch")

import routerlab
from routerlab.worker import abi
from routerlab.worker.messages import TierError
from stage_testing import opened
from tier_testing import compile_c

IDS = torch.tensor([[4, 0], [-1, 3], [0, 1]], dtype=torch.int32)
SETTINGS = {"experts": 5, "placement": "contiguous", "has_unrouted": True, "share": 0.5}


def layout(function, query="", verifying=1):
    """The results, by name, of one call."""
    tensors = {
        "ids": (abi.INPUT, IDS),
        "weights": (abi.INPUT, torch.ones(3, 2)),
        "histogram": (abi.OUTPUT, torch.full([5], 99, dtype=torch.int32)),
        "offsets": (abi.OUTPUT, torch.full([6], 99, dtype=torch.int32)),
        "gather": (abi.OUTPUT, torch.full([6], 99, dtype=torch.int32)),
        "scatter": (abi.OUTPUT, torch.full([6], 99, dtype=torch.int32)),
        "gate_scales": (abi.OUTPUT, torch.full([6], 99.0)),
        "token_in_rank": (abi.OUTPUT, torch.zeros(3, 2, dtype=torch.bool)),
    }
    with opened("layout", function, tensors, SETTINGS, query) as tier:
        return tier.declines() or tier.launch(verifying)


def in_place(function, second=True):
    """Of a stage whose results are all in-out, with rows that lie apart."""
    tensors = {"a": torch.ones(2, 4)[:, :3], "b": torch.full([2, 3], 2.0) if second else None}
    with opened("any", function, {name: (abi.IN_OUT, tensor) for name, tensor in tensors.items()}, {}) as tier:
        return {name: tensor.unique().item() for name, tensor in tier.launch().items()}


@pytest.mark.parametrize(
    "function",
    [
        lambda ids, weights, case: (ids, case.experts),
        lambda a, b, c, spare=None: (a, c.experts + bool(spare)),
        lambda a, b, c, /: (a, c.experts),
        lambda *arguments: (arguments[0], arguments[2].experts),
        lambda experts, ids: (ids, experts),
        lambda a, weights, *, case, **others: (a, case.experts + len(others)),
        lambda ids, spare=0, experts=1: (ids, experts + spare),
    ],
)
def test_arguments_are_bound_by_name_or_else_by_place(function):
    def tier(*arguments, **keywords):
        ids, experts = function(*arguments, **keywords)
        return {"histogram": ids[ids >= 0].bincount(minlength=experts)}

    tier.__wrapped__ = function
    assert layout(tier)["histogram"].tolist() == [2, 1, 0, 1, 1]


def test_the_case_has_typed_settings_and_shapes_and_parameters_stay_keywords():
    seen = []
    layout(lambda ids, case, fast, *, warps: seen.append((case, fast, warps)) or {}, "fast=true&warps=4")
    [(case, fast, warps)] = seen
    assert isinstance(case, routerlab.LayoutCase) and (case.tokens, fast, warps) == (3, True, 4)
    assert repr({name: getattr(case, name) for name in SETTINGS}) == repr(SETTINGS)
    assert (case.tensors["ids"].is_meta, case.tensors["ids"].shape) == (True, IDS.shape)


@pytest.mark.parametrize(
    ("function", "query", "words"),
    [
        (lambda x, router: x, "", r"\(ids, weights, case\).*too few"),
        (lambda ids: {}, "warps=4", "warps"),
        (lambda ids, case: {}, "case=4", "routerlab passes it"),
        (lambda ids, weights, case, warps: {}, "", r"\(ids, weights, case\).*'warps' is none of experts"),
        (lambda ids, *, warps: {}, "", "'warps' is none of"),
        (routerlab.tier(stage="gate")(lambda ids: {}), "", "--stage gate"),
        (routerlab.tier(warm_up=print)(lambda ids: {}), "", "give batch sizes"),
        (lambda ids: {"token_in_rank": torch.zeros(1)}, "", r"shape \[1\], not \[3, 2\]"),
        (lambda ids: {"hist": ids}, "", "none of histogram"),
        (lambda ids: {"histogram": [0] * 5}, "", "not as a torch tensor"),
        (lambda ids: {"histogram": torch.zeros(5, device="meta")}, "", "on meta"),
        (lambda ids: ids, "", "a tier of the layout returns a dict"),
        (lambda ids: None, "", "NoneType"),
    ],
)
def test_a_mistake_is_explained(function, query, words):
    with pytest.raises(TierError, match=words):
        layout(function, query)


def test_results_are_what_it_returns_or_else_what_it_could_write():
    def writes(ids, out):
        out["histogram"].fill_(7)

    def names_one(ids, offsets):
        offsets.fill_(7)

    assert len(layout(writes)) == 6 and layout(writes)["histogram"].tolist() == [7] * 5
    assert {name: table.tolist() for name, table in layout(names_one).items()} == {"offsets": [7] * 6}
    across = torch.tensor([[1, 0, 1], [1, 1, 0]], dtype=torch.uint8).T
    for kind in (
        collections.namedtuple("T", "gather token_in_rank"),
        dataclasses.make_dataclass("T", ["gather", "token_in_rank"]),
    ):
        [(name, table)] = layout(lambda ids, kind=kind: kind(None, across)).items()
        assert (name, table.tolist()) == ("token_in_rank", across.tolist())


def test_new_tensors_are_poisoned_and_read_only_while_verifying():
    def forgets(ids):
        return {"histogram": torch.empty(5, dtype=torch.int32)}

    assert layout(forgets)["histogram"].tolist() == [0x7F7F7F7F] * 5
    assert layout(forgets, verifying=0)["histogram"].tolist() == [99] * 5


def test_in_out_tensors_are_returned_in_order_or_left_in_place():
    def adds(a, b):
        a += b

    assert in_place(adds) == {"a": 3, "b": 2}
    assert in_place(lambda a, b: a * 5) == {"a": 5, "b": 2}
    assert in_place(lambda a, b: (b, a)) == {"a": 2, "b": 1}
    assert in_place(lambda a, b: {"b": b.double() * 2}) == {"a": 1, "b": 4}
    assert in_place(lambda a, b: (a + (b is None), a), second=False) == {"a": 2}
    with pytest.raises(TierError, match=r"3 values.*\(a, b\)"):
        in_place(lambda a, b: (a, b, a))


def test_declarations_reach_the_worker():
    declare = routerlab.tier(batch_invariant=True, warm_up=[1, 8], versions={"mine": 2}, preconditions="ties")
    with opened("any", declare(lambda a: None), {"a": (abi.IN_OUT, IDS)}, {}) as tier:
        told = tier.description
        assert (told.version, told.batch_invariant, told.warm_up_count, told.steps) == (2, 1, 2, None)
        assert b"mine=2" in ctypes.string_at(told.versions) and ctypes.string_at(told.preconditions) == b"ties="
    assert layout(routerlab.tier(max_tokens=2)(lambda ids: {})) == "it takes batches of at most 2"
    with_reason = routerlab.tier(declines=lambda case: case.tensors["ids"].stride(0) == 2 and "dense rows")
    assert layout(with_reason(lambda ids: {})) == "dense rows"


def test_torchs_layouts_give_the_tables_of_the_manual():
    tables = {name: table.tolist() for name, table in layout("torch-layout").items()}
    assert (tables["offsets"], tables["gather"]) == ([0, 2, 3, 3, 4, 5], [1, 4, 5, 3, 0, -1])
    assert layout("torch-sort") == "it takes no id of -1"


def test_python_lays_out_the_structs_as_c_does(tmp_path):
    structs = {"rl_tensor": abi.Tensor, "rl_setting": abi.Setting, "rl_call": abi.Call, "rl_stage_tier": abi.StageTier}
    constants = ("STAGE_INTERFACE_VERSION", "MAX_AXES", "BOOL", "UINT8")
    expected = {f"RL_{name}": getattr(abi, name) for name in constants}
    expected |= {f"RL_ROLE_{name}": getattr(abi, name) for name in ("WEIGHT", "PARAMETER", "INPUT", "IN_OUT", "OUTPUT")}
    for name, struct in structs.items():
        expected[f"sizeof({name})"] = ctypes.sizeof(struct)
        expected |= {f"offsetof({name}, {field})": getattr(struct, field).offset for field, _ in struct._fields_}
    prints = "".join(f'printf("%d\\n", (int){expression});' for expression in expected)
    source = tmp_path / "offsets.c"
    source.write_text(f"#include <routerlab/stage.h>\n#include <stdio.h>\nint main() {{{prints}}}\n")
    printed = subprocess.check_output([compile_c(source, tmp_path / "offsets")], text=True)
    assert dict(zip(expected, map(int, printed.split()), strict=True)) == expected
