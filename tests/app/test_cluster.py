"""Sweeps on two real Ray nodes on loopback."""

import os
import socket
import subprocess
import sys

import pandas as pd
import pytest
import ray

import windflower

pytestmark = pytest.mark.slow

# On the doomed node a run announces itself, then waits to be killed with the node.
SCHEDULER = """\
import os, pathlib, time

def everyone(view, state):
    if view.round == 5 and (signal := os.environ.get("DOOMED")):
        pathlib.Path(signal).touch()
        time.sleep(120)
    return view.online
"""

CLUSTER = """\
import os, pathlib, subprocess, sys, time
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
signal = pathlib.Path("started").resolve()
os.environ["DOOMED"] = str(signal)
doomed = cluster.add_node(**node)
del os.environ["DOOMED"]
try:
    words = [*sys.argv[1:], "--ray", cluster.address]
    sweep = subprocess.Popen([sys.executable, "-m", "windflower", *words])
    while not signal.exists() and sweep.poll() is None:
        time.sleep(0.1)
    cluster.remove_node(doomed, allow_graceful=False)
    sys.exit(sweep.wait(100))
finally:
    cluster.shutdown()
"""


def test_a_sweep_survives_the_death_of_a_node_and_matches_a_local_one(tmp_path):
    (tmp_path / "mine.py").write_text(SCHEDULER)
    words = (
        "sweep usem-svm --set policy.scheduler=mine.py:everyone --seeds 16 --out ray --no-report"
    )
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    line = [sys.executable, "-c", CLUSTER, *words.split()]
    subprocess.run(line, cwd=tmp_path, env=os.environ | quiet, check=True, timeout=200)
    assert (tmp_path / "started").exists()

    changes = {"policy.scheduler": f"{tmp_path}/mine.py:everyone"}
    local = windflower.sweep(set=changes, seeds=16, out=tmp_path / "local", jobs=1, report=False)
    assert pd.read_csv(tmp_path / "ray/results.csv").folder.tolist() == local.folder.tolist()
    for folder in local.folder:
        for name in "devices.csv", "model.safetensors":
            on_ray, here = (tmp_path / side / folder / name for side in ("ray", "local"))
            assert on_ray.read_bytes() == here.read_bytes()


def test_a_machine_outside_the_cluster_is_told_to_join_it(tmp_path, monkeypatch):
    def refuse(address, **options):
        raise ConnectionError(f"Failed to connect to Ray cluster at {address}")

    monkeypatch.setattr(ray, "init", refuse)
    with socket.socket() as head:
        head.bind(("127.0.0.1", 0))
        options = {"out": tmp_path, "ray": f"127.0.0.1:{head.getsockname()[1]}"}
        with pytest.raises(windflower.UserError, match="no Ray cluster answers"):
            windflower.sweep(**options)
        head.listen()
        with pytest.raises(windflower.UserError, match="not one of its Ray nodes"):
            windflower.sweep(**options)


@pytest.mark.filterwarnings("ignore:Tip:FutureWarning:ray")  # from this test's own `ray.init`
def test_each_worker_gets_a_share_of_the_clusters_gpus(tmp_path):
    """The GPU is pretended, and a run passes only if Ray has given it that GPU."""
    (tmp_path / "mine.py").write_text(
        "import ray\n"
        "def f(view, state):\n"
        "    if ray.get_runtime_context().get_assigned_resources().get('GPU') == 0.5: return [0]\n"
    )
    changes = {"policy.scheduler": f"{tmp_path}/mine.py:f", "rounds": 1}
    ray.init(num_cpus=2, num_gpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        results = windflower.sweep("usem-cnn", set=changes, out=tmp_path, ray="auto", report=False)
    finally:
        ray.shutdown()
    assert results.error.tolist() == [None]
