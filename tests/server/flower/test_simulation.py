"""Against Flower's real simulation runtime."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import windflower
from windflower.runtime.processes import QUIET, python_module

CHECKOUT = Path(__file__).parents[3]
SHORT = {"network.devices": 4, "rounds": 8, "task.stacked": False}


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != "zombie"]


def test_both_engines_agree(run, assert_same):
    local = run("usem-svm", SHORT)
    assert {"delivered", "drained"} <= set(local.devices.status)
    assert_same(run("usem-svm", SHORT, engine="flower"), local)


@pytest.mark.slow
def test_stock_flwr_run_agrees_on_the_default_radio(run, flwr_run, assert_same, tmp_path):
    (scenario := tmp_path / "default-radio.toml").write_text('[task]\nmodel = "softmax"\n')
    local = run(scenario, SHORT)
    assert min(local.summary[key] for key in ("receive_j", "idle_j", "delivered")) > 0

    changes = "network.devices=4 rounds=8 task.stacked=false"
    # Flower's default is two simulated nodes, and they play all four devices.
    config = f"scenario='{scenario}' set='{changes}' out='{tmp_path}/stock'"
    output = flwr_run(CHECKOUT, "-c", config)
    assert (tmp_path / "stock" / "summary.json").exists(), output
    assert_same(windflower.load(tmp_path / "stock"), local)


@pytest.mark.slow
def test_pagnn_agrees_across_engines(run, assert_same):
    changes = {"rounds": 3, "task.stacked": False}
    assert_same(run("pagnn-mnist", changes, engine="flower"), run("pagnn-mnist", changes))


@pytest.mark.slow
def test_plugins_agree_across_engines(run, assert_same, plugins):
    assert_same(run("usem-svm", plugins, engine="flower"), run("usem-svm", plugins))


@pytest.mark.slow
def test_the_servers_error_reaches_the_user(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def late(view, state):\n    return [1 // (3 - view.round)]\n"
    )
    changes = "--set", "policy.scheduler=mine.py:late", "--set", "task.model=none"
    done = command("run", *changes, "--engine", "flower", "--out", "run")
    assert done.returncode == 2
    assert "mine.py, line 2" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Starting Flower SuperLink" in (tmp_path / "run" / "flower.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_keeps_to_itself_and_leaves_nothing(tmp_path, wait, ending):
    words = "run", "--engine", "flower", "--set", "rounds=100000", "--set", "network.devices=1"
    env = {key: value for key, value in os.environ.items() if key not in ("PATH", "FLWR_HOME")}
    env |= {"PATH": os.defpath, "HOME": str(tmp_path / "home")}
    with subprocess.Popen(
        python_module("windflower", *words, "--out", "run"),
        cwd=tmp_path,
        env=env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as launcher:
        try:
            wait((tmp_path / "run" / "checkpoint.safetensors").exists, "a checkpoint")
            started = psutil.Process(launcher.pid).children(recursive=True)
            commands = [" ".join(each.cmdline()) for each in started]
            environment = started[["flwr-simulation" in c for c in commands].index(True)].environ()
            addresses = set()
            for each in started:
                with suppress(psutil.AccessDenied):  # the SuperExec hides itself
                    for connection in each.net_connections():
                        addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
        finally:
            launcher.send_signal(ending)
    assert launcher.returncode == 128 + ending
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert QUIET.items() <= environment.items()
    assert any("raylet" in each for each in commands)
    assert not any("dashboard/dashboard.py" in each for each in commands)
    wait(lambda: not alive(started), "Flower and Ray to end", 10)
    assert not Path(environment["FLWR_HOME"]).exists()
    assert not (tmp_path / "home" / ".flwr").exists()
