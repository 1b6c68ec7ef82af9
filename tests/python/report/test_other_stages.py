"""router-report on the results of the layout and the norm, and on layout files of a release."""

import csv
import functools
import json
import re
import xml.etree.ElementTree as ET

import pytest

from plain_fixture import assert_refused

SMALL = ["--hidden", 64, "--experts", 8, "--top-k", 2, "--tokens", 32, "--batch-sizes", "1,8", "--quick"]
RUNS = {
    "layout": ["--ep", "2,4", "--baseline", "cpu-layout", "--tiers", "cpu-layout@1-64"],
    "norm": ["--stage", "norm", "--gain-offset", 1, "--baseline", "cpu-norm", "--candidate", "cpu-norm@1-64"],
}
STEPS = ("layout", "dispatch", "combine")
each_stage = pytest.mark.parametrize("stage", RUNS)


@pytest.fixture(scope="module")
def kept(run, tmp_path_factory):
    """Gives the folder of a stage's one run of router-report pr."""

    @functools.cache
    def folder_of(stage):
        folder = tmp_path_factory.mktemp(stage)
        done = run("router-report", "pr", *SMALL, *RUNS[stage], "--keep", ".", "-o", "body.md", cwd=folder)
        assert done.returncode == 0, done.stderr
        return folder

    return folder_of


def edited(path, folder, edit):
    results = json.loads(path.read_text())
    edit(results["runs"][0])
    (folder / path.name).write_text(json.dumps(results))
    return folder / path.name


def exported(run, path, folder):
    """The markdown and the rows. The pictures and r.xml are left in the folder."""
    outputs = ["--markdown", "r.md", "--csv", "r.csv", "--junit", "r.xml", "--svg", "."]
    done = run("router-report", "export", path, *outputs, cwd=folder)
    assert done.returncode == 0, done.stderr
    return (folder / "r.md").read_text(), list(csv.DictReader((folder / "r.csv").read_text().splitlines()))


def test_a_layout_tier_gets_a_body_with_every_step(kept):
    body = (kept("layout") / "body.md").read_text()
    assert "cpu-layout@1-64 passes verification, and against cpu-layout " in body
    assert "NOT VERIFIED" not in body
    steps = [f"{step}, {ranks} ranks" for step in STEPS for ranks in (2, 4)]
    assert re.findall("^Stage (.*), by the host clock", body, re.MULTILINE) == steps
    assert "times of the layout alone" in body
    assert not re.search("logit|batch-invariant|the router", body)


@pytest.mark.parametrize(
    ("flags", "unverified"),
    [
        (["--ep", "2,4"], []),
        (["--ep", 2], ["layout, 4 ranks", "dispatch, 4 ranks"]),
        (
            ["--ep", "2,4", "--placement", "round-robin"],
            [f"{step}, {ranks} ranks" for step in STEPS[:2] for ranks in (2, 4)],
        ),
        (["--ep", "2,4", "--backend", "none"], [f"{step}, {ranks} ranks" for step in STEPS[1:] for ranks in (2, 4)]),
        (["--ep", "2,4", "--stage", "dispatch"], [f"{step}, {ranks} ranks" for step in STEPS[::2] for ranks in (2, 4)]),
    ],
)
def test_a_layout_time_needs_a_pass_of_its_own_ranks_rows_and_step(run, kept, tmp_path, flags, unverified):
    done = run("router-verify", *SMALL, *flags, "--tiers", "cpu-layout@1-64", "--json", tmp_path / "verify.json")
    assert done.returncode == 0, done.stdout + done.stderr
    body = run("router-report", "pr", tmp_path / "verify.json", kept("layout") / "profile.json").stdout
    assert re.findall(r"^\| (\w+, \d ranks) \| \*NOT VERIFIED\* \| \*NOT VERIFIED", body, re.MULTILINE) == unverified


def test_a_norm_time_needs_a_pass_of_the_same_norm(run, kept, tmp_path):
    run("router-verify", *SMALL, "--tiers", "cpu-norm@1-64", "--json", tmp_path / "verify.json")
    body = run("router-report", "pr", tmp_path / "verify.json", kept("norm") / "profile.json").stdout
    assert "is NOT VERIFIED, so no speed-up is claimed" in body


def test_a_norm_tier_gets_a_body_without_routers_or_experts(kept):
    body = (kept("norm") / "body.md").read_text()
    assert "cpu-norm@1-64 passes verification, and against cpu-norm " in body
    assert "cpu-norm@1-64 and cpu-norm give the same bits." in body
    assert re.search("router-report pr .*--gain-offset 1", body.replace("\\\n  ", ""))
    assert not re.search("logit|routed|the router|Router|(?<!--)expert", body)


@each_stage
@pytest.mark.parametrize("kind", ["verify", "profile"])
def test_results_are_the_same_as_themselves(run, kept, stage, kind):
    path = kept(stage) / f"{kind}.json"
    done = run("router-report", "compare", path, path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "unchanged" in done.stdout


@each_stage
def test_a_larger_error_is_a_regression(run, kept, tmp_path, stage):
    path = kept(stage) / "verify.json"
    worse = edited(path, tmp_path, lambda one: one["tiers"][0].update(max_share_of_tolerance=7))
    done = run("router-report", "compare", path, worse)
    assert done.returncode == 1
    assert "share of tolerance grew from" in " ".join(done.stdout.split())


def test_two_stages_are_not_compared(run, kept):
    assert_refused(run("router-report", "compare", *(kept(stage) / "verify.json" for stage in RUNS)), "of one stage")


def test_other_settings_are_a_warning(run, kept, tmp_path):
    path = kept("layout") / "profile.json"
    other = edited(path, tmp_path, lambda one: one["parallelism"].update(backend="none"))
    assert "Warning: Only after: Rows:" in run("router-report", "compare", path, other).stdout


@each_stage
def test_a_profile_shows_that_the_gpu_was_throttled(run, kept, tmp_path, stage):
    slowed = edited(kept(stage) / "profile.json", tmp_path, lambda one: one.update(warnings=["it was throttled"]))
    markdown, _ = exported(run, slowed, tmp_path)
    assert "**Warning: it was throttled**" in markdown.split("<details>")[0]


@each_stage
def test_shards_merge(run, tmp_path, stage):
    for index in (1, 2):
        flags = ["--stage", stage, "--tiers", f"cpu-{stage}", "--shard", f"{index}/2", "--json", f"{index}.json"]
        done = run("router-verify", *SMALL[2:], "--hidden", "64,128", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    done = run("router-report", "merge", "1.json", "2.json", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.match(f"router-verify, {stage}: 2 runs, .*: 2 passed", done.stdout)


def test_a_released_layout_verification_opens_whole(run, repository, tmp_path):
    path = repository / "tests/data/layout_v1_verify.json"
    good, bad = json.loads(path.read_text())["runs"][0]["tiers"]
    markdown, rows = exported(run, path, tmp_path)
    assert [row["verdict"] for row in rows] == ["pass", "fail"]
    failures = [f"{one['message']} ({one['where']})" for one in bad["failures"]]
    for words in [bad["cause"], bad["wrong_sizes"], good["round_trip_hash"], "padded from 64 to 256", *failures]:
        assert words in markdown.replace("\\", "")
    failed = {test.get("name") for test in ET.parse(tmp_path / "r.xml").findall(".//testcase[failure]")}
    assert failed == {"verdict"} | {check["check"] for check in bad["checks"] if check["verdict"] == "fail"}


def test_a_released_layout_file_keeps_its_routing_faults(run, repository, tmp_path):
    path = repository / "tests/data/layout_v1_verify.json"
    markdown, rows = exported(run, edited(path, tmp_path, lambda one: one.update(routing_faults=["a", "b"])), tmp_path)
    assert (rows[-1]["tier"], rows[-1]["verdict"]) == ("reference", "fail")
    assert "Faults of the routing\n\n- a\n- b\n" in markdown


def test_a_released_layout_profile_opens_whole(run, repository, tmp_path):
    path = repository / "tests/data/layout_v1_profile.json"
    timings = json.loads(path.read_text())["runs"][0]["timings"]
    markdown, rows = exported(run, path, tmp_path)
    assert {(row["tier"], row["step"], int(row["ranks"])): float(row["median_us"]) for row in rows} == pytest.approx(
        {(one["tier"], one["step"], one["ranks"]): one["median_us"] for one in timings}, rel=1e-5
    )
    assert "| dispatch, 2 ranks | 8 |" in markdown
    assert "The busiest rank's load over the mean" in markdown
    assert "Pairs for each of 2 ranks" in (tmp_path / "load.svg").read_text()


def test_a_load_that_lacks_a_rank_is_refused(run, repository, tmp_path):
    path = repository / "tests/data/layout_v1_profile.json"
    short = edited(path, tmp_path, lambda one: one["load"]["by_ranks"][1]["pairs"].pop())
    assert_refused(run("router-report", "export", short, "--csv", tmp_path / "r.csv"), "lacks a count")
