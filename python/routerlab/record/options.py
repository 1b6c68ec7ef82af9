"""The command line."""

import argparse
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from .messages import InputError

DEFAULT_TOKENS = 4096


@dataclass(frozen=True)
class Options:
    model: str
    layers: tuple[int, ...]
    prompts: Path | None
    tokens: int
    revision: str | None
    device: str
    dtype: str
    output: str


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def _layers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of layer numbers from 0, such as 3 or 0,3,11")
    return tuple(sorted({int(part) for part in text.split(",")}))


def _tokens(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def parse_options(arguments: Sequence[str] | None) -> Options:
    parser = _Parser(prog="router-fixture record", description="Record a Hugging Face model's router as a fixture.")
    parser.add_argument("--model", required=True, help="a hub id or a folder")
    parser.add_argument("--layers", required=True, type=_layers, help="layer numbers from 0, separated by commas")
    parser.add_argument("--prompts", type=Path, help="a text file, with a line of %%%%%% between prompts")
    parser.add_argument("--tokens", type=_tokens, default=DEFAULT_TOKENS, help="tokens to record (%(default)s)")
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--dtype", choices=["auto", "bf16", "fp16", "fp32"], default="auto")
    parser.add_argument("-o", "--output", required=True, help="the fixture; {layer} stands for the layer's number")
    return Options(**vars(parser.parse_args(arguments)))


def portable_command(options: Options, model: str, commit: str | None) -> str:
    """The command that repeats a recording. Fixtures get shared, so paths are cut down to their last part."""
    words = ["router-fixture", "record", "--model", model]
    if commit:
        words += ["--revision", commit]
    words += ["--layers", ",".join(map(str, options.layers))]
    if options.prompts:
        words += ["--prompts", options.prompts.name]
    words += ["--tokens", str(options.tokens)]
    for flag, value in (("--device", options.device), ("--dtype", options.dtype)):
        if value != "auto":
            words += [flag, value]
    return shlex.join([*words, "-o", Path(options.output).name])
