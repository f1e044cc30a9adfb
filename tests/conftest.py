import itertools
import os
import subprocess
import sys

import pytest
from hypothesis import settings

import windflower

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def run(tmp_path):
    """Run a scenario in a fresh folder, with dotted keys changed, and no report."""
    numbers = itertools.count()

    def run(scenario="usem-svm", changes=None, **options):
        out = tmp_path / f"run-{next(numbers)}"
        return windflower.run(scenario, set=changes, **{"out": out, "report": False} | options)

    return run


@pytest.fixture
def as_in_a_long_run(monkeypatch):
    """Tasks use their compiled kernels from the first round."""
    monkeypatch.setattr("windflower.learning.task.Task._start_uncompiled", lambda _: None)


@pytest.fixture
def radio(run):
    """As `run`, with the radio alone."""
    return lambda changes=None, scenario="usem-svm": run(
        scenario, {"task.model": "none"} | (changes or {})
    )


@pytest.fixture
def command(tmp_path):
    """Run the real command line in an empty folder."""

    def command(*words, env=None):
        return subprocess.run(
            [sys.executable, "-P", "-m", "windflower", *map(str, words)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )

    return command


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A Flower connection called lab, with nothing behind it."""
    (tmp_path / "config.toml").write_text(
        '[superlink.lab]\naddress = "127.0.0.1:9"\ninsecure = true\n'
    )
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
