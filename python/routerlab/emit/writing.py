"""Fills in template.txt, and keeps only the lines that the kernel and its rule need."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from keyword import iskeyword
from pathlib import Path
from string import Template

import torch

from ..router import Router
from .kernel import DTYPES, RULE, Kernel

WIDTH = 120  # of a line
ROUNDING = {torch.bfloat16: "2**-8", torch.float16: "2**-11"}
# Those of router-verify that the test has its own form of.
PROBES = (
    "negative",
    "ties",
    "extremes",
    "strong-biases",
    "close-biases",
    "one-hot",
    "non-finite",
    "padding",
    "row-stride",
    "empty-batch",
)
# What the kernel's file may take from routerlab. Any other name serves only in annotations.
STAND_INS = {"tier": "tier", "Out": "Out", "GateOut": "GateOut", "Unavailable": "pytest.skip.Exception"}


def text_of_test(kernel: Kernel, test: Path) -> str:
    template = Path(__file__).with_name("template.txt").read_text()
    kept = "".join(_kept_lines(template, _conditions(kernel)))
    text = Template(kept).substitute(_values(kernel, test))
    return re.sub(r"\n{4,}", "\n\n\n", text).rstrip() + "\n"


def _kept_lines(template: str, conditions: Mapping[str, object]) -> Iterator[str]:
    """`#if A !B` ... `#else` ... `#end` round several lines, or the same words after one, as in `x = 1  #if A`."""

    def holds(words: str) -> bool:
        return all(bool(conditions[word.lstrip("!")]) != word.startswith("!") for word in words.split())

    blocks: list[bool] = []
    for line in template.splitlines():
        code, _, words = line.partition("#if ")
        if words and not code:
            blocks.append(holds(words))
        elif line == "#else":
            blocks[-1] = not blocks[-1]
        elif line == "#end":
            blocks.pop()
        elif all(blocks) and holds(words):
            yield code.rstrip() + "\n"


def _precisions(kernel: Kernel) -> tuple[torch.dtype, torch.dtype, torch.dtype]:
    """Of the logits, the scores and the weights: as declared, and never finer than the type that holds them."""
    declared, returned = kernel.declared, kernel.returned

    def dtype_of(name: str) -> torch.dtype:
        dtype = getattr(returned.get(name), "dtype", None)
        return dtype if dtype in ROUNDING else torch.float32

    def coarser(one: torch.dtype, other: torch.dtype) -> torch.dtype:
        return max(one, other, key=lambda dtype: torch.finfo(dtype).eps)

    stored = dtype_of("logits")
    logits, scores, weights = (
        DTYPES[name] if name else stored
        for name in (declared.logits_precision, declared.scores_precision, declared.weights_precision)
    )
    return coarser(logits, stored), scores, coarser(weights, torch.bfloat16 if declared.packed else dtype_of("weights"))


def _conditions(kernel: Kernel) -> dict[str, object]:
    declared, router, returned, takes = kernel.declared, kernel.router, kernel.returned, kernel.signature.takes
    gate, routes = kernel.signature.stage == "gate", kernel.routes
    weights, ids = returned.get("weights"), returned.get("ids")
    logits_precision, scores_precision, weights_precision = _precisions(kernel)
    takes_out = "out" in takes
    return {
        "gate": gate,
        "routes": routes,
        "logits": not gate and returned.get("logits") is not None,
        "needs-gpu": declared.device == "cuda",
        "stand-in": kernel.borrowed,
        "declares": "tier" in kernel.borrowed,
        "prepare": declared.prepare,
        "out": takes_out,
        "out-logits": takes_out and not gate,
        "out-routes": takes_out and kernel.signature.stage != "logits",
        "out-alias": takes_out and kernel.signature.stage == "logits" and ".logits" in kernel.source,
        "Out": "Out" in kernel.borrowed or (takes_out and not gate and kernel.signature.stage != "logits"),
        "GateOut": "GateOut" in kernel.borrowed or (takes_out and gate),
        "tuples": {"Out", "GateOut"} & kernel.borrowed or (takes_out and kernel.signature.stage != "logits"),
        "returns-none": kernel.returns_none,
        "packed": declared.packed,
        "map": ids is not None and ids.dtype == torch.bool,
        "dense": ids is not None
        and weights is not None
        and (ids.dtype == torch.bool or weights.shape != ids.shape)
        and weights.shape[1:] == (router.experts + declared.shared_slots,),
        "flat": ids is not None and weights is not None and 1 in (ids.dim(), weights.dim()),
        "unsigned": ids is not None
        and ids.dtype != torch.bool
        and not ids.dtype.is_signed
        and router.experts <= torch.iinfo(ids.dtype).max < 2**63,
        "padding": routes and ("is_padding" in takes or "valid_tokens" in takes),
        "mask": "is_padding" in takes,
        "count": "valid_tokens" in takes,
        "has-bounds": not gate or logits_precision in ROUNDING,
        "invariant": declared.batch_invariant,
        "shared": declared.shared_slots,
        "bias": router.bias is not None and not gate,
        "selection-bias": router.selection_bias is not None and routes,
        "expert-scale": router.expert_scale is not None and routes,
        "groups": router.top_groups < router.groups,
        "top2sum": router.group_score == "top2sum",
        "renormalize": router.renormalize,
        "scale": router.scale != 1 and not declared.defers_scale,
        "rounds-logits": logits_precision in ROUNDING,
        "rounds-twice": logits_precision in ROUNDING and declared.rounds_before_bias,
        "rounds-scores": scores_precision in ROUNDING,
        "rounds-weights": weights_precision in ROUNDING,
        "tanh": declared.tanh_sigmoid and router.scoring == "sigmoid",
        "left-out": set(PROBES) & set(kernel.left_out),
        **{scoring: router.scoring == scoring for scoring in ("softmax", "sigmoid", "sqrtsoftplus")},
        **{f"probe-{name}": name not in kernel.left_out for name in PROBES},
    }


def _values(kernel: Kernel, test: Path) -> dict[str, object]:
    declared, router, conditions = kernel.declared, kernel.router, _conditions(kernel)
    logits_precision, scores_precision, weights_precision = _precisions(kernel)
    keywords = {"out": "out", "is_padding": "is_padding", "valid_tokens": "count"}
    arguments = [
        f"{name}={keywords.get(name) if name == 'out' or conditions['padding'] else None}"
        for name in kernel.signature.takes
    ]
    arguments += [f"{name}={_literal(value)}" for name, value in kernel.signature.parameters.items()]
    least_epsilon = 0.0 if declared.epsilon or router.epsilon < 1e-12 else router.epsilon
    underflow = 2.0**-24 if scores_precision == torch.float16 else 2.0**-124
    return {
        "file": _literal(os.path.relpath(kernel.file.resolve(), test.parent.resolve())),
        "function": _attribute("module", kernel.name),
        "device": _literal(declared.device) if declared.device else '"cuda" if torch.cuda.is_available() else "cpu"',
        "hidden": router.hidden,
        "experts": router.experts,
        "top_k": router.top_k,
        "slots": "TOP_K" + (f" + {declared.shared_slots}" if declared.shared_slots else ""),
        "width": "EXPERTS" if conditions["gate"] else "HIDDEN",
        "sizes": kernel.sizes,
        "usual_size": kernel.usual_size,
        "input_dtype": kernel.input_dtype,
        "logits_dtype": kernel.logits_dtype,
        "weight_dtype": getattr(router.weight, "dtype", None),
        "bias_dtype": getattr(router.bias, "dtype", None),
        "stand_ins": ", ".join(
            f"{name}={STAND_INS.get(name, 'object')}" for name in sorted(kernel.borrowed - {"routerlab"})
        ),
        "settings": "\n".join(_settings(kernel, conditions)),
        "arguments": "".join(f", {argument}" for argument in arguments),
        "returned": ", ".join(name if tensor is not None else "_" for name, tensor in kernel.returned.items()),
        "outputs": ", ".join(
            (["logits"] if conditions["logits"] else []) + (["weights", "ids"] if conditions["routes"] else [])
        ),
        "largest_id": torch.iinfo(kernel.returned["ids"].dtype).max if conditions["unsigned"] else None,
        "logits_rounding": ROUNDING.get(logits_precision),
        "scores_rounding": ROUNDING.get(scores_precision),
        "weights_rounding": ROUNDING.get(weights_precision),
        "underflow": _power_of_two(underflow**0.5 if router.scoring == "sqrtsoftplus" else underflow),
        "weights_underflow": "2**-24" if weights_precision == torch.float16 else "2**-124",
        "least_epsilon": _plus(least_epsilon),
        "most_epsilon": _plus(max(router.epsilon, 1.01 * declared.epsilon)),
        "shared_rounding": ROUNDING.get(weights_precision, "U"),
        "shared_weight": _literal(declared.shared_weight),
        "left_out": ", ".join(f"{name} ({why})" for name, why in kernel.left_out.items() if name in PROBES),
    }


def _settings(kernel: Kernel, conditions: Mapping[str, object]) -> Iterator[str]:
    """Lines of the router's attributes but its tensors. A further option is there only if the source mentions it."""
    router = kernel.router
    further = [field.name for field in fields(Router) if field.default is not MISSING and field.name != "prepared"]
    names = [
        name
        for name in (*RULE[1:], *further, "options", "is_plain_softmax")
        if (name in RULE and kernel.routes) or re.search(rf"\b{name}\b", kernel.source)
    ]
    absent = [name for name in ("bias", "selection_bias", "expert_scale") if not conditions[name.replace("_", "-")]]
    absent = [*(["weight"] if conditions["gate"] else []), *absent, "hash_table"]
    settings = ["hidden=" + ("0" if conditions["gate"] else "HIDDEN"), "experts=EXPERTS", "top_k=TOP_K"]
    settings += [f"{name}={_literal(getattr(router, name))}" for name in names] + [f"{name}=None" for name in absent]
    line = " " * 7
    for setting in settings:
        if len(line) + len(setting) + 2 > WIDTH:
            yield line
            line = " " * 7
        line += f" {setting},"
    yield line


def _literal(value: object) -> str:
    """Whatever a user's text holds, it stays one string of ASCII."""
    text = ascii(value)
    if isinstance(value, str) and '"' not in text and text.startswith("'"):
        return f'"{text[1:-1]}"'
    return f'float("{text}")' if isinstance(value, float) and text.endswith(("inf", "nan")) else text


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if name.isidentifier() and not iskeyword(name) else f"getattr({owner}, {_literal(name)})"


def _plus(term: float) -> str:
    return f" + {term:.6g}" if term else ""


def _power_of_two(value: float) -> str:
    return f"2**{math.log2(value):.0f}"
