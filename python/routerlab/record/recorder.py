"""One recording, from the model's name to the finished files."""

import functools
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
import transformers

from .expert_form import activation_of
from .experts import ExpertRequest
from .families import TEXT_READER, Family
from .json_prompts import Chat, Prompt
from .layers import choose_layers, moe_layers
from .loading import choose_device, load_model, load_skeleton, load_tokenizer, request_experts
from .messages import InputError, MachineError, say, summarize
from .model_config import find_family
from .options import Options, portable_command
from .outputs import plan_outputs
from .prompts import tokenize
from .recording import Recording, StopForward
from .saving import describe_software, save_recordings
from .source import Source, find_source
from .tap import Tap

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


def _token_sequences(prompts: Sequence[Prompt], tokens: int, source: Source, config: Any) -> list[list[int]]:
    get_tokenizer = functools.cache(lambda: load_tokenizer(source))  # Prompts that are ids need none.
    unfit = f"the tokenizer of {source.name} is missing or does not fit the model; restore its files"

    def encode(prompt: str | Chat) -> list[int]:
        tokenizer = get_tokenizer()
        ids: list[int] = tokenizer.encode(prompt) if isinstance(prompt, str) else _encode_chat(tokenizer, prompt)
        # Without its files, transformers may build a tokenizer of special tokens alone instead of failing.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1 or not ids or max(ids) >= config.vocab_size:
            raise InputError(unfit)
        return ids

    window = min(_LONGEST_SEQUENCE, getattr(config, "max_position_embeddings", _LONGEST_SEQUENCE))
    sequences = tokenize(prompts, encode, tokens, window)
    if (largest := max(map(max, sequences))) >= config.vocab_size:
        raise InputError(f"the prompts hold the id {largest}, but {source.name} has {config.vocab_size} tokens")
    if (count := sum(map(len, sequences))) < tokens:
        say(f"warning: the prompts hold only {count} of the {tokens} tokens asked for; give --prompts more text")
    return sequences


def _encode_chat(tokenizer: Any, chat: Chat) -> list[int]:
    try:
        return list(tokenizer.apply_chat_template(chat.messages, tokenize=True, return_dict=False))
    except Exception as error:  # A template can raise anything.
        raise InputError(f'cannot apply the chat template ({summarize(error)}); give "text" for "messages"') from error


def _forward(model: Any, sequence: list[int]) -> None:
    reader = model.get_submodule(TEXT_READER.get(model.config.model_type, ""))
    try:
        with suppress(StopForward):
            reader(input_ids=torch.tensor([sequence], device=model.device), use_cache=False)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise MachineError(
            f"transformers {transformers.__version__} cannot run this model here ({summarize(error)}); "
            "try --dtype fp32, another --device or a newer transformers"
        ) from error


def _run(
    model: Any, family: Family, wanted: Mapping[int, ExpertRequest | None], sequences: Sequence[list[int]]
) -> dict[int, Recording]:
    layers = moe_layers(model, family)
    taps = {number: Tap(layers[number], family, experts) for number, experts in wanted.items()}
    token_ids = torch.tensor([token for sequence in sequences for token in sequence])
    done, reported_at = 0, time.monotonic()
    with ExitStack() as stack, torch.no_grad():
        for number, tap in taps.items():
            stack.enter_context(tap.attached(stop_after=number == max(wanted)))
        for sequence in sequences:
            _forward(model, sequence)
            for tap in taps.values():
                tap.commit(torch.ones(len(sequence), dtype=torch.bool))
            done += len(sequence)
            if done == len(token_ids) or time.monotonic() - reported_at >= _PROGRESS_SECONDS:
                say(f"recorded {done} of {len(token_ids)} tokens")
                reported_at = time.monotonic()
    return {number: tap.recording(token_ids) for number, tap in taps.items()}


def record(options: Options, prompts: Sequence[Prompt]) -> dict[int, bool | None]:
    """Returns, for each layer, whether the reference reproduces it, or None if that is not known."""
    _configure_libraries()
    device = choose_device(options.device)
    source = find_source(options.model, options.revision)
    family = find_family(source.config, options.overrides)
    skeleton = load_skeleton(source, family)
    layers = choose_layers(skeleton, family, options.layers, source.name)
    expert_dtype = options.expert_dtype
    if expert_dtype:
        for number in layers:  # A refusal should come before the download.
            activation_of(moe_layers(skeleton, family)[number], family, expert_dtype)
    outputs = plan_outputs(options.output, layers, options.layers is None, options.prompts)
    sequences = _token_sequences(prompts, options.tokens, source, skeleton.config.get_text_config())

    last = layers[-1]
    say(f"loading {source.name} up to the {'experts' if expert_dtype else 'router'} of layer {last} on {device}")
    try:
        model = load_model(source, skeleton, family, last, options.dtype, bool(expert_dtype)).to(device)
        wanted = {
            number: request_experts(source, skeleton, family, number, expert_dtype) if expert_dtype else None
            for number in layers
        }
        recordings = _run(model, family, wanted, sequences)
    except torch.OutOfMemoryError as error:
        raise MachineError(f"layers 0 to {last} of {source.name} do not fit on the GPU; use --device cpu") from error

    provenance = {
        "model": source.name,
        "revision": source.commit or "unknown",
        "license": source.license,
        "credit": source.credit,
        "command": portable_command(options, source.name, source.commit),
        "software": describe_software(model),
    }
    return save_recordings(recordings, outputs, provenance, options.token_ids or options.prompts is None)
