"""Finding a peer's package, and saying why it cannot be used."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from types import ModuleType

import torch

from ..errors import Unavailable


def require_gpu(least_capability: tuple[int, int]) -> None:
    if not torch.cuda.is_available():
        raise Unavailable("it needs an NVIDIA GPU, and torch finds none")
    if (found := torch.cuda.get_device_capability()) < least_capability:
        raise Unavailable("it needs compute capability {}.{}, and this GPU has {}.{}".format(*least_capability, *found))


def require_hopper() -> None:
    if torch.cuda.get_device_capability() != (9, 0):
        raise Unavailable("it needs Hopper, which has compute capability 9.0")


def import_kernels(module: str, distribution: str, least_capability: tuple[int, int]) -> ModuleType:
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise Unavailable(f"{distribution} is not installed: pip install {distribution}")
    require_gpu(least_capability)
    try:
        return importlib.import_module(module)
    except Exception as error:  # a package that does not match its torch can raise anything
        raise Unavailable(
            f"{module} of {distribution} {version_of(distribution)} does not import ({type(error).__name__}: {error}); "
            "docs/peers.md names the versions that the adapters are written for"
        ) from error


def stand_in_if_broken(module: str, **names: object) -> None:
    """For a module from which a kernel's file reads a setting, and which imports the rest of its engine."""
    try:
        importlib.import_module(module)
    except Exception:  # as above
        vars(sys.modules.setdefault(module, ModuleType(module))).update(names)


def version_of(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
