"""routerlab.record_routers, around a model that the user runs."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("h5py")

import routerlab
import tiny_models
from record_testing import assert_same_recording, attributes, read, record

PAD = 0
IDS = torch.tensor([[PAD, PAD, 11, 12], [21, 22, 23, 24], [31, 32, 33, PAD]])
MASK = (IDS != PAD).long()
REAL = IDS[IDS != PAD].tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.save_model("qwen3_moe", tmp_path_factory.mktemp("qwen") / "tiny", pad_token_id=PAD)


@pytest.fixture
def model(folder):
    return tiny_models.load_whole(folder)


def test_importing_it_does_not_import_torch(repository):
    code = "import sys; from routerlab import record_routers; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=repository / "python", check=True)


def test_it_equals_the_command(folder, model, tmp_path):
    path = record(folder)
    with routerlab.record_routers(model, tmp_path / "f.h5", token_ids=True) as recorded:
        model(read(path, "token_ids").long()[None], use_cache=False)
    assert recorded.reproduced == {0: True, 1: True, 2: True}
    assert_same_recording(recorded.paths[1], path)
    assert str(folder.parent) not in repr(attributes(recorded.paths[1], "/"))


@pytest.mark.parametrize("call", ["keywords", "positions", "inner", "no mask"])
def test_padding_is_left_out_and_rows_stay_with_their_tokens(model, tmp_path, call):
    seen = []
    model.model.layers[1].mlp.gate.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs[0]))
    with routerlab.record_routers(model, tmp_path / "f.h5", 1, token_ids=True) as recorded:
        {
            "keywords": lambda: model(input_ids=IDS, attention_mask=MASK),
            "positions": lambda: model(IDS, MASK),
            "inner": lambda: model.model(IDS, MASK),
            "no mask": lambda: model(IDS),
        }[call]()
    assert read(tmp_path / "f.h5", "token_ids").tolist() == REAL
    assert torch.equal(read(tmp_path / "f.h5", "hidden_states"), seen[0][MASK.flatten() == 1].float())
    assert (recorded.tokens, recorded.reproduced) == (len(REAL), {1: True})


def test_generation_is_unchanged_and_finished_rows_are_left_out(model, tmp_path):
    def generate(**settings):
        return model.generate(IDS[:2], attention_mask=MASK[:2], max_new_tokens=5, do_sample=False, **settings)

    end = int(generate()[0, 4])  # The first row then finishes at once.
    expected = generate(eos_token_id=end)
    assert expected[0, 5:].tolist() == [PAD] * 4
    with routerlab.record_routers(model, tmp_path / "f.h5", 1, token_ids=True) as recorded:
        assert torch.equal(generate(eos_token_id=end), expected)
    fed = expected[:, :-1]
    assert sorted(read(tmp_path / "f.h5", "token_ids").tolist()) == sorted(fed[fed != PAD].tolist())
    assert recorded.reproduced == {1: True}


def test_token_limit_and_embeddings(model, tmp_path):
    with routerlab.record_routers(model, tmp_path / "f.h5", 1, tokens=12) as recorded:
        for _ in range(3):
            model(inputs_embeds=model.get_input_embeddings()(IDS), attention_mask=MASK)
    assert len(read(tmp_path / "f.h5", "hidden_states")) == 12
    assert recorded.reproduced == {1: True}


def test_training_with_checkpoints_and_autocast(folder, tmp_path):
    model = tiny_models.load_whole(folder, dtype=torch.float32, experts_implementation="eager").train()
    # Older releases of transformers 5 have only the second name, and transformers 6 only the first.
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    with routerlab.record_routers(model, tmp_path / "f.h5", 1) as recorded:
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(IDS, MASK, labels=IDS).loss
        loss.backward()
    assert (recorded.tokens, recorded.reproduced) == (len(REAL), {1: True})


def test_wrong_rule_is_loud(model, tmp_path, capsys):
    with routerlab.record_routers(model, tmp_path / "f.h5", [1, 2], renormalize=False) as recorded:
        model(IDS, MASK)
    assert recorded.reproduced == {1: False, 2: False}
    assert "CANNOT REPRODUCE 2 of 2 layers" in capsys.readouterr().err


def test_block_that_raises_writes_nothing_and_leaves_the_model_as_it_was(model, tmp_path):
    with pytest.raises(IndexError), routerlab.record_routers(model, tmp_path / "f.h5"):
        model(IDS, MASK)
        model(IDS + tiny_models.VOCABULARY)
    assert list(tmp_path.iterdir()) == []
    for module in model.modules():
        assert not ("forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks)


@pytest.mark.parametrize(
    ("layers", "run_model", "message"),
    [
        (7, None, "has no layer 7"),
        ("1,2", None, "a list of numbers"),
        (1, lambda model: None, "no tokens were recorded"),
        (1, lambda model: model(IDS, torch.ones(3, 1, 4, 4, dtype=torch.bool)), "cannot tell padding"),
    ],
)
def test_bad_use(model, tmp_path, layers, run_model, message):
    with pytest.raises(routerlab.BadInput, match=message), routerlab.record_routers(model, tmp_path / "f.h5", layers):
        run_model(model)
