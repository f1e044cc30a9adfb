"""`windflower.bench`: place one policy among the stored results, or make those anew."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from windflower.benchmark.entries import WORLDS, Candidate, Source, World, read_candidate
from windflower.benchmark.page import bench_page, overview_table
from windflower.benchmark.scores import (
    ABLATION,
    MAIN,
    Score,
    is_scores,
    read_reference,
    scores_of,
    write_scores,
)
from windflower.core.errors import UserError
from windflower.reports.labels import Trial
from windflower.reports.numbers import stem
from windflower.reports.page import check_page_free, replace_page
from windflower.reports.tables import Table
from windflower.server.loading import load_scenario
from windflower.sweeps.cells import Stop
from windflower.sweeps.grid import Grid, make_grid
from windflower.sweeps.study import Study, run_study

if TYPE_CHECKING:
    import pandas as pd

QUICK_SEEDS, SENSITIVITY_SEEDS = 3, 5
COSTS = "downlink.receive_power_w", "link.circuit_power_w", "compute.capacitance_f"
FACTORS = {"/ 3": 1 / 3, "x 3": 3.0}
SCORES_NAME = "scores.csv"


class Placing(NamedTuple):
    scores: list[Score]
    overview: Table
    page: Path


class Sweeper(NamedTuple):
    """All its sweeps keep their runs in one folder, so none is made twice."""

    folder: Path
    jobs: int | None
    progress: bool

    def run(self, grid: Grid, world: World, name: str) -> Study:
        if self.progress:
            print(f"{world.title}: {name}", file=sys.stderr, flush=True)
        home = self.folder / (world.name if name == MAIN else stem(f"{world.name}-{name}"))
        options: dict[str, Any] = {"report": False, "progress": self.progress}
        return run_study(grid, home, jobs=self.jobs, store=self.folder / "runs", **options)


def bench(
    entry: Source | None = None,
    *,
    quick: bool = False,
    worlds: str | Iterable[str] | None = None,
    regenerate: bool = False,
    out: str | Path | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Place a policy among the baselines; returns a row for each world, entry and seed.

    `entry` is `"mine.py:policy"`, the policy itself, a case's TOML file, or its keys. Only that
    entry is run, unless `regenerate` makes the stored results anew. `.attrs["report"]` is the
    path of the page. With no entry, the column `study` tells the main rows from the ablation
    and the changed costs.
    """
    import pandas as pd

    done = place(entry, quick, worlds, regenerate, out, jobs, progress)
    frame = pd.DataFrame(done.scores)
    frame.attrs["report"] = done.page
    return frame


def place(
    entry: Source | None,
    quick: bool,
    names: str | Iterable[str] | None,
    regenerate: bool,
    out: str | Path | None,
    jobs: int | None,
    progress: bool,
) -> Placing:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names or WORLDS))
    worlds, seeds = [World(name) for name in names], QUICK_SEEDS if quick else None
    candidate = None if entry is None else read_candidate(entry)
    grids, refusals = _grids(candidate, worlds, seeds) if candidate else ({}, {})
    name = "bench" + (f"-{stem(candidate.name)}" if candidate else "-reference" * regenerate)
    folder = Path(out or Path("runs", name)).expanduser().resolve()
    check_page_free(folder)
    if (table := folder / SCORES_NAME).exists() and not is_scores(table):
        raise UserError(f"{table} is not the benchmark's; move it, or choose another --out")
    sweeper = Sweeper(folder, jobs, progress)
    if regenerate:
        scores = [each for world in worlds for each in _reference(world, sweeper, seeds)]
    else:
        scores = [each for each in read_reference() if each.world in names]
        scores = [each for each in scores if seeds is None or each.seed < seeds]
    scores = [each for each in scores if each.study == MAIN or not candidate]
    trials: dict[str, list[Trial]] = {}
    for world, grid in grids.items():
        study = sweeper.run(grid, world, "yours")
        scores += scores_of(study, world, MAIN, "yours")
        trials[world.name] = study.trials
    page = replace_page(bench_page(worlds, scores, refusals, trials, quick), folder)
    write_scores(table, scores)
    return Placing(scores, overview_table(worlds, scores, refusals), page)


def _grids(
    candidate: Candidate, worlds: list[World], seeds: int | None
) -> tuple[dict[World, Grid], dict[str, str]]:
    """The entry's sweep in each world, or else why it refuses that world."""
    grids, refusals = {}, {}
    for world in worlds:
        name = candidate.name + " (yours)" * (candidate.name in world.cases)
        definition = world.sweep({name: candidate.case_in(world)}, seeds)
        try:
            grids[world] = make_grid(definition)
        except UserError as error:
            refusals[world.name] = str(error).removesuffix(f" (in the run with case={name})")
    if not grids:
        raise UserError(next(iter(refusals.values())))
    return grids, refusals


def _reference(world: World, sweeper: Sweeper, seeds: int | None) -> Iterator[Score]:
    def scored(grid: Grid, name: str, role: str | None = None) -> list[Score]:
        return list(scores_of(sweeper.run(grid, world, name), world, name, role))

    yield from (main := scored(make_grid(world.sweep(world.cases, seeds)), MAIN))
    yield from scored(make_grid(world.sweep(world.ablation, seeds)), ABLATION, "ours")
    ranked = (s for s in main if s.role in ("baseline", "ours") and math.isfinite(s.rounds))
    settled = world.settled({score.entry: score.chosen for score in ranked})
    scenario, stop_at = load_scenario(world.preset), Stop(world.target, on_test=True)
    usual = make_grid(settled, seeds=seeds or SENSITIVITY_SEEDS)
    for key, (words, factor) in itertools.product(COSTS, FACTORS.items()):
        changed = {key: factor * attrgetter(key)(scenario)}
        grid = usual._replace(cells=[usual.changed(cell, changed, stop_at) for cell in usual.cells])
        for score in scored(grid, f"{key} {words}"):
            # Only a run that missed the target went on to the budget.
            ended = math.isfinite(score.rounds)
            yield score._replace(accuracy=math.nan, fairness=math.nan) if ended else score
