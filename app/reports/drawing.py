"""The look of every chart, and its way to SVG, PDF or PNG.

Margins are fixed and the legend gets a strip of its own below the axes, so nothing overlaps and no
layout engine runs, which would double the time.
"""

import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from windflower.core.arrays import Floats
from windflower.core.errors import UserError
from windflower.reports.numbers import compact
from windflower.reports.statistics import estimate
from windflower.reports.style import GREY, Style, look_of, styled
from windflower.reports.typeset import for_matplotlib, ruler, wrap

MAX_SERIES = 8
"""So many have colours of their own."""

_LEFT, _RIGHT, _BOTTOM, _TOP, _TITLE = 5.6, 1.8, 3.8, 1.1, 2.2  # in font sizes
_MAX_LINES = 4  # of a name in a legend
_UNDATED: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": {"CreationDate": None},
    "png": {},
}


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its file."""
    title: str
    caption: str
    draw: Callable[[Axes], object]
    """Artists with a label appear in the legend."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """What is drawn, as the columns of its CSV file."""


class Curve(NamedTuple):
    label: str
    x: Floats
    y: Floats
    margin: Floats
    """Half the width of the band around `y`; NaN for none."""
    look: int = 0


def curve_data(curves: Sequence[Curve], x: str, y: str) -> dict[str, list[Any]]:
    """A row for each point."""
    rows = [(c.label, *point) for c in curves for point in zip(c.x, c.y, c.margin, strict=True)]
    names = "Series", x, y, f"{y} 95% margin"
    return {name: [row[index] for row in rows] for index, name in enumerate(names)}


def draw_curves(axes: Axes, curves: Sequence[Curve]) -> None:
    opacity = min(0.15, 0.35 / max(1, len(curves)))
    for curve in curves:
        look, step = look_of(curve.look), max(1, len(curve.x) // 7)
        axes.plot(
            curve.x, curve.y, markevery=(curve.look % step, step), label=_keyed(curve.label), **look
        )
        low, high = curve.y - curve.margin, curve.y + curve.margin
        if len(curve.x) == 1:
            axes.vlines(curve.x, low, high, color=look["color"], linewidth=0.8)
        elif np.isfinite(curve.margin).any():
            axes.fill_between(curve.x, low, high, color=look["color"], alpha=opacity, linewidth=0)
    if curves:
        _trim_below(axes, "y", np.concatenate([curve.y for curve in curves]))


def draw_by_round(axes: Axes, curves: Sequence[Curve], label: str) -> None:
    whole_ticks(axes.xaxis)
    draw_curves(axes, curves)
    label_axes(axes, "Round", label)


def draw_stack(axes: Axes, edges: Floats, layers: Iterable[tuple[str, Any, Floats]]) -> None:
    """Each layer is a label, a colour, and its thickness between the edges."""
    below = np.zeros(len(edges) - 1)
    for label, colour, amounts in layers:
        axes.stairs(below + amounts, edges, baseline=below, fill=True, color=colour, label=label)
        below = below + amounts
    axes.set_xlim(edges[0], edges[-1])
    whole_ticks(axes.xaxis)


def draw_rows(axes: Axes, samples: Mapping[str, Floats], looks: Sequence[int]) -> None:
    """For each name its values as ticks, and their mean with its interval if all are finite."""
    left, room = axes.get_yaxis_transform(), 0.85 * 72 * rcParams["figure.figsize"][0]
    for row, (name, values) in enumerate(samples.items()):
        look, never = look_of(looks[row]), np.isinf(values).sum()
        name = _shortened(name, room * (0.6 if never else 1))
        name += f" ({never} of {len(values)} never)" if never else ""
        axes.text(0.015, row - 0.18 - 0.02 * len(samples), name, transform=left)
        axes.plot(values, np.full(len(values), row), "|", color=GREY, ms=5.5, mew=0.8)
        if not never and (found := estimate(values)):
            low, high = found.mean - found.margin, found.mean + found.margin
            axes.plot([low, high], [row, row], color=look["color"], linewidth=1.8)
            axes.plot(found.mean, row, marker=look["marker"], color=look["color"], ms=5.5)
    axes.set(ylim=(len(samples) - 0.55, -0.85), yticks=[])
    _trim_below(axes, "x", np.concatenate(list(samples.values())))


def _trim_below(axes: Axes, which: str, values: Floats) -> None:
    """An interval may reach below zero, where no amount can lie; the axis need not follow it."""
    low, high = getattr(axes, f"get_{which}lim")()
    values = values[np.isfinite(values)]
    if values.size and values.min() >= 0:
        logarithmic = getattr(axes, f"get_{which}scale")() == "log"
        floor = values[values > 0].min() / 5 if logarithmic else -0.02 * high
        axes.set(**{f"{which}lim": (max(low, floor), high)})


def _keyed(label: str) -> str:
    """A user's name as a legend's label: matplotlib would hide one that begins with `_`."""
    return f" {label}" if label.startswith("_") else label


def label_axes(axes: Axes, x: str, y: str) -> None:
    across, up = 72 * np.array(rcParams["figure.figsize"])
    axes.set_xlabel(_shortened(x, 0.85 * across))
    axes.set_ylabel(_shortened(y, 0.85 * up))


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def fit_scale(axes: Axes, which: str, drawn: ArrayLike, ratio: float = 50) -> None:
    """Make the "x" or "y" axis logarithmic if a linear one would hide the smaller values."""
    axis, values = getattr(axes, f"{which}axis"), np.extract(np.isfinite(drawn), drawn)
    if values.size and 0 < ratio * values.min() < values.max():
        axes.set(**{f"{which}scale": "log"})
        axis.set_major_formatter(lambda value, _: compact(value))
        axis.get_major_locator().set_params(numticks=7)
        axis.set_minor_locator(NullLocator())
    elif len(set(values)) > 1 and not (values % 1).any():
        whole_ticks(axis)


def render(
    charts: Sequence[Chart], formats: Sequence[str], columns: int = 1, style: Style | None = None
) -> dict[str, bytes]:
    """One figure in each format."""
    figure, files = compose(charts, columns, style), {}
    for kind in formats:
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=170, metadata=_UNDATED[kind])
        files[kind] = file.getvalue()
    return files


class _StyledFigure(Figure):
    """Matplotlib reads some settings, such as the kind of font in a PDF, only when it saves."""

    style: Style

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled(self.style):
            try:
                super().savefig(*arguments, **options)
            except RuntimeError as error:
                if not rcParams["text.usetex"]:
                    raise
                cause = "".join(re.findall(r"(?m)^! .*", str(error))[:1]) or error
                raise UserError(f"style: text.usetex is on, and LaTeX failed: {cause}") from None

    def _repr_png_(self) -> bytes:
        """A notebook shows other figures only after pyplot was imported."""
        self.savefig(file := io.BytesIO(), format="png", dpi=150)
        return file.getvalue()


def compose(charts: Sequence[Chart], columns: int = 1, style: Style | None = None) -> Figure:
    """Charts in a grid over one legend."""
    with styled(style or {}):
        figure = _StyledFigure()
        figure.style = style or {}
        sizes = rcParams["axes.labelsize"], rcParams["xtick.labelsize"], rcParams["ytick.labelsize"]
        em = max(FontProperties(size=size).get_size_in_points() for size in sizes) / 72
        cell_width, cell_height = rcParams["figure.figsize"]
        across, up = cell_width - (_LEFT + _RIGHT) * em, cell_height - (_BOTTOM + _TOP) * em
        offsets = 4.2 * em / across, 2.25 * em / up
        panels = [_panel(figure, chart, len(charts) > 1, offsets) for chart in charts]
        cell_height += _TITLE * em * (len(charts) > 1)
        width = columns * cell_width
        height = -(-len(charts) // columns) * cell_height + _add_legend(figure, panels, width)
        figure.set_size_inches(width, height)
        for index, axes in enumerate(panels):
            row, column = divmod(index, columns)
            spare = 0 if axes.get_ylabel() else (_LEFT - _RIGHT) * em
            left = column * cell_width + _LEFT * em - spare
            bottom = height - (row + 1) * cell_height + _BOTTOM * em
            axes.set_position(
                (left / width, bottom / height, (across + spare) / width, up / height)
            )
    return figure


def _tick(axis: Axis, value: float, _: int) -> str:
    """All ticks of an axis share one prefix."""
    return compact(value, like=max(map(abs, axis.get_view_interval())))


def _panel(figure: Figure, chart: Chart, titled: bool, offsets: tuple[float, float]) -> Axes:
    axes = figure.add_axes((0, 0, 1, 1))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(partial(_tick, axis))
    # Fixed places spare matplotlib from measuring every tick's label.
    axes.yaxis.set_label_coords(-offsets[0], 0.5)
    axes.xaxis.set_label_coords(0.5, -offsets[1])
    title = axes.set_title(chart.title * titled, loc="left", y=1.02, size=8.5, weight="bold")
    chart.draw(axes)
    for text in title, axes.xaxis.label, axes.yaxis.label, *axes.texts:
        text.set_text(for_matplotlib(text.get_text()))
    return axes


def _shortened(text: str, room: float) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    width = ruler(FontProperties())
    if width(text) <= room:
        return text
    pieces = wrap(text, room / 2.2, width)
    return f"{pieces[0]}…{pieces[-1]}" if len(pieces) > 1 else text


def _add_legend(figure: Figure, panels: list[Axes], inches: float) -> float:
    """Returns the height that it needs, in inches."""
    keys: dict[str, Artist] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        keys |= dict(zip(labels, handles, strict=True))
    if not keys:
        return 0
    font = FontProperties(size=rcParams["legend.fontsize"])
    em, width = font.get_size_in_points(), ruler(font)
    gaps = "legend.handlelength", "legend.handletextpad", "legend.columnspacing"
    key = em * sum(rcParams[gap] for gap in gaps)  # type: ignore[index]
    room = 0.97 * 72 * inches
    wrapped = [wrap(label, room - key - em, width) for label in keys]
    wrapped = [w if len(w) <= _MAX_LINES else [*w[: _MAX_LINES - 1], f"…{w[-1]}"] for w in wrapped]
    widths = [max(map(width, lines)) + key for lines in wrapped]
    fitting = (
        columns
        for columns in range(len(keys), 1, -1)
        if sum(map(max, np.array_split(widths, columns))) <= room
    )
    columns = next(fitting, 1)
    labels = [for_matplotlib("\n".join(lines)) for lines in wrapped]
    figure.legend(list(keys.values()), labels, loc="lower center", ncols=columns, borderaxespad=0.1)
    heights = np.array_split([len(lines) for lines in wrapped], columns)
    return em / 72 * (0.7 + 1.5 * float(max(map(sum, heights))))
