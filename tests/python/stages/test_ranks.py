"""The layer on ranks that are processes, with gloo. Each rank imports torch, so most need ROUTERLAB_TEST_ALL=1."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from plain_fixture import assert_refused
from tier_testing import EXAMPLES, TIERS

pytest.importorskip("torch")

DEAR = pytest.mark.skipif(not os.environ.get("ROUTERLAB_TEST_ALL"), reason="is dear: set ROUTERLAB_TEST_ALL=1")
SMALL = shlex.split("--stage layer --hidden 64 --intermediate 32 --experts 10 --top-k 3 --tokens 24 --batch-sizes 1,37")
PLANTED = f"exchange={TIERS}/exchanges.py:Planted?fault="
HONEST = ["all-to-all", f"exchange={EXAMPLES}/all_gather.py:AllGather", f"exchange={TIERS}/exchanges.py:Shuffled"]
WRONG = {
    "lost": "never arrived",
    "doubled": "arrived twice",
    "global": "a global id is used as a local one",
    "weights": "arrived with the weights",
    "column": "holds the bits of no token",
    "order": "in FP64 is",
    "unwritten": "has nan",
    "truncates": "in FP64 is",
}


def processes_with(variable):
    def has_it(path):
        try:
            return variable.encode() in path.read_bytes().split(b"\0")
        except OSError:  # it has ended, or is another user's
            return False

    return [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/environ") if has_it(path)]


@pytest.fixture
def job(build_folder, tmp_path):
    """Runs a command on each rank: under torchrun, or with its variables, which shows each rank's own exit code."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    mark = f"ROUTERLAB_TEST_JOB={tmp_path}"

    def run(ranks, *flags, command="router-verify", torchrun=False, absent=(), gpus="", python=sys.executable):
        words = [build_folder / "bin" / command, *SMALL, *map(str, flags), "--json", "results.json"]
        shared = os.environ | {"ROUTERLAB_PYTHON": python, "ROUTERLAB_TEST_JOB": str(tmp_path)}
        shared |= {"CUDA_VISIBLE_DEVICES": gpus, "OMP_NUM_THREADS": "1", "TMPDIR": str(folder)}
        if torchrun:
            where = ["--nproc-per-node", str(ranks), "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
            launcher = [sys.executable, "-m", "torch.distributed.run", *where, "--local-addr", "127.0.0.1"]
            starts = [([*launcher, "--no-python", *words], shared)]
        else:
            shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks), "MASTER_ADDR": str(tmp_path)}
            present = [str(rank) for rank in range(ranks) if rank not in absent]
            starts = [(words, shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in present]
        out, err = tmp_path / "stdout", tmp_path / "stderr"
        with out.open("a") as stdout, err.open("a") as stderr:
            started = [subprocess.Popen(w, env=env, cwd=tmp_path, stdout=stdout, stderr=stderr) for w, env in starts]
        codes = [process.wait(timeout=300) for process in started]
        path = tmp_path / "results.json"
        runs = json.loads(path.read_text())["runs"] if path.exists() else [{}]
        text = f"{out.read_text()}\n{err.read_text()}"
        return SimpleNamespace(codes=codes, run=runs[0], stdout=out.read_text(), stderr=err.read_text(), text=text)

    yield run
    left = processes_with(mark)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left, "processes were left behind"


def told(tier):
    return "\n".join([tier["reason"], *(failure["message"] for failure in tier["failures"])])


@pytest.mark.parametrize(("ranks", "senders"), [pytest.param(2, 2, marks=DEAR), (3, 2), pytest.param(4, 3, marks=DEAR)])
def test_honest_exchanges_pass_under_torchrun_and_planted_faults_name_their_rank(job, ranks, senders):
    tiers = [*HONEST, *(f"{PLANTED}{fault}&on=0" if fault != "global" else PLANTED + fault for fault in WRONG)]
    done = job(ranks, "--dp", senders, "--tiers", ",".join(tiers), torchrun=True)
    assert done.codes == [1], done.text
    assert [tier["verdict"] for tier in done.run["tiers"]] == ["pass"] * len(HONEST) + ["fail"] * len(WRONG), done.text
    for (fault, words), tier in zip(WRONG.items(), done.run["tiers"][len(HONEST) :], strict=True):
        assert words in told(tier), done.text
        # Rank 0's misplaced rows spoil the sums of whichever ranks they go back to.
        assert fault == "order" or f"rank {int(fault == 'global')}" in told(tier), done.text
        assert tier["faults"][0]["replay"].startswith(f"torchrun --nproc-per-node {ranks} --no-python router-verify")
    assert "finding (align" not in done.stdout, "rows that arrive in another order are no fault of align"
    assert done.stdout.count("- Fixture:") == 1


@DEAR
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_rank_exits_with_0_when_all_is_well(job, ranks):
    done = job(ranks, "--dp", 1)
    assert done.codes == [0] * ranks, done.text
    assert "error" not in done.stderr


def sample(*cases):
    """The first is run by default."""
    return [cases[0], *(pytest.param(*case, marks=DEAR) for case in cases[1:])]


@pytest.mark.parametrize(
    ("ranks", "fault", "words"),
    sample(
        (2, "hangs_in_combine", "in combine, rank 1 hung"),
        (2, "dies_in_dispatch", "in dispatch, rank 1 died: its worker was killed by signal 9"),
        (3, "hangs_in_dispatch&on=0", "in dispatch, rank 0 hung"),
        (3, "dies_in_combine&on=0", "in combine, rank 0 died"),
        (4, "hangs_in_dispatch&on=2", "in dispatch, rank 2 hung"),
        (4, "dies_in_combine&on=3", "in combine, rank 3 died"),
        (3, "raises_in_dispatch", "in dispatch, rank 1 failed: RuntimeError: the tier"),
        (2, "no_handle", "rank 1 failed: dispatch must return four values"),
        (2, "idle_returns", "rank 1 returned while others still waited"),
    ),
)
def test_a_tier_that_dies_or_hangs_on_one_rank_is_named(job, ranks, fault, words):
    done = job(ranks, "--dp", 1, "--tiers", PLANTED + fault, "--timeout", 10)
    assert done.codes == [1] * ranks, done.text
    (tier,) = done.run["tiers"]
    assert tier["verdict"] == "crashed" and words in tier["reason"], done.text


@DEAR
def test_the_next_tier_gets_new_workers_after_a_death(job):
    done = job(2, "--tiers", f"{PLANTED}dies_in_combine,all-to-all")
    assert [tier["verdict"] for tier in done.run["tiers"]] == ["crashed", "pass"], done.text


@pytest.mark.parametrize(
    ("ranks", "fault", "words"),
    sample(
        (2, "command_dies_in_dispatch", "rank 1 is lost: its command ended"),
        (3, "command_hangs_in_combine", "rank 1 is lost: its command gave no sign of life for 10 s"),
        (4, "command_dies_in_combine", "rank 1 is lost: its command ended"),
    ),
)
def test_a_command_that_dies_or_hangs_is_named_and_the_others_end(job, ranks, fault, words):
    done = job(ranks, "--tiers", PLANTED + fault, "--timeout", 10)
    assert done.codes == [1, -signal.SIGKILL, *[1] * (ranks - 2)], done.text
    assert words in done.run["tiers"][0]["reason"], done.text


@DEAR
@pytest.mark.parametrize("fault", ["command_dies_in_combine", "command_hangs_in_dispatch"])
def test_the_others_name_rank_0_when_its_command_is_lost(job, fault):
    done = job(3, "--tiers", f"{PLANTED}{fault}&on=0", "--timeout", 10)
    assert done.codes == [-signal.SIGKILL, 3, 3], done.text
    assert done.stderr.count("rank 0 is lost") == 2


@DEAR
@pytest.mark.parametrize("fault", ["command_dies_in_combine", "command_hangs_in_combine", "hangs_in_dispatch"])
def test_the_report_is_written_before_torchrun_ends_the_rest(job, fault):
    done = job(3, "--tiers", f"{PLANTED}{fault}&on=2", "--timeout", 10, torchrun=True)
    assert done.codes == [1]
    assert "rank 2" in done.run["tiers"][0]["reason"], done.text


@DEAR
def test_an_exchange_may_decline_a_placement(job):
    tier = f"exchange={TIERS}/exchanges.py:contiguous_only"
    done = job(2, "--tiers", tier, "--placement", "round-robin")
    assert done.codes == [3, 3] and "its experts lie in runs" in done.text, done.text


@DEAR
def test_the_profile_times_every_step(job):
    done = job(2, "--quick", command="router-profile")
    assert done.codes == [0, 0], done.text
    steps = {timing["step"] for timing in done.run["timings"] if timing["median_us"] > 0}
    assert {"experts", "dispatch", "combine"} <= steps, done.text


@pytest.mark.gpu
def test_one_rank_runs_on_nccl(job):
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    done = job(1, "--tiers", ",".join(HONEST), torchrun=True, gpus=first_gpu)
    assert done.codes == [0], done.text


@pytest.mark.parametrize(("absent", "words"), [(1, "rank 1 did not turn up"), (0, "rank 0 did not turn up")])
def test_a_rank_that_never_starts_is_named(job, absent, words):
    done = job(2, "--timeout", 0.2, absent=[absent])
    assert done.codes == [3] and words in done.stderr, done.text


def test_bad_input_is_told_once_and_every_rank_exits_with_2(job):
    done = job(3, "--ep", 4)
    assert done.codes == [2, 2, 2] and done.stderr.count("error:") == 1 and "--ep" in done.stderr, done.text


def test_ranks_without_python_say_so(job):
    done = job(2, python="absent-python")
    assert done.codes == [3, 3] and "did not start under absent-python" in done.stderr, done.text


@pytest.mark.parametrize(
    ("changed", "cause"),
    [({"LOCAL_WORLD_SIZE": 2}, "--nnodes 1"), ({"RANK": 4}, "RANK is '4', not a number from 0 to 3")],
)
def test_unsound_variables_are_refused(run, changed, cause):
    variables = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4} | changed
    assert_refused(run("router-verify", *SMALL, env=variables), cause)


@DEAR
@pytest.mark.parametrize(
    ("target", "cause"), [("absent.py:Mine", "absent.py"), (f"{TIERS}/exchanges.py:Absent", "has no function 'Absent'")]
)
def test_an_exchange_that_cannot_be_loaded_is_bad_input_on_every_rank(job, target, cause):
    done = job(2, "--tiers", f"exchange={target}")
    assert done.codes == [2, 2] and done.stderr.count("error:") == 1 and cause in done.stderr, done.text


@DEAR
def test_without_torchrun_the_exchange_says_how_to_start_it(run):
    done = run("router-verify", *SMALL, "--tiers", "all-to-all")
    assert done.returncode == 3 and "torchrun --nproc-per-node" in done.stderr, done.stdout + done.stderr
