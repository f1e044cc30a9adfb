"""The scenario's [timing] table."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from windflower.core.arrays import Floats
from windflower.core.settings import Settings
from windflower.radio.units import TOLERANCE, Seconds

_USUAL_BUFFER = 10  # as in FedBuff


class TimingSettings(Settings):
    """When the server steps, and when the run ends."""

    mode: Literal["synchronous", "buffered"] = "synchronous"
    """Wait for every chosen device, or step while others are still busy."""
    concurrency: PositiveInt | None = None
    """Buffered: devices that are busy at once. Default: `policy.per_round`, or all that fit."""
    buffer: PositiveInt | None = None
    """Buffered: step at this arrival. Default: 10, or half the busy; with `period_s`, no limit."""
    period_s: Seconds | None = None
    """Buffered: step after this time at the latest."""
    staleness: NonNegativeFloat = 0.5
    """An update that is s steps old is multiplied by (1 + s) to the power of minus this."""
    hinge: NonNegativeInt | None = None
    """If set, the factor is 1 / (1 + staleness * max(0, s - hinge)) instead."""
    mixing: Annotated[float, Field(gt=0, le=1)] | None = None
    """FedAsync: move this share of the way to the device's model. Default: add its change."""
    max_s: Seconds | None = None
    """End the run with the round that reaches this emulated time, unless `rounds` is sooner."""

    @property
    def buffered(self) -> bool:
        return self.mode == "buffered"

    @property
    def last_s(self) -> float:
        """The emulated time from which the run is over, allowing for rounding."""
        return (self.max_s or math.inf) * (1 - TOLERANCE)

    def arrivals(self, concurrency: int) -> int | None:
        """How many arrivals make a step."""
        if self.buffer or self.period_s:
            return self.buffer
        return min(_USUAL_BUFFER, max(1, concurrency // 2))

    def discount(self, staleness: Floats) -> Floats:
        if self.hinge is None:
            return (1.0 + staleness) ** -self.staleness
        return 1 / (1 + self.staleness * np.maximum(staleness - self.hinge, 0.0))

    @model_validator(mode="after")
    def _check_hinge(self) -> Self:
        if self.hinge is not None and not self.staleness:
            raise ValueError("hinge needs a staleness above 0; FedAsync has 10")
        return self
