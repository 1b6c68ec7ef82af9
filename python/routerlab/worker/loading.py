"""From a tier's name to a Python callable."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import Unavailable
from .messages import TierError, describe

Function = Callable[..., Any]


def load(target: str, registered: Mapping[str, Function]) -> Function:
    """`target` is "python:NAME", "FILE.py:FUNC" or a peer's name."""
    path, separator, name = target.rpartition(":")
    try:
        if path == "python":
            if name not in registered:
                raise Unavailable("it exists only in the process that called routerlab: name it as FILE.py:FUNC")
            return registered[name]
        if separator and path.endswith(".py"):
            return _function_in(Path(path), name)
        if target.endswith(".py"):
            raise TierError(f"name a function too, as in {target}:route")
        peer: Function = importlib.import_module("routerlab.peers").load(target)
        return peer
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"{error} in {sys.executable}: install it there, or set ROUTERLAB_PYTHON to a Python that has it"
        ) from error


def _function_in(path: Path, name: str) -> Function:
    if not path.is_file():
        raise TierError(f"there is no file {path} (the working folder is {Path.cwd()})")
    try:
        module = _import_file(path.resolve())
    except (Unavailable, ModuleNotFoundError):
        raise
    except (Exception, SystemExit) as error:
        raise TierError(f"importing {path} failed:\n{describe(error)}") from error
    if not hasattr(module, name):
        defined = [
            key
            for key, value in vars(module).items()
            if callable(value) and not key.startswith("_") and getattr(value, "__module__", None) == module.__name__
        ]
        raise TierError(f"{path} has no function '{name}'; it defines {', '.join(defined) or 'none'}")
    function: Function = getattr(module, name)
    if not callable(function):
        raise TierError(f"'{name}' in {path} is not a function, but of type {type(function).__name__}")
    return function


def _import_file(path: Path) -> ModuleType:
    """Runs a file once however often it is named, since a custom op cannot be registered twice."""
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(path):
            return module
    # Last on the path: the file can import its neighbours, and they cannot hide an installed package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = _module_name(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader, "every .py file has a loader"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _module_name(path: Path) -> str:
    """The file's own name, unless that belongs to another module."""
    if path.stem.isidentifier() and path.stem not in sys.modules:
        found = importlib.util.find_spec(path.stem)
        if found is None or found.origin == str(path):
            return path.stem
    name = "routerlab_tier"
    while name in sys.modules:
        name += "_"
    return name
