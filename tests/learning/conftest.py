import numpy as np
import pytest

from windflower.learning.settings import TaskSettings
from windflower.learning.task import Task


@pytest.fixture(autouse=True)
def compiled_from_the_start(as_in_a_long_run):
    """These tasks are so small that they would never reach the compiled kernels."""


@pytest.fixture
def make():
    def make(devices=4, seed=0, threads=1, **keys):
        return Task(TaskSettings.check(keys | {"device": "cpu"}, "task"), devices, seed, threads)

    return make


@pytest.fixture
def train():
    """One round; returns every chosen device's weights and loss."""

    def train(task, round=1, weights=None, devices=None, work=None, **hook):
        devices = np.arange(len(task.samples)) if devices is None else np.array(devices)
        work = task.settings.work(task.samples)[devices] if work is None else np.array(work)
        weights = task.initial_weights() if weights is None else weights
        chunks = list(task.train(round, weights, devices, work, **hook))
        parts = [(each.devices, each.weights, each.loss) for each in chunks]
        chosen, trained, loss = map(np.concatenate, zip(*parts, strict=True))
        assert chosen.tolist() == devices.tolist()
        return trained, loss

    return train
