"""What an upload takes in time and energy at a given SINR, and whether it arrives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from windflower.core.arrays import Bools, Floats, Ints
from windflower.core.settings import PerDevice, Settings
from windflower.radio.units import HANDSET_POWER_W, TOLERANCE, Decibels, Seconds

Each: TypeAlias = Floats | float
"""One number if all devices share it, else one for each."""

THRESHOLD_DEFAULTS: dict[str, object] = {"sinr_threshold_db": 20.0, "frame_s": None}
RATE_DEFAULTS: dict[str, object] = {
    "per_max": 0.1,
    "deadline_s": 3.0,
    "late": "cut",
    "waterfall_threshold": 0.023,
}


class LinkSettings(Settings):
    """Rate-based uploads (Yuan et al.), or a fixed threshold (Hamdi et al.): its keys say which."""

    access: Literal["spatial", "fdma", "ofdma", "tdma", "noma", "air", "measured"] = "spatial"
    """How uploads share the band. `spatial`: all use all of it, and the antennas separate them."""
    blocks: Annotated[PositiveInt, Field(le=10_000)] | None = None
    """`ofdma`: equal parts of the band. Default: one for each device."""
    block_interference_w: NonNegativeFloat | list[NonNegativeFloat] = 0.0
    """`ofdma`: what the station hears from other cells; one value, or one for each block."""
    rate_bps: PerDevice[PositiveFloat] | None = None
    """`measured`: each device's rate."""
    rate_file: str | None = None
    """`measured`: a table of `time_s` and rates in bit/s, one column for all or one for each."""
    values_per_symbol: Literal[1, 2] = 2
    """`air`: 1 takes twice as long as 2, and halves the noise."""
    noise_alpha: Annotated[float, Field(ge=1, le=2)] = 2
    """`air`: the noise is symmetric alpha-stable. 2 is Gaussian, and less is more impulsive."""
    interferers: Literal["until-done", "throughout"] = "until-done"
    """An upload interferes while it is on air (`until-done`), or with all others (`throughout`)."""
    per_max: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Rate-based: the packet error rate that policies should keep to. Default: 0.1."""
    deadline_s: Seconds | None = None
    """Rate-based: the time that an upload should take at most. Default: 3."""
    late: Literal["cut", "finish"] | None = None
    """Rate-based: cut a slow upload at the deadline, or let it finish and count. Default: cut."""
    waterfall_threshold: NonNegativeFloat | None = None
    """Rate-based: c in PER = 1 - exp(-c / SINR). Default: 0.023."""
    sinr_threshold_db: Decibels | None = None
    """Threshold: an upload goes at the rate of this SINR, and arrives if it reaches it."""
    frame_s: Seconds | None = None
    """Threshold: every upload takes this long. Default: as long as its payload needs."""
    margin_db: Annotated[float, Field(ge=0, le=100)] = 0
    """How far above the SINR that the limits need power control aims."""
    circuit_power_w: NonNegativeFloat = 1.288
    """What a device draws while on air, besides its transmit power."""
    power_min_w: PerDevice[NonNegativeFloat] = 0.0
    """The least transmit power."""
    power_max_w: PerDevice[PositiveFloat] | None = HANDSET_POWER_W
    """The greatest transmit power (23 dBm); "none" removes the cap."""
    model_bits: PositiveFloat | None = None
    """The size of the uncompressed model. Default: 32 bits for each of its values."""

    @property
    def rate_based(self) -> bool:
        return self.sinr_threshold_db is None

    @model_validator(mode="before")
    @classmethod
    def _complete_the_kind(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        given = {key: value for key, value in values.items() if value not in (None, "none")}
        threshold_keys, rate_keys = THRESHOLD_DEFAULTS.keys() & given, RATE_DEFAULTS.keys() & given
        if threshold_keys and rate_keys:
            raise ValueError(
                f"{min(threshold_keys)} is for a fixed threshold and {min(rate_keys)} for "
                "rate-based uploads; keep one kind"
            )
        defaults = THRESHOLD_DEFAULTS if threshold_keys else RATE_DEFAULTS
        if given.get("access") == "measured" and not threshold_keys:
            given["waterfall_threshold"] = 0.0  # a measured rate has its errors in it
        return values | defaults | given

    @model_validator(mode="after")
    def _check_measured(self) -> Self:
        if self.access != "measured":
            return self
        if (self.rate_bps is None) == (self.rate_file is None):
            raise ValueError("access = 'measured' needs rate_bps or rate_file, and not both")
        if not self.rate_based:
            raise ValueError("access = 'measured' has no SINR threshold; set deadline_s instead")
        if self.power_max_w is None:
            raise ValueError("access = 'measured' sends at power_max_w; set it")
        return self


class Transfer(NamedTuple):
    """One upload for each device on air."""

    power_w: Floats
    sinr: Floats
    per: Floats
    transmit_s: Floats
    transmit_j: Floats


@dataclass(frozen=True, slots=True)
class Link(ABC):
    """The kinds of link are in radio/access/."""

    settings: LinkSettings
    bandwidth_hz: Each
    bits: Each
    """The payload of one upload."""
    deadline_s: Each
    """The time that an upload should take at most."""
    timely_sinr: Each
    """The SINR at which the band just carries the payload by the deadline."""
    required_sinr: Each
    """The least SINR that meets the link's limits."""
    target_sinr: Each
    """What power control aims for: the required SINR with the margin."""
    power_min_w: Each
    power_max_w: Each
    """Infinite with no cap."""

    def of(self, devices: Ints) -> Self:
        """The link of these devices, in their order."""
        if type(self.timely_sinr) is type(self.power_min_w) is type(self.power_max_w) is float:
            return self
        values = (getattr(self, name) for name in Link.__match_args__)
        return type(self)(*(v[devices] if isinstance(v, np.ndarray) else v for v in values))  # type: ignore[arg-type]

    @abstractmethod
    def sized(self, bandwidth_hz: Each, bits: Each) -> Self:
        """The same link on another band, or for another payload."""

    def held(self, power_w: Floats) -> Floats:
        """These powers, each within its limits."""
        if type(self.power_min_w) is not float or self.power_min_w:
            power_w = np.maximum(power_w, self.power_min_w)
        return np.minimum(power_w, self.power_max_w) if self.settings.power_max_w else power_w

    def transfer(self, power_w: Floats, sinr: Floats) -> Transfer:
        transmit_s = self.air_time_s(sinr)
        transmit_j = (power_w + self.settings.circuit_power_w) * transmit_s
        return Transfer(power_w, sinr, self.error_rate(sinr), transmit_s, transmit_j)

    def within_limits(self, sinr: Floats) -> Bools:
        return sinr >= self.required_sinr * (1 - TOLERANCE)

    @property
    def may_cut(self) -> bool:
        """False where every upload is sure to end whole, whatever its SINR."""
        return True

    @property
    def rewards_speed(self) -> bool:
        """Whether more power than the target needs can save energy, by finishing sooner."""
        return False

    @property
    @abstractmethod
    def ends(self) -> tuple[Each, Each]:
        """An upload ends once it has sent this many nats per hertz, or after this many seconds."""

    @abstractmethod
    def air_time_s(self, sinr: Floats) -> Floats: ...

    @abstractmethod
    def error_rate(self, sinr: Floats) -> Floats: ...

    @abstractmethod
    def decodable_sinr(self, sinr: Floats) -> Floats:
        """The least SINR that still carries an upload whose rate was chosen for `sinr`."""

    @abstractmethod
    def cut_short(self, sinr: Floats) -> Bools:
        """Which uploads the deadline ends before they are whole."""

    @abstractmethod
    def check_payload(self, best_snr: Floats) -> None:
        """Refuse a payload that does not fit; `best_snr` is each device's alone at full power."""
