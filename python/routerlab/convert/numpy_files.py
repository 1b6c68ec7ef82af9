""".npy and .npz. np.load would read a member of an archive whole, and pass over bytes after the values."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..record.messages import InputError
from .arrays import Array, Values, label_of, reading, require_numbers, type_name


def _array(header: IO[bytes], label: str, open_whole: Callable[[], IO[bytes]]) -> Array:
    version = npy.read_magic(header)[0]
    if version not in (1, 2, 3):
        raise InputError(f"{label}: its .npy version is {version}, and versions 1 to 3 are read")
    shape, is_fortran, dtype = (npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0)(header)
    start = header.tell()

    def load() -> Values:
        require_numbers(dtype, label)
        with reading(label), open_whole() as file:
            data = np.memmap(file, mode="r")[start:]
            if len(data) > math.prod(shape) * dtype.itemsize:
                raise InputError(
                    f"{label} has bytes after its values: it is damaged, or np.save appended to it. Save one array"
                )
            return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C")

    return Array(label, type_name(dtype), shape, load)


def read_npy(path: Path) -> dict[str, Array]:
    with path.open("rb") as header:
        return {"": _array(header, str(path), lambda: path.open("rb"))}


def _unpacked(path: Path, member: str, scratch: Path) -> IO[bytes]:
    file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (the caller closes it)
    with zipfile.ZipFile(path) as archive, archive.open(member) as packed:
        shutil.copyfileobj(packed, file)
    file.flush()
    return file


def read_npz(path: Path, archive: zipfile.ZipFile, scratch: Path) -> dict[str, Array]:
    arrays = {}
    for member in archive.namelist():
        if (name := member.removesuffix(".npy")) != member:
            with archive.open(member) as header:
                arrays[name] = _array(header, label_of(path, name), partial(_unpacked, path, member, scratch))
    return arrays
