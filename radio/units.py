"""Units with the ranges that keep the arithmetic finite, and how limits are compared."""

import math
from typing import Annotated, TypeAlias

from pydantic import Field

Decibels: TypeAlias = Annotated[float, Field(ge=-300, le=300)]
Seconds: TypeAlias = Annotated[float, Field(gt=0, le=1e9)]
Metres: TypeAlias = Annotated[float, Field(ge=1e-6, le=1e12)]

TOLERANCE = 1e-9
"""Relative slack on every limit, so that a link placed exactly on one meets it."""
CLOCK_SLACK_S = 1e-6
"""The clock is a sum of rounds, so it may miss the time of a file's row by rounding."""
MAX_BITS_PER_HZ = 300
"""Far beyond any radio. The square of the SINR that this needs is still a float."""
HANDSET_POWER_W = 0.1995
"""23 dBm, the cap of an ordinary LTE or 5G phone."""


def from_db(decibels: float) -> float:
    return float(10 ** (decibels / 10))


def to_db(ratio: float) -> float:
    return 10 * math.log10(ratio)


def in_steps(time_s: float, step_s: float) -> float:
    """A time in steps; whole, where only the rounding of a sum of steps says otherwise."""
    steps = time_s / step_s
    whole = round(steps)
    return whole if abs(steps - whole) <= TOLERANCE * whole else steps
