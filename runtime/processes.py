"""Start Flower's processes so that they report to nobody and never outlive their parent."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO

from windflower.runtime import guard

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray on loopback
}
_LONGEST_PAUSE_S = 8.0


def quiet_environment() -> dict[str, str]:
    """This process's environment, with each switch in `QUIET` that the user has not set."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    return QUIET | dict(os.environ) | loopback_without_proxy() | {"PATH": path}


def loopback_without_proxy() -> dict[str, str]:
    """Flower's HTTP clients would send even loopback traffic to the site's proxy."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {"no_proxy": ",".join(filter(None, [exempt, "127.0.0.1", "localhost"]))}


def free_port() -> int:
    """A loopback port that nothing listens on just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    return port


def python_module(module: str, *arguments: str) -> list[str]:
    """A command for this interpreter, on which the working folder's files cannot shadow modules."""
    return [sys.executable, "-P", "-m", module, *arguments]


@contextmanager
def running(
    command: Sequence[str],
    env: Mapping[str, str],
    log: IO[bytes] | None = None,
    pass_fds: Sequence[int] = (),
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `command` during the block. It and its descendants end with the block, or with us."""
    with subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=pass_fds,
        start_new_session=True,
    ) as child:
        try:
            watcher = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, str(child.pid)],
                env=env,  # inheriting it fails with "Bad address" while a thread sets a variable
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
        except BaseException:
            os.killpg(child.pid, signal.SIGKILL)  # nothing else would end it
            raise
        with watcher:
            assert watcher.stdin is not None
            try:
                yield child
            finally:
                watcher.stdin.close()
                child.wait()


def supervise(commands: Mapping[str, Sequence[str]], env: Mapping[str, str]) -> None:
    """Keep the named commands running until SIGTERM or Ctrl-C. Call it from the main thread."""
    received: list[int] = []
    services = [_Service(name, command, env) for name, command in commands.items()]
    with ExitStack() as stack:
        for each in signal.SIGINT, signal.SIGTERM:
            before = signal.signal(each, lambda number, _: received.append(number))
            stack.callback(signal.signal, each, before)
        for service in services:
            stack.enter_context(service.stack)
        while not received:
            for service in services:
                service.tend()
            time.sleep(0.2)


@dataclass
class _Service:
    name: str
    command: Sequence[str]
    env: Mapping[str, str]
    stack: ExitStack = field(default_factory=ExitStack)
    process: "subprocess.Popen[bytes] | None" = None
    start_at: float = 0.0
    pause_s: float = 0.0

    def tend(self) -> None:
        now = time.monotonic()
        if self.process is None and now >= self.start_at:
            self.start_at = now
            self.process = self.stack.enter_context(running(self.command, self.env))
        elif self.process and (status := self.process.poll()) is not None:
            self.stack.close()
            settled = now - self.start_at > 2 * _LONGEST_PAUSE_S
            self.pause_s = 0.0 if settled else min(2 * self.pause_s + 0.5, _LONGEST_PAUSE_S)
            self.process, self.start_at = None, now + self.pause_s
            print(f"{self.name} ended with status {status}; restarting it", file=sys.stderr)
