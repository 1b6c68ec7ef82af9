"""router-fixture import and export, on files that torch, numpy and safetensors wrote themselves."""

import json
import os
import zipfile
from collections import OrderedDict
from unittest import mock

import h5py
import numpy as np
import pytest

torch = pytest.importorskip("torch")
from safetensors.torch import load_file, save_file

from bf16_router import (
    BIAS,
    EXPERTS,
    IDS,
    LOGITS,
    RULE_FLAGS,
    TOKENS,
    WEIGHT,
    WEIGHTS,
    X,
    bits,
    hash_in,
    write_router,
)
from plain_fixture import assert_refused, run_for_results

PARTS = {"hidden_states": X, "weight": WEIGHT, "bias": BIAS}


def bf16(values):
    return torch.from_numpy(np.ascontiguousarray(values)).bfloat16()


def tensors():
    return {name: bf16(values) for name, values in PARTS.items()}


@pytest.fixture(scope="module")
def clean_hash(run, tmp_path_factory):
    return hash_in(run("router-fixture", "info", write_router(tmp_path_factory.mktemp("clean") / "clean.h5")))


@pytest.fixture
def imports(run, tmp_path, monkeypatch):
    """Imports to out.h5, in a folder that has a sound router.safetensors."""
    monkeypatch.chdir(tmp_path)
    save_file(tensors(), "router.safetensors")
    return lambda *flags, rule=RULE_FLAGS: run("router-fixture", "import", *flags, *rule, "-o", "out.h5", cwd=tmp_path)


@pytest.fixture
def verify(run, tmp_path):
    flags = ["--fixture", tmp_path / "out.h5", "--tiers", "recorded:imported"]
    return lambda: run_for_results(run, tmp_path, "router-verify", *flags)


def npz(convert, save=np.savez):
    return lambda file: save(file, **{name: convert(values) for name, values in PARTS.items()})


def pt(convert=lambda tensor: tensor, **options):
    return lambda file: torch.save({name: convert(tensor) for name, tensor in tensors().items()}, file, **options)


def zip64(file):
    with mock.patch("zipfile.ZIP64_LIMIT", 8):
        npz(lambda v: v.astype("f8"))(file)


def inside_a_larger_storage(tensor, step):
    larger = torch.ones(2, *tensor.shape[:-1], tensor.shape[-1] * step + 7, dtype=tensor.dtype)
    view = larger[1, ..., 7::step]
    return view.copy_(tensor)


def with_an_attribute(tensor):
    tensor.note = "from a hook"
    return tensor


DUMPS = {
    "pt": (pt(), []),
    "pt, protocol 5": (pt(pickle_protocol=5), []),
    "pt, parameters": (pt(torch.nn.Parameter), []),
    "pt, tensors with attributes": (pt(with_an_attribute), []),
    "pt, column-major": (pt(lambda t: t.t().contiguous().t()), []),
    "pt, padded rows": (pt(lambda t: inside_a_larger_storage(t, 1)), []),
    "pt, every third": (pt(lambda t: inside_a_larger_storage(t, 3)), []),
    "pt, uint16 bits": (pt(lambda t: t.view(torch.uint16)), ["--dtype", "bf16"]),
    "pt, state dict": (lambda file: torch.save(OrderedDict(tensors()), file), []),
    "pt, value and meta": (lambda file: torch.save({"value": tensors(), "meta": {"step": np.int64(3)}}, file), []),
    "npz, void": (npz(lambda v: bits(v).view("V2")), []),
    "npz, int16 bits": (npz(lambda v: bits(v).view("i2")), ["--dtype", "bfloat16"]),
    "npz, widened": (npz(lambda v: v), ["--dtype", "bf16"]),
    "npz, compressed": (npz(lambda v: v.astype("f8"), np.savez_compressed), []),
    "npz, big-endian Fortran": (npz(lambda v: np.asfortranarray(v.astype(">f8"))), []),
    "npz, zip64": (zip64, []),
}


@pytest.mark.parametrize(("save", "flags"), DUMPS.values(), ids=DUMPS)
def test_every_dump_gives_the_clean_fixture(imports, clean_hash, save, flags):
    with open("dump", "wb") as file:
        save(file)
    assert hash_in(imports("dump", *flags)) == clean_hash


def test_parts_from_several_files(imports, verify, clean_hash):
    meta = {"name": "x", "dtype": torch.bfloat16, "shape": torch.Size([2]), "device": torch.device("cpu"), "s": {1}}
    torch.save({"value": bf16(X).reshape(2, TOKENS // 2, -1), "meta": meta}, "rank:0.pt")
    torch.save(bf16(WEIGHT.T), "w.pt")
    torch.save({"layers": {3: (torch.from_numpy(WEIGHTS), torch.from_numpy(IDS))}}, "out:0.pt")
    np.save("logits.npy", LOGITS.astype("f4"))
    done = imports(
        *["logits.npy", "--hidden-states", "rank:0.pt", "--weight", "w.pt", "--bias", "router.safetensors"],
        *["--expert-weights", "out:0.pt:layers.3.0", "--expert-ids", "out:0.pt:layers.3.1"],
        *["--attribute", "license=mit", "--layer", 3, "--declare", "scores_precision=fp32"],
    )
    assert hash_in(done) == clean_hash
    assert "was transposed" in done.stderr
    assert verify().tiers["recorded:imported"]["routing"]["same"] == TOKENS
    with h5py.File("out.h5") as file:
        assert [file.attrs[name] for name in ("origin", "license", "layer")] == ["imported", "mit", 3]
        assert set(file["outputs/imported"]) == {"logits", "expert_ids", "expert_weights"}


def test_logits_alone_are_a_gates_input(imports, verify):
    np.savez("gate.npz", router_logits=LOGITS.astype("f4"), topk_ids=IDS, topk_weights=WEIGHTS)
    assert "fp32 logits" in imports("gate.npz").stdout
    assert verify().returncode == 0


@pytest.mark.parametrize("kind", ["i1", "u1", "i2", "u2", "i4", "u4", ">i8", "u8"])
def test_ids_of_many_layers_with_unrouted_rows(imports, verify, kind):
    ids, weights = np.stack([IDS * 0, IDS, IDS * 0], 1), np.stack([WEIGHTS] * 3, 1)
    ids[[0, 5]], weights[5] = -1, np.nan
    np.savez("routes.npz", expert_ids=ids.astype(kind), expert_weights=weights)
    assert_refused(imports("router.safetensors", "routes.npz"), "give --layer")
    assert "(-1) in 2 rows" in imports("router.safetensors", "routes.npz", "--layer", 1).stderr
    done = verify()
    assert done.returncode == 0, done.text
    assert done.tiers["recorded:imported"]["routing"]["same"] == TOKENS - 2


@pytest.mark.parametrize("shape", [(TOKENS, -1), (2, TOKENS // 2, -1)])
def test_ids_stacked_by_layer(imports, verify, shape):
    np.save("topk_ids.npy", np.stack([ids.reshape(shape) for ids in (IDS * 0, IDS, IDS * 0)]))
    assert_refused(imports("router.safetensors", "topk_ids.npy", "--layer", 3), "no index 3: give --layer-index")
    assert imports("router.safetensors", "topk_ids.npy", "--layer", 1).returncode == 0
    assert verify().tiers["recorded:imported"]["routing"]["same"] == TOKENS


def test_what_topk_returned(imports, verify):
    torch.save(torch.from_numpy(LOGITS).topk(IDS.shape[1]), "best.pt")
    assert imports("router.safetensors", "--expert-ids", "best.pt:indices").returncode == 0
    assert verify().tiers["recorded:imported"]["routing"]["same"] == TOKENS


def test_an_attention_mask_is_not_taken_for_padding_in_silence(imports):
    def import_with(ones):
        np.save("is_padding.npy", (np.arange(TOKENS) < ones).astype(">i8"))
        return imports("router.safetensors", "is_padding.npy")

    assert_refused(import_with(TOKENS), "give mask == 0")
    assert f"marks {TOKENS - 1} of {TOKENS} tokens" in import_with(TOKENS - 1).stderr
    assert import_with(TOKENS // 2).stderr == ""


def test_no_input_is_overwritten(run, imports, tmp_path):
    assert imports("router.safetensors").returncode == 0
    os.link("router.safetensors", "dump")
    os.rename("out.h5", "fixture")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for cause, *flags in (
        ("is an input", "import", "dump", "-o", "./dump"),
        ("is an input", "import", "--hidden-states", "dump:hidden_states", "--weight", "dump:weight", "-o", "dump"),
        ("a fixture is HDF5", "import", "dump", "-o", "model.safetensors"),
        ("is an input", "export", "fixture", "-o", "fixture"),
    ):
        assert_refused(run("router-fixture", *flags, cwd=tmp_path), cause)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_hub_id_is_told_from_a_folder_or_a_preset(imports):
    assert_refused(imports("router.safetensors", "--checkpoint", "owner/name", "--layer", 1), "hf download")
    assert_refused(imports("router.safetensors", "--model", "owner/name"), "--config config.json")
    assert_refused(imports("--layers", 1), "See router-fixture import --help")


def test_padding_hides_no_wrong_route(imports, verify):
    def verdict(row, *flags):
        np.save("topk_ids.npy", np.vstack([[-1, -1], row, IDS[2:]]))
        assert imports("router.safetensors", "topk_ids.npy", *flags).returncode == 0
        return verify().returncode

    assert verdict([IDS[1, 0], LOGITS[1].argmin()]) == 1
    assert verdict([IDS[1, 0], -1]) == 1
    assert verdict([IDS[1, 0], -1], "--no-route", "any") == 0
    assert verdict(IDS[1], "--no-route", "keep") == 1


def test_a_checkpoint_needs_only_the_routers_shard(imports, tmp_path, clean_hash):
    names = {f"model.layers.{layer}.mlp.router.{part}": layer for layer in (1, 11) for part in ("weight", "bias")}
    (tmp_path / "model").mkdir()
    index = {"weight_map": {name: f"{layer}.safetensors" for name, layer in names.items()}}
    (tmp_path / "model/model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / "model/config.json").write_text('{"model_type": "gpt_oss", "num_experts_per_tok": 3}')
    shard = {name: tensors()[name.rpartition(".")[2]] for name, layer in names.items() if layer == 1}
    # A terabyte of holes after the router, which could not be read in time.
    save_file(shard, "model/1.safetensors")
    os.truncate("model/1.safetensors", 1 << 40)
    states = ["--hidden-states", "router.safetensors:hidden_states"]
    by_name = [f"--{part}=model:model.layers.1.mlp.router.{part}" for part in ("weight", "bias")]
    assert hash_in(imports(*states, *by_name)) == clean_hash
    assert hash_in(imports(*states, "--checkpoint", "model", "--layer", 1)) == clean_hash
    assert (
        "k 3, bf16; softmax, renormalised, bias" in imports(*states, "--checkpoint=model", "--layer=1", rule=[]).stdout
    )
    assert_refused(imports(*states, "--checkpoint", "model", "--layer", 11), "11.safetensors: cannot open")
    assert_refused(imports(*states, "--checkpoint", "model", "--layer", 2), "choose an MoE layer")
    assert_refused(imports(*states, "--weight", "model:layers.1.gate.weight"), "model.layers.1.mlp.router.weight")
    os.unlink("model/1.safetensors")


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def saved(save):
    def write():
        with open("bad", "wb") as file:
            save(file)

    return write


def spoiled(save, spoil):
    def write():
        saved(save)()
        with open("bad", "r+b") as file:
            contents = spoil(file.read())
            file.seek(0)
            file.truncate(file.write(contents))

    return write


def npy(values):
    return lambda file: np.save(file, values)


def safetensors_with(**entry):
    header = json.dumps({"x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4], **entry}}).encode()
    return saved(lambda file: file.write(len(header).to_bytes(8, "little") + header + bytes(4)))


def bzip2(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", b"x")


HUGE = {"descr": "<f4", "fortran_order": False, "shape": (1 << 29, 40)}
BAD_STATES = {
    "posix.mkdir, and pickled code is never run": saved(lambda f: torch.save({"x": bf16(X), "y": RunsCode()}, f)),
    "torch.from_numpy": saved(lambda file: torch.save({"x": X}, file)),
    "pickled objects": saved(npy(np.array([RunsCode()]))),
    "before 1.6": saved(pt(_use_new_zipfile_serialization=False)),
    "float8_e4m3fn, which is not read": saved(lambda file: torch.save(bf16(X).to(torch.float8_e4m3fn), file)),
    ".contiguous()": saved(lambda file: torch.save(bf16(X)[0].expand(1 << 29, -1), file)),
    "zip directory is missing": spoiled(pt(), lambda contents: contents[:-100]),
    "checksum is wrong": spoiled(pt(), lambda contents: contents.replace(bits(X)[3].tobytes(), bytes(80))),
    "something other than deflate": saved(bzip2),
    "cut short": spoiled(npy(X), lambda contents: contents[:-1]),
    "np.save appended": spoiled(npy(X), lambda contents: contents * 2),
    ".npy version is 9": spoiled(npy(X), lambda contents: contents[:6] + b"\x09" + contents[7:]),
    "cannot hold a tensor of the shape": saved(lambda file: np.lib.format.write_array_header_1_0(file, HUGE)),
    "far too large": safetensors_with(shape=[1 << 40, 1 << 40]),
    "do not fit together": safetensors_with(shape=[2]),
    "bytes are expected": safetensors_with(shape=[1 << 30], data_offsets=[0, 1 << 32]),
    "import's --dtype": saved(npy(bits(X))),
    "must be [tokens, H] and [E, H]": saved(npy(X[:, 1:])),
    "no tokens": saved(npy(X[:0])),
    "add :NAME": saved(lambda file: np.savez(file, first=X, second=X)),
    "it is empty": saved(lambda file: None),
    "git lfs pull": saved(lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n")),
    "is not a safetensors": saved(lambda file: file.write(b"1,2,3\n")),
    "there is no file": lambda: None,
    "not a plain file": lambda: os.mkfifo("bad"),
}


@pytest.mark.parametrize(("cause", "write"), BAD_STATES.items(), ids=BAD_STATES)
def test_bad_dumps_get_one_line_and_leave_nothing(imports, cause, write):
    write()
    done = imports("--hidden-states", "bad", "--weight", "router.safetensors")
    assert_refused(done, cause)
    assert done.stderr.count("\n") == 1
    assert set(os.listdir()) <= {"bad", "router.safetensors"}


def test_an_index_cannot_lead_out_of_its_folder(imports, tmp_path):
    (tmp_path / "index.json").write_text(json.dumps({"weight_map": {"weight": "a/../../router.safetensors"}}))
    assert_refused(imports("router.safetensors", "--weight", "index.json:weight"), "own folder")


def test_a_square_weight_needs_a_flag(imports):
    np.savez("eh.npz", x=X[:, :EXPERTS], weight=WEIGHT[:, :EXPERTS])
    np.savez("he.npz", x=X[:, :EXPERTS], weight=WEIGHT[:, :EXPERTS].T)
    assert_refused(imports("he.npz"), "--weight-layout")
    assert hash_in(imports("he.npz", "--weight-layout", "HE")) == hash_in(imports("eh.npz", "--weight-layout", "EH"))


def test_export_is_read_by_safetensors_and_comes_back_the_same(run, imports, repository):
    shipped = repository / "fixtures/data/granite_layer3.h5"
    assert run("router-fixture", "export", shipped, "-o", os.path.abspath("granite.safetensors")).returncode == 0
    with h5py.File(shipped) as file:
        exported = load_file("granite.safetensors")
        assert {"hidden_states", "router/weight", "outputs/model/expert_ids"} <= set(exported)
        assert exported["hidden_states"].dtype == torch.bfloat16
        for name, tensor in exported.items():
            assert np.array_equal(tensor.float().numpy(), file[name][()])
    described = run("router-fixture", "info", shipped).stdout.replace("granite_layer3.h5", "out.h5", 1)
    assert imports("granite.safetensors", rule=[]).stdout == described


def test_a_long_synthetic_fixture_stays_synthetic_through_export(run, imports, tmp_path):
    made = run("router-fixture", "synth", "--model=deepseek-v4-flash-hash", "--tokens=2100", "-o", "a.h5", cwd=tmp_path)
    assert run("router-fixture", "export", "a.h5", "-o", "a.safetensors", cwd=tmp_path).returncode == 0
    done = imports("a.safetensors", rule=[])
    assert hash_in(done) == hash_in(made)
    assert "synthetic" in done.stdout.lower()


def test_list(run, imports, tmp_path):
    done = run("router-fixture", "import", "--list", "router.safetensors", cwd=tmp_path)
    assert "router.safetensors:weight  bf16 [8, 40]" in done.stdout.splitlines()
