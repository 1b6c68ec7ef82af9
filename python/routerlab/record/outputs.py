"""Names the output files, checks them early, and replaces them atomically."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .messages import InputError
from .options import Options


def _name(options: Options, layer: int) -> Path:
    path = Path(options.output.replace("{layer}", str(layer)))
    if "{layer}" in options.output or len(options.layers) == 1:
        return path
    return path.with_name(f"{path.stem}_layer{layer}{path.suffix}")


def _check_writable(path: Path, prompts: Path | None) -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file; give -o a name such as layer3.h5")
        if prompts and path.exists() and path.samefile(prompts):
            raise InputError(f"cannot write {path}: it is the prompts file; give -o another name")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give -o a file in a writable folder") from error


def plan_outputs(options: Options) -> dict[int, Path]:
    """One file per layer, each known to be writable before minutes are spent on the model."""
    if options.output.endswith(os.sep) or os.path.isdir(options.output or "."):
        raise InputError(f"cannot write '{options.output}': it names a folder; give -o a name such as layer3.h5")
    paths = {layer: _name(options, layer) for layer in options.layers}
    for path in paths.values():
        _check_writable(path, options.prompts)
    return paths


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which becomes `path` if the block finishes and is removed otherwise."""
    target = path.resolve()
    temporary = target.with_name(f".routerlab-{os.getpid()}.tmp")
    try:
        yield temporary
        temporary.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else "HDF5 failed"
        raise InputError(f"cannot write {path}: {reason}; free some space or give -o another folder") from error
    finally:
        temporary.unlink(missing_ok=True)
