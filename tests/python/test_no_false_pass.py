"""Nothing passes that was not checked, and no tier spoils another's result."""

import json
import os

import pytest

import routerlab
from tier_testing import EXAMPLES, SMALL, built_root, compile_c  # noqa: F401

torch = pytest.importorskip("torch")
h5py = pytest.importorskip("h5py")
import numpy as np

SHAPE = ["--hidden", 64, "--experts", 16, "--top-k", 2, "--tokens", 32, "--quick", "--save-failures", "none"]
RIGHT = "def f(x, router):\n    return x.float() @ router.weight.float().T\n"


def exact(x, router):
    return x.float() @ router.weight.float().T


def segmentation_fault(x, router):
    os.kill(os.getpid(), 11)


def zeros(x, router):
    return x.new_zeros(len(x), router.experts)


def write_fixture(path, **more):
    random = np.random.default_rng(0)
    x, weight = (random.normal(size=shape).astype(np.float32) for shape in ((64, 32), (8, 32)))
    with h5py.File(path, "w") as file:
        file.update({"hidden_states": x, "router/weight": weight, "outputs/m/logits": x @ weight.T, **more})
        file["router"].attrs["top_k"] = 2
    return path


def test_outputs_under_an_unknown_name_withhold_the_pass(tmp_path):
    ids = write_fixture(tmp_path / "ids.h5", **{"outputs/m/topk_ids": np.zeros((64, 2), int)})
    results = routerlab.verify("recorded:m", ids)
    assert (results.exit_code, results.tiers["recorded:m"].verdict) == (3, "skipped")
    assert "/outputs/m/topk_ids was not checked" in " ".join(results.text.split())
    other = routerlab.verify("recorded:m", write_fixture(tmp_path / "other.h5", **{"outputs/m/times": np.zeros(64)}))
    assert other and "/outputs/m/times is ignored" in other.log


def test_the_verdict_counts_the_tokens_that_were_not_judged(tmp_path):
    results = routerlab.verify("recorded:m", write_fixture(tmp_path / "f.h5", is_padding=np.arange(64) < 5))
    assert results.runs[0].tokens_unjudged == 5
    assert "1 passed; 5 of 64 tokens not judged" in results.text


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"batch_sizes": 0}, 3),
        ({"batch_sizes": 0, "checks": "guards"}, 3),
        ({"checks": "determinism"}, 1),
        ({"checks": "invariance"}, 1),
        ({"checks": "probes", "probes": "empty-batch"}, 1),
    ],
)
def test_zeros_never_pass(options, code):
    assert routerlab.verify(lambda x, r: zeros(x, r), **SMALL | options, save_failures="none").exit_code == code


def test_a_right_tier_shows_only_the_checks_that_were_asked_for():
    results = routerlab.verify("cpu", **SMALL, checks="determinism")
    assert results and [check.check for check in results.tiers["cpu"].checks] == ["determinism"]


def test_a_layout_is_not_passed_on_an_empty_batch():
    assert routerlab.verify_layout("cpu-layout", **SMALL | {"batch_sizes": 0}).exit_code == 3


@pytest.mark.parametrize("flag", ["--model", "--hidden", "--tiers", "--batch-sizes", "--json", "--stage", "--fixture"])
def test_an_empty_value_is_refused(run, flag):
    for command in ("router-verify", "router-profile"):
        done = run(command, flag, "")
        assert (done.returncode, f"{flag} is empty" in done.stderr) == (2, True)


def test_a_negated_view_is_read_with_its_sign():
    tiers = {"right": lambda x, r: torch._neg_view(-exact(x, r)), "wrong": lambda x, r: torch._neg_view(exact(x, r))}
    results = routerlab.verify(tiers, **SMALL, quick=True, save_failures="none")
    assert [tier.verdict for tier in results.tiers.values()] == ["pass", "fail"]


@pytest.mark.parametrize("mistyped", ["absent.py:f", "k.py:absent", "./absent.so"])
@pytest.mark.parametrize("more", [[], ["--ep", 2]])
def test_a_mistyped_tier_is_found_before_any_runs(run, tmp_path, mistyped, more):
    (tmp_path / "k.py").write_text("def f(a, b, c=None):\n    open('ran', 'w')\n")
    done = run("router-verify", *SHAPE[:-2], *more, "--tiers", f"k.py:f,{mistyped}", cwd=tmp_path)
    assert (done.returncode, "absent" in done.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()


def test_tiers_that_change_folder_or_fork_spoil_nothing(run, tmp_path):
    (tmp_path / "moves.py").write_text("import os\nos.chdir('/')\n" + RIGHT)
    (tmp_path / "forks.py").write_text(
        "import functools, os\nonce = functools.cache(os.fork)\n" + RIGHT.replace(":\n", ":\n    once()\n")
    )
    compile_c(EXAMPLES / "cpu_plugin.c", tmp_path / "k.so", "-shared", "-fPIC", "-lm")
    done = run("router-verify", *SHAPE, "--tiers", "moves.py:f,forks.py:f,./k.so", cwd=tmp_path)
    assert (done.returncode, "3 passed" in done.stdout) == (0, True), done.stdout + done.stderr


def test_a_function_that_can_be_imported_crashes_alone():
    folder = os.getcwd()
    tiers = {"crash": segmentation_fault, "after": exact, "closure": lambda x, r: os.chdir("/") or exact(x, r)}
    results = routerlab.verify(tiers, **SMALL, quick=True)
    assert [tier.verdict for tier in results.tiers.values()] == ["crashed", "pass", "pass"]
    assert os.getcwd() == folder


def test_saved_failures_hold_token_ids_only_for_a_hash_table(tmp_path):
    for name, more in (("plain", {}), ("hashed", {"router/hash_table": np.tile([1, 2], (64, 1))})):
        fixture = write_fixture(tmp_path / f"{name}.h5", token_ids=np.arange(64), **more)
        assert not routerlab.verify(lambda x, r: zeros(x, r), fixture, quick=True, save_failures=tmp_path / name)
        saved = list((tmp_path / name).iterdir())
        assert saved
        for path in saved:
            with h5py.File(path) as file:
                assert ("token_ids" in file) == (name == "hashed")


@pytest.fixture(params=["plug-in", "module beside the tier"])
def rebuilt(request, tmp_path):
    """A tier's name, and a function that builds it anew."""

    def build(number):
        if request.param == "plug-in":
            compile_c(EXAMPLES / "cpu_plugin.c", tmp_path / "k.so", "-shared", "-fPIC", "-lm", f"-O{number}")
        else:
            (tmp_path / "k.py").write_text("from kernel import f\n")
            (tmp_path / "kernel.py").write_text(RIGHT + "#" * number)

    return "./k.so" if request.param == "plug-in" else "k.py:f", build


def test_a_new_build_inherits_no_pass(run, tmp_path, rebuilt):
    tier, build = rebuilt
    flags = [*SHAPE[:-2], "--tiers", f"cpu,{tier}", "--batch-sizes", 8]

    def ran(*words):
        done = run(*words, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    for number in (1, 2):
        build(number)
        assert ran("router-verify", *flags, "--json", f"verify{number}.json")[0] == 0
        shard = ["--experts", "8,16", "--shard", f"{number}/2", "--json", f"shard{number}.json"]
        assert ran("router-verify", "--tokens", 32, "--quick", "--hidden", 64, "--tiers", tier, *shard)[0] == 0
    assert ran("router-profile", *flags, "--baseline", "cpu", "--json", "profile.json")[0] == 0
    assert "NOT VERIFIED" not in ran("router-report", "pr", "verify2.json", "profile.json")[1]
    stale = ran("router-report", "pr", "verify1.json", "profile.json")[1]
    assert "NOT VERIFIED" in stale and "another build was verified" in stale
    code, said = ran("router-report", "merge", "shard1.json", "shard2.json")
    assert (code, "different builds" in said) == (2, True)


@pytest.mark.parametrize(
    ("flags", "obstacles"),
    [
        (["--ep", 8], ["", ""]),
        (["--ep", 3, "--experts", 96], ["within a node it takes 2, 4 or 8 ranks, not 3", ""]),
        (["--ep", 8, "--experts", 60], ["60 experts do not divide among 8 ranks"] * 2),
        (["--ep", 8, "--top-k", 12], ["", "k is 12, and it takes up to 11"]),
    ],
)
def test_deepep_fits_only_if_all_its_limits_hold(run, tmp_path, flags, obstacles):
    path = tmp_path / "results.json"
    common = ["--hidden", 2048, "--tiers", "cpu-layout", "--batch-sizes", 1, "--json", path, "--details"]
    lines = run("router-verify", *flags, *common).stdout.splitlines()
    found = {padding["backend"]: padding["obstacle"] for padding in json.loads(path.read_text())["runs"][0]["paddings"]}
    assert [found["deepep-ht"], found["deepep-ll"]] == obstacles
    assert ["fits" not in line for line in lines if line.startswith("deepep-")] == list(map(bool, obstacles))


def test_a_file_of_a_newer_hdf5_opens_or_is_refused_with_the_cure(run, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w", libver="latest") as file:
        file.create_dataset("logits", data=np.ones((64, 8), np.float32), compression="gzip")
        file.create_group("router").attrs["top_k"] = 2
    done = run("router-fixture", "info", tmp_path / "f.h5")
    assert done.returncode == 0 or 'without libver="latest"' in done.stderr


def test_too_many_tokens_to_profile_are_refused_before_they_are_made(run):
    # Making this many would take hours, so the time limit of a test is enough.
    done = run("router-profile", "--model", "gpt-oss-120b", "--tokens", 2**30)
    assert (done.returncode, "too many" in done.stderr) == (2, True)
