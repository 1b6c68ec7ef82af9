"""Prompts as JSON lines, or as one JSON list: text, chat messages or token ids."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .messages import InputError

_KEYS = ("input_ids", "messages", "text", "prompt")
_ADVICE = 'write one {"text": "..."} to a line'


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]


Prompt = str | Chat | list[int]


def is_json_lines(text: str, path: Path) -> bool:
    """By its name, or else by its first line, since a pipe has no telling name."""
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return True
    try:
        first = json.loads(text.lstrip().partition("\n")[0])
    except (ValueError, RecursionError):
        return False
    return isinstance(first, dict) and any(key in first for key in _KEYS)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is kind for item in value)


def _unpadded_ids(entry: dict[str, Any]) -> list[int]:
    ids = entry["input_ids"]
    if not _is_list_of(int, ids) or min(ids, default=0) < 0:
        raise ValueError('"input_ids" is not a list of whole numbers from 0')
    mask = entry.get("attention_mask", [1] * len(ids))
    if not isinstance(mask, list) or len(mask) != len(ids) or any(kept not in (0, 1) for kept in mask):
        raise ValueError('"attention_mask" is not a 0 or 1 for each of "input_ids"')
    return [token for token, kept in zip(ids, mask, strict=True) if kept]


def _prompt(entry: Any) -> Prompt:
    json.dumps(entry, ensure_ascii=False).encode()  # Half of a surrogate pair would crash the tokenizer.
    if isinstance(entry, str):
        return entry
    key = next((key for key in _KEYS if entry.get(key) is not None), None) if isinstance(entry, dict) else None
    if key is None:
        raise ValueError(f"it is neither a string nor an object with one of {', '.join(_KEYS)}")
    if key == "input_ids":
        return _unpadded_ids(entry)
    if key == "messages":
        if not entry[key] or not _is_list_of(dict, entry[key]):
            raise ValueError('"messages" is not a list of objects with a role and content')
        return Chat(entry[key])
    if not isinstance(entry[key], str):
        raise ValueError(f'"{key}" is not a string')
    return str(entry[key])


def _entries(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Each with its place in the file."""
    is_list = text.lstrip().startswith("[")
    # Not splitlines(), which also cuts at characters that JSON allows inside a string.
    for number, part in enumerate([text] if is_list else text.split("\n"), 1):
        if not part.strip():
            continue
        try:
            value = json.loads(part)
        except json.JSONDecodeError as error:
            place = f"line {number + error.lineno - 1} of {path}"
            raise InputError(f"{place}: it is not JSON at column {error.colno}; {_ADVICE}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {number} of {path}: {error}; {_ADVICE}") from error
        if is_list:
            yield from ((f"item {index}", entry) for index, entry in enumerate(value, 1))
        else:
            yield f"line {number}", value


def parse_json_lines(text: str, path: Path) -> list[Prompt]:
    prompts = []
    for place, entry in _entries(text, path):
        try:
            if prompt := _prompt(entry):
                prompts.append(prompt)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place} of {path}: {error}; {_ADVICE}") from error
    return prompts
