import json
import logging

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import windflower
from windflower.server.record import folder as folder_module
from windflower.server.record.checkpoint import load_checkpoint, save_checkpoint
from windflower.server.record.folder import RunFolder
from windflower.server.record.recorder import locked, recording
from windflower.server.round.federation import Federation

BUSY = {
    "rounds": 30,
    "policy.scheduler": "round-robin",
    "policy.per_round": 3,
    "policy.server_momentum": 0.5,
    "policy.model_average": 0.9,
    "compression.bits": 4,
    "network.fading_correlation": 0.9,
    "link.per_max": 0.2,
    "link.circuit_power_w": 0,
}


def assert_same_run(first, second):
    assert (first.path / "devices.csv").read_bytes() == (second.path / "devices.csv").read_bytes()
    rounds = (each.rounds.drop(columns="wall_s") for each in (first, second))
    pd.testing.assert_frame_equal(*rounds, check_exact=True)
    aside = {"wall_s": 0}
    assert first.summary | aside == second.summary | aside
    np.testing.assert_equal(first.weights, second.weights)


def interrupted(path, changes, checkpoint_at, killed_at):
    scenario = windflower.load_scenario("usem-svm", changes)
    folder, federation = RunFolder(path), Federation(scenario)
    folder.create(scenario)
    with pytest.raises(KeyboardInterrupt), recording(folder, federation, "local") as recorder:
        while (plan := federation.plan()).round <= killed_at:
            recorder.add(federation.close(plan, federation.train(plan)))
            if plan.round == checkpoint_at:
                recorder.checkpoint()
        raise KeyboardInterrupt
    return folder


@pytest.mark.parametrize("checkpoint_at", [None, 1, 13])
def test_a_resumed_run_equals_an_uninterrupted_one(run, tmp_path, checkpoint_at):
    folder = interrupted(tmp_path / "cut", BUSY, checkpoint_at, killed_at=17)
    with pytest.raises(windflower.UserError, match="unfinished"):
        windflower.load(folder.path)
    assert_same_run(windflower.resume(folder.path, report=False), run(changes=BUSY))


def test_a_stored_scenario_repeats_its_run_once_the_original_inputs_are_gone(run, tmp_path):
    (tmp_path / "sun.csv").write_text("joules\n" + "3.5\n" * 9)
    (tmp_path / "mine.py").write_text("def odd(view, state):\n    return [1, 3]\n")
    own = {
        "energy.harvest_file": tmp_path / "sun.csv",
        "policy.scheduler": f"{tmp_path}/mine.py:odd",
    }
    first = run(changes=own | {"rounds": 9})
    (tmp_path / "sun.csv").unlink()
    (tmp_path / "mine.py").unlink()
    moved = windflower.load(first.path.rename(tmp_path / "moved"))
    assert_same_run(run(moved.path / "scenario.toml"), moved)


def test_a_large_input_is_kept_by_hash_and_may_not_change(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "MAX_COPIED_BYTES", 4)
    (tmp_path / "sun.csv").write_text("joules\n" + "3.5\n" * 9)
    changes = {"energy.harvest_file": tmp_path / "sun.csv", "rounds": 9}
    folder = interrupted(tmp_path / "cut", changes, 2, killed_at=3)
    (tmp_path / "sun.csv").write_text("joules\n" + "4.5\n" * 9)
    with pytest.raises(windflower.UserError, match=r"sun\.csv is missing or has changed"):
        windflower.resume(folder.path)


def test_a_folder_in_use_or_with_lost_rows_or_a_damaged_checkpoint_is_refused(tmp_path):
    folder = interrupted(tmp_path / "cut", {}, 5, killed_at=6)
    with locked(folder), pytest.raises(windflower.UserError, match="still going"):
        windflower.resume(folder.path)
    (folder.path / "devices.csv").write_text("round\n")
    with pytest.raises(windflower.UserError, match="has lost rows"):
        windflower.resume(folder.path)
    folder.checkpoint_file.write_bytes(b"rubbish")
    with pytest.raises(windflower.UserError, match="damaged"):
        windflower.resume(folder.path)
    folder.checkpoint_file.unlink()
    assert len(windflower.resume(folder.path, report=False).devices) == 3000


def test_state_comes_back_from_a_checkpoint_with_its_types(tmp_path):
    state = {
        "array": np.arange(6.0).reshape(2, 3).T,
        "mask": np.array([True]),
        "scalar": np.float32(0.1),
        "plain": [1, 0.1, "a", [True, None]],
        "empty": np.zeros((0, 3), np.int16),
        "nested": {"bytes": np.arange(3, dtype=np.uint8)},
        "endless": float("inf"),
    }
    save_checkpoint(tmp_path / "c", {"scheduler": state, "power": {}})
    loaded = load_checkpoint(tmp_path / "c")
    np.testing.assert_equal(loaded, {"scheduler": state, "power": {}})
    np.testing.assert_equal(load_file(tmp_path / "c")["scheduler/array"], state["array"])
    assert all(type(loaded["scheduler"][key]) is type(value) for key, value in state.items())


def test_state_that_a_checkpoint_would_change_is_refused_in_the_first_round(radio, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def f(view, state):\n    state['a'] = {1: 2}\n    return []\n"
    )
    with pytest.raises(windflower.UserError, match=r"state\['a'\] has the key 1"):
        radio({"policy.scheduler": f"{tmp_path}/mine.py:f"})


def test_a_folder_from_a_newer_release_says_so(radio):
    run = radio({"rounds": 1})
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"format_version": 99}))
    with pytest.raises(windflower.UserError, match="newer Windflower"):
        _ = windflower.load(run.path).summary


def test_ctrl_c_says_how_to_go_on(radio, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("windflower"), "propagate", True)
    (tmp_path / "mine.py").write_text("def f(view, state): raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        radio({"policy.scheduler": f"{tmp_path}/mine.py:f"})
    assert f"windflower resume {tmp_path}/run-0" in caplog.text


def test_a_channel_file_leaves_no_made_up_positions(radio, tmp_path):
    np.save(tmp_path / "h.npy", 1e-5j * np.eye(10, 128))
    summary = radio({"network.channel_file": tmp_path / "h.npy", "rounds": 1}).summary
    assert summary["positions_m"] == summary["station_positions_m"] == []


def test_a_policys_columns_never_replace_the_runs_own(radio, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import windflower\n"
        "class Keen(windflower.Scheduler):\n"
        "    value: float | list[float] = 0.5\n"
        "    recorded = ('energy_j', 'samples', 'a, b')\n"
        "    def select(self, view, state):\n"
        "        state.update(dict.fromkeys(self.recorded, self.value))\n"
        "        return view.online\n"
    )
    changes = {"policy.scheduler": f"{tmp_path}/mine.py:Keen", "rounds": 3}
    run = radio(changes)
    assert run.rounds.energy_j.sum() == pytest.approx(run.summary["energy_j"])
    assert (run.rounds[["scheduler.energy_j", "samples", "a, b"]] == 0.5).all(axis=None)
    with pytest.raises(windflower.UserError, match="not one number"):
        radio(changes | {"policy.scheduler.value": [1, 2]})


PROJECTED = """
import torch
class Net(torch.nn.Linear):
    def __init__(self, classes):
        super().__init__(3, classes)
        self.register_buffer("basis", torch.arange(3 * 784.0).reshape(3, 784).T / 1e6)
    def forward(self, x):
        return super().forward(x.flatten(1) @ self.basis)
"""


def test_a_transposed_constant_is_saved_in_its_own_order(run, tmp_path):
    (tmp_path / "net.py").write_text(PROJECTED)
    result = run(changes={"rounds": 1, "task.model": f"{tmp_path}/net.py:Net"})
    saved = load_file(result.path / "model.safetensors")["basis"]
    np.testing.assert_allclose(saved, np.arange(3 * 784).reshape(3, 784).T / 1e6, rtol=1e-6)
