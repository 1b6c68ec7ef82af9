"""Describes Python layout tiers to the worker."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..errors import Unavailable
from ..tier import declaration_of
from . import abi, layout_abi
from .devices import place
from .loading import load

if TYPE_CHECKING:
    from .host import Host


@contextmanager
def offering_layouts(host: Host) -> Iterator[None]:
    """While this lasts, the worker can open the host's functions as layout tiers."""
    opener = host._callback(layout_abi.Opener, lambda target, tier: _open(host, os.fsdecode(target), tier.contents))
    host._library.rl_worker_offer_layouts(opener)
    try:
        yield
    finally:
        host._library.rl_worker_offer_layouts(None)


def _open(host: Host, target: str, description: layout_abi.Tier) -> None:
    description.version = layout_abi.INTERFACE_VERSION
    description.device = abi.DEVICES["cuda" if description.has_gpu else "cpu"]
    try:
        if host._no_torch:
            raise Unavailable(host._no_torch)
        _describe(host, target, description)
    except Unavailable as reason:
        description.unavailable = host._address_of(str(reason))


def _describe(host: Host, target: str, description: layout_abi.Tier) -> None:
    import torch

    from ..peers.torch_layouts import TIERS
    from .layout_tier import PythonLayoutTier
    from .poison import Poisoner

    host._poisoner = host._poisoner or Poisoner()
    function = TIERS.get(target) or load(target, host._registered)
    declared = declaration_of(function)
    device, warning = place(
        declared.device,
        has_gpu=bool(description.has_gpu),
        torch_cuda=torch.version.cuda,
        worker_cuda=host._library.rl_worker_cuda_version(),
    )
    if warning:
        print(f"warning: {warning}", file=sys.stderr)
    tier = PythonLayoutTier(function, declared, os.fsdecode(description.parameters or b""), device, host._poisoner)
    versions = {"python": platform.python_version(), "torch": torch.__version__, **declared.versions}
    description.device = abi.DEVICES[device]
    description.versions = host._address_of(",".join(f"{name}={version}" for name, version in versions.items()))
    description.declines = host._callback(layout_abi.Step, lambda _context, batch: tier.declines(batch.contents))
    description.layout = host._callback(layout_abi.Step, lambda _context, batch: tier.launch(batch.contents))
