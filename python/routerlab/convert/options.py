"""The command lines."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ..record.messages import InputError
from .names import PARTS, flag_of

# Attributes of /router. Their values are checked where fixtures are read.
_SETTINGS = {
    "top_k": ("N", "Experts per token"),
    "scoring": ("NAME", "softmax (default), sigmoid or sqrtsoftplus"),
    "epsilon": ("X", "Added to the sum when renormalising (default: 0)"),
    "scale": ("X", "Multiplies the weights (default: 1)"),
    "groups": ("N", "Groups of experts (default: 1)"),
    "top_groups": ("N", "Groups that are kept (default: 1)"),
    "group_score": ("NAME", "top2sum (default) or max"),
    "group_best": ("N", "A group's score is the sum of its N best, in place of --group-score"),
    "group_quota": ("N", "The most experts from one group (default: any number)"),
    "logit_scale": ("X", "Multiplies the logits (default: 1)"),
    "soft_cap": ("X", "The logits become X tanh(logits / X) (default: no cap)"),
    "shared_experts": ("N", "The last N experts are always chosen; E and k count them (default: 0)"),
    "zero_experts": ("N", "The last N experts compute nothing; E counts them (default: 0)"),
    "sum_floor": ("X", "The least sum to divide by when renormalising (default: 0)"),
    "mixer_threshold": ("X", "Route with sparsemixer, with this threshold"),
    "image_token_first": ("ID", "The first token id that takes --image-bias"),
    "image_token_last": ("ID", "The last token id that takes --image-bias"),
}
_SWITCHES = {
    "renormalize": ("The weights are divided by their sum (default)", "The weights are the scores"),
    "bias_on_logits": ("The selection bias is added to the logits", "It is added to the scores (default)"),
}
_DECLARATIONS = (
    *("precision", "logits_precision", "scores_precision", "weights_precision", "rounds_before_bias"),
    *("tanh_sigmoid", "defers_scale", "shared_slots", "shared_weight", "takes_padding"),
)


@dataclass(frozen=True)
class Request:
    """What to import. docs/importing.md describes each setting."""

    files: list[str]  # Whose tensors are taken by their names.
    output: str | None
    only_list: bool
    parts: dict[str, str]  # FILE or FILE:NAME, by the name of the part.
    checkpoint: str | None
    layer: int | None
    layer_index: int | None
    config: str | None
    preset: str | None
    rule: dict[str, str]  # Wins over the two above.
    dtypes: dict[str, str]  # By the name of the part; "" for all.
    left_out: list[str]
    weight_layout: str | None
    recording: str | None
    declaration: dict[str, str]
    provenance: dict[str, str]
    no_route: str | None

    def leaves_out(self, name: str) -> bool:
        """A tensor may be named by the end of its name, so that one command serves every layer."""
        return any(f".{name}".replace("-", "_").endswith(f".{end}".replace("-", "_")) for end in self.left_out)


class _Once(argparse.Action):
    """argparse would keep the last of two values, and take the empty one that a script's unset variable leaves."""

    def __call__(self, parser: argparse.ArgumentParser, given: Any, value: Any, flag: str | None = None) -> None:
        if not str(value).strip():
            raise InputError(f"{flag} is empty: give a value, or leave it out")
        if getattr(given, self.dest) is not None:
            parser.error(f"{flag} is given twice")
        setattr(given, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: str, usage: str, description: str) -> None:
        name = f"router-fixture {command}"
        super().__init__(name, f"{name} [OPTIONS] {usage}", description, allow_abbrev=False)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help")


def _index(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0")
    return int(text)


def _pairs(flag: str, texts: list[str], names: Sequence[str] = ()) -> dict[str, str]:
    """Of NAME=VALUE. With no `names`, any is taken. The name "" stands for a bare VALUE."""
    pairs = {}
    for text in texts:
        name, value = text.split("=", 1) if "=" in text else ("", text)
        name = name.lower().replace("-", "_")
        if name not in names if names else not name:
            where = f", where NAME is one of {', '.join(filter(None, names))}" if names else ""
            raise InputError(f"{flag} cannot be '{text}': give NAME=VALUE{where}")
        pairs[name] = value
    return pairs


def _add_tensor_flags(parser: _Parser) -> None:
    add = parser.add_argument_group("Tensors (safetensors, .npy, .npz, .pt, or a checkpoint's folder)").add_argument
    for name, part in PARTS.items():
        add(flag_of(name), metavar="FILE[:NAME]", help=part.meaning)
    add("--checkpoint", metavar="FOLDER", help="Take the router of --layer, and the rule, from this model")
    add("--layer", type=_index, metavar="N", help="The router's layer")
    add("--layer-index", type=_index, metavar="N", help="What to take of [tokens, layers, ...] (default: --layer)")
    text = "What raw bits or widened floats really are: bf16, fp16 or fp32"
    add("--dtype", dest="dtypes", action="append", default=[], metavar="[PART=]TYPE", help=text)
    text = "Go on without a part that the model has, or a tensor or setting of the router that was not used"
    add("--leave-out", dest="left_out", action="append", default=[], metavar="NAME", help=text)
    add("--weight-layout", metavar="EH|HE", help="For a square weight")


def _add_rule_flags(parser: _Parser) -> None:
    group = parser.add_argument_group("Rule (flags win over a config or a preset)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--config", metavar="FILE", help="A Hugging Face config.json")
    add("--model", "--preset", dest="preset", metavar="NAME", help="A preset, such as gpt-oss-120b")
    for name, (on, off) in _SWITCHES.items():
        add = group.add_mutually_exclusive_group().add_argument
        add(flag_of(name), dest=name, action="store_const", const="1", help=on)
        add(flag_of(f"no_{name}"), dest=name, action="store_const", const="0", help=off)
    for name, (kind, text) in _SETTINGS.items():
        group.add_argument(flag_of(name), metavar=kind, help=text)


def _add_recording_flags(parser: _Parser) -> None:
    add = parser.add_argument_group("Recorded outputs").add_argument
    add("--name", dest="recording", metavar="NAME", help="Makes them the tier recorded:NAME (default: imported)")
    text = "How they were computed, such as logits_precision=bf16"
    add("--declare", dest="declaration", action="append", default=[], metavar="NAME=VALUE", help=text)
    text = "A row becomes padding if all its ids are -1 (default), if any is, or never"
    add("--no-route", type=str.lower, choices=("all", "any", "keep"), metavar="all|any|keep", help=text)


def parse_import(flags: Sequence[str]) -> Request:
    parser = _Parser("import", "[FILE ...]", "Make a fixture from safetensors, .npy, .npz or .pt files")
    add = parser.add_argument
    text = "Dumps whose tensors are named as the flags below, or what export wrote"
    add("files", action="store", nargs="*", metavar="FILE", help=text)
    add("-o", "--output", metavar="FILE", help="The fixture to write")
    add("--list", dest="only_list", action="store_true", help="Show the files' tensors")
    text = "Says where the data is from, such as model=NAME or license=NAME"
    add("--attribute", dest="provenance", action="append", default=[], metavar="NAME=VALUE", help=text)
    _add_tensor_flags(parser)
    _add_rule_flags(parser)
    _add_recording_flags(parser)

    values = vars(parser.parse_intermixed_args(flags))
    if values["recording"] == ".":
        parser.error("--name: '.' cannot name a recording")
    for key, names in (("parts", [*PARTS]), ("rule", [*_SETTINGS, *_SWITCHES])):
        values[key] = {name: value for name in names if (value := values.pop(name)) is not None}
    values["dtypes"] = _pairs("--dtype", values["dtypes"], ("", *PARTS))
    values["declaration"] = _pairs("--declare", values["declaration"], _DECLARATIONS)
    values["provenance"] = _pairs("--attribute", values["provenance"])
    return Request(**values)


def parse_export(flags: Sequence[str]) -> tuple[str | None, str | None]:
    """The fixture and the output."""
    parser = _Parser("export", "[FILE]", "Write a fixture as safetensors")
    add = parser.add_mutually_exclusive_group().add_argument
    add("file", action="store", nargs="?", metavar="FILE", help="The fixture (default: the shipped recording)")
    add("--fixture", metavar="FILE", help="The same")
    parser.add_argument("-o", "--output", metavar="FILE", help="The safetensors file to write")
    given = parser.parse_args(flags)
    return given.fixture or given.file, given.output
