"""Times F.linear and the calibration kernel with torch's own graphs, events and profiler, and none of routerlab's code.

Usage: torch_timings.py LIBRARY NANOSECONDS SIZES OUTPUT.json
It reads a line before it touches the GPU or LIBRARY, so that it can be started early. Then it warms up, prints a line
and reads another, so that the caller can give it an idle GPU.
"""

import ctypes
import itertools
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.language.extra import cuda as tl_cuda

HIDDEN, EXPERTS = 2880, 128  # gpt-oss-120b
CALLS = 200  # each with weights of its own: 141 MiB, nearly three times an H100's L2
TRACED_CALLS = 30

Launch = Callable[[torch.Tensor], object]


@triton.jit
def rms_norm(residual: tl.tensor, normed: tl.tensor, width: tl.constexpr, padded: tl.constexpr) -> None:
    tl_cuda.gdc_wait()
    tl_cuda.gdc_launch_dependents()
    lanes = tl.arange(0, padded)
    offsets = tl.program_id(0) * width + lanes
    values = tl.load(residual + offsets, mask=lanes < width, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / width + 1e-6)
    tl.store(normed + offsets, values * scale, mask=lanes < width)


def graph_of(launches: list[Launch], weights: torch.Tensor) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for weight in weights:
            for launch in launches:
                launch(weight)
    return graph


def chain_microseconds(graph: torch.cuda.CUDAGraph) -> float:
    """Replays are queued one behind another, so no time holds the host's cost of starting one."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(14)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events))) * 1e3 / CALLS


def span_of(graph: torch.cuda.CUDAGraph, weights: torch.Tensor) -> dict[str, object]:
    """Of a call, in a graph where a fill sets the calls apart."""
    weights[TRACED_CALLS:].sum()  # pushes the traced calls' weights out of the L2
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        graph.replay()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    kernels.sort(key=lambda event: event.time_range.start)
    spans = []
    for is_fill, group in itertools.groupby(kernels, lambda event: "FillFunctor" in event.name):
        ranges = [event.time_range for event in group]
        if not is_fill:
            spans.append(max(one.end for one in ranges) - ranges[0].start)
    if len(spans) < TRACED_CALLS:
        raise RuntimeError(f"the torch profiler saw {len(spans)} of {TRACED_CALLS} calls")
    names = dict.fromkeys(event.name for event in kernels)
    return {"median_us": statistics.median(spans[-TRACED_CALLS + 1 :]), "kernels": list(names)}


class Bench:
    """The graphs of one batch size."""

    def __init__(self, tokens: int, weights: torch.Tensor, library: ctypes.CDLL, nanoseconds: int) -> None:
        self.tokens = tokens
        residual = torch.randn(tokens, HIDDEN, device="cuda", dtype=torch.bfloat16)
        states, bias = residual.clone(), torch.randn(EXPERTS, device="cuda", dtype=torch.bfloat16)
        logits, flag = torch.empty(EXPERTS, device="cuda"), torch.empty(1, device="cuda")

        def produce(_: torch.Tensor) -> None:
            rms_norm[(tokens,)](residual, states, HIDDEN, 4096, num_warps=16, launch_pdl=True)

        def calibration(weight: torch.Tensor) -> None:
            pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (states, weight, logits)]
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            if status := library.launch_calibration(*pointers, HIDDEN, EXPERTS, nanoseconds, stream):
                raise RuntimeError(f"the calibration kernel gave CUDA error {status}")

        subjects: dict[str, Launch] = {
            "cublas": lambda weight: torch.nn.functional.linear(states, weight, bias),
            "calibration": calibration,
        }
        self._buffers_in_use = [produce, *subjects.values(), flag]
        for launch in (produce, *subjects.values()):
            launch(weights[0])
        self.producers = graph_of([produce], weights)
        self.graphs = {
            name: {
                "behind_producer": graph_of([produce, launch], weights),
                "back_to_back": graph_of([launch], weights),
                "span": graph_of([lambda _: flag.fill_(1), launch], weights[:TRACED_CALLS]),
            }
            for name, launch in subjects.items()
        }


def main(library_path: str, nanoseconds: str, sizes: str, output: str) -> None:
    sys.stdin.readline()
    weights = (torch.randn(CALLS, EXPERTS, HIDDEN, device="cuda") / HIDDEN**0.5).bfloat16()
    library = ctypes.CDLL(library_path)
    benches = [Bench(int(size), weights, library, int(nanoseconds)) for size in sizes.split(",")]
    torch.cuda.synchronize()
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    timings = []
    for method in ("behind_producer", "back_to_back", "span"):  # tracing slows whatever follows it
        for bench in benches:
            for name, graphs in bench.graphs.items():
                timing: dict[str, object] = {"subject": name, "method": method, "batch_size": bench.tokens}
                if method == "span":
                    timing |= span_of(graphs[method], weights)
                else:
                    producer = chain_microseconds(bench.producers) if method == "behind_producer" else 0
                    timing |= {"median_us": chain_microseconds(graphs[method]) - producer, "producer_us": producer}
                timings.append(timing)
    versions = f"torch {torch.__version__}, Triton {triton.__version__}"
    Path(output).write_text(json.dumps({"versions": versions, "timings": timings}))


if __name__ == "__main__":
    main(*sys.argv[1:])
