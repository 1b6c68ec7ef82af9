"""--stage experts through the commands: its data, its planted faults, and weights that stay in the worker."""

import shlex

import h5py
import numpy as np
import pytest

import routerlab
from plain_fixture import EXPERTS, HIDDEN, assert_refused, replace, run_for_results, write_fixture
from tier_testing import built_root, compile_plugin  # noqa: F401

INTERMEDIATE = 32
SMALL = ("--stage", "experts", "--model", "gpt-oss-20b", "--hidden", 96, "--experts", 8, "--top-k", 2, "--quick")
SMALL += ("--intermediate", 64)
GALLERY = "tests/gallery/experts.py"
DIAGNOSES = {
    "nibbles": "The nibbles are swapped in both projections",
    "next-scale": "takes the scale of the next block, in both",
    "swapped": "The gate and the linear part are swapped",
    "no-clamp": "The clamp is missing",
    "junk-padding": "junk in the padding",
    "runs-on": "It sums over 128 columns, and H is 96",
    "skips-idle": "An expert with no tokens is skipped",
    "whole-tiles": "Row 16 of the 17 of expert",
    "remote-is-0": "It takes an id of -1 for expert 0",
    "fp16-scales": "",
}


def with_experts(path, edit=None):
    """Also records what numpy makes of them in FP64."""

    def add_experts(file):
        random = np.random.default_rng(1)
        group, dense = file.create_group("experts"), []
        group.attrs.update(expert_dtype="mxfp4", activation="silu", interleaved=0, origin="recorded")
        file.attrs["origin"] = "recorded"
        for name, rows, columns in (("w13", 2 * INTERMEDIATE, HIDDEN), ("w2", HIDDEN, INTERMEDIATE)):
            group[name] = codes = random.integers(256, size=(EXPERTS, rows, columns // 2), dtype=np.uint8)
            group[f"{name}_scales"] = scales = random.integers(120, 124, (EXPERTS, rows, columns // 32), np.uint8)
            sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
            values = np.concatenate([sizes, -sizes])[np.stack([codes % 16, codes // 16], -1)]
            dense.append(values.reshape(EXPERTS, rows, columns) * np.exp2(scales - 127.0).repeat(32, -1))
        ids, weights = (file[f"outputs/mine/expert_{name}"][:] for name in ("ids", "weights"))
        gate, linear = np.split(np.einsum("tsrh,th->tsr", dense[0][ids], file["hidden_states"][:]), 2, -1)
        middle = gate / (1 + np.exp(-gate)) * linear
        file["outputs/mine/experts_out"] = np.einsum("ts,tshi,tsi->th", weights, dense[1][ids], middle).astype("f4")
        if edit:
            edit(file)

    write_fixture(path, add_experts)
    return path


def hash_in(done):
    return done.stdout.split("hash")[1].split()[0]


@pytest.fixture(scope="module")
def gallery(run, tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("gallery")
    tiers = [f"{GALLERY}:loop{query}" for query in ("", "?per_slot=true", *(f"?fault={name}" for name in DIAGNOSES))]
    tiers += [f"{GALLERY}:claims_fp32", "cpu-experts", "cpu-experts?per_slot=true"]
    done = run_for_results(
        run, folder, "router-verify", *SMALL, "--tiers", ",".join(tiers), "--save-failures", folder,
        env={"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1},
    )  # fmt: skip
    assert done.returncode == 1, done.text
    return {name.removeprefix(GALLERY + ":"): tier for name, tier in done.tiers.items()}


@pytest.mark.parametrize("name", ["loop", "loop?per_slot=true", "cpu-experts", "cpu-experts?per_slot=true"])
def test_honest_kernels_pass_every_probe(gallery, name):
    tier = gallery[name]
    assert tier["verdict"] == "pass", tier["failures"]
    assert len(tier["probes"]) >= 13 and {probe["verdict"] for probe in tier["probes"]} == {"pass"}
    assert (tier["rows_judged"], tier["experts_judged"]) == (129, 8)
    assert 0.001 < tier["rms_error"] < (0.002 if name.startswith("cpu") else 0.008)


@pytest.mark.parametrize(("fault", "words"), DIAGNOSES.items())
def test_a_planted_fault_is_named(gallery, fault, words):
    tier = gallery[f"loop?fault={fault}"]
    assert tier["verdict"] == "fail"
    assert words in tier["faults"][0]["diagnosis"]
    assert words or tier["faults"][0]["found_by"] == "wide-scales"


def test_the_declared_precision_sets_the_bound(gallery):
    assert gallery["claims_fp32"]["verdict"] == "fail"
    assert any("would pass with precision=bf16" in note for note in gallery["claims_fp32"]["notes"])


def test_stored_experts_agree_with_numpy_and_survive_a_rewrite(run, tmp_path):
    path, copy = with_experts(tmp_path / "real.h5"), tmp_path / "copy.h5"
    assert run("router-fixture", "rewrite", path, "-o", copy).returncode == 0
    first, second = (routerlab.verify("all", one, stage="experts", quick=True) for one in (path, copy))
    assert first and set(first.tiers) == {"cpu-experts", "recorded:mine"}, first.text
    assert "Experts: 16 mxfp4 experts, I 32, SiLU; recorded" in first.text and "SYNTHETIC" not in first.text
    assert first.json["runs"][0]["fixture"]["hash"] == second.json["runs"][0]["fixture"]["hash"]

    def spoil(file):
        file["experts/w2_scales"][:] += 1

    other = routerlab.verify("all", with_experts(tmp_path / "other.h5", spoil), stage="experts", quick=True)
    assert [name for name, tier in other.tiers.items() if tier.verdict == "fail"] == ["recorded:mine"]
    assert other.json["runs"][0]["fixture"]["hash"] != first.json["runs"][0]["fixture"]["hash"]


def test_experts_leave_the_fixtures_own_hash_and_other_stages_alone(run, tmp_path):
    write_fixture(tmp_path / "plain.h5")
    plain, full = (
        run("router-fixture", "info", one) for one in (tmp_path / "plain.h5", with_experts(tmp_path / "a.h5"))
    )
    assert hash_in(plain) == hash_in(full) and "16 mxfp4 experts" in full.stdout
    broken = with_experts(tmp_path / "b.h5", lambda file: file["experts"].attrs.update(expert_dtype="int4"))
    assert run("router-verify", "--fixture", broken, "--tiers", "recorded:mine").returncode == 0


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (
            lambda file: replace(file, "experts/w2", file["experts/w2"][:, :48]),
            "must be [E, H, I / 2], here [16, 96, 16]",
        ),
        (lambda file: replace(file, "experts/w13", file["experts/w13"][:8]), "here [16, 64, 48]"),
        (lambda file: replace(file, "experts/w13", file["experts/w13"][0]), "must be [E, 2 I, H]"),
        (lambda file: replace(file, "experts/w2", file["experts/w2"][:].astype("f2")), "store it as uint8"),
        (lambda file: file["experts"].attrs.update(expert_dtype="bf16"), "is uint8, and expert_dtype is bf16"),
        (lambda file: file["experts"].pop("w2_scales"), "no /experts/w2_scales"),
        (lambda file: file["experts"].attrs.pop("interleaved"), "interleaved"),
        (lambda file: file["experts"].attrs.update(activation="clamped-swiglu"), "alpha"),
        (lambda file: file["experts"].attrs.update(limit=10), "has no alpha or limit"),
        (lambda file: file.update({"experts/w1_bias": np.zeros(3)}), "/experts/w1_bias is not understood"),
        (lambda file: file.update({"experts/w2_bias": np.full((EXPERTS, HIDDEN), np.nan)}), "must be finite"),
        (lambda file: file["experts/w13_scales"].write_direct(np.full((EXPERTS, 64, 3), 255, "u1")), "holds NaN"),
    ],
)
def test_wrong_experts_are_refused(run, tmp_path, edit, cause):
    assert_refused(
        run("router-verify", "--stage", "experts", "--fixture", with_experts(tmp_path / "a.h5", edit)), cause
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model deepseek-v3", "the limit is 8 GiB"),
        ("--expert-dtype fp8", "use one of bf16, mxfp4"),
        ("--expert-dtype mxfp4 --intermediate 100", "multiples of 32"),
        ("--intermediate 0", "from 1 to 32,768"),
        ("--experts-from fixtures/data/granite_layer3.h5", "has no group /experts"),
    ],
)
def test_wrong_flags_are_refused(run, flags, cause):
    assert_refused(run("router-verify", "--stage", "experts", *flags.split()), cause)


@pytest.fixture(scope="module")
def spoiler(run, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spoiler")
    tiers = f"{compile_plugin(repository / 'tests/python/tiers/spoiling_experts.c', folder)},cpu-experts"
    done = run_for_results(
        run, folder, "router-verify", *SMALL, "--seed", 3, "--tiers", tiers, "--save-failures", folder
    )
    return done, next(iter(done.tiers.values()))


def test_weights_are_prepared_once_and_a_tier_cannot_spoil_them_for_the_next(spoiler):
    done, tier = spoiler
    assert done.tiers["cpu-experts"]["verdict"] == "pass"
    assert "it changed its w13" in next(one for one in tier["probes"] if one["name"] == "inputs-unchanged")["detail"]
    # Once for the run, and once for the probe that brings other scales.
    assert (done.stderr.count("prepared [8, 128, 48]"), done.stderr.count("released")) == (2, 2)


def test_a_saved_failure_replays_without_holding_the_experts(spoiler, run):
    fault = spoiler[1]["faults"][0]
    with h5py.File(fault["saved"]) as file:
        assert "experts" not in file
    again = run(*shlex.split(fault["replay"]))
    assert again.returncode == 1 and spoiler[1]["failures"][0]["message"] in " ".join(again.stdout.split())
    assert_refused(run("router-verify", "--stage", "experts", "--fixture", fault["saved"]), "give the flags of the run")
