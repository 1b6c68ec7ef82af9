"""Dependencies go one way, in Python and in C++, and no folder grows too large to take in."""

import ast
import os
import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
MOST_FILES = 35

_ENGINE = ("fixtures", "runtime", "core")
# What a folder may include, beside itself. The longest name that holds a file applies.
MAY_INCLUDE = {
    "cli": ("stages", "verify", "profile", "reports", *_ENGINE),
    "stages": ("verify", "profile", "reports", "kernels", *_ENGINE),
    "verify": _ENGINE,
    "profile": _ENGINE,
    "reports": _ENGINE,
    "fixtures": ("runtime", "core"),
    "runtime": ("core",),
    "runtime/worker": ("runtime", "kernels", "core"),
    "runtime/include": (),
    "library": ("kernels", "core", "runtime/include"),
    "kernels": ("core",),
    "core": (),
}
SOURCES = (".h", ".c", ".cpp", ".cu", ".cuh", ".def", ".inc")


def python_imports():
    """By module, the package's modules that it imports anywhere: in functions and for type checkers too."""
    root = REPOSITORY / "python"
    files = {".".join(path.relative_to(root).with_suffix("").parts): path for path in root.glob("routerlab/**/*.py")}
    modules = {name.removesuffix(".__init__") for name in files}
    imports = {}
    for name, path in files.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = ".".join(filter(None, [*name.split(".")[: -node.level], node.module]))
                found |= {member if (member := f"{source}.{one.name}") in modules else source for one in node.names}
        imports[name.removesuffix(".__init__")] = found & modules
    return imports


def test_python_imports_have_no_cycle():
    left = python_imports()
    assert "routerlab.worker.host" in left["routerlab._process"], "an import inside a function was missed"
    while ends := [name for name in left if not left[name] & set(left) or not any(name in left[n] for n in left)]:
        left = {name: left[name] for name in left if name not in ends}
    assert not left, f"these import each other: {sorted(left)}"


def included_by(path):
    """Paths from the repository's root. Other projects' headers and generated ones are left out."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
        for folder in (path.parent, REPOSITORY, REPOSITORY / "runtime/include", REPOSITORY / "library/include"):
            if (folder / name).is_file():
                yield (folder / name).resolve().relative_to(REPOSITORY)
                break


@pytest.mark.parametrize("top", [folder for folder in MAY_INCLUDE if "/" not in folder])
def test_includes_go_one_way(top):
    sources = [path for path in (REPOSITORY / top).rglob("*") if path.suffix in SOURCES]
    assert sources
    wrong = []
    for path in sources:
        source = path.relative_to(REPOSITORY)
        own = max(filter(source.is_relative_to, MAY_INCLUDE), key=len)
        allowed = (own, *MAY_INCLUDE[own])
        wrong += [f"{source} includes {one}" for one in included_by(path) if not any(map(one.is_relative_to, allowed))]
    assert not wrong, "\n".join(wrong)


def test_no_folder_holds_too_many_files():
    tops = {*MAY_INCLUDE, "python", "scripts", "tests"}
    counts = {folder: len(files) for top in tops for folder, _, files in os.walk(REPOSITORY / top)}
    assert not {folder: count for folder, count in counts.items() if count > MOST_FILES and "__pycache__" not in folder}
