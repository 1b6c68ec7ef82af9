"""router-profile: what is measured and how it is reported. No test holds a time to a threshold."""

import pytest

from plain_fixture import assert_refused, run_for_results

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SMALL = ["--hidden", 256, "--experts", 16, "--top-k", 2, "--batch-sizes", "1,8", "--quick"]


@pytest.fixture
def profile(run, tmp_path):
    return lambda *arguments, **options: run_for_results(run, tmp_path, "router-profile", *arguments, **options)


def timings_of(done):
    """By tier, stage, method and batch size, after checking what holds for every timing."""
    assert done.returncode == 0, done.stdout + done.stderr
    timings = {(t["tier"], t["stage"], t["method"], t["batch_size"]): t for t in done.results["runs"][0]["timings"]}
    for (_, *where), timing in timings.items():
        assert timing["lower_quartile_us"] <= timing["median_us"] <= timing["upper_quartile_us"], timing
        assert timing["median_us"] > 0 and timing["samples"] >= 3, timing
        if timing["speedup_interval"] is not None:
            assert timing["speedup_interval"]["low"] <= timing["speedup"] <= timing["speedup_interval"]["high"]
        if timing["speedup"] is not None:
            baseline = timings[(timing["baseline"], *where)]
            assert timing["speedup"] == pytest.approx(baseline["median_us"] / timing["median_us"])
    return timings


def test_without_a_gpu_the_host_clock_times_the_cpu_tiers(profile, tmp_path):
    done = profile(*SMALL, "--tiers", "all", "--markdown", tmp_path / "r.md", env=NO_GPU)
    timings = timings_of(done)
    stages = [("cpu", "logits"), ("cpu", "route"), ("cpu-gate", "gate"), ("cpu-twin", "route")]
    assert set(timings) == {(tier, stage, "host_clock", size) for tier, stage in stages for size in (1, 8)}
    assert done.tiers["mma"]["verdict"] == "skipped"
    assert done.tiers["mma"]["reason"]
    assert (done.results["format"], done.results["format_version"]) == ("routerlab-profile", 1)
    markdown = (tmp_path / "r.md").read_text()
    assert "synthetic" in markdown.lower()
    assert "cpu-gate" in markdown


def test_the_speed_up_is_over_the_named_baseline(profile):
    timings = timings_of(profile(*SMALL, "--tiers", "cpu,cpu@1-4", "--baseline", "cpu", "--stage", "logits"))
    assert timings["cpu@1-4", "logits", "host_clock", 1]["baseline"] == "cpu"
    assert timings["cpu@1-4", "logits", "host_clock", 1]["speedup"] > 0
    assert ("cpu@1-4", "logits", "host_clock", 8) not in timings


@pytest.mark.parametrize("rounds", [8, 9])
def test_a_verdict_needs_nine_rounds(profile, rounds):
    timings = timings_of(profile(*SMALL, "--tiers", "cpu,cpu@1-4", "--stage", "logits", "--rounds", rounds))
    timing = timings["cpu@1-4", "logits", "host_clock", 1]
    assert len(timing["rounds_us"]) == rounds
    assert (timing["verdict"] in ("faster", "slower", "no_difference")) == (rounds == 9)


def test_each_shape_of_a_sweep_is_a_run(profile):
    done = profile(
        "--hidden", "64,128", "--experts", "8,16", "--top-k", 2, "--batch-sizes", 1, "--tiers", "cpu", "--quick"
    )
    assert done.returncode == 0, done.text
    specs = [run["fixture"]["spec"] for run in done.results["runs"]]
    assert sorted((spec["hidden"], spec["experts"]) for spec in specs) == [(64, 8), (64, 16), (128, 8), (128, 16)]


@pytest.mark.parametrize("tiers", ["mma", "cpu@100-200"])
def test_a_named_tier_that_cannot_run_exits_3(profile, tiers):
    done = profile(*SMALL, "--tiers", tiers, env=NO_GPU)
    assert done.returncode == 3, done.text
    assert done.tiers[tiers]["verdict"] in ("skipped", "unsupported")


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--tiers", "mam"), ("--baseline", "mam"), ("--stage", "attention"), ("--weights", "hot"), ("--rounds", "0")],
)
def test_bad_usage_exits_2(run, flag, value):
    assert_refused(run("router-profile", *SMALL, flag, value), value)


@pytest.mark.gpu
def test_gpu_tiers_get_spans_with_kernel_names_and_both_chains(profile):
    done = profile("--model", "gpt-oss-120b", "--tiers", "cublas,mma,gate", "--batch-sizes", "1,32", "--quick")
    timings = timings_of(done)
    for tier, stage in [("cublas", "logits"), ("mma", "logits"), ("mma", "route"), ("gate", "gate")]:
        for method in ["span", "behind_producer", "back_to_back"]:
            assert {(tier, stage, method, size) for size in (1, 32)} <= set(timings), done.stdout + done.stderr
    logits, gate = timings["mma", "route", "span", 1]["kernels"]
    assert "mma_logits" in logits["name"]
    assert "gate" in gate["name"]
    assert timings["mma", "logits", "behind_producer", 1]["baseline"] == "cublas"
    assert done.results["environment"]["gpu"] in done.stdout


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["gpt-oss-120b", "deepseek-v3"], ids=["bias", "no bias"])
def test_the_baseline_launches_the_kernels_of_torchs_linear(profile, model):
    tiers, sizes = ["cublas", "torch-linear"], [1, 128, 1024, 2048]
    spans = ["--stage", "logits", "--methods", "span", "--batch-sizes", ",".join(map(str, sizes)), "--quick"]
    workspace = {"CUBLASLT_WORKSPACE_SIZE": 1024}  # in KiB: torch 2.11's default, which other releases may not share
    timings = timings_of(profile("--model", model, "--tokens", 128, "--tiers", ",".join(tiers), *spans, env=workspace))
    for size in sizes:
        ours, torchs = ([one["name"] for one in timings[tier, "logits", "span", size]["kernels"]] for tier in tiers)
        assert ours and ours == torchs, size


@pytest.mark.gpu
def test_each_condition_is_a_run_with_a_floor_ceilings_and_a_clock(profile):
    conditions = ["--weights", "cold,warm", "--pdl", "on,off", "--methods", "behind-producer,eager", "--rounds", 9]
    done = profile("--model", "gpt-oss-120b", "--tiers", "cublas,mma", "--batch-sizes", 1, *conditions)
    assert timings_of(done)["mma", "route", "eager", 1]["verdict"]
    runs = done.results["runs"]
    assert [(one["cold_weights"], one["pdl"]) for one in runs] == [(c, p) for c in (True, False) for p in (True, False)]
    for one in runs:
        assert {floor["method"] for floor in one["floors"]} == {"behind_producer", "eager"}
        assert one["ceilings"]["bytes_per_second"] > 0
        assert one["clock"]["median_mhz"] > 0
        assert all(timing["limit"] for timing in one["timings"])


@pytest.mark.gpu
def test_auto_follows_the_table_that_tune_wrote(run, tmp_path, monkeypatch):
    table, shape = tmp_path / "table.csv", ["--hidden", 1024, "--experts", 64, "--batch-sizes", 8, "--quick"]
    tuned = run("router-profile", "--tune", table, "--stage", "route", *shape)
    assert tuned.returncode == 0, tuned.stderr
    heading, row = table.read_text().splitlines()
    fields = row.split(",")
    assert fields[1:6] == ["1024", "64", "2", "route", "8"]
    table.write_text(f"{heading}\n{','.join(fields[:6])},mma-2x1,1\n")
    monkeypatch.setenv("ROUTERLAB_TUNING", str(table))
    audit = ["--tiers", "auto", "--checks", "dispatch", "--expect-kernel", "mma_logits_kernel:8"]
    followed = run("router-verify", *shape, *audit)
    assert followed.returncode == 0, followed.stdout + followed.stderr


def test_tune_never_replaces_a_file_that_is_no_table(run, tmp_path):
    (notes := tmp_path / "notes.csv").write_text("mine\n")
    refused = run("router-profile", "--tune", notes)
    assert (refused.returncode, notes.read_text()) == (2, "mine\n")
    assert "has no line 'architecture," in refused.stderr
