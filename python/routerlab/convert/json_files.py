"""A config.json or a checkpoint's index, as people save them."""

import json
from pathlib import Path
from typing import Any

from ..record.messages import InputError, summarize
from .arrays import reading

_MOST_BYTES = 128 << 20


def read_json_object(path: Path) -> dict[str, Any]:
    def without_contradictions(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for name, value in pairs:
            if members.setdefault(name, value) is not value and members[name] != value:
                raise InputError(f"{path}: it gives '{name}' twice, with different values: remove one")
        return members

    with reading(path):
        if path.stat().st_size > _MOST_BYTES or not path.is_file():
            raise InputError(f"{path} is not a plain file of at most {_MOST_BYTES >> 20} MB")
        try:
            # Given bytes, json sees through a BOM and UTF-16.
            value = json.loads(path.read_bytes(), object_pairs_hook=without_contradictions)
        except (json.JSONDecodeError, UnicodeError) as error:
            raise InputError(f"{path}: it is not valid JSON: {summarize(error)}") from error
        except RecursionError as error:
            raise InputError(f"{path}: its JSON is nested too deeply") from error
    if not isinstance(value, dict):
        raise InputError(f"{path}: its JSON is not an object with named members")
    return value
