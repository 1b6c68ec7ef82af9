"""Loads a model's configuration, tokenizer and weights. Code that comes with a checkpoint is never run."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch
import transformers

from .checkpoint import Reader, open_checkpoint
from .families import SAME_ARCHITECTURE, Family
from .messages import InputError, MachineError, RecordError, summarize
from .pruning import Pruning
from .quantization import check_quantization, expand
from .recording import DTYPES
from .source import Source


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


def load_config(source: Source) -> Any:
    """The configuration of the unquantised model."""
    model_type = SAME_ARCHITECTURE.get(source.model_type, source.model_type)
    if model_type not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no '{model_type}' model, and a checkpoint's own code is "
            "never run; upgrade transformers, or load the model yourself and use routerlab.record_routers"
        )
    # An implementation can name code on the hub.
    dropped = ("quantization_config", "auto_map", "_implementation", "_implementation_internal")
    settings = {name: value for name, value in copy.deepcopy(source.config).items() if not name.endswith(dropped)}
    with _loading("configuration", source):
        check_quantization(_quantization(source), source.name)
        return transformers.CONFIG_MAPPING[model_type].from_dict({**settings, "model_type": model_type})


def _quantization(source: Source) -> dict[str, Any]:
    return dict(source.config.get("quantization_config") or {})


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
    auto_class: Any = transformers.AutoModelForCausalLM
    with _loading("architecture", source), torch.device("meta"):
        if family.encoder_class:
            return getattr(transformers, family.encoder_class)(config)
        return auto_class.from_config(config, trust_remote_code=False)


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


def _router_unrounded(model_class: Any, family: Family) -> AbstractContextManager[Any]:
    """For some families transformers would round to the model's type what engines keep in fp32."""
    ours = [family.selection_bias, family.fp32_weight and f"{family.router}.weight"]
    kept = [*(model_class._keep_in_fp32_modules_strict or ()), *filter(None, ours)]
    return mock.patch.object(model_class, "_keep_in_fp32_modules_strict", kept)


def load_model(source: Source, skeleton: Any, family: Family, last_layer: int, dtype: str) -> Any:
    """As much of the model as leads up to the router of `last_layer`."""
    text_config = skeleton.config.get_text_config()
    last_block = family.router.rpartition(".")[0] if family.known else None
    pruning = Pruning(last_layer, text_config.num_hidden_layers, last_block, family.encoder_class is not None)
    tied_head = any(getattr(config, "tie_word_embeddings", False) for config in (skeleton.config, text_config))
    readers = open_checkpoint(source, pruning.needs)
    with _loading("weights", source), pruning.applied(tied_head), _router_unrounded(type(skeleton), family):
        chosen = _choose_dtype(dtype, source, readers)
        model, report = type(skeleton).from_pretrained(
            None,
            config=skeleton.config,
            state_dict={name: _Unread(read) for name, read in expand(readers, _quantization(source), chosen).items()},
            dtype=chosen,
            use_kernels=False,  # A fused block would bypass the router module.
            output_loading_info=True,
        )
    _check_complete(model, report["missing_keys"], pruning, source)
    return model.eval()
