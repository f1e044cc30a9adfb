"""Charts of the columns that only some runs have. Each reads only the few rows that it needs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from windflower.core.streams import stream
from windflower.radio.settling import Status
from windflower.reports.columns import columns_of
from windflower.reports.device_charts import STATUS_LOOKS
from windflower.reports.digest import read_columns
from windflower.reports.drawing import Chart, draw_stack, label_axes, whole_ticks
from windflower.reports.style import AMBER, GREY, INK, MUTED, NAVY, VERMILION, look_of
from windflower.results import Run
from windflower.server.record.reading import STATUSES, StoredTable
from windflower.server.record.tables import Columns

_MIN_UPLOADS, _MAX_ROWS, _MAX_ROUND_ENDS = 60, 30, 40  # of the activity
_MAX_BARS = 50  # of staleness
_MAX_PATHS, _MAX_POINTS, _MAX_CROSSINGS = 6, 200, 1.5
_MAX_BAND_ROUNDS = 100
_RANKS = 1, 2, 3, 4, 6, 11, 101
_RANK_NAMES = "Widest", "2nd", "3rd", "4th and 5th", "6th to 10th", "11th to 100th", "The others"
_PLACE = "x_m", "y_m"


def excerpt_charts(run: Run) -> list[Chart]:
    makers = {"start_s": _activity, "staleness": _staleness, "bandwidth_hz": _band, "x_m": _paths}
    stored = columns_of(run, "devices.csv")
    return [chart for column, make in makers.items() if column in stored and (chart := make(run))]


def _activity(run: Run) -> Chart | None:
    """Who computed and sent when, at the start of a buffered run."""
    summary, (ends_s,) = run.summary, read_columns(run, "rounds.csv", "elapsed_s")
    # Long enough for each device in flight to finish a few times.
    uploads = max(_MIN_UPLOADS, 3 * summary["busy"] / summary["rounds"])
    ends_s = ends_s[: int(np.ceil(uploads / (summary["mean_scheduled"] or 1)))]
    rows = _rows(run, ["status", "start_s", "send_s", "end_s"], lambda r: r["start_s"] < ends_s[-1])
    if not (devices := np.unique(rows["device"])).size:
        return None
    shown = np.sort(stream(0, "activity").permutation(devices)[:_MAX_ROWS])
    rows = _taken(rows, np.isin(rows["device"], shown))
    place, end_s = np.searchsorted(shown, rows["device"]), rows["end_s"]
    sent_s = np.fmin(rows["send_s"], end_s)

    def draw(axes: Axes) -> None:
        width = min(8, 90 / len(shown))
        axes.hlines(
            place, rows["start_s"], sent_s, AMBER, lw=width, label="Receiving and computing"
        )
        for status, (label, colour) in STATUS_LOOKS.items():
            if (own := (rows["status"] == status) & (sent_s < end_s)).any():
                label = f"Sending: {label.lower()}"
                axes.hlines(place[own], sent_s[own], end_s[own], colour, lw=width, label=label)
                # An upload can be too short to see.
                axes.plot(end_s[own], place[own], "|", color=colour, ms=width)
        if len(ends_s) <= _MAX_ROUND_ENDS:
            axes.vlines(ends_s, -1, len(shown), GREY, lw=0.4, zorder=0, label="A round ends")
        ticks = np.arange(0, len(shown), -(-len(shown) // 10))
        axes.set_yticks(ticks, map(str, shown[ticks]))
        axes.set(xlim=(0, ends_s[-1]), ylim=(len(shown) - 0.4, -0.6))
        axes.grid(False)
        label_axes(axes, "Emulated time (s)", "Device")

    caption = f"Rounds 1 to {len(ends_s):,}."
    if len(shown) < len(devices):
        caption += f" A random {len(shown)} of the {len(devices):,} devices that worked."
    data = rows | {"status": np.array(STATUSES)[rows["status"]]}
    return Chart("activity", "Who computed and sent when", caption, draw, data)


def _staleness(run: Run) -> Chart | None:
    counts = np.zeros(run.summary["rounds"] + 1, dtype=np.int64)
    for rows in _batches(run, ["status", "staleness"]):
        arrived = (rows["status"] == Status.DELIVERED) & (rows["staleness"] >= 0)
        np.add.at(counts, rows["staleness"][arrived].astype(np.int64), 1)
    if not (counts := np.trim_zeros(counts, "b")).size:
        return None
    ages, width = np.arange(len(counts)), -(-len(counts) // _MAX_BARS)

    def draw(axes: Axes) -> None:
        shares = 100 * np.add.reduceat(counts, ages[::width]) / counts.sum()
        axes.bar(ages[::width] + (width - 1) / 2, shares, 0.85 * width, color=NAVY)
        whole_ticks(axes.xaxis)
        label_axes(axes, "Staleness (rounds)", "Delivered uploads (%)")

    caption = (
        "How far the model moved on while a device worked: "
        f"{np.average(ages, weights=counts):.1f} rounds on average, and {ages[-1]:,} at most."
    )
    return Chart("staleness", "Staleness", caption, draw, {"staleness": ages, "uploads": counts})


def _paths(run: Run) -> Chart | None:
    devices = run.scenario.network.devices
    shown = stream(0, "paths").permutation(devices)[:_MAX_PATHS]
    rows = _rows(run, [*_PLACE, "station"], lambda r: np.isin(r["device"], shown))
    if not (rows := _taken(rows, np.isfinite(rows["x_m"])))["device"].size:
        return None
    stations = np.array(run.summary["station_positions_m"]).reshape(-1, 2)
    span_m = max(np.ptp(rows["x_m"]), np.ptp(rows["y_m"]))
    paths = [_path(_taken(rows, rows["device"] == d), span_m) for d in np.unique(rows["device"])]
    data = _joined(paths)

    def draw(axes: Axes) -> None:
        for look, path in enumerate(paths):
            # A device that leaves at one end and comes in at the other did not cross the map.
            x, y = (np.insert(path[k], np.flatnonzero(path["jump"]), np.nan) for k in _PLACE)
            axes.plot(x, y, "o-", color=look_of(look)["color"], markevery=[0], linewidth=0.9)
        axes.plot([], [], "o", color=MUTED, label="Start")
        if (changed := data["handover"] > 0).any():
            spots = (data[name][changed] for name in _PLACE)
            axes.plot(*spots, "x", color=INK, ms=4, mew=0.9, label="Handover")
        axes.plot(*stations.T, "^", color=VERMILION, mec="white", ms=8, label="Station")
        if np.ptp(data["y_m"]) > span_m / 5:  # a road's lanes need a scale of their own
            axes.set_aspect("equal", adjustable="datalim")
        axes.grid(False)
        label_axes(axes, "x (m)", "y (m)")

    caption = f"A random {len(paths)} of the {devices:,} devices. " * (len(paths) < devices)
    if min(path["round"][-1] for path in paths) < rows["round"].max():
        caption += "A long path is shown only in its first part."
    return Chart("paths", "Where devices went", caption, draw, data)


def _path(own: Columns, span_m: float) -> Columns:
    """Cut before it fills the map, and thinned, but for its handovers and jumps."""
    steps_m = np.hypot(*(np.diff(own[name], prepend=own[name][0]) for name in _PLACE))
    jump = steps_m > max(span_m / 2, 3 * np.median(steps_m))
    handover = np.diff(own["station"], prepend=own["station"][0]) != 0
    gone_m = np.cumsum(steps_m * ~jump)
    length = max(2, int(np.count_nonzero(gone_m <= _MAX_CROSSINGS * span_m)))
    index = np.arange(len(steps_m))
    regular = (index % -(-length // _MAX_POINTS) == 0) | (index == length - 1)
    kept = (index < length) & (regular | handover | jump | np.roll(jump, -1))
    return _taken(own | {"handover": handover.astype(int), "jump": jump.astype(int)}, kept)


def _band(run: Run) -> Chart | None:
    """By rank, since a colour for each device says nothing in a large fleet."""
    rounds, whole_hz = run.summary["rounds"], run.scenario.network.bandwidth_hz
    steps = min(rounds, _MAX_BAND_ROUNDS)
    starts = 1 + np.arange(steps + 1) * rounds // steps
    shown = stream(0, "band").integers(starts[:-1], starts[1:])
    rows = _rows(
        run, ["bandwidth_hz"], lambda r: (r["bandwidth_hz"] > 0) & np.isin(r["round"], shown)
    )
    if (rows["bandwidth_hz"] >= whole_hz).all():
        return None
    shares = np.zeros((len(_RANKS), steps))
    for step, number in enumerate(shown):
        widths_hz = -np.sort(-rows["bandwidth_hz"][rows["round"] == number])
        ranks = np.searchsorted(_RANKS, np.arange(len(widths_hz)) + 1, "right") - 1
        np.add.at(shares[:, step], ranks, 100 * widths_hz / whole_hz)
    layers = {name: each for name, each in zip(_RANK_NAMES, shares, strict=True) if each.any()}

    def draw(axes: Axes) -> None:
        colours = colormaps["YlGnBu_r"](np.linspace(0.05, 0.8, len(layers)))
        draw_stack(axes, starts - 0.5, zip(layers, colours, layers.values(), strict=True))
        axes.set_ylim(0, 1.05 * shares.sum(axis=0).max())
        label_axes(axes, "Round", "Share of the band (%)")

    caption = (
        "The bandwidth of each upload that ended in the round, stacked. "
        "The sum passes 100% where a part of the band is used twice."
    )
    if steps < rounds:
        caption += f" A random {steps} of the rounds, spread over the run."
    data = {"Round": shown} | {f"{name} (%)": each for name, each in layers.items()}
    return Chart("band", "Shares of the band", caption, draw, data)


def _batches(run: Run, names: list[str]) -> Iterator[Columns]:
    return (rows for _, rows in StoredTable(run.path / "devices.csv", run.summary).batches(names))


def _rows(run: Run, names: list[str], wanted: Callable[[Columns], Any]) -> Columns:
    """Those that `wanted` marks in each batch, by round and then by device."""
    rows = _joined([_taken(batch, wanted(batch)) for batch in _batches(run, names)])
    return _taken(rows, np.lexsort((rows["device"], rows["round"])))


def _taken(rows: Columns, index: Any) -> Columns:
    return {name: column[index] for name, column in rows.items()}


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
