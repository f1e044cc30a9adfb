"""The figures by which groups of runs are compared."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from windflower.reports.drawing import (
    Chart,
    Curve,
    curve_data,
    draw_curves,
    draw_rows,
    fit_scale,
    label_axes,
)
from windflower.reports.groups import Group
from windflower.reports.numbers import heading, lowered, stem
from windflower.reports.statistics import Censored, Estimate, cost_to_reach, estimate, summarise
from windflower.results import Run


class Measure(NamedTuple):
    name: str
    label: str
    """With its unit."""
    of: Callable[[Run], float | None]
    is_cost: bool = False
    censored: bool = False
    """Whether a run's value may be infinite."""

    def by_seed(self, group: Group) -> dict[int, float]:
        if self.is_cost and group.ideal:
            return {}
        values = {seed: self.of(run) for seed, run in group.runs.items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def over(self, groups: Sequence[Group]) -> list[Estimate | Censored | None]:
        return summarise([list(self.by_seed(group).values()) for group in groups])

    @property
    def title(self) -> str:
        return self.label.partition(" (")[0]


def summarised(key: str, scale: float = 1) -> Callable[[Run], float | None]:
    return lambda run: None if run.summary[key] is None else scale * run.summary[key]


ACCURACY = Measure("accuracy", "Final accuracy (%)", summarised("final_accuracy", 100))
SCHEDULED = Measure("scheduled", "Devices on air a round", summarised("mean_scheduled"))
DELIVERED = Measure("delivered", "Uploads delivered a round", summarised("mean_delivered"))
ENERGY = Measure("energy", "Energy spent (J)", summarised("energy_j"), is_cost=True)
WASTED = Measure("wasted", "Energy wasted (J)", summarised("wasted_j"), is_cost=True)
TIME = Measure("time", "Emulated time (s)", summarised("elapsed_s"), is_cost=True)
FAIRNESS = Measure("fairness", "Fairness (Jain's index)", summarised("fairness"))
MEASURES = (ACCURACY, SCHEDULED, DELIVERED, ENERGY, WASTED, TIME, FAIRNESS)
_COSTS = ("round", "Rounds", ""), ("energy_j", "Energy", " (J)"), ("elapsed_s", "Time", " (s)")


def costs_to_reach(groups: Sequence[Group], target: float) -> list[Measure]:
    """Rounds, energy and time up to the first evaluation that meets the target."""
    histories = {g.runs[seed]: each for g in groups for seed, each in g.histories.items()}

    def cost(field: str, run: Run) -> float | None:
        found = histories.get(run)
        return cost_to_reach(found.accuracy, getattr(found, field), target) if found else None

    return [
        Measure(
            f"{noun.lower()}-to-target",
            f"{noun} to {100 * target:g}%{unit}",
            partial(cost, field),
            is_cost=field != "round",
            censored=True,
        )
        for field, noun, unit in _COSTS
    ]


def chart_along(
    series: Mapping[str, list[Group]], key: str, measure: Measure, looks: Sequence[int] = ()
) -> Chart:
    """A method that does not have the key is a level line."""
    places = {group.values[key] for groups in series.values() for group in groups} - {None}
    curves = []
    for look, (name, groups) in zip(looks or range(len(series)), series.items(), strict=True):
        points = sorted(
            (x, *point)
            for group in groups
            if (point := _point(measure, group))
            for x in (places if group.values[key] is None else [group.values[key]])
        )
        if points:
            x, y, margin = np.array(points, dtype=np.float64).T
            curves.append(Curve(name, x, y, margin, look))
    label, caption = measure.label, ""
    if measure.censored:
        label = f"Median {lowered(label)}"
        caption = "A point is missing where half of the seeds or more never reached the target."
    draw = partial(_draw_along, curves=curves, x=heading(key), y=label)
    data = curve_data(curves, key, label)
    return Chart(f"{measure.name}-against-{stem(key)}", measure.title, caption, draw, data)


def chart_of_groups(groups: Mapping[str, Group], measure: Measure, looks: Sequence[int]) -> Chart:
    """A row for each group: its seeds, and their mean with its interval."""
    seeds = {name: measure.by_seed(group) for name, group in groups.items()}
    samples = {name: np.array(list(each.values()), dtype=float) for name, each in seeds.items()}

    def draw(axes: Axes) -> None:
        fit_scale(axes, "x", np.concatenate(list(samples.values())))
        draw_rows(axes, samples, looks)
        label_axes(axes, measure.label, "")

    rows = [(name, *pair) for name, each in seeds.items() for pair in each.items()]
    data = dict(zip(("Series", "Seed", measure.label), zip(*rows, strict=True), strict=False))
    return Chart(measure.name, measure.title, "", draw, data)


def _point(measure: Measure, group: Group) -> tuple[float, float] | None:
    """Its height and margin. A line of medians stays comparable when some runs never arrive."""
    values = list(measure.by_seed(group).values())
    return (float(np.median(values)), np.nan) if measure.censored and values else estimate(values)


def _draw_along(axes: Axes, curves: list[Curve], x: str, y: str) -> None:
    label_axes(axes, x, y)
    if curves:
        heights = np.concatenate([curve.y for curve in curves])
        fit_scale(axes, "x", np.concatenate([curve.x for curve in curves]))
        highest = heights[np.isfinite(heights)].max(initial=0)
        fit_scale(axes, "y", heights)
        draw_curves(axes, curves)
        if axes.get_yscale() == "linear" and 0 <= heights.min() < highest / 2:
            axes.set_ylim(bottom=0)
