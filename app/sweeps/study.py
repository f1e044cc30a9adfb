"""A sweep from start to end: find what is left to run, run it, and gather the results."""

from __future__ import annotations

import csv
import hashlib
import io
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from windflower.core.errors import UserError
from windflower.core.storage import explaining_writes, holding, write_atomically
from windflower.core.text import as_text
from windflower.engines.choice import checked_place
from windflower.engines.local import check_simulable
from windflower.learning.training.workers import usable_cores
from windflower.reports.labels import Trial
from windflower.results import Run
from windflower.server.record.folder import RunFolder
from windflower.server.scenario.files import Source
from windflower.server.scenario.settings import FORMAT_VERSION
from windflower.sweeps.grid import Grid, Tune, make_grid
from windflower.sweeps.runner import Entry, Runner, entries_of
from windflower.sweeps.tuning import check_searches, tuned

if TYPE_CHECKING:
    import pandas as pd

    from windflower.sweeps.batch import Failures

logger = logging.getLogger("windflower")


class Study(NamedTuple):
    """A sweep that has ended."""

    path: Path
    rows: list[dict[str, Any]]
    """A row a run, as in results.csv."""
    skipped: int
    """Runs that were finished already."""
    report: Path | None
    trials: list[Trial]

    @property
    def errors(self) -> list[str]:
        return [row["error"] for row in self.rows if row["error"]]


def sweep(
    scenario: Source = "usem-svm",
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | Iterable[int] | None = None,
    set: Mapping[str, Any] | None = None,
    tune: Tune | None = None,
    target: float | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    superlink: str | None = None,
    report: bool = True,
    progress: bool = False,
) -> pd.DataFrame:
    """Run every combination of the values in `vary` on the same seeds; returns a row a run.

    `seeds` is a count or the seeds themselves. `jobs` is the cores to use (default: all), and `ray`
    the address of a cluster to use instead. With `superlink`, that testbed's devices play one run
    after another. Called again, it runs only what is not finished. A run that fails leaves its
    cause in the `error` column. `.attrs["folder"]` is the sweep's folder.

    `tune` names keys, with or without the values to try. Each combination first gets the values
    that give it the best validation accuracy, or that reach the accuracy `target` most cheaply.

    Examples:
        >>> vary = {"policy.scheduler": ["usem", "random"]}
        >>> results = windflower.sweep(vary=vary, seeds=2, set={"rounds": 5}, jobs=1, report=False)
        >>> results.groupby("policy.scheduler").seed.agg(list).to_dict()
        {'random': [0, 1], 'usem': [0, 1]}
    """
    import pandas as pd

    grid = make_grid(scenario, vary, seeds, set, superlink, tune, target)
    folder = sweep_folder(scenario, grid, out)
    study = run_study(grid, folder, jobs=jobs, ray=ray, report=report, progress=progress)
    if study.errors:
        logger.warning("%d runs failed; the first: %s", len(study.errors), study.errors[0])
    frame = pd.DataFrame(study.rows)
    frame.attrs["folder"] = folder
    return frame


def sweep_folder(scenario: Source, grid: Grid, out: str | Path | None) -> Path:
    """`out`, or else a name under runs/ that the same sweep gets again."""
    if out is not None:
        return Path(out).expanduser().resolve()
    name = Path(scenario).stem if isinstance(scenario, str | Path) else "scenario"
    known = (cell.digest + repr((cell.tune, grid.target)) * bool(cell.tune) for cell in grid.cells)
    digest = hashlib.sha256("".join(known).encode()).hexdigest()
    return Path("runs", f"{name}-sweep-{digest[:8]}").resolve()


def run_study(
    grid: Grid,
    folder: Path,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    report: bool = True,
    progress: bool = False,
    store: Path | None = None,
) -> Study:
    """`store` holds the run folders (default: `folder`/runs); sweeps that share it share runs."""
    if jobs is not None and jobs < 1:
        raise UserError(f"jobs: should be 1 or more, not {jobs}")
    if grid.superlink is not None:
        if ray is not None or jobs is not None:
            raise UserError("--superlink plays one run at a time; leave out --ray and --jobs")
        checked_place(None, grid.superlink)
    else:
        for cell in grid.cells:
            check_simulable(cell.scenario)
    check_searches(grid)
    _check_free(folder)
    store, page = store or folder / "runs", None
    runner = Runner(jobs or usable_cores(), ray, grid.superlink)
    with _holding(folder):
        _keep_format_1(folder)
        cells, trials = tuned(grid, store.with_name("tuning"), runner, progress)
        entries = entries_of(cells, grid.seeds, store)
        skipped = sum(entry.folder.finished for entry in entries)
        _write_manifest(folder, grid, entries, trials)
        failures = runner.finish(entries, progress)
        rows = _rows(folder, entries, failures)
        _write_results(folder / "results.csv", rows)
        if len(failures) == len({entry.folder for entry in entries}):
            first = next(iter(failures.values()))
            if first.users_mistake:
                raise UserError(first.message)
        elif report:
            from windflower.sweeps.pages import write_sweep_report

            page = write_sweep_report(folder)
    return Study(folder, rows, skipped, page, trials)


def _check_free(folder: Path) -> None:
    if not (folder / "sweep.json").exists():
        RunFolder(folder).check_free()
        if (folder / "results.csv").exists():
            raise UserError(f"{folder} has a results.csv that is no sweep's; choose another folder")


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    """One sweep at a time: two would each fail the runs that the other has in hand."""
    with explaining_writes("sweep", folder, "the same command continues it"):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with holding(folder, "sweep"):
                yield
        except KeyboardInterrupt:
            logger.warning("stopped; the same command continues the sweep in %s", folder)
            raise


def _keep_format_1(folder: Path) -> None:
    """Its runs followed other physics, so they are not reused. Their index is not lost, though."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        if json.loads((folder / "sweep.json").read_bytes())["format_version"] == 1:
            logger.warning(
                "Windflower 0.1 began this sweep, so all runs are made again. The old ones stay, "
                "and format-1-sweep.json and format-1-results.csv list them."
            )
            for name in "sweep.json", "results.csv":
                write_atomically(folder / f"format-1-{name}", (folder / name).read_bytes())


def _write_manifest(folder: Path, grid: Grid, entries: list[Entry], trials: list[Trial]) -> None:
    runs = [
        {"folder": _relative(each, folder), "labels": cell.labels, "seed": seed}
        for cell, seed, each in entries
    ]
    manifest = {"format_version": FORMAT_VERSION, "varied": grid.varied, "runs": runs}
    manifest["target"] = grid.target
    if trials:
        tried = [trial._asdict() for trial in trials]
        manifest["tuning"] = {"seeds": grid.tuning_seeds, "trials": tried}
    write_atomically(folder / "sweep.json", json.dumps(manifest, indent=1).encode())


def _rows(folder: Path, entries: list[Entry], failures: Failures) -> list[dict[str, Any]]:
    summaries = {each: Run(each.path).summary for _, _, each in entries if each.finished}
    figures = dict.fromkeys(
        key
        for summary in summaries.values()
        for key, value in summary.items()
        if isinstance(value, int | float | None) and key != "format_version"
    )
    searched = dict.fromkeys(key for cell, _, _ in entries for key in cell.tuned)
    if noted := [summary["notes"][0] for summary in summaries.values() if summary["notes"]]:
        logger.warning("%d runs have notes in their summaries; the first: %s", len(noted), noted[0])
    return [
        cell.labels
        | {key: cell.tuned.get(key) for key in searched if key not in cell.labels}
        | {"seed": seed}
        | {key: summaries.get(each, {}).get(key) for key in figures if key not in cell.labels}
        | {"folder": _relative(each, folder)}
        | {"error": None if each in summaries else failures[each].message}
        for cell, seed, each in entries
    ]


def _relative(run: RunFolder, folder: Path) -> str:
    """With forward slashes, which every system reads."""
    return Path(os.path.relpath(run.path, folder)).as_posix()


def _write_results(path: Path, rows: list[dict[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    write_atomically(path, text.getvalue().encode())
