"""routerlab/plugin.h and stage.h, for ctypes. A test compares every offset with the C compiler's."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p

INTERFACE_VERSION = 2
STAGE_INTERFACE_VERSION = 2
MAX_AXES = 4
DEFAULT = -1
BF16, FP16, FP32, INT32, INT64, BOOL, UINT8 = range(7)
WEIGHT, PARAMETER, INPUT, IN_OUT, OUTPUT = range(5)
FLOAT_TYPES = {None: DEFAULT, "bf16": BF16, "fp16": FP16, "fp32": FP32}
STAGES = {None: DEFAULT, "logits": 0, "gate": 1, "route": 2}
DEVICES = {"cpu": 0, "cuda": 1}
SCORINGS = ("softmax", "sigmoid", "sqrtsoftplus")
GROUP_SCORES = ("top2sum", "max")


class Matrix(Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("rows", c_int64), ("columns", c_int64), ("stride", c_int64))


class Router(Structure):
    _fields_ = (
        ("hidden", c_int32),
        ("experts", c_int32),
        ("top_k", c_int32),
        ("scoring", c_int32),
        ("renormalize", c_int32),
        ("groups", c_int32),
        ("top_groups", c_int32),
        ("group_score", c_int32),
        ("epsilon", c_double),
        ("scale", c_double),
        ("weight", Matrix),
        ("bias", Matrix),
        ("selection_bias", c_void_p),
        ("expert_scale", c_void_p),
        ("hash_table", c_void_p),
        ("vocabulary", c_int32),
    )


class Options(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("logit_scale", c_double),
        ("soft_cap", c_double),
        ("sum_floor", c_double),
        ("mixer_threshold", c_double),
        ("bias_on_logits", c_int32),
        ("group_best", c_int32),
        ("group_quota", c_int32),
        ("shared_experts", c_int32),
        ("zero_experts", c_int32),
        ("image_token_first", c_int32),
        ("image_token_last", c_int32),
        ("replica_columns", c_int32),
        ("image_bias", c_void_p),
        ("replicas", c_void_p),
        ("has_given_ids", c_int32),
    )


class ExtendedRouter(Structure):
    _fields_ = (("router", Router), ("options", Options))


class Batch(Structure):
    _fields_ = (
        ("tokens", c_int64),
        ("hidden", Matrix),
        ("logits", Matrix),
        ("ids", Matrix),
        ("weights", Matrix),
        ("token_ids", c_void_p),
        ("is_padding", c_void_p),
        ("workspace", c_void_p),
        ("stream", c_void_p),
        ("pdl", c_int32),
        ("verifying", c_int32),
        ("given_ids", c_void_p),
    )


class Gradients(Structure):
    _fields_ = tuple((f"of_{name}", Matrix) for name in ("logits", "weights", "input", "weight", "bias"))


# Messages are returned as addresses, since ctypes would leak a c_char_p.
Declines = CFUNCTYPE(c_void_p, c_void_p, POINTER(ExtendedRouter), POINTER(Batch))
Prepare = CFUNCTYPE(c_void_p, c_void_p, POINTER(ExtendedRouter), c_void_p, POINTER(c_void_p))
Release = CFUNCTYPE(None, c_void_p, c_void_p)
WarmUp = CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(ExtendedRouter), c_void_p)
Declare = CFUNCTYPE(c_void_p, c_void_p, POINTER(ExtendedRouter), c_void_p)
Launch = CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(ExtendedRouter), POINTER(Batch))
Differentiate = CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(ExtendedRouter), POINTER(Batch), POINTER(Gradients))


class Tier(Structure):
    _fields_ = (
        ("host_version", c_int32),
        ("has_gpu", c_int32),
        ("parameters", c_char_p),
        ("version", c_int32),
        ("stage", c_int32),
        ("device", c_int32),
        ("unavailable", c_void_p),
        ("versions", c_void_p),
        ("logits_dtype", c_int32),
        ("writes_logits", c_int32),
        ("logits_precision", c_int32),
        ("scores_precision", c_int32),
        ("weights_precision", c_int32),
        ("rounds_before_bias", c_int32),
        ("tanh_sigmoid", c_int32),
        ("defers_scale", c_int32),
        ("shared_slots", c_int32),
        ("shared_weight", c_double),
        ("takes_padding", c_int32),
        ("batch_invariant", c_int32),
        ("warm_up_sizes", c_void_p),
        ("warm_up_count", c_int32),
        ("context", c_void_p),
        ("declines", Declines),
        ("prepare", Prepare),
        ("release", Release),
        ("workspace_bytes", c_void_p),
        ("warm_up", WarmUp),
        ("launch", Launch),
        ("preconditions", c_void_p),
        ("epsilon", c_double),
        ("options", c_void_p),
        ("declare", Declare),
        ("has_halves", c_int32),
        ("warning", c_void_p),
        ("differentiate", Differentiate),
    )


class Tensor(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("role", c_int32),
        ("dtype", c_int32),
        ("axes", c_int32),
        ("shape", c_int64 * MAX_AXES),
        ("strides", c_int64 * MAX_AXES),
    )


class Setting(Structure):
    _fields_ = (("name", c_char_p), ("text", c_char_p), ("number", c_double), ("dtype", c_int32))


class Call(Structure):
    _fields_ = (
        ("step", c_char_p),
        ("tokens", c_int64),
        ("tensors", POINTER(Tensor)),
        ("settings", POINTER(Setting)),
        ("tensor_count", c_int32),
        ("setting_count", c_int32),
        ("workspace", c_void_p),
        ("stream", c_void_p),
        ("pdl", c_int32),
        ("verifying", c_int32),
        ("prepared", c_void_p),
    )


Step = CFUNCTYPE(c_void_p, c_void_p, POINTER(Call))
PrepareStep = CFUNCTYPE(c_void_p, c_void_p, POINTER(Call), POINTER(c_void_p))


class StageTier(Structure):
    _fields_ = (
        ("host_version", c_int32),
        ("has_gpu", c_int32),
        ("stage", c_char_p),
        ("parameters", c_char_p),
        ("arguments", c_char_p),
        ("version", c_int32),
        ("device", c_int32),
        ("unavailable", c_void_p),
        ("versions", c_void_p),
        ("steps", c_void_p),
        ("preconditions", c_void_p),
        ("batch_invariant", c_int32),
        ("warm_up_count", c_int32),
        ("warm_up_sizes", c_void_p),
        ("context", c_void_p),
        ("declines", Step),
        ("workspace_bytes", c_void_p),
        ("launch", Step),
        ("prepare", PrepareStep),
        ("release", Release),
        ("declarations", c_void_p),
    )


Opener = CFUNCTYPE(c_void_p, c_char_p, c_char_p, c_void_p)
