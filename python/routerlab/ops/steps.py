"""What each operator takes and returns, and the checks of its tensors that the C library cannot make."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, get_args, get_type_hints

import torch
from torch import Tensor

from ..errors import BadInput

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
INTEGERS = (torch.int32, torch.int64)
TABLES = ("sorted_token_ids", "expert_ids", "num_tokens_post_pad", "token_offs_pad", "block_pid_map")
Shapes = dict[str, tuple[tuple[int, ...], torch.dtype]]


class GateKeywords(TypedDict, total=False):
    """docs/routing.md gives the meaning of each."""

    scoring: str
    renormalize: bool
    epsilon: float
    scale: float
    groups: int
    top_groups: int
    group_score: str
    logit_scale: float
    soft_cap: float
    sum_floor: float
    mixer_threshold: float
    bias_on_logits: bool
    group_best: int
    group_quota: int
    shared_experts: int
    zero_experts: int
    image_token_first: int
    image_token_last: int
    selection_bias: Tensor | None
    expert_scale: Tensor | None
    hash_table: Tensor | None
    image_bias: Tensor | None
    replicas: Tensor | None
    token_ids: Tensor | None
    is_padding: Tensor | None
    given_ids: Tensor | None
    weights_dtype: torch.dtype | None
    ids_dtype: torch.dtype | None
    pdl: bool


class RouteKeywords(GateKeywords, total=False):
    bias: Tensor | None
    return_logits: bool
    logits_dtype: torch.dtype | None


class PrologueKeywords(RouteKeywords, total=False):
    gain: Tensor | None
    residual: Tensor | None
    norm_epsilon: float
    gain_offset: float
    norm_scale: float
    block_size: int
    experts: int  # of the tables, if replicas make them more than the router's
    expert_map: Tensor | None
    ogs: bool


TYPES: dict[str, Any] = dict.fromkeys(("x", "weight", "logits", "ids"), Tensor) | {"top_k": int}
TYPES |= get_type_hints(PrologueKeywords)
# Any other default is zero, False or None.
DEFAULTS: dict[str, Any] = {name: None if kind is Tensor or get_args(kind) else kind() for name, kind in TYPES.items()}
DEFAULTS |= {"scoring": "softmax", "renormalize": True, "scale": 1.0, "groups": 1, "top_groups": 1}
DEFAULTS |= {"group_score": "top2sum", "logit_scale": 1.0, "image_token_last": -1}
DEFAULTS |= {"norm_epsilon": 1e-6, "norm_scale": 1.0}


class Step(NamedTuple):
    name: str
    arguments: tuple[str, ...]
    results: tuple[str, ...]  # that it can have
    written: tuple[str, ...] = ()  # in place, if there is a gain

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """With the defaults, also of the arguments that only other steps have."""
        for name in given:
            if name not in self.arguments:
                raise TypeError(f"routerlab.{self.name}() got an unexpected keyword argument '{name}'")
        return {**DEFAULTS, **given}

    def returned(self, given: Mapping[str, Any]) -> list[str]:
        tables = 0 if not given.get("block_size") else 5 if given.get("ogs") else 3
        hides_logits = self.name != "logits" and not given.get("return_logits")
        left_out = TABLES[tables:] + ("logits",) * hides_logits
        return [name for name in self.results if name not in left_out]


_ROUTED = ("logits", "weights", "ids")
LOGITS = Step("logits", ("x", "weight", "bias", "logits_dtype", "pdl"), ("logits",))
GATE = Step("gate", ("logits", "top_k", *GateKeywords.__annotations__), ("weights", "ids"))
ROUTE = Step("route", ("x", "weight", "top_k", *RouteKeywords.__annotations__), _ROUTED)
ALIGN = Step("align", ("ids", "experts", "block_size", "expert_map", "ogs", "pdl"), TABLES)
NORM = Step(
    "norm", ("x", "gain", "residual", "norm_epsilon", "gain_offset", "norm_scale", "pdl"), (), ("x", "residual")
)
PROLOGUE = Step("prologue", ("x", "weight", "top_k", *PrologueKeywords.__annotations__), _ROUTED + TABLES, NORM.written)


def checked_results(step: Step, given: Mapping[str, Any]) -> Shapes:
    """The shape and type of each result that the kernels write. Sizes may be symbolic."""
    first_name = step.arguments[0]
    first = given[first_name]
    for name in step.arguments:
        tensor = given[name]
        if TYPES[name] is Tensor or (TYPES[name] == Tensor | None and tensor is not None):
            if not isinstance(tensor, Tensor):
                raise BadInput(f"{name} is of type {type(tensor).__name__}: it must be a torch tensor")
            if tensor.device != first.device:
                raise BadInput(
                    f"{name} is on {tensor.device} and {first_name} is on {first.device}: move them to one device"
                )
    if first.dim() < 1 or first.shape[-1] == 0:
        raise BadInput(f"{first_name} is {list(first.shape)}: it needs a last axis, with at least one element")
    _require(given, first_name, first.shape, INTEGERS if step is ALIGN else FLOATS)
    _require(given, "gain", first.shape[-1:], FLOATS)
    _require(given, "residual", first.shape, (first.dtype,))
    if given["gain"] is None and (step is NORM or given["residual"] is not None):
        raise BadInput("the norm needs a gain, and so does a residual")
    if step is NORM:
        return {}
    if step is ALIGN:
        return _checked_tables(given, given["experts"], first.numel())

    results: Shapes = {}
    tokens, experts = tuple(first.shape[:-1]), first.shape[-1]
    if step is not GATE:
        weight = given["weight"]
        if weight.dim() != 2:
            raise BadInput(
                f"x is {list(first.shape)} and weight is {list(weight.shape)}: they must be [..., H] and [E, H]"
            )
        experts = weight.shape[0]
        _require(given, "x", (*tokens, weight.shape[1]), FLOATS)
        _require(given, "weight", weight.shape, FLOATS)
        dtype = _chosen(given, "logits_dtype", FLOATS, torch.float32)
        # The gate reads rounded logits only from a buffer of their type.
        if step is LOGITS or given["return_logits"] or dtype != torch.float32:
            results["logits"] = ((*tokens, experts), dtype)
    for name in ("bias", "selection_bias", "expert_scale", "image_bias"):
        _require(given, name, (experts,), FLOATS)
    if step is not LOGITS:
        results |= _checked_routes(given, tokens, experts)
    if given["block_size"] or given["expert_map"] is not None or given["ogs"]:
        pairs = first.numel() // first.shape[-1] * given["top_k"]
        results |= _checked_tables(given, given["experts"] or experts, pairs)
    return results


def _checked_routes(given: Mapping[str, Any], tokens: tuple[int, ...], experts: int) -> Shapes:
    top_k, table, replicas = given["top_k"], given["hash_table"], given["replicas"]
    if not 1 <= top_k <= experts:
        raise BadInput(f"top_k is {top_k}: it must be from 1 to the number of experts, {experts}")
    vocabulary = table.shape[0] if table is not None and table.dim() > 0 else 0
    most_replicas = replicas.shape[1] if replicas is not None and replicas.dim() > 1 else 0
    _require(given, "hash_table", (vocabulary or 1, top_k), INTEGERS)
    _require(given, "replicas", (experts, most_replicas or 1), INTEGERS)
    _require(given, "given_ids", (*tokens, top_k), INTEGERS)
    _require(given, "token_ids", tokens, INTEGERS)
    _require(given, "is_padding", tokens, (torch.bool, torch.uint8))
    if replicas is not None and given["block_size"] and not given["experts"]:
        raise BadInput("with replicas, the tables list physical experts: give their number as `experts`")
    return {
        "weights": ((*tokens, top_k), _chosen(given, "weights_dtype", FLOATS, torch.float32)),
        "ids": ((*tokens, top_k), _chosen(given, "ids_dtype", INTEGERS, torch.int32)),
    }


def _checked_tables(given: Mapping[str, Any], experts: int, pairs: int) -> Shapes:
    block = given["block_size"]
    for name, value in (("block_size", block), ("experts", experts)):
        if not 1 <= value <= 1024:
            raise BadInput(f"{name} is {value}: it must be from 1 to 1024")
    _require(given, "expert_map", (experts,), INTEGERS)
    places = pairs + torch.sym_min(pairs, experts) * (block - 1)
    blocks = (places + block - 1) // block
    lengths = (places, blocks, 1, experts + 1, blocks)[: 5 if given["ogs"] else 3]
    return {name: ((length,), torch.int32) for name, length in zip(TABLES, lengths, strict=False)}


def _require(given: Mapping[str, Any], name: str, shape: Sequence[int], dtypes: Sequence[torch.dtype]) -> None:
    if (tensor := given[name]) is None:
        return
    if tuple(tensor.shape) != tuple(shape):
        raise BadInput(f"{name} is {list(tensor.shape)}: it must be {list(shape)}")
    if tensor.dtype not in dtypes:
        raise BadInput(f"{name} is {tensor.dtype}: it must be {either(dtypes)}")


def _chosen(given: Mapping[str, Any], name: str, dtypes: Sequence[torch.dtype], usual: torch.dtype) -> torch.dtype:
    dtype: torch.dtype = given[name] or usual
    if dtype not in dtypes:
        raise BadInput(f"{name} is {dtype}: it must be {either(dtypes)}")
    return dtype


def either(choices: Sequence[object]) -> str:
    return " or ".join(filter(None, (", ".join(map(str, choices[:-1])), str(choices[-1]))))
