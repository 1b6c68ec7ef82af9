"""safetensors: the length of a JSON header, the header, then the values.

The library checks a file, but cannot write one in pieces, nor slice a bf16 tensor of one that is larger than memory.
"""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from .arrays import BF16, Array, Values, label_of, pieces, quantised, type_name

_TYPES: dict[str, np.dtype[Any]] = {
    "BF16": BF16,
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "fiu" for size in (2, 4, 8)},
    "I8": np.dtype("i1"),
    "U8": np.dtype("u1"),
}


def read_safetensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors and the metadata."""
    with safe_open(path, "numpy") as checked:
        metadata = checked.metadata() or {}
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)

    def load(name: str) -> Values:
        entry = header[name]
        if entry["dtype"] not in _TYPES:
            raise quantised(label_of(path, name), entry["dtype"])
        return np.ndarray(entry["shape"], _TYPES[entry["dtype"]], data, start + entry["data_offsets"][0])

    names = {stored: type_name(dtype) for stored, dtype in _TYPES.items()} | {"BF16": "bf16"}
    return {
        name: Array(label_of(path, name), names.get(one["dtype"], one["dtype"]), (*one["shape"],), partial(load, name))
        for name, one in header.items()
    }, metadata


def write_safetensors(path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """`tensors` need only a shape, a dtype, and rows that can be sliced."""
    names = {dtype: stored for stored, dtype in _TYPES.items()}
    # Wider types first, so that each is aligned.
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    outlines = {name: np.broadcast_to(np.zeros((), tensors[name].dtype), tensors[name].shape) for name in order}
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, outline in outlines.items():
        offsets = [end, end := end + outline.nbytes]
        header[name] = {"dtype": names[outline.dtype], "shape": outline.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, outline in outlines.items():
            for index in pieces(outline):
                file.write(tensors[name][index].tobytes())
