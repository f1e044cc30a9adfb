"""Accuracy against what it cost, for one run or for groups of seeds."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np
from matplotlib.axes import Axes

from windflower.reports.digest import History
from windflower.reports.drawing import (
    Chart,
    Curve,
    curve_data,
    draw_curves,
    fit_scale,
    label_axes,
    whole_ticks,
)
from windflower.reports.statistics import margins
from windflower.reports.style import MUTED

COSTS = {
    "round": ("rounds", "Round"),
    "energy_j": ("energy", "Energy spent (J)"),
    "elapsed_s": ("time", "Emulated time (s)"),
}
_ACCURACY = "Test accuracy (%)"
_MEANINGS = {
    "round": "The global model on the server's test set.",
    "energy_j": "All that devices and any backhaul spent, failed uploads included.",
    "elapsed_s": "The emulator's clock: downloads, computing, uploads and waiting.",
}


def accuracy_chart(
    groups: Mapping[str, Sequence[History]],
    cost: str,
    target: float | None = None,
    looks: Sequence[int] = (),
) -> Chart:
    """`groups` maps labels to their seeds' histories; `cost` is a key of `COSTS`."""
    noun, caption = COSTS[cost][0], _MEANINGS[cost]
    named = zip(groups.items(), looks or range(len(groups)), strict=True)
    curves = [_mean_curve(label, seeds, cost, look) for (label, seeds), look in named if seeds]
    if cost != "round" and any(len(histories) > 1 for histories in groups.values()):
        caption += " Both axes are means over seeds at each evaluated round."
    draw = partial(_draw, curves=curves, cost=cost, target=target)
    data = curve_data(curves, COSTS[cost][1], _ACCURACY)
    return Chart(f"accuracy-by-{noun}", f"Accuracy against {noun}", caption, draw, data)


def _mean_curve(label: str, histories: Sequence[History], cost: str, look: int) -> Curve:
    """Accuracy in percent, at the rounds that every seed evaluated."""
    rounds = reduce(np.intersect1d, (history.round for history in histories))
    stacked = np.stack([np.array(each)[:, np.isin(each.round, rounds)] for each in histories])
    accuracy = 100 * stacked[:, History._fields.index("accuracy")]
    spent = stacked[:, History._fields.index(cost)]
    return Curve(label, spent.mean(axis=0), accuracy.mean(axis=0), margins(accuracy), look)


def _draw(axes: Axes, curves: list[Curve], cost: str, target: float | None) -> None:
    ends = [curve.x[-1] for curve in curves if len(curve.x)]
    if cost == "round":
        whole_ticks(axes.xaxis)
    else:
        fit_scale(axes, "x", ends, ratio=10)
    draw_curves(axes, curves)
    if target is not None:
        axes.axhline(100 * target, color=MUTED, linewidth=0.7, dashes=(2, 3), label="Target")
    if axes.get_xscale() == "linear":
        axes.set_xlim(0, 1.04 * max(ends, default=0) or 1)
    low, high = axes.get_ylim()
    slack = max(0, 10 - (high - low)) / 2  # a flat curve should look flat
    axes.set_ylim(max(low - slack, -1), min(high + slack, 101))
    label_axes(axes, COSTS[cost][1], _ACCURACY)
