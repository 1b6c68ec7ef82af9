"""No output destroys anything, and none that fails costs another."""

import json
import os
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

SHAPE = ["--hidden", "64", "--experts", "16", "--top-k", "2", "--tokens", "32"]
RUN = [*SHAPE, "--quick", "--tiers", "cpu", "--batch-sizes", "8"]
TIER = "def f(x, router):\n    print('working')\n    return x.float() @ router.weight.float().T\n"


@pytest.fixture
def start(build_folder, tmp_path):
    def started(command, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path} | options
        environment = {**os.environ, "ROUTERLAB_PYTHON": sys.executable}
        return subprocess.run([build_folder / "bin" / command, *arguments], env=environment, check=False, **options)

    return started


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/stderr", "/dev/fd/1", "/proc/self/fd/1", "log"])
@pytest.mark.parametrize("mode", ["a", "r+"])
def test_a_redirected_stream_is_added_to(start, tmp_path, path, mode):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open(mode) as stream:
        stream.seek(0, os.SEEK_END)
        done = start("router-verify", *RUN, "--markdown", path, "--csv", path, stdout=stream, stderr=stream)
        os.write(stream.fileno(), b"later\n")
    text = log.read_text()
    assert done.returncode == 0
    assert text.startswith("earlier\n") and text.endswith("later\n")
    assert "| cpu |" in text and "cpu,pass" in text.replace("logits,", "").replace("cpu,cpu", "cpu")
    assert text.count("1 passed") >= 2


def test_a_fixture_is_not_written_over_a_log(start, tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        assert start("router-fixture", "synth", *SHAPE, "-o", "/dev/stdout", stdout=stream).returncode == 2
    assert log.read_text() == "earlier\n"


def test_an_input_in_shared_memory_is_guarded(start):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        fixture = Path(folder, "f.h5")
        assert start("router-fixture", "synth", *SHAPE, "-o", fixture).returncode == 0
        before = fixture.read_bytes()
        assert "is an input" in start("router-verify", "--fixture", fixture, "--json", fixture).stderr
        twice = Path(folder, "out")
        assert "two outputs" in start("router-verify", *RUN, "--json", twice, "--markdown", twice).stderr
        assert fixture.read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "router-verify --tiers k.py:f --markdown k.py",
        "router-verify --tiers cpu@1-4/k.py:f?a=1+cpu-gate --csv ./k.py",
        "router-verify --tiers cpu --baseline k.py:f --save-outputs k.py",
        "router-verify --tiers k.py:f --ep 2 --junit k.py",
        "router-verify --tiers k.py:f --json link",
        "router-profile --tiers ./k.so --json k.so",
        "router-report pr --baseline cpu --candidate k.py:f -o k.py",
        "router-report pr --baseline cpu --candidate cpu-twin --fixture layers -o layers/f.h5",
    ],
)
def test_a_file_that_the_run_reads_is_not_overwritten(start, tmp_path, command):
    files = [tmp_path / name for name in ("k.py", "k.so", "layers/f.h5")]
    (tmp_path / "layers").mkdir()
    for file in files:
        file.write_text(TIER)
    (tmp_path / "link").symlink_to("k.py")
    done = start(*command.split())
    assert (done.returncode, "is an input" in done.stderr) == (2, True), done.stderr
    assert all(file.read_text() == TIER for file in files)


@pytest.mark.parametrize("more", [[], ["--ep", "2", "--tiers", "cpu-layout"]])
@pytest.mark.parametrize("failing", ["--json", "--markdown", "--csv", "--junit"])
def test_a_full_disk_is_named_and_costs_no_other_output(start, tmp_path, failing, more):
    paths = {flag: tmp_path / flag[2:] for flag in ("--json", "--markdown", "--csv", "--junit")} | {
        failing: "/dev/full"
    }
    done = start("router-verify", *(SHAPE + more if more else RUN), *(word for pair in paths.items() for word in pair))
    assert done.returncode == 2
    assert "/dev/full: No space left on device" in done.stderr and "free some space" in done.stderr
    assert "pass" in done.stdout
    assert all(path.stat().st_size > 0 for flag, path in paths.items() if flag != failing)


def test_saved_outputs_that_do_not_fit_cost_neither_the_report_nor_the_old_file(start, tmp_path):
    (tmp_path / "saved.h5").write_text("old")
    done = start(
        "router-verify",
        *["--model", "gpt-oss-20b", "--tokens", "64", "--quick", "--tiers", "cpu", "--save-outputs", "saved.h5"],
        *["--json", "results.json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert done.returncode == 2
    assert "File too large" in done.stderr and "1 passed" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["results.json", "saved.h5"]
    assert (tmp_path / "saved.h5").read_text() == "old"


@pytest.mark.parametrize("trouble", ["full", "closed", "unread"])
def test_trouble_with_stderr_does_not_end_the_run(start, tmp_path, trouble):
    pytest.importorskip("torch")
    (tmp_path / "k.py").write_text(TIER)
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as unread:
        options = {
            "full": {"stderr": full},
            "unread": {"stderr": unread},
            "closed": {"preexec_fn": lambda: os.close(2)},
        }
        done = start("router-verify", "--tokens", "32", "--quick", "--tiers", "k.py:f", **options[trouble])
    assert done.returncode == 0 and "1 passed" in done.stdout


def test_a_replaced_file_keeps_its_mode(start, tmp_path):
    for name, mode in (("private.json", 0o600), ("shared.h5", 0o664)):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    assert start("router-verify", *RUN, "--json", "private.json", "--save-outputs", "shared.h5").returncode == 0
    assert {p.name: stat.S_IMODE(p.stat().st_mode) for p in tmp_path.iterdir()} == {
        "private.json": 0o600,
        "shared.h5": 0o664,
    }


def test_the_recorder_keeps_a_mode_too_and_has_a_temporary_name_of_its_own(tmp_path):
    from routerlab.record.outputs import replacing

    target = tmp_path / "f.h5"
    target.touch(0o600)
    with replacing(target) as first, replacing(target) as second:
        assert first != second
        first.write_text("new")
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o600)


def test_a_changed_bit_in_a_written_fixture_is_refused(start, tmp_path):
    assert start("router-fixture", "synth", *SHAPE, "-o", "f.h5").returncode == 0
    clean, described = (tmp_path / "f.h5").read_bytes(), start("router-fixture", "info", "f.h5").stdout
    refused = 0
    for place in range(0, len(clean), 97):
        (tmp_path / "f.h5").write_bytes(clean[:place] + bytes([clean[place] ^ 1]) + clean[place + 1 :])
        done = start("router-fixture", "info", "f.h5")
        assert done.returncode == 2 or done.stdout == described, place
        refused += done.returncode == 2
    assert refused > 60


def test_a_later_file_that_is_damaged_costs_no_finished_result(start, tmp_path):
    assert start("router-fixture", "synth", *SHAPE[:-1], "20000", "-o", "a.h5").returncode == 0
    shutil.copy(tmp_path / "a.h5", tmp_path / "b.h5")
    with (tmp_path / "b.h5").open("r+b") as file:
        file.seek(1_200_000)
        file.write(b"damage")
    done = start("router-verify", "--fixture", "a.h5", "b.h5", "--tiers", "cpu", "--quick", "--json", "results.json")
    assert done.returncode == 2 and "b.h5" in done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert [(run["fixture"]["name"], run["tiers"][0]["verdict"]) for run in results["runs"]] == [("a.h5", "pass")]
    assert "stopped early" in done.stdout


def test_a_replay_command_is_printed_whole(start, tmp_path):
    pytest.importorskip("torch")
    folder = tmp_path / ("a long name " * 12).strip()
    folder.mkdir()
    (folder / "k.py").write_text(TIER.replace(".T\n", ".T + 1\n"))
    printed = start("router-verify", *SHAPE, "--quick", "--tiers", folder / "k.py:f", "--save-failures", folder).stdout
    lines = printed[printed.index("  router-verify --fixture") :].splitlines()
    command = "\n".join(lines[: next(i for i, line in enumerate(lines) if not line.endswith("\\")) + 1])
    environment = {**os.environ, "ROUTERLAB_PYTHON": sys.executable}
    environment["PATH"] += f":{os.environ['ROUTERLAB_ROOT']}/bin"
    assert subprocess.run(command, shell=True, env=environment, capture_output=True, check=False).returncode == 1
