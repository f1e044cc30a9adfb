"""The charts and measures that the papers use, beyond those of every report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from windflower.core.arrays import Floats
from windflower.reports.columns import column_named
from windflower.reports.digest import read_columns, read_history
from windflower.reports.drawing import Chart
from windflower.reports.groups import Group
from windflower.reports.learning_charts import accuracy_chart
from windflower.reports.measures import Measure, chart_along, summarised
from windflower.results import Run

Panel: TypeAlias = Callable[[Sequence[Group]], Chart]

SETTLED_WITHIN = 0.02


def against(key: str, measure: Measure) -> Panel:
    """A line for the groups that differ only in the numeric `key`."""

    def chart(groups: Sequence[Group]) -> Chart:
        series: dict[str, list[Group]] = {}
        for group in groups:
            series.setdefault(group.name(k for k in group.labels if k != key), []).append(group)
        return chart_along(series, key, measure)

    return chart


def accuracy(groups: Sequence[Group]) -> Chart:
    histories = {each.name(): list(each.histories.values()) for each in groups}
    return replace(accuracy_chart(histories, "round"), caption="")


def spending(column: str, groups: Sequence[Group]) -> Chart:
    runs = {each.name(): list(each.runs.values()) for each in groups}
    return replace(column_named(column).chart(runs), name="spending")


def _devices(run: Run, column: str) -> Floats:
    return read_columns(run, "devices.csv", column)


def _efficiency(run: Run) -> float:
    """Yuan et al. (12), as a mean over the links on air."""
    spent_j = _devices(run, "transmit_j")
    return float(np.mean(run.summary["upload_bits"] / spent_j[spent_j > 0]))


def _error_rate(run: Run) -> float:
    return float(np.nanmean(_devices(run, "per")))


def _a_round(key: str, scale: float = 1) -> Callable[[Run], float]:
    return lambda run: scale * run.summary[key] / run.summary["rounds"]


def _received_snr_db(run: Run) -> float:
    return float(np.nanmean(10 * np.log10(_devices(run, "sinr"))))


def _settling_round(run: Run) -> float:
    """The evaluation from which accuracy stays near its final value."""
    history = read_history(run)
    away = np.abs(history.accuracy - history.accuracy[-1]) > SETTLED_WITHIN + 1e-9
    return float(history.round[np.flatnonzero(away).max(initial=-1) + 1])


def _unsteadiness(run: Run) -> float:
    """The mean change between evaluations in the second half of the run."""
    accuracies = read_history(run).accuracy
    return float(100 * np.abs(np.diff(accuracies[(len(accuracies) - 1) // 2 :])).mean())


EFFICIENCY = Measure("efficiency", "Energy efficiency (bit/J)", _efficiency)
ERROR_RATE = Measure("errors", "Packet error rate", _error_rate)
TRANSMITTING = Measure(
    "transmitting", "Transmit energy (J)", summarised("transmit_j"), is_cost=True
)
SETTLING = Measure("settling", "Settled by round", _settling_round)
UNSTEADINESS = Measure("unsteadiness", "Late swings (points)", _unsteadiness)
MEAN_ACCURACY = Measure(
    "mean-accuracy", "Mean accuracy (%)", lambda run: float(100 * read_history(run).accuracy.mean())
)
ROUND_S = Measure("time", "Time of a round (s)", _a_round("elapsed_s"), is_cost=True)
ROUND_MJ = Measure("energy", "Energy of a round (mJ)", _a_round("energy_j", 1e3), is_cost=True)
RECEIVED_SNR = Measure("snr", "Received SNR (dB)", _received_snr_db)
PHASES = [
    Measure("training", "Longest training (s)", lambda run: _devices(run, "compute_s").max()),
    Measure("slots", "Sum of the slots (s)", lambda run: _devices(run, "transmit_s").sum()),
    Measure("computing", "Computing energy (J)", summarised("compute_j"), is_cost=True),
    TRANSMITTING,
]
