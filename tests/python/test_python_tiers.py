"""Python tiers named as FILE.py:FUNC. Each worker imports torch, so one run holds many tiers."""

import functools
import sys

import pytest

import routerlab
from tier_testing import SMALL, TIERS, built_root, failed_checks, told  # noqa: F401

pytest.importorskip("torch")

RIGHT = [
    "logits_only",
    "route",
    "gate",
    "route_without_logits",
    "column_major",
    "route_into",
    "named_logits_into",
    "logits_into",
    "gate_into",
    "packed",
    "declared_bf16",
    "choosy",
]
WRONG_NUMBERS = {
    "faulty?fault=logit": "logits",
    "faulty?fault=expert": "routing",
    "faulty?fault=duplicate": "routing",
    "faulty?fault=nan": "weights",
    "forgets_last_row": "logits",
    "writes_past_the_end": "guards",
    "undeclared_bf16": "logits",
}
EXPLAINED = {
    "faulty?fault=exception": 'raise ZeroDivisionError("made up")',
    "faulty?fault=exit": "SystemExit",
    "faulty?fault=order": "the order is (weights, ids)",
    "faulty?fault=shape": "logits of shape [3, ",
    "faulty?fault=array": "it returned ndarray",
    "faulty?fault=shared_slot": "shared_slots=1",
    "undeclared_bf16": "precision",
}


def sample(name):
    return f"{TIERS / 'samples.py'}:{name}"


@pytest.fixture(scope="module")
def right():
    return routerlab.verify(map(sample, RIGHT), **SMALL, row_stride=72)


@pytest.fixture(scope="module")
def wrong():
    return routerlab.verify(map(sample, [*(WRONG_NUMBERS | EXPLAINED), "faulty?fault=segfault", "route"]), **SMALL)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_tier_passes(right, name):
    assert right.tiers[sample(name)], right.text


def test_stages_limits_and_versions_reach_the_results(right):
    assert right.exit_code == 0
    assert right.tiers[sample("gate")].stage == "gate"
    assert right.tiers[sample("route_without_logits")].logit_errors is None
    choosy = right.tiers[sample("choosy")]
    assert [case.batch_size for case in choosy.cases if case.verdict == "pass"] == [8]
    assert choosy.cases_declined == 2
    assert right.environment.versions["packer"] == "7"
    assert right.environment.versions["torch"] == sys.modules["torch"].__version__


def test_guards_are_checked_only_for_a_tier_that_takes_out(right):
    assert right.tiers[sample("route_into")].check("guards").verdict == "pass"
    assert right.tiers[sample("route")].check("guards").verdict == "skipped"


@pytest.mark.parametrize(("name", "check"), WRONG_NUMBERS.items())
def test_a_fault_fails_its_check(wrong, name, check):
    assert check in failed_checks(wrong.tiers[sample(name)]), wrong.text


@pytest.mark.parametrize(("name", "words"), EXPLAINED.items())
def test_a_mistake_is_explained(wrong, name, words):
    assert wrong.tiers[sample(name)].verdict in ("fail", "crashed")
    assert words in told(wrong.tiers[sample(name)])


def test_a_segmentation_fault_spares_the_next_tier(wrong):
    assert wrong.exit_code == 1
    assert wrong.tiers[sample("faulty?fault=segfault")].verdict == "crashed"
    assert wrong.tiers[sample("route")]


def test_a_deferred_scale_passes_only_when_declared():
    names = [sample("declared_scale"), sample("undeclared_scale")]
    results = routerlab.verify(names, model="glm-4.5", hidden=64, experts=16, tokens=16, batch_sizes=[1, 16])
    assert results.tiers[names[0]], results.text
    assert "defers_scale" in told(results.tiers[names[1]])


def test_preconditions_are_declared_by_the_names_of_probes():
    def needs_rows(x, router):
        assert len(x) > 0
        return x.float() @ router.weight.float().T

    flags = SMALL | {"checks": "probes", "probes": "empty-batch,ties"}
    declare = functools.partial(routerlab.tier, device="cpu")
    tiers = {"bare": declare()(needs_rows), "told": declare(preconditions={"empty-batch": "a; b"})(needs_rows)}
    results = routerlab.verify(tiers, **flags)
    assert (results.tiers["python:bare"].verdict, results.tiers["python:bare"].kinds) == ("crashed", ["shapes"])
    assert results.tiers["python:bare"].faults[0].replay.startswith("routerlab.verify(bare, ")
    assert results.tiers["python:told"], results.text
    assert results.tiers["python:told"].probes["empty-batch"].detail == "a, b"
    with pytest.raises(routerlab.BadInput, match="no probe 'empty'"):
        routerlab.verify(declare(preconditions="empty")(needs_rows), **flags)


def test_a_tier_that_keeps_the_first_weight_is_not_blamed_for_the_probes_routers():
    kept = []

    @routerlab.tier(device="cpu")
    def closure(x, router):
        if not kept:
            kept.append(router.weight.float())
        return x.float() @ kept[0].T

    results = routerlab.verify(closure, **SMALL)
    assert results, results.text
    assert results.tiers["python:closure"].probes["one-hot"].verdict == "unsupported"


def test_a_tier_may_cache_weights_by_their_address():
    packed = {}

    @routerlab.tier(device="cpu")
    def cached(x, router):
        return x.float() @ packed.setdefault(router.weight.data_ptr(), router.weight.float()).T

    results = routerlab.verify(cached, **SMALL)
    others = [name for name, probe in results.tiers["python:cached"].probes.items() if probe.verdict != "pass"]
    assert (results.passed, others) == (True, ["rewritten-router"]), results.text


def test_a_hash_table_comes_with_token_ids(tmp_path):
    h5py, numpy = pytest.importorskip("h5py"), pytest.importorskip("numpy")
    with h5py.File(tmp_path / "hashed.h5", "w") as file:
        file["logits"] = numpy.random.default_rng(0).normal(size=(8, 4)).astype("f4")
        file["token_ids"] = numpy.arange(8, dtype="i4") % 3
        file["router/hash_table"] = numpy.array([[0, 1], [3, 2], [1, 3]], "i4")
        file["router"].attrs["top_k"] = 2
    results = routerlab.verify(sample("hashed"), tmp_path / "hashed.h5", batch_sizes=[0, 3, 8])
    assert results, results.text


def test_the_warm_up_audit_follows_what_a_tier_declares(monkeypatch):
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    results = routerlab.verify(map(sample, ["half_warm", "warm_by_sizes", "warm_by_hook"]), **SMALL, checks="warmup")
    assert [tier.check("warmup").verdict for tier in results.tiers.values()] == ["fail", "pass", "pass"]
    assert [load.batch_size for load in results.tiers[sample("half_warm")].late_loads] == [1]


def test_python_tiers_are_profiled_and_paired():
    pair = f"{sample('packed')}+{sample('gate')}"
    results = routerlab.profile([sample("logits_only"), sample("route_into"), pair], **SMALL, quick=True)
    assert results, results.text
    assert all(results.timing(name, 8).median_us > 0 for name in results.tiers)


def test_what_this_machine_lacks_is_not_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "mine.py").write_text("import routerlab_has_no_such_package\n")
    reasons = {
        sample("needs_gpu"): "GPU",
        f"{tmp_path}/mine.py:route": "routerlab_has_no_such_package",
        "python:elsewhere": "at the top of a module",
    }
    results = routerlab.verify([*reasons, "cpu"], **SMALL)
    assert results.exit_code == 3
    for name, words in reasons.items():
        assert words in results.tiers[name].reason


def test_without_torch_the_reason_says_how_to_install_it(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('hidden by a test')\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    results = routerlab.verify([sample("route"), "cpu"], **SMALL)
    assert results.exit_code == 3
    assert "pip install torch" in results.tiers[sample("route")].reason
    assert results.tiers["cpu"]


def test_an_exception_on_import_is_bad_input_with_its_traceback(run, tmp_path):
    (tmp_path / "mine.py").write_text("ratio = 1 / 0\n")
    ended = run("router-verify", "--tiers", "mine.py:route", cwd=tmp_path)
    assert ended.returncode == 2
    assert "ratio = 1 / 0" in ended.stderr
