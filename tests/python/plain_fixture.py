"""A fixture written by plain h5py, with a recording worked out by numpy; and the commands' results as data."""

import json

import h5py
import numpy as np

TOKENS, HIDDEN, EXPERTS, TOP_K = 40, 96, 16, 3


def softmax(logits):
    scores = np.exp(logits - logits.max(-1, keepdims=True))
    return scores / scores.sum(-1, keepdims=True)


def write_fixture(path, edit=None):
    """`edit` is given the open file, to spoil it. Returns the FP64 logits."""
    random = np.random.default_rng(0)
    x = random.normal(size=(TOKENS, HIDDEN)).astype(np.float16)
    weight = (random.normal(size=(EXPERTS, HIDDEN)) / HIDDEN**0.5).astype(np.float16)
    logits = x.astype(np.float64) @ weight.astype(np.float64).T
    ids = np.argsort(-logits, axis=1)[:, :TOP_K]
    with h5py.File(path, "w") as file:
        file["hidden_states"] = x
        file["router/weight"] = weight
        file["router"].attrs["top_k"] = TOP_K
        file["outputs/mine/logits"] = logits.astype(np.float32)
        file["outputs/mine/expert_ids"] = ids
        file["outputs/mine/expert_weights"] = softmax(np.take_along_axis(logits, ids, 1)).astype(np.float32)
        if edit:
            edit(file)
    return logits


def replace(file, name, values):
    del file[name]
    file[name] = values


def run_for_results(run, folder, command, *arguments, **options):
    """Adds `results`, `tiers` (those of the first run, by name) and `text` (all output on one line)."""
    path = folder / "results.json"
    path.unlink(missing_ok=True)
    done = run(command, *arguments, "--json", path, **options)
    done.text = " ".join((done.stdout + done.stderr).split())
    if path.exists():
        done.results = json.loads(path.read_text())
        done.tiers = {tier["name"]: tier for tier in done.results["runs"][0]["tiers"]}
    return done


def assert_refused(done, cause):
    assert done.returncode == 2, done.stdout + done.stderr
    assert done.stdout == ""
    assert done.stderr.splitlines()[-1].startswith("error: ")
    assert cause in done.stderr.splitlines()[-1]
    assert "HDF5-DIAG" not in done.stderr
