"""Fit the scenario's `[compute]` table to what real devices measured."""

import itertools
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomli_w
from scipy.optimize import nnls

from windflower.client.meters import Meter, Reading
from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.core.threads import one_blas_thread
from windflower.learning.task import Task
from windflower.radio.compute import ComputeSettings, Processors
from windflower.results import Run
from windflower.server.scenario.settings import Scenario

WORK_FACTORS = (1, 0.5, 2, 4)
"""The sizes that a board is timed at, over the scenario's own."""


class ComputeFit(NamedTuple):
    keys: dict[str, Floats]
    """Each `[devices]`."""
    notes: list[str]

    def to_toml(self) -> str:
        table = {}
        for key, values in self.keys.items():
            rounded = [float(f"{value:.6g}") for value in values]
            table[key] = rounded if len(set(rounded)) > 1 else rounded[0]
        comments = "".join(f"# {' '.join(note.split())}\n" for note in self.notes)
        return comments + tomli_w.dumps({"compute": table})


def fit_runs(runs: Sequence[Run]) -> ComputeFit:
    """Each device's energy keys, from `work` and `measured_j`. The first run's timing is kept."""
    first = runs[0].scenario
    for run in runs:
        other = run.scenario
        if other.network.devices != first.network.devices or other.task.model != first.task.model:
            raise UserError(
                f"{run.path} has another model or device count than {runs[0].path}; fit them apart"
            )
    rows = pd.concat([run.devices for run in runs]).dropna(subset="measured_j")
    if rows.empty:
        raise UserError(
            f"{runs[0].path}: no device measured its energy; check the boards with "
            "`windflower doctor`, or time one with `windflower fit-compute --measure SCENARIO`"
        )
    flops = runs[0].summary.get("flops_per_sample") or 0
    cpus, notes = Processors.of(first.compute, first.network.devices, flops), []
    keys = {
        key: getattr(cpus, key).copy() for key in ("round_j", "capacitance_f", "cycles_per_sample")
    }
    for device in range(first.network.devices):
        own = rows[rows["device"] == device]
        if own.empty:
            notes.append(f"Device {device}: no measurements; the scenario's values are kept.")
            continue
        work, values = own["work"].to_numpy(), {key: keys[key][device] for key in keys}
        if len(set(work)) > 1 and not values["cycles_per_sample"]:
            # Energy can grow with work only through cycles. One a sample takes next to no time.
            keys["cycles_per_sample"][device] = values["cycles_per_sample"] = 1.0
        speeds = {"cpu_min_hz": cpus.cpu_min_hz[device], "cpu_max_hz": cpus.cpu_max_hz[device]}
        prior = first.compute.model_copy(update=values | speeds)
        fit = _fit_energy(prior, work, own["measured_j"].to_numpy())
        keys["round_j"][device], keys["capacitance_f"][device], note = fit
        notes.append(f"Device {device}: {note}")
    return ComputeFit(keys, notes)


def _fit_energy(prior: ComputeSettings, work: Ints, measured_j: Floats) -> tuple[float, float, str]:
    """One device's `round_j` and `capacitance_f` by non-negative least squares, and a note.

    `prior` holds single values and sets the timing.
    One size of work cannot tell the fixed cost from the cost of cycles: their ratio is then kept.
    """
    unit = prior.model_copy(update={"round_j": 0.0, "capacitance_f": 1.0})
    per_farad = Processors.of(unit, len(work)).run(work).compute_j
    known = Processors.of(prior, 1)
    if len(set(per_farad)) > 1:
        scale = per_farad.max()
        terms = np.column_stack([np.ones(len(work)), per_farad / scale])
        round_j, capacitance_f = nnls(terms, measured_j)[0] / (1, scale)
        caveat = ""
    else:
        mean_j, cycles_j = measured_j.mean(), known.capacitance_f[0] * per_farad[0]
        growth = mean_j / (known.round_j[0] + cycles_j) if cycles_j else 1
        round_j, capacitance_f = max(mean_j - growth * cycles_j, 0), growth * known.capacitance_f[0]
        caveat = f" All had a work of {work[0]}, so the fit holds for that size alone."
    error = np.sqrt(np.mean((round_j + capacitance_f * per_farad - measured_j) ** 2))
    note = f"{len(work)} measurements, RMS error {error / measured_j.mean():.1%} of their mean."
    return float(round_j), float(capacitance_f), note + caveat


def fit_board(
    scenario: Scenario, device: int, data: Path | None, meter: Meter | None, seconds: float
) -> ComputeFit:
    """Train here as `device` would, at several sizes, for about `seconds` in all."""
    task = _task(scenario, device, data)
    own_work = int(scenario.task.work(task.samples)[device])
    work = np.ceil(np.multiply(WORK_FACTORS, own_work)).astype(np.int64)
    with one_blas_thread():
        _repeat(task, device, own_work, None, 0)  # The first round pays for loading.
        rounds = [_repeat(task, device, size, meter, seconds / len(work)) for size in work]
    # A board does not slow down to meet a deadline, so the model's frequency is pinned. Which
    # frequency does not matter: cycles and capacitance are fitted to it.
    cpu_hz = float(Processors.of(scenario.compute, scenario.network.devices).cpu_max_hz[device])
    keys = {
        "cycles_per_sample": rounds[0].seconds / own_work * cpu_hz,
        "cpu_min_hz": cpu_hz,
        "cpu_max_hz": cpu_hz,
    }
    notes = [f"A round of {own_work} sample passes takes {rounds[0].seconds:.4g} s here."]
    if meter is None:
        notes.append("No meter: only the time is fitted, and energy stays modelled.")
    else:
        measured_j = np.array([each.joules for each in rounds])
        prior = ComputeSettings.check(keys)
        keys["round_j"], keys["capacitance_f"], note = _fit_energy(prior, work, measured_j)
        notes.append(f"Meter {meter.name}: {note}")
    return ComputeFit({key: np.array([value]) for key, value in keys.items()}, notes)


def _task(scenario: Scenario, device: int, data: Path | None) -> Task:
    settings = scenario.task.model_copy(update={"stacked": False})
    devices = scenario.network.devices
    if not settings.trains:
        raise UserError("task.model: 'none' trains nothing; choose the model to time")
    if device >= devices:
        raise UserError(f"--device {device}: the scenario's devices are 0 to {devices - 1}")
    if (settings.split == "local") != (data is not None):
        raise UserError("--data and task.split = 'local' go together; give both or neither")
    if data is None:
        return Task(settings, devices, scenario.seed, threads=1)
    return Task.on_own_files(settings, data, device, scenario.seed)


def _repeat(task: Task, device: int, work: int, meter: Meter | None, seconds: float) -> Reading:
    """The mean cost of a round, over as many as fit in `seconds`."""
    weights, seconds = task.initial_weights(), max(seconds, meter.shortest_s if meter else 0)
    with meter.measuring() if meter else nullcontext(Reading()) as total:
        start_s = time.perf_counter()
        for count in itertools.count(1):
            list(task.train(count, weights, np.array([device]), np.array([work])))
            if (spent_s := time.perf_counter() - start_s) >= seconds:
                break
    if meter and total.joules is None:
        raise UserError(f"meter {meter.name}: {total.problem}; check it with `windflower doctor`")
    return Reading(total.joules and total.joules / count, spent_s / count)
