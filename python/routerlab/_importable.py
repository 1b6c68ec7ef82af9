"""Functions that another process can import by name, and so can crash without harm to their caller."""

import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

Function = Callable[..., Any]
VARIABLE = "ROUTERLAB_FUNCTIONS"


def address_of(function: Function) -> list[str] | None:
    """Its module's name and file, and its name there."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    file = getattr(module, "__file__", None)
    if module is None or module.__name__ == "__main__" or not file or not os.path.isfile(file):
        return None
    # Importing a module that is calling us from its top level would call us again.
    if any(frame.f_locals is vars(module) for frame, _ in traceback.walk_stack(None)):
        return None
    names = [getattr(function, "__qualname__", ""), *vars(module)]
    name = next((name for name in names if _member(module, name) is function), None)
    return None if name is None else [module.__name__, os.path.abspath(file), name]


def describe(addresses: Mapping[str, list[str]]) -> str:
    return json.dumps({"path": [os.path.abspath(folder) for folder in sys.path], "functions": addresses})


def find(name: str, import_file: Callable[[str], Any]) -> Function | None:
    """In the worker. `import_file` serves for a module that its name does not lead to, as under pytest's importlib."""
    described = json.loads(os.environ.get(VARIABLE, '{"functions": {}}'))
    if name not in described["functions"]:
        return None
    module_name, file, member = described["functions"][name]
    sys.path[:] = dict.fromkeys([*described["path"], *sys.path])
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        module = None
    function: Function | None = _member(
        module if getattr(module, "__file__", None) == file else import_file(file), member
    )
    if function is None:
        raise ImportError(f"a fresh import of {file} has no '{member}'")
    return function


def _member(module: object, name: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
