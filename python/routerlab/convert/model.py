"""What a config.json or a preset says of the router."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from ..record.messages import InputError
from ..record.model_config import describe
from .json_files import read_json_object
from .native import router_fixture
from .options import Request


@dataclass(frozen=True)
class Model:
    name: str = ""
    stated: bool = False  # By a config or a preset.
    known: bool = False  # Then `tensors` has every part of the router, and no other.
    hidden: int | None = None
    experts: int | None = None
    rule: Mapping[str, Any] = field(default_factory=dict)
    # By part, the names that a checkpoint may give it within a layer.
    tensors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    weight_layout: str | None = None
    unused: tuple[str, ...] = ()  # Settings.

    def part_of_plain_bias(self) -> str | None:
        """A router's `bias` is added to the logits in some families, and only ranks the experts in others."""
        return next((part for part in ("bias", "selection_bias") if part in self.tensors), None)


def _tidied(value: Any) -> Any:
    """Templates and spreadsheets leave "8" for 8, and names in upper case."""
    if isinstance(value, dict):
        return {name.strip().lower(): _tidied(member) for name, member in value.items()}
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower())
        return value.strip().lower()
    return value


def _of_config(path: Path, layer: int | None) -> Model:
    config = _tidied(read_json_object(path))
    try:
        said = describe(config, layer)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return Model(
        said.model_type,
        stated=True,
        known=said.known,
        hidden=said.hidden,
        experts=said.experts,
        rule=said.rule,
        tensors=said.tensors,
        weight_layout=said.weight_layout,
        unused=tuple(said.unused),
    )


def _of_preset(name: str, scratch: Path) -> Model:
    path = scratch / "preset.h5"
    try:
        router_fixture("synth", f"--model={name}", "--tokens=1", "-o", path)
    except InputError as error:
        raise InputError(
            f"there is no preset '{name}' (synth --list shows them): give the model's --config config.json"
        ) from error
    with h5py.File(path) as file:
        router = file["router"]
        experts, hidden = router["weight"].shape
        parts = dict.fromkeys([*router, *({"given_ids"} & set(file))], ())
        return Model(file.attrs["model"], True, True, hidden, experts, dict(router.attrs), parts)


def config_path(request: Request) -> Path | None:
    """A checkpoint's own config serves where no other source of the rule is given."""
    if request.config:
        return Path(request.config, "config.json") if os.path.isdir(request.config) else Path(request.config)
    if request.checkpoint and not request.preset:
        folder = request.checkpoint if os.path.isdir(request.checkpoint) else os.path.dirname(request.checkpoint)
        return path if os.path.exists(path := Path(folder, "config.json")) else None
    return None


def find_model(request: Request, scratch: Path) -> Model:
    if request.preset:
        return _of_preset(request.preset, scratch)
    path = config_path(request)
    return _of_config(path, request.layer) if path else Model()
