"""torch.save's files, through torch's restricted loader, which runs no code of theirs."""

import pickle
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..record.messages import InputError, MachineError, summarize
from .arrays import BF16, Array, Values, label_of, quantised, reading, require_numbers, type_name
from .pickle_protocol import in_protocol_2

_MOST_LEVELS = 32
_MOST_MEMBERS = 1_000_000
_MOST_EXPANDED_BYTES = 2 << 30


def _allowed_globals() -> list[Any]:
    """What holds only data: numpy's arrays and scalars, the results of topk and sort, and plain containers."""
    one: Any = np.zeros(1)
    makers = [one.__reduce__()[0], one[0].__reduce__()[0], one.__reduce_ex__(5)[0]]
    return [
        *(np.ndarray, np.dtype, list, dict, bytes),
        *{type(np.dtype(code)) for code in np.typecodes["All"] if code != "O"},
        # numpy 2 renamed the module.
        *(
            (maker, f"numpy.{core}.{maker.__module__.rpartition('.')[2]}.{maker.__name__}")
            for maker in makers
            for core in ("core", "_core")
        ),
        *(kind for kind in vars(torch.return_types).values() if isinstance(kind, type) and issubclass(kind, tuple)),
        (lambda *_factory: {}, "collections.defaultdict"),  # The loader fills only plain dicts.
    ]


def _loadable(path: Path, archive: zipfile.ZipFile, description: str, scratch: Path) -> Path:
    """The file, or a copy that torch can map. It would take compressed bytes for values, and trusts one suffix."""
    is_plain = all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
    with archive.open(description) as start:
        if start.read(2) == b"\x80\x02" and is_plain and path.suffix != ".safetensors":
            return path
    copy = Path(tempfile.mkdtemp(dir=scratch), "copy.pt")
    with zipfile.ZipFile(copy, "w") as packed:
        for name in archive.namelist():
            with archive.open(name) as old, packed.open(name, "w", force_zip64=True) as new:
                new.write(in_protocol_2(old.read())) if name == description else shutil.copyfileobj(old, new)
    return copy


def _open_archive(path: Path) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(path)
    for entry in archive.infolist():
        if entry.CRC == 0:
            del entry.CRC  # torch can be told to write none. zipfile then compares none.
    return archive


def _compare_checksums(path: Path, size: int) -> None:
    """Of the entries that have this size, as torch compares none when it maps a file."""
    with reading(path), _open_archive(path) as archive:
        for entry in archive.infolist():
            if entry.file_size == size:
                with archive.open(entry) as stream:
                    while stream.read(1 << 24):
                        pass


def _members(value: Any, name: str, level: int = 0) -> Iterator[tuple[str, Any]]:
    """Every member of nested containers, and the containers too, named as layers.3.ids."""
    if level > _MOST_LEVELS:
        raise RecursionError
    yield name, value
    if isinstance(value, dict):
        keys, value = [key if isinstance(key, str | int) else at for at, key in enumerate(value)], value.values()
    elif isinstance(value, list | tuple):
        keys = getattr(value, "__match_args__", range(len(value)))  # type: ignore[arg-type]
    else:
        return
    for key, member in zip(keys, value, strict=True):
        yield from _members(member, f"{name}.{key}" if name else str(key), level + 1)


def _values(tensor: torch.Tensor | Values, path: Path, label: str) -> Values:
    if isinstance(tensor, np.ndarray):
        require_numbers(tensor.dtype, label)
        return tensor
    if tensor.is_meta or tensor.layout != torch.strided:
        raise InputError(f"{label} is sparse, or holds no values: save a dense tensor")
    stored_bytes = tensor.untyped_storage().nbytes()
    if tensor.nbytes > max(stored_bytes, _MOST_EXPANDED_BYTES):
        raise InputError(f"{label} is a view that repeats its values for over 2 GiB: save it after .contiguous()")
    _compare_checksums(path, stored_bytes)
    tensor = tensor.detach().resolve_neg()
    try:
        values = tensor.view(torch.int16).numpy().view(BF16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    except (TypeError, RuntimeError) as error:
        raise quantised(label, str(tensor.dtype)) from error
    require_numbers(values.dtype, label)
    return values


def _load(path: Path, loadable: Path) -> Any:
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(_allowed_globals()):
            warnings.simplefilter("ignore")
            return torch.load(loadable, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        # torch's own message advises loading it without the restriction.
        cause = error.__context__ or error
        needed = match[1] if (match := re.search(r"GLOBAL (\S+)", str(cause))) else f"more ({summarize(cause)})"
        raise InputError(
            f"{path}: beside tensors and plain values it needs {needed}, and pickled code is never run: "
            "save a dict of tensors"
        ) from error
    except RuntimeError as error:
        if "unable to mmap" in str(error):
            raise MachineError(f"{path}: torch cannot map a file larger than memory: save it as safetensors") from error
        raise


def read_torch(path: Path, description: str, scratch: Path) -> tuple[dict[str, Array], dict[str, float | str]]:
    """The tensors, and the plain values beside them. `description` is the archive's pickle."""
    with _open_archive(path) as archive:
        _compare_checksums(path, archive.getinfo(description).file_size)
        loaded = _load(path, _loadable(path, archive, description, scratch))
    arrays: dict[str, Array] = {}
    plain: dict[str, float | str] = {}
    try:
        for count, (name, value) in enumerate(_members(loaded, "")):
            if count > _MOST_MEMBERS:
                raise RecursionError
            if isinstance(value, int | float | str | np.generic):
                plain[name] = np.asarray(value).item()
            elif isinstance(value, torch.Tensor | np.ndarray):
                if name in arrays:
                    raise InputError(f"{path}: two of its tensors are named '{name}': rename one")
                is_numpy = isinstance(value, np.ndarray)
                dtype = type_name(value.dtype) if is_numpy else str(value.dtype).removeprefix("torch.")  # type: ignore[arg-type]
                dtype = re.sub(r"^float(?=\d\d)", "fp", dtype.replace("bfloat", "bf"))
                label = label_of(path, name)
                arrays[name] = Array(label, dtype, tuple(value.shape), partial(_values, value, path, label))
    except RecursionError as error:
        raise InputError(
            f"{path}: its containers are too large, too deep, or hold themselves: save a flat dict of tensors"
        ) from error
    return arrays, plain
