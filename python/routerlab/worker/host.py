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
from ..tier import Declaration, declaration_of
from . import abi
from .devices import place
from .layout_host import offering_layouts
from .loading import Function, load, source_files
from .messages import describe
from .signature import Signature, read_signature

if TYPE_CHECKING:
    from .poison import Poisoner
    from .python_tier import PythonTier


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
            opener = abi.Opener(self._guarded(lambda target, tier: self._open(os.fsdecode(target), tier.contents)))
            with offering_layouts(self):
                return int(self._library.rl_worker_serve(socket, opener))
        finally:
            self._kept.clear()
            if self._poisoner is not None:
                self._poisoner.close()

    def cancel(self) -> None:
        """From another thread: makes the request in hand fail at its next call into Python."""
        self._cancelled = True

    def _open(self, target: str, description: abi.Tier) -> None:
        description.version = abi.INTERFACE_VERSION
        description.launch = self._callback(abi.Launch, lambda *_: "it is unavailable")
        description.stage = abi.DEFAULT
        description.device = abi.DEVICES["cuda" if description.has_gpu else "cpu"]
        try:
            if self._no_torch:
                raise Unavailable(self._no_torch)
            self._describe(target, description)
        except Unavailable as reason:
            description.unavailable = self._address_of(str(reason) or "it gave no reason")

    def _describe(self, target: str, description: abi.Tier) -> None:
        import torch

        from .poison import Poisoner
        from .python_tier import PythonTier

        self._poisoner = self._poisoner or Poisoner()
        earlier_modules = set(sys.modules)
        function = load(target, self._registered)
        for file in source_files(target, function, earlier_modules):
            self._library.rl_worker_note_file(os.fsencode(file))
        declared = declaration_of(function)
        signature = read_signature(function, declared.stage, os.fsdecode(description.parameters or b""))
        self._declare(description, declared, signature)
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
        self._connect(description, PythonTier(function, declared, signature, device, self._poisoner), declared)

    def _declare(self, description: abi.Tier, declared: Declaration, signature: Signature) -> None:
        description.stage = abi.STAGES[signature.stage]
        if declared.device:
            description.device = abi.DEVICES[declared.device]
        description.writes_logits = 1
        description.takes_padding = "is_padding" in signature.takes
        for name in ("logits_dtype", "logits_precision", "scores_precision", "weights_precision"):
            setattr(description, name, abi.FLOAT_TYPES[getattr(declared, name)])
        for name in ("rounds_before_bias", "tanh_sigmoid", "defers_scale", "shared_slots", "shared_weight", "epsilon"):
            setattr(description, name, getattr(declared, name))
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

    def _connect(self, description: abi.Tier, tier: PythonTier, declared: Declaration) -> None:
        def declines(_context: None, router: Any, batch: Any) -> str | None:
            return tier.declines(router.contents, batch.contents)

        def prepare(_context: None, router: Any, stream: int | None, state: Any) -> None:
            state[0] = tier.prepare(router.contents, stream)

        def warm_up(_context: None, state: int, _router: Any, stream: int | None) -> None:
            tier.warm_up(state, stream)

        def launch(_context: None, state: int, _router: Any, batch: Any) -> None:
            tier.launch(state, batch.contents)

        description.declines = self._callback(abi.Declines, declines)
        description.prepare = self._callback(abi.Prepare, prepare)
        description.launch = self._callback(abi.Launch, launch)
        if callable(declared.warm_up):
            description.warm_up = self._callback(abi.WarmUp, warm_up)
        release = abi.Release(lambda _context, state: tier.release(state))
        self._kept.append(release)
        description.release = release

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
