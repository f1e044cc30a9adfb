"""A run compiles its kernels only once it has done enough work to gain from them."""

import numpy as np
import pytest

import windflower
from tests.app.test_resume import assert_same
from windflower.client.job import describe_job, task_on_device
from windflower.learning.task import Task
from windflower.learning.training.compiled import calls

# 500 sample passes and 50 test samples a round, after 100 for the last test: 7 rounds fit 4,000.
SMALL = {"task.samples_per_device": 50, "task.test_samples": 100, "task.evaluate_every": 2}
SMALL |= {"ideal": True, "network.devices": 10, "task.device": "cpu", "task.model": "mnist-cnn"}


def test_a_short_run_compiles_nothing_and_begins_a_longer_one(command, run, tmp_path):
    def finish(*words):
        done = command(*words, "--no-report", env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
        assert done.returncode == 0, done.stderr
        return list(tmp_path.glob("cache/windflower/kernels/*"))

    changes = [f"--set={key}={str(value).lower()}" for key, value in SMALL.items()]
    assert not finish("run", "usem-cnn", *changes, "--set=rounds=7", "--out=short")
    assert finish("resume", "short", "--rounds=8")
    whole = run("usem-cnn", SMALL | {"rounds": 8})
    assert "Until round 7, torch's kernels" in whole.summary["training_path"]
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
