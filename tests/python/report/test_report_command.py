"""router-report pr and export, and the formats that the commands write. Python's own parsers read them back."""

import csv
import json
import re
import xml.etree.ElementTree as ET

import pytest

from plain_fixture import assert_refused

SMALL = ["--hidden", 256, "--experts", 16, "--top-k", 2, "--tokens", 64, "--batch-sizes", "1,8", "--quick"]
CANDIDATE = "cpu@1-64"
AWKWARD = '=a|<b>&"\nc'


@pytest.fixture(scope="module")
def kept(run, tmp_path_factory):
    """The folder of one run of the whole command."""
    folder = tmp_path_factory.mktemp("pr")
    arguments = ["--baseline", "cpu", "--candidate", CANDIDATE, "--keep", folder, "-o", folder / "body.md"]
    done = run("router-report", "pr", *SMALL, *arguments)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return folder


def edited(kept, folder, kind, edit):
    path = folder / f"{kind}.json"
    results = json.loads((kept / path.name).read_text())
    edit(results["runs"][0])
    path.write_text(json.dumps(results))
    return path


def rows_of(path):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file, strict=True))
    assert all(None not in row and None not in row.values() for row in rows)
    return rows


def test_one_command_gives_the_body_that_its_results_give(run, kept):
    body = (kept / "body.md").read_text()
    assert re.findall("^## (.*)", body, re.MULTILINE) == ["Purpose", "Test Plan", "Test Result"]
    assert f"{CANDIDATE} passes verification, and against cpu " in body
    assert f"{CANDIDATE} and cpu give the same bits." in body
    assert re.findall(r"^(?:pip|router-\w+) \w+", body, re.MULTILINE) == ["pip install", "router-report pr"]
    again = run("router-report", "pr", kept / "profile.json", kept / "verify.json")
    assert (again.returncode, again.stdout) == (0, body), again.stderr


def test_a_failed_candidate_gets_a_body_and_exit_1(run, kept, tmp_path):
    failed = edited(kept, tmp_path, "verify", lambda one: one["tiers"][0].update(verdict="fail", reason="logits"))
    done = run("router-report", "pr", failed, kept / "profile.json")
    assert done.returncode == 1
    assert f"No speed-up is claimed, because {CANDIDATE} FAILED" in done.stdout


def test_a_candidate_that_cannot_run_gets_no_body(run, tmp_path):
    arguments = ["--baseline", "cpu", "--candidate", "mma", "-o", tmp_path / "body.md"]
    done = run("router-report", "pr", *SMALL, *arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 3, done.stderr
    assert list(tmp_path.iterdir()) == []


def test_bad_usage_exits_2(run, kept):
    verified, profiled = kept / "verify.json", kept / "profile.json"
    for arguments, cause in [
        (["pr"], "give --candidate"),
        (["pr", verified], "none of the files is from router-profile"),
        (["pr", profiled, "--model", "gpt-oss-120b"], "one or the other"),
        (["pr", profiled, "-o", profiled], "is an input"),
        (["pr", profiled, "--before", verified, "--after", verified], "holds no metric"),
        (["pr", "--baseline", "cpu", "--candidate", "mam"], "no tier 'mam'"),
        (["pr", "--baseline", "cpu", "--candidate", CANDIDATE, "--model", "none"], "router-verify could not run"),
        (["pr", "--candidate", "cpu", "--rounds", 0], "--rounds"),
        (["pr", "--candidate", "cpu", "--peers", "trch"], "no tier 'trch'"),
        (["pr", "--candidate", "cpu", "--label", "cpo=mine"], "no tier of this run"),
        (["pr", "--candidate", "cpu", "--shard", "1/2"], "a whole run"),
        (["pr", "--candidate", "cpu", "--trace", verified], "add --expect-kernel"),
        (["pr", "--candidate", "cpu", "--save-outputs", kept / "a", "-o", kept / "a"], "two outputs"),
        (["pr", "--candidate", "cpu", "--emit-test", kept / "a"], "--emit-test"),
        (["export", profiled], "say what to write"),
        (["export", profiled, "--svg", verified], "as a folder"),
        (["export", profiled, "--csv", kept / "a", "--junit", kept / "a"], "two outputs"),
        (["compare", profiled, profiled, "--threshold", "nan"], "--threshold"),
    ]:
        assert_refused(run("router-report", *arguments), cause)


def test_a_regression_fails_compare_and_its_junit(run, kept, tmp_path):
    def setting(microseconds):
        def edit(one):
            for timing in one["timings"]:
                time = microseconds if timing["tier"] == CANDIDATE else 10
                timing.update(median_us=time, lower_quartile_us=time, upper_quartile_us=time)

        (tmp_path / str(microseconds)).mkdir()
        return edited(kept, tmp_path / str(microseconds), "profile", edit)

    files = [setting(10), setting(12), "--junit", tmp_path / "r.xml", "--csv", tmp_path / "r.csv"]
    assert run("router-report", "compare", *files, "--threshold", 25).returncode == 0
    assert run("router-report", "compare", *files).returncode == 1
    failed = ET.parse(tmp_path / "r.xml").findall(".//testcase[failure]")
    assert [test.get("classname") for test in failed] == [CANDIDATE]
    assert {row["tier_after"] for row in rows_of(tmp_path / "r.csv") if row["result"] == "slower"} == {CANDIDATE}


@pytest.mark.parametrize("kind", ["verify", "profile"])
def test_awkward_names_stay_text_in_every_format(run, kept, tmp_path, kind):
    for name in ("verify.json", "profile.json"):
        results = json.loads((kept / name).read_text().replace(json.dumps(CANDIDATE), json.dumps(AWKWARD)))
        results["runs"][0]["fixture"].update(name=AWKWARD, model=AWKWARD)
        (tmp_path / name).write_text(json.dumps(results))
    source = f"{kind}.json"
    for command in (["export", source, "--svg", "svg"], ["compare", source, source]):
        done = run("router-report", *command, "--csv", "r.csv", "--junit", "r.xml", "--markdown", "r.md", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        cells = {cell for row in rows_of(tmp_path / "r.csv") for cell in row.values()}
        assert "'" + AWKWARD in cells
        assert not any(cell.startswith("=") for cell in cells)
        assert AWKWARD in {test.get("classname") for test in ET.parse(tmp_path / "r.xml").iter("testcase")}
        assert_markdown_keeps_it((tmp_path / "r.md").read_text())
    pictures = list((tmp_path / "svg").iterdir())
    assert pictures
    for picture in pictures:
        assert re.fullmatch(r"[a-z0-9-]+\.svg", picture.name)
        assert AWKWARD.replace("\n", " ") in [element.text for element in ET.parse(picture).iter()]
    assert_markdown_keeps_it(run("router-report", "pr", "verify.json", "profile.json", cwd=tmp_path).stdout)


def assert_markdown_keeps_it(markdown):
    outside_code = "".join(markdown.split("```")[::2])
    assert '=a\\|&lt;b&gt;&amp;"' in outside_code
    assert "<b>" not in outside_code
    assert "a|" not in outside_code


def test_the_commands_write_the_formats_themselves(run, tmp_path):
    outputs = ["--csv", tmp_path / "r.csv", "--junit", tmp_path / "r.xml", "--svg", tmp_path / "new/svg"]
    done = run("router-profile", *SMALL, "--tiers", "cpu,mma", *outputs, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 3, done.stderr
    rows = rows_of(tmp_path / "r.csv")
    assert [row["tier"] for row in rows] == ["cpu"] * 4 + ["mma"]
    assert float(rows[0]["median_us"]) > 0
    assert (rows[-1]["status"], rows[-1]["median_us"]) == ("skipped", "")
    suites = ET.parse(tmp_path / "r.xml").getroot()
    assert (suites.get("tests"), suites.get("skipped"), suites.get("failures")) == ("2", "1", "0")
    assert len(list((tmp_path / "new/svg").glob("latency-cpu-*.svg"))) == 2
