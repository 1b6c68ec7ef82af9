"""Usage: twin_inputs.py FOLDER GPU. Writes the synthetic routers and tokens that scripts/record-twin runs on a GPU."""

import sys
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# Ten slices, so two in a part, and the last is cut short.
ORDINARY_SHAPE = (24, 1160, 16)
EXTREME_SHAPE = (96, 144, 64)

GROUPED = {"top_k": 4, "scoring": "sigmoid", "groups": 4, "top_groups": 2, "scale": 2.5, "epsilon": 1e-20}
# name: the types of the hidden states and of the weights, and the rule.
ROUTERS: dict[str, tuple[str, str, dict[str, object]]] = {
    "bf16": ("bf16", "bf16", {"top_k": 4}),
    "fp16": ("fp16", "fp16", GROUPED),
    "fp32_weights": ("bf16", "fp32", {"top_k": 6, "scoring": "sqrtsoftplus", "scale": 1.5}),
    "fp32": ("fp32", "fp32", {"top_k": 2, "renormalize": 0}),
}


def store(file: h5py.File, name: str, values: Floats, dtype: str) -> None:
    if dtype == "bf16":
        file[name] = (values.view(np.uint32) >> 16).astype(np.uint16)
        file[name].attrs["dtype"] = "bf16"
    else:
        file[name] = values.astype(np.float16 if dtype == "fp16" else np.float32)


def ordinary(random: np.random.Generator, rows: int, columns: int, scale: float) -> Floats:
    channels = np.exp(random.normal(size=columns))
    return (scale * channels * random.normal(size=(rows, columns))).astype(np.float32)


def extreme(random: np.random.Generator, rows: int, columns: int, dtype: str) -> Floats:
    """Rows differ in scale, so that some pairs of a token and an expert land near each end of fp32."""
    top = 15 if dtype == "fp16" else 127
    centers = [0, 0, top // 2, top, -top // 2 - 3, -top // 2 - 6, -top // 2 - 9, -top, -top - 4]
    values = np.empty((rows, columns))
    for index, row in enumerate(values):
        exponents = centers[index % len(centers)] - random.integers(random.choice([1, 4, 12, top]), size=columns)
        # Rows of the largest significand, all of one sign, fill a block's sum to its last bit.
        significands = random.choice([-1, 1], columns) * random.uniform(1, 1.99, columns)
        row[:] = np.ldexp(2 - 2**-7 if index % 7 == 6 else significands, exponents)
        row[random.random(columns) < random.choice([0, 0, 0.5, 0.95])] = 0
    return values.astype(np.float32)


def write(path: Path, name: str, is_extreme: bool, gpu: str) -> None:
    input_type, weight_type, rule = ROUTERS[name]
    random = np.random.default_rng([list(ROUTERS).index(name), is_extreme])
    tokens, hidden, experts = EXTREME_SHAPE if is_extreme else ORDINARY_SHAPE
    if is_extreme:
        x, weight = extreme(random, tokens, hidden, input_type), extreme(random, experts, hidden, weight_type)
        x[-1], x[-2, 5], x[-3, 130], x[-4, 3], x[-4, 70], x[-5] = np.nan, np.nan, np.inf, np.inf, -np.inf, -0.0
    else:
        x, weight = ordinary(random, tokens, hidden, 1), ordinary(random, experts, hidden, 0.01)
    with h5py.File(path, "w") as file:
        file.attrs.update(origin="synthetic", gpu=gpu, made_by="scripts/record-twin")
        store(file, "hidden_states", x, input_type)
        store(file, "router/weight", weight, weight_type)
        file["router"].attrs.update(rule)
        if "scoring" in rule:
            store(file, "router/selection_bias", ordinary(random, 1, experts, 0.02)[0], "fp32")
        if not is_extreme:  # a bias would drown the subnormals
            store(file, "router/bias", ordinary(random, 1, experts, 0.3)[0], weight_type)


if __name__ == "__main__":
    folder, gpu_name = sys.argv[1:]
    for router in ROUTERS:
        write(Path(folder, f"{router}.h5"), router, False, gpu_name)
        write(Path(folder, f"{router}_extreme.h5"), router, True, gpu_name)
