"""Writes recordings, and has router-verify check that the reference reproduces each one."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..api import verify
from ..errors import BadInput, RouterlabError
from .messages import InputError, say, summarize
from .outputs import replacing
from .recording import DTYPE_NAMES, Recording
from .writer import write_fixture

_TIER = "recorded:model"
# For each stage, the result that is checked and what a failure means.
_CHECKED = {
    "route": (
        "routing",
        "The fixture's rule is not the one that the model ran, so it would blame correct kernels. Check the rule.",
    ),
    "experts": (
        "expert outputs",
        "The fixture's experts do not compute what the model's do. Record it without --expert-dtype.",
    ),
}


def describe_software(model: Any) -> str:
    hardware = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type
    versions = f"torch {torch.__version__}, transformers {sys.modules['transformers'].__version__}"
    return f"{versions}, {hardware}, {DTYPE_NAMES.get(model.dtype, model.dtype)}"


def _warn_loudly(path: Path, stage: str, cause: str) -> None:
    rule, (result, fault) = "!" * 100, _CHECKED[stage]
    command = f"router-verify --fixture {shlex.quote(str(path))} --stage {stage} --tiers {_TIER}"
    say(
        f"{rule}\nWARNING: the reference CANNOT REPRODUCE the {result} recorded in {path}\n  {cause}\n"
        f"  {fault}\n  For details: {command}\n{rule}"
    )


def _passes(path: Path, stage: str) -> bool | None:
    try:
        tier = verify(_TIER, path.absolute(), stage=stage).tiers[_TIER]
    except BadInput as error:
        _warn_loudly(path, stage, str(error))
        return False
    except (OSError, RouterlabError) as error:
        say(f"warning: {path} was NOT CHECKED against the reference: {summarize(error)}")
        return None
    if tier.verdict != "pass":
        _warn_loudly(path, stage, tier.summary())
    return bool(tier.verdict == "pass")


def _reproduced(path: Path, recording: Recording) -> bool | None:
    for stage in ("route", "experts") if recording.experts else ("route",):
        if not (passes := _passes(path, stage)):
            return passes
        if recording.expert_ids is None:
            seen = "the model's logits were seen, but not its choice of experts"
            say(f"warning: the rule in {path} was NOT CHECKED: {seen}")
            return None
        say(f"the reference reproduces the model's {_CHECKED[stage][0]} in {path}")
    return True


def save_recordings(
    recordings: Mapping[int, Recording],
    outputs: Mapping[int, Path],
    provenance: Mapping[str, str],
    token_ids: bool,
    sought_norm: bool = True,
) -> dict[int, bool | None]:
    """Returns, for each layer, whether the reference reproduces it, or None if that is not known."""
    for layer, recording in recordings.items():
        if not recording.logits.isfinite().all():
            model = provenance["model"]
            raise InputError(f"layer {layer} of {model} gave NaN or infinite logits; try --dtype bf16 or fp32")
    for layer, recording in recordings.items():
        with replacing(outputs[layer]) as temporary:
            write_fixture(temporary, recording, {**provenance, "layer": layer}, token_ids)
        say(f"wrote {outputs[layer]} ({outputs[layer].stat().st_size / 1e6:.1f} MB)")
        if sought_norm and recording.norm is None:
            say(f"note: {outputs[layer]} has no /norm: no RMSNorm was seen that reproduces the router's input")
        if recording.experts and recording.experts.origin == "quantised":
            say(f"note: the experts in {outputs[layer]} were quantised here, to {recording.experts.dtype}")
        if not token_ids and recording.router.hash_table is not None:
            say(f"note: {outputs[layer]} holds the token ids, which its hash table needs and which spell out the text")
    reproduced = {layer: _reproduced(outputs[layer], recording) for layer, recording in recordings.items()}
    # In a long run the warnings have scrolled away by now.
    if len(reproduced) > 1 and (failed := [str(layer) for layer, same in reproduced.items() if same is False]):
        say(f"WARNING: the reference CANNOT REPRODUCE {len(failed)} of {len(reproduced)} layers: {', '.join(failed)}")
    return reproduced
