"""The planted faults and the honest kernels, and the runs that the tests and scripts/report-faults make of them."""

import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

# Small routers with each model's rule, so that plain loops get through every probe quickly.
SMALL = ("--hidden", "200", "--experts", "32", "--tokens", "64")
GPT_OSS = ("--model", "gpt-oss-20b", *SMALL)
DEEPSEEK = ("--model", "deepseek-v3", *SMALL)
SOFTPLUS = ("--model", "deepseek-v4-flash", *SMALL)
MINIMAX = ("--model", "minimax-m2", *SMALL)
OLMOE = ("--model", "olmoe-1b-7b", *SMALL)
ODD_EXPERTS = ("--model", "gpt-oss-20b", "--hidden", "200", "--experts", "33", "--tokens", "64")
ON_GPU = ("--model", "gpt-oss-20b", "--tokens", "64")


@dataclass(frozen=True)
class Planted:
    name: str
    kind: str
    fault: str
    flags: tuple[str, ...]
    diagnosis: str = ""  # a part of the sentence that the report must have


CPU_FAULTS = (
    Planted("nan_gives_expert_0", "invalid ids", "a NaN row gets expert 0 in every slot", GPT_OSS),
    Planted("nan_leaves_slots", "invalid ids", "a NaN row's slots stay unwritten", GPT_OSS),
    Planted("nan_gives_id_e", "invalid ids", "a NaN row gets the id E", DEEPSEEK),
    Planted("nan_spreads", "invalid ids", "a NaN row spoils its neighbour", GPT_OSS),
    Planted("padding_routed", "invalid ids", "the padding mask is taken and ignored", GPT_OSS),
    Planted("groups_filled_with_0", "selection", "dropped groups are filled with 0", DEEPSEEK, "groups with 0"),
    Planted("maximum_from_0", "selection", "the running maximum starts at 0", MINIMAX, "maximum at 0"),
    Planted("maximum_from_minus_1", "selection", "the running maximum starts at -1", GPT_OSS, "maximum at -1"),
    Planted("selection_bias_ignored", "selection", "the selection bias is ignored", DEEPSEEK, "ignores the selection"),
    Planted("bias_dropped", "selection", "the linear bias is dropped", GPT_OSS, "drops the bias"),
    Planted("group_by_maximum", "selection", "groups are scored by one expert", DEEPSEEK, "best expert alone"),
    Planted("equal_values_masked", "selection", "a winner is masked by value, with its equals", GPT_OSS),
    Planted("bias_in_weights", "weights", "the selection bias enters the weights", DEEPSEEK, "into the weights"),
    Planted("scale_twice", "weights", "the scale is applied twice", DEEPSEEK, "scale twice"),
    Planted("always_renormalises", "weights", "the renormalize flag is ignored", OLMOE, "that renormalises"),
    Planted("zero_over_zero", "extremes", "0 / 0 when every sigmoid underflows", MINIMAX, "0 by 0"),
    Planted("naive_softplus", "extremes", "softplus is log(1 + e^z)", SOFTPLUS, "log(1 + e^z)"),
    Planted("softmax_without_maximum", "extremes", "softmax keeps the largest logit in", GPT_OSS, "largest logit"),
    Planted(
        "selection_bias_in_bf16", "precision", "the selection bias is narrowed", DEEPSEEK, "selection bias to bf16"
    ),
    Planted("bf16_logits_in_fp32", "precision", "bf16 logits in an fp32 tensor", GPT_OSS, "logits to bf16"),
    Planted("unseen_bf16_logits", "precision", "bf16 logits that are not returned", GPT_OSS, "logits to bf16"),
    Planted("tf32", "precision", "fp32 weights in TF32", MINIMAX, "TF32"),
    Planted("two_bf16_terms", "precision", "fp32 weights as two bf16 terms", MINIMAX, "two bf16 terms"),
    Planted("bf16_partial_sums", "precision", "split-K partial sums in bf16", GPT_OSS),
    Planted("empty_batch_crashes", "shapes", "M = 0 crashes", GPT_OSS),
    Planted("rows_past_16", "shapes", "rows past 16 stay unwritten", GPT_OSS, "right in row 0"),
    Planted("row_after_tile", "shapes", "the last row is lost at M = 65", GPT_OSS),
    Planted("odd_expert_lost", "shapes", "the last of an odd E is never chosen", ODD_EXPERTS, "from 32 up"),
    Planted("tail_of_h", "shapes", "the tail of H is dropped", GPT_OSS, "last 8 columns"),
    Planted("offsets_in_32_bits", "shapes", "offsets wrap at 2^31", (*GPT_OSS, "--probes", "all")),
    Planted("stride_assumed", "layout", "the row stride is taken to be H", GPT_OSS),
    Planted("alignment_assumed", "layout", "the input's address is rounded down", (*GPT_OSS, "--strict")),
    Planted("write_past_end", "layout", "one weight is written past the end", GPT_OSS),
    Planted("input_overwritten", "layout", "the hidden states are used as scratch", GPT_OSS),
    Planted("weight_overwritten", "layout", "the weight is written to", GPT_OSS),
    Planted("order_by_batch_size", "variance", "another order at M = 2, 17 and 128", GPT_OSS, "the batch size"),
    Planted("order_by_row", "variance", "another order in every eighth row", GPT_OSS, "row"),
    Planted("order_by_run", "variance", "another order in every third launch", GPT_OSS, "the run"),
    Planted("order_by_neighbours", "variance", "another order beside a loud token", GPT_OSS, "other tokens"),
    Planted("sometimes_stale", "races", "a row, another each time, is read stale", GPT_OSS, "were repeated"),
    Planted("scratch_not_reset", "graphs", "scratch is never reset", GPT_OSS, "scratch is not reset"),
    Planted("compiles_on_request", "dispatch", "compiles at each new M", (*GPT_OSS, "--checks", "warmup")),
)

GPU_FAULTS = (
    Planted("wrong_barrier", "races", "waits on the input's barrier and not the weight's", ON_GPU),
    Planted("read_before_pdl_wait", "races", "reads its input before the PDL wait", ON_GPU),
    Planted("signal_before_store", "races", "signals before its last store", ON_GPU),
    Planted("unjoined_stream", "races", "works on a stream that it never joins", ON_GPU),
    Planted("epoch_frozen", "graphs", "a launch count is frozen at capture", ON_GPU),
    Planted("staging_frozen", "graphs", "the graph points at an old copy of the input", ON_GPU),
    Planted("mask_frozen", "graphs", "the graph points at an old padding mask", ON_GPU),
    Planted("reset_not_captured", "graphs", "scratch is reset outside the graph", ON_GPU),
    Planted("split_at_37", "variance", "splits H at M = 37 alone", ON_GPU, "the batch size"),
    Planted("atomic_sums", "variance", "adds partial sums with atomics", ON_GPU),
    Planted("misaligned_load", "layout", "a wide load faults on a shifted input", (*ON_GPU, "--strict")),
    Planted("empty_grid", "shapes", "launches an empty grid at M = 0", ON_GPU),
    Planted("wild_store", "shapes", "faults the GPU at M = 17", ON_GPU),
    Planted(
        "fast_path_never_runs",
        "dispatch",
        "a branch on M is frozen",
        (*ON_GPU, "--checks", "dispatch", "--expect-kernel", "small_batch:1-16"),
    ),
    Planted("loads_on_request", "dispatch", "loads a module at its first M above 16", (*ON_GPU, "--checks", "warmup")),
)

FAULTS = {"cpu": CPU_FAULTS, "gpu": GPU_FAULTS}

HONEST_ON_CPU = (
    "sequential",
    "reversed",
    "pairwise",
    "sliced",
    "declared_bf16",
    "listed_by_id",
    "ties_to_higher",
    "ids_only",
)
HONEST_ON_GPU = ("staged", "direct", "masked_gate")

# One of each way of scoring, grouping and weighing.
RULES = ("gpt-oss-20b", "deepseek-v3", "deepseek-v2", "deepseek-v4-flash", "minimax-m2")


def tier(build: Path, device: str, name: str) -> str:
    return f"{build}/gallery/gallery_{device}.so?kernel={name}"


def write_seeded_fixtures(build: Path, folder: Path, seeds: Iterable[int], *shape: str) -> list[Path]:
    """256 synthetic tokens for each seed, with the rules in turn."""
    paths = []
    for seed in seeds:
        paths.append(folder / f"seed{seed}.h5")
        flags = ["--model", RULES[seed % len(RULES)], *shape, "--tokens", "256", "--seed", str(seed)]
        subprocess.run(
            [build / "bin/router-fixture", "synth", *flags, "-o", paths[-1]], check=True, capture_output=True
        )
    return paths


def make_one_signed(path: Path) -> None:
    """No product cancels another, so truncation errors add up. A power of two keeps the logits' size ordinary."""
    with h5py.File(path, "r+") as file:
        hidden, weight = file["hidden_states"], file["router/weight"]
        hidden[...] = np.abs(hidden[()])
        weight[...] = np.abs(weight[()]) / 16
