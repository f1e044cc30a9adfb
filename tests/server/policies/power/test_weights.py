"""Where weights come from, and what bad ones do."""

import json
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from typer.testing import CliRunner

import windflower
from windflower.cli import app
from windflower.power import train_power  # imported before `trainings` shortens the default
from windflower.server.policies.power.draws import bare_setup
from windflower.server.policies.power.learned import files, store
from windflower.server.policies.power.learned.networks import NETWORKS
from windflower.server.policies.power.learned.policy import Pagnn
from windflower.server.policies.registry import prepare_policies
from windflower.server.round.federation import Federation

GOOD = store.shipped_for("pagnn", "pagnn-cifar")
SHORT = {"task.model": "none", "rounds": 3}


@pytest.fixture(autouse=True)
def trainings(tmp_path, monkeypatch):
    """An empty cache, short trainings, and a list of the ones that ran."""
    ran, train = [], store.train_weights
    monkeypatch.setenv("WINDFLOWER_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(store, "STEPS", 24)
    monkeypatch.setattr(store, "train_weights", lambda *args: ran.append(args) or train(*args))
    return ran


def weights_for(changes, preset="pagnn-cifar"):
    prepared = prepare_policies(windflower.load_scenario(preset, changes))
    return Path(prepared.policy.power.options["weights"])


@pytest.mark.parametrize(
    ("preset", "method"),
    [("pagnn-cifar", method) for method in NETWORKS]
    + [("pagnn-mnist", method) for method in NETWORKS if method != "pagnn-printed"],
)
def test_the_presets_have_shipped_weights(preset, method):
    same_radio = {"network.devices": 40, "seed": 5, "link.late": "cut", "task.model": "none"}
    for changes in {}, same_radio:
        found = weights_for(changes | {"policy.power": method}, preset)
        assert found == store.shipped_for(method, preset)


def test_limits_count_through_the_sinr_that_they_need():
    assert (
        weights_for(
            {"link.model_bits": 2 * 8_596_800, "link.deadline_s": 6, "energy.round_limit_j": 2}
        )
        == GOOD
    )
    small = {
        "policy.power": "pagnn-strict",
        "compression.bits": 8,
    }  # the PER limit binds, as on MNIST
    assert weights_for(small) == store.shipped_for("pagnn-strict", "pagnn-mnist")


@pytest.mark.parametrize(
    "changes",
    [
        {"network.interference_factor": 8},
        {"link.per_max": 0.05, "policy.power": "pagnn-strict"},
        {"link.power_max_w": 0.2, "policy.power": "pdgnet"},
        {"compression.bits": 8},
        {"link.circuit_power_w": 0.1, "link.margin_db": 1},
        {"network.base_stations": 2, "network.shadowing_db": 6, "network.pilot_power_w": 0.1},
        {"network.base_stations": 4, "policy.association": "random"},
        {"network.receiver": "zf-scheduled"},
        {"network.receiver": "zf", "network.devices": 8},
        {"network.positions_m": [[10.0 * each, 50.0] for each in range(16)]},
    ],
)
def test_other_settings_are_trained_once_and_cached(changes, trainings, radio, caplog, tmp_path):
    first = radio(SHORT | changes, "pagnn-cifar")
    assert "training them" in caplog.text and "other settings" not in caplog.text
    cached = weights_for(changes | {"seed": 1})
    assert len(trainings) == 1 and cached.is_relative_to(tmp_path / "data")
    assert (first.path / "inputs" / cached.name).read_bytes() == cached.read_bytes()


def test_a_channel_file_counts_by_its_content(tmp_path, trainings):
    def weights(name, seed):
        draws = np.random.default_rng(seed).normal(0, 1e-6, (3, 16, 20)).view(complex)
        np.save(tmp_path / name, draws)
        return weights_for(SHORT | {"network.channel_file": tmp_path / name})

    assert weights("a.npy", 0) == weights("b.npy", 0) != weights("a.npy", 1)


def test_results_on_the_training_file_are_never_called_held_out(tmp_path, radio, caplog):
    for seed in range(2):
        draws = np.random.default_rng(seed).normal(0, 1e-6, (3, 2, 20)).view(complex)
        np.save(tmp_path / f"{seed}.npy", draws)
    seen = SHORT | {"network.devices": 2, "policy.per_round": 2}
    seen["network.channel_file"] = tmp_path / "0.npy"
    words = ["train-power", "pagnn-cifar", "--steps", "3", "--out", str(tmp_path / "w")]
    done = CliRunner().invoke(app, words + [f"--set={key}={value}" for key, value in seen.items()])
    assert "(not held out)" in done.stdout and "held-out" not in done.stdout
    assert "are not held out" in caplog.text  # which is what users of the Python API get

    seen |= {"policy.power.weights": tmp_path / "w", "rounds": 2}
    unseen = seen | {"network.channel_file": tmp_path / "1.npy"}
    assert "not held out" in str(radio(seen, "pagnn-cifar").summary["notes"])
    assert "not held out" not in str(radio(unseen, "pagnn-cifar").summary["notes"])


def test_a_limit_per_station_needs_weights_that_know_other_stations():
    def any_station(association):
        changes = {"network.base_stations": 2, "policy.association": association}
        setup = bare_setup(windflower.load_scenario("pagnn-cifar", changes))
        return Pagnn().problem(setup).any_station

    assert not any_station("strongest")
    assert any_station({"name": "strongest", "per_station": 8})


def test_weights_are_chosen_for_the_upload_that_the_run_will_make(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def net(classes):\n"
        "    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(784), nn.Linear(784, classes))\n"
    )
    changes = {"task.model": f"{tmp_path}/mine.py:net", "compression.bits": 8}
    scenario = windflower.load_scenario("usem-svm", changes)
    assert bare_setup(scenario).link.bits == Federation(scenario).setup.link.bits


def test_a_score_says_when_named_weights_do_not_fit(caplog):
    changes = {"policy.power.shipped": "pagnn-cifar", "network.antennas": 12}
    windflower.score_power("pagnn-cifar", set=changes, draws=1)
    assert "network.antennas was 10 and is 12" in caplog.text


def test_two_at_once_train_once_and_a_damaged_cache_heals(trainings):
    changes, found = {"network.antennas": 12}, []
    both = [threading.Thread(target=lambda: found.append(weights_for(changes))) for _ in range(2)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, both))
    assert len(trainings) == 1 and found[0] == found[1]
    whole = found[0].read_bytes()
    found[0].write_bytes(whole[:100])
    assert weights_for(changes).read_bytes() == whole


@pytest.mark.parametrize("option", [{"weights": str(GOOD)}, {"shipped": "pagnn-cifar"}])
def test_named_weights_are_used_with_the_mismatch_recorded(option, radio, trainings):
    changes = {"policy.power": {"name": "pagnn"} | option, "network.interference_factor": 2}
    result = radio(SHORT | changes, "pagnn-cifar")
    assert "network.interference_factor was 1 and is 2." in " ".join(result.summary["notes"])
    assert (result.path / "inputs" / GOOD.name).exists() and not trainings


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def altered(**changes):
    return files.to_bytes(files.read_weights(GOOD, "pagnn")._replace(**changes))


def with_header(header):
    return safetensors.numpy.save({}, {"windflower power control": json.dumps(header)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (lambda _: b"", "is damaged"),
        (lambda _: GOOD.read_bytes()[:-5], "is damaged"),
        (lambda _: GOOD.read_bytes()[:-4] + bytes(4), "not those that training wrote"),
        (lambda _: altered(weights={"out.bias": np.zeros(1, "f")}), "not those that training"),
        (lambda _: with_header([]), "is damaged"),
        (lambda _: with_header({"format_version": 2}), "newer Windflower"),
        (lambda _: safetensors.numpy.save({"w": np.zeros(3)}), "some other model"),
        (lambda _: altered(method="pdgnet"), "for 'pdgnet', not 'pagnn'"),
        (lambda folder: pickle.dumps(Trap(folder / "sprung")), "no safetensors file"),
    ],
)
def test_bad_files_are_refused_before_anything_is_written(content, message, radio, tmp_path):
    path = tmp_path / "mine.safetensors"
    if content:
        path.write_bytes(content(tmp_path))
    with pytest.raises(windflower.UserError, match=f"weights: .*mine.safetensors .*{message}"):
        radio(SHORT | {"policy.power.weights": path}, "pagnn-cifar")
    assert set(tmp_path.iterdir()) <= {path}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"link.sinr_threshold_db": 0}, "not a fixed threshold"),
        ({"network.receiver": "mmse"}, "mmse receiver"),
        ({"policy.power.shipped": "pagnn-cifra"}, "did you mean 'pagnn-cifar'"),
        ({"policy.power.shipped": "pagnn-cifar", "policy.power.weights": GOOD}, "keep one"),
        ({"network.bandwidth_hz": 180e3}, "the model does not fit"),
        ({"link.per_max": 1e-12}, "nothing to learn from"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(windflower.UserError, match=message):
        weights_for(changes)


def test_training_is_the_same_on_any_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setattr("windflower.power.score_power", lambda *_, **__: None)
    before = torch.get_num_threads()
    for threads in 1, 3:
        torch.set_num_threads(threads)
        windflower.train_power("pagnn-mnist", tmp_path / f"{threads}", steps=30)
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_a_short_training_learns(tmp_path):
    changes = {"policy.power": "pagnn-strict", "network.devices": 8}
    scores = windflower.train_power("pagnn-mnist", tmp_path / "w", set=changes, steps=500)
    strict, optimal = scores.values()
    assert strict.within_limits > 0.95
    assert strict.efficiency_bit_per_j > 0.5 * optimal.efficiency_bit_per_j


@pytest.mark.slow
def test_the_command_scores_and_never_overwrites(command, tmp_path):
    words = "train-power", "pagnn-mnist", "--out", "new/w.safetensors", "--steps", "10"
    done = command(*words, "--set", "policy.power=pdgnet")
    assert done.returncode == 0 and "Step 10/10" in done.stderr
    assert "| pdgnet " in done.stdout and "| optimal " in done.stdout
    again = command(*words)
    assert again.returncode == 2 and "--overwrite" in again.stderr
    assert files.read_weights(tmp_path / "new/w.safetensors", "pdgnet").steps == 10
    with pytest.raises(windflower.UserError, match="'optimal' has nothing to train"):
        windflower.train_power("usem-svm", tmp_path / "other")


@pytest.mark.slow
def test_a_full_training_for_another_radio_meets_its_limits(tmp_path):
    changes = {"policy.power": "pagnn-strict", "network.base_stations": 2, "link.per_max": 0.05}
    strict, optimal = train_power("pagnn-cifar", tmp_path / "w", set=changes).values()
    assert strict.within_limits >= 0.99
    assert strict.efficiency_bit_per_j >= 0.95 * optimal.efficiency_bit_per_j
