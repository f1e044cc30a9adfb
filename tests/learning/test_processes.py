"""Worker processes give the bits that this process gives, and end with their run."""

import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from windflower.core.errors import UserError
from windflower.learning import task as tasks
from windflower.learning.training import processes

MODEL = """
import os, pathlib, random
from torch import nn

SCALE = 1.0

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.TransformerEncoderLayer(28, 2, 16, batch_first=True)
        self.norm, self.out = nn.BatchNorm1d(28), nn.Linear(28, 10)

    def forward(self, x):
        print("step in", os.getpid())
        if pathlib.Path(__file__).with_name("broken").exists():
            raise ValueError("out of order")
        x = x * random.random() if len(x) == 5 else x  # in no trial step
        return self.out(self.norm(self.attend(SCALE * x[:, 0]).mean(1)))
"""
KEYS = {"dataset": "mnist-5k", "samples_per_device": 24, "batch_size": 8, "test_samples": 10}


@pytest.fixture
def eager(tmp_path, monkeypatch, make):
    """Makes tasks that start a worker with their first job."""
    (tmp_path / "attentive.py").write_text(MODEL)
    monkeypatch.setattr(processes, "START_S", 0)
    monkeypatch.setattr(tasks, "usable_cores", lambda: 2)
    keys = KEYS | {"model": f"{tmp_path / 'attentive.py'}:Net", "augment": ["crop"]}
    return lambda threads=None, **more: make(threads=threads, **keys | more)


def workers_of(pid=None):
    return [
        each
        for each in psutil.Process(pid).children()
        if each.status() != psutil.STATUS_ZOMBIE and "serve()" in " ".join(each.cmdline())
    ]


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def ready_worker(task, train):
    train(task)
    until(task._processes._idle.qsize)
    [worker] = workers_of()
    return worker


def test_a_worker_gives_the_same_bits_and_output_and_ends_with_the_task(eager, train, capsys):
    task, alone = eager(momentum=0.5), eager(1, momentum=0.5)
    worker = ready_worker(task, train)
    offsets = np.random.default_rng(0).normal(size=(4, len(task.initial_weights()))) / 100
    capsys.readouterr()
    for round in 1, 2, 3:
        keys = {"round": round, "work": [24, 9, 50, 17], "mu": 0.1, "offsets": offsets}
        for got, wanted in zip(train(task, **keys), train(alone, **keys), strict=True):
            np.testing.assert_array_equal(got, wanted)
    printed = capsys.readouterr().out.splitlines()
    assert f"step in {worker.pid}" in printed
    assert len(printed) == 2 * 3 * (3 + 2 + 7 + 3)
    task.close()
    assert not worker.is_running()
    np.testing.assert_array_equal(train(task)[0], train(alone)[0])
    assert not workers_of()


@pytest.mark.slow
def test_a_worker_seeds_the_draws_that_no_trial_reaches(eager, train, capsys):
    task, alone = eager(), eager(1)
    worker = ready_worker(task, train)
    train(task)
    capsys.readouterr()
    for round in 1, 2:
        keys = {"round": round, "work": [21] * 4}
        np.testing.assert_array_equal(train(task, **keys)[0], train(alone, **keys)[0])
    assert f"step in {worker.pid}" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["killed", "other module"])
def test_a_worker_that_fails_changes_nothing(eager, train, mishap):
    task, alone = eager(), eager(1)
    worker = ready_worker(task, train)
    if mishap == "killed":
        train(task)
        worker.kill()
    else:
        sys.modules[type(task.module(task.initial_weights())).__module__].SCALE = 2.0
    for _ in range(2):
        np.testing.assert_array_equal(train(task)[0], train(alone)[0])
    assert not workers_of()


@pytest.mark.slow
def test_an_error_in_a_worker_names_the_users_line(eager, train, tmp_path):
    task = eager()
    ready_worker(task, train)
    train(task)
    (tmp_path / "broken").touch()
    with pytest.raises(UserError, match=r"attentive.py, line 16, in forward.*\nValueError: out of"):
        train(task)


def test_no_worker_starts_unless_it_may_and_would_pay(eager, train, monkeypatch):
    def starts_one(task):
        train(task)
        return bool(workers_of())

    assert not starts_one(eager(2))
    assert not starts_one(eager(model="mlp"))
    with monkeypatch.context() as patch:
        patch.setattr(processes, "free_bytes", lambda: 10**8)
        assert not starts_one(eager())
    with monkeypatch.context() as patch:
        patch.setattr(processes, "START_S", 1000)
        assert not starts_one(eager())
    assert starts_one(eager())


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_script_with_no_guard_leaves_no_worker(tmp_path, ending):
    (tmp_path / "attentive.py").write_text(MODEL)
    keys = {f"task.{key}": value for key, value in KEYS.items()}
    keys |= {"task.model": "attentive.py:Net", "rounds": 100_000, "policy.power": "optimal"}
    keys |= {"link.model_bits": 1e4}
    (tmp_path / "script.py").write_text(
        "import windflower, windflower.learning.task as task\n"
        "task.usable_cores = lambda: 2\n"
        f"windflower.run('pagnn-mnist', set={keys}, out='run', report=False)"
    )
    log = tmp_path / "log"
    with (
        log.open("w") as out,
        subprocess.Popen([sys.executable, "-u", "script.py"], cwd=tmp_path, stdout=out) as script,
    ):
        try:
            [worker] = until(lambda: workers_of(script.pid))
            until(lambda: f"step in {worker.pid}" in log.read_text())
            script.send_signal(ending)
            script.wait(60)
        finally:
            script.kill()
    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_workers_end_with_the_run(eager, run):
    keys = KEYS | {"model": eager().settings.model}
    changes = {f"task.{key}": value for key, value in keys.items()}
    changes |= {"rounds": 2, "policy.power": "optimal", "link.model_bits": 1e4}
    seen = []
    run("pagnn-mnist", changes, on_round=lambda _: seen.extend(workers_of()))
    assert seen
    assert not workers_of()
