"""Reads chosen tensors of a checkpoint. Only the shards that hold them are downloaded and opened."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors
import torch

from .messages import InputError, say, summarize
from .source import Source

Reader = Callable[[], torch.Tensor]
_ENTRY_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def _open(path: Path) -> dict[str, Reader]:
    try:
        if path.suffix == ".safetensors":
            # A mapping would keep the packed weights resident beside the expanded ones.
            opener: Any = safetensors.safe_open
            file = opener(path, framework="pt", backend="pread")
            return {name: partial(file.get_tensor, name) for name in file.offset_keys()}
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return {name: tensor.clone for name, tensor in tensors.items()}
    except Exception as error:  # A damaged file can raise nearly anything.
        raise InputError(f"cannot load the weights in {path.name} ({summarize(error)}); download it again") from error


def _read_index(path: Path) -> dict[str, str]:
    try:
        shards = dict(json.loads(path.read_bytes())["weight_map"])
        paths = [PurePosixPath(shard) for shard in set(shards.values())]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path.name} is not JSON with a weight_map; restore it from the model's source") from error
    for shard in paths:
        if shard.is_absolute() or ".." in shard.parts:
            raise InputError(f"{path.name} names {shard}, outside the model's folder; restore it from its source")
    return shards


def _from_shards(source: Source, shards: Mapping[str, str], wanted: Callable[[str], bool]) -> dict[str, Reader]:
    names_by_shard: dict[str, list[str]] = {}
    for name in filter(wanted, shards):
        names_by_shard.setdefault(shards[name], []).append(name)
    readers = {}
    for number, (shard, names) in enumerate(sorted(names_by_shard.items()), 1):
        say(f"shard {number} of the {len(names_by_shard)} needed, out of {len(set(shards.values()))}: {shard}")
        path = source.fetch(shard)
        if path is None:
            raise InputError(f"{source.name} lacks {shard}, which holds {names[0]}; download that file")
        held = _open(path)
        for name in names:
            if name not in held:
                raise InputError(f"{shard} of {source.name} lacks {name}, which its index lists; download it again")
            readers[name] = held[name]
    return readers


def _find_entry_file(source: Source) -> Path:
    failures = []
    for file in _ENTRY_FILES:
        try:
            if path := source.fetch(file):
                return path
        except InputError as error:  # A mirror, or a cache without a network, cannot say that a file does not exist.
            failures.append(error)
    if failures:
        raise failures[0]
    raise InputError(f"{source.name} has no model.safetensors, pytorch_model.bin or index of shards; download them")


def open_checkpoint(source: Source, wanted: Callable[[str], bool]) -> dict[str, Reader]:
    """For each wanted name, a function that reads the tensor."""
    path = _find_entry_file(source)
    if path.suffix == ".json":
        return _from_shards(source, _read_index(path), wanted)
    return {name: reader for name, reader in _open(path).items() if wanted(name)}
