"""The command line."""

import argparse
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NoReturn

from .messages import InputError
from .overrides import SWITCHED_OFF_BY_ZERO, Overrides
from .rule import GROUP_SCORES, SCORINGS

DEFAULT_TOKENS = 4096
EXPERT_DTYPES = ("bf16", "mxfp4")


@dataclass(frozen=True)
class Options:
    model: str
    layers: tuple[int, ...] | None  # None is every MoE layer.
    prompts: Path | None
    tokens: int
    revision: str | None
    device: str
    dtype: str
    output: str
    overrides: Overrides
    token_ids: bool = False
    expert_dtype: str | None = None  # None leaves the experts out.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def parse_layers(text: str) -> tuple[int, ...] | None:
    if text.strip().lower() == "all":
        return None
    layers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise argparse.ArgumentTypeError(
                f"'{text}' is not 'all' or a list of layer numbers from 0, such as 3 or 0,3,8-11"
            )
        layers.update(span)
    return tuple(sorted(layers))


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _add_override_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the router, for a family that is not known (paths are within a layer)")
    group.add_argument("--router-module", metavar="PATH", help="the module with the router's linear layer: mlp.gate")
    group.add_argument("--scoring", choices=SCORINGS)
    group.add_argument("--renormalize", action=argparse.BooleanOptionalAction, help="divide the weights by their sum")
    group.add_argument("--epsilon", type=float, help="added to that sum (0)")
    group.add_argument("--scale", type=float, help="multiplies the weights (1)")
    group.add_argument("--groups", type=int, help="groups of experts (1)")
    group.add_argument("--top-groups", type=int, help="groups kept (1)")
    group.add_argument("--group-score", choices=GROUP_SCORES, help="(top2sum)")
    group.add_argument("--logit-scale", type=float, help="multiplies the logits (1)")
    group.add_argument("--bias-on-logits", action=argparse.BooleanOptionalAction, help="and not on the scores")
    for name, kind in SWITCHED_OFF_BY_ZERO.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help="see docs/routing.md (0)")
    group.add_argument("--selection-bias", metavar="PATH", help="the tensor added to the scores to choose experts")
    group.add_argument("--expert-scale", metavar="PATH", help="the tensor that scales each expert's weight")
    group.add_argument("--top-k", type=int, help="needed only if the model's own choice cannot be seen")


def parse_options(arguments: Sequence[str] | None) -> Options:
    parser = _Parser(prog="router-fixture record", description="Record a Hugging Face model's router as a fixture.")
    parser.add_argument("--model", required=True, help="a hub id or a folder")
    parser.add_argument(
        "--layers", required=True, type=parse_layers, help="layer numbers from 0, as in 0,3,8-11; or all"
    )
    parser.add_argument("--prompts", type=Path, help="JSON lines, or text with a line of %%%%%% between prompts")
    parser.add_argument("--tokens", type=parse_count, default=DEFAULT_TOKENS, help="tokens to record (%(default)s)")
    parser.add_argument("--token-ids", action="store_true", help="store them, though they spell out your prompts")
    parser.add_argument("--expert-dtype", choices=EXPERT_DTYPES, help="also store the experts, in this type")
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--dtype", choices=["auto", "bf16", "fp16", "fp32"], default="auto")
    parser.add_argument("-o", "--output", required=True, help="the fixture; {layer} stands for the layer's number")
    _add_override_flags(parser)
    values = vars(parser.parse_args(arguments))
    for name, value in values.items():
        if isinstance(value, str) and not value.strip() and name != "output":
            raise InputError(f"--{name.replace('_', '-')} is empty: give a value, or leave it out")
    overrides = Overrides(**{field.name: values.pop(field.name) for field in fields(Overrides)})
    return Options(**values, overrides=overrides)


def portable_command(options: Options, model: str, commit: str | None) -> str:
    """The command that repeats a recording. Fixtures get shared, so paths are cut down to their last part."""
    words = ["router-fixture", "record", "--model", model]
    if commit:
        words += ["--revision", commit]
    words += ["--layers", "all" if options.layers is None else ",".join(map(str, options.layers))]
    if options.prompts:
        words += ["--prompts", options.prompts.name]
    words += ["--tokens", str(options.tokens)]
    if options.token_ids:
        words.append("--token-ids")
    if options.expert_dtype:
        words += ["--expert-dtype", options.expert_dtype]
    for flag, value in (("--device", options.device), ("--dtype", options.dtype)):
        if value != "auto":
            words += [flag, value]
    return shlex.join([*words, *options.overrides.flags(), "-o", Path(options.output).name])
