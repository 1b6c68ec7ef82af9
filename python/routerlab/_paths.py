"""Where the compiled half of routerlab is."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def root() -> Path:
    """The folder that holds bin/, lib/routerlab/, include/ and share/routerlab/."""
    if chosen := os.environ.get("ROUTERLAB_ROOT"):
        return Path(chosen)
    if (wheel := _PACKAGE / "_native").is_dir():
        return wheel
    if _PACKAGE.parent.parts[-3:] == ("share", "routerlab", "python"):
        return _PACKAGE.parents[3]
    return _PACKAGE.parents[1] / "build"


def built_file(relative: str) -> Path:
    """A file under the root, which must be there."""
    path = root() / relative
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing: build routerlab with scripts/run, install it with pip, "
            "or set ROUTERLAB_ROOT to the folder that holds its bin/ and lib/"
        )
    return path
