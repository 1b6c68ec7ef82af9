"""Finds the tensors that an import asks for. Flags win over the checkpoint, which wins over the files."""

import os
import re
import shlex
from dataclasses import dataclass, field

from ..record.families import ANY_TENSORS
from ..record.messages import InputError
from .arrays import Array
from .model import Model
from .names import PARTS, counted, flag_of, part_called
from .options import Request
from .sources import Files, Source, some_of, split_name

# Towers for images and sound, draft models and Switch's decoder number their layers too.
_OTHER_STACKS = re.compile(r"vision|visual|audio|sound|talker|code2wav|\bmtp|^decoder\.$")


@dataclass
class Found:
    parts: dict[str, Array] = field(default_factory=dict)
    places: dict[str, tuple[Source, str]] = field(default_factory=dict)  # Of each part: its source, and its name there.
    # The names of tensors that were used, or whose part was taken from elsewhere.
    settled: set[str] = field(default_factory=set)
    # From a file that export wrote: its recordings, norm, experts and all its attributes, by their paths.
    exported_arrays: dict[str, Array] = field(default_factory=dict)
    exported_attributes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, part: str, source: Source, name: str, chosen: set[str]) -> None:
        """`chosen` are the parts that something stronger gives."""
        self.settled.add(name)
        if part in chosen:
            return
        array = source.array(name)
        if part in self.parts:
            first = self.parts[part].label
            raise InputError(f"both {first} and {array.label} could be the {part}: choose with {flag_of(part)}")
        self.parts[part], self.places[part] = array, (source, name)


def is_export(source: Source) -> bool:
    return "router/top_k" in source.metadata


def _flagged_name(source: Source, part: str) -> str:
    if len(source.names) == 1:
        return source.names[0]
    likely = ["value"] if "value" in source.names else [name for name in source.names if part_called(name) == part]
    return likely[0] if len(likely) == 1 else source.full_name(part)


def _checkpoint_parts(model: Model) -> dict[str, str]:
    """By a tensor's name within a layer. A part that a known model lacks is not taken, and so is reported."""
    plain = model.part_of_plain_bias()
    parts = {name.removesuffix("weight") + "bias": plain for name in ANY_TENSORS["weight"] if plain}
    for part, names in (*ANY_TENSORS.items(), *model.tensors.items()):
        is_idle = part == "selection_bias" and "hash_table" in model.tensors
        if part in model.tensors or is_idle or (not model.known and part in PARTS):
            parts |= dict.fromkeys(names, part)
    return parts


def _find_in_checkpoint(found: Found, folder: str, request: Request, model: Model, files: Files) -> None:
    if request.layer is None:
        raise InputError("--checkpoint needs --layer N, to say whose router to take")
    if not os.path.exists(folder):
        raise InputError(
            f"there is no folder {shlex.quote(folder)}. import downloads nothing: for a hub model, give what "
            "`hf download` prints"
        )
    source, parts = files.open(folder), _checkpoint_parts(model)
    flagged = set(found.settled)
    for name in source.names:
        match = re.fullmatch(rf"(.*?)(?:layers|blocks?)\.{request.layer}\.(.+)", name)
        if match and match[2] in parts and not _OTHER_STACKS.search(match[1]) and name not in flagged:
            found.add(parts[match[2]], source, name, set(request.parts))
    if "weight" not in found.parts:
        raise InputError(
            f"{source.path} has no router that is known in layer {request.layer}: choose an MoE layer, or give "
            "--weight PATH:NAME"
        )


def _find_in_file(found: Found, source: Source, model: Model, chosen: set[str]) -> None:
    if is_export(source):
        found.exported_attributes = source.metadata
    # A lone tensor goes by the name of its file.
    called = {name: part_called(source.path.stem if name in ("", "value") else name) for name in source.names}
    unused = []
    for name, part in called.items():
        if part == "bias" and not is_export(source) and model.part_of_plain_bias() == "selection_bias":
            # Beside a selection bias of another name it is neither, and is left to be reported.
            part = None if "selection_bias" in called.values() else "selection_bias"
        if (source, name) in found.places.values():
            continue  # A flag has said what it is.
        if part:
            found.add(part, source, name, chosen)
        elif is_export(source) and name.startswith(("outputs/", "norm/", "experts/")):
            found.exported_arrays[name] = source.array(name)
            found.settled.add(name)
        elif not name.startswith("meta."):
            unused.append(name)
    if unused == source.names:
        example = shlex.quote(str(source.path)) + (f":{unused[0]}" if unused[0] else "")
        raise InputError(
            f"no tensor of {source.path} is named as a part of a fixture: give {example} after the flag that says "
            "what it is, such as --hidden-states, --weight or --expert-ids"
        )
    if unused:
        found.notes.append(f"{counted(len(unused), 'tensor')} of {source.path} went unused: {some_of(unused)}")


def find_parts(request: Request, model: Model, files: Files) -> Found:
    found = Found()
    for part, text in request.parts.items():
        file, name = split_name(text)
        source = files.open(file)
        found.add(part, source, _flagged_name(source, part) if name is None else source.full_name(name), set())
    if request.checkpoint:
        _find_in_checkpoint(found, request.checkpoint, request, model, files)
    chosen = set(found.parts)
    for file in request.files:
        _find_in_file(found, files.open(file), model, chosen)
    for part, array in found.parts.items():
        found.parts[part] = array.holding(array.values)  # What cannot be read is refused now.
    return found
