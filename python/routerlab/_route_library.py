"""routerlab/route.h, for ctypes."""

import functools
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, c_char_p, c_int32, c_size_t, c_void_p

from ._paths import built_file
from .worker.abi import Matrix, Options, Router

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


@functools.cache
def library() -> CDLL:
    loaded = CDLL(str(built_file("lib/routerlab/librouterlab_route.so")))
    arguments = (POINTER(Router), POINTER(Options), POINTER(RouteCall), c_void_p)
    loaded.rl_route_extended_on_cpu.argtypes = arguments
    loaded.rl_route_extended.argtypes = (*arguments, Allocate, c_void_p)
    loaded.rl_route_extended_on_cpu.restype = loaded.rl_route_extended.restype = c_char_p
    return loaded
