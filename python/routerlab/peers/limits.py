"""Limits that several peers share. Each check returns its reason to decline, or None, so that `or` chains them."""

from __future__ import annotations

from collections.abc import Container

import torch

from ..router import Case, Router
from ..stage import StageCase

# Engines add this to a sum of scores, or guard a zero sum instead, and count the two as one rule.
USUAL_EPSILON = 1e-20
# Both engines capture a CUDA graph at each of these batch sizes before they serve, which is their kernels' warm-up.
GRAPH_SIZES = (1, 2, 4, *range(8, 257, 8))


def unless(condition: bool, reason: str) -> str | None:
    return None if condition else reason


def is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def needs_bf16_operands(case: Case) -> str | None:
    weight = case.router.weight
    both = weight is not None and weight.dtype == case.input_dtype == torch.bfloat16
    return unless(both, "it needs bf16 hidden states and weights")


def needs_dense_rows(case: Case, width: int) -> str | None:
    return unless(case.row_stride == width, f"it needs dense rows, not a stride of {case.row_stride} for {width}")


def needs_no_bias(router: Router) -> str | None:
    return unless(router.bias is None, "it takes no linear bias")


def needs_no_tables(router: Router) -> str | None:
    return unless(router.hash_table is None, "it takes no hash table") or unless(
        router.expert_scale is None, "it takes no expert_scale"
    )


def needs_known_options(router: Router, *known: str) -> str | None:
    unknown = [name for name in router.options if name not in known]
    return unless(not unknown, f"it takes no {' or '.join(unknown)}")


def needs_image_tokens(router: Router, count: int) -> str | None:
    fits = router.image_bias is None or router.image_token_last - router.image_token_first + 1 == count
    return unless(fits, f"its range of image tokens has a length of {count}")


def needs_renormalised_sigmoid(router: Router) -> str | None:
    return unless(router.scoring == "sigmoid" and router.renormalize, "it computes renormalised sigmoid scores only")


def needs_no_groups(router: Router) -> str | None:
    return unless(not cuts_groups(router), "it takes no groups")


def needs_aligned_rows(case: Case) -> str | None:
    aligned = case.row_stride * case.input_dtype.itemsize % 16 == 0
    return unless(aligned, "it needs rows that start at multiples of 16 bytes")


def needs_usual_epsilon(router: Router) -> str | None:
    usual = not router.renormalize or router.epsilon <= USUAL_EPSILON
    return unless(usual, f"it cannot add an epsilon of {router.epsilon:g}")


def needs_top2sum(router: Router) -> str | None:
    return unless(
        not cuts_groups(router) or router.group_score == "top2sum", "it scores a group by its two best experts only"
    )


def cuts_groups(router: Router) -> bool:
    return router.top_groups < router.groups


def group_arguments(router: Router) -> tuple[int, int]:
    """Groups and kept groups. A rule that keeps them all has none, which every kernel handles best."""
    return (router.groups, router.top_groups) if cuts_groups(router) else (1, 1)


def selection_bias_or_zeros(router: Router) -> torch.Tensor:
    """A `prepare` for the gates that cannot do without a bias."""
    if router.selection_bias is not None:
        return router.selection_bias
    return torch.zeros(router.experts, dtype=torch.float32, device="cuda")


def needs_plain_norm(case: StageCase, types: Container[torch.dtype], vector_bytes: int) -> str | None:
    """Engines' norms read all their tensors as one type, a vector at a time."""
    given = [tensor for tensor in case.tensors.values() if tensor is not None]
    dtype, strides = given[0].dtype, [tensor.stride(0) for tensor in given if tensor.ndim == 2]
    return (
        unless(case.scale == 1, "it takes no scale")
        or unless(dtype in types, f"it has no kernel for {str(dtype).removeprefix('torch.')}")
        or unless(all(tensor.dtype == dtype for tensor in given), "it needs the gain and the rows in one type")
        or unless(
            case.tokens == 1 or all(stride * dtype.itemsize % vector_bytes == 0 for stride in strides),
            f"it needs rows that start at multiples of {vector_bytes} bytes",
        )
    )
