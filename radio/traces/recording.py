"""What a harvest file holds, and how to get it from a table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from windflower.core.arrays import Floats
from windflower.core.errors import UserError
from windflower.core.table_layout import ROW_NUMBER
from windflower.core.tables import TextTable, read_table
from windflower.core.text import Origin, first_few
from windflower.radio.traces.clock import is_time_name, read_steps_s, time_columns
from windflower.radio.traces.series import RowTimes
from windflower.radio.traces.settings import HarvestTrace, Unit
from windflower.radio.traces.units import ENERGIES, UNITS, stated_unit

KEY = "energy.harvest_file"

_NUMERIC = re.compile(r"\W*\d")
_NOT_ENERGY = re.compile(r"power|irrad|illum|light|volt|\b[gd][hn]i\b", re.IGNORECASE)
_TMY3_ILLUMINANCE = re.compile(r"(GH|DN|DH).illum\W+lx\W*", re.IGNORECASE)
_SET_UNIT = f"set energy.trace.unit to one of {', '.join(UNITS)}"


@dataclass(frozen=True)
class Recording:
    """Readings as the file has them."""

    source: Origin
    names: list[str]
    readings: Floats
    """`[rows, columns]`: one column for all devices, or one for each."""
    unit: Unit
    timeline: RowTimes | None
    """None where a row is a round."""


def read_recording(path: Path, trace: HarvestTrace, devices: int) -> Recording:
    """The recording in a table."""
    if path.suffix.lower() == ".epw":
        raise UserError(f'{KEY}: {path} is a weather file; set energy.trace.format = "epw"')
    table = read_table(path, KEY, trace.decimal)
    times = time_columns(table, trace)
    if trace.column is None:
        columns = _value_columns(table, times, devices)
    else:
        columns = [table.find(each, "energy.trace.column") for each in named_columns(trace)]
        times = [column for column in times if column not in columns]
    names = [table.names[column] for column in columns]
    timed = bool(times) or trace.step_s is not None
    unit = settle_unit(table, names, trace.unit)
    if unit is None and (timed or any(map(_NOT_ENERGY.search, names))):
        raise table.error(None, f"column '{names[0]}' states no unit; {_SET_UNIT}")
    unit = unit or "J"
    if trace.step_s is not None:
        timeline = RowTimes.even(len(table), trace.step_s)
    elif times:
        steps_s = read_steps_s(table, times, trace)
        timeline = RowTimes.stamped(steps_s, trace.stamp, trace.max_step_s)
    elif unit in ENERGIES:
        timeline = None
        _check_rounds(table)
    else:
        raise table.error(
            None, f"a trace in {unit} needs times; set energy.trace.step_s or time_column"
        )
    return Recording(table, names, read_values(table, columns), unit, timeline)


def read_values(table: TextTable, columns: list[int]) -> Floats:
    """`[rows, columns]`, in the units that the columns' names state.

    TMY3's "lx" are hundreds of lux in some files, and in some months of others. Daylight has
    about 110 lumens a watt, so a day's irradiance tells the two apart.
    """
    values = table.numbers(columns)
    for light, column in zip(values.T, columns, strict=True):
        if not (found := _TMY3_ILLUMINANCE.fullmatch(table.names[column])):
            continue
        try:
            sun = table.numbers([table.find(f"{found[1]}I", KEY)])[:, 0]
        except UserError as error:
            raise UserError(
                f"{error}. It is needed to tell if '{found[0]}' holds lux or hundreds of lux; "
                "keep it, or convert the illuminance to lux and give it another name"
            ) from None
        days = table.text([0]).to_series().rle_id().to_numpy()
        known = (light >= 0) & (sun >= 0)
        lux, watts = (np.bincount(days, np.where(known, each, 0)) for each in (light, sun))
        light[(lux < 10 * watts)[days] & (light > 0)] *= 100
    return values


def named_columns(trace: HarvestTrace) -> list[str | int]:
    """The columns that the user gave."""
    if trace.column is None:
        return []
    return trace.column if isinstance(trace.column, list) else [trace.column]


def settle_unit(source: Origin, names: list[str], given: Unit | None) -> Unit | None:
    """The one unit on which the scenario and the columns' names agree, if any gives one."""
    unit = given
    for name in names:
        if (stated := stated_unit(name)) is None:
            continue
        if stated not in UNITS or unit not in (None, stated):
            raise source.error(
                None,
                f"column '{name}' is in {stated}, not {unit or 'a known unit'}; correct "
                f"energy.trace.column or unit, or convert it to one of {', '.join(UNITS)}",
            )
        unit = stated
    return unit


def _value_columns(table: TextTable, times: list[int], devices: int) -> list[int]:
    """All columns of numbers, provided that they are plainly one for all or one for each."""
    columns = [
        column
        for column, name in enumerate(table.names)
        if column not in times
        and not ROW_NUMBER.fullmatch(name)
        and not is_time_name(name)
        and (any(map(_NUMERIC.match, table.sample(column))) or not table.sample(column))
    ]
    names = [table.names[column] for column in columns]
    if len(columns) not in (1, devices) or len(set(map(stated_unit, names))) > 1:
        shown = first_few(names, 12)
        raise table.error(
            None,
            f"{len(columns)} columns of numbers ({shown}) for {devices} devices; keep one for all "
            "or one for each, in one unit, or choose with energy.trace.column "
            "(a weather file needs energy.trace.format)",
        )
    # device_10 belongs after device_9 wherever a sort by name has put it.
    numbered = [re.split(r"(\d+)", name.lower()) for name in names]
    if all(len(parts) == 3 and parts[::2] == numbered[0][::2] for parts in numbered):
        numbers = [int(parts[1]) for parts in numbered]
        return [column for _, column in sorted(zip(numbers, columns, strict=True))]
    return columns


def _check_rounds(table: TextTable) -> None:
    for column, name in enumerate(table.names):
        if name.lower() == "round":
            rounds = table.numbers([column])[:, 0]
            table.refuse(
                rounds - np.arange(len(rounds)) != rounds[0],
                "the round does not follow the one before; give each one row, in order",
            )
