"""`router-report pr --emit-test`: the tests that it writes, run where routerlab cannot be imported."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

from routerlab import BadInput
from routerlab.emit.kernel import examine
from routerlab.emit.writing import text_of_test

TESTS = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(TESTS / "gallery"))
import gallery

EXAMPLES = TESTS.parent / "examples"
STYLES = f"{TESTS}/gallery/styles.py"
HABITS = f"{TESTS}/python/tiers/habits.py"
EVERYTHING = os.environ.get("ROUTERLAB_TEST_ALL") == "1"

# Each with the test that must catch it.
FAULTS = {
    "nan_gives_expert_0": "not_finite",
    "padding_routed": "padding",
    "groups_filled_with_0": "awkward_selection_bias",
    "equal_values_masked": "awkward_logits",
    "bias_in_weights": "batch_size",
    "naive_softplus": "awkward_logits",
    "tf32": "batch_size",
    "row_after_tile": "batch_size[65]",
    "stride_assumed": "lie_apart",
    "order_by_batch_size": "same_bits",
}
HONEST_STYLES = (
    ("plain", "gpt-oss-20b"),
    ("dense", "gpt-oss-20b"),
    ("ids_of_type?name=uint8", "gpt-oss-20b"),
    ("all_in_bf16", "gpt-oss-20b"),
    ("packs_in_prepare", "gpt-oss-20b"),
    ("caches_by_address", "gpt-oss-20b"),
    ("one_dimension", "llama-4-scout"),
    ("declared_tanh", "kimi-k2"),
    ("declared_epsilon?value=1e-7", "minimax-m2"),
    ("declared_bf16", "gpt-oss-20b"),
)
HONEST_HABITS = {"packed": "qwen3-30b", "counted": "gemma-4-26b-a4b", "rounds_twice": "gpt-oss-20b"}
UNDECLARED_STYLES = (("by_tanh", "kimi-k2"), ("own_epsilon?value=1e-7", "minimax-m2"), ("hidden_bf16", "gpt-oss-20b"))


@pytest.fixture(scope="module")
def text_for(run, tmp_path_factory):
    @functools.cache
    def spec_of(*flags):
        results = tmp_path_factory.mktemp("spec") / "verify.json"
        run("router-verify", *flags, "--tiers", "cpu", "--checks", "logits", "--batch-sizes", 1, "--json", results)
        return json.loads(results.read_text())["runs"][0]["fixture"]["spec"]

    def text(tier, model, test=Path("test.py"), probes=(), shape=gallery.SMALL):
        target, _, parameters = tier.partition("?")
        return text_of_test(examine(target, parameters, spec_of("--model", model, *shape), "fp32", probes), test)

    return text


def outcomes_without_routerlab(folder):
    """The tests that passed and those that did not, each by the name of its file."""
    (folder / "conftest.py").write_text(
        "import sys\n\nsys.modules['routerlab'] = None  # no import of it can succeed\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rpfEs", "--assert=plain", "--rootdir", folder]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "OMP_NUM_THREADS": "1"}
    output = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False).stdout
    passed, failed = {}, {}
    for outcome, name, test in re.findall(r"^(PASSED|FAILED|ERROR) test_(\w+)\.py(.*)", output, re.M):
        (passed if outcome == "PASSED" else failed).setdefault(name, []).append(test)
    assert "SKIPPED" not in output
    return passed, failed


def test_it_passes_honest_kernels_and_fails_the_gallerys_faults(text_for, run, build_folder, tmp_path):
    def emit(name, tier, model):
        test = tmp_path / f"test_{name}.py"
        test.write_text(text_for(tier, model, test))
        return name

    def compiled(kernel):
        function = "in_bf16" if kernel == "declared_bf16" else "route"
        library = build_folder / "gallery/gallery_cpu.so"
        return f"{TESTS}/python/tiers/gallery_plugin.py:{function}?library={library}&kernel={kernel}"

    models = {planted.name: planted.flags[1] for planted in gallery.CPU_FAULTS}
    for fault in FAULTS:
        emit(fault, compiled(fault), models[fault])
    undeclared = [
        emit(f"undeclared_{n}", f"{STYLES}:{name}", model) for n, (name, model) in enumerate(UNDECLARED_STYLES)
    ]
    honest = [emit(f"style_{n}", f"{STYLES}:{name}", model) for n, (name, model) in enumerate(HONEST_STYLES)]
    honest.append(emit("serving", f"{EXAMPLES}/serving_gate.py:gate", "kimi-k2"))
    honest += [emit(name, f"{HABITS}:{name}", model) for name, model in HONEST_HABITS.items()]
    for turn, rule in enumerate(gallery.RULES):
        for kernel in gallery.HONEST_ON_CPU if EVERYTHING else [gallery.HONEST_ON_CPU[3 + turn]]:
            honest.append(emit(f"{kernel}_{turn}", compiled(kernel), rule))

    # The results of a built-in tier under a Python tier's name spare two imports of torch.
    files, candidate = [tmp_path / "verify.json", tmp_path / "profile.json"], f"{STYLES}:padded?expert=0&weight=0"
    for file in files:
        flags = ["--tiers", "cpu,cpu-twin", "--baseline", "cpu", "--batch-sizes", 1, "--quick", "--json", file]
        run(f"router-{file.stem}", *gallery.GPT_OSS, *flags)
        file.write_text(file.read_text().replace('"cpu-twin"', json.dumps(candidate)))
    done = run("router-report", "pr", *files, "--emit-test", tmp_path / "test_by_command.py")
    assert done.returncode == 0, done.stderr

    passed, failed = outcomes_without_routerlab(tmp_path)
    assert set(failed) == {*FAULTS, *undeclared}
    assert {*honest, "by_command"} <= set(passed)
    for fault, test in FAULTS.items():
        assert any(test in line for line in failed[fault]), failed[fault]
        assert not any("Error" in line and "AssertionError" not in line for line in failed[fault])


@pytest.mark.gpu
def test_the_examples_pass_on_a_gpu(text_for, tmp_path):
    pytest.importorskip("triton")
    tiers = {"gate": "triton_gate.py:gate", "route": "plain_torch.py:route", "linear": "plain_torch.py:linear"}
    for name, tier in tiers.items():
        test = tmp_path / f"test_{name}.py"
        test.write_text(text_for(f"{EXAMPLES}/{tier}", "gpt-oss-120b", test, shape=("--tokens", "8")))
    for name, model in {"tensor_cores": "deepseek-v3", "rounds_twice": "gpt-oss-120b"}.items():
        test = tmp_path / f"test_{name}.py"
        test.write_text(text_for(f"{HABITS}:{name}", model, test, shape=("--tokens", "8")))
    passed, failed = outcomes_without_routerlab(tmp_path)
    assert (len(passed), failed) == (5, {})


def test_it_has_only_what_the_kernel_and_its_rule_need(text_for):
    logits = text_for(f"{EXAMPLES}/plain_torch.py:linear", "deepseek-v3")
    gate = text_for(f"{STYLES}:dense", "gpt-oss-20b")
    assert "check_choice" not in logits
    assert "check_choice" in gate
    assert not any(word in gate for word in ("HIDDEN", "sigmoid", "must_be_kept", "SELECTION_BIASES", "padding"))
    assert len(gate.splitlines()) < 160


def test_probes_that_a_kernel_does_not_take_are_named_and_left_out(text_for):
    probes = [
        {"name": "non-finite", "exemption": "precondition", "verdict": "skipped", "detail": ""},
        {"name": "empty-batch", "exemption": "waived", "verdict": "skipped", "detail": ""},
        {"name": "row-stride", "exemption": "none", "verdict": "unsupported", "detail": ""},
    ]
    text = text_for(f"{STYLES}:plain", "gpt-oss-20b", probes=probes)
    assert "left out: non-finite (a precondition), empty-batch (waived), row-stride (declined)." in text
    assert "BATCH_SIZES = [1, " in text
    assert "not_finite" not in text
    assert "lie_apart" not in text


def test_a_users_text_stays_text(text_for, tmp_path):
    awkward = "\"'''$x #if gate \\ é\n"
    file = tmp_path / awkward / "my kernel.py"
    file.parent.mkdir()
    file.write_text("def logits(x, router, note):\n    return x.float() @ router.weight.float().T\n")
    test = tmp_path / "test.py"
    names = {"__file__": str(test), "__name__": "awkward"}
    exec(text_for(f"{file}:logits?note={awkward}", "qwen3-30b", test), names)
    assert names["KERNEL_FILE"] == file
    assert awkward in names["run"].__wrapped__.__code__.co_consts


@pytest.mark.parametrize(
    ("source", "model", "words"),
    [
        ("", "grok-1", "does not cover soft_cap"),
        ("", "deepseek-v4-flash-hash", "does not cover a hash table"),
        ("import routerlab as lab\nlater = lambda: lab.route", "qwen3-30b", "uses routerlab.route"),
        ("from routerlab.peers import load", "qwen3-30b", "uses routerlab.peers.load"),
        ("import routerlab\ngate = routerlab.tier(declines=lambda case: 'no')(gate)", "qwen3-30b", "declines every"),
        ("gate = lambda logits, router: 1 / 0", "qwen3-30b", "ZeroDivisionError"),
    ],
)
def test_what_it_cannot_cover_is_refused(text_for, tmp_path, source, model, words):
    (file := tmp_path / "refused.py").write_text(f"gate = lambda logits, router: logits.topk(router.top_k)\n{source}\n")
    with pytest.raises(BadInput, match=words):
        text_for(f"{file}:gate", model)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--candidate", "cpu-twin"), "FILE.py:FUNC"),
        (("--candidate", f"cpu+{STYLES}:dense"), "FILE.py:FUNC"),
        (("--candidate", f"{STYLES}:plain,{STYLES}:varies"), "one kernel"),
        (("--candidate", f"{EXAMPLES}/norm_torch.py:norm", "--stage", "norm"), "not of the norm"),
    ],
)
def test_a_candidate_that_it_cannot_call_is_refused_before_any_run(run, tmp_path, flags, words):
    baseline = "cpu-norm" if "norm" in flags else "cpu"
    done = run("router-report", "pr", *flags, "--baseline", baseline, "--emit-test", tmp_path / "test.py")
    assert done.returncode == 2
    assert words in done.stderr
    assert "router-profile" not in done.stderr
