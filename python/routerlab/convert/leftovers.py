"""A fixture that lacks something of the model's router routes unlike it, and would blame correct kernels.

So whatever looks like the router's and was not used stops the import, unless the user leaves it out.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..record.messages import InputError
from .arrays import Array, label_of, number_in
from .finding import Found
from .model import Model
from .names import PARTS, flag_of, part_called
from .options import Request
from .sources import Source, some_of

_ROUTER_MODULE = re.compile(r"(.*?)\b(?:gate|router)[./]")
# Anywhere in the block that holds the router, but for what is numbered (an expert, another layer) and a dump's notes.
_ROUTER_WORDS = re.compile(r"rout(er|ing)|e_score|correction|expert_(bias|scale)|moe_statics|tid2eid")
_ELSEWHERE = re.compile(r"(^|\.)(\d+|meta)\.")
# Directly in that block.
_SETTING_WORDS = re.compile(
    r"bias|scal(e|ing)|soft_?cap|renorm|norm_topk|scor\w+_func|scoring|^(n|num|top)\w*_group|^groups"
)
_PER_TOKEN = {name for name, part in PARTS.items() if not part.path.startswith("router/")}
_NEEDED_PARTS = ("bias", "selection_bias", "image_bias", "expert_scale", "hash_table", "replicas", "given_ids", "scale")


def _is_stated(value: Any, rule: Mapping[str, Any]) -> bool:
    """Whether the rule has this value anyway. Names of settings vary too much to go by."""

    def same(other: Any) -> bool:
        with suppress(ValueError, TypeError):
            return math.isclose(float(value), float(other), rel_tol=1e-6)
        return str(value).lower() == str(other).lower()

    return any(map(same, (1, *rule.values())))


class _Neighbours:
    """Tells which of the tensors and values around one that was used belong to the router."""

    def __init__(self, found: Found, model: Model, rule: Mapping[str, Any], experts: int) -> None:
        self._found, self._model, self._rule, self._experts = found, model, rule, experts
        self._input = found.parts.get("hidden_states") or found.parts["logits"]
        self._dumps = {source for part, (source, _) in found.places.items() if part in _PER_TOKEN}

    def of(self, source: Source, used: str) -> Iterator[str]:
        module = _ROUTER_MODULE.match(used)
        block = module[1] if module else used[: used.rfind(".") + 1]
        for name in (*source.names, *source.plain_values):
            rest = name[len(block) :].lower()
            is_inside = name.startswith(module[0]) if module else False
            if not name.startswith(block) or self._is_settled(name, rest):
                continue
            is_setting = "." not in rest and bool(_SETTING_WORDS.search(rest))
            is_named = is_setting or bool(_ROUTER_WORDS.search(rest) and not _ELSEWHERE.search(rest))
            if name in source.plain_values:
                if is_setting and not self._model.stated and not _is_stated(source.plain_values[name], self._rule):
                    yield name
            elif is_inside or is_named or "." not in rest:
                try:
                    belongs = self._belongs(source, source.array(name), is_inside, is_named)
                except InputError:  # Its shard need not be here.
                    belongs = is_inside or is_named
                if belongs:
                    yield name

    def _is_settled(self, name: str, rest: str) -> bool:
        """Whether it was used, or its part was given in another way. `rest` is its name within the block."""
        parts, last = self._found.parts, rest.rpartition(".")[2]
        part = part_called(rest if last in ("weight", "bias") else last)
        if part == "bias":
            part = self._model.part_of_plain_bias() or part
        # A gate's logits include the weight and the bias.
        return name in self._found.settled or part in parts or (part in ("weight", "bias") and "weight" not in parts)

    def _belongs(self, source: Source, array: Array, is_inside: bool, is_named: bool) -> bool:
        tokens = self._input.rows
        if array.size == self._experts:
            return is_inside or is_named or (array.dtype.startswith(("fp", "bf", "opaque")) and array.size != tokens)
        if array.size == 1:
            return (is_inside or is_named) and not _is_stated(number_in(array), self._rule)
        if source in self._dumps and tokens in (array.size, array.rows, *array.shape[:-1]):
            return False  # An activation.
        # A gain of [H], such as Gemma 4's router.scale, acts before the linear layer, whose input is what was given.
        if array.size == self._input.columns:
            return is_inside and not self._model.known
        return is_inside or is_named


def _stop(what: str, names: list[str], fix: str) -> InputError:
    flags = " ".join(f"--leave-out {name}" for name in dict.fromkeys(names[:8]))
    return InputError(f"{what}, so the fixture could route unlike the model: {fix}{flags}")


def refuse_leftovers(request: Request, found: Found, model: Model, rule: Mapping[str, Any], experts: int) -> None:
    neighbours = _Neighbours(found, model, rule, experts)
    unused = {
        label_of(source.path, name): name
        for source, used in found.places.values()
        for name in neighbours.of(source, used)
        if not request.leaves_out(name)
    }
    if unused:
        what = f"the router seems to have {some_of(list(unused))}, which went unused"
        raise _stop(
            what, list(unused.values()), "give each after its flag, such as --bias or --selection-bias, or say "
        )

    if settings := [name for name in model.unused if not request.leaves_out(name)]:
        what = f"the config sets {', '.join(settings)}, which went unused"
        raise _stop(what, settings, "state the rule with flags such as --scale, and say ")

    # A gate's logits include the bias, and a hash table makes a selection bias idle.
    idle = {"bias": "weight" not in found.parts, "selection_bias": "hash_table" in found.parts}
    idle["scale"] = "scale" in request.rule
    for part in _NEEDED_PARTS:
        if part in model.tensors and not (part in found.parts or idle.get(part) or request.leaves_out(part)):
            flag = flag_of(part)
            raise _stop(f"{model.name} routers need {flag}, which was not given", [flag[2:]], "give it, or say ")
