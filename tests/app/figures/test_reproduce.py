import csv
import tomllib
from pathlib import Path

import numpy as np
import pytest

import windflower
from windflower.figures import panels
from windflower.figures.catalogue import FIGURES
from windflower.figures.reproduce import reproduce
from windflower.results import Run
from windflower.sweeps.grid import make_grid


def grid_of(experiment, quick=False):
    return make_grid(tomllib.loads(experiment.definition(quick)))


@pytest.mark.parametrize("name", FIGURES)
def test_full_size_uses_the_real_data_and_quick_needs_no_download(name):
    for experiment in FIGURES[name]:
        full, quick = grid_of(experiment), grid_of(experiment, quick=True)
        assert len(full.seeds) >= {"hamdi": 5, "tran": 1}.get(name.split("-")[0], 3)
        assert [cell.labels for cell in quick.cells] == [cell.labels for cell in full.cells]
        for grid, allowed in (full, {"mnist", "cifar10"}), (quick, {"mnist-5k"}):
            tasks = [cell.scenario.task for cell in grid.cells]
            assert {task.dataset for task in tasks if task.trains} <= allowed


def test_figures_share_the_cifar_runs_that_coincide():
    third, fourth = ({c.digest for c in grid_of(*FIGURES[f"yuan-{n}"]).cells} for n in (3, 4))
    assert len(third & fourth) == 2


def test_a_figure_is_drawn_once_and_its_definition_repeats_it(tmp_path):
    first = reproduce(["hamdi-4", "hamdi-5"], quick=True, out=tmp_path, jobs=1)
    assert (first.runs, first.skipped) == (21, 3)  # both have USEM with 128 antennas
    assert (tmp_path / "hamdi-4.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "hamdi-5.png").read_bytes().startswith(b"\x89PNG")
    assert "task.dataset = mnist-5k" in first.page.read_text()
    assert ">quick run</text>" in first.page.read_text()

    copy = tmp_path / "hamdi-4" / "sweep.toml"
    again = windflower.sweep(copy, out=tmp_path / "mine", jobs=1, report=False)
    with (tmp_path / "report-files" / "hamdi-4-quick-means.csv").open() as file:
        means = {row["case"]: float(row["Final accuracy (%)"]) for row in csv.DictReader(file)}
    assert means == pytest.approx((100 * again.groupby("case").final_accuracy.mean()).to_dict())
    assert reproduce(["hamdi-4"], quick=True, out=tmp_path, jobs=1).skipped == 9

    copy.write_text(edited := copy.read_text() + "# mine\n")
    with pytest.raises(windflower.UserError, match="would be overwritten"):
        reproduce(["hamdi-4"], quick=True, out=tmp_path)
    assert copy.read_text() == edited


def test_the_tdma_figure_has_its_authors_stored_results(tmp_path):
    reproduce(["tran-tdma"], out=tmp_path, jobs=1)
    with (tmp_path / "report-files" / "tran-means.csv").open() as file:
        cheapest, *_ = csv.DictReader(file)
    drawn = [float(cheapest[measure.label]) for measure in panels.PHASES]
    assert drawn == pytest.approx([4.455725, 1.158689, 0.0420629, 0.231738], rel=2e-6)


def test_an_unknown_figure_writes_nothing(command, tmp_path):
    done = command("reproduce", "hamdi-2", "hamdi2")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "did you mean 'hamdi-2'" in done.stderr


def test_efficiency_is_rate_over_power(radio):
    changes = {"rounds": 3, "policy.power": "random", "policy.scheduler": "random"}
    run = radio(changes, "pagnn-cifar")
    on_air = run.devices.dropna(subset="sinr")
    rate = 10e6 * np.log2(1 + on_air.sinr)
    assert panels.EFFICIENCY.of(run) == pytest.approx((rate / on_air.power_w).mean())
    assert panels.ERROR_RATE.of(run) == pytest.approx((1 - np.exp(-0.023 / on_air.sinr)).mean())


def test_settling_and_swings_of_a_known_curve(tmp_path: Path):
    accuracies = [0.5, 0.9, 0.8, 0.88, 0.9]
    rows = [f"{n},1,1,{accuracy}" for n, accuracy in enumerate(accuracies, 1)]
    (tmp_path / "rounds.csv").write_text(
        "\n".join(["round,energy_j,elapsed_s,test_accuracy", *rows])
    )
    run = Run(tmp_path)
    run.summary = {"rounds": 5, "final_accuracy": 0.9, "energy_j": 5, "elapsed_s": 1}
    assert panels.SETTLING.of(run) == 4
    assert panels.UNSTEADINESS.of(run) == pytest.approx(5)


@pytest.mark.slow
def test_quick_draws_every_figure_with_no_data(command, tmp_path):
    done = command(
        "reproduce", "--quick", "--out", "q", env={"WINDFLOWER_DATA": str(tmp_path / "d")}
    )
    assert done.returncode == 0, done.stderr
    assert {path.stem for path in tmp_path.glob("q/*.pdf")} == set(FIGURES)
