"""Find the folders of some runs, and finish those that are not finished."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from windflower.core.plugins import blame_plugins
from windflower.learning.sizes import parameter_count
from windflower.progress import progress_bar
from windflower.server.policies.registry import prepare_policies
from windflower.server.record.folder import RunFolder
from windflower.server.scenario.settings import Scenario
from windflower.sweeps.cells import Cell

if TYPE_CHECKING:
    from windflower.sweeps.batch import Failures, Job

_MAX_IN_A_BATCH = 16
_SMALL_RUN_ROWS = 50_000
_SMALL_MODEL = 10_000


class Entry(NamedTuple):
    cell: Cell
    seed: int
    folder: RunFolder


class Runner(NamedTuple):
    cores: int
    ray: str | None
    superlink: str | None

    def finish(self, entries: list[Entry], progress: bool = False) -> Failures:
        left = {entry.folder: entry for entry in entries if not entry.folder.finished}
        batches = _batches(list(left.values()), self.cores)
        if not batches:
            return {}
        failures: Failures = {}
        done = 0
        with progress_bar("Run", len(left), shown=progress) as advance:
            for batch, failed in self._play(batches):
                done += len(batch)
                failures |= failed
                advance(done, f"{len(failures)} failed" if failures else "")
        return failures

    def _play(self, batches: list[list[Job]]) -> Iterator[tuple[list[Job], Failures]]:
        if self.superlink is not None:
            from windflower.sweeps.devices import run_on_devices

            return run_on_devices(batches, self.superlink)
        if self.ray is not None:
            from windflower.sweeps.cluster import run_on_cluster

            return run_on_cluster(batches, self.ray)
        from windflower.sweeps.cores import run_on_cores

        return run_on_cores(batches, self.cores)


def entries_of(cells: Iterable[Cell], seeds: list[int], store: Path) -> list[Entry]:
    known = {f"~{path.name.rpartition('~')[2]}": path for path in store.glob("*~*")}
    return [
        Entry(
            cell, seed, RunFolder(known.setdefault(cell.tag(seed), store / cell.folder_name(seed)))
        )
        for cell in cells
        for seed in seeds
    ]


def _batches(left: list[Entry], cores: int) -> list[list[Job]]:
    """Small runs go some at a time, which saves messages and lets their seeds stack."""
    from windflower.sweeps.batch import Job

    by_cell: dict[str, list[Entry]] = {}
    for entry in left:
        by_cell.setdefault(entry.cell.digest, []).append(entry)
    batches = []
    for entries in by_cell.values():
        with blame_plugins():
            scenario = prepare_policies(entries[0].cell.scenario)
        inputs, stop_at = tuple(entries[0].cell.inputs.items()), entries[0].cell.stop_at
        jobs = [
            Job(each.folder, scenario.model_copy(update={"seed": each.seed}), inputs, stop_at)
            for each in entries
        ]
        size = min(_MAX_IN_A_BATCH, math.ceil(len(left) / (4 * cores))) if _small(scenario) else 1
        batches += [jobs[first : first + size] for first in range(0, len(jobs), size)]
    return batches


def _small(scenario: Scenario) -> bool:
    parameters = parameter_count(scenario.task) or math.inf if scenario.task.trains else 0
    rows = scenario.rounds * scenario.network.devices
    return rows <= _SMALL_RUN_ROWS and parameters <= _SMALL_MODEL
