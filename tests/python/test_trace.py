"""router-verify --trace, on traces written here in the profiler's format, and on one that torch writes."""

import gzip
import json
import subprocess
import sys

import pytest

FAST = "void flashinfer::TinyGemm_kernel<16>(float*)"
SLOW = "nvjet_tst_64x8"


class Trace:
    def __init__(self):
        self.events = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "server"}}]
        self.now = 1_700_000_000_000.0
        self.correlation = 0

    def add(self, category, name, start, duration, arguments=None, pid=1, tid=1):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": duration}
        self.events.append({**event, "args": arguments or {}})

    def launch(self, kernels, call="cudaLaunchKernel", tid=1):
        """The kernels run 100 us later, while the host is in its next step."""
        self.correlation += 1
        link = {"correlation": self.correlation}
        self.add("cuda_runtime" if call.startswith("cuda") else "cuda_driver", call, self.now + 10, 5, link, tid=tid)
        for kernel in kernels:
            self.add("kernel", kernel, self.now + 110, 3, {**link, "grid": [8, 1, 1], "block": [128, 1, 1]}, 0, 7)

    def step(self, name, *kernels, call="cudaLaunchKernel", category="user_annotation", arguments=None):
        self.add(category, name, self.now, 90, arguments)
        self.launch(kernels, call)
        self.now += 100
        return self

    def operator(self, name, shapes, *kernels):
        return self.step(name, *kernels, category="cpu_op", arguments={"Input Dims": shapes})

    def bytes(self):
        # The profiler promises no order of events.
        return json.dumps({"deviceProperties": [{"id": 0}], "traceEvents": self.events[::-1]}).encode()


@pytest.fixture
def audit(run, tmp_path):
    def audit_trace(trace, *expectations):
        path = tmp_path / "trace.json"
        path.write_bytes(trace if isinstance(trace, bytes) else trace.bytes())
        flags = [word for expectation in expectations for word in ("--expect-kernel", expectation)]
        done = run("router-verify", "--trace", path, *flags, "--json", tmp_path / "results.json")
        done.text = " ".join((done.stdout + done.stderr).split())
        if done.returncode != 2:
            [done.tier] = json.loads((tmp_path / "results.json").read_text())["runs"][0]["tiers"]
            done.kernels = {case["batch_size"]: {k["name"] for k in case["kernels"]} for case in done.tier["cases"]}
        return done

    return audit_trace


def two_sizes():
    return Trace().step("M=8", FAST).step("M=512", SLOW)


def test_a_kernel_belongs_to_the_step_that_launched_it(audit):
    done = audit(two_sizes(), "tinygemm:1-128", "nvjet:129-")
    assert done.returncode == 0, done.text
    assert done.kernels == {8: {FAST}, 512: {SLOW}}


def test_a_missing_kernel_fails_and_names_its_stand_in(audit):
    done = audit(two_sizes(), "tinygemm:1-")
    assert done.returncode == 1
    assert f"did not run at M = 512. What ran instead: {SLOW}" in done.text
    assert [case["verdict"] for case in done.tier["cases"]] == ["pass", "fail"]


def test_without_an_expectation_the_kernels_are_listed_and_nothing_passes(audit):
    done = audit(two_sizes())
    assert (done.returncode, done.tier["verdict"]) == (0, "skipped")
    assert SLOW in done.stdout


def test_sizes_that_the_trace_lacks_are_no_pass(audit):
    done = audit(two_sizes(), "tinygemm:16-128")
    assert (done.returncode, done.tier["verdict"]) == (3, "skipped")
    assert "only at M = 8, 512" in done.text


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("execute_context_2(100)_generation_3(6)", 106),
        ("execute_106_context_2(sq100sk100)_generation_3(sq6sk900)", 106),
        ("step[DECODE bs=4]", 4),
        ("step[DECODE bs=2 g_sqsq=2 g_sk=30]", 2),
        ("step[DECODE bs=2 g_sq=8 g_sqsq=32 g_sqsk=120 g_sk=30]", 8),
        ("step[VERIFY bs=2 g_sq=6 g_sqsq=18 g_sqsk=90 g_sk=30 forward_id=3]", 6),
        ("step[MIXED bs=3 c=1 g=2 c_sq=64 c_sk=64 g_sq=2 g_sk=30]", 66),
        ("step[EXTEND bs=2 toks=64]", 64),
        ("router DIM=2880 M=7", 7),
    ],
)
@pytest.mark.parametrize("call", ["cudaGraphLaunch", "cuLaunchKernelEx"])
def test_annotations_give_the_tokens_of_a_step(audit, name, tokens, call):
    assert audit(Trace().step(name, FAST, "topk", call=call), "tinygemm:1-").kernels == {tokens: {FAST, "topk"}}


@pytest.mark.parametrize(
    "name", ["step[TARGET_VERIFY bs=8]", "step[MIXED bs=8]", "draft step[DECODE bs=8]", "DIM=8", "M=8k", "M=8-16"]
)
def test_a_name_that_does_not_count_tokens_is_not_guessed_at(audit, name):
    done = audit(Trace().step(name, FAST), "tinygemm:8")
    assert done.returncode == 2
    assert "record_function" in done.text


def test_another_threads_kernel_is_not_credited(audit):
    trace = Trace()
    trace.launch([FAST], tid=2)
    done = audit(trace.step("M=8", SLOW), "tinygemm:8")
    assert done.returncode == 1
    assert any("also ran outside" in note for note in done.tier["notes"])


def test_the_innermost_annotation_decides(audit):
    trace = Trace()
    trace.add("user_annotation", "M=512", trace.now - 1, 400)
    trace.step("M=8", FAST).step("step[DRAFT bs=1]", "draft").step("M=512", "topk").launch([SLOW])
    done = audit(trace, "nvjet:512")
    assert done.returncode == 0, done.text
    assert done.kernels == {8: {FAST}, 512: {SLOW, "topk"}}


def test_every_step_of_a_size_must_run_the_kernel(audit):
    done = audit(Trace().step("step[DECODE bs=8]", FAST).step("step[EXTEND bs=1 toks=8]", SLOW), "tinygemm:8")
    assert done.returncode == 1
    assert "did not always run at M = 8" in done.text


def test_input_shapes_serve_where_there_is_no_annotation(audit):
    trace = Trace().operator("aten::linear", [[2, 4, 2880], [128, 2880], []], FAST)
    trace.operator("aten::topk", [[8, 128], [], []], "topk")
    trace.operator("aten::addmm", [[128], [512, 2880], [2880, 128]], SLOW)
    done = audit(trace, "tinygemm:1-128")
    assert done.returncode == 0, done.text
    assert done.kernels == {8: {FAST, "topk"}, 512: {SLOW}}


def test_a_custom_operators_weight_does_not_pass_for_the_batch(audit):
    trace = Trace().operator("mine::router", [[128, 2880], [512, 2880]], FAST)
    done = audit(trace.operator("aten::topk", [[512, 128]], "topk"), "tinygemm:128")
    assert done.returncode == 2
    assert "do not tell at which batch size" in done.text


def test_merged_ranks_are_refused(audit):
    trace = two_sizes()
    trace.add("cuda_runtime", "cudaLaunchKernel", trace.now, 5, {"correlation": 1}, pid=2)
    done = audit(trace, "tinygemm:8")
    assert done.returncode == 2
    assert "one rank's trace" in done.text


@pytest.mark.parametrize("encode", [gzip.compress, lambda data: b"\xef\xbb\xbf" + data], ids=["gzip", "bom"])
def test_encodings(audit, encode):
    assert audit(encode(two_sizes().bytes()), "tinygemm:8").returncode == 0


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "broken or cut short"),
        (two_sizes().bytes()[:-9], "broken or cut short"),
        (gzip.compress(two_sizes().bytes())[:-20], "gzip data is damaged"),
        (b'{"runs": []}', "no traceEvents"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"traceEvents": [1, null, {"ph": "X", "ts": 1, "cat": 2, "args": 3}]}', "ProfilerActivity.CUDA"),
    ],
    ids=["empty", "cut", "cut-gzip", "other-json", "deep", "odd-events"],
)
def test_a_file_that_is_no_trace_gets_one_line(audit, contents, cause):
    done = audit(contents, "tinygemm:8")
    assert done.returncode == 2
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1


RECORD = """
import sys, torch
from torch.profiler import ProfilerActivity, profile, record_function
x = torch.randn(512, 128, device="cuda")
small, large = lambda: x[:8].sigmoid(), lambda: x.softmax(-1)
small(), large()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    small()
with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
    for tokens, call in [(4, small), (8, graph.replay), (512, large)]:
        with record_function(f"M={tokens}"):
            call()
    torch.cuda.synchronize()
profiler.export_chrome_trace(sys.argv[1])
"""


@pytest.mark.gpu
def test_a_trace_that_torch_wrote(audit, tmp_path):
    pytest.importorskip("torch")
    path = tmp_path / "torch.json.gz"
    subprocess.run([sys.executable, "-c", RECORD, path], check=True, timeout=300)
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    seen = [event for event in events if event.get("cat") in ("kernel", "cuda_runtime", "user_annotation")]
    done = audit(path.read_bytes(), "sigmoid:1-8", "softmax:512")
    assert done.returncode == 0, f"{done.text}\n{seen}"
    assert sorted(done.kernels) == [4, 8, 512], str(seen)
    assert audit(path.read_bytes(), "sigmoid:1-512").returncode == 1
