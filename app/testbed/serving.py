"""Run a testbed's server side, and keep the SuperLink's keys equal to the testbed's."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import httpx

from windflower.client.contract import KeyOwner
from windflower.core.errors import UserError
from windflower.runtime.internals.registry import NodeState, Registry
from windflower.runtime.superlink import BUILDS_FILE, OWN_BUILD, SuperLink, Tls
from windflower.testbed.folder import Testbed
from windflower.testbed.gateway import serve_behind_gateway


def serve(testbed: Testbed, on_ready: Callable[[], None]) -> None:
    """Blocks until a signal ends it."""
    settings = testbed.settings()
    _check_free(testbed, "port", "", settings.port)
    _check_free(testbed, "control_port", "127.0.0.1", settings.control_port)
    superlink = SuperLink(
        home=testbed.state,
        port=settings.control_port,
        tls=Tls(testbed.authority, testbed.certificate, testbed.key),
        authenticate_nodes=True,
    )

    def admit_when_up() -> None:
        while not admit_devices(testbed):
            time.sleep(0.2)
        on_ready()

    threading.Thread(target=admit_when_up, daemon=True).start()
    serve_behind_gateway(superlink, settings.port)


def admit_devices(testbed: Testbed) -> bool:
    """Register the testbed's keys and revoke all others. False if the server is not running."""
    settings = testbed.settings()
    devices = enumerate(settings.devices)
    keys = {str(KeyOwner(each.name, str(number))): each.public_key for number, each in devices}
    try:
        with closing(Registry(settings.control_port, testbed.authority)) as registry:
            registry.admit_only(keys)
    except httpx.HTTPError:
        return False
    return True


@contextmanager
def connected(testbed: Testbed) -> Iterator[Registry]:
    """The running server's Control API."""
    port = testbed.settings().control_port
    try:
        with closing(Registry(port, testbed.authority)) as registry:
            yield registry
    except BrokenPipeError:  # our own output, as into `head`
        raise
    except (httpx.HTTPError, ConnectionError) as error:
        raise UserError(
            f"this testbed's SuperLink does not answer on port {port} ({error}); "
            f"start it with `windflower testbed serve {testbed.folder}`"
        ) from None


def device_states(testbed: Testbed) -> dict[str, NodeState]:
    """By name, in the order of the devices' numbers."""
    with connected(testbed) as registry:
        states = {KeyOwner.parse(key).name: each for key, each in registry.states().items()}
    return {each.name: states.get(each.name, NodeState()) for each in testbed.settings().devices}


def running_builds(testbed: Testbed) -> dict[str, str]:
    """What the SuperLink has noted. One of an older build notes nothing."""
    file = testbed.state / BUILDS_FILE
    return dict(json.loads(file.read_bytes())) if file.exists() else {OWN_BUILD: "an older build"}


def _check_free(testbed: Testbed, key: str, host: str, port: int) -> None:
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise UserError(
            f"{testbed.file}: cannot listen on {key} {port} ({error.strerror}); "
            "if this testbed is running already, stop it first"
        ) from None
