"""Recording from a server's passes, with plain torch in an engine's place, and the plug-in's settings."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
h5py = pytest.importorskip("h5py")

import routerlab
from record_testing import wait_for_writes
from routerlab.serving import vllm_plugin
from routerlab.serving.blocks import Block, engine_rule
from routerlab.serving.settings import RecordSettings
from routerlab.serving.traffic import TrafficRecorder

HIDDEN, EXPERTS, TOP_K = 512, 16, 2


class Server:
    """Layers 1 and 3 route, and layer 2 cannot be recorded."""

    def __init__(self, folder, layers=(1, 3), tokens=1000, mib=64):
        torch.manual_seed(0)
        self.folder, self.gates = folder, {n: torch.nn.Linear(HIDDEN, EXPERTS, dtype=torch.bfloat16) for n in (1, 3)}
        rule = engine_rule("softmax", True, None, None, None)
        found = {number: Block(number, gate, TOP_K, rule, None, 2.5) for number, gate in self.gates.items()}
        settings = RecordSettings(f"{folder}/{{layer}}.h5", layers, tokens, mib)
        self.recorder = TrafficRecorder(found | {2: "It is odd."}, settings, {"model": "test"})

    def run(self, tokens, shows_choice=True, is_padding=None, unrouted=(), layers=(1, 3)):
        x = torch.randn(tokens, HIDDEN).bfloat16()
        self.recorder.begin_pass()
        for number in layers:
            best = self.gates[number](x).float().topk(TOP_K)
            if shows_choice:
                ids = best.indices.index_fill(0, torch.tensor(unrouted, dtype=torch.long), -1)
                self.recorder.see_choice(number, ids, best.values.softmax(1))
        self.recorder.end_pass("Run it eagerly.", is_padding)
        return x.float()

    def read(self, layer, name="hidden_states"):
        self.recorder.write()
        with h5py.File(self.folder / f"{layer}.h5") as file:
            return torch.from_numpy(file[name][...]) if name in file else None


def test_real_rows_are_kept_until_the_count_and_written_unasked(tmp_path, capsys):
    server = Server(tmp_path, tokens=12)
    server.gates[1](torch.ones(4, HIDDEN).bfloat16())  # a warm-up
    first = server.run(6, is_padding=torch.arange(6) == 5, unrouted=[1])
    later = [server.run(5) for _ in range(3)]
    wait_for_writes()
    assert capsys.readouterr().err.count("the reference reproduces the model's routing") >= 2
    assert torch.equal(server.read(1), torch.cat([first[[0, 2, 3, 4]], *later])[:12])
    assert torch.allclose(server.read(3, "outputs/model/expert_weights").sum(1), torch.tensor(2.5))


def test_the_cap_on_memory_is_for_all_layers_together(tmp_path, capsys):
    server = Server(tmp_path, mib=1)
    server.run(600)
    fitting = 2**19 // (2 * HIDDEN + 2 * EXPERTS + 8 * TOP_K)
    assert len(server.read(1)) == len(server.read(3)) == fitting
    assert f"ended at {fitting} tokens, of 1000 in 1 MiB" in capsys.readouterr().err


def test_each_bypass_is_named_once(tmp_path, capsys):
    server = Server(tmp_path, layers=(1, 2, 3, 7))
    x = [server.run(3, layers=[1]), server.run(3, layers=[1], shows_choice=False), server.run(3, layers=[1])]
    assert torch.equal(server.read(1), torch.cat(x)) and server.read(1, "outputs/model/expert_ids") is None
    assert not (tmp_path / "3.h5").exists()
    log = capsys.readouterr().err
    for warning in ("(layers: 2)\n  It is odd", "(layers: 7)", "GATE (layers: 3)\n  Run it", "TOP-K (layers: 1)"):
        assert log.count(warning) == 1, warning


def test_a_recording_ends_when_the_router_is_updated(tmp_path, capsys):
    server = Server(tmp_path)
    before = server.run(3)
    server.gates[1].bias.data += torch.arange(EXPERTS)
    server.run(3)
    assert torch.equal(server.read(1), before) and len(server.read(3)) == 6
    log = capsys.readouterr().err
    assert "THE ROUTER HAS CHANGED (layers: 1)" in log and "CANNOT REPRODUCE" not in log


def test_a_folder_that_goes_away_does_not_stop_the_server(tmp_path, capsys):
    (folder := tmp_path / "gone").mkdir()
    server = Server(folder)
    folder.rmdir()
    server.run(3)
    server.recorder.write()
    assert "THE FIXTURE WAS NOT WRITTEN" in capsys.readouterr().err
    with pytest.raises(routerlab.BadInput, match="cannot write"):
        Server(folder)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RECORD_LAYERS": "3"}, "set ROUTERLAB_RECORD to"),
        ({"RECORD": "f.h5", "RECORD_LAYER": "3"}, "ROUTERLAB_RECORD_LAYER is none of"),
        ({"RECORD": "f.h5", "RECORD_MIB": "1G"}, "ROUTERLAB_RECORD_MIB: '1G' is not a positive"),
        ({"ROUTER": "yes"}, "ROUTERLAB_ROUTER must be 0 or 1"),
    ],
)
def test_bad_settings_stop_vllm(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(f"ROUTERLAB_{name}", value)
    with pytest.raises(routerlab.BadInput, match=message):
        vllm_plugin.register()


def test_the_entry_point_is_inert_by_default(repository):
    assert f'"{vllm_plugin.__name__}:register"' in (repository / "pyproject.toml").read_text()
    program = (
        f"import sys, {vllm_plugin.__name__} as p; p.register(); assert not {{'torch', 'vllm'}} & {{*sys.modules}}"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": repository / "python"}, check=True)
