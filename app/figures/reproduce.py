"""Run the figures' sweeps, and draw them."""

import sys
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes

from windflower.core.errors import RunError, UserError
from windflower.core.settings import suggest
from windflower.figures.catalogue import FIGURES, Experiment
from windflower.reports.baseline import choose_baseline
from windflower.reports.comparison_tables import differences_table, means_table, ratios_table
from windflower.reports.drawing import Chart, render
from windflower.reports.groups import gather
from windflower.reports.page import Page, Section, check_page_free, write_page
from windflower.reports.style import VERMILION
from windflower.sweeps.grid import make_grid
from windflower.sweeps.study import run_study

_DEFINITION = "sweep.toml"


class Reproduction(NamedTuple):
    page: Path
    runs: int
    skipped: int
    """Runs that were finished already, by an earlier start or for another figure."""


def reproduce(
    figures: Sequence[str] = (),
    *,
    quick: bool = False,
    out: str | Path | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Reproduction:
    """Write each figure (by default, all) as PDF and PNG, and one page with them and their tables.

    All sweeps keep their runs in one folder, so none is made twice, however often this is called.
    """
    for name in figures:
        if name not in FIGURES:
            raise UserError(f"unknown figure '{name}'; {suggest(name, FIGURES)}")
    chosen = {name: FIGURES[name] for name in figures or FIGURES}
    folder = Path(out or f"runs/figures{'-quick' * quick}").expanduser().resolve()
    check_page_free(folder)
    for experiment in (each for experiments in chosen.values() for each in experiments):
        copy = folder / experiment.name / _DEFINITION
        ours = {experiment.definition(shrunk).encode() for shrunk in (False, True)}
        if copy.exists() and copy.read_bytes() not in ours:
            raise UserError(
                f"{copy} differs from Windflower's own definition and would be overwritten; move "
                "it elsewhere and run it with `windflower sweep`, or choose another --out"
            )
    sections: list[Section] = []
    runs = skipped = 0
    for name, experiments in chosen.items():
        for experiment in experiments:
            if progress:
                print(experiment.title, file=sys.stderr, flush=True)
            text, home = experiment.definition(quick), folder / experiment.name
            grid, store = make_grid(tomllib.loads(text)), folder / "runs"
            study = run_study(grid, home, jobs=jobs, report=False, progress=progress, store=store)
            (home / _DEFINITION).write_text(text, encoding="utf-8")
            if study.errors:
                raise RunError(
                    f"{name}: {len(study.errors)} runs failed, so it is not drawn; the same "
                    f"command tries them again. The first: {study.errors[0]}"
                )
            runs, skipped = runs + len(study.rows), skipped + study.skipped
            sections.append(_section(experiment, home, quick))
        _save_figure(sections[-len(experiments) :], folder / name)
    page = Page(
        title="The papers' figures",
        subtitle="Means over seeds, with 95% intervals. Each figure's folder holds its "
        f"{_DEFINITION}: copy it, change it, and run it with `windflower sweep`.",
        notes=["Quick runs show that everything works; do not cite them."] * quick,
        sections=sections,
    )
    return Reproduction(write_page(page, folder, files=True), runs, skipped)


def _save_figure(sections: Sequence[Section], stem: Path) -> None:
    charts = [chart for section in sections for chart in section.charts]
    for kind, content in render(charts, ["pdf", "png"], min(2, len(charts))).items():
        stem.with_suffix(f".{kind}").write_bytes(content)


def _section(experiment: Experiment, home: Path, quick: bool) -> Section:
    gathered, measures = gather([home]), experiment.measures
    baseline = choose_baseline(gathered, experiment.baseline)
    charts = [panel(gathered.groups) for panel in experiment.panels]
    tables = [
        means_table(gathered, measures),
        differences_table(gathered, measures, baseline),
        ratios_table(gathered, measures, baseline),
    ]
    if quick:
        charts = [_stamped(chart, experiment.shrinkage) for chart in charts]
        tables = [replace(each, caption=f"{each.caption} Quick run.") for each in tables]
    prefix = f"{experiment.name}{'-quick' * quick}-"
    return Section(
        experiment.title,
        [replace(chart, name=prefix + chart.name) for chart in charts],
        [replace(table, name=prefix + table.name, folded=True) for table in tables],
    )


def _stamped(chart: Chart, caption: str) -> Chart:
    """The mark goes into the picture, which may travel without its page."""

    def draw(axes: Axes) -> None:
        chart.draw(axes)
        axes.set_title("quick run", loc="right", y=1, pad=1, size=6.5, color=VERMILION)

    return replace(chart, caption=caption, draw=draw)
