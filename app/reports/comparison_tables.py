"""The tables of a comparison."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from windflower.reports.baseline import pairs
from windflower.reports.groups import Gathered, Group
from windflower.reports.labels import Labels, describe, is_number, shown
from windflower.reports.measures import Measure
from windflower.reports.numbers import count, heading, headings
from windflower.reports.statistics import (
    Censored,
    Estimate,
    Signs,
    estimate,
    paired_difference,
    paired_ratio,
)
from windflower.reports.tables import Cell, Exact, Table, text

_UNCORRECTED = "with no correction for making many comparisons."
_NEVER = {
    Censored: " Costs to the target are medians, with the seeds that reach it in parentheses.",
    Signs: " Where some seeds never reach the target: how many cost less (↓) and more (↑) than the "
    "baseline's, with a sign test.",
}


def means_table(
    gathered: Gathered, measures: Sequence[Measure], baseline: Labels | None = None
) -> Table:
    groups, first = gathered.groups, len(_keys(gathered)) + 1
    found = zip(groups, *(measure.over(groups) for measure in measures), strict=True)
    rows = [[*_labels(group), len(group.runs), *cells] for group, *cells in found]
    starred = {
        (row, column)
        for column, measure in enumerate(measures, first)
        for row in _differing(groups, measure, baseline)
    }
    header = ["Seeds", *(measure.label for measure in measures)]
    caption = f"{_means(rows)}{_stars(baseline)}".strip()
    return _table(gathered, "means", "Means", caption, header, rows, starred=starred)


def pivot_table(gathered: Gathered, key: str, measure: Measure, baseline: Labels) -> Table:
    """One measure, with a column for each value of `key`."""
    groups, place = gathered.groups, gathered.keys.index(key)
    values = [each for each in gathered.order[key] if any(g.labels[key] == each for g in groups)]
    keys, differing = [k for k in gathered.keys if k != key], _differing(groups, measure, baseline)
    rows: dict[tuple[Any, ...], list[Cell]] = {}
    starred = set()
    for index, (group, cell) in enumerate(zip(groups, measure.over(groups), strict=True)):
        labels, rest = _labels(group), tuple(group.labels[each] for each in keys)
        del labels[place]
        column = len(keys) + values.index(group.labels[key])
        rows.setdefault(rest, [*labels, *[None] * len(values)])[column] = cell
        if index in differing:
            starred.add((list(rows).index(rest), column))
    seeds = sorted({len(group.runs) for group in groups})
    over = f"{seeds[0]} to " * (len(seeds) > 1) + count(seeds[-1], "seed")
    caption = f"{over}.{_means(rows.values())}{_stars(baseline)}"
    header, name = list(map(shown, values)), f"pivot-{measure.name}"
    options: dict[str, Any] = {"starred": starred, "span": heading(key)}
    return _table(gathered, name, measure.label, caption, header, [*rows.values()], keys, **options)


def differences_table(gathered: Gathered, measures: Sequence[Measure], baseline: Labels) -> Table:
    compared, first = pairs(gathered.groups, baseline), len(_keys(gathered)) + 1
    found = [
        [paired_difference(each.by_seed(group), each.by_seed(other)) for each in measures]
        for group, other in compared
    ]
    rows = [
        [*_labels(group), len(group.runs.keys() & other.runs.keys()), *cells]
        for (group, other), cells in zip(compared, found, strict=True)
    ]
    bold = {
        (row, column)
        for row, cells in enumerate(found)
        for column, cell in enumerate(cells, first)
        if cell and cell.excludes_zero
    }
    header = ["Pairs", *(measure.label.replace("(%)", "(points)") for measure in measures)]
    caption = (
        "Each run minus the baseline's run on the same seed: mean ± half the 95% interval. "
        f"Bold where it differs from 0, {_UNCORRECTED}"
    )
    title = f"Paired differences from {describe(baseline)}"
    options: dict[str, Any] = {"bold": bold, "span": f"Difference from {describe(baseline)}"}
    return _table(gathered, "differences", title, caption, header, rows, **options)


def ratios_table(gathered: Gathered, measures: Sequence[Measure], baseline: Labels) -> Table:
    rows = [
        [*_labels(group), *(paired_ratio(m.by_seed(group), m.by_seed(other)) for m in measures)]
        for group, other in pairs(gathered.groups, baseline)
    ]
    caption = (
        "The mean divided by the baseline's mean, on the seeds that both have, ± half a "
        "first-order 95% interval."
    )
    header, span = [measure.title for measure in measures], f"Ratio to {describe(baseline)}"
    title = f"Ratios to {describe(baseline)}"
    return _table(gathered, "ratios", title, caption, header, rows, span=span, folded=True)


def target_tables(
    gathered: Gathered, costs: Sequence[Measure], target: float, baseline: Labels
) -> list[Table]:
    """`costs` are the rounds, energy and time to the target."""
    rows = []
    for group in (group for group in gathered.groups if group.histories):
        seeds = [list(cost.by_seed(group).values()) for cost in costs]
        never = sum(map(math.isinf, seeds[0]))
        means = [None if never else estimate(each) for each in seeds]
        medians = [float(np.median(each)) if each else None for each in seeds]
        rows.append([*_labels(group), len(seeds[0]), never, *means, *medians])
    header = ["Seeds", "Never reached", "Rounds", "Energy (J)", "Time (s)"]
    header += ["Median rounds", "Median energy (J)", "Median time (s)"]
    caption = (
        "Up to the first evaluation at or above the target. A mean, ± half its 95% interval, needs "
        "every run to reach it. The medians count the other runs as infinite."
    )
    title = f"Cost of reaching {100 * target:g}% accuracy"
    tables = [_table(gathered, "target", title, caption, header, rows, span=title)]
    if baseline and rows:
        paired = differences_table(gathered, costs, baseline)
        title = f"{title}: p{paired.title[1:]}"
        tables.append(replace(paired, name="target-differences", title=title))
    return tables


def default_target(groups: Sequence[Group]) -> float | None:
    """95% of the best mean final accuracy, rounded down to a whole percent."""
    finals = [
        np.mean([history.accuracy[-1] for history in group.histories.values()])
        for group in groups
        if group.histories
    ]
    return math.floor(95 * max(finals) + 1e-9) / 100 if finals else None


def other_keys_table(gathered: Gathered) -> Table:
    groups = gathered.groups
    values = {key: [group.others[key] for group in groups] for key in groups[0].others}
    rows = [
        [key, *("none" if value is None else shown(value) for value in each)]
        for key, each in values.items()
        if len(set(each)) > 1
    ]
    header = ["Key", *(group.name() for group in groups)]
    caption = "A difference in the results may come from any of these."
    return Table("other-keys", "Other keys that differ", caption, header, rows)


def failures_table(gathered: Gathered) -> Table:
    rows = [[each.folder.name, each.cause] for each in gathered.failures]
    caption = "They are left out of all means."
    return Table("failures", "Runs that did not finish", caption, ["Run", "Cause"], rows)


def _table(
    gathered: Gathered,
    name: str,
    title: str,
    caption: str,
    header: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    keys: Sequence[str] | None = None,
    **options: Any,
) -> Table:
    """What is the same in every row moves from its column into the title or the caption."""
    keys = _keys(gathered) if keys is None else keys
    words = headings(keys)
    if fixed := {key: label for key, label in gathered.fixed.items() if key in keys}:
        title, words = f"{title}, at {describe(fixed)}", words | dict.fromkeys(fixed)
    sizes: set[Any] = {row[len(keys)] for row in rows if header}
    if header[:1] in (["Seeds"], ["Pairs"]) and len(sizes) == 1:
        words[header[0]], caption = None, f"{count(sizes.pop(), 'seed')}. {caption}"
    kinds = {type(cell) for row in rows for cell in row}
    caption += "".join(note for kind, note in _NEVER.items() if kind in kinds)
    header = [*keys, *header]
    return Table(name, title, caption, header, rows, headings=words, keys=len(keys), **options)


def _differing(groups: list[Group], measure: Measure, baseline: Labels | None) -> set[int]:
    """The places of the groups whose paired difference from the baseline is significant."""
    clear = {
        id(group)
        for group, other in (pairs(groups, baseline) if baseline else ())
        if (found := paired_difference(measure.by_seed(group), measure.by_seed(other)))
        and found.excludes_zero
    }
    return {index for index, group in enumerate(groups) if id(group) in clear}


def _means(rows: Iterable[Sequence[Cell]]) -> str:
    found = any(isinstance(cell, Estimate) for row in rows for cell in row)
    return " Means ± half the 95% Student interval." * found


def _stars(baseline: Labels | None) -> str:
    if not baseline:
        return ""
    return f" A star: differs from {describe(baseline)} in a paired test at 5%, {_UNCORRECTED}"


def _keys(gathered: Gathered) -> list[str]:
    return gathered.keys or ["Runs"]


def _labels(group: Group) -> list[Cell]:
    """An oracle is marked on its first label that is a name."""
    labels: list[Cell] = [
        Exact(value) if is_number(value) else shown(value) for value in group.labels.values()
    ] or ["all"]
    if group.oracle and "oracle" not in labels:
        first = next((index for index, each in enumerate(labels) if isinstance(each, str)), 0)
        labels[first] = f"{text(labels[first])} (oracle)"
    return labels
