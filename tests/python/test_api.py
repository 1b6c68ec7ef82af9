"""routerlab.verify and routerlab.profile, on functions that this process hosts."""

import copy
import os
import pickle
import signal
import threading
import time

import pytest

import routerlab
from routerlab.results import View
from tier_testing import SMALL, built_root, told  # noqa: F401

torch = pytest.importorskip("torch")


def exact(x, router):
    return x.double() @ router.weight.double().T + (0 if router.bias is None else router.bias)


def test_a_function_passes_on_the_shipped_fixture(repository):
    results = routerlab.verify([exact, "cpu"], repository / "fixtures/data/granite_layer3.h5", tokens=64, quick=True)
    assert results, results.text
    assert results.runs[0].fixture.origin == "recorded"
    assert results.tiers["python:exact"].logit_errors.max_ut < 2
    assert results.difference("cpu", "python:exact").tokens == 64
    assert "|" in results.markdown


def test_lambdas_and_closures_get_names_and_a_failure_reads_well():
    offset = 0.5
    results = routerlab.verify([lambda x, r: exact(x, r), lambda x, r: exact(x, r) + offset], **SMALL)
    assert not results
    assert [tier.passed for tier in results.tiers.values()] == [True, False]
    assert repr(results).startswith("<FAILED: python:lambda_2: fail: logits at M=")
    assert results.tiers["python:lambda_2"].failures[0].message in repr(results)


def test_a_dict_names_its_functions_and_an_exception_is_a_result():
    results = routerlab.verify({"mine": exact, "raises here": lambda x, router: 1 / 0}, **SMALL)
    assert results.exit_code == 1
    assert results.tiers["python:mine"]
    assert "ZeroDivisionError" in told(results.tiers["python:raises_here"])


def test_several_shapes_are_several_runs():
    results = routerlab.verify("cpu", **SMALL | {"experts": [8, 16]})
    assert [run.fixture.spec["experts"] for run in results.runs] == [8, 16]
    with pytest.raises(LookupError, match="runs"):
        assert results.tiers


def assert_shows(view, document):
    if isinstance(document, dict):
        assert set(document) <= set(view)
        for key in document:
            assert getattr(view, key) is view[key]
            assert_shows(view[key], document[key])
    elif isinstance(document, list):
        for shown, item in zip(view.values() if isinstance(view, dict) else view, document, strict=True):
            assert_shows(shown, item)
    else:
        assert view == document


@pytest.mark.parametrize("command", [routerlab.verify, routerlab.profile])
@pytest.mark.parametrize(("tier", "flags"), [("cpu", {"pdl": False}), ("cpu-layout", {"ep": 2})])
def test_any_flag_is_a_keyword_and_every_key_of_the_json_an_attribute(command, tier, flags, tmp_path):
    results = command(tier, **SMALL, **flags, quick=True, details=False, csv=tmp_path / "results.csv")
    assert results.tiers[tier] and tier in (tmp_path / "results.csv").read_text()
    assert ("--no-pdl" in results.command) == ("pdl" in flags)
    assert_shows(results, results.json)
    for twin in (copy.deepcopy(results), pickle.loads(pickle.dumps(results))):
        assert twin == results and type(twin) is type(results) and repr(twin) == f"<passed: {tier}: pass>"


def test_a_view_is_a_read_only_mapping_whose_keys_come_first():
    view = View({"values": 3, "items": [{"low": 1}]})
    assert (view.values, view.items[0].low) == (3, 1)
    assert view == dict(view) == {"values": 3, "items": [{"low": 1}]} != View({})
    with pytest.raises(AttributeError, match="read-only"):
        view.values = 4
    with pytest.raises(AttributeError, match="no 'value'; it has values, items"):
        assert view.value


def test_a_timing_is_of_the_tiers_own_stage_and_the_best_method_unless_told():
    keys = ("step", "method", "ranks")
    rows = [("later", "behind_producer", 2), ("any", "span", 2), ("any", "eager", 2), ("any", "eager", 8)]
    timings = [{"tier": "a", "batch_size": 1, "stage": "any", **dict(zip(keys, row, strict=True))} for row in rows]
    results = routerlab.ProfileResults({"runs": [{"tiers": [{"name": "a", "stage": "any"}], "timings": timings}]})
    chosen = [results.timing("a", 1, **where) for where in ({"step": "later"}, {"method": "span"}, {}, {"ranks": 8})]
    assert chosen == timings
    with pytest.raises(KeyError, match="M=2"):
        results.timing("a", 2)


def test_a_slower_function_is_timed_as_slower():
    @routerlab.tier(device="cpu", stage="logits")
    def slow(x, router):
        time.sleep(0.005)
        return exact(x, router)

    fast = routerlab.tier(device="cpu", stage="logits")(exact)
    results = routerlab.profile([fast, slow], baseline=slow, **SMALL | {"batch_sizes": 8}, quick=True)
    assert results, results.text
    assert results.timing("python:slow", 8).median_us >= 5000
    assert results.timing("python:exact", 8).speedup > 1


@pytest.mark.parametrize(
    ("tiers", "options", "words"),
    [
        (exact, {"fixture": "absent.h5"}, "absent.h5"),
        (exact, {"model": "no-such-model"}, "no-such-model"),
        (lambda x: x, SMALL, "cannot be called"),
        ("no-such-tier", SMALL, "no-such-tier"),
        ([], {}, "empty"),
        ([3], {}, "not a function"),
        (exact, {"logits_dtype": torch.int8}, "logits_dtype"),
        ("cpu", {"fixture": []}, "empty"),
        ("cpu", {"batch_size": 8}, "not expected.*--batch-size"),
        ("cpu", {"pld": False}, "pld was not expected"),
        ("cpu", {"json": "results.json"}, r"as \.json"),
    ],
)
def test_bad_input_raises(tiers, options, words):
    with pytest.raises(routerlab.BadInput, match=words):
        routerlab.verify(tiers, **options)


def test_ctrl_c_interrupts_and_the_next_call_works():
    once = threading.Lock()

    def interrupted(x, router):
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        return exact(x, router)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            routerlab.verify(interrupted, **SMALL)
    finally:
        signal.signal(signal.SIGINT, before)
    assert routerlab.verify(exact, **SMALL)


def test_a_function_that_hangs_times_out():
    finished = threading.Event()
    try:
        results = routerlab.verify(lambda x, router: finished.wait(), **SMALL, timeout=2)
    finally:
        finished.set()
    assert results.tiers["python:lambda"].verdict == "crashed"
    assert routerlab.verify(exact, **SMALL)
