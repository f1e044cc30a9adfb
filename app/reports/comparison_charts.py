"""The charts of a comparison: one for each setting, with all methods in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from windflower.reports.columns import Column
from windflower.reports.drawing import MAX_SERIES, Chart
from windflower.reports.groups import Gathered, Group
from windflower.reports.labels import describe, is_number, shown, with_options
from windflower.reports.learning_charts import COSTS, accuracy_chart
from windflower.reports.measures import Measure, chart_along, chart_of_groups
from windflower.reports.numbers import in_words, lowered, stem
from windflower.reports.page import Section

MAX_PANELS = 12
"""Settings beyond so many stand in the tables alone, until `--where` asks for them."""
_MAX_LINES, _USUAL_CHARTS = 12, 20
_Series = TypeVar("_Series")


def against_sections(
    gathered: Gathered, measures: Sequence[Measure], every: bool
) -> Iterator[Section]:
    """Measures against each numeric key. Unless `every` one is wanted, many settings get fewer."""
    for key in gathered.groups[0].values:
        places = {each.values[key] for each in gathered.groups} - {None}
        if key == "repeat" or not all(map(is_number, places)):
            continue
        others = (each for each in (gathered.method, *gathered.keys) if each != key)
        by = gathered.owners.get(key) or next(others, None)
        panels: list[tuple[Group, dict[str, list[Group]]]] = []
        for groups in _by_setting(gathered, key, by):
            series: dict[str, list[Group]] = {}
            for group in groups:
                labels = with_options(group.values | {key: None}, gathered.owners)
                name = replace(group, labels=labels).name([by] if by else [])
                series.setdefault(name, []).append(group)
            if any(len(each) > 1 for each in series.values()):
                panels.append((groups[0], series))
        for title, suffix, series in _panels(gathered, panels, (key, by), _MAX_LINES):
            looks = [gathered.look(groups[0], by) for groups in series.values()]
            drawn = measures if every else measures[: max(3, _USUAL_CHARTS // len(panels))]
            charts = [chart_along(series, key, measure, looks) for measure in drawn]
            yield _section(f"Against {lowered(in_words(key)[0])}{title}", charts, suffix)


def seed_sections(gathered: Gathered, measures: Sequence[Measure]) -> Iterator[Section]:
    for title, suffix, groups, looks in _methods(gathered, MAX_SERIES):
        charts = [chart_of_groups(groups, measure, looks) for measure in measures]
        yield _section(f"Seed by seed{title}", charts, suffix)


def round_sections(
    gathered: Gathered, columns: Sequence[Column], accuracy: bool, target: float | None
) -> Iterator[Section]:
    """Accuracy against each cost, and each column against the rounds."""
    for title, suffix, groups, looks in _methods(gathered, _MAX_LINES):
        charts = []
        for cost in COSTS if accuracy else ():
            histories = {
                name: [] if cost != "round" and group.ideal else list(group.histories.values())
                for name, group in groups.items()
            }
            charts.append(accuracy_chart(histories, cost, target, looks))
        for column in columns:
            runs = {
                name: [] if column.measure.is_cost and group.ideal else list(group.runs.values())
                for name, group in groups.items()
            }
            charts.append(column.chart(runs, looks))
        yield _section(f"{'Learning' if accuracy else 'Round by round'}{title}", charts, suffix)


def _by_setting(gathered: Gathered, *apart: str | None) -> list[list[Group]]:
    """The groups that agree in all keys but these."""
    settings: dict[tuple[object, ...], list[Group]] = {}
    for group in gathered.groups:
        setting = tuple(label for key, label in group.labels.items() if key not in apart)
        settings.setdefault(setting, []).append(group)
    return list(settings.values())


def _methods(
    gathered: Gathered, most: int
) -> Iterator[tuple[str, str, dict[str, Group], list[int]]]:
    """For each setting, its groups by name. A lone method's settings share a chart instead."""
    by, varying = gathered.method, gathered.varying
    if varying and by not in varying:
        by = varying[0]
    panels = [
        (groups[0], {group.name([by] if by else []): group for group in groups})
        for groups in _by_setting(gathered, by)
    ]
    for title, suffix, named in _panels(gathered, panels, (by,), most):
        yield title, suffix, named, [gathered.look(group, by) for group in named.values()]


def _panels(
    gathered: Gathered,
    settings: Sequence[tuple[Group, Mapping[str, _Series]]],
    apart: tuple[str | None, ...],
    most: int,
) -> Iterator[tuple[str, str, dict[str, _Series]]]:
    """Even shares of each setting's series, with the ends of their title and files' names."""
    keys = [key for key in gathered.keys if key not in apart]
    named = [key for key in gathered.varying if key not in apart]
    panels = []
    for group, series in settings:
        title = f", at {describe(group.labels, keys)}" if keys else ""
        suffix = "".join(f"-at-{_in_a_name(gathered, group, key)}" for key in named)
        items, shares = list(series.items()), -(-len(series) // most)
        size = -(-len(items) // shares)
        for share in range(shares):
            part = dict(items[share * size : (share + 1) * size])
            panels.append((title, suffix + f"-{share + 1}" * (shares > 1), part))
    cut = f" (of {len(panels):,} such charts; choose others with --where)"
    for title, suffix, part in panels[:MAX_PANELS]:
        yield title + cut * (len(panels) > MAX_PANELS), suffix, part


def _in_a_name(gathered: Gathered, group: Group, key: str) -> str:
    """A label, or its number if a file's name could not tell it from another."""
    labels = gathered.order[key]
    if len({stem(shown(label)).lower() for label in labels}) < len(labels):
        return f"no{gathered.look(group, key) + 1}"
    return stem(shown(group.labels[key]))


def _section(title: str, charts: Sequence[Chart], suffix: str) -> Section:
    drawn = (chart for chart in charts if any(map(len, chart.data.values())))
    return Section(title, [replace(chart, name=chart.name + suffix) for chart in drawn])
