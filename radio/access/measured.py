"""Links whose rates are given, not modelled."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.core.settings import per_device
from windflower.radio.access.base import Access, Sense
from windflower.radio.channel import Channel
from windflower.radio.downlink import Downlink
from windflower.radio.link import Link
from windflower.radio.network import NetworkSettings
from windflower.radio.units import CLOCK_SLACK_S, MAX_BITS_PER_HZ

_KEY = "link.rate_file"
_OUTAGE_BPS = 1e-12


@dataclass(frozen=True, slots=True)
class Measured(Access):
    """Each device has its own rate, both ways, and sends at its power cap.

    Its SINR is the one that would give this rate on the network's band.
    """

    @classmethod
    def of(cls, network: NetworkSettings, link: Link) -> Self:
        return cls(network, replace(link, power_min_w=link.power_max_w))

    @property
    def independent(self) -> bool:
        return True

    def sensing(self) -> Sense:
        times_s, gains = self._gains()
        # The last row holds as long as the one before it, and then the trace repeats.
        length_s = 2 * times_s[-1] - times_s[-2] if len(times_s) > 1 else 1.0

        def sense(channel: Channel, elapsed_s: float) -> Channel:
            at_s = (elapsed_s + CLOCK_SLACK_S) % length_s
            gain = gains[times_s.searchsorted(at_s, side="right") - 1]
            return channel.separated(gain, np.zeros(len(gain)))

        return sense

    def best_snr(self, gain: Floats) -> Floats:
        snr: Floats = self._gains()[1].max(axis=0) * self.link.power_max_w
        return snr

    def granted(self, channel: Channel, devices: Ints, power_w: Floats) -> Floats:
        return power_w * (self._rate_bps(channel, devices) > 2 * _OUTAGE_BPS)

    def receive_s(self, downlink: Downlink, channel: Channel, devices: Ints) -> Floats:
        return downlink.at_rate_s(self._rate_bps(channel, devices), devices)

    def _rate_bps(self, channel: Channel, devices: Ints) -> Floats:
        snr = (channel.gain * self.link.power_max_w)[devices]
        rate_bps: Floats = self.network.bandwidth_hz * np.log1p(snr) / math.log(2)
        return rate_bps

    def _gains(self) -> tuple[Floats, Floats]:
        """Times from 0, and the SNR per watt from each time on: `[times, devices]`."""
        settings, size = self.link.settings, self.network.devices
        if settings.rate_file is not None:
            times_s, rate_bps = _read_rates(Path(settings.rate_file), size)
        else:
            assert settings.rate_bps is not None
            times_s, rate_bps = np.zeros(1), per_device(settings.rate_bps, size, "link.rate_bps")
        bits_per_hz = np.atleast_2d(np.maximum(rate_bps, _OUTAGE_BPS)) / self.network.bandwidth_hz
        if bits_per_hz.max() > MAX_BITS_PER_HZ:
            raise UserError(
                f"network.bandwidth_hz: no link carries {rate_bps.max():g} bit/s on "
                f"{self.network.bandwidth_hz:g} Hz; raise it, or check the rates' unit"
            )
        gain = np.expm1(bits_per_hz * math.log(2)) / self.link.power_max_w
        return times_s, np.broadcast_to(gain, (len(times_s), size))


def _read_rates(path: Path, devices: int) -> tuple[Floats, Floats]:
    from windflower.core.tables import read_table

    table = read_table(path, _KEY)
    time = table.find("time_s", _KEY)
    columns = [each for each in range(len(table.names)) if each != time]
    if len(columns) not in (1, devices):
        raise UserError(
            f"{_KEY}: {path.name} has {len(columns)} columns beside time_s; give one rate in bit/s "
            f"for all devices, or one for each of the {devices}"
        )
    values = table.numbers([time, *columns])
    wrong = np.any(~np.isfinite(values), axis=1) | np.any(values[:, 1:] < 0, axis=1)
    table.refuse(wrong, "a row needs a time, and rates of 0 or more")
    values = values[np.argsort(values[:, 0], kind="stable")]
    if (twice := values[1:, 0][np.diff(values[:, 0]) == 0]).size:
        raise UserError(f"{_KEY}: {path.name} has the time {twice[0]:g} twice; keep one row")
    return np.round(values[:, 0] - values[0, 0], 6), values[:, 1:]  # Unix times lose digits
