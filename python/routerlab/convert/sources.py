"""A dump or a checkpoint, from which tensors are taken by name."""

import os
import shlex
import zipfile
from pathlib import Path

from ..record.messages import InputError
from .arrays import Array, reading
from .json_files import read_json_object
from .numpy_files import read_npy, read_npz
from .safetensors_files import read_safetensors

_CHECKPOINT_FILES = (
    *("model.safetensors.index.json", "model.safetensors"),
    *("pytorch_model.bin.index.json", "pytorch_model.bin"),
)
# By how a file starts.
_OTHER_FORMATS = {
    b"\x89HDF": "it is an HDF5 file, which needs no import: see docs/fixtures.md",
    b"version https://git-lfs": "it is only a Git LFS pointer: run git lfs pull",
    b"\x80": "it is a bare pickle, or in the format of torch before 1.6: save it again with a plain torch.save",
    b"": "it is not a safetensors, .npy, .npz or .pt file, or its start is damaged",
}
_MOST_NAMES_SHOWN = 8


def split_name(text: str) -> tuple[str, str | None]:
    """Of FILE or FILE:NAME. Both can hold colons, so the path is the longest start that exists."""
    file = text
    while file and not os.path.exists(file):
        file = file.rpartition(":")[0]
    file = file or text.rpartition(":")[0] or text
    return file, None if file == text else text[len(file) + 1 :]


def some_of(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES_SHOWN
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + (f" and {more} more (import --list shows them)" if more > 0 else "")


def _file_of(text: str) -> Path:
    if not os.path.exists(text):
        raise InputError(f"there is no file {shlex.quote(text)}")
    if not os.path.isdir(text):
        return Path(text)
    for name in _CHECKPOINT_FILES:
        if os.path.exists(path := Path(text, name)):
            return path
    raise InputError(f"the folder {shlex.quote(text)} has none of {', '.join(_CHECKPOINT_FILES)}: name a file")


def _read_index(path: Path) -> dict[str, Path]:
    shards = read_json_object(path).get("weight_map")
    if not isinstance(shards, dict):
        raise InputError(
            f"{path}: it has no weight_map, so it is not a checkpoint's index. A config.json goes after --config"
        )
    for name, shard in shards.items():
        if not isinstance(shard, str) or os.path.normpath(shard).split(os.sep)[0] in ("", ".", ".."):
            raise InputError(f"{path}: the shard of '{name}' is not a file in the index's own folder")
    return {name: path.parent / shard for name, shard in shards.items()}


class Source:
    """A tensor file, or a sharded checkpoint's index. A shard is opened only for its own tensors."""

    def __init__(self, path: Path, files: "Files") -> None:
        self.path = path
        self.shards: dict[str, Path] = {}
        self.metadata: dict[str, str] = {}
        self.plain_values: dict[str, float | str] = {}
        self._arrays: dict[str, Array] = {}
        self._files = files
        if path.suffix.lower() == ".json":
            self.shards = _read_index(path)
        else:
            with reading(path):
                self._read()
        self.names = sorted(self.shards or self._arrays)  # A file's only, unnamed tensor has the name "".
        if not self.names:
            raise InputError(f"{path} holds no tensors")

    def _read(self) -> None:
        """The contents tell the format."""
        path = self.path
        if not path.stat().st_size or not path.is_file():
            raise InputError(f"{path}: it is {'empty' if path.is_file() else 'not a plain file'}")
        with path.open("rb") as file:
            start = file.read(32)
        if start.startswith(b"\x93NUMPY"):
            self._arrays = read_npy(path)
        elif start.startswith((b"PK\3\4", b"PK\5\6")):
            with zipfile.ZipFile(path) as archive:
                self._read_archive(archive)
        elif start[7:9] == b"\0{":
            self._arrays, self.metadata = read_safetensors(path)
        else:
            raise InputError(f"{path}: {next(why for mark, why in _OTHER_FORMATS.items() if start.startswith(mark))}")

    def _read_archive(self, archive: zipfile.ZipFile) -> None:
        pickles = [name for name in archive.namelist() if name.split("/", 1)[-1] == "data.pkl"]
        if not pickles:
            self._arrays = read_npz(self.path, archive, self._files.scratch)
            return
        from .torch_files import read_torch  # Only these files are worth the seconds that torch takes to import.

        self._arrays, self.plain_values = read_torch(self.path, pickles[0], self._files.scratch)

    def full_name(self, name: str) -> str:
        """The members of a dump's `value` go by their own names too. Refuses a name that is not here."""
        for full in (name, f"value.{name}"):
            if full in self.shards or full in self._arrays:
                return full
        if self.names == [""]:
            raise InputError(f"{self.path} holds one tensor without a name: leave out ':{name}'")

        def likeness(other: str) -> int:
            return sum(len(os.path.commonprefix([name[::step], other[::step]])) for step in (1, -1))

        nearest = some_of(sorted(self.names, key=likeness, reverse=True))
        raise InputError(f"{self.path} has no tensor '{name}': add :NAME to the path, with one of {nearest}")

    def array(self, name: str) -> Array:
        holder = self._files.open_file(self.shards[name]) if self.shards else self
        if name not in holder._arrays:
            raise InputError(f"{holder.path} has no tensor {name}, though its index says so")
        return holder._arrays[name]


class Files:
    """Opens each file once. What must be unpacked goes into `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.opened: dict[Path, Source] = {}

    def open_file(self, path: Path) -> Source:
        if path not in self.opened:
            self.opened[path] = Source(path, self)
        return self.opened[path]

    def open(self, file_or_folder: str) -> Source:
        return self.open_file(_file_of(file_or_folder))
