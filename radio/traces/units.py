"""From a trace's readings to watts or joules, by a linear model of the harvester."""

import re
import unicodedata
from typing import get_args

import numpy as np

from windflower.core.arrays import Bools, Floats
from windflower.core.errors import UserError
from windflower.core.settings import per_device
from windflower.radio.traces.settings import HarvestTrace, Unit

UNITS: tuple[Unit, ...] = get_args(Unit)
ENERGIES = ("J", "mJ", "uJ")

_TO_SI = {"mJ": 1e-3, "uJ": 1e-6, "mW": 1e-3, "uW": 1e-6, "mV": 1e-3}
_NEEDS = {
    "W/m2": ("area_cm2", "efficiency"),
    "lux": ("area_cm2", "efficiency", "lumens_per_watt"),
    "V": ("load_ohm",),
    "mV": ("load_ohm",),
}
# Beyond these a reading is a logger's mark for a missing one, such as -7999 or EPW's 9999.
_CREDIBLE = {"W/m2": (-99.0, 2500.0), "lux": (-99.0, 300e3), "dBm": (-200.0, 90.0)}
_HIGH_MARKS = (9999, 9999.9, 65535, 99999, 99999.9, 999999)
_SPELLINGS = {unit.lower(): unit for unit in UNITS} | {
    "joules": "J",
    "watts": "W",
    "volts": "V",
    "lx": "lux",
    "wm2": "W/m2",
}
_UNIT_IN_NAME = re.compile(
    r"(?:(?:^|[\s_(\[/])(dbm|lu?x|joules|watts|volts|wm2|[kmun]?(?:w|wh|whr|j)[/_ ]c?m2)"
    r"|[\s_(\[/]([kmun]?(?:j|w|v|wh|whr)|[mu]ah?))[)\]]?$"
)


def stated_unit(name: str) -> str | None:
    """The unit in a column's name, as in `power_mw` or `GHI (W/m^2)`; it may be none of ours."""
    plain = unicodedata.normalize("NFKC", name).lower().replace("^", "").replace("\u03bc", "u")
    if (found := _UNIT_IN_NAME.search(plain)) is None:
        return None
    unit = re.sub("[_ ]", "/", found[1] or found[2])
    return _SPELLINGS.get(unit, unit)


def is_missing(readings: Floats, unit: Unit) -> Bools:
    """Which readings are no measurements: `[rows, columns]`."""
    low, high = _CREDIBLE.get(unit, (-99.0, np.inf))
    missing = ~((readings > low) & (readings < high))
    # 9999 can be a true reading in lux or microwatts, but not if all others are far below it.
    marks = np.isin(readings, _HIGH_MARKS)
    missing |= marks & (readings > 2 * readings.max(axis=0, where=~missing & ~marks, initial=0))
    return missing


def linear(readings: Floats, unit: Unit) -> Floats:
    """What the harvest is proportional to. A negative reading is a sensor's offset: nothing."""
    if unit == "dBm":
        return 10 ** (readings / 10 - 3)
    values = np.maximum(readings, 0) * _TO_SI.get(unit, 1.0)
    return values**2 if unit in ("V", "mV") else values


def harvester_gain(trace: HarvestTrace, unit: Unit, devices: int) -> Floats:
    """`[devices]`: the factor from `linear` readings to watts, or to joules."""
    needed = _NEEDS.get(unit, ())
    if absent := [key for key in needed if getattr(trace, key) is None]:
        raise UserError(f"energy.trace: a trace in {unit} needs {' and '.join(absent)}; set them")
    gain = np.ones(devices)
    for key, power in (
        ("efficiency", 1),
        ("area_cm2", 1),
        ("lumens_per_watt", -1),
        ("load_ohm", -1),
    ):
        if (value := getattr(trace, key)) is None:
            continue
        if key not in (*needed, "efficiency"):
            raise UserError(
                f"energy.trace.{key}: has no meaning for a trace in {unit}; "
                "remove it, or set energy.trace.unit"
            )
        gain *= per_device(value, devices, f"energy.trace.{key}") ** power
    return gain * 1e-4 if "area_cm2" in needed else gain
