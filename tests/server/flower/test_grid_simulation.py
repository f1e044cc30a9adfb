"""WirelessGrid in Flower's real simulation."""

from pathlib import Path

import numpy as np
import pytest
from flwr.serverapp import strategy

import windflower

pytestmark = pytest.mark.slow
HERE, EXAMPLES = Path(__file__).parent, Path(__file__).parents[3] / "examples"


def test_every_strategy_that_averages_runs_over_the_radio(flwr_run, tmp_path, assert_balanced):
    options = "-c", f"out='{tmp_path}'", "--federation-config", "num-supernodes=7"
    output = flwr_run(HERE / "every-strategy", *options)
    assert (tmp_path / "refusal.txt").exists(), output[-5000:]
    assert "has 8 devices, and the simulation has 7" in (tmp_path / "refusal.txt").read_text()
    names = {name for name in strategy.__all__ if name not in ("Result", "Strategy")}
    for name in names - {"FedXgbBagging", "FedXgbCyclic"}:
        ideal, bad = (windflower.load(tmp_path / name / radio) for radio in ("ideal", "bad"))
        assert ideal.summary["delivered"] == 14, name
        assert 0 < bad.summary["delivered"] < bad.summary["scheduled"], name
        # A device's number is its partition-id, which the app adds to its sample count.
        assert ideal.devices.samples.tolist() == list(range(10, 17)) * 2
        assert_balanced(bad)
        plain = dict(np.load(tmp_path / name / "plain.npz"))
        assert np.abs(plain["0"]).max() > 0.01
        if "Adaptive" not in name:
            for key, values in plain.items():  # Flower sums in the order of arrival
                np.testing.assert_allclose(ideal.weights[key], values, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("app", "metrics"),
    [
        ("flower-pytorch", ["train_loss", "eval_acc", "eval_loss", "accuracy", "loss"]),
        ("flower-sklearn", ["train_logloss", "test_logloss", "accuracy"]),
    ],
)
def test_the_examples_report_their_own_metrics(flwr_run, tmp_path, assert_balanced, app, metrics):
    options = "-c", f"out='{tmp_path / 'run'}'", "--federation-config", "num-supernodes=4"
    output = flwr_run(EXAMPLES / app, *options)
    assert (tmp_path / "run" / "report.html").exists(), output
    assert "Traceback" not in output
    run = windflower.load(tmp_path / "run")
    assert run.summary["final_accuracy"] > 0.8
    assert not (run.path / "boards.csv").exists()
    page = (run.path / "report.html").read_text()
    assert [name for name in metrics if f"<h3>{name}, " in page] == metrics
    assert_balanced(run)
