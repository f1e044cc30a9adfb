import math
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

import windflower
from windflower.benchmark import placing
from windflower.benchmark.entries import WORLDS, World, read_candidate
from windflower.benchmark.page import overview_table
from windflower.benchmark.scores import ABLATION, MAIN, REFERENCE, Score, read_reference, scores_of
from windflower.reports.statistics import Censored
from windflower.sweeps.grid import make_grid

MINE = """
import numpy as np
import windflower

class Nearest(windflower.Scheduler):
    turns: int = 1

    def check_fit(self, scenario):
        if scenario.link.access != "fdma":
            raise windflower.UserError("it needs FDMA")

    def select(self, view, state):
        return (-(view.age**self.turns) * np.log1p(view.channel.gain)).argsort()[: view.cap]

class Loud(windflower.PowerControl):
    def allocate(self, view, devices, state):
        return [0.1] * len(devices)
"""


def stored(world, study=MAIN):
    return [s for s in read_reference() if (s.world, s.study) == (world, study)]


@pytest.mark.parametrize("name", WORLDS)
def test_the_reference_has_every_entry_and_seed_of_this_version(name):
    world = World(name)
    for study, cases in (MAIN, world.cases), (ABLATION, world.ablation):
        scores = stored(name, study)
        assert [(s.entry, s.seed) for s in scores] == [(c, n) for c in cases for n in range(10)]
        assert {score.version for score in scores} == {version("windflower")}
        cells = {cell.labels["case"]: cell for cell in make_grid(world.sweep(cases)).cells}
        for score in scores:
            lists = {key: dict(axis) for key, axis in cells[score.entry].tune.items()}
            assert score.chosen.keys() == lists.keys()
            assert all(value in lists[key] for key, value in score.chosen.items())


def rerun(tmp_path, name, entries, seed):
    world = World(name)
    expected = [s for s in stored(name) if s.seed == seed and s.entry in entries]
    grid = make_grid(world.settled({s.entry: s.chosen for s in expected}), seeds=[seed])
    study = placing.Sweeper(tmp_path, 1, False).run(grid, world, MAIN)
    assert len(expected) == len(entries)
    for found, score in zip(scores_of(study, world, MAIN), expected, strict=True):
        # Another processor rounds otherwise, which may move the target by an evaluation or two.
        assert found[:6] == score[:6]
        assert found[6:9] == pytest.approx(score[6:9], rel=0.1), score.entry
        assert found[9:11] == pytest.approx(score[9:11], abs=0.01), score.entry


def test_a_sample_of_the_reference_repeats(tmp_path):
    rerun(tmp_path, "phones", ["Random", "Ours"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "name"), list(enumerate(WORLDS)))
def test_one_seed_of_every_entry_repeats(tmp_path, seed, name):
    rerun(tmp_path, name, World(name).cases, seed)


def test_a_score_is_read_from_the_runs_own_table(tmp_path):
    world = World("phones")
    study = placing.Sweeper(tmp_path, 1, False).run(
        make_grid(world.settled({"Round robin": {}}), seeds=[1]), world, MAIN
    )
    [score] = scores_of(study, world, MAIN)
    rounds = pd.read_csv(study.path / study.rows[0]["folder"] / "rounds.csv")
    first = rounds[rounds.test_accuracy >= world.target].iloc[0]
    spent_j = rounds.energy_j[rounds["round"] <= first["round"]].sum()
    assert score[6:9] == pytest.approx((first["round"], spent_j, first.elapsed_s), rel=1e-5)
    assert rounds.elapsed_s.iloc[-1] > world.budget_s
    assert score.accuracy == rounds.test_accuracy[:-1].dropna().iloc[-1]


def test_a_miss_is_never_averaged_away():
    costs = {
        ("Lucky", "baseline"): [0.1, math.inf, math.inf],
        ("Steady", "baseline"): [4, 5, 6],
        ("Ours", "ours"): [1, 2, math.inf],
        ("Ideal", "ideal"): [0.1, 0.1, 0.1],
    }
    scores = [
        Score("1", "air", MAIN, *entry, seed, 1, cost, 2 * cost, 0.9, 1, "{}")
        for entry, each in costs.items()
        for seed, cost in enumerate(each)
    ]
    [row] = overview_table([World("air")], scores, {}).rows
    assert row[1:5] == ["1 of 3", "Steady", Censored(0.4, 2, 3), Censored(0.4, 2, 3)]


def test_an_entry_is_a_policy_of_any_kind_or_a_case(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "near.toml").write_text(
        'policy.scheduler = "mine.py:Nearest"\ntune.policy.scheduler.turns = [1, 4]\n'
        "[world.air]\npolicy.per_round = 7\n"
    )
    for name, seats in ("phones", None), ("air", 7):
        case = read_candidate(tmp_path / "near.toml").case_in(World(name))
        assert case["policy.scheduler.name"] == f"{tmp_path.as_posix()}/mine.py:Nearest"
        assert case["tune.policy.scheduler.turns"] == [1, 4]
        assert case.get("policy.per_round") == seats
    loud = f"{tmp_path.as_posix()}/mine.py:Loud"
    expected = {"policy.scheduler": "random", "policy.power.name": loud}
    assert read_candidate(loud).case_in(World("mimo")) == expected


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"task.learning_rate": 2}, "the same for all entries"),
        ({"tune": {"network.devices": [5]}}, "the same for all entries"),
        ({"world.air.policy.server_momentum": 0.9}, "the same for all entries"),
        ({"ideal": True}, "the same for all entries"),
        ({"world.aire.policy.per_round": 3}, "'air'"),
        ({"policy.scheduler": {"name": "oort", "pase": 1}}, "pace"),
        ("mine.py", "name the policy too"),
        ("absent.py:policy", "absent.py"),
        ("oracle", "policy.scheduler"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, entry, message):
    with pytest.raises(windflower.UserError, match=message):
        windflower.bench(entry, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_users_own_scores_file_stays(tmp_path):
    (tmp_path / "scores.csv").write_text("name,score\n")
    with pytest.raises(windflower.UserError, match="not the benchmark's"):
        windflower.bench(out=tmp_path)
    assert (tmp_path / "scores.csv").read_text() == "name,score\n"


@pytest.mark.slow
def test_a_baseline_placed_as_ones_own_gets_its_stored_tuning_and_scores(tmp_path):
    scores = windflower.bench("oldest-update", worlds="air", out=tmp_path)
    own, known = (scores[scores.entry == name] for name in ("oldest-update", "Oldest update"))
    assert own.tuned.tolist() == known.tuned.tolist()
    np.testing.assert_allclose(own.energy_j, known.energy_j, rtol=0.1)
    assert len(own) == len(list((tmp_path / "runs").iterdir())) == 10


@pytest.mark.slow
def test_the_command_shows_where_a_policy_does_not_apply(command, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    done = command("bench", "mine.py:Nearest", "--quick", "--world", "phones", "--world", "air")
    assert done.returncode == 0, done.stderr
    assert "air     does not apply" in done.stdout
    assert "it needs FDMA" in (tmp_path / "runs/bench-mine.py-Nearest/report.html").read_text(
        "utf-8"
    )
    scores = pd.read_csv(tmp_path / "runs/bench-mine.py-Nearest/scores.csv")
    assert scores[scores.role == "yours"].world.tolist() == ["phones"] * 3


@pytest.mark.slow
def test_with_no_entry_the_page_shows_the_reference(tmp_path):
    scores = windflower.bench(out=tmp_path)
    assert (tmp_path / "scores.csv").read_text() == REFERENCE.read_text()
    files = {path.stem for path in (tmp_path / "report-files").glob("*.csv")}
    assert {"overview", "sensitivity", *(f"{name}-ablation" for name in WORLDS)} <= files
    assert scores.attrs["report"] == tmp_path / "report.html"
    assert not (tmp_path / "runs").exists()
