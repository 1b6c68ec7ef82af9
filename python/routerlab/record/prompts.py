"""Reads prompts and cuts them into the token sequences that the model runs on."""

import codecs
import re
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path

from .json_prompts import Chat, Prompt, is_json_lines, parse_json_lines
from .messages import InputError

_SEPARATOR = re.compile(r"^[ \t]*%%%[ \t]*$", re.MULTILINE)


def _decode(data: bytes, path: Path) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"cannot decode the prompts file {path} at byte {error.start}; save it as UTF-8") from error
    # Binary files, and UTF-16 without its mark, can happen to be valid UTF-8.
    if "\0" in text:
        raise InputError(f"the prompts file {path} holds NUL bytes, so it is not plain text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _split(text: str) -> list[str]:
    # The first line keeps its indentation, which matters in code.
    return [re.sub(r"\A\s*\n", "", part).rstrip() for part in _SEPARATOR.split(text) if part.strip()]


def read_prompts(path: Path | None) -> Sequence[Prompt]:
    """The prompts in a file, or the built-in ones."""
    if path is None:
        return _split((resources.files(__package__) / "default_prompts.txt").read_text(encoding="utf-8"))
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the prompts file {path}: {error.strerror}; check --prompts") from error
    text = _decode(data, path)
    prompts = parse_json_lines(text, path) if is_json_lines(text, path) else _split(text)
    if not prompts:
        raise InputError(f"the prompts file {path} holds no text; add some, or omit --prompts to use the built-in ones")
    return prompts


def tokenize(
    prompts: Sequence[Prompt], encode: Callable[[str | Chat], list[int]], tokens: int, window: int
) -> list[list[int]]:
    """The first `tokens` tokens, as sequences of at most `window`. Each runs alone, so none needs padding."""
    sequences: list[list[int]] = []
    for prompt in prompts:
        if tokens == 0:
            break
        ids = (prompt if isinstance(prompt, list) else encode(prompt))[:tokens]
        tokens -= len(ids)
        sequences += [ids[start : start + window] for start in range(0, len(ids), window)]
    return sequences
