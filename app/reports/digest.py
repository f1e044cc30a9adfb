"""What a run's charts need from its tables, read in one pass and in bounded memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.core.streams import stream
from windflower.radio.settling import Status
from windflower.results import Run
from windflower.server.record.reading import StoredTable

MAX_STEPS = 300
MAX_SHOWN_DEVICES = 64
_ENERGIES = ("receive_j", "compute_j", "transmit_j", "idle_j", "harvested_j", "overflow_j")


class History(NamedTuple):
    """A run's evaluations, with what had been spent by each."""

    round: Floats
    energy_j: Floats
    elapsed_s: Floats
    accuracy: Floats


@dataclass(frozen=True)
class Digest:
    """A long run's rounds are pooled into `MAX_STEPS` steps."""

    edges: Floats
    """The bounds of the steps on an axis of rounds: `[steps + 1]`."""
    step_statuses: Floats
    """Mean devices a round in each status: `[steps, statuses]`."""
    battery_j: Floats
    """The lowest, mean and highest battery after a round: `[3, steps]`."""
    statuses: Ints
    """Rounds in each status: `[devices, statuses]`."""
    energy_j: dict[str, Floats]
    """Totals of the energy columns: `[devices, statuses]` each."""
    trips_j: Floats | None
    """Of a buffered run, what the trips cost that ended in each status."""
    initial_j: float
    left_j: float
    shown: Ints
    """The devices of `timeline`."""
    timeline: Ints
    """The status in one round of each step: `[shown, steps]`."""


def read_history(run: Run) -> History:
    names = "round", "energy_j", "elapsed_s", "test_accuracy"
    if run.summary["final_accuracy"] is None:
        return History(*np.empty((len(names), 0)))
    number, energy_j, elapsed_s, accuracy = read_columns(run, "rounds.csv", *names)
    evaluated = ~np.isnan(accuracy)
    columns = number, energy_j.cumsum(), elapsed_s, accuracy
    return History(*(each[evaluated] for each in columns))


def read_digest(run: Run) -> Digest:
    rounds, devices = run.summary["rounds"], run.scenario.network.devices
    steps = min(rounds, MAX_STEPS)
    starts = -(-np.arange(steps + 1) * rounds // steps)
    # Drawn, not evenly spaced: a stride could fall in step with a round robin.
    draw = stream(0, "timeline")
    sampled = draw.integers(starts[:-1], starts[1:])
    shown = np.sort(draw.permutation(devices)[:MAX_SHOWN_DEVICES])
    row_of = np.full(devices, -1)
    row_of[shown] = np.arange(len(shown))

    by_step = np.zeros((steps, len(Status)))
    by_device = {name: np.zeros((devices, len(Status))) for name in ("rounds", *_ENERGIES)}
    low_j, total_j, high_j = np.full(steps, np.inf), np.zeros(steps), np.zeros(steps)
    timeline = np.zeros((len(shown), steps), dtype=np.int64)
    initial_j = left_j = 0.0
    table = StoredTable(run.path / "devices.csv", run.summary)
    names = ["status", *_ENERGIES, "battery_start_j", "battery_end_j"]
    trips_j = np.zeros(len(Status)) if run.scenario.timing.buffered else None
    names += ["trip_j"] * (trips_j is not None)
    for _, rows in table.batches(names):
        index, device, status = rows["round"] - 1, rows["device"], rows["status"]
        step, battery_j = index * steps // rounds, np.nan_to_num(rows["battery_end_j"])
        np.add.at(by_step.ravel(), step * len(Status) + status, 1.0)
        cell = device * len(Status) + status
        for name, totals in by_device.items():
            np.add.at(totals.ravel(), cell, rows.get(name, 1.0))
        if trips_j is not None:
            np.add.at(trips_j, status, np.nan_to_num(rows["trip_j"]))
        np.minimum.at(low_j, step, battery_j)
        np.add.at(total_j, step, battery_j)
        np.maximum.at(high_j, step, battery_j)
        initial_j += np.nansum(rows["battery_start_j"][index == 0])
        left_j += battery_j[index == rounds - 1].sum()
        kept = (sampled[step] == index) & (row_of[device] >= 0)
        timeline[row_of[device[kept]], step[kept]] = status[kept]
    return Digest(
        edges=starts + 0.5,
        step_statuses=by_step / np.diff(starts)[:, None],
        battery_j=np.stack([low_j, total_j / by_step.sum(axis=1), high_j]),
        statuses=by_device.pop("rounds").astype(np.int64),
        energy_j=by_device,
        trips_j=trips_j,
        initial_j=float(initial_j),
        left_j=float(left_j),
        shown=shown,
        timeline=timeline,
    )


def read_columns(run: Run, table: str, *names: str) -> Floats:
    """Numbers from a run's table, NaN for an empty cell: `[names, rows]`."""
    columns = StoredTable(run.path / table, run.summary).read(names)
    return np.array(list(columns.values()), dtype=np.float64)
