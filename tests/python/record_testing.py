"""What the recorder's tests share."""

import shutil
import threading

import h5py
import torch
import transformers

import tiny_models
from routerlab.record import cli, prompts

TEXT = prompts.read_prompts(None)[0][:200]
OUTPUTS = ("logits", "expert_ids", "expert_weights")
# transformers 5.17 mixes types in DeepSeek-V4's attention and in Inkling's router, so that they run in fp32 only.
V4_RUNS_IN_BF16 = tuple(map(int, transformers.__version__.split(".")[:2])) >= (5, 27)


def record(folder, *options, layer=1, code=0, token_ids=True):
    text, output = folder.parent / "prompts.txt", folder.parent / f"{folder.name}_layer{layer}.h5"
    text.write_text(TEXT)
    arguments = ["--model", folder, "--layers", layer, "--prompts", text, "--device", "cpu", "-o", output, *options]
    assert cli.main([str(argument) for argument in arguments] + ["--token-ids"] * token_ids) == code
    return output


def dtype_of(model_type):
    return (
        "fp32" if model_type in ("deepseek_v4", "inkling_mm_model", "inkling_text") and not V4_RUNS_IN_BF16 else "auto"
    )


def record_from_shards(folder, model_type):
    """Layer 1, from a copy that lacks what comes after its router."""
    partial = shutil.copytree(folder, folder.with_name("tiny"))
    tiny_models.shard(partial)
    tiny_models.delete_shards_after_router(partial, 1)
    return record(partial, "--dtype", dtype_of(model_type))


def read(path, name):
    with h5py.File(path) as file:
        return torch.from_numpy(file[name][...])


def attributes(path, name):
    with h5py.File(path) as file:
        return dict(file[name].attrs)


def assert_verifies(run, path):
    result = run("router-verify", "--fixture", path, "--tiers", "recorded:model")
    assert result.returncode == 0, result.stdout + result.stderr


def assert_same_recording(first, second):
    for name in ("hidden_states", "router/weight", *(f"outputs/model/{part}" for part in OUTPUTS)):
        assert read(first, name).numpy().tobytes() == read(second, name).numpy().tobytes(), name


def block_output(model, block, path):
    """What a whole MoE block returns for a fixture's tokens. Nothing of the recorder's takes part."""
    seen = []
    with block.register_forward_hook(lambda _module, _inputs, outputs: seen.append(outputs)), torch.no_grad():
        model(input_ids=read(path, "token_ids").long()[None], use_cache=False, logits_to_keep=1)
    return (seen[0][0] if isinstance(seen[0], tuple) else seen[0]).flatten(0, -2).float()


def norm_members(path):
    with h5py.File(path) as file:
        return set(file.get("norm", ()))


def assert_gives_the_hidden_states(path, tolerance=0.02):
    stated = attributes(path, "norm")
    total = sum(read(path, f"norm/{name}").double() for name in norm_members(path) - {"gain"})
    exact = torch.nn.functional.rms_norm(total, total.shape[1:], eps=stated["epsilon"])
    exact *= (stated["gain_offset"] + read(path, "norm/gain").double()) * stated["scale"]
    assert torch.allclose(read(path, "hidden_states").double(), exact, rtol=tolerance, atol=1e-7)


def wait_for_writes():
    """Of a recording from a server."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()
