"""Loads a model's configuration, tokenizer and weights. Code that comes with a checkpoint is never run."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import transformers

from .checkpoint import Reader, open_checkpoint
from .experts import PROJECTIONS, ExpertRequest
from .families import ANY_TENSORS, SAME_ARCHITECTURE, TEXT_MODEL_OF, Family
from .layers import moe_layer_paths, moe_layers, stack_path
from .messages import InputError, MachineError, RecordError, summarize
from .pruning import Pruning
from .quantization import check_quantization, expand, read_mxfp4
from .recording import DTYPES
from .settings import Settings
from .source import Source
from .widening import widen_router

# The first that has a class for the config builds the model.
_AUTO_CLASSES = {
    "AutoModelForCausalLM": "MODEL_FOR_CAUSAL_LM_MAPPING",
    "AutoModelForMultimodalLM": "MODEL_FOR_MULTIMODAL_LM_MAPPING",
    "AutoModel": "MODEL_MAPPING",
}


def choose_device(name: str) -> str:
    if name == "cpu":
        return name
    if torch.cuda.is_available():
        return "cuda"
    if name == "cuda":
        raise MachineError(f"torch {torch.__version__} finds no CUDA device; use --device cpu")
    return "cpu"


@contextmanager
def _loading(what: str, source: Source) -> Iterator[None]:
    try:
        yield
    except RecordError:
        raise
    except ImportError as error:
        raise MachineError(f"{source.name} needs a package that is not installed: {summarize(error)}") from error
    except Exception as error:  # A damaged checkpoint can raise nearly anything.
        raise InputError(
            f"cannot load the {what} of {source.name} ({summarize(error)}); "
            f"check that its files are complete and that transformers {transformers.__version__} supports it"
        ) from error


def _plain(settings: Any) -> Any:
    """Without quantisation, and without what can name code on the hub, at any depth."""
    if not isinstance(settings, dict):
        return settings
    dropped = ("quantization_config", "auto_map", "_implementation", "_implementation_internal")
    return {name: _plain(value) for name, value in settings.items() if not name.endswith(dropped)}


def load_config(source: Source) -> Any:
    """The configuration of the unquantised model."""
    model_type = SAME_ARCHITECTURE.get(source.model_type, source.model_type)
    if model_type not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no '{model_type}' model, and a checkpoint's own code is "
            "never run; upgrade transformers, or load the model yourself and use routerlab.record_routers"
        )
    settings = _plain(copy.deepcopy(source.config))
    if model_type in TEXT_MODEL_OF:
        model_type, settings = TEXT_MODEL_OF[model_type], {"text_config": settings, "dtype": settings.get("dtype")}
    with _loading("configuration", source):
        check_quantization(_quantization(source), source.name)
        return transformers.CONFIG_MAPPING[model_type].from_dict({**settings, "model_type": model_type})


def _quantization(source: Source) -> dict[str, Any]:
    settings = Settings(source.config)  # Kimi K2.5 states it for its language model.
    return dict(settings.outer.get("quantization_config") or settings.values.get("quantization_config") or {})


def load_tokenizer(source: Source) -> Any:
    auto_class: Any = transformers.AutoTokenizer
    try:
        return auto_class.from_pretrained(
            source.location, revision=source.commit, config=load_config(source), trust_remote_code=False
        )
    except Exception as error:  # Damaged files can raise nearly anything.
        raise InputError(
            f"cannot load the tokenizer of {source.name} ({summarize(error)}); restore its files, or, if it needs the "
            'checkpoint\'s own code, give --prompts JSON lines of {"input_ids": [...]}'
        ) from error


def load_skeleton(source: Source, family: Family) -> Any:
    """The model's modules without weights, to check a request before gigabytes are downloaded."""
    config = load_config(source)
    with _loading("architecture", source), torch.device("meta"):
        if family.encoder_class:
            return getattr(transformers, family.encoder_class)(config)
        fitting = (name for name, table in _AUTO_CLASSES.items() if type(config) in getattr(transformers, table))
        return getattr(transformers, next(fitting, "AutoModel")).from_config(config, trust_remote_code=False)


class _Unread:
    """Stands in a state dict as a safetensors slice does, so that no tensor is held both as stored and as loaded."""

    def __init__(self, read: Reader) -> None:
        self._read = read

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._read()[index]


def _choose_dtype(name: str, source: Source, readers: Mapping[str, Reader]) -> torch.dtype:
    if name != "auto":
        return DTYPES[name]
    if declared := load_config(source).dtype:
        return declared if declared in DTYPES.values() else torch.bfloat16
    stored = (read().dtype for name, read in readers.items() if "embed" in name or name == "shared.weight")
    return next((dtype for dtype in stored if dtype in DTYPES.values()), torch.bfloat16)


def _check_complete(model: Any, missing: Iterable[str], pruning: Pruning, source: Source) -> None:
    """transformers fills missing weights with random numbers, which must not pass for a recording."""
    if needed := sorted(filter(pruning.needs, missing)):
        raise InputError(f"{source.name} lacks {len(needed)} of its weights, such as {needed[0]}; download it again")
    # Should a weight that we left unread be used after all, the logits will show it.
    tensors = model.state_dict()
    for name in missing:
        if name in tensors and tensors[name].is_floating_point():
            tensors[name].fill_(torch.nan)


def _stores_router_wider(readers: Mapping[str, Reader], source: Source, family: Family) -> bool:
    """Whether a checkpoint of 16 bits holds a router's weight in fp32."""
    names = tuple(f".{name}" for name in (f"{family.linear_path}.weight", *ANY_TENSORS["weight"]))
    is_narrow = _choose_dtype("auto", source, readers) != torch.float32
    return is_narrow and any(read().dtype == torch.float32 for name, read in readers.items() if name.endswith(names))


def load_model(source: Source, skeleton: Any, family: Family, last_layer: int, dtype: str, with_experts: bool) -> Any:
    """The model up to the router of `last_layer`, or to its experts, with no tensor of a router rounded."""
    text_config = skeleton.config.get_text_config()
    last_block = family.router.rpartition(".")[0] if family.known and not with_experts else None
    layer_count = len(skeleton.get_submodule(stack_path(skeleton, family)))
    pruning = Pruning(last_layer, layer_count, last_block, family.encoder_class is not None)
    tied_head = any(getattr(config, "tie_word_embeddings", False) for config in (skeleton.config, text_config))
    readers = open_checkpoint(source, pruning.needs)
    with _loading("weights", source), pruning.applied(tied_head):
        chosen = _choose_dtype(dtype, source, readers)
        widens = family.fp32_weight or _stores_router_wider(readers, source, family)
        # transformers rounds to the model's type whatever its list lacks.
        ours = [family.selection_bias, family.scale_tensor]
        ours += [f"{family.linear_path}.weight", f"{family.linear_path}.bias", family.expert_scale] if widens else []
        kept = [*(skeleton._keep_in_fp32_modules_strict or ()), *filter(None, ours)]
        with mock.patch.object(type(skeleton), "_keep_in_fp32_modules_strict", kept):
            model, report = type(skeleton).from_pretrained(
                None,
                config=skeleton.config,
                state_dict={
                    name: _Unread(read) for name, read in expand(readers, _quantization(source), chosen).items()
                },
                dtype=chosen,
                use_kernels=False,  # A fused block would bypass the router module.
                output_loading_info=True,
            )
    _check_complete(model, report["missing_keys"], pruning, source)
    for layer in moe_layers(model, family).values() if widens else ():
        widen_router(layer, family, chosen)
    return model.eval()


def request_experts(source: Source, skeleton: Any, family: Family, layer: int, expert_dtype: str) -> ExpertRequest:
    """MXFP4 is taken from a checkpoint that has it: quantising its values again could give other bytes."""
    if expert_dtype != "mxfp4" or _quantization(source).get("quant_method") != "mxfp4":
        return ExpertRequest(expert_dtype)
    module = f"{moe_layer_paths(skeleton, family)[layer]}.{family.experts}."
    stems = {name: module + own_name for name, own_name in PROJECTIONS.items()}
    readers = open_checkpoint(source, lambda name: name.startswith(module))
    if any(f"{stem}_blocks" not in readers for stem in stems.values()):  # A checkpoint may leave a layer unquantised.
        return ExpertRequest(expert_dtype)
    published = {
        name: read_mxfp4(stem, readers[f"{stem}_blocks"], readers[f"{stem}_scales"]) for name, stem in stems.items()
    }
    return ExpertRequest(expert_dtype, published)
