"""Uploads of bits: at the rate of a fixed threshold, or at the Shannon rate."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from windflower.core.arrays import Bools, Floats, filled, read_only
from windflower.core.errors import UserError
from windflower.core.settings import per_device
from windflower.radio.link import Each, Link, LinkSettings
from windflower.radio.units import MAX_BITS_PER_HZ, TOLERANCE, from_db, to_db

_ON_FLOATS: tuple[Any, Any, Any] = min, max, math.expm1
_ON_ARRAYS: tuple[Any, Any, Any] = np.minimum, np.maximum, np.expm1


@dataclass(frozen=True, slots=True)
class DigitalLink(Link):
    def sized(self, bandwidth_hz: Each, bits: Each) -> Self:
        limits = _limits(self.settings, bandwidth_hz, bits)
        for each in limits:
            if isinstance(each, np.ndarray):
                read_only(each)
        return type(self)(self.settings, *limits, self.power_min_w, self.power_max_w)


@dataclass(frozen=True, slots=True)
class ThresholdLink(DigitalLink):
    """An upload takes a fixed time, and arrives if it meets the threshold."""

    @property
    def may_cut(self) -> bool:
        return type(self.timely_sinr) is not float or self.timely_sinr > float(self.required_sinr)

    @property
    def ends(self) -> tuple[Each, Each]:
        return math.inf, self.deadline_s

    def air_time_s(self, sinr: Floats) -> Floats:
        return filled(sinr.shape, self.deadline_s)

    def error_rate(self, sinr: Floats) -> Floats:
        return (~self.within_limits(sinr)).astype(np.float64)

    def decodable_sinr(self, sinr: Floats) -> Floats:
        return filled(sinr.shape, self.required_sinr * (1 - TOLERANCE))

    def cut_short(self, sinr: Floats) -> Bools:
        return filled(sinr.shape, self.timely_sinr > self.required_sinr * (1 + TOLERANCE), bool)

    def check_payload(self, best_snr: Floats) -> None:
        if self.cut_short(best_snr).any():
            needed_s = _upload_s(self.bits, self.bandwidth_hz, self.required_sinr)
            raise UserError(
                f"link.frame_s: the model does not fit. {self.bits / 1e6:.3g} Mbit over "
                f"{self.bandwidth_hz / 1e6:g} MHz at {self.settings.sinr_threshold_db:g} dB takes "
                f"{needed_s:.3g} s, and the frame has {self.deadline_s:g} s. Raise link.frame_s, "
                "or set it to 'none' so that it fits the payload"
            )


@dataclass(frozen=True, slots=True)
class RateLink(DigitalLink):
    """An upload goes at the Shannon rate, as one packet: Yuan et al., (5) to (7).

    time = bits / (bandwidth * log2(1 + SINR)),    PER = 1 - exp(-c / SINR)
    """

    @property
    def rewards_speed(self) -> bool:
        return self.settings.circuit_power_w > 0

    @property
    def ends(self) -> tuple[Each, Each]:
        longest_s = self.deadline_s if self.settings.late == "cut" else math.inf
        return self.bits * math.log(2) / self.bandwidth_hz, longest_s

    def air_time_s(self, sinr: Floats) -> Floats:
        nats, longest_s = self.ends
        return np.minimum(nats / np.log1p(sinr), longest_s)

    def error_rate(self, sinr: Floats) -> Floats:
        return -np.expm1(-(self.settings.waterfall_threshold or 0.0) / sinr)

    def decodable_sinr(self, sinr: Floats) -> Floats:
        return sinr * (1 - TOLERANCE)

    def cut_short(self, sinr: Floats) -> Bools:
        return (sinr < self.timely_sinr * (1 - TOLERANCE)) & (self.settings.late == "cut")

    def check_payload(self, best_snr: Floats) -> None:
        if (best_snr < self.timely_sinr).mean() > 0.5:
            median = float(np.median(best_snr))
            reach = (
                f"the median device reaches {to_db(median):.1f} dB alone at full power, and takes "
                f"{_upload_s(self.bits, self.bandwidth_hz, median):.1f} s"
            )
        elif float(self.timely_sinr) > 1e30:
            reach = "no radio reaches that"
        else:
            return
        raise UserError(
            f"link: the model does not fit. {self.bits / 1e6:.3g} Mbit in {self.deadline_s:g} s "
            f"over {self.bandwidth_hz / 1e6:g} MHz needs an SINR of "
            f"{to_db(float(self.timely_sinr)):.1f} dB; {reach}. Raise network.bandwidth_hz, "
            "link.deadline_s or link.power_max_w, or compress the uploads"
        )


def make_link(settings: LinkSettings, bandwidth_hz: float, bits: float, devices: int) -> Link:
    """The link of a fleet whose uploads hold `bits`."""

    def limit(value: float | list[float], key: str) -> Each:
        return per_device(value, devices, key) if isinstance(value, list) else float(value)

    low = limit(settings.power_min_w, "link.power_min_w")
    high = limit(settings.power_max_w or math.inf, "link.power_max_w")

    kind = RateLink if settings.rate_based else ThresholdLink
    return kind(settings, *_limits(settings, bandwidth_hz, bits), low, high)


def _limits(
    settings: LinkSettings, bandwidth_hz: Each, bits: Each
) -> tuple[Each, Each, Each, Each, Each, Each]:
    """The fields of `Link`, from the band to the target."""
    required: Each = from_db(settings.sinr_threshold_db or 0)
    deadline_s = settings.deadline_s or settings.frame_s or _upload_s(bits, bandwidth_hz, required)
    bits_per_hz = bits / (bandwidth_hz * deadline_s)
    # Plain floats are quicker, and do not depend on NumPy's vector instructions.
    least, most, expm1 = _ON_ARRAYS if isinstance(bits_per_hz, np.ndarray) else _ON_FLOATS
    timely = expm1(least(bits_per_hz, MAX_BITS_PER_HZ) * math.log(2))
    if settings.per_max and settings.waterfall_threshold is not None:
        required = most(timely, -settings.waterfall_threshold / math.log1p(-settings.per_max))
    return bandwidth_hz, bits, deadline_s, timely, required, required * from_db(settings.margin_db)


def _upload_s(bits: Each, bandwidth_hz: Each, sinr: Each) -> Each:
    return bits * math.log(2) / (bandwidth_hz * math.log1p(sinr))
