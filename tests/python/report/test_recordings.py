"""router-report recordings: how two sides' routes differ, and what caused each flip."""

import base64
import io
import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from plain_fixture import EXPERTS, TOKENS, TOP_K, assert_refused, replace, write_fixture

OTHER_INPUT, STRAYS, BOTH, REORDERED, REWEIGHTED = 3, 5, 7, 9, 11


@pytest.fixture
def compare(run, tmp_path):
    def run_comparison(*sides):
        done = run("router-report", "recordings", *sides, "--json", "out.json", cwd=tmp_path)
        done.results = json.loads((tmp_path / "out.json").read_text()) if done.returncode < 2 else None
        done.text = " ".join(done.stdout.split())
        done.kinds = [one["kind"] for one in done.results["mismatches"]] if done.results else None
        return done

    return run_comparison


def reroute(file):
    """Makes the recorded ids right again for what the file now holds. Returns every token's ranking."""
    ranked = np.argsort(-(file["hidden_states"][()].astype(float) @ file["router/weight"][()].astype(float).T), axis=1)
    file["outputs/mine/expert_ids"][...] = ranked[:, :TOP_K]
    return ranked


def as_a_server(file):
    hidden, ids = file["hidden_states"], file["outputs/mine/expert_ids"]
    for token in (OTHER_INPUT, BOTH):
        hidden[token] = -hidden[token]
    ranked = reroute(file)
    for token in (STRAYS, BOTH):
        ids[token, TOP_K - 1] = ranked[token, TOP_K]
    ids[REORDERED] = ids[REORDERED][::-1]
    weights = file["outputs/mine/expert_weights"]
    weights[REORDERED] = weights[REORDERED][::-1]
    weights[REWEIGHTED, 0] += 0.125


def test_each_flip_gets_its_cause(compare, tmp_path):
    write_fixture(tmp_path / "trainer.h5")
    write_fixture(tmp_path / "server.h5", as_a_server)
    done = compare("trainer.h5", "server.h5:mine")
    assert done.returncode == 1, done.stderr
    found = done.results
    causes = {flip["token"]: (flip["cause"], flip["beyond_tolerance"]) for flip in found["flips"]}
    assert causes == {OTHER_INPUT: ("input", False), STRAYS: ("router", True), BOTH: ("both", True)}
    assert [found["difference"][key] for key in ("tokens", "rerouted", "reordered", "reweighted")] == [TOKENS, 3, 1, 1]
    assert found["inputs_differing"] == 2
    assert found["max_weight_difference"] == pytest.approx(0.125)
    assert f"3 of {TOKENS} tokens rerouted" in done.stdout


def test_other_weights_are_told_from_other_inputs(compare, tmp_path):
    def train_a_step(file):
        file["router/weight"][0] = -file["router/weight"][0]
        reroute(file)

    write_fixture(tmp_path / "a.h5")
    write_fixture(tmp_path / "b.h5", train_a_step)
    found = compare("a.h5", "b.h5").results
    assert list(found["flips_by_cause"]) == ["parameters"]
    assert not found["same_router"]


def test_one_file_gives_counts_and_no_cause(compare, tmp_path):
    def add_another(file):
        file.copy("outputs/mine", "outputs/theirs")
        ids = file["outputs/theirs/expert_ids"]
        ids[STRAYS] = ids[STRAYS + 1]
        ids[0] = ids[1]
        file["is_padding"] = np.arange(TOKENS) == 0

    write_fixture(tmp_path / "both.h5", add_another)
    found = compare("both.h5").results
    assert [(flip["token"], flip["cause"]) for flip in found["flips"]] == [(STRAYS, "unknown")]
    assert found["difference"]["tokens"] == TOKENS - 1
    assert compare("both.h5:mine", "both.h5:mine").returncode == 0
    assert_refused(compare("both.h5", "both.h5"), "both.h5:NAME")


def test_sides_that_cannot_be_compared_are_refused(compare, tmp_path):
    write_fixture(tmp_path / "a.h5")
    write_fixture(tmp_path / "no_ids.h5", lambda file: file.pop("outputs/mine/expert_ids"))
    np.save(tmp_path / "top1.npy", np.ones((TOKENS, 1), int))
    np.save(tmp_path / "floats.npy", np.ones((TOKENS, TOP_K)))
    (tmp_path / "odd.json").write_text(json.dumps({"routed_experts": sglang_text(np.ones(7))}))
    (tmp_path / "off.json").write_text('{"choices": [{"routed_experts": null}]}')
    (tmp_path / "prose.txt").write_text("What is this?")
    for other, cause in [
        ("top1.npy", "the same model's routes"),
        ("floats.npy", "and not ids"),
        ("odd.json", "--dump-shape"),
        ("off.json", "--enable-return-routed-experts"),
        ("prose.txt", "neither JSON nor base64"),
    ]:
        assert_refused(compare("a.h5", other), cause)
    assert_refused(compare("a.h5", "a.h5", "--token-text", "off.json"), "a string for each")
    assert_refused(compare("a.h5", "no_ids.h5"), "no expert_ids")
    assert_refused(compare("a.h5", "a.h5:other"), "it has mine")
    assert_refused(compare("a.h5"), "exactly two")
    assert compare("a.h5", "absent.h5").returncode == 2


LAYERS = 3


def write_layers(folder, edit=None):
    """A fixture for each layer, each with hidden states of its own. Returns the ids, as [tokens, layers, k]."""
    folder.mkdir()
    ids = []

    def as_layer(file):
        layer = len(ids)
        file.attrs["layer"] = str(layer)
        file["hidden_states"][...] = np.random.default_rng(layer + 1).normal(size=file["hidden_states"].shape)
        del file["outputs/mine/logits"], file["outputs/mine/expert_weights"]
        if edit:
            edit(file, layer)
        ids.append(reroute(file)[:, :TOP_K])

    for layer in range(LAYERS):
        write_fixture(folder / f"{layer}.h5", as_layer)
    return np.stack(ids, axis=1)


@pytest.fixture
def ids(tmp_path):
    return write_layers(tmp_path / "trainer")


def sglang_text(ids):
    return base64.b64encode(ids.astype("<i4").tobytes()).decode()


def vllm_text(ids):
    np.save(buffer := io.BytesIO(), ids.astype("u1"))
    return base64.b64encode(buffer.getvalue()).decode()


def flips_of(results):
    return [(layer["layer"], flip["token"]) for layer in results["layers"] for flip in layer["flips"]]


def with_a_flip(ids, token, layer):
    changed = ids.copy()
    changed[token, layer, -1] = next(expert for expert in range(EXPERTS) if expert not in ids[token, layer])
    return changed


@pytest.mark.parametrize("form", ["npy", "layers first", "sglang", "vllm", "two requests"])
def test_a_dump_of_ids_alone_is_read_in_each_form(compare, tmp_path, ids, form):
    served = with_a_flip(ids, 30, 1)
    responses = {
        "sglang": [{"text": "天空是蓝色的", "meta_info": {"routed_experts": sglang_text(served[:-1])}}],
        "vllm": [{"choices": [{"routed_experts": vllm_text(served[:-1])}]}],
        "two requests": [{"routed_experts": sglang_text(part[:-1])} for part in (served[:12], served[12:])],
    }
    with (tmp_path / "dump").open("wb") as file:
        if form in responses:
            file.write("\n".join(json.dumps(one, ensure_ascii=False) for one in responses[form]).encode())
        else:
            np.save(file, served if form == "npy" else served.transpose(1, 0, 2))
    done = compare("trainer", "dump")
    assert (done.returncode, done.kinds) == (1, []), done.stderr
    assert flips_of(done.results) == [("1", 30)]
    assert done.results["layers"][0]["difference"]["tokens"] == TOKENS - len(responses.get(form, []))
    assert done.results["flips_by_cause"] == {"unknown": 1}
    assert "For the other 1, a side had another input, or its router is wrong" in done.text


@pytest.mark.parametrize(
    ("spoil", "kind", "words", "flips"),
    [
        (lambda ids: ids[1:], "shift", "token 1 of the first is token 0 of the second", [("1", 30)]),
        (lambda ids: np.delete(ids, 15, axis=0), "shift", "token 16 of the first is token 15", [("1", 30)]),
        (lambda ids: ids[:33], "length", "Only those of both", [("1", 30)]),
        (lambda ids: np.roll(ids, 1, axis=1), "layer", "layer 0 of the first side is layer 1", [("1", 30)]),
        (lambda ids: (ids * 5 + 3) % EXPERTS, "renumbered", "(its 0 is the other's 9)", [("1", 30)]),
        (lambda ids: ids * np.array([0, 1, 1])[:, None], "zeros", "all zero in layer 0", [("1", 30)]),
        (lambda ids: ids[::-1], "unrelated", "little better than by chance", None),
    ],
)
def test_sides_that_do_not_match_are_named_and_lined_up(compare, tmp_path, ids, spoil, kind, words, flips):
    np.save(tmp_path / "dump.npy", spoil(with_a_flip(ids, 30, 1)))
    done = compare("trainer", "dump.npy")
    assert (done.returncode, done.kinds) == (1, [kind]), done.stdout + done.stderr
    assert words in done.text
    assert flips is None or flips_of(done.results) == flips


def test_ids_that_are_all_zero_are_no_comparison(compare, tmp_path, ids):
    np.save(tmp_path / "dump.npy", ids * 0)
    done = compare("trainer", "dump.npy")
    assert (done.returncode, "all zero in layers 0-2" in done.text) == (2, True)


@pytest.mark.parametrize("with_token_ids", [False, True])
def test_fixtures_that_are_a_token_apart_give_no_flips(compare, tmp_path, with_token_ids):
    def starting_at(first):
        def edit(file):
            if with_token_ids:
                file["token_ids"] = np.arange(TOKENS)
            for name in ["hidden_states", *(f"outputs/mine/{one}" for one in file["outputs/mine"]), "token_ids"]:
                if name in file:
                    replace(file, name, file[name][first : first + TOKENS - 1])

        return edit

    write_fixture(tmp_path / "a.h5", starting_at(1))
    write_fixture(tmp_path / "b.h5", starting_at(0))
    done = compare("a.h5", "b.h5")
    assert (done.returncode, done.kinds, done.results["flips"]) == (1, ["shift"], [])
    assert ("token ids show" if with_token_ids else "routes show") in done.text


def test_another_layer_is_blamed_on_no_input(compare, ids):
    done = compare("trainer/0.h5", "trainer/2.h5")
    assert done.kinds == ["layer"]
    assert list(done.results["flips_by_cause"]) == ["unknown"]


def test_borrowed_hidden_states_do_not_put_the_blame_on_the_router(compare, tmp_path):
    def with_the_servers_ids(file):
        del file["outputs/mine/logits"]
        file["outputs/mine/expert_ids"][STRAYS, -1] = reroute(file)[STRAYS, TOP_K]

    write_fixture(tmp_path / "trainer.h5")
    write_fixture(tmp_path / "server.h5", with_the_servers_ids)
    done = compare("trainer.h5", "server.h5")
    assert (done.results["borrowed"], done.results["flips_by_cause"]) == (True, {"unknown": 1})
    assert "the same hidden states, bit for bit" in done.text


def test_a_tie_is_named(compare, tmp_path):
    def tied(slot):
        def edit(file):
            ranked = reroute(file)[STRAYS]
            logits = file["outputs/mine/logits"]
            logits[STRAYS, ranked[TOP_K]] = logits[STRAYS, ranked[TOP_K - 1]]
            file["outputs/mine/expert_ids"][STRAYS, -1] = ranked[slot]

        return edit

    write_fixture(tmp_path / "a.h5", tied(TOP_K - 1))
    write_fixture(tmp_path / "b.h5", tied(TOP_K))
    assert compare("a.h5", "b.h5").results["flips_by_cause"] == {"tie": 1}


def test_all_layers_are_compared_at_once(compare, tmp_path, ids):
    def drift(file, layer):
        for token in {1: [4], 2: [4, 33]}.get(layer, []):
            file["hidden_states"][token] = -file["hidden_states"][token]

    write_layers(tmp_path / "server", drift)
    (tmp_path / "text.json").write_text(json.dumps([f"<w{token}>" for token in range(TOKENS)]))
    done = compare("trainer", "server", "--token-text", "text.json", "--svg", "out")
    assert flips_of(done.results) == [("1", 4), ("2", 4), ("2", 33)]
    assert [layer["first_flips"] for layer in done.results["layers"]] == [0, 1, 1]
    assert (done.results["flips_by_cause"], done.results["flips_by_position"][4]) == ({"input": 3}, 2)
    for words in (f"2 of {TOKENS} tokens rerouted in some of 3 layers", "routes first differ in layer 1", '"<w4>"'):
        assert words in done.text
    assert {"input", "2.5%", "5%"} < set(ET.parse(tmp_path / "out/flips.svg").getroot().itertext())
    assert compare("trainer", "trainer").returncode == 0
