"""Finds a model in a folder or on the hub, and reads what its small files say about it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from .messages import InputError, summarize


@dataclass(frozen=True)
class Source:
    location: str  # What from_pretrained takes.
    name: str  # What the fixture says: never a path of this machine.
    commit: str | None
    config: dict[str, Any]
    license: str
    credit: str

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    def fetch(self, file: str) -> Path | None:
        """One of the model's files, downloaded if need be, or None if it has no such file."""
        if self.commit is None:
            path = Path(self.location, file)
            return path if path.is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.location, file, revision=self.commit))
        except Exception as error:  # The client's errors share no base class, and change between releases.
            errors = huggingface_hub.errors
            unreachable = isinstance(error, errors.LocalEntryNotFoundError) and not huggingface_hub.is_offline_mode()
            if isinstance(error, errors.EntryNotFoundError) and not unreachable:
                return None
            raise InputError(
                f"cannot download {file} of {self.name} ({summarize(error)}); check the network and the free space"
            ) from error


def _special_float(value: dict[str, Any]) -> Any:
    """transformers writes infinity as {"__float__": "Infinity"}."""
    return float(value["__float__"]) if set(value) == {"__float__"} else value


def _read_config(config: Path) -> dict[str, Any]:
    try:
        settings = json.loads(config.read_bytes(), object_hook=_special_float)
        return {**settings, "model_type": str(settings["model_type"])}
    except OSError as error:
        raise InputError(f"cannot read {config}: {error.strerror}; give --model a Hugging Face model folder") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{config} is not JSON with a model_type; restore it from the model's source") from error


def _license(card: Path) -> str:
    text = card.read_text(encoding="utf-8-sig", errors="replace") if card.is_file() else ""
    header = re.match(r"\s*---\n(.*?)\n---", text, re.DOTALL)
    fields = dict(re.findall(r"^(license(?:_name)?): *['\"]?([^'\"\n]+)", header[1] if header else "", re.MULTILINE))
    # Cards with a custom licence say "license: other", and name it in license_name.
    return str(fields.get("license_name") or fields.get("license") or "unknown").strip()


def _from_folder(folder: Path, revision: str | None) -> Source:
    if revision:
        raise InputError(f"--revision applies to hub models, and {folder} is a folder; leave it out")
    name = folder.resolve().name
    config = _read_config(folder / "config.json")
    credit = f"weights and activations of the model {name}"
    return Source(str(folder), name, None, config, _license(folder / "README.md"), credit)


def _from_hub(name: str, revision: str | None) -> Source:
    try:
        config = Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision))
    except Exception as error:  # The client's errors share no base class, and change between releases.
        raise InputError(
            f"the model '{name}' is not a folder and could not be fetched from the hub ({summarize(error)}); "
            "check --model, --revision and the network, and run `hf auth login` for a gated model"
        ) from error
    # The cache names a snapshot by its commit. Pinning it keeps a moving branch from mixing two revisions.
    commit = config.parent.name
    try:
        license_name = _license(Path(huggingface_hub.hf_hub_download(name, "README.md", revision=commit)))
    except (OSError, huggingface_hub.errors.EntryNotFoundError):  # A model need not have a card.
        license_name = "unknown"
    credit = f"weights and activations of {name}, published by {name.split('/')[0]}"
    return Source(name, name, commit, _read_config(config), license_name, credit)


def find_source(model: str, revision: str | None) -> Source:
    path = Path(model)
    if model and path.is_dir():
        return _from_folder(path, revision)
    if path.is_file() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
        raise InputError(f"the model '{model}' is not a folder; give --model a model's folder or a hub id (owner/name)")
    return _from_hub(model, revision)
