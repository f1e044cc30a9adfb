"""Any recorded column, as a curve over the rounds and as one figure for a run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.core.settings import suggest
from windflower.reports.app_metrics import read_metrics
from windflower.reports.digest import MAX_STEPS
from windflower.reports.drawing import Chart, Curve, curve_data, draw_by_round, fit_scale
from windflower.reports.labels import is_number
from windflower.reports.measures import Measure
from windflower.reports.numbers import heading, lowered, stem
from windflower.reports.statistics import margins
from windflower.results import Run
from windflower.server.record.reading import StoredTable

_WAYS = ("final", "mean", "total")
_NOT_NUMBERS = ("round", "device", "status", "energy_source", "detail")
_ZERO_IF_UNUSED = re.compile(r"power_w|(transmit|compute|receive)_s|work|bits|(bandwidth|cpu)_hz")
_HEADINGS = {"per": "Packet error rate", "sinr": "SINR (linear)", "loss": "Device's loss"}
_HEADINGS |= {"energy_j": "Energy spent (J)"}


class Values(NamedTuple):
    """For each round, the sum of a column's filled cells and their number."""

    sums: Floats
    counts: Floats


@dataclass(frozen=True)
class Column:
    key: str
    way: str
    """How a run's rounds become one figure: one of `_WAYS`."""
    name: str
    """The stem of its files."""
    _known: dict[Run, Values | None] = field(default_factory=dict, compare=False)

    @property
    def heading(self) -> str:
        key = re.sub(r"^(transmit|compute|receive|idle|backhaul)_j$", r"\1_energy_j", self.key)
        key = re.sub(r"^(transmit|compute|receive|elapsed|wall)_s$", r"\1_time_s", key)
        return _HEADINGS.get(key) or heading(key.replace("/", " "))

    @property
    def measure(self) -> Measure:
        label = f"{self.way.title()} {lowered(self.heading)}"
        return Measure(self.name, label, self._figure, self.key.endswith(("_j", "_s", "_w")))

    def chart(self, series: Mapping[str, Sequence[Run]], looks: Sequence[int] = ()) -> Chart:
        """The mean over each series' runs, at the rounds in which all of them have a value."""
        curves = []
        for look, (name, runs) in zip(looks or range(len(series)), series.items(), strict=True):
            if found := [each for run in runs if (each := self._values(run))]:
                shortest = min(len(each.sums) for each in found)  # a time limit can end a run
                steps = [self._curve(Values(*np.array(each)[:, :shortest])) for each in found]
                rounds, values = steps[0][0], np.array([each[1] for each in steps])
                filled = np.isfinite(values).all(axis=0)
                values = values[:, filled]
                curves.append(Curve(name, rounds[filled], values.mean(0), margins(values), look))
        label = self.heading
        if self.way == "total":
            label = re.sub(r"( \(.*\))?$", r" so far\1", label, count=1)
        pooled = any(run.summary["rounds"] > MAX_STEPS for runs in series.values() for run in runs)
        caption = f"The rounds are pooled into {MAX_STEPS} steps." * pooled

        def draw(axes: Axes) -> None:
            if self.way == "total":  # it starts near zero, which is no reason for a log axis
                fit_scale(axes, "y", [y for curve in curves for y in curve.y[-1:]], ratio=10)
            else:
                fit_scale(axes, "y", [y for curve in curves for y in curve.y])
            draw_by_round(axes, curves, label)

        data = curve_data(curves, "Round", label)
        return Chart(f"{self.name}-by-rounds", label.partition(" (")[0], caption, draw, data)

    def _figure(self, run: Run) -> float | None:
        if (values := self._values(run)) is None:
            return None
        sums, counts = values
        last = np.flatnonzero(counts)[-1]
        ways = sums[last] / counts[last], sums.sum() / counts.sum(), sums.sum()
        return float(ways[_WAYS.index(self.way)])

    def _curve(self, values: Values) -> tuple[Floats, Floats]:
        """Each step stands at the mean of its rounds; a running total, at the last of them."""
        rounds = np.arange(1.0, len(values.sums) + 1)
        starts = np.unique(np.arange(MAX_STEPS) * len(rounds) // MAX_STEPS)
        sums, counts = (np.add.reduceat(each, starts) for each in values)
        if self.way == "total":
            return np.maximum.reduceat(rounds, starts), sums.cumsum()
        counts[counts == 0] = np.nan
        return np.add.reduceat(rounds * values.counts, starts) / counts, sums / counts

    def _values(self, run: Run) -> Values | None:
        if run not in self._known:
            self._known[run] = _read(run, self.key)
        return self._known[run]


def column_named(written: str) -> Column:
    """`KEY`, or `final:KEY`, `mean:KEY` or `total:KEY`. A bare `loss` is the test loss."""
    if written == "loss":
        return Column("test_loss", "final", written)
    way, _, key = written.partition(":")
    if way not in _WAYS or not key:
        spent = written.endswith("_j") and not written.startswith("battery")
        last = re.search(r"loss|accuracy|^elapsed_s|^wall_s", written)
        way, key = "total" if spent else "final" if last else "mean", written
    return Column(key, way, stem(written))


def choose_metrics(
    names: Sequence[str], own: Sequence[Measure], runs: Sequence[Run]
) -> tuple[list[Measure], list[Column]]:
    """Each name is one of `own`, a column of these runs, or a number in their summaries."""
    recorded = cache(lambda: {key for run in runs for key in _recorded(run)})
    figures = {key for run in runs for key, value in run.summary.items() if is_number(value)}
    known, measures, columns = {each.name: each for each in own}, [], []
    for name in dict.fromkeys(names):
        if name in known:
            measures.append(known[name])
        elif (column := column_named(name)).key in recorded():
            measures.append(column.measure)
            columns.append(column)
        elif name in figures:
            of, is_cost = partial(_summarised, name), name.endswith(("_j", "_s"))
            measures.append(Measure(name, heading(name), of, is_cost))
        else:
            remedy = suggest(column.key, {*known, *recorded(), *figures})
            raise UserError(f"metrics: '{name}' is no metric of these runs; {remedy}")
    return measures, columns


def columns_of(run: Run, table: str) -> list[str]:
    names = StoredTable(run.path / table, run.summary).names()
    return [name for name in names if name not in _NOT_NUMBERS]


def _summarised(key: str, run: Run) -> float | None:
    return run.summary.get(key)


def _recorded(run: Run) -> list[str]:
    metrics = [f"{phase}/{name}" for phase, name in read_metrics(run.path)]
    return [*columns_of(run, "rounds.csv"), *columns_of(run, "devices.csv"), *metrics]


def _read(run: Run, key: str) -> Values | None:
    """None if the run has no value in this column."""
    found = Values(*np.zeros((2, run.summary["rounds"])))
    for rounds, values in _cells(run, key):
        filled = np.isfinite(values) & (rounds >= 1) & (rounds <= len(found.sums))
        np.add.at(found.sums, rounds[filled] - 1, values[filled].astype(np.float64))
        np.add.at(found.counts, rounds[filled] - 1, 1.0)
    return found if found.counts.any() else None


def _cells(run: Run, key: str) -> Iterator[tuple[Ints, Floats]]:
    """Rounds and values, some at a time, from the table that has this column."""
    if table := next((t for t in ("rounds.csv", "devices.csv") if key in columns_of(run, t)), None):
        for _, rows in StoredTable(run.path / table, run.summary).batches([key]):
            unused = table == "devices.csv" and _ZERO_IF_UNUSED.fullmatch(key)
            yield rows["round"], np.where(rows[key], rows[key], np.nan) if unused else rows[key]
    elif (curve := read_metrics(run.path).get(tuple(key.split("/", 1)))) is not None:
        yield curve["round"].to_numpy(), curve["value"].to_numpy()
