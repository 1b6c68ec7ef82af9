"""Names the output files, checks them early, and replaces them atomically."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .messages import InputError

# These also cover a checkpoint's own files.
_OTHER_FORMATS = (".safetensors", ".npy", ".npz", ".pt", ".bin", ".json")


def _name(output: str, layer: int, numbered: bool) -> Path:
    path = Path(output.replace("{layer}", str(layer)))
    return path.with_name(f"{path.stem}_layer{layer}{path.suffix}") if numbered and "{layer}" not in output else path


def _check_writable(path: Path, prompts: Path | None) -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file; give -o a name such as layer3.h5")
        if prompts and prompts.exists() and path.exists() and path.samefile(prompts):
            raise InputError(f"cannot write {path}: it is the prompts file; give -o another name")
        if path.suffix in _OTHER_FORMATS:
            raise InputError(f"cannot write {path}: a fixture is HDF5; give -o a name such as layer3.h5")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give -o a file in a writable folder") from error


def plan_outputs(output: str, layers: Sequence[int], every_layer: bool, prompts: Path | None) -> dict[int, Path]:
    """One file per layer, each known to be writable before minutes are spent on the model."""
    if output.endswith(os.sep) or os.path.isdir(output or "."):
        raise InputError(f"cannot write '{output}': it names a folder; give -o a name such as layer3.h5")
    paths = {layer: _name(output, layer, numbered=every_layer or len(layers) > 1) for layer in layers}
    for path in paths.values():
        _check_writable(path, prompts)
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
