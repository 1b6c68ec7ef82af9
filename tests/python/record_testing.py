"""What the recorder's tests share."""

import h5py
import torch

from routerlab.record import cli, prompts

TEXT = prompts.read_prompts(None)[0][:200]
OUTPUTS = ("logits", "expert_ids", "expert_weights")


def record(folder, *options, layer=1, code=0, token_ids=True):
    text, output = folder.parent / "prompts.txt", folder.parent / f"{folder.name}_layer{layer}.h5"
    text.write_text(TEXT)
    arguments = ["--model", folder, "--layers", layer, "--prompts", text, "--device", "cpu", "-o", output, *options]
    assert cli.main([str(argument) for argument in arguments] + ["--token-ids"] * token_ids) == code
    return output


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
