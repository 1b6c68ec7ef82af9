"""HDF5 files that store one router in different ways, and damaged ones."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5py
import numpy as np
import pytest

from bf16_router import HIDDEN, IDS, RULE, WEIGHT, X, bits, hash_in, store_bf16, store_opaque, write_router
from plain_fixture import assert_refused


@pytest.fixture(scope="module")
def clean_hash(run, tmp_path_factory):
    return hash_in(run("router-fixture", "info", write_router(tmp_path_factory.mktemp("clean") / "clean.h5")))


def stored(convert, dtype=None, **options):
    def store(file, name, values):
        dataset = file.create_dataset(name, data=convert(values), **options)
        if dtype:
            dataset.attrs["DType"] = dtype

    return store


def void(values):
    return bits(values).view("V2")


def attributes(**changes):
    return {"rule": {**RULE, **changes}}


# Each with what info must say about it.
DISGUISES = {
    "void": ({"store": stored(void)}, "read as bf16"),
    "tagged opaque": ({"store": partial(store_opaque, tag=b"bfloat16")}, "read as bf16"),
    "uint16 bits": ({"store": stored(bits, "bf16")}, ""),
    "int16 bits": ({"store": stored(lambda v: bits(v).view("i2"), "torch.bfloat16")}, ""),
    "big-endian bits": ({"store": stored(lambda v: bits(v).astype(">u2"), "BF16")}, ""),
    "big-endian bf16": ({"store": partial(store_bf16, big_endian=True)}, ""),
    "widened to fp32": ({"store": stored(lambda v: v, "bfloat16")}, ""),
    "fp64": ({"store": stored(lambda v: v.astype("f8"))}, "is fp64, and was read as bf16"),
    "big-endian fp64": ({"store": stored(lambda v: v.astype(">f8"))}, "is fp64"),
    "compressed": ({"store": stored(void, compression="gzip", shuffle=True, fletcher32=True)}, ""),
    "newest layout": ({"store": stored(void, chunks=True), "libver": "latest"}, ""),
    "user block": ({"userblock_size": 512}, ""),
    "Fortran order": ({"store": stored(lambda v: np.asfortranarray(v.astype("f8")))}, ""),
    "batch and sequence": ({"x": X.reshape(2, 3, 4, HIDDEN), "ids": IDS.reshape(4, 6, -1)}, ""),
    "transposed weight": ({"weight": WEIGHT.T}, "was transposed"),
    "attributes as strings": ({"rule": {name: f" {value}\r\n" for name, value in RULE.items()}}, ""),
    "attributes as bytes": ({"rule": {name: np.bytes_(str(value)) for name, value in RULE.items()}}, ""),
    "attributes as arrays": ({"rule": {name: [value] for name, value in RULE.items()}}, ""),
    "upper case": ({"rule": {name.upper(): str(value).upper() for name, value in RULE.items()}}, ""),
    "boolean": (attributes(renormalize=False), ""),
    "boolean as text": (attributes(renormalize="False"), ""),
    "fp32 attributes": (attributes(scale=np.float32(2.827), epsilon=np.float32(1e-20), top_k=np.uint8(2)), ""),
    **{f"ids as {kind}": ({"ids": IDS.astype(kind)}, "") for kind in ["i1", "u1", "i2", ">u2", "u4", ">i8", "u8"]},
}


@pytest.mark.parametrize(("changes", "note"), DISGUISES.values(), ids=DISGUISES)
def test_a_disguise_changes_nothing(run, tmp_path, clean_hash, changes, note):
    path = write_router(tmp_path / "odd.h5", **changes)
    described = run("router-fixture", "info", path)
    assert hash_in(described) == clean_hash
    assert note in described.stdout
    if "ids" in changes:
        assert run("router-verify", "--fixture", path, "--tiers", "recorded:mine").returncode == 0


@pytest.mark.parametrize("store", [stored(bits), partial(store_opaque, tag=b"half")], ids=["uint16", "opaque"])
def test_bits_of_an_unknown_type_are_not_guessed(run, tmp_path, store):
    assert_refused(run("router-fixture", "info", write_router(tmp_path / "odd.h5", store)), "attribute dtype")


def test_fp32_that_may_be_bf16_stays_fp32_with_a_note(run, tmp_path):
    done = run("router-fixture", "info", write_router(tmp_path / "odd.h5", stored(lambda v: v)))
    assert "k 2, fp32" in done.stdout
    assert "bf16 values only" in done.stdout


def test_an_attribute_settles_a_square_weight(run, tmp_path):
    def describe(weight, layout=None):
        path = write_router(tmp_path / "square.h5", x=X[:, :8], weight=weight)
        if layout:
            with h5py.File(path, "a") as file:
                file["router/weight"].attrs["layout"] = layout
        return run("router-fixture", "info", path)

    plain, settled = describe(WEIGHT[:, :8]), describe(WEIGHT[:, :8].T, "HE")
    assert "is square" in plain.stdout
    assert "is square" not in settled.stdout
    assert hash_in(plain) == hash_in(settled)


def test_pieces_may_end_inside_a_sequence_and_a_chunk(run, tmp_path):
    x = np.random.default_rng(0).integers(0x3C00, 0x3C04, (3, 3, 130, 8191), "u2").view("V2")

    def hash_of(values, **options):
        with h5py.File(tmp_path / "long.h5", "w") as file:
            file.create_dataset("hidden_states", data=values, **options)
            file["router/weight"] = x[0, 0, :2]
            file["router"].attrs["top_k"] = 1
        return hash_in(run("router-fixture", "info", tmp_path / "long.h5"))

    assert hash_of(x.reshape(-1, 8191)) == hash_of(x, chunks=(2, 2, 50, 1000), compression=1)


def assert_read_or_refused(done):
    assert done.returncode in (0, 2), done.stderr
    assert done.stderr.count("\n") == (done.returncode == 2), done.stderr


def test_seeded_damage_is_read_or_refused(run, tmp_path):
    sound = write_router(tmp_path / "sound.h5", stored(void, compression="gzip")).read_bytes()
    places = [at for at, byte in enumerate(sound) if byte]

    def damage(seed):
        draw, damaged = random.Random(seed), bytearray(sound)
        for at in draw.sample(places, 3):
            damaged[at + draw.randrange(-1, 1)] = draw.choice([0, 1, 0x7F, 0xFF, draw.randrange(256)])
        path = tmp_path / f"{seed}.h5"
        path.write_bytes(damaged)
        return run("router-fixture", "info", path)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(damage, range(200)))
    for done in results:
        assert_read_or_refused(done)
    assert sum(done.returncode == 2 for done in results) > 50


def test_damage_that_libhdf5_does_not_survive(run, tmp_path):
    """An object of size 0 in the heap of strings makes libhdf5 1.10 loop for ever."""
    damaged = bytearray(write_router(tmp_path / "loop.h5").read_bytes())
    heap = damaged.index(b"GCOL")
    damaged[heap + 16 : heap + 32] = bytes(16)
    (tmp_path / "loop.h5").write_bytes(damaged)
    started = time.monotonic()
    done = run("router-verify", "--fixture", tmp_path / "loop.h5")
    assert_refused(done, "loop.h5")
    assert_read_or_refused(done)
    assert time.monotonic() - started < 30


def test_links_that_loop_end(run, tmp_path, clean_hash):
    with h5py.File(write_router(tmp_path / "loop.h5"), "a") as file:
        file["router/again"] = file["router"]
        file["router/nowhere"] = h5py.SoftLink("/router/nowhere")
    assert hash_in(run("router-fixture", "info", tmp_path / "loop.h5")) == clean_hash


def test_misplaced_parts_of_the_router_are_named(run, tmp_path, clean_hash):
    with h5py.File(write_router(tmp_path / "f.h5"), "r+") as file:
        file["router/e_score_correction_bias"] = np.ones(len(WEIGHT))
        file.attrs["Groups"] = 2
    done = run("router-fixture", "info", tmp_path / "f.h5")
    assert hash_in(done) == clean_hash
    text = " ".join(done.stdout.split())
    assert "/router/e_score_correction_bias is ignored" in text
    assert "groups of the root is ignored" in text
