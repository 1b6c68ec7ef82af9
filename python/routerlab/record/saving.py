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


def describe_software(model: Any) -> str:
    hardware = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type
    versions = f"torch {torch.__version__}, transformers {sys.modules['transformers'].__version__}"
    return f"{versions}, {hardware}, {DTYPE_NAMES.get(model.dtype, model.dtype)}"


def _warn_loudly(path: Path, cause: str) -> None:
    rule = "!" * 100
    say(
        f"{rule}\nWARNING: the reference CANNOT REPRODUCE the routing recorded in {path}\n  {cause}\n"
        "  The fixture's rule is not the one that the model ran, so it would blame correct kernels. Check the rule.\n"
        f"  For details: router-verify --fixture {shlex.quote(str(path))} --tiers {_TIER}\n{rule}"
    )


def _reproduced(path: Path, recording: Recording) -> bool | None:
    try:
        tier = verify(_TIER, path.absolute()).tiers[_TIER]
    except BadInput as error:
        _warn_loudly(path, str(error))
        return False
    except (OSError, RouterlabError) as error:
        say(f"warning: {path} was NOT CHECKED against the reference: {summarize(error)}")
        return None
    if tier.verdict != "pass":
        _warn_loudly(path, tier.summary())
        return False
    if recording.expert_ids is None:
        say(f"warning: the rule in {path} was NOT CHECKED: the model's logits were seen, but not its choice of experts")
        return None
    say(f"the reference reproduces the model's routing in {path}")
    return True


def save_recordings(
    recordings: Mapping[int, Recording], outputs: Mapping[int, Path], provenance: Mapping[str, str], token_ids: bool
) -> dict[int, bool | None]:
    """Returns, for each layer, whether the reference reproduces its routing, or None if that is not known."""
    for layer, recording in recordings.items():
        if not recording.logits.isfinite().all():
            model = provenance["model"]
            raise InputError(f"layer {layer} of {model} gave NaN or infinite logits; try --dtype bf16 or fp32")
    for layer, recording in recordings.items():
        with replacing(outputs[layer]) as temporary:
            write_fixture(temporary, recording, {**provenance, "layer": layer}, token_ids)
        say(f"wrote {outputs[layer]} ({outputs[layer].stat().st_size / 1e6:.1f} MB)")
        if recording.norm is None:
            say(f"note: {outputs[layer]} has no /norm: no RMSNorm was seen that reproduces the router's input")
        if not token_ids and recording.router.hash_table is not None:
            say(f"note: {outputs[layer]} holds the token ids, which its hash table needs and which spell out the text")
    reproduced = {layer: _reproduced(outputs[layer], recording) for layer, recording in recordings.items()}
    # In a long run the warnings have scrolled away by now.
    if len(reproduced) > 1 and (failed := [str(layer) for layer, same in reproduced.items() if same is False]):
        say(f"WARNING: the reference CANNOT REPRODUCE {len(failed)} of {len(reproduced)} layers: {', '.join(failed)}")
    return reproduced
