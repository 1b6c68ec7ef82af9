"""Loads a model's configuration, tokenizer and weights. Code that comes with a checkpoint is never run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from .layers import only_first_layers
from .messages import InputError, MachineError, summarize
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
    except ImportError as error:
        raise MachineError(f"{source.name} needs a package that is not installed: {summarize(error)}") from error
    except Exception as error:  # A damaged checkpoint can raise nearly anything.
        raise InputError(
            f"cannot load the {what} of {source.name} ({summarize(error)}); "
            f"check that its files are complete and that transformers {transformers.__version__} supports it"
        ) from error


def _load(auto_class: Any, source: Source, **arguments: Any) -> Any:
    return auto_class.from_pretrained(source.location, revision=source.commit, trust_remote_code=False, **arguments)


def load_config(source: Source) -> Any:
    with _loading("configuration", source):
        return _load(transformers.AutoConfig, source)


def load_tokenizer(source: Source) -> Any:
    with _loading("tokenizer", source):
        return _load(transformers.AutoTokenizer, source)


def load_skeleton(source: Source) -> Any:
    """The model's modules without weights, to check a request before gigabytes are downloaded."""
    config = load_config(source)
    auto_class: Any = transformers.AutoModelForCausalLM
    with _loading("architecture", source), torch.device("meta"):
        return auto_class.from_config(config, trust_remote_code=False)


def load_model(source: Source, layers: int, dtype: str, device: str) -> Any:
    """The model up to and including its first `layers` decoder layers."""
    config = load_config(source)
    quantization = getattr(config, "quantization_config", None) or {}
    if quantization.get("quant_method") in ("mxfp4", "fp8"):
        # Their fast paths need particular GPUs, and gpt-oss's bypasses the router module.
        quantization["dequantize"] = True
        dtype = "bf16" if dtype == "auto" else dtype
    with _loading("weights", source), only_first_layers(layers, config.get_text_config().num_hidden_layers):
        model, report = _load(
            transformers.AutoModelForCausalLM,
            source,
            config=config,
            dtype=DTYPES.get(dtype, "auto"),
            output_loading_info=True,
        )
    # transformers fills missing weights with random numbers, which must not pass for a recording.
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{source.name} lacks {len(missing)} of its weights, such as {missing[0]}; download it again")
    return model.to(device).eval()
