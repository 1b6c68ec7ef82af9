"""Loads the worker library, and describes Python tiers to it."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._paths import built_file
from ..errors import Unavailable
from ..peers.choice import Chooser
from ..router import OPTIONS
from ..tier import LATER_STEPS, Declaration, declaration_of
from . import abi
from .devices import place
from .loading import Function, load, source_files
from .messages import TierError, describe
from .signature import Signature, StageSignature, read_signature

if TYPE_CHECKING:
    import torch

    from .chosen_tier import ChosenTier
    from .poison import Poisoner
    from .python_tier import PythonTier
    from .stage_tier import StageTier

Description = abi.Tier | abi.StageTier
_TYPES = ("logits_dtype", "logits_precision", "scores_precision", "weights_precision")


class Host:
    """One conversation with a command. `registered` holds the callables that "python:NAME" can name."""

    def __init__(self, registered: Mapping[str, Function] | None = None) -> None:
        self._registered = registered or {}
        # Torch comes first, so that the worker binds to its cuBLAS and CUPTI and not the other way about.
        self._no_torch = _import_torch()
        self._library = ctypes.CDLL(str(built_file("lib/routerlab/librouterlab_worker.so")))
        self._library.rl_worker_serve.argtypes = (ctypes.c_int, abi.Opener)
        self._poisoner: Poisoner | None = None
        self._kept: list[object] = []  # all that the worker has pointers to
        self._texts: dict[str, ctypes.Array[ctypes.c_char]] = {}
        self._warned = False
        self._cancelled = False

    def serve(self, socket: int) -> int:
        try:
            return int(self._library.rl_worker_serve(socket, self._callback(abi.Opener, self.open)))
        finally:
            self.close()

    def close(self) -> None:
        self._kept.clear()
        if self._poisoner is not None:
            self._poisoner.close()

    def cancel(self) -> None:
        """From another thread: makes the request in hand fail at its next call into Python."""
        self._cancelled = True

    def open(self, stage: bytes, target: bytes, address: int) -> None:
        """Fills in the rl_tier or the rl_stage_tier at `address`."""
        description: Description
        if stage == b"route":
            description = abi.Tier.from_address(address)
            description.version, description.stage, launch = abi.INTERFACE_VERSION, abi.DEFAULT, abi.Launch
        else:
            description = abi.StageTier.from_address(address)
            description.version, launch = abi.STAGE_INTERFACE_VERSION, abi.Step
        description.launch = self._callback(launch, lambda *_: "it is unavailable")
        description.device = abi.DEVICES["cuda" if description.has_gpu else "cpu"]
        try:
            if self._no_torch:
                raise Unavailable(self._no_torch)
            self._describe(stage.decode(), os.fsdecode(target), description)
        except Unavailable as reason:
            description.unavailable = self._address_of(str(reason) or "it gave no reason")

    def _describe(self, stage: str, target: str, description: Description) -> None:
        from .poison import Poisoner
        from .python_tier import PythonTier
        from .stage_tier import StageTier

        poisoner = self._poisoner = self._poisoner or Poisoner()
        earlier_modules = set(sys.modules)
        function = load(target, self._registered)
        for file in source_files(target, function, earlier_modules):
            self._library.rl_worker_note_file(os.fsencode(file))
        query = os.fsdecode(description.parameters or b"")
        if stage == "layer":
            from .exchange import as_stage_tier

            function, query = as_stage_tier(function, query), ""
        if isinstance(function, Chooser) and isinstance(description, abi.Tier):
            return self._describe_chooser(description, function, query, poisoner)
        declared = declaration_of(function)
        step = declared.stage or stage
        if step not in abi.STAGES if stage == "route" else LATER_STEPS.get(step, step) != stage:
            raise TierError(f"it declares the stage {declared.stage}, so run it with --stage {declared.stage}")
        self._declare(description, declared)
        if isinstance(description, abi.Tier):
            signature = read_signature(function, declared.stage, query)
            _declare_router(description, declared, signature)
            router_tier = PythonTier(function, declared, signature, self._place(description, declared), poisoner)
            self._connect_router(description, router_tier, has_warm_up=callable(declared.warm_up))
            description.differentiate = self._callback(
                abi.Differentiate,
                lambda _context, state, _router, batch, gradients: router_tier.differentiate(
                    state, batch.contents, gradients.contents
                ),
            )
        elif callable(declared.warm_up):
            raise TierError(f"a `warm_up` function takes a router, which the {stage} has none of: give batch sizes")
        else:
            description.stage = ctypes.c_char_p(self._address_of(step))
            in_order = description.arguments.decode().split(",") if step == stage else ()
            binding = StageSignature(function, step, in_order, query)
            tier = StageTier(function, declared, binding, self._place(description, declared), poisoner, query)
            self._connect_stage(description, tier, declared)

    def _describe_chooser(self, description: abi.Tier, chooser: Chooser, query: str, poisoner: Poisoner) -> None:
        from .chosen_tier import ChosenTier, stage_asked

        stage = stage_asked(query)
        declared = Declaration(device=chooser.device, warm_up=chooser.warm_up, versions=chooser.versions)
        tier = ChosenTier(chooser, stage, self._place(description, declared), poisoner)
        self._declare(description, declared)
        self._connect_router(description, tier, has_warm_up=True)
        description.stage, description.has_halves = abi.STAGES[stage], stage == "route"
        description.warning = chooser.warning and self._address_of(chooser.warning)
        description.declare = self._callback(
            abi.Declare,
            lambda _context, router, copy: _declare_router(
                abi.Tier.from_address(copy), *tier.declared(router.contents)
            ),
        )

    def _place(self, description: Description, declared: Declaration) -> torch.device:
        import torch

        device, warning = place(
            declared.device,
            has_gpu=bool(description.has_gpu),
            torch_cuda=torch.version.cuda,
            worker_cuda=self._library.rl_worker_cuda_version(),
        )
        if warning and not self._warned:
            print(f"warning: {warning}", file=sys.stderr)
            self._warned = True
        description.device = abi.DEVICES[device]
        return torch.device("cuda", 0) if device == "cuda" else torch.device("cpu")

    def _declare(self, description: Description, declared: Declaration) -> None:
        if declared.device:
            description.device = abi.DEVICES[declared.device]
        description.batch_invariant = declared.batch_invariant
        if not callable(declared.warm_up) and declared.warm_up:
            sizes = (ctypes.c_int64 * len(declared.warm_up))(*declared.warm_up)
            self._kept.append(sizes)
            description.warm_up_sizes, description.warm_up_count = ctypes.addressof(sizes), len(sizes)
        description.preconditions = self._address_of(
            ";".join(f"{probe}={reason.replace(';', ',')}" for probe, reason in declared.preconditions.items())
        )
        versions = {"python": platform.python_version()}
        versions |= {name: sys.modules[name].__version__ for name in ("torch", "triton") if sys.modules.get(name)}
        versions |= declared.versions
        description.versions = self._address_of(",".join(f"{name}={version}" for name, version in versions.items()))

    def _connect_router(self, description: abi.Tier, tier: PythonTier | ChosenTier, has_warm_up: bool) -> None:
        def declines(_context: None, router: Any, batch: Any) -> str | None:
            return tier.declines(router.contents, batch.contents)

        def prepare(_context: None, router: Any, stream: int | None, state: Any) -> None:
            state[0] = tier.prepare(router.contents, stream)

        def warm_up(_context: None, state: int, _router: Any, stream: int | None) -> None:
            tier.warm_up(state, stream)

        def launch(_context: None, state: int, _router: Any, batch: Any) -> None:
            tier.launch(state, batch.contents)

        description.options = self._address_of(",".join(OPTIONS))
        description.declines = self._callback(abi.Declines, declines)
        description.prepare = self._callback(abi.Prepare, prepare)
        description.launch = self._callback(abi.Launch, launch)
        if has_warm_up:
            description.warm_up = self._callback(abi.WarmUp, warm_up)
        description.release = self._releasing(tier.release)

    def _connect_stage(self, description: abi.StageTier, tier: StageTier, declared: Declaration) -> None:
        def prepare(_context: None, call: Any, prepared: Any) -> None:
            prepared[0] = tier.prepare(call.contents)

        description.declines = self._callback(abi.Step, lambda _context, call: tier.declines(call.contents))
        description.launch = self._callback(abi.Step, lambda _context, call: tier.launch(call.contents))
        if declared.prepare:
            description.prepare = self._callback(abi.PrepareStep, prepare)
            description.release = self._releasing(tier.release)
        values = {name: getattr(declared, name) for name in ("precision", *_TYPES)}
        values |= {name: float(getattr(declared, name)) for name in ("tanh_sigmoid", "defers_scale", "epsilon")}
        description.declarations = self._address_of(",".join(f"{name}={one}" for name, one in values.items() if one))

    def _releasing(self, release: Callable[[int], None]) -> Any:
        self._kept.append(abi.Release(lambda _context, state: release(state)))
        return self._kept[-1]

    def _callback(self, prototype: Any, function: Callable[..., str | None]) -> Any:
        self._kept.append(prototype(self._guarded(function)))
        return self._kept[-1]

    def _guarded(self, function: Callable[..., str | None]) -> Callable[..., int | None]:
        """ctypes would print an exception and carry on as if all were well, so every one becomes a message."""

        def guarded(*arguments: Any) -> int | None:
            try:
                message = "it was interrupted" if self._cancelled else function(*arguments)
            except BaseException as error:
                message = describe(error)
            return None if message is None else self._address_of(message)

        return guarded

    def _address_of(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = ctypes.create_string_buffer(text.encode(errors="backslashreplace"))
        return ctypes.addressof(self._texts[text])


def _declare_router(description: abi.Tier, declared: Declaration, signature: Signature) -> None:
    description.stage = abi.STAGES[signature.stage]
    description.writes_logits = 1
    description.takes_padding = "is_padding" in signature.takes or "valid_tokens" in signature.takes
    for name in _TYPES:
        setattr(description, name, abi.FLOAT_TYPES[getattr(declared, name)])
    for name in ("rounds_before_bias", "tanh_sigmoid", "defers_scale", "shared_slots", "shared_weight", "epsilon"):
        setattr(description, name, getattr(declared, name))


def _import_torch() -> str | None:
    """Returns why Python tiers cannot run, if they cannot."""
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        return (
            f"Python tiers need torch ({error}): run `{sys.executable} -m pip install torch`, "
            "or set ROUTERLAB_PYTHON to a Python that has it"
        )
    return None
