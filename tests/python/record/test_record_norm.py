"""The /norm group of a recording: it gives the router's input, or it is left out."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
h5py = pytest.importorskip("h5py")

import routerlab
import tiny_models
from record_testing import assert_gives_the_hidden_states, attributes, norm_members, read

IDS = torch.tensor([[0, 0, 11, 12], [21, 22, 23, 24]])
MASK = (IDS != 0).long()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.save_model("qwen3_moe", tmp_path_factory.mktemp("qwen") / "tiny", rms_norm_eps=3e-4)


def record_live(model, path):
    with routerlab.record_routers(model, path, 1) as recorded:
        model(IDS, MASK)
        model(IDS[1:])
    assert recorded.reproduced == {1: True}
    return path


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_it_holds_the_models_own_tensors_without_padding(folder, tmp_path, dtype):
    model = tiny_models.load_whole(folder, dtype=dtype, experts_implementation="eager")
    layer, seen = model.model.layers[1], {"x": [], "residual": []}
    layer.input_layernorm.register_forward_pre_hook(lambda _module, inputs: seen["residual"].append(inputs[0]))
    layer.self_attn.register_forward_hook(lambda _module, _inputs, outputs: seen["x"].append(outputs[0]))
    path = record_live(model, tmp_path / "f.h5")
    for name, (padded, whole) in seen.items():
        assert torch.equal(read(path, f"norm/{name}").float(), torch.cat([padded[MASK == 1], whole[0]]).float())
    assert torch.equal(read(path, "norm/gain").float(), layer.post_attention_layernorm.weight.float())
    assert attributes(path, "norm") == {"epsilon": 3e-4, "gain_offset": 0, "scale": 1}
    with h5py.File(path) as file:
        assert {dataset.id.get_type().get_size() for dataset in file["norm"].values()} == {dtype.itemsize}


class Formula(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def inverse_rms(x):
    return torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


@pytest.mark.parametrize(
    ("norm", "is_stored"),
    [
        (torch.nn.RMSNorm(tiny_models.HIDDEN, eps=1e-5), True),
        (Formula(lambda x: x.clone().mul_(inverse_rms(x)).mul_(2)), True),
        (torch.nn.LayerNorm(tiny_models.HIDDEN), False),
        (Formula(lambda x: x * torch.rsqrt(x.var(-1, keepdim=True) + 1e-5)), False),
        (Formula(lambda x: x * inverse_rms(x[..., :32])), False),
        (Formula(lambda x: x * inverse_rms(x) + 0.1), False),
    ],
)
def test_another_norm_is_stored_only_if_it_fits_the_formula(folder, tmp_path, capsys, norm, is_stored):
    model = tiny_models.load_whole(folder, dtype=torch.float32)
    model.model.layers[1].post_attention_layernorm = norm
    path = record_live(model, tmp_path / "f.h5")
    assert norm_members(path) == ({"x", "residual", "gain"} if is_stored else set())
    assert capsys.readouterr().err.count("has no /norm") == (not is_stored)
    if is_stored:
        assert_gives_the_hidden_states(path, 1e-5)
