"""A CPU kernel of the gallery as a Python function, which also runs where routerlab cannot be imported."""

import ctypes
import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import torch

import routerlab

abi = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "python/routerlab/worker/abi.py")))
CODES = {torch.bfloat16: abi.BF16, torch.float16: abi.FP16, torch.float32: abi.FP32, torch.int32: abi.INT32}


def address(tensor):
    return None if tensor is None else tensor.data_ptr()


def matrix(tensor):
    if tensor is None:
        return abi.Matrix()
    rows = torch.atleast_2d(tensor)
    return abi.Matrix(address(rows), CODES[rows.dtype], *rows.shape, rows.stride(0))


@functools.cache
def described(library, kernel):
    tier = abi.Tier(host_version=abi.INTERFACE_VERSION, parameters=f"kernel={kernel}".encode())
    assert not ctypes.CDLL(library).rl_describe_tier(ctypes.byref(tier))
    return tier


def call(x, router, out, library, kernel, is_padding=None):
    tier, state = described(library, kernel), ctypes.c_void_p()
    plain = abi.Router(
        **{name: getattr(router, name) for name in ("hidden", "experts", "top_k", "renormalize", "groups")},
        **{name: getattr(router, name) for name in ("top_groups", "epsilon", "scale")},
        scoring=abi.SCORINGS.index(router.scoring),
        group_score=abi.GROUP_SCORES.index(router.group_score),
        weight=matrix(router.weight),
        bias=matrix(router.bias),
        selection_bias=address(router.selection_bias),
        expert_scale=address(router.expert_scale),
    )
    whole = abi.ExtendedRouter(plain)
    batch = abi.Batch(len(x), *map(matrix, (x, out.logits, out.ids, out.weights)), is_padding=address(is_padding))
    tier.prepare(tier.context, whole, None, state)
    error = tier.launch(tier.context, state, whole, batch)
    tier.release(tier.context, state)
    assert not error, ctypes.string_at(error)
    return out if tier.writes_logits else out[1:]


route = routerlab.tier(device="cpu", batch_invariant=True, max_tokens=129)(call)
in_bf16 = routerlab.tier(device="cpu", batch_invariant=True, max_tokens=129, logits_precision="bf16")(call)
