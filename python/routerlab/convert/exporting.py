"""A fixture as one safetensors file, which import turns back into the same fixture."""

from typing import Any

import h5py
import numpy as np

from .._paths import root
from ..record.messages import InputError, say
from ..record.outputs import replacing
from .arrays import BF16, Values
from .names import counted
from .native import require_no_input, router_fixture, scratch_beside
from .safetensors_files import write_safetensors

_OTHER_FORMATS = (".h5", ".hdf5", ".npy", ".npz", ".pt")


class _Stored:
    """A dataset's rows, with their stored bits. h5py would widen bf16."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._id, self.shape = dataset.id, dataset.shape
        self.dtype = BF16 if dataset.id.get_type().get_size() < dataset.dtype.itemsize else dataset.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> Values:
        rows = range(self.shape[0])[index[0] if index else slice(None)]
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        space = self._id.get_space()
        space.select_hyperslab((rows.start, *[0] * (values.ndim - 1)), values.shape)
        self._id.read(h5py.h5s.create_simple(values.shape), space, values, self._id.get_type())
        return values


def _contents(file: h5py.File) -> tuple[dict[str, _Stored], dict[str, str]]:
    """Tensors and attributes, named by their paths, such as router/weight and router/top_k."""
    tensors = {}
    metadata = {name.replace("/", "%2F"): str(value) for name, value in file.attrs.items()}

    def add(path: str, member: Any) -> None:
        if path.count("/") >= 2 and path.split("/")[2].startswith("batch_size_"):
            return
        if isinstance(member, h5py.Dataset):
            tensors[path] = _Stored(member)
        else:
            metadata.update({f"{path}/{name}": str(v) for name, v in member.attrs.items() if name != "batch_sizes"})

    file.visititems(add)
    return tensors, metadata


def export_fixture(fixture: str | None, path: str | None) -> None:
    if path and path.endswith(_OTHER_FORMATS):
        raise InputError(f"export writes safetensors, not .{path.rpartition('.')[2]}: give -o FILE.safetensors")
    fixture = fixture or str(root() / "share/routerlab/granite_layer3.h5")
    with scratch_beside(path) as (output, scratch):
        require_no_input(output, [fixture])
        # The compiled reader settles odd types and layouts, and is safe from a damaged file.
        plain = scratch / "plain.h5"
        for note in router_fixture("rewrite", f"--fixture={fixture}", "-o", plain, labels={str(plain): str(output)}):
            say(f"note: {note}")
        with h5py.File(plain) as file, replacing(output) as temporary:
            tensors, metadata = _contents(file)
            write_safetensors(temporary, tensors, metadata)
    tokens = (tensors.get("hidden_states") or tensors["logits"]).shape[0]
    print(f"Wrote {counted(tokens, 'token')} to {path}")
