import ast
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from windflower.runtime.processes import QUIET, quiet_environment, running

CHECKOUT = Path(__file__).parents[2]


def test_reporting_is_off_unless_the_user_turns_it_on(monkeypatch):
    for key in QUIET:
        monkeypatch.delenv(key, raising=False)
    probe = (
        "from flwr.supercore import telemetry; from ray._common.usage import usage_lib;"
        "from flwr.superlink.cli.flower_superlink import _runtime_dependency_install_default as i;"
        "from ray._private.services import get_node_ip_address;"
        "print(telemetry.FLWR_TELEMETRY_ENABLED, i(), usage_lib.usage_stats_enabled(),"
        " get_node_ip_address())"
    )
    seen = subprocess.check_output(
        [sys.executable, "-c", probe], env=quiet_environment(), text=True
    )
    assert seen.split() == ["0", "False", "False", "127.0.0.1"]
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    assert quiet_environment()["FLWR_TELEMETRY_ENABLED"] == "1"


def test_loopback_never_goes_to_a_proxy(monkeypatch):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", "lab.example")
    assert quiet_environment()["no_proxy"] == "lab.example,127.0.0.1,localhost"


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_supervised_command_restarts_and_never_outlives_its_parent(tmp_path, ending):
    script = "if [ -e once ]; then sleep 100 & echo $!; wait; else touch once; fi"
    program = (
        "import os; from windflower.runtime.processes import supervise;"
        f"supervise({{'It': ['sh', '-c', {script!r}]}}, os.environ)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE
    ) as parent:
        grandchild = psutil.Process(int(parent.stdout.readline()))
        while len(psutil.Process(parent.pid).children()) < 2:  # the command and its guard
            time.sleep(0.01)
        getattr(parent, ending)()
        assert parent.stdout.read() == b""  # it closes when the last descendant has ended
    assert parent.returncode == (0 if ending == "terminate" else -9)
    assert not grandchild.is_running() or grandchild.status() == "zombie"


def test_only_one_module_reaches_into_flower():
    public = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}
    reaching = {
        os.fspath(file.parent.relative_to(CHECKOUT))
        for package in ("app", "client", "runtime", "server")
        for file in (CHECKOUT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom)
        and node.module.partition(".")[0] == "flwr"
        and node.module not in public
    }
    assert reaching == {"runtime/internals"}


def test_a_command_ends_if_its_guard_cannot_start(monkeypatch):
    before = set(psutil.Process().children())
    monkeypatch.setattr(sys, "executable", "/no/python")
    with (
        pytest.raises(FileNotFoundError, match="/no/python"),
        running(["sleep", "infinity"], os.environ),
    ):
        pass
    assert set(psutil.Process().children()) <= before
