"""Every planted fault fails with its kind named, and every honest kernel passes."""

import functools
import shlex
import sys
from pathlib import Path

import pytest

from plain_fixture import run_for_results

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "gallery"))
import gallery

PLANTED = [pytest.param("cpu", planted, id=planted.name) for planted in gallery.CPU_FAULTS] + [
    pytest.param("gpu", planted, id=planted.name, marks=pytest.mark.gpu) for planted in gallery.GPU_FAULTS
]
OURS = ["cpu", "cpu-gate"]


@pytest.fixture
def verify(run, tmp_path):
    return lambda *arguments: run_for_results(run, tmp_path, "router-verify", *arguments, cwd=tmp_path)


@pytest.fixture
def honest(build_folder):
    return ",".join(OURS + [gallery.tier(build_folder, "cpu", name) for name in gallery.HONEST_ON_CPU])


def assert_all_pass(done, runs):
    assert done.returncode == 0, done.text
    assert len(done.results["runs"]) == runs
    assert {tier["verdict"] for run in done.results["runs"] for tier in run["tiers"]} == {"pass"}


@pytest.fixture(scope="module")
def outcome_of(run, build_folder, tmp_path_factory):
    """The kernels that share flags run together, which also shows that none spoils another's result."""
    folder = tmp_path_factory.mktemp("gallery")

    @functools.cache
    def run_together(device, flags):
        tiers = [gallery.tier(build_folder, device, one.name) for one in gallery.FAULTS[device] if one.flags == flags]
        arguments = ("--tiers", ",".join(tiers), *flags, "--save-failures", folder)
        return run_for_results(run, folder, "router-verify", *arguments)

    def outcome(device, planted):
        done = run_together(device, planted.flags)
        assert done.returncode == 1, done.text
        return done.tiers[gallery.tier(build_folder, device, planted.name)]

    return outcome


@pytest.mark.parametrize(("device", "planted"), PLANTED)
def test_a_planted_fault_fails_with_its_kind_and_replays(outcome_of, verify, device, planted):
    tier = outcome_of(device, planted)
    assert tier["verdict"] in ("fail", "crashed")
    fault = tier["faults"][0]
    assert fault["kind"] == planted.kind, tier["faults"]
    assert planted.diagnosis in fault["diagnosis"], tier["faults"]
    if planted.kind == "dispatch":
        return
    assert Path(fault["saved"]).stat().st_size < 4 << 20
    again = verify(*shlex.split(fault["replay"])[1:])
    assert again.returncode == 1, again.text


def test_the_gallery_has_every_kind():
    kinds = {"invalid ids", "selection", "weights", "extremes", "precision", "shapes", "layout", "variance", "graphs"}
    assert {planted.kind for planted in gallery.CPU_FAULTS} == kinds | {"dispatch", "races"}


@pytest.mark.parametrize("model", [*gallery.RULES, "deepseek-v4-flash-hash", "gemma-4-26b-a4b", "switch-base-8"])
def test_honest_kernels_pass_every_probe(verify, honest, model):
    done = verify("--model", model, *gallery.SMALL, "--tiers", honest, "--batch-sizes", "1,17")
    assert_all_pass(done, 1)
    for tier in done.tiers.values():
        assert len(tier["probes"]) >= 12
        assert {probe["verdict"] for probe in tier["probes"]} == {"pass"}


def test_honest_kernels_pass_on_100_seeds(verify, honest, build_folder, tmp_path):
    paths = gallery.write_seeded_fixtures(build_folder, tmp_path, range(100), "--hidden", "256", "--experts", "32")
    flags = ("--checks", "logits,routing,weights", "--batch-sizes", 256)
    assert_all_pass(verify("--fixture", *paths, "--tiers", honest, *flags), 100)


def test_honest_kernels_pass_on_data_of_one_sign(verify, honest, build_folder, tmp_path):
    paths = gallery.write_seeded_fixtures(build_folder, tmp_path, range(5), "--experts", "16")
    for path in paths:
        gallery.make_one_signed(path)
    flags = ("--checks", "logits,routing,weights", "--batch-sizes", 64, "--tokens", 64)
    assert_all_pass(verify("--fixture", *paths, "--tiers", honest, *flags), 5)


@pytest.mark.gpu
def test_honest_kernels_pass_on_the_gpu(verify, build_folder):
    tiers = ",".join(gallery.tier(build_folder, "gpu", name) for name in gallery.HONEST_ON_GPU)
    done = verify(*gallery.ON_GPU, "--tiers", tiers)
    assert_all_pass(done, 1)
    assert all(probe["verdict"] == "pass" for tier in done.tiers.values() for probe in tier["probes"]), done.stdout


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "batch_size"), [("unjoined_stream", 64), ("wrong_barrier", 4097)])
def test_a_race_that_needs_no_provoking_fails_the_race_probes_alone(verify, build_folder, name, batch_size):
    tier = gallery.tier(build_folder, "gpu", name)
    done = verify(*gallery.ON_GPU, "--tiers", tier, "--checks", "races", "--batch-sizes", batch_size)
    assert done.returncode == 1, done.text
    assert done.tiers[tier]["faults"][0]["kind"] == "races"


@pytest.mark.parametrize(
    ("device", "name", "flags"),
    [
        ("cpu", "alignment_assumed", gallery.GPT_OSS),
        pytest.param("gpu", "misaligned_load", gallery.ON_GPU, marks=pytest.mark.gpu),
    ],
)
def test_an_odd_address_is_only_a_finding(verify, build_folder, device, name, flags):
    done = verify(*flags, "--tiers", gallery.tier(build_folder, device, name))
    assert_all_pass(done, 1)
    assert [finding["name"] for tier in done.tiers.values() for finding in tier["findings"]] == ["alignment"]
