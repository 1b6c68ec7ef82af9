"""routerlab/prologue.h and the headers that it includes, for ctypes."""

import functools
from ctypes import CDLL, CFUNCTYPE, Structure, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p

from ._paths import built_file
from .worker.abi import Matrix

Allocate = CFUNCTYPE(c_void_p, c_size_t, c_void_p)


class RouteCall(Structure):
    _fields_ = (
        ("hidden", Matrix),
        ("logits", Matrix),
        ("ids", Matrix),
        ("weights", Matrix),
        ("token_ids", c_void_p),
        ("is_padding", c_void_p),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("pdl", c_int32),
    )


class Table(Structure):
    _fields_ = (("data", c_void_p), ("length", c_int64))


class AlignCall(Structure):
    _fields_ = (
        ("ids", Matrix),
        ("experts", c_int32),
        ("block_size", c_int32),
        ("expert_map", c_void_p),
        ("sorted_token_ids", Table),
        ("expert_ids", Table),
        ("block_pid_map", Table),
        ("token_offs_pad", c_void_p),
        ("num_tokens_post_pad", c_void_p),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("pdl", c_int32),
    )


class Norm(Structure):
    _fields_ = (
        ("gain", Matrix),
        ("residual", Matrix),
        ("epsilon", c_double),
        ("gain_offset", c_double),
        ("scale", c_double),
    )


class PrologueCall(Structure):
    _fields_ = (
        ("norm", c_void_p),
        ("router", c_void_p),
        ("options", c_void_p),
        ("align", c_void_p),
        ("route", RouteCall),
        ("given_ids", c_void_p),
        ("allocate", Allocate),
        ("context", c_void_p),
    )


@functools.cache
def library() -> CDLL:
    loaded = CDLL(str(built_file("lib/routerlab/librouterlab_route.so")))
    for function in (loaded.rl_prologue, loaded.rl_prologue_on_cpu):
        function.argtypes, function.restype = (c_void_p,), c_char_p
    return loaded
