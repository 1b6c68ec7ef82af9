"""From a tier's name to a Python callable."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _importable, peers
from ..errors import Unavailable
from .messages import TierError, describe

Function = Callable[..., Any]


def load(target: str, registered: Mapping[str, Function]) -> Function:
    """`target` is "python:NAME", "FILE.py:FUNC" or a peer's name."""
    path, separator, name = target.rpartition(":")
    try:
        if path == "python":
            return registered[name] if name in registered else _callers_function(name)
        if separator and path.endswith(".py"):
            return _function_in(Path(path), name)
        if target.endswith(".py"):
            raise TierError(f"name a function too, as in {target}:route")
        return peers.load(target)
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"{error} in {sys.executable}: install it there, or set ROUTERLAB_PYTHON to a Python that has it"
        ) from error


def _callers_function(name: str) -> Function:
    try:
        function = _importable.find(name, lambda file: _import_file(Path(file)))
    except Unavailable:
        raise
    except (Exception, SystemExit) as error:
        advice = "To run it in the calling process, wrap it in functools.partial"
        raise TierError(f"importing it in a new process failed:\n{describe(error)}\n{advice}") from error
    if function is None:
        raise Unavailable("it exists only in the process that called routerlab: define it at the top of a module")
    return function


def source_files(target: str, function: Function, earlier_modules: Container[str]) -> list[str]:
    """The file that holds a user's tier, then those of the modules that loading it brought in."""
    path, separator, _ = target.rpartition(":")
    if path == "python":
        inner = inspect.unwrap(getattr(function, "func", function))
        path = getattr(sys.modules.get(getattr(inner, "__module__", "")), "__file__", None) or ""
    if not separator or not path:
        return []
    modules = [module for name, module in list(sys.modules.items()) if name not in earlier_modules]
    files = [vars(module).get("__file__") for module in modules if isinstance(module, ModuleType)]
    return [path, *(file for file in files if isinstance(file, str))]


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
