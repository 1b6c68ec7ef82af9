"""Lays the tensors out as a fixture, as they were dumped, and has the compiled reader check and rewrite that."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..record.messages import InputError, say, summarize
from ..record.outputs import OTHER_FORMATS, cannot_write
from .arrays import Array, label_of, number_in, pieces
from .finding import Found, find_parts, is_export
from .layers import take_layers
from .leftovers import refuse_leftovers
from .model import Model, config_path, find_model
from .names import PARTS, link_name, one_line
from .native import program, require_no_input, router_fixture, scratch_beside, version
from .options import Request
from .padding import check_padding_flags, pad_unrouted_rows
from .sources import Files, split_name

_FLOAT_TYPES = ("bf16", "bfloat16", "fp16", "float16", "fp32", "float32")
_OPEN_SETTINGS = {"top_k": "--top-k", "scoring": "--scoring", "renormalize": "--renormalize or --no-renormalize"}


def list_tensors(names: list[str]) -> int:
    if not names:
        raise InputError("give the files whose tensors to list: import --list FILE")
    with tempfile.TemporaryDirectory() as scratch:
        for source in map(Files(Path(scratch)).open, names):
            for name in source.names:
                # An index knows only names, and its shards need not all be here.
                array = None if source.shards else source.array(name)
                print(one_line(label_of(source.path, name) + (f"  {array.dtype} {list(array.shape)}" if array else "")))
    return 0


def _whole(setting: Any) -> int:
    """0 for what is no whole number, which the fixture's reader refuses."""
    try:
        return int(float(setting))
    except (TypeError, ValueError, OverflowError):
        return 0


def _require_inputs(parts: Mapping[str, Array]) -> None:
    if "hidden_states" in parts and "weight" not in parts:
        raise InputError("the weight is missing: give --weight, or --checkpoint and --layer")
    if "weight" in parts and "hidden_states" not in parts:
        raise InputError("the router's input is missing: give --hidden-states")
    if "weight" not in parts and "logits" not in parts:
        raise InputError("there is nothing to import: give --hidden-states and --weight, or --logits")


def _settle_rule(request: Request, found: Found, model: Model) -> dict[str, Any]:
    exported = {path[7:]: value for path, value in found.exported_attributes.items() if path.startswith("router/")}
    rule = dict(model.rule if model.stated else exported)
    if "image_bias" not in found.parts:  # It was left out, or its absence is reported.
        rule = {name: value for name, value in rule.items() if not name.startswith("image_token_")}
    if scale := found.parts.get("scale"):
        if scale.size != 1:
            raise InputError(f"{scale.label} is {list(scale.shape)}, and must be one number: give --scale")
        rule["scale"] = float(rule.get("scale", 1)) * number_in(scale)
    rule |= request.rule
    if not model.stated and "top_k" not in rule:
        raise InputError("the rule is not known: give --config config.json, --model PRESET or --top-k")
    for name, flag in _OPEN_SETTINGS.items():
        if model.stated and name not in rule:
            raise InputError(f"the config (model type '{model.name}') does not settle {name}: give {flag}")
    return rule


def _declare_types(parts: dict[str, Array], dtypes: Mapping[str, str]) -> None:
    for part, dtype in dtypes.items():
        if dtype.lower().removeprefix("torch.") not in _FLOAT_TYPES:
            raise InputError(f"--dtype cannot be '{dtype}': use bf16, fp16 or fp32")
        if part and part not in parts:
            raise InputError(f"--dtype names '{part}', which is not a part that was given")
    of_the_model = ("hidden_states", "weight", "bias") if "weight" in parts else ("logits",)
    for part, array in parts.items():
        # An fp32 selection bias or recorded weight is at home in a bf16 model.
        for_all = dtypes.get("") if part in of_the_model or array.values.itemsize == 2 else None
        if dtype_of_part := dtypes.get(part, for_all):
            parts[part] = array.declared(dtype=dtype_of_part)


def _settle_layout(request: Request, found: Found, model: Model) -> int:
    """Returns E."""
    if "weight" not in found.parts:
        return found.parts["logits"].columns
    weight, layout = found.parts["weight"], request.weight_layout
    if not layout and weight.rows == weight.columns > 1:
        source, name = found.places["weight"]
        # A family says how its checkpoints store the weight. An engine may have transposed it before a dump.
        is_the_familys = name.endswith(model.tensors.get("weight", ())) and "weight" not in request.parts
        layout = "EH" if is_export(source) else model.weight_layout if is_the_familys and request.checkpoint else None
        if not layout:
            raise InputError(
                f"{weight.label} is square, so it could be [E, H] or [H, E]: give --weight-layout EH (as torch's "
                "Linear) or HE"
            )
    if layout:
        found.parts["weight"] = weight.declared(layout=layout)
    return weight.rows if weight.columns == found.parts["hidden_states"].columns else weight.columns


def _compare_with_model(model: Model, found: Found, experts: int) -> None:
    hidden = found.parts["hidden_states"].columns if "weight" in found.parts else None
    if model.stated and not model.known:
        found.notes.append(
            f"the model type '{model.name}' is not known, so only the usual settings were read: check the rule below"
        )
    if (model.experts or experts) != experts or (hidden and (model.hidden or hidden) != hidden):
        found.notes.append(
            f"the rule is that of a model with H {model.hidden or '?'} and E {model.experts or '?'}, but the tensors "
            f"have {f'H {hidden} and ' if hidden else ''}E {experts}: check that they belong together"
        )


def _provenance(request: Request, found: Found, model: Model) -> dict[str, Any]:
    # An export keeps its origin, so that synthetic data never passes for a model's.
    attributes: dict[str, Any] = {
        path: value for path, value in found.exported_attributes.items() if not path.startswith("router/")
    }
    if not found.exported_attributes:
        attributes |= {"origin": "imported", "software": f"router-fixture import, {version()}"}
    if model.name:
        attributes.setdefault("model", model.name)
    if request.layer is not None:
        attributes["layer"] = request.layer
    # Version 2 can state every rule. The rewritten file gets the lowest that can state its own.
    if attributes.get("format_version", "1") == "1":
        attributes["format_version"] = 2
    return attributes | {name.replace("/", "%2F"): value for name, value in request.provenance.items()}


def _recording_attributes(
    request: Request, found: Found, tokens: int, top_k: int, experts: int, scratch: Path
) -> dict[str, Any]:
    """Unrouted rows become padding here."""
    parts = found.parts
    attributes: dict[str, Any] = {"name": request.recording or "imported", **request.declaration}
    if "expert_ids" in parts:
        if (replicas := parts.get("replicas")) and replicas.values.dtype.kind in "iu":
            experts = int(replicas.values.max(initial=0)) + 1
        id_limit = experts + _whole(attributes.get("shared_slots"))
        if pad_unrouted_rows(parts, tokens, top_k, id_limit, request.no_route or "all", scratch, found.notes):
            attributes["takes_padding"] = 1
    return attributes


def _lay_out(request: Request, found: Found, model: Model, scratch: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """The datasets and the attributes, by their paths."""
    parts = found.parts
    _require_inputs(parts)
    take_layers(parts, request, found.notes)
    _declare_types(parts, request.dtypes)
    experts = _settle_layout(request, found, model)
    rule = _settle_rule(request, found, model)
    refuse_leftovers(request, found, model, rule, experts)
    _compare_with_model(model, found, experts)
    parts.pop("scale", None)

    # Experts that are always chosen are not ranked, so a model need not give them a selection bias.
    shared, bias = _whole(rule.get("shared_experts")), parts.get("selection_bias")
    if bias and shared > 0 and bias.size == experts - shared:
        parts["selection_bias"] = bias.holding(np.append(bias.values, np.zeros(shared, bias.values.dtype)))

    tokens = parts["hidden_states" if "weight" in parts else "logits"].rows
    if "is_padding" in parts:
        check_padding_flags(parts["is_padding"], tokens, found.notes)
    attributes = _provenance(request, found, model) | {f"router/{name}": value for name, value in rule.items()}
    recording = f"outputs/{link_name(one_line(request.recording or 'imported'))}/"
    paths = {name: part.path.replace("outputs/", recording) for name, part in PARTS.items()}
    if "weight" not in parts:
        paths["logits"] = "logits"
    if any(paths[part].startswith(recording) for part in parts):
        declared = _recording_attributes(request, found, tokens, _whole(rule["top_k"]), experts, scratch)
        attributes |= {recording + name: value for name, value in declared.items()}
    elif request.declaration:
        raise InputError("--declare describes recorded outputs, and none were given")
    return found.exported_arrays | {paths[part]: array for part, array in parts.items()}, attributes


def _write_as_dumped(path: Path, arrays: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            dataset = file.create_dataset(name, array.shape, array.values.dtype)
            dataset.attrs.update(array.attributes | ({"dtype": "bf16"} if array.dtype == "bf16" else {}))
            for index in pieces(array.values):
                dataset[index] = array.values[index]
        for place, value in attributes.items():
            group, _, name = one_line(place).rpartition("/")
            file.require_group(group or "/").attrs[name.replace("%2F", "/")] = one_line(str(value))


def import_fixture(request: Request) -> int:
    if request.output and request.output.endswith(OTHER_FORMATS):
        raise InputError(f"a fixture is HDF5, not .{request.output.rpartition('.')[2]}: give -o FILE.h5")
    with scratch_beside(request.output) as (output, scratch):
        named = [*request.files, *(split_name(text)[0] for text in request.parts.values())]
        require_no_input(output, [*named, request.checkpoint, config_path(request)])
        model, files = find_model(request, scratch), Files(scratch)
        found = find_parts(request, model, files)
        require_no_input(output, [*files.opened])
        arrays, attributes = _lay_out(request, found, model, scratch)
        dumped = scratch / "dumped.h5"
        try:
            _write_as_dumped(dumped, arrays, attributes)
        except RuntimeError as error:  # How h5py reports a full disk when it closes a file.
            raise cannot_write(output, OSError()) from error
        except (ValueError, TypeError) as error:
            raise InputError(f"cannot lay the tensors out as a fixture: {summarize(error)}") from error
        labels = {f"{dumped}: ": ""} | {f"/{path}": array.label for path, array in arrays.items()}
        notes = found.notes + router_fixture("rewrite", dumped, f"--output={output}", labels=labels)
    for note in notes:
        say(f"note: {one_line(note)}")
    return subprocess.call([program(), "info", f"--fixture={output}"])
