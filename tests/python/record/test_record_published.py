"""A published model, recorded in part, against the same layer of the whole model."""

import os

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("h5py")

import huggingface_hub

from record_testing import TEXT, assert_verifies, block_output, read
from routerlab.record import cli

MODEL, LAYER, TOKENS = "ibm-granite/granite-3.1-1b-a400m-instruct", 3, 48


@pytest.mark.skipif(not os.environ.get("ROUTERLAB_TEST_HUB"), reason="downloads 2.7 GB: set ROUTERLAB_TEST_HUB=1")
def test_partial_recording_equals_the_whole_model_bit_for_bit(run, tmp_path):
    try:
        huggingface_hub.hf_hub_download(MODEL, "model.safetensors")
    except (OSError, huggingface_hub.errors.EntryNotFoundError) as error:
        pytest.skip(f"{MODEL} is not in the cache and cannot be downloaded: {type(error).__name__}")
    path, text = tmp_path / "partial.h5", tmp_path / "prompt.txt"
    text.write_text(TEXT * 3)
    flags = ["--model", MODEL, "--layers", LAYER, "--prompts", text, "--tokens", TOKENS, "--device", "cpu", "-o", path]
    assert cli.main([*map(str, flags), "--token-ids", "--expert-dtype", "bf16"]) == 0
    assert_verifies(run, path)

    # Nothing of the recorder's takes part in this run.
    whole = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    assert len(whole.model.layers) == 24
    seen = []
    router = whole.model.layers[LAYER].block_sparse_moe.router
    router.register_forward_hook(lambda _module, inputs, outputs: seen.extend([inputs[0], *outputs]))
    output = block_output(whole, whole.model.layers[LAYER].block_sparse_moe, path)

    states, *outputs = seen
    expected = {
        "hidden_states": states.float(),
        "outputs/model/logits": next(part for part in outputs if part.shape == (TOKENS, 32)).float(),
        "outputs/model/expert_ids": next(part for part in outputs if not part.is_floating_point()).int(),
        "outputs/model/expert_weights": outputs[1].float(),
        "outputs/model/experts_out": output,
    }
    for name, tensor in expected.items():
        assert read(path, name).numpy().tobytes() == tensor.numpy().tobytes(), name
