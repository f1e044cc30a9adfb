"""The manual's blocks for a testbed, run as they are written, and the testbed that they leave."""

import importlib
import json
import os
import re
import select
import shutil
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from pandas.testing import assert_frame_equal

import windflower
from tests.manual import Place, blocks
from windflower.core.build import build

pytestmark = pytest.mark.slow

BOARDS = ("pi-a", "pi-b")
WHO = {"every machine": ("server", *BOARDS), "the server": ("server",)}
WHO |= {"each board": BOARDS, "a board": BOARDS[:1]}
INSTALL, SET_UP, OWN_FILES, FIT = "1.", ("2.", "3.", "4.", "5."), "6.", "Fit the compute model"
"""How the headings begin that have their own turn. The last test follows all the others."""
GATEWAY, CONTROL = "192.168.50.1:8443", "127.0.0.1:9093"

STATUSES = """
import http.client, json, ssl, sys
address, authority, *paths = sys.argv[1:]
context = ssl.create_default_context(cafile=authority)
def status(path):
    server = http.client.HTTPSConnection(address, context=context)
    try:
        server.request("POST", path, b"", {"Content-Type": "application/protobuf"})
        return server.getresponse().status
    except ConnectionRefusedError:
        return "refused"
print(json.dumps([status(path) for path in paths]))
"""
RUN = "windflower run --superlink testbed --no-report --set network.devices=2 --set ideal=true"
RUN += " --set policy.scheduler=all"
METER = """
from windflower.client.meters import PowerMeter

class Bench(PowerMeter):
    shortest_s = 0  # its power never changes

    def watts(self):
        return 0.01
"""


def under(headings):
    return [each for each in blocks(Place.TESTBED) if each.heading.startswith(headings)]


def follow(hosts, chosen):
    """Carry out each block on the hosts that its first line names. Returns what they printed."""
    assert chosen
    output = ""
    for block in chosen:
        place, _, text = block.code.removeprefix("# On ").partition("\n")
        for name in WHO[place.partition(",")[0]]:
            host, own = hosts[name], text if name == "server" else text.replace("pi-a", name)
            if block.file:
                block.save(host.home)
            elif place.endswith("leave it running"):
                start(host, own)
            else:
                output += host.type(own)
    return output


def start(host, command):
    host.start(command)
    host.wait_for("Ready" if host.name == "server" else " joins ")


def commands(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


def statuses(host, address, *paths):
    authority = "testbed/ca.crt" if host.name == "server" else f"{host.name}/ca.crt"
    return json.loads(host.run('python -c "$@"', STATUSES, address, authority, *paths))


@pytest.fixture(scope="module")
def lab(hosts):
    for host in hosts.values():
        host.clone()
    follow(hosts, under(INSTALL))
    for name in BOARDS:
        hosts[name].install("device")
    follow(hosts, under(SET_UP))
    return hosts


def test_the_guide_ends_in_the_run_that_the_local_engine_gives(lab):
    server = lab["server"]
    server.run("windflower run first-run --set task.stacked=false --out local --no-report")
    deployed, local = (windflower.load(server.home / each) for each in ("first-run", "local"))
    assert deployed.summary["delivered"] > 0
    assert_frame_equal(deployed.devices, local.devices, check_exact=True)
    np.testing.assert_equal(deployed.weights, local.weights)
    listed = server.run("windflower testbed status testbed")
    assert re.findall(r"(\d) +(\S+) +online since", listed) == [("0", "pi-a"), ("1", "pi-b")]
    assert re.search(r"completed +3/3 +\S+/first-run", listed)
    assert listed.count(build()) == 2


def test_a_trainer_ends_with_its_run(lab):
    for name in BOARDS:
        lab[name].wait_for("Answered query")
        device = psutil.Process(lab[name].process.pid)
        deadline = time.monotonic() + 60
        while any("windflower.runtime.trainer" in commands(each) for each in device.children(True)):
            assert time.monotonic() < deadline
            time.sleep(0.2)


def test_a_slow_link_is_named(lab):
    with lab["pi-b"].limited("500kbit"):
        lab["server"].run(f"{RUN} --set rounds=4 --set task.classes=none --out slow-link")
    listed = lab["server"].run("windflower testbed status testbed")
    found = re.findall(r"(\S+) is slow: its transfers .*\(([\d.]+) (.)bit/s", listed)
    assert len(found) == 1, listed
    name, rate, prefix = found[0]
    assert name == "pi-b", listed
    assert float(rate) < {"k": 1200, "M": 1.2}[prefix]  # half of its bytes go down, at full speed


def test_a_stalled_upload_costs_no_other_board_its_round(lab):
    server = lab["server"]
    shutil.copytree(Path(__file__).with_name("large-model"), server.home / "large-model")
    with lab["pi-a"].limited("500kbit"):
        output = server.run("flwr run large-model testbed --stream")
    assert "Found: " in output, output
    found = json.loads(re.search(r"^Found: (.*)", output, re.M)[1])
    assert found["partitions"] == [[0, 2], [1, 2]]
    assert found["replied"] == [1]
    assert found["arrived_s"][0] < found["waited_s"] - 2
    assert found["stored_bytes"] < 10_000
    lab["pi-a"].wait_for("Dropped train")


def test_runs_take_turns_and_can_be_followed_and_stopped(lab):
    server = lab["server"]
    server.run(f"{RUN} --set rounds=100000 --out long > long.log 2>&1 &")
    server.run("until [ -s long/rounds.csv ]; do sleep 0.2; done")
    for name, patience_s in ("unwanted", 1), ("next", 120):
        words = f"--set rounds=2 --set deployment.connect_timeout_s={patience_s} --out {name}"
        server.run(f"{RUN} {words} > {name}.log 2>&1 &")
        server.run(f"until grep 'waits for run .*/long)' {name}.log; do sleep 0.2; done")
    listed = server.run("windflower testbed status testbed")
    states = re.findall(r"(running|queued) +\d+/\d+ +\S+/(\w+)", listed)
    assert states == [("running", "long"), ("queued", "unwanted"), ("queued", "next")]

    assert "/unwanted)" in server.run("windflower testbed stop testbed unwanted")
    assert "/long)" in server.run("windflower testbed stop testbed")
    assert "round: 2/2" in server.run("windflower testbed follow testbed next")
    assert "(stopped)" in server.run("windflower testbed follow testbed long", status=1)
    assert "ended already" in server.run("windflower testbed stop testbed", status=2)
    server.run("until grep 'continue with: windflower resume' long.log; do sleep 0.2; done")
    assert windflower.load(server.home / "next").summary["delivered"] == 4
    assert not (server.home / "unwanted/rounds.csv").exists()


def test_a_sweep_of_four_runs_survives_a_hang_up(lab):
    server, study = lab["server"], lab["server"].home / "study"
    process, terminal = server.on_terminal(
        "windflower sweep usem-svm --superlink testbed --seeds 4 --out study "
        "--set network.devices=2 --set rounds=10"
    )
    while not list(study.glob("runs/*/rounds.csv")):
        assert process.poll() is None
        if select.select([terminal], [], [], 0.1)[0]:
            os.read(terminal, 4096)
    os.close(terminal)
    assert len(list(study.glob("runs/*/summary.json"))) < 3
    assert process.wait(240) == 0
    logs = [log.read_text() for log in study.glob("runs/*/flower.log")]
    assert ["round: 10/10" in log for log in logs] == [True] * 4
    assert (study / "report.html").exists()


def test_a_board_with_other_code_is_named(lab):
    board, server = lab["pi-a"], lab["server"]
    copy = board.home / "edited/windflower"
    for package in "", ".client", ".core", ".deploy", ".learning", ".radio", ".runtime", ".server":
        (source,) = importlib.import_module(f"windflower{package}").__path__
        shutil.copytree(source, copy / package[1:], dirs_exist_ok=True)
    edited = f"env PYTHONPATH={copy.parent}:$PYTHONPATH python -m windflower"
    board.run(f"{edited} doctor pi-a")
    with (copy / "learning/task.py").open("a") as file:
        file.write("# One commit later.\n")
    assert re.search("FAIL +server", board.run(f"{edited} doctor pi-a", status=1))
    board.start(f"{edited} device pi-a")
    server.run("until windflower testbed status testbed | grep 'pi-a runs .*update'; do :; done")
    board.start("windflower device pi-a")
    server.run("while windflower testbed status testbed | grep 'update it'; do :; done")


def test_a_board_reaches_nothing_but_the_fleet_api(lab):
    calls = ["list-runs", "start-run", "stop-run", "list-nodes", "register-node"]
    ways = [
        "/v1/control/{}",
        "//v1/control/{}",
        "/v1/fleet/../control/{}",
        "/v1/fleet/%2e%2e/control/{}",
        "/v1/fleet/..%2fcontrol/{}",
        "/v1/fleet/%252e%252e/control/{}",
        "/v1/fleet/..;/control/{}",
        "/v1/fleet/..\\control\\{}",
        "/v1/fleet/get-run/../../control/{}",
        "/v1/control/{}?/v1/fleet/get-run",
        "/v1/control/{}/../../fleet/get-run",
        "/v1/control/{}#/../../fleet/get-run",
        f"https://{GATEWAY}/v1/control/{{}}",
    ]
    paths = ["/", "/health", "/v1/fleet/", *(way.format(call) for way in ways for call in calls)]
    board, server = lab["pi-a"], lab["server"]
    answers = dict(zip(paths, statuses(board, GATEWAY, *paths), strict=True))
    assert answers == dict.fromkeys(paths, 403)
    assert statuses(board, "192.168.50.1:9093", "/v1/control/list-runs") == ["refused"]
    # The same request works where it should, and an unsigned one does get as far as the SuperLink.
    assert statuses(server, CONTROL, "/v1/control/list-runs") == [200]
    assert statuses(board, GATEWAY, "/v1/fleet/pull-messages") == [401]
    listening = server.run("ss --no-header --listening --tcp --numeric").splitlines()
    exposed = {line.split()[3] for line in listening if "127.0.0.1" not in line}
    assert {address.rpartition(":")[2] for address in exposed} == {"8443"}


def test_flowers_own_commands_fail_on_a_board(lab):
    board = lab["pi-a"]
    board.install_everything()
    listed = lab["server"].run("flwr ls testbed --format json")
    run_ids = re.findall(r'"run-id": "?(\d+)', listed)
    (board.home / ".flwr").mkdir(exist_ok=True)
    (board.home / ".flwr/config.toml").write_text(
        f'[superlink.lab]\naddress = "{GATEWAY}"\nroot-certificates = "{board.home}/pi-a/ca.crt"\n'
    )
    for words in ("ls lab", f"stop {run_ids[0]} lab"):
        assert "403" in board.run(f"flwr {words}", status=1)
    refused = board.run(
        "windflower run --superlink lab --set deployment.connect_timeout_s=2 --out run", status=None
    )
    assert "403" in refused
    assert lab["server"].run("flwr ls testbed --format json").count('"run-id"') == len(run_ids)


def test_boards_train_on_their_own_files_and_measure_their_energy(lab):
    generator, server = np.random.default_rng(0), lab["server"]
    files = {"server": ("test.csv", 50), "pi-a": ("readings.csv", 30), "pi-b": ("readings.csv", 44)}
    for name, (file, count) in files.items():
        rows = [
            f"{generator.normal(mean)},{generator.normal()},{label}"
            for label, mean in [("still", -2), ("moving", 2)] * (count // 2)
        ]
        (lab[name].home / file).write_text("\n".join(["ax,ay,label", *rows]))
    bundle = lab["pi-b"].home / "pi-b"
    (bundle / "meter.py").write_text(METER)
    settings = bundle / "device.toml"
    settings.write_text(settings.read_text().replace('"auto"', '"meter.py:Bench"'))

    lab["pi-a"].install("device")
    refused = lab["pi-a"].run("windflower device pi-a --data readings.csv", status=2)
    assert "pip install --group device-tables" in refused
    for name in BOARDS:
        lab[name].install("device", "device-tables")
    follow(lab, under(OWN_FILES))
    own = windflower.load(server.home / "own-run")
    assert own.devices.groupby("device").samples.max().tolist() == [30, 44]
    assert own.summary["final_accuracy"] > 0.9
    trained = own.devices[own.devices.work > 0]
    assert (trained.measured_j > 0).tolist() == (trained.device == 1).tolist()
    fitted = tomllib.loads(server.run("windflower fit-compute own-run"))["compute"]
    assert fitted["round_j"] == pytest.approx([0.5, trained.measured_j.mean()], rel=1e-5)

    server.run("cp -r own-run one-epoch")
    words = "own.toml --superlink testbed --no-report --set task.local_epochs=4 --out four-epochs"
    server.run(f"windflower run {words}")
    assert re.search(r"Device 1: \d+ measurements", follow(lab, under(FIT)))


def test_a_key_that_the_server_does_not_know_is_refused(lab):
    server, board = lab["server"], lab["pi-b"]
    assert "has taken the change" in server.run("windflower testbed rekey testbed pi-b")
    assert re.search("FAIL +key", board.run("windflower doctor pi-b", status=1))
    board.wait_for("Failed to activate")  # The running device is thrown out, and tries again.
    assert re.search("pi-b +never seen", server.run("windflower testbed status testbed"))

    server.run("scp -r testbed/bundles/pi-b pi-b:")
    board.start("windflower device pi-b")
    server.run("until windflower testbed status testbed | grep 'pi-b *online'; do sleep 1; done")


def test_the_rest_of_the_manual_sets_up_meters_and_a_testbed_that_boots(lab):
    sensors = {
        "hwmon/hwmon0/name": "ina219",
        "hwmon/hwmon0/power1_input": "20000000",
        "hwmon/hwmon0/shunt_resistor": "10000",
        "power_supply/BAT0/power_now": "7000000",
    }
    for name, value in sensors.items():
        (lab["pi-a"].sensors / name).parent.mkdir(parents=True, exist_ok=True)
        (lab["pi-a"].sensors / name).write_text(value)
    done = under((INSTALL, *SET_UP, OWN_FILES, FIT))
    output = follow(lab, [each for each in blocks(Place.TESTBED) if each not in done])
    assert re.findall(r"reads (\S+) W", output) == ["2", "7"]
    lab["pi-a"].wait_for("measured by ina")

    for host in reversed(lab.values()):
        host.stop()
    for host in lab.values():  # as systemd would, at boot
        (unit,) = (host.home / ".config/systemd/user/default.target.wants").iterdir()
        start(host, re.search("ExecStart=(.*)", unit.read_text())[1].replace("%h", "~"))
    assert "admitted; this is pi-b" in lab["pi-b"].run("windflower doctor pi-b")
