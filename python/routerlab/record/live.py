"""Records from a model that is already running in this process. torch is imported only when that starts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from .messages import InputError, say
from .model_config import find_family
from .options import EXPERT_DTYPES
from .outputs import plan_outputs
from .overrides import Overrides


@dataclass
class Recorded:
    """By layer. The files exist, and the rest is filled in, once the block has ended."""

    paths: dict[int, Path]
    tokens: int = 0
    # Whether the reference reproduces the model's routing, and any stored experts; None if that could not be checked.
    reproduced: dict[int, bool | None] = field(default_factory=dict)


def _layer_numbers(layers: int | Iterable[int] | str) -> list[int] | None:
    if isinstance(layers, str) and layers == "all":
        return None
    numbers: list[Any] = list(layers) if isinstance(layers, Iterable) else [layers]
    if not numbers or not all(hasattr(number, "__index__") for number in numbers):
        raise InputError(f"layers must be a number, a list of numbers or 'all', not {layers!r}")
    return [int(number) for number in numbers]


def model_provenance(location: str, config: Any) -> dict[str, str]:
    name = Path(location).resolve().name if os.path.isabs(location) or os.path.exists(location) else location
    return {
        "model": name,
        "revision": getattr(config, "_commit_hash", None) or "unknown",
        "license": "unknown",
        "credit": f"weights and activations of the model {name}",
        "command": "routerlab.record_routers",
    }


@contextmanager
def record_routers(
    model: Any,
    output: str | os.PathLike[str],
    layers: int | Iterable[int] | Literal["all"] = "all",
    *,
    tokens: int | None = None,
    pad_token_id: int | None = None,
    token_ids: bool = False,
    expert_dtype: Literal["bf16", "mxfp4"] | None = None,
    **router: Any,
) -> Iterator[Recorded]:
    """Records the routers of a transformers model while the block runs it, and then writes a fixture for each layer.

    Padding is left out, and recording stops after `tokens` tokens. With `expert_dtype`, the experts are stored too.
    The other keywords are the flags that `router-fixture record` takes for an unknown family, such as
    router_module="mlp.gate". If the block raises, nothing is written.
    """
    from .experts import ExpertRequest
    from .layers import choose_layers, lookup, moe_layers
    from .passes import Passes
    from .saving import describe_software, save_recordings

    if not hasattr(getattr(model, "config", None), "model_type"):
        raise InputError(f"record_routers takes a transformers model, not a {type(model).__name__}")
    if tokens is not None and tokens < 1:
        raise InputError(f"tokens must be positive, not {tokens}")
    if expert_dtype not in (None, *EXPERT_DTYPES):
        raise InputError(f"expert_dtype must be {' or '.join(map(repr, EXPERT_DTYPES))}, not {expert_dtype!r}")
    provenance = model_provenance(model.config.name_or_path or model.config.model_type, model.config)
    family = find_family(model.config.to_dict(), Overrides(**router))
    wanted = _layer_numbers(layers)
    chosen = choose_layers(model, family, wanted, provenance["model"])
    biases = [lookup(layer, family.selection_bias) for layer in moe_layers(model, family).values()]
    if any(bias is not None and bias.dtype.itemsize < 4 for bias in biases):
        say(
            f"warning: this model holds {family.selection_bias} in 16 bits, and checkpoints and engines keep it in "
            "fp32; for the checkpoint's own values, use router-fixture record"
        )
    paths = plan_outputs(os.fspath(output), chosen, wanted is None, None)
    recorded = Recorded({layer: path.absolute() for layer, path in paths.items()})  # The block may change folder.

    passes = Passes(model, family, chosen, tokens, pad_token_id, ExpertRequest(expert_dtype) if expert_dtype else None)
    with passes.watched():
        yield recorded
    recorded.tokens = passes.tokens
    provenance["software"] = describe_software(model)
    recorded.reproduced = save_recordings(passes.recordings(), recorded.paths, provenance, token_ids)
