"""Find a table's times and turn them into seconds."""

import re
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from windflower.core.arrays import Floats
from windflower.core.errors import UserError
from windflower.core.table_layout import TIME
from windflower.core.tables import TextTable
from windflower.core.text import Origin
from windflower.radio.traces.settings import HarvestTrace

if TYPE_CHECKING:
    from pandas import DatetimeIndex

DAY_S = 86400.0

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": DAY_S}
_WORDS = {"sec": "s", "second": "s", "seconds": "s", "millis": "ms", "µs": "us", "day": "d"}
_WORDS |= {"days": "d", "minute": "min", "minutes": "min", "hour": "h", "hours": "h"}
_TIME_NAME = re.compile(
    rf"(t|ts|zeit|{'|'.join(_WORDS)}|(unix|epoch|elapsed)?[ _]?(date)?[ _]?(time)?[ _]?(stamp)?)"
    r"([ _/(\[]+(?P<unit>\w+)[)\]]?)?"
)
_UNIX_S = (1e9, 4e9)
_CLOCK = (
    r"(?i)^(?P<date>.*?)[T,\s]*(?:(?P<h>\d\d?):(?P<m>[0-5]\d)(?::(?P<s>[0-6]\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*"
    r"(?P<zone>(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)[A-Z]{0,5})?$"
).replace(r"\d", "[0-9]")  # \d would take the digits of any script
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y%m%d:%H%M", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_SET_ZONE = 'set energy.trace.time_zone, such as "Europe/Rome", or "UTC" for a clock never changed'
_REMEDY = 'correct or delete it, or set energy.trace.time_format, such as "%d/%m/%Y %H:%M"'


def time_columns(table: TextTable, trace: HarvestTrace) -> list[int]:
    """The columns that the user names; else those of dates and times; else one named as time."""
    if (given := trace.time_column) is not None:
        names = given if isinstance(given, list) else [given]
        return [table.find(name, "energy.trace.time_column") for name in names]
    columns = range(len(table.names))
    written = [i for i in columns if any(map(TIME.fullmatch, table.sample(i)[:3]))]
    written.sort(key=lambda i: ":" in table.sample(i)[0])  # a date before its time of day
    return written or [i for i in columns if is_time_name(table.names[i]) and table.sample(i)]


def is_time_name(name: str) -> bool:
    """Whether a column's name says that it holds times. An unnamed one is a data frame's index."""
    found = _TIME_NAME.fullmatch(name.lower())
    return found is not None and found["unit"] in (None, "utc", *_SECONDS, *_WORDS)


def read_steps_s(table: TextTable, columns: list[int], trace: HarvestTrace) -> Floats:
    """`[rows - 1]`: the time from each row to the next."""
    written, given = any(map(TIME.fullmatch, table.sample(columns[0])[:3])), trace.time_format
    clocks = sum(":" in "".join(table.sample(column)[:3]) for column in columns)
    pattern = given if given and "%" in given else None
    if pattern is None and (clocks > 1 or len(columns) > 1 + written):
        names = ", ".join(f"'{table.names[column]}'" for column in columns)
        raise table.error(None, f"{names} all hold times; set energy.trace.time_column or step_s")
    if given and not pattern and (written or given not in _SECONDS):
        raise UserError(
            f"energy.trace.time_format: '{given}' does not fit; write a pattern such as "
            f'"%d/%m/%Y %H:%M" for dates, or one of {", ".join(_SECONDS)} for plain numbers'
        )
    if not written and not pattern:
        return checked_steps(table, _numeric_steps_s(table, columns[0], given))
    texts = table.text(columns).select(pl.concat_str(pl.all(), separator=" ")).to_series()
    readings = _parsed(table, texts, [pattern]) if pattern else _written(table, texts)
    steps_s = np.array([_elapsed_s(table, times, trace.time_zone) for times in readings.values()])
    for row in (np.flatnonzero((steps_s != steps_s[0]).any(axis=0))[:1] + 1).tolist():
        raise table.error(row, f"'{texts[row]}' may be {' or '.join(readings)}; {_REMEDY}")
    return checked_steps(table, steps_s[0])


def checked_steps(origin: Origin, steps_s: Floats) -> Floats:
    """Refuse a clock that stands still or runs backwards."""
    if not len(steps_s):
        raise origin.error(0, "one row has no duration; add rows, or set energy.trace.step_s")
    if not (steps_s > 0).all():
        raise origin.error(
            int(np.argmin(steps_s > 0)) + 1,
            "this time is not after the one before; sort the rows and remove repeats, write "
            "times with their dates, or space rows evenly with energy.trace.step_s",
        )
    return steps_s


def _numeric_steps_s(table: TextTable, column: int, unit: str | None) -> Floats:
    times, name = table.numbers([column])[:, 0], table.names[column]
    table.refuse(~np.isfinite(times), "this row has no time; add it")
    word = re.split(r"[\W_]+", name.lower().rstrip(")]"))[-1]
    unit = unit or _WORDS.get(word, word)
    if unit not in _SECONDS and not _UNIX_S[0] < times[0] < _UNIX_S[1]:
        raise table.error(
            0,
            f"the time {times[0]:g} in column '{name}' has no unit; set energy.trace.time_format "
            f"to one of {', '.join(_SECONDS)} (d for a spreadsheet's serial dates)",
        )
    return np.diff(times) * _SECONDS.get(unit, 1.0)


def _written(table: TextTable, texts: pl.Series) -> dict[str, "DatetimeIndex"]:
    """Days and times of day are read apart, so 24:00 and a midnight left out do no harm."""
    parts = texts.str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, second, zone_h, zone_m = (
        pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)
        for name in ("h", "m", "s", "zh", "zm")
    )
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    zone_s = (3600 * zone_h + 60 * zone_m) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    of_day_s = parts.select(3600 * hour + 60 * minute + second - zone_s).to_series().to_numpy()
    header = " ".join(table.names).upper()  # it may give the order, as in "DATE (MM/DD/YYYY)"
    barred = "%d/" if "MM/DD" in header else "%m/" if "DD/MM" in header else "?"
    dates = parts["date"] + "2000-01-01" * (parts["date"] == "").all()  # any day will do
    readings = _parsed(table, dates, [each for each in _DATES if not each.startswith(barred)])
    zone = "UTC" if (parts["zone"] != "").any() else None
    of_day = np.round(of_day_s * 1e6).astype("m8[us]")
    return {spelling: (days + of_day).tz_localize(zone) for spelling, days in readings.items()}


def _parsed(table: TextTable, texts: pl.Series, spellings: list[str]) -> dict[str, "DatetimeIndex"]:
    """The times by each spelling that fits all rows."""
    import pandas as pd

    runs = texts.rle().struct.unnest()
    readings, wrong = {}, 0
    for spelling in spellings:
        zoned = "%z" in spelling.lower() or spelling.endswith("Z")
        try:
            times = pd.to_datetime(runs["value"].to_list(), "coerce", format=spelling, utc=zoned)
        except (ValueError, re.error) as error:
            raise UserError(f"energy.trace.time_format: {error}; see Python's strftime") from None
        wrong = max(wrong, int(runs["len"][: int(times.isna().argmax())].sum()))
        if not times.hasnans:
            readings[spelling] = times.repeat(runs["len"].to_numpy())
    if not readings:
        raise table.error(wrong, f"cannot read the time '{texts[wrong][:60]}'; {_REMEDY}")
    return readings


def _elapsed_s(table: TextTable, times: "DatetimeIndex", zone: str | None) -> Floats:
    """The time between rows. Where a local clock may have been changed, its zone must be known."""
    steps_s = np.array((times[1:] - times[:-1]).total_seconds())
    if times.tz is not None or not len(steps_s):
        return steps_s
    if zone is not None:
        return _local_steps_s(table, times, zone)
    usual_s = np.sort(steps_s)[(len(steps_s) - 1) // 2]
    jumps = np.flatnonzero(abs(abs(steps_s - usual_s) - 3600) <= min(2 * abs(usual_s), 900))
    zones = [ZoneInfo(name) for name in available_timezones()] if len(jumps) else []
    for row in jumps.tolist():
        before, after = times[row : row + 2].to_pydatetime()
        if any(z.utcoffset(before) != z.utcoffset(after.replace(fold=1)) for z in zones):
            raise table.error(row + 1, f"the clock jumps an hour, as for summer time; {_SET_ZONE}")
    return steps_s


def _local_steps_s(table: TextTable, times: "DatetimeIndex", zone: str) -> Floats:
    """In an hour that comes twice, the clock went back at the shortest step."""
    early, late = (times.tz_localize(zone, np.full(len(times), dst), "NaT") for dst in (1, 0))
    table.refuse(np.asarray(early.isna()), f"the clocks of {zone} skipped this time; {_SET_ZONE}")
    steps_s = np.array((early[1:] - early[:-1]).total_seconds())
    for start, stop in np.flatnonzero(np.diff(early != late, prepend=0, append=0)).reshape(-1, 2):
        back_s, near_s = (late[start] - early[start]).seconds, steps_s[max(start - 1, 0) : stop]
        steps_s[stop - 1 : stop] -= back_s
        if len(near_s) > stop - start or near_s.min() <= 0:  # or else it lies outside the file
            near_s[near_s.argmin()] += back_s
    return steps_s
