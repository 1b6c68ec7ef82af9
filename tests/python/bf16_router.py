"""One bf16 router and its right outputs, for tests that store them in many ways and expect one content hash."""

import re

import h5py
import numpy as np

TOKENS, HIDDEN, EXPERTS, TOP_K = 24, 40, 8, 2
RULE = {"top_k": TOP_K, "scoring": "sigmoid", "renormalize": 0, "scale": 2.827, "epsilon": 1e-20}
RULE_FLAGS = ["--top-k", TOP_K, "--scoring", "sigmoid", "--no-renormalize", "--scale", 2.827, "--epsilon", 1e-20]


def bits(values):
    return (values.astype("f4").view("u4") >> 16).astype("u2")


def _bf16_values(seed, *shape):
    drawn = np.random.default_rng(seed).normal(size=shape) / 2
    return (bits(drawn).astype("u4") << 16).view("f4")


# As fp32 that holds bf16 values.
X, WEIGHT, BIAS = _bf16_values(0, TOKENS, HIDDEN), _bf16_values(1, EXPERTS, HIDDEN), _bf16_values(2, EXPERTS)
LOGITS = X.astype("f8") @ WEIGHT.astype("f8").T + BIAS
IDS = np.argsort(-LOGITS, axis=1)[:, :TOP_K].copy()
WEIGHTS = (RULE["scale"] / (1 + np.exp(-np.take_along_axis(LOGITS, IDS, 1)))).astype("f4")


def _create(file, name, values, file_type):
    space = h5py.h5s.create_simple(values.shape)
    dataset = h5py.h5d.create(file.id, name.encode(), file_type, space)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(values), file_type)


def store_bf16(file, name, values, big_endian=False):
    """As routerlab stores it: a float type with bf16's fields."""
    file_type = (h5py.h5t.IEEE_F32BE if big_endian else h5py.h5t.IEEE_F32LE).copy()
    file_type.set_fields(15, 7, 8, 0, 7)
    file_type.set_size(2)
    _create(file, name, bits(values).astype(">u2" if big_endian else "<u2"), file_type)


def store_opaque(file, name, values, tag):
    file_type = h5py.h5t.create(h5py.h5t.OPAQUE, 2)
    file_type.set_tag(tag)
    _create(file, name, bits(values), file_type)


def write_router(path, store=store_bf16, rule=RULE, x=X, weight=WEIGHT, ids=IDS, **options):
    with h5py.File(path, "w", **options) as file:
        file.create_group("router").attrs.update(rule)
        for name, values in {"hidden_states": x, "router/weight": weight, "router/bias": BIAS}.items():
            store(file, name, values)
        file["outputs/mine/expert_ids"] = ids
        file["outputs/mine/expert_weights"] = WEIGHTS
    return path


def hash_in(done):
    assert done.returncode == 0, done.stderr
    return re.search(r"hash\s+([0-9a-f]{16})", done.stdout)[1]
