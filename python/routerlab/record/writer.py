"""Writes a recording as a fixture."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import torch

from .recording import DTYPE_NAMES, Experts, Norm, Recording, Router
from .rule import FURTHER_OPTIONS

_FURTHER_TENSORS = {"router/image_bias", "router/replicas", "given_ids"}
# Whole rows that fit HDF5's default chunk cache, so that reading a range of tokens inflates each chunk once.
_CHUNK_BYTES = 512 * 1024


def format_version(attributes: Mapping[str, Any], tensor_names: Iterable[str]) -> int:
    """2 only where a reader of version 1 would misread the rule in these attributes of /router."""
    has_option = any(attributes.get(name, default) != default for name, default in FURTHER_OPTIONS.items())
    return 2 if has_option or _FURTHER_TENSORS.intersection(tensor_names) else 1


def _bf16_type() -> h5py.h5t.TypeID:
    bf16 = h5py.h5t.IEEE_F32LE.copy()
    bf16.set_fields(15, 7, 8, 0, 7)  # The sign's position; the position and width of the exponent and the mantissa.
    bf16.set_precision(16)
    bf16.set_size(2)
    return bf16


def write_tensor(group: h5py.Group, name: str, tensor: torch.Tensor, compressed: bool = True) -> None:
    """Stores floats and bytes with their exact bits, and other integers as int32."""
    keeps_type = tensor.is_floating_point() or tensor.dtype == torch.uint8
    tensor = (tensor if keeps_type else tensor.to(torch.int32)).contiguous()
    is_bf16 = tensor.dtype == torch.bfloat16
    array = (tensor.view(torch.int16) if is_bf16 else tensor).numpy()
    stored_type = _bf16_type() if is_bf16 else h5py.h5t.py_create(array.dtype)

    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_chunk((min(len(array), max(1, _CHUNK_BYTES // array[0].nbytes)), *array.shape[1:]))
    if compressed:
        layout.set_shuffle()
        layout.set_deflate(6)
    else:
        layout.set_fletcher32()  # A deflated chunk has a checksum of its own.
    layout.set_obj_track_times(False)  # The same recording then gives the same file.
    dataset = h5py.h5d.create(group.id, name.encode(), stored_type, h5py.h5s.create_simple(array.shape), layout)
    # Declaring the memory to be of the stored type stops HDF5 from converting the bits.
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array, mtype=stored_type)


def _write_router(group: h5py.Group, router: Router, top_k: int) -> None:
    for name, value in {"top_k": top_k, **router.rule.attributes()}.items():
        group.attrs[name] = int(value) if isinstance(value, bool) else value
    tensors = {
        "weight": router.weight,
        "bias": router.bias,
        "selection_bias": None if router.selection_bias is None else router.selection_bias.float(),
        "expert_scale": router.expert_scale,
        "hash_table": router.hash_table,
    }
    for name, tensor in tensors.items():
        if tensor is not None:
            write_tensor(group, name, tensor)


def _write_norm(group: h5py.Group, norm: Norm) -> None:
    for name, value in vars(norm).items():
        if isinstance(value, torch.Tensor):
            write_tensor(group, name, value)
        elif value is not None:
            group.attrs[name] = value


def _write_experts(group: h5py.Group, experts: Experts) -> None:
    activation = experts.activation
    group.attrs.update(
        expert_dtype=experts.dtype,
        origin=experts.origin,
        activation=activation.name,
        interleaved=int(activation.interleaved),
    )
    if activation.name != "silu":
        group.attrs.update(alpha=activation.alpha, limit=activation.limit)
    for name, tensor in experts.tensors.items():
        write_tensor(group, name, tensor, compressed=False)  # Gigabytes would take minutes, and shrink little.


def _write_routing(group: h5py.Group, recording: Recording) -> None:
    write_tensor(group, "logits", recording.logits)
    group.attrs["logits_precision"] = DTYPE_NAMES[recording.logits.dtype]
    if recording.expert_ids is None or recording.expert_weights is None:
        return
    write_tensor(group, "expert_ids", recording.expert_ids)
    write_tensor(group, "expert_weights", recording.expert_weights)
    group.attrs["scores_precision"] = DTYPE_NAMES[recording.scores_dtype]
    group.attrs["weights_precision"] = DTYPE_NAMES[recording.weights_dtype]
    if recording.experts is not None:
        write_tensor(group, "experts_out", recording.experts.output)


def write_fixture(path: Path, recording: Recording, provenance: Mapping[str, str | int], token_ids: bool) -> None:
    """Token ids spell out the prompts, so they are stored only if asked for, or if the rule needs them."""
    # From this version on, attributes have checksums.
    with h5py.File(path, "w", libver=("v110", "v110")) as file:
        version = format_version(recording.router.rule.attributes(), ())
        file.attrs.update({"format_version": version, "origin": "recorded", **provenance})
        write_tensor(file, "hidden_states", recording.hidden_states)
        if recording.token_ids is not None and (token_ids or recording.router.hash_table is not None):
            write_tensor(file, "token_ids", recording.token_ids)
        _write_router(file.create_group("router"), recording.router, recording.top_k)
        if recording.norm is not None:
            _write_norm(file.create_group("norm"), recording.norm)
        if recording.experts is not None:
            _write_experts(file.create_group("experts"), recording.experts)
        _write_routing(file.create_group("outputs/model"), recording)
