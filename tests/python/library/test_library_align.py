"""rl_align through ctypes: its tables on the CPU, and what it says of a bad call."""

import ctypes
import random
from ctypes import c_int32, c_int64, c_size_t, c_void_p

import pytest

from routerlab.worker import abi


class Table(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_int64))


class AlignCall(ctypes.Structure):
    _fields_ = (
        ("ids", abi.Matrix),
        ("experts", c_int32),
        ("block_size", c_int32),
        ("expert_map", c_void_p),
        *((name, Table) for name in ("sorted_token_ids", "expert_ids", "block_pid_map")),
        *((name, c_void_p) for name in ("token_offs_pad", "num_tokens_post_pad", "stream", "workspace")),
        ("workspace_bytes", c_size_t),
        ("pdl", c_int32),
    )


class Room(ctypes.Structure):
    _fields_ = (("places", c_int64), ("blocks", c_int64), ("workspace_bytes", c_size_t))


@pytest.fixture(scope="module")
def ask(build_folder):
    library = ctypes.CDLL(str(build_folder / "lib/routerlab/librouterlab_route.so"))

    def message(name, *structures):
        function = getattr(library, name)
        function.restype = ctypes.c_char_p
        return (function(*(one and ctypes.byref(one) for one in structures)) or b"").decode()

    return message


def integers(values):
    return (c_int32 * len(values))(*values)


@pytest.mark.parametrize("seed", range(20))
def test_the_tables_are_those_of_a_plain_sort(ask, seed):
    draw = random.Random(seed)
    tokens, top_k, experts, size = seed * 3, draw.randint(1, 4), draw.randint(1, 9), draw.choice([1, 3, 16])
    ids = integers([draw.randint(-1, experts) for _ in range(tokens * top_k)])
    call = AlignCall(abi.Matrix(ctypes.addressof(ids), abi.INT32, tokens, top_k, top_k), experts, size)
    assert ask("rl_align_sizes", call, room := Room()) == ""
    pairs, owners, work, starts, count = (
        integers([99] * length) for length in (room.places, room.blocks, room.blocks, experts + 1, 1)
    )
    call.sorted_token_ids, call.expert_ids, call.block_pid_map = (
        Table(ctypes.addressof(table), len(table)) for table in (pairs, owners, work)
    )
    call.token_offs_pad, call.num_tokens_post_pad = ctypes.addressof(starts), ctypes.addressof(count)
    assert ask("rl_align_on_cpu", call) == ""

    runs = [[pair for pair, chosen in enumerate(ids) if chosen == expert] for expert in range(experts)]
    runs = [run + [len(ids)] * (-len(run) % size) for run in runs]
    blocks = [(expert, block) for expert, run in enumerate(runs) for block in range(len(run) // size)]
    unused = [-1] * (room.blocks - len(blocks))
    assert list(pairs) == [pair for run in runs for pair in run] + [len(ids)] * (room.places - len(blocks) * size)
    assert list(owners) == [expert for expert, _ in blocks] + unused
    assert list(work) == [(block << 16) + expert for expert, block in blocks] + unused
    assert list(starts) == [sum(owner < expert for owner, _ in blocks) for expert in range(experts + 1)]
    assert count[0] == len(blocks) * size


def test_it_names_what_is_wrong(ask, has_gpu):
    memory = integers([0] * 64)
    at = ctypes.addressof(memory)

    def message(name="rl_align_on_cpu", **changes):
        return ask(
            name, AlignCall(**{"ids": abi.Matrix(at, abi.INT32, 3, 2, 2), "experts": 4, "block_size": 4} | changes)
        )

    assert message() == ""
    assert message(ids=abi.Matrix(None, abi.INT32, 0, 2, 2)) == ""
    assert ask("rl_align", None) == "the call is NULL"
    assert ask("rl_align_sizes", AlignCall(), None) == "room is NULL"
    assert message(ids=abi.Matrix(None, abi.INT32, 3, 2, 2)) == "ids is missing"
    assert message(ids=abi.Matrix(at, abi.INT64, 3, 2, 2)) == "ids must be int32"
    assert message(ids=abi.Matrix(at, abi.INT32, 3, 2, 4)) == "the row stride of ids is 4: it must be 2"
    assert "from 1 to 32" in message(ids=abi.Matrix(at, abi.INT32, 1, 33, 33))
    assert "1048576" in message(ids=abi.Matrix(at, abi.INT32, 2**20 + 1, 2, 2))
    assert message(block_size=0) == "block_size is 0: it must be from 1 to 1024"
    assert "experts is 1025" in message(experts=1025)
    assert "sorted_token_ids is 15: it must be from 16" in message(sorted_token_ids=Table(at, 15))
    assert "expert_ids is 3: it must be from 4" in message(expert_ids=Table(at, 3))
    long = abi.Matrix(at, abi.INT32, 2**15 + 1, 1, 1)
    assert "32768 blocks" in message(ids=long, block_size=1, block_pid_map=Table(at, 2**16))
    assert ("the workspace must have" if has_gpu else "CUDA") in message("rl_align", workspace=256, workspace_bytes=1)
