"""Paths and availability over time, from users' files."""

import gzip
import re
import sys
import zlib
from array import array
from collections.abc import Sequence
from pathlib import Path
from xml.parsers import expat

import numpy as np
import polars as pl

from windflower.core.arrays import Bools, Floats, Ints
from windflower.core.errors import UserError
from windflower.core.tables import read_table
from windflower.core.text import Origin, first_few
from windflower.radio.traces.settings import MovementTrace
from windflower.radio.units import CLOCK_SLACK_S

_PATHS, _AVAILABILITY = "mobility.trace_file", "mobility.availability_file"
_TWO_PLACES = "this device is in another place at the same time; delete one of the rows"


class _Span:
    """Where a time of the run lies in a file that covers `first_s` to `last_s`."""

    def __init__(self, origin: Origin, trace: MovementTrace, first_s: float, last_s: float) -> None:
        self._origin, self._repeat = Origin(origin.path, origin.key, ()), trace.repeat
        self._start_s = first_s if trace.start_s is None else trace.start_s
        self.first_s, self._last_s = first_s, last_s

    def find(self, time_s: float) -> tuple[float, float]:
        """The laps that are done, and the file's time."""
        at_s = self._start_s + time_s
        if at_s <= self._last_s + CLOCK_SLACK_S * (-1 if self._repeat else 1):
            return 0, at_s
        if not self._repeat:
            raise self._origin.error(
                None,
                f"too short: it covers {max(self._last_s - self._start_s, 0):g} s of the run, "
                f"which needs at least {time_s:g} s; lower rounds, or set "
                "mobility.trace.repeat = true",
            )
        laps = (at_s - self.first_s + CLOCK_SLACK_S) // (self._last_s - self.first_s)
        return laps, at_s - laps * (self._last_s - self.first_s)


class TracePaths:
    """Straight lines between a device's rows."""

    def __init__(self, path: Path, trace: MovementTrace, devices: int) -> None:
        if path.name.lower().endswith((".xml", ".xml.gz")):
            origin, labels, values = _read_sumo(path)
        else:
            origin, labels, values = _read_rows(path, _PATHS, trace, "time_s", "x_m", "y_m")
            labels = _plain(labels)
        origin.refuse(~np.isfinite(values.sum(axis=1)), "a time or a position is missing")
        self.names = _in_order(labels)
        device = _numbers(origin, labels, self.names, devices)
        order = np.lexsort((values[:, 0], device))
        device, values = device[order], values[order]
        steps = np.diff(values, axis=0, append=values[-1:])
        last = np.diff(device, append=-1) != 0
        again = ~last & (steps[:, 0] == 0)
        origin.refuse((again & steps.any(axis=1))[order.argsort()], _TWO_PLACES)
        device, values, steps, last = (each[~again] for each in (device, values, steps, last))
        if np.ptp(values[:, 0]) == 0:
            raise origin.error(None, "all rows have one time; use network.positions_m instead")

        steps[last] = np.inf, 0, 0
        self._time_s, self._from_m = values[:, 0], values[:, 1:]
        self._takes_s, self._step_m = steps[:, 0], steps[:, 1:]
        self._length_m = np.hypot(*self._step_m.T)
        self._before_m = np.cumsum(self._length_m) - self._length_m
        self._lap_m = np.bincount(device, self._length_m)
        self._joined = ~last & (self._takes_s <= _max_step_s(device, self._takes_s, trace))
        # NumPy orders complex numbers by their real part first: one search serves all devices.
        self._keys, self._everyone = device + 1j * self._time_s, np.arange(devices)
        self._first = device.searchsorted(self._everyone)
        self.span = _Span(origin, trace, self._time_s.min(), self._time_s.max())
        self._start_m = np.zeros(devices)
        self._start_m = self.at(0.0)[1]

    def at(self, time_s: float) -> tuple[Floats, Floats]:
        laps, row, since_s = self._rows(time_s)
        done = np.maximum(since_s, 0) / self._takes_s[row]
        travelled_m = self._before_m[row] + done * self._length_m[row] + laps * self._lap_m
        return self._from_m[row] + done[:, None] * self._step_m[row], travelled_m - self._start_m

    def present(self, time_s: float) -> Bools:
        _, row, since_s = self._rows(time_s)
        begun, at_row = since_s >= -CLOCK_SLACK_S, since_s <= CLOCK_SLACK_S
        present: Bools = begun & (self._joined[row] | at_row)
        return present

    def _rows(self, time_s: float) -> tuple[float, Ints, Floats]:
        """The laps, each device's latest row or else its first, and the time since that row."""
        laps, at_s = self.span.find(time_s)
        after = self._keys.searchsorted(self._everyone + 1j * (at_s + CLOCK_SLACK_S), side="right")
        row = np.maximum(after - 1, self._first)
        return laps, row, at_s - self._time_s[row]


class Availability:
    """A device is present from the start of each of its intervals until just before the end."""

    def __init__(
        self, path: Path, trace: MovementTrace, devices: int, paths: TracePaths | None
    ) -> None:
        origin, labels, values = _read_rows(path, _AVAILABILITY, trace, "start_s", "end_s")
        start_s, end_s = values.T
        origin.refuse(~np.isfinite(start_s) | np.isnan(end_s), "a time is missing")
        origin.refuse(end_s < start_s, "end_s is before start_s")
        names = paths.names if paths else list(map(str, range(devices)))
        labels = labels.zip_with(labels.is_in(names), _plain(labels))  # SUMO has ids such as 7.0
        if not paths and not labels.is_in(names).all():
            names = _in_order(labels)
        device = _numbers(origin, labels, names, devices)
        self._everyone = np.arange(devices)
        self._starts, self._ends = np.empty((2, len(device)), dtype=np.complex128)
        for keys, times_s in (self._starts, start_s), (self._ends, end_s):
            keys.real, keys.imag = device, times_s
            keys.sort()
        first_s = paths.span.first_s if paths else 0.0  # the two files share one time axis
        if end_s.max() <= first_s:
            raise origin.error(None, f"no interval ends after the start, at {first_s:g} s")
        self.span = _Span(origin, trace, first_s, end_s.max())

    def present(self, time_s: float) -> Bools:
        now = self._everyone + 1j * (self.span.find(time_s)[1] + CLOCK_SLACK_S)
        return self._starts.searchsorted(now, "right") > self._ends.searchsorted(now, "right")


def _read_rows(
    path: Path, key: str, trace: MovementTrace, *columns: str
) -> tuple[Origin, pl.Series, Floats]:
    """Each row's device, and its numbers in these columns."""
    table = read_table(path, key, trace.decimal)
    device, *others = (table.find(name, f"{key}: {path}") for name in ("device", *columns))
    labels = table.text([device]).to_series().str.normalize()
    table.refuse((labels == "").to_numpy(), "the device is missing")
    return table, labels, table.numbers(others)


def _read_sumo(path: Path) -> tuple[Origin, pl.Series, Floats]:
    """What `sumo --fcd-output` writes: vehicles and persons within each `timestep`."""
    parser, time_s = expat.ParserCreate(), np.nan
    labels, lines, values = list[str](), array("q"), array("d")
    origin = Origin(path, _PATHS, lines)

    def read(tag: str, has: dict[str, str]) -> None:
        nonlocal time_s
        if tag == "timestep":  # with --human-readable-time, it is [days:]hours:minutes:seconds
            parts = zip(has["time"].split(":")[::-1], (1, 60, 3600, 86400), strict=False)
            time_s = sum(float(part) * unit_s for part, unit_s in parts)
        elif tag in ("vehicle", "person"):
            values.extend((time_s, float(has["x"]), float(has["y"])))
            labels.append(sys.intern(has["id"] + " (person)" * (tag == "person")))
            lines.append(parser.CurrentLineNumber)

    parser.StartElementHandler = read
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            parser.ParseFile(file)
    except (OSError, EOFError, zlib.error, expat.ExpatError) as error:
        raise origin.error(None, f"cannot read it as XML ({error})") from None
    except (KeyError, ValueError):
        raise UserError(
            f"{_PATHS}: {path}, line {parser.CurrentLineNumber}: a timestep needs a time, and a "
            "vehicle an id, x and y; give the file that sumo --fcd-output writes"
        ) from None
    if not labels:
        raise origin.error(None, "no vehicles; give the file that sumo --fcd-output writes")
    rows = np.array(values).reshape(-1, 3)
    if 0 < np.ptp(rows[:, 1:], axis=0).max() < 1:
        raise origin.error(None, "x and y seem to be degrees; export it without --fcd-output.geo")
    return origin, pl.Series(labels), rows


def _plain(labels: pl.Series) -> pl.Series:
    """In a table, 07 and 7.0 are device 7."""
    return labels.str.replace(r"^0*(\d+)([.,]0+)?$", "$1")


def _in_order(labels: pl.Series) -> list[str]:
    """The names that occur, with car2 before car10."""
    return sorted(labels.unique(), key=lambda n: (re.sub(r"\d+", lambda m: m[0].zfill(30), n), n))


def _numbers(origin: Origin, labels: pl.Series, names: Sequence[str], devices: int) -> Ints:
    if len(names) != devices:
        shown = first_few(list(map(repr, names)), 8)
        raise origin.error(
            None,
            f"it has {len(names)} devices ({shown}), but "
            f"network.devices = {devices}; set that to {len(names)}, or change the file",
        )
    numbers = labels.replace_strict(names, range(devices), default=-1).to_numpy()
    origin.refuse(numbers < 0, f"{_PATHS} has no device of this name")
    return numbers.astype(np.int64)


def _max_step_s(device: Ints, steps_s: Floats, trace: MovementTrace) -> Floats | float:
    """Where most of a device's rows come at one step, a missing row is a gap."""
    if trace.max_step_s is not None:
        return trace.max_step_s + CLOCK_SLACK_S
    step = pl.col("step").replace(np.inf, None)
    usual = step.quantile(0.5, "lower")
    regular = ((step - usual).abs() <= 0.1 * usual).mean() > 0.5
    limit = pl.when(regular).then(1.5 * usual).otherwise(np.inf).over("device")
    return pl.DataFrame({"device": device, "step": steps_s}).select(limit).to_series().to_numpy()
