"""docker-compose.yml on a real engine.

Run `docker compose build` and set WINDFLOWER_TEST_COMPOSE=1 first, or use .ci/compose.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import windflower
from tests.manual import ROOT, Place, blocks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("WINDFLOWER_TEST_COMPOSE" not in os.environ, reason="run .ci/compose"),
]
FIXED = {"COMPOSE_PROJECT_NAME": "windflower-test", "COMPOSE_ANSI": "never", "WINDFLOWER_DATA": ""}
OWNER = 4321 if os.geteuid() == 0 else os.geteuid()
EXAMPLES = ROOT / "examples"
UP = "up", "--no-build", "--exit-code-from", "job"

PROBE = """
import http.client
for port in (8080, 8000):
    server = http.client.HTTPConnection("server", port, timeout=20)
    try:
        server.request("POST", "/v1/control/list-runs")
        print(server.getresponse().status)
    except ConnectionRefusedError:
        print("refused")
"""


@pytest.fixture
def compose(tmp_path):
    project = tmp_path / "my project"
    project.mkdir()
    os.chown(project, OWNER, -1)

    def compose(*words, program=("docker", "compose"), status=0, **variables):
        done = subprocess.run(
            [*program, *words],
            cwd=ROOT,
            env=os.environ | FIXED | {"PROJECT": str(project)} | variables,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    compose.project = project
    yield compose
    compose("down", "--volumes", "--timeout", "1")


def test_the_manuals_command_runs_the_demonstration(compose, run):
    for block in blocks(Place.DOCKER):
        compose(block.code, program=("bash", "-ec"))
    (folder,) = (compose.project / "runs").iterdir()
    local = run("usem-svm", {"rounds": 20, "network.devices": 4, "task.stacked": False})
    assert_frame_equal(windflower.load(folder).devices, local.devices)


@pytest.mark.parametrize(
    ("scenario", "changes"),
    [
        (
            "pagnn-mnist",
            {
                "rounds": 2,
                "network.devices": 4,
                "policy.per_round": 3,
                "policy.power.shipped": "pagnn-mnist",  # Else it trains weights for 4 devices.
                "task.samples_per_round": 96,
            },
        ),
        ("default-radio.toml", {"rounds": 4, "network.devices": 3}),
        ("frugal-harvest", {"rounds": 6, "energy.initial_j": 10, "network.devices": 3}),
        (
            "frugal-interference",
            {
                "rounds": 3,
                "network.devices": 3,
                "policy.per_round": 2,
                "task.dataset": "mnist-5k",
                "task.model": "small-cnn",
            },
        ),
    ],
)
def test_containers_match_the_local_engine(compose, tmp_path, scenario, changes):
    changes = changes | {"task.stacked": False}
    for folder in compose.project, tmp_path:
        (folder / "default-radio.toml").write_text('[task]\nmodel = "softmax"\n')
    os.chown(compose.project / "default-radio.toml", OWNER, -1)
    pairs = [f"{key}={json.dumps(value)}" for key, value in changes.items() if "network" not in key]
    variables = {"DEVICES": str(changes["network.devices"]), "SET": " ".join(pairs)}
    compose(*UP, SCENARIO=scenario, **variables)

    (folder,) = (compose.project / "runs").iterdir()
    assert {each.stat().st_uid for each in compose.project.rglob("*")} == {OWNER}
    assert "Real time and bytes" in (folder / "report.html").read_text()
    assert (pd.read_csv(folder / "boards.csv").train_s > 0).all()
    # As bare an environment as the containers': OPENBLAS_CORETYPE and its like change last digits.
    words = [sys.executable, "-m", "windflower", "run", scenario, "--out=local", "--no-report"]
    words += [f"--set={key}={json.dumps(value)}" for key, value in changes.items()]
    bare = {"HOME": str(tmp_path), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    subprocess.run(words, cwd=tmp_path, env=bare, check=True)
    deployed, local = windflower.load(folder), windflower.load(tmp_path / "local")
    assert local.summary["delivered"] > changes["rounds"]
    assert_frame_equal(deployed.devices, local.devices, check_exact=True)
    assert_frame_equal(
        *(each.rounds.drop(columns="wall_s") for each in (deployed, local)), check_exact=True
    )
    np.testing.assert_equal(deployed.weights, local.weights)


def test_devices_are_confined_and_a_mistake_sets_the_status(compose):
    compose("up", "--no-build", "--detach", "server", "device", DEVICES="1")
    assert compose("exec", "-T", "device", "python3", "-c", PROBE).split() == ["403", "refused"]
    assert compose("exec", "-T", "device", "id", "-u").strip() == "1000"
    for line in compose("ps", "--format", "json").splitlines():
        assert not any(each["PublishedPort"] for each in json.loads(line)["Publishers"] or ())
    output = compose(*UP, status=2, DEVICES="1", SET="sed=1")
    assert "did you mean 'seed'" in output


@pytest.mark.parametrize(
    ("app", "metrics"),
    [
        ("flower-pytorch", ["train_loss, in training", "eval_acc, on the devices"]),
        ("flower-sklearn", ["train_logloss, in training", "test_logloss, on the devices"]),
    ],
)
def test_an_own_app_runs_and_sets_the_status(compose, app, metrics):
    shutil.copytree(EXAMPLES / app, compose.project / app)
    variables = {"APP": app, "DEVICES": "2", "CONFIG": "devices=2 num-server-rounds=3 out='a run'"}
    assert "a run/report.html" in compose(*UP, **variables)
    run = windflower.load(compose.project / "a run")
    assert run.summary["final_accuracy"] > 0.75
    assert set(pd.read_csv(run.path / "boards.csv").device) == {0, 1}
    page = (run.path / "report.html").read_text()
    assert [each for each in metrics if each in page] == metrics
    if app == "flower-sklearn":
        assert "already holds a run" in compose(*UP, status=1, **variables)


def test_devices_have_their_own_data_and_a_stopped_run_says_how_to_go_on(compose):
    generator = np.random.default_rng(0)
    for name, count in ("test", 50), ("device-0", 30), ("device-1", 44):
        labels = np.arange(count) % 2
        inputs = generator.normal(4 * labels[:, None] - 2, size=(count, 2)).astype(np.float32)
        np.savez(compose.project / f"{name}.npz", x=inputs, y=labels)
    (compose.project / "once.py").write_text(
        "from pathlib import Path\n"
        "def choose(view, state):\n"
        "    assert view.round < 3 or Path('mended').exists()\n"
        "    return [0, 1]\n"
    )
    (compose.project / "own.toml").write_text(
        'rounds = 4\npolicy.scheduler = "once.py:choose"\n[task]\nsplit = "local"\n'
        'test_dataset = "test.npz"\nclasses = [0, 1]\npixels = "raw"\nlearning_rate = 0.5\n'
    )
    output = compose(*UP, status=2, SCENARIO="own.toml", DEVICES="2", DEVICE_DATA="device-%d.npz")
    hint = output.partition("To continue this run: ")[2].partition(" docker compose up")[0]
    (compose.project / "mended").touch()
    compose(*UP, **dict(word.split("=") for word in shlex.split(hint)))
    (folder,) = (compose.project / "runs").iterdir()
    run = windflower.load(folder)
    assert run.devices.samples.tolist() == [30, 44] * 4
    assert run.summary["final_accuracy"] > 0.9
