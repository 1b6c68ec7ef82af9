"""Runs the tiers that a `Chooser` picks, as one tier: a route, or either half of it."""

import dataclasses
import itertools

import torch

from ..errors import Unavailable
from ..peers.choice import Chooser, Pieces
from ..router import Router
from ..tier import Declaration, declaration_of
from . import abi, tensors
from .loading import load
from .messages import TierError
from .poison import Poisoner
from .python_tier import PythonTier
from .signature import Signature, parse_parameters, read_signature


class _Declined(Exception):
    pass


@dataclasses.dataclass
class _State:
    router: abi.ExtendedRouter
    parts: dict[PythonTier, int]  # the state of each tier
    plans: dict[tuple[int, ...], list[PythonTier]] = dataclasses.field(default_factory=dict)


def stage_asked(query: str) -> str:
    parameters = parse_parameters(query)
    stage = parameters.pop("stage", "route")
    if parameters or stage not in ("logits", "gate", "route"):
        raise TierError("its only parameter is stage=logits, stage=gate or stage=route")
    return str(stage)


class ChosenTier:
    """Has the methods of a `PythonTier`. A tier is loaded only once a router needs it."""

    def __init__(self, chooser: Chooser, stage: str, device: torch.device, poisoner: Poisoner) -> None:
        self._chooser = chooser
        self._stage = stage
        self._device = device
        self._poisoner = poisoner
        self._tiers: dict[str, PythonTier | str] = {}  # or why it is unavailable
        self._states: dict[int, _State] = {}
        self._state_numbers = itertools.count(1)

    def declared(self, router: abi.ExtendedRouter) -> tuple[Declaration, Signature]:
        """The habits of the tier that chooses the experts, and the type of the logits that the engine computes."""
        choice = self._chooser(_shapes_of(router))
        last = None if self._stage == "logits" else choice.gate or (choice.first[0][0] if choice.first else None)
        tier = self._tier(last) if last else None
        declared, takes = (
            (tier.declaration, tier.signature.takes) if isinstance(tier, PythonTier) else (Declaration(), ())
        )
        if self._stage != "gate":
            declared = dataclasses.replace(declared, logits_dtype=choice.logits_dtype)
        if self._stage == "route":  # a gate is judged alike alone and in a route, whatever the type of the logits
            declared = dataclasses.replace(
                declared,
                scores_precision=declared.scores_precision or "fp32",
                weights_precision=declared.weights_precision or "fp32",
            )
        return declared, Signature(self._stage, takes, {})

    def declines(self, router: abi.ExtendedRouter, batch: abi.Batch) -> str | None:
        try:
            self._plan(router, batch)
        except _Declined as reason:
            return str(reason)
        return None

    def prepare(self, router: abi.ExtendedRouter, stream: int | None) -> int:
        choice = self._chooser(_shapes_of(router))
        names = [name for name, _ in choice.first if self._stage != "gate"]
        if choice.gate and self._stage != "logits":
            names.append(choice.gate)
        tiers = {tier for tier in map(self._tier, names) if isinstance(tier, PythonTier)}
        number = next(self._state_numbers)
        self._states[number] = _State(
            abi.ExtendedRouter.from_buffer_copy(router), {tier: tier.prepare(router, stream) for tier in tiers}
        )
        return number

    def release(self, number: int) -> None:
        for tier, part in self._states.pop(number).parts.items():
            tier.release(part)

    def warm_up(self, number: int, stream: int | None) -> None:
        for tier, part in self._states[number].parts.items():
            tier.warm_up(part, stream)

    def launch(self, number: int, batch: abi.Batch) -> None:
        state = self._states[number]
        key = (batch.tokens, batch.hidden.stride, batch.logits.stride, batch.logits.dtype)
        if key not in state.plans:  # choosing would be part of an eager timing
            state.plans[key] = self._plan(state.router, batch)
        *earlier, last = state.plans[key]
        for tier in earlier:
            own = abi.Batch.from_buffer_copy(batch)  # a logits tier empties the ids and the weights
            tier.launch(state.parts[tier], own)
            batch.logits = own.logits
        last.launch(state.parts[last], batch)

    def _plan(self, router: abi.ExtendedRouter, batch: abi.Batch) -> list[PythonTier]:
        engine, choice = self._chooser.name, self._chooser(_shapes_of(router))
        plan = [] if self._stage == "gate" else [self._first(choice.first, router, batch)]
        is_whole = bool(plan) and plan[0].signature.stage == "route"
        if is_whole and self._stage == "logits":
            raise _Declined(f"{engine} routes this model in one kernel, which returns no logits")
        if is_whole or self._stage == "logits":
            return plan
        if choice.gate is None:
            raise _Declined(f"{engine} has no separate gate for this model, or one that has no adapter")
        gate = self._loaded(choice.gate)
        if plan and gate.declaration.logits_dtype not in (None, choice.logits_dtype):
            raise _Declined(f"its gate, {choice.gate}, takes no {choice.logits_dtype} logits")
        if reason := gate.declines(router, batch):
            raise _Declined(f"its gate, {choice.gate}, declines: {reason}")
        return [*plan, gate]

    def _first(self, pieces: Pieces, router: abi.ExtendedRouter, batch: abi.Batch) -> PythonTier:
        reason = f"{self._chooser.name} has a GEMM of its own for this model, with no adapter here"
        for name, most_tokens in pieces:
            if most_tokens is None or batch.tokens <= most_tokens:
                tier = self._loaded(name)
                if (refusal := tier.declines(router, batch)) is None:
                    return tier
                reason = f"{name} declines: {refusal}"
        raise _Declined(reason)

    def _loaded(self, name: str) -> PythonTier:
        """No later piece takes the place of one that is unavailable: it would pass for the engine, and be slower."""
        tier = self._tier(name)
        if isinstance(tier, str):
            raise _Declined(f"{self._chooser.name} runs {name}, which is unavailable: {tier}")
        return tier

    def _tier(self, name: str) -> PythonTier | str:
        if name not in self._tiers:
            target, _, query = name.partition("?")
            try:
                function = load(target, {})
                declared = declaration_of(function)
                signature = read_signature(function, declared.stage, query)
                self._tiers[name] = PythonTier(function, declared, signature, self._device, self._poisoner)
            except Unavailable as reason:
                self._tiers[name] = str(reason)
        return self._tiers[name]


def _shapes_of(router: abi.ExtendedRouter) -> Router:
    return tensors.router(router, torch.device("meta"))
