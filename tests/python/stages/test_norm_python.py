"""The norm's Python tiers, through the host: the example, torch's peer, and the adapters of the other peers."""

import types

import pytest

torch = pytest.importorskip("torch")

import routerlab
from routerlab.peers import flashinfer_tiers, sglang_tiers
from routerlab.worker import abi
from stage_testing import opened
from tier_testing import EXAMPLES

EXAMPLE = f"{EXAMPLES}/norm_torch.py"


def is_right(tier, has_residual=True, gain_offset=0, scale=1.0):
    torch.manual_seed(0)
    x, residual = torch.randn(2, 3, 72).bfloat16()[..., :64]
    x[0] = residual[0] = 0
    gain = torch.randn(64).bfloat16()
    total = x.double() + residual.double() * has_residual
    exact = {"x": torch.nn.functional.rms_norm(total, [64], gain_offset + gain.double(), 1e-5) * scale}
    exact |= {"residual": total} if has_residual else {}
    given = {"x": (abi.IN_OUT, x), "residual": (abi.IN_OUT, residual if has_residual else None)}
    settings = {"hidden": 64, "epsilon": 1e-5, "gain_offset": gain_offset, "scale": scale}
    with opened("norm", tier, given | {"gain": (abi.WEIGHT, gain)}, settings) as open_tier:
        results = open_tier.launch()
    assert set(results) == set(exact)
    return all(torch.allclose(results[name].double(), exact[name], rtol=0.02) for name in exact)


@pytest.mark.parametrize("tier", ["torch-norm", f"{EXAMPLE}:norm"])
@pytest.mark.parametrize("variant", [{}, {"has_residual": False}, {"gain_offset": 1}, {"scale": 0.3}])
def test_torch_computes_the_norm(tier, variant):
    assert is_right(tier, **variant)


def test_the_examples_mistake_shows_on_a_row_of_zeros():
    assert not is_right(f"{EXAMPLE}:forgets_epsilon")


DECLINES = types.SimpleNamespace(
    sglang=lambda case: sglang_tiers.norm_declines(case, lambda hidden: hidden % 16 == 0, 16),
    cuda=lambda case: flashinfer_tiers.norm_declines(case, True, 227 << 10),
    cute=lambda case: flashinfer_tiers.norm_declines(case, False, 227 << 10),
)


@pytest.mark.parametrize(
    ("changes", "takers"),
    [
        ({}, "sglang cuda cute"),
        ({"gain_offset": 1}, "cuda cute"),
        ({"scale": 0.5}, ""),
        ({"gain": torch.float32}, ""),
        ({"gain": torch.float32, "rows": torch.float32}, "cute"),
        ({"gap": 8}, "sglang cuda cute"),
        ({"gap": 4}, ""),
        ({"hidden": 100, "gap": 4}, "cuda cute"),
        ({"hidden": 100, "gap": 2}, ""),
        ({"hidden": 65540}, "cute"),
    ],
)
def test_what_the_engines_norms_take(changes, takers):
    usual = {"hidden": 2880, "gap": 0, "rows": torch.bfloat16, "gain": torch.bfloat16, "gain_offset": 0, "scale": 1}
    case = routerlab.StageCase(tokens=8, **usual | changes)
    rows = torch.empty(8, case.hidden + case.gap, dtype=case.rows, device="meta")[:, : case.hidden]
    case.tensors = {"x": rows, "residual": rows, "gain": torch.empty(case.hidden, dtype=case.gain, device="meta")}
    assert [name for name, declines in vars(DECLINES).items() if not declines(case)] == takers.split()
