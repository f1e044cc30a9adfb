"""Hosts made of network namespaces, each with a home folder, on a switch of their own."""

import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import distributions, packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.manual import ROOT

PATIENCE_S = 240
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
STAND_INS = {
    "scp": 'exec cp "$1" "$2" "$HOME/../${3%:}"',
    "sudo": 'exec "$@"',
    "apt": 'exec apt-get --simulate "$@"',
    "systemctl": 'test "$3" = --now && exec /usr/bin/systemctl "$1" "$2" "$4"',
    "loginctl": 'test "$*" = enable-linger',
}
"""For the programs that would change this machine, or need another."""


def needed(requirements):
    """The names of these distributions, and of all that they need."""
    found, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        for extra in "", *wanted.extras:
            if (key := (canonicalize_name(wanted.name), extra)) not in found:
                found.add(key)
                for each in map(Requirement, requires(wanted.name) or []):
                    if not each.marker or each.marker.evaluate({"extra": extra}):
                        waiting.append(each)
    return {name for name, _ in found}


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Host:
    def __init__(self, name, root):
        self.name, self.home, self.namespace = name, root / name, f"windflower-{os.getpid()}-{name}"
        self.home.mkdir()
        self.process, self._log = None, root / f"{name}.log"
        self._site = root / f"{name}-site"
        self._site.mkdir()
        self.folder = self.home  # of the terminal that `type` uses
        self.sensors = root / f"{name}-sensors"  # the host's /sys/class
        self.sensors.mkdir()
        path = [root / "bin", Path(sys.executable).parent, *os.get_exec_path()]
        self._options = {
            "cwd": self.home,
            "env": {
                "HOME": str(self.home),
                "PATH": os.pathsep.join(map(str, path)),
                "PYTHONPATH": os.pathsep.join([str(self._site), os.environ.get("PYTHONPATH", "")]),
                "OMP_NUM_THREADS": "1",
                "FLWR_TELEMETRY_ENABLED": "0",
                "FLWR_DISABLE_UPDATE_CHECK": "1",
                "SYSTEMD_OFFLINE": "1",
            },
            "stderr": subprocess.STDOUT,
            "text": True,
        }

    def clone(self):
        """Put the repository in ~/windflower. pip downloads nothing: it finds our packages."""
        names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
        for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
            (self.home / "windflower" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.home / "windflower" / name)
        packages = dict.fromkeys(str(each.locate_file("")) for each in distributions())
        self._options["env"] |= {
            "PYTHONPATH": os.pathsep.join([str(self._site), *packages]),
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # which pip reads as: do not isolate
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        return self.home / "windflower"

    def type(self, script):
        """Run commands in a terminal, which keeps its folder and variables for the next ones."""
        state = self._log.with_suffix(".state")
        output = self.run(f'cd "$1"\n{script}\nenv -0 > "$2"', self.folder, state)
        self._options["env"] = dict(
            each.split("=", 1) for each in state.read_text().split("\0")[:-1]
        )
        self.folder = Path(self._options["env"]["PWD"])
        return output

    def install(self, *groups):
        """From now on, only these of pyproject.toml's dependency groups can be imported."""
        wanted = [each for group in groups for each in PYPROJECT["dependency-groups"][group]]
        assert set(wanted) - {"flwr==1.42.0"} <= set(PYPROJECT["project"]["dependencies"])
        present = needed(wanted) | {"windflower"}
        modules = [
            module
            for module, owners in packages_distributions().items()
            if present.isdisjoint(map(canonicalize_name, owners))
        ]
        assert {"ray", "matplotlib", "pandas", "scipy"} <= set(modules)
        (self._site / "sitecustomize.py").write_text(
            f"import sys\nfor name in {modules!r}: sys.modules.setdefault(name, None)\n"
        )

    def install_everything(self):
        (self._site / "sitecustomize.py").unlink()

    @contextmanager
    def limited(self, rate):
        """Hold what this host sends to a rate."""
        self.run(f"tc qdisc add dev lan root tbf rate {rate} burst 4kb latency 400ms")
        try:
            yield
        finally:
            self.run("tc qdisc delete dev lan root")

    def run(self, script, *arguments, status=0):
        """Run shell commands to their end, and return all that they printed."""
        done = subprocess.run(
            self._shell(script, *arguments),
            stdout=subprocess.PIPE,
            timeout=PATIENCE_S,
            **self._options,
        )
        assert status in (None, done.returncode), f"{self.name}: {script}\n{done.stdout}"
        return done.stdout

    def start(self, command):
        """Run a command in this host's one long-lived terminal, in place of the last."""
        self.stop()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self._shell(f"exec {command}"), stdout=log, **self._options
            )

    def on_terminal(self, command):
        """Start a command as a login would. Closing the returned descriptor hangs up on it."""
        terminal, line = pty.openpty()
        options = self._options | {"stdin": line, "stdout": line}
        process = subprocess.Popen(self._shell(f"exec setsid --ctty {command}"), **options)
        os.close(line)
        return process, terminal

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE_S
        while text not in self._log.read_text():
            assert self.process.poll() is None, self._log.read_text()
            assert time.monotonic() < deadline, self._log.read_text()
            time.sleep(0.2)

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(60)

    def switch_off(self):
        """Also ends what a command left behind, such as Flower's own SuperLink."""
        self.stop()
        for pid in subprocess.check_output(["ip", "netns", "pids", self.namespace]).split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def _shell(self, script, *arguments):
        # `ip netns exec` gives each command mounts of its own.
        script = f"mount --bind {shlex.quote(str(self.sensors))} /sys/class\n{script}"
        return ["ip", "netns", "exec", self.namespace, "bash", "-ec", script, "bash", *arguments]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The server at 192.168.50.1, and the boards pi-a and pi-b. They reach nothing else."""
    if os.geteuid() or not (shutil.which("ip") and shutil.which("nginx")):
        pytest.skip("needs root, iproute2 and nginx")
    root = tmp_path_factory.mktemp("hosts")
    (root / "bin").mkdir()
    for name, line in STAND_INS.items():
        (root / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (root / "bin" / name).chmod(0o755)
    hosts = {name: Host(name, root) for name in ("server", "pi-a", "pi-b")}
    server = hosts["server"].namespace
    with ExitStack() as cleanup:
        for number, host in enumerate(hosts.values(), 1):
            ip(f"netns add {host.namespace}")
            cleanup.callback(ip, f"netns delete {host.namespace}")
            cleanup.callback(host.switch_off)
            if number == 1:
                ip(f"-n {server} link add lan type bridge")
            else:
                ip(f"-n {server} link add {host.name} type veth peer lan netns {host.namespace}")
                ip(f"-n {server} link set {host.name} master lan up")
            ip(f"-n {host.namespace} address add 192.168.50.{number}/24 dev lan")
            for link in ("lo", "lan"):
                ip(f"-n {host.namespace} link set {link} up")
        yield hosts
