"""What the emitted test must know of a kernel: from its declarations, its source, and one call."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import __all__ as public_names
from ..errors import BadInput, Unavailable
from ..router import Case, GateOut, Out, Router
from ..tier import Declaration, declaration_of
from ..worker import loading
from ..worker.messages import describe
from ..worker.signature import Signature, read_signature

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
EDGE_SIZES = (0, 1, 2, 3, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513, 2048, 4099)
USUAL_SIZE = 32
RULE = ("top_k", "scoring", "renormalize", "epsilon", "scale", "groups", "top_groups", "group_score")


@dataclass(frozen=True)
class Kernel:
    file: Path
    name: str
    source: str  # of the file, and of the modules that importing it brought in
    borrowed: frozenset[str]  # the names that those take from routerlab, and "routerlab" if they import it
    declared: Declaration
    signature: Signature
    router: Router
    input_dtype: torch.dtype
    logits_dtype: torch.dtype  # of `out.logits`
    sizes: list[int]
    usual_size: int
    left_out: dict[str, str]  # the probes that it does not take, with the reason
    returned: dict[str, Any]  # by one call, in order: "logits"; "weights" and "ids", or "packed". Any may be None
    routes: bool  # and does not stop at the logits
    returns_none: bool


def examine(
    target: str, parameters: str, spec: Mapping[str, Any], logits_dtype: str, probes: Sequence[Mapping[str, Any]]
) -> Kernel:
    """`spec` and `probes` are as in router-verify's JSON. Raises BadInput for what the test cannot cover."""
    if any("a weight of its own" in probe["detail"] for probe in probes):
        raise BadInput(f"{target} ignores the router that it is given, and the test makes up a weight")
    earlier_modules = set(sys.modules)
    function = loading.load(target, {})
    declared = declaration_of(function)
    signature = read_signature(function, declared.stage, parameters)
    if declared.device == "cuda" and not torch.cuda.is_available():
        raise Unavailable(f"{target} must be called once, and needs a GPU")
    device = torch.device(declared.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    router = _router_of(spec, device)
    offered = DTYPES[declared.logits_dtype or logits_dtype]
    is_gate = signature.stage == "gate"
    dtype, width = (offered, router.experts) if is_gate else (DTYPES[spec["input_dtype"]], router.hidden)

    def takes(size: int, stride: int = width) -> bool:
        return declared.refusal(size, lambda: Case(size, router, dtype, offered, stride)) is None

    left_out = {probe["name"]: reason for probe in probes if (reason := _why_left_out(probe))}
    edges = {*EDGE_SIZES, declared.min_tokens, min(declared.max_tokens or 0, EDGE_SIZES[-1])}
    sizes = [size for size in sorted(edges) if takes(size) and (size > 0 or "empty-batch" not in left_out)]
    if not any(sizes):
        raise BadInput(f"{target} declines every batch size that the test would try")
    usual_size = min(filter(None, sizes), key=lambda size: abs(size - USUAL_SIZE))
    if not takes(usual_size, width + 256 - width % 256):
        left_out["row-stride"] = "declined"

    x = torch.randn(usual_size, width, device=device).to(dtype)
    keywords: dict[str, Any] = dict.fromkeys(signature.takes) | signature.parameters
    if "out" in keywords:
        keywords["out"] = _buffers(signature.stage, x, router, declared.shared_slots, offered)
    if "token_ids" in keywords and router.hash_table is not None:
        keywords["token_ids"] = x.new_zeros(usual_size, dtype=torch.int32)
    try:
        with torch.no_grad():
            router.prepared = declared.prepare(router) if declared.prepare else None
            result = function(x, router, **keywords)
    except Exception as error:
        raise BadInput(f"{target} must run once, and at M = {usual_size} it failed:\n{describe(error)}") from error
    returned = _named(keywords.get("out") if result is None else result, declared.packed)
    routes = returned.get("ids", returned.get("packed")) is not None
    if routes:
        _require_plain_rule(spec)

    files = map(Path, loading.source_files(target, function, earlier_modules))
    sources = [file.read_bytes() for file in files if file.suffix == ".py" and file.is_file()]
    file, _, name = target.rpartition(":")
    return Kernel(
        file=Path(file),
        name=name,
        source=b"\n".join(sources).decode(errors="replace"),
        borrowed=frozenset(name for source in sources for name in _names_from_routerlab(source, target)),
        declared=declared,
        signature=signature,
        router=router,
        input_dtype=dtype,
        logits_dtype=offered,
        sizes=sizes,
        usual_size=usual_size,
        left_out=left_out,
        returned=returned,
        routes=routes,
        returns_none=result is None,
    )


def _router_of(spec: Mapping[str, Any], device: torch.device) -> Router:
    """Its tensors have their shapes and types, and hold zeros."""

    def zeros(present: object, dtype: torch.dtype, *shape: int) -> torch.Tensor | None:
        return torch.zeros(shape, dtype=dtype, device=device) if present else None

    experts, hidden, rule = spec["experts"], spec["hidden"], spec["rule"]
    return Router(
        hidden=hidden,
        experts=experts,
        weight=zeros(hidden, DTYPES[spec["weight_dtype"]], experts, hidden),
        bias=zeros(spec["has_bias"], DTYPES[spec["bias_dtype"]], experts),
        selection_bias=zeros(spec["has_selection_bias"], torch.float32, experts),
        expert_scale=zeros(spec["has_expert_scale"], torch.float32, experts),
        hash_table=zeros(spec["vocabulary"], torch.int32, spec["vocabulary"], rule["top_k"]),
        **rule,
    )


def _require_plain_rule(spec: Mapping[str, Any]) -> None:
    further = [name for name in spec["rule"] if name not in (*RULE, "zero_experts") and "image_token" not in name]
    tensors = {
        "vocabulary": "a hash table",
        "has_image_bias": "image_bias",
        "replicas": "replicas",
        "has_given_ids": "given_ids",
    }
    further += [name for key, name in tensors.items() if spec.get(key)]
    if spec["rule"]["scale"] < 0:
        further.append("a negative scale")
    if further:
        raise BadInput(
            f"the test's reference does not cover {', '.join(further)}: give a router without, such as --model "
            "deepseek-v3, or test this one with routerlab.verify"
        )


def _why_left_out(probe: Mapping[str, Any]) -> str | None:
    if probe["exemption"] != "none":
        return "waived" if probe["exemption"] == "waived" else "a precondition"
    return "declined" if probe["verdict"] == "unsupported" else None


def _buffers(stage: str | None, x: torch.Tensor, router: Router, shared_slots: int, dtype: torch.dtype) -> Any:
    logits = x.new_zeros(len(x), router.experts, dtype=dtype)
    weights = x.new_zeros(len(x), router.top_k + shared_slots, dtype=torch.float32)
    if stage == "logits":
        vars(logits)["logits"] = logits.detach()
        return logits
    return GateOut(weights, weights.int()) if stage == "gate" else Out(logits, weights, weights.int())


def _named(result: Any, packed: bool) -> dict[str, Any]:
    members = tuple(result) if isinstance(result, (tuple, list)) else (result,)
    forms = (
        [("packed",), ("logits", "packed")]
        if packed
        else [("logits",), ("weights", "ids"), ("logits", "weights", "ids")]
    )
    for names in forms:
        if len(names) == len(members) and any(isinstance(member, torch.Tensor) for member in members):
            return dict(zip(names, members, strict=True))
    raise BadInput("it returns neither logits, (weights, ids) nor (logits, weights, ids)")


def _names_from_routerlab(source: bytes, target: str) -> Iterator[str]:
    """Raises BadInput for one that does real work, which no stand-in can replace."""
    nodes = list(ast.walk(ast.parse(source))) if b"routerlab" in source else []
    imports = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    aliases = {alias.asname or alias.name for alias in imports if alias.name == "routerlab"}
    paths = [alias.name for alias in imports]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            paths += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in aliases:
            paths.append(f"routerlab.{node.attr}")
    for path in paths:
        package, _, name = path.partition(".")
        if package != "routerlab":
            continue
        if name and name not in public_names:
            raise BadInput(f"{target} uses {path}, so it cannot run without routerlab")
        yield from filter(None, (package, name))
