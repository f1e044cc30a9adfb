"""`windflower.report` and `windflower.charts`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

from matplotlib.figure import Figure

from windflower.core.errors import UserError
from windflower.naming import new_folder
from windflower.reports.comparison import comparison_page
from windflower.reports.drawing import compose
from windflower.reports.page import Page, replace_page
from windflower.reports.run import run_page
from windflower.reports.sources import is_run, is_sweep, runs_of
from windflower.reports.style import Style, load_style
from windflower.results import Run, load

Folder: TypeAlias = str | os.PathLike[str] | Run
StyleSource: TypeAlias = str | Path | Style


class Choices(TypedDict, total=False):
    """What a report shows."""

    baseline: str | Mapping[str, Any] | None
    """A value of a key in which the runs differ, or `KEY=VALUE`."""
    target: float | None
    """An accuracy from 0 to 1."""
    where: Mapping[str, Any] | None
    """Keys, each with the value or the values to keep."""
    metrics: str | Sequence[str] | None
    """Built-in metrics, recorded columns, or numbers of the summary."""
    pivot: str | None
    """A key whose values become the columns of a table for each metric."""


def report(
    *folders: Folder | Iterable[Folder],
    out: str | Path | None = None,
    style: StyleSource | Sequence[StyleSource] = (),
    **choices: Unpack[Choices],
) -> Path:
    """Report on a run, or compare a sweep's runs or several runs; returns the page's path.

    Each chart is also written as PDF and CSV, and each table as CSV and LaTeX. `out` defaults to
    the folder itself if there is one, and else to a new folder under `runs/`. `style` is "ieee",
    "ieee-latex", a matplotlib style file, a dictionary of its settings, or a list of these.

    `choices` are `baseline`, `target`, `where`, `metrics` and `pivot`, as for `windflower report`.
    `target` is an accuracy from 0 to 1, and `where` maps keys to the values to keep.
    """
    paths, look = _all_paths(folders), _style(style)
    folder = paths[0] if out is None and len(paths) == 1 else new_folder("comparison", out)
    return replace_page(_page(paths, folder.name, choices), folder, look)


def charts(
    *folders: Folder | Iterable[Folder],
    style: StyleSource | Sequence[StyleSource] = (),
    **choices: Unpack[Choices],
) -> dict[str, Figure]:
    """The charts of `report` as matplotlib figures, by the names of their files. Writes nothing.

    Examples:
        >>> run = windflower.run("usem-svm", set={"rounds": 5}, report=False)
        >>> windflower.charts(run, style="ieee")["accuracy-by-energy"].axes[0].get_ylabel()
        'Test accuracy (%)'
    """
    look, page = _style(style), _page(_all_paths(folders), "", choices)
    return {c.name: compose([c], style=look) for section in page.sections for c in section.charts}


def _page(paths: list[Path], title: str, choices: Choices) -> Page:
    if unknown := choices.keys() - Choices.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    target, metrics = choices.get("target"), choices.get("metrics") or ()
    if target is not None and not 0 < target <= 1:
        raise UserError(f"target: should be an accuracy from 0 to 1, such as 0.9, not {target:g}")
    names = [each.strip() for each in (metrics.split(",") if isinstance(metrics, str) else metrics)]
    if len(paths) > 1 or is_sweep(paths[0]) or not is_run(paths[0]):
        options: dict[str, Any] = {**choices, "metrics": names}
        return comparison_page(paths, title, **options)
    for name in "baseline", "where", "pivot":
        if choices.get(name):
            raise UserError(f"{name}: one run has nothing to be compared with; name more folders")
    return run_page(load(paths[0], unfinished=True), target, names)


def _style(style: StyleSource | Sequence[StyleSource]) -> Style:
    return load_style([style] if isinstance(style, str | Path | Mapping) else style)


def _all_paths(folders: Iterable[Folder | Iterable[Folder]]) -> list[Path]:
    paths = list(dict.fromkeys(path for each in folders for path in _paths(each)))
    if not paths:
        raise UserError("name the folder of at least one run or sweep")
    return paths


def _paths(source: Folder | Iterable[Folder]) -> list[Path]:
    if isinstance(source, Run):
        return [source.path]
    if isinstance(source, str | os.PathLike):
        return [Path(source).expanduser().resolve()]
    if swept := getattr(source, "attrs", {}).get("folder"):  # what `windflower.sweep` returns
        return _rows(source, swept)
    return [path for each in source for path in _paths(each)]


def _rows(results: Any, sweep: Path) -> list[Path]:
    """A filtered frame keeps its `attrs`, and stands only for the runs that are left in it."""
    if "folder" not in results:
        raise UserError("report: pass the sweep's results as a data frame with its folder column")
    kept = [(sweep / each).resolve() for each in results["folder"]]
    return [sweep] if set(kept) == runs_of(sweep) else kept
