"""The benchmark's one table: a row for each world, entry and seed."""

import csv
import json
import math
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from windflower.benchmark.entries import HERE, OURS, World
from windflower.core.errors import RunError
from windflower.core.storage import write_atomically
from windflower.reports.digest import read_history
from windflower.reports.statistics import cost_to_reach
from windflower.reports.tables import as_csv
from windflower.results import Run
from windflower.server.scenario.ideal import is_ideal
from windflower.sweeps.study import Study

REFERENCE = HERE / "reference.csv"
MAIN, ABLATION = "main", "ablation"


class Score(NamedTuple):
    version: str
    world: str
    study: str
    """`main`, `ablation`, or a changed cost such as `link.circuit_power_w x 3`."""
    entry: str
    role: str
    """`baseline`, `ours`, `yours`, `bound` or `ideal`."""
    seed: int
    rounds: float
    energy_j: float
    elapsed_s: float
    """All three until the target; infinite if the run never reached it."""
    accuracy: float
    """At the last evaluation within the budget; NaN if there was none."""
    fairness: float
    tuned: str
    """The chosen values, as JSON."""

    @property
    def chosen(self) -> dict[str, Any]:
        return dict(json.loads(self.tuned))


def scores_of(study: Study, world: World, name: str, role: str | None = None) -> Iterator[Score]:
    if study.errors:
        raise RunError(
            f"{world.name}: {len(study.errors)} runs failed; the first: {study.errors[0]}"
        )
    for row in study.rows:
        run, entry = Run(study.path / row["folder"]), row["case"]
        history, ideal = read_history(run), is_ideal(run.scenario)
        bound = run.summary["oracles"] or (role is None and entry.startswith("Bound"))
        own = "ideal" if ideal else "bound" if bound else "ours" if entry == OURS else "baseline"
        accuracy = history.accuracy[ideal | (history.elapsed_s <= world.budget_s * (1 + 1e-9))]
        costs = [cost_to_reach(accuracy, each, world.target) for each in history[:3]]
        figures = *costs, accuracy[-1] if accuracy.size else math.nan, row["fairness"] or 0
        chosen = {t.key: t.value for t in study.trials if t.chosen and t.labels["case"] == entry}
        yield Score._make(
            (
                *(version("windflower"), world.name, name, entry, role or own, row["seed"]),
                *(float(f"{each:.6g}") for each in figures),
                json.dumps(chosen) if chosen else "{}",
            )
        )


def write_scores(path: Path, scores: Iterable[Score]) -> None:
    columns = list(zip(Score._fields, zip(*scores, strict=True), strict=True))
    write_atomically(path, as_csv(columns).replace("\r\n", "\n").encode())


def is_scores(path: Path) -> bool:
    return ",".join(Score._fields).encode() in path.read_bytes()[:200]


def read_reference() -> list[Score]:
    with REFERENCE.open(encoding="utf-8", newline="") as file:
        return [
            Score._make((*row[:5], int(row[5]), *(float(x or "nan") for x in row[6:-1]), row[-1]))
            for row in list(csv.reader(file))[1:]
        ]
