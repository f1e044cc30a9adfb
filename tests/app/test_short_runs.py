"""A run compiles its kernels only once it has done enough work to gain from them."""

import numpy as np
import pytest

import windflower
from tests.app.test_resume import assert_same
from windflower.client.job import describe_job, task_on_device
from windflower.learning.task import Task
from windflower.learning.training.compiled import calls

# 500 sample passes a round: 8 rounds fit 4,000.
SMALL = {"task.samples_per_device": 50, "task.test_samples": 100, "task.evaluate_every": 2}
SMALL |= {"ideal": True, "network.devices": 10, "task.device": "cpu", "task.model": "mnist-cnn"}


def test_a_short_run_compiles_nothing_and_begins_a_longer_one(command, run, tmp_path):
    def finish(*words):
        done = command(*words, "--no-report", env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
        assert done.returncode == 0, done.stderr
        return list(tmp_path.glob("cache/windflower/kernels/*"))

    changes = [f"--set={key}={str(value).lower()}" for key, value in SMALL.items()]
    assert not finish("run", "usem-cnn", *changes, "--set=rounds=8", "--out=short")
    assert finish("resume", "short", "--rounds=9")
    whole = run("usem-cnn", SMALL | {"rounds": 9})
    assert "torch's kernels until round 8" in whole.summary["training_path"]
    assert_same(windflower.load(tmp_path / "short"), whole)


@pytest.mark.parametrize("deployed", [True, False])
def test_a_device_trains_the_same_way_in_every_round(monkeypatch, deployed):
    settings = windflower.load_scenario("usem-cnn", SMALL | {"task.stacked": deployed}).task
    job = describe_job(settings, 10, 0)
    task = task_on_device(job, 0, None) if deployed else Task(settings, 10, 0)
    steps, arguments = [], calls.step_arguments
    monkeypatch.setattr(calls, "step_arguments", lambda step: steps.append(step) or arguments(step))
    list(task.train(1, task.initial_weights(), np.array([0]), np.array([50])))
    assert steps


def test_how_much_is_tested_does_not_change_the_training(run):
    rarely = run("usem-cnn", SMALL | {"rounds": 9})
    often = run(
        "usem-cnn", SMALL | {"rounds": 9, "task.evaluate_every": 1, "task.test_samples": 190}
    )
    np.testing.assert_equal(dict(often.weights), dict(rarely.weights))


@pytest.mark.slow
def test_a_short_run_compiles_nothing_where_only_tests_have_kernels(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def net(classes):\n"
        "    early = nn.Conv2d(1, 4, 5), nn.ReLU(), nn.Dropout(0.2), nn.MaxPool2d(2)\n"
        "    return nn.Sequential(*early, nn.Flatten(), nn.Linear(576, classes))\n"
    )
    words = "run", "usem-cnn", "--set=task.model=mine.py:net", "--set=task.device=cpu"
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    for rounds, compiles in (2, False), (50, True):
        done = command(*words, f"--set=rounds={rounds}", "--no-report", env=cache)
        assert done.returncode == 0, done.stderr
        assert any(tmp_path.glob("windflower/kernels/*")) == compiles
