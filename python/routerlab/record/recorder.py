"""One recording, from the model's name to the finished files."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from .families import Family, find_family
from .layers import check_layers, lookup, moe_layers
from .loading import choose_device, load_model, load_skeleton, load_tokenizer
from .messages import InputError, MachineError, say, summarize
from .options import Options, portable_command
from .outputs import replacing
from .prompts import tokenize
from .recording import DTYPE_NAMES, Recording
from .source import Source, find_source
from .tap import StopForward, Tap
from .writer import write_fixture

# Bounds the attention matrix, which some families build whole.
_LONGEST_SEQUENCE = 2048
_PROGRESS_SECONDS = 5.0


def _configure_libraries() -> None:
    # The load report would list every weight of the layers that were left out on purpose.
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    # cuBLAS may otherwise add partial sums in 16 bits, which the declared precision would not cover.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def _check_request(skeleton: Any, family: Family, options: Options, source: Source) -> None:
    layers = moe_layers(skeleton, family)
    check_layers(options.layers, sorted(layers), skeleton.config.get_text_config().num_hidden_layers, source.name)
    for number in options.layers:
        family.rule(lookup(layers[number], family.router))  # Refuses an unsupported rule before the download.


def _token_sequences(prompts: Sequence[str], tokens: int, source: Source, config: Any) -> list[list[int]]:
    window = min(_LONGEST_SEQUENCE, getattr(config, "max_position_embeddings", _LONGEST_SEQUENCE))
    tokenizer = load_tokenizer(source)
    sequences = tokenize(prompts, tokenizer.encode, tokens, window)
    ids = [token for sequence in sequences for token in sequence]
    # Without its files, transformers may build a tokenizer of special tokens alone instead of failing.
    if set(ids) <= set(tokenizer.all_special_ids) or max(ids) >= config.vocab_size:
        raise InputError(f"the tokenizer of {source.name} is missing or does not fit the model; restore its files")
    if len(ids) < tokens:
        say(f"warning: the prompts hold only {len(ids)} of the {tokens} tokens asked for; give --prompts more text")
    return sequences


def _forward(model: Any, sequence: list[int]) -> None:
    try:
        with suppress(StopForward):
            model(input_ids=torch.tensor([sequence], device=model.device), use_cache=False)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise MachineError(
            f"transformers {transformers.__version__} cannot run this model here ({summarize(error)}); "
            "try --dtype fp32, another --device or a newer transformers"
        ) from error


def _run(model: Any, family: Family, wanted: Sequence[int], sequences: Sequence[list[int]]) -> dict[int, Recording]:
    layers = moe_layers(model, family)
    taps = {number: Tap(layers[number], family) for number in wanted}
    token_ids = torch.tensor([token for sequence in sequences for token in sequence])
    done, reported_at = 0, time.monotonic()
    with ExitStack() as stack, torch.no_grad():
        for number, tap in taps.items():
            stack.enter_context(tap.attached(stop_after=number == max(wanted)))
        for sequence in sequences:
            _forward(model, sequence)
            done += len(sequence)
            if done == len(token_ids) or time.monotonic() - reported_at >= _PROGRESS_SECONDS:
                say(f"recorded {done} of {len(token_ids)} tokens")
                reported_at = time.monotonic()
    return {number: tap.recording(token_ids) for number, tap in taps.items()}


def _provenance(options: Options, source: Source, device: str, dtype: torch.dtype) -> dict[str, str]:
    hardware = torch.cuda.get_device_name() if device == "cuda" else device
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    return {
        "model": source.name,
        "revision": source.commit or "unknown",
        "license": source.license,
        "credit": source.credit,
        "command": portable_command(options, source.name, source.commit),
        "software": f"{versions}, {hardware}, {DTYPE_NAMES[dtype]}",
    }


def record(options: Options, prompts: Sequence[str], outputs: Mapping[int, Path]) -> None:
    _configure_libraries()
    device = choose_device(options.device)
    source = find_source(options.model, options.revision)
    family = find_family(source.model_type)
    skeleton = load_skeleton(source)
    _check_request(skeleton, family, options, source)
    sequences = _token_sequences(prompts, options.tokens, source, skeleton.config.get_text_config())

    last = max(options.layers)
    say(f"loading {source.name} up to layer {last} on {device}")
    try:
        model = load_model(source, last + 1, options.dtype, device)
        recordings = _run(model, family, options.layers, sequences)
    except torch.OutOfMemoryError as error:
        raise MachineError(f"layers 0 to {last} of {source.name} do not fit on the GPU; use --device cpu") from error

    for layer, recording in recordings.items():
        if not recording.logits.isfinite().all():
            raise InputError(f"layer {layer} of {source.name} gave NaN or infinite logits; try --dtype bf16 or fp32")
    provenance = _provenance(options, source, device, model.dtype)
    for layer, recording in recordings.items():
        with replacing(outputs[layer]) as temporary:
            write_fixture(temporary, recording, {**provenance, "layer": layer})
        say(f"wrote {outputs[layer]} ({outputs[layer].stat().st_size / 1e6:.1f} MB)")
