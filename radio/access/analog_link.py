"""Uploads whose values are the amplitudes of their symbols."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from windflower.core.arrays import Bools, Floats
from windflower.core.errors import UserError
from windflower.radio.link import Each, Link, LinkSettings

_VALUE_BITS = 32
_ANY_SNR = 1e-30


@dataclass(frozen=True, slots=True)
class AnalogLink(Link):
    """time = values / (values_per_symbol * bandwidth). Noise distorts an upload, and loses none."""

    @classmethod
    def like(cls, link: Link, bandwidth_hz: Each, bits: Each) -> Self:
        """`bits` is the size that the values would have as floats."""
        settings = link.settings
        deadline_s = (
            settings.deadline_s or settings.frame_s or _took_s(settings, bandwidth_hz, bits)
        )
        limits = deadline_s, _ANY_SNR, _ANY_SNR, _ANY_SNR, link.power_min_w, link.power_max_w
        return cls(settings, bandwidth_hz, bits, *limits)

    def sized(self, bandwidth_hz: Each, bits: Each) -> Self:
        return self.like(self, bandwidth_hz, bits)

    @property
    def symbols_s(self) -> Each:
        return _took_s(self.settings, self.bandwidth_hz, self.bits)

    @property
    def noise(self) -> float:
        """On each value, through a combiner of length 1. One value a symbol meets half of it."""
        return self.settings.values_per_symbol / 2

    @property
    def ends(self) -> tuple[Each, Each]:
        return math.inf, self.symbols_s

    def air_time_s(self, sinr: Floats) -> Floats:
        return np.full(sinr.shape, self.symbols_s)

    def error_rate(self, sinr: Floats) -> Floats:
        return np.zeros(sinr.shape)

    def decodable_sinr(self, sinr: Floats) -> Floats:
        return np.zeros(sinr.shape)

    def cut_short(self, sinr: Floats) -> Bools:
        return np.zeros(sinr.shape, dtype=np.bool_)

    def check_payload(self, best_snr: Floats) -> None:
        if not self.bits:
            raise UserError("link.model_bits: with no model to measure, set the size of an upload")
        if self.symbols_s > self.deadline_s and self.settings.late != "finish":
            key = "link.frame_s" if self.settings.frame_s else "link.deadline_s"
            raise UserError(
                f"{key}: the model does not fit. Its symbols take {self.symbols_s:.3g} s, and "
                f"there are {self.deadline_s:g} s. Raise that, or network.bandwidth_hz"
            )


def _took_s(settings: LinkSettings, bandwidth_hz: Each, bits: Each) -> Each:
    return bits / (_VALUE_BITS * settings.values_per_symbol * bandwidth_hz)
