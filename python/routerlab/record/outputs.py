"""Names the output files, checks them early, and replaces them atomically."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .messages import InputError

# These also cover a checkpoint's own files.
OTHER_FORMATS = (".safetensors", ".npy", ".npz", ".pt", ".bin", ".json")


def _name(output: str, layer: int, numbered: bool) -> Path:
    path = Path(output.replace("{layer}", str(layer)))
    return path.with_name(f"{path.stem}_layer{layer}{path.suffix}") if numbered and "{layer}" not in output else path


def _is_log(path: Path) -> bool:
    return any(os.path.exists(stream) and path.samefile(stream) for stream in ("/dev/stdout", "/dev/stderr"))


def require_writable(path: Path) -> None:
    try:
        if path.exists() and (not path.is_file() or _is_log(path)):
            raise InputError(f"cannot write {path}: it is not a regular file; give -o the name of one")
        if path.exists():
            os.close(os.open(path, os.O_WRONLY))
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give -o a file in a writable folder") from error


def cannot_write(path: Path, error: OSError) -> InputError:
    reason = os.strerror(error.errno) if error.errno else "HDF5 failed"
    return InputError(f"cannot write {path}: {reason}; free some space or give -o another folder")


def _check_writable(path: Path, prompts: Path | None) -> None:
    require_writable(path)
    if prompts and prompts.exists() and path.exists() and path.samefile(prompts):
        raise InputError(f"cannot write {path}: it is the prompts file; give -o another name")
    if path.suffix in OTHER_FORMATS:
        raise InputError(f"cannot write {path}: a fixture is HDF5; give -o a name such as layer3.h5")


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
    temporary = target.with_name(f".routerlab-{secrets.token_hex(8)}.tmp")  # Process ids repeat across nodes.
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            with suppress(OSError):  # Only root can give a file away.
                os.chown(temporary, target.stat().st_uid if os.geteuid() == 0 else -1, target.stat().st_gid)
            shutil.copymode(target, temporary)
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        temporary.unlink(missing_ok=True)
