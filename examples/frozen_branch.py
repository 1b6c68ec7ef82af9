"""torch.compile freezes a branch on the batch size, so that the small-batch kernel never runs; a custom op cures it.

A server such as vLLM compiles its model once, at a large batch with that dimension dynamic, and drops the guards so
that no request can cause a recompilation. The guard `M > 16` goes with them. Every number stays right, and only the
kernels' names show the fault:

    router-verify --tiers examples/frozen_branch.py:frozen --expect-kernel small_batch_logits:1-16    # fails
    router-verify --tiers examples/frozen_branch.py:cured --expect-kernel small_batch_logits:1-16     # passes
"""

import os
from collections.abc import Callable

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

import routerlab

SMALL_BATCH = 16
COMPILED_AT = 256
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


@triton.jit
def small_batch_logits(x, x_stride, weight, weight_stride, bias, logits, HIDDEN: tl.constexpr, BLOCK: tl.constexpr):
    token, expert = tl.program_id(0), tl.program_id(1)
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, HIDDEN, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        inputs = tl.load(x + token * x_stride + columns, columns < HIDDEN, 0.0)
        weights = tl.load(weight + expert * weight_stride + columns, columns < HIDDEN, 0.0)
        sums += inputs.to(tl.float32) * weights.to(tl.float32)
    tl.store(logits + token * tl.num_programs(1) + expert, tl.sum(sums, axis=0) + tl.load(bias + expert))


def choose_kernel(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if x.shape[0] > SMALL_BATCH:
        return F.linear(x.float(), weight.float(), bias)
    logits = x.new_empty((x.shape[0], weight.shape[0]), dtype=torch.float32)
    small_batch_logits[tuple(logits.shape)](x, x.stride(0), weight, weight.stride(0), bias, logits, x.shape[1], 1024)
    return logits


# The cure. The compiler does not look inside a custom op, so the branch is taken anew at each call.
opaque_choice = torch.library.custom_op("routerlab_example::choose_kernel", choose_kernel, mutates_args=())


@opaque_choice.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x.new_empty((x.shape[0], weight.shape[0]), dtype=torch.float32)


def choose_kernel_in_op(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return opaque_choice(x, weight, bias)


def as_a_server_runs_it(model: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    # Tracing freezes the branch, whichever backend follows. "eager" spares the wait for Inductor.
    options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    compiled = torch.compile(model, backend="eager", fullgraph=True, options=options)
    traced = False

    def prepare(router: routerlab.Router) -> Tensor:
        nonlocal traced
        weight = router.weight
        bias = weight.new_zeros(router.experts, dtype=torch.float32) if router.bias is None else router.bias.float()
        if not traced:
            x = weight.new_zeros((COMPILED_AT, router.hidden), dtype=torch.bfloat16)
            torch._dynamo.mark_dynamic(x, 0)
            compiled(x, weight, bias)
            traced = True
        return bias

    @routerlab.tier(stage="logits", device=DEVICE, logits_dtype="fp32", prepare=prepare)
    def logits(x: Tensor, router: routerlab.Router) -> Tensor:
        return compiled(x, router.weight, router.prepared)

    return logits


frozen = as_a_server_runs_it(choose_kernel)
cured = as_a_server_runs_it(choose_kernel_in_op)
