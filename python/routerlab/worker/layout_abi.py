"""routerlab/layout_plugin.h, for ctypes. A test compares every offset with the C compiler's."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int32, c_int64, c_void_p

from .abi import Matrix

INTERFACE_VERSION = 1
BOOL = 5
PLACEMENTS = ("contiguous", "round-robin")
TABLES = ("histogram", "offsets", "gather", "scatter", "gate_scales", "tokens_per_rank", "token_in_rank", "expert_map")
_NUMBERS = ("top_k", "experts", "ranks", "rank", "placement", "has_unrouted", "has_repeats", "pdl", "verifying")
_MATRICES = ("ids", "weights", *TABLES, "hidden", "packed", "packed_tokens", "expert_rows", "combined")


class Batch(Structure):
    _fields_ = (
        ("tokens", c_int64),
        *((name, c_int32) for name in _NUMBERS),
        ("workspace", c_void_p),
        ("stream", c_void_p),
        *((name, Matrix) for name in _MATRICES),
    )


Step = CFUNCTYPE(c_void_p, c_void_p, POINTER(Batch))


class Tier(Structure):
    _fields_ = (
        ("host_version", c_int32),
        ("has_gpu", c_int32),
        ("parameters", c_char_p),
        ("version", c_int32),
        ("device", c_int32),
        ("unavailable", c_void_p),
        ("versions", c_void_p),
        ("context", c_void_p),
        ("declines", Step),
        ("workspace_bytes", c_void_p),
        ("layout", Step),
        ("dispatch", c_void_p),
        ("combine", c_void_p),
    )


Opener = CFUNCTYPE(c_void_p, c_char_p, POINTER(Tier))
