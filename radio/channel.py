"""One round's uplink as the stations know it, and the SINR that it gives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from windflower.core.arrays import Complexes, Floats, Ints, filled, read_only
from windflower.core.errors import UserError
from windflower.core.streams import stream
from windflower.radio import receivers
from windflower.radio.network import NetworkSettings

MAX_INTERFERERS = 4096
"""The interference between n devices on air is an n x n matrix."""


class Coupling(NamedTuple):
    """SINR_n = gain_n p_n / (1 + sum over m of cross_nm p_m), for the devices on air."""

    gain: Floats
    """`[devices]`, per watt."""
    cross: Floats | None
    """`[devices, devices]`, per watt; the diagonal is estimation error. None: all is nulled."""

    def sinr(self, power_w: Floats) -> Floats:
        signal = self.gain * power_w
        return signal if self.cross is None else signal / (1 + self.cross @ power_w)


class Apart(NamedTuple):
    """Devices on bands or slots of their own. Values are per watt, over each one's own noise."""

    gain: Floats
    error: Floats
    block_gain: Floats | None


class Memo:
    """What is asked of one round's estimate again and again."""

    __slots__ = ("_collected", "_nulled")

    def __init__(self) -> None:
        self._collected: Floats | None = None
        self._nulled: tuple[bytes, Floats] | None = None

    def collected(self, estimate: Complexes) -> Floats:
        """The power in all pairs of antennas: `[stations, devices]`."""
        if self._collected is None:
            self._collected = read_only(np.vecdot(estimate, estimate).real.sum(axis=-1))
        return self._collected

    def nulled(self, estimate: Complexes, devices: Ints) -> Floats:
        """The power control and then the quote ask about one set; it is inverted once."""
        key = np.asarray(devices, dtype=np.int64).tobytes()
        if self._nulled is None or self._nulled[0] != key:
            self._nulled = key, receivers.zero_forcing_gain(estimate[:, devices])
        return self._nulled[1]


class Channel(NamedTuple):
    """Each device is decoded at its own station, which hears all the others too.

    With pilots, whatever arrives through the estimation error counts as noise, a device's own
    signal included. The SINR is then the one that the station can rely on, given its estimates.
    """

    network: NetworkSettings
    station: Ints
    """`[devices]`"""
    estimate: Complexes
    """Amplitudes over the noise's: `[stations, devices, device_antennas, antennas]`."""
    error: Floats | None
    """Variance of an entry's estimation error, `[stations, devices]`; None when it is exact."""
    fleet_nulled_gain: Floats | None
    """With the `zf` receiver, each device's SNR per watt at its station: `[devices]`."""
    mean_gain: Floats | None = None
    """For one pair of antennas, over the noise: `[stations, devices]`."""
    key: tuple[int, int] = 0, 0
    """The seed and the round."""
    apart: Apart | None = None
    order: Ints | None = None
    """With successive cancellation, each device's place in the order of decoding."""
    isolated: bool = False
    """Whether each device is taken to have its station to itself."""
    memo: Memo | None = None

    @property
    def gain(self) -> Floats:
        """The SNR per watt that each device would have if it were alone on air: `[devices]`."""
        if self.apart:
            return self.apart.gain
        if self.fleet_nulled_gain is not None:
            return self.fleet_nulled_gain
        if self.network.device_antennas == 1:
            return self.at_own_station((self.memo or Memo()).collected(self.estimate))
        return self.at_own_station(receivers.strongest_mode_gain(self.estimate))

    @property
    def own_error(self) -> Floats:
        """The noise per watt that a device causes itself through estimation error: `[devices]`."""
        if self.apart:
            return self.apart.error
        error = self.error
        return np.zeros(len(self.station)) if error is None else self.at_own_station(error)

    @property
    def independent(self) -> bool:
        """Whether a device's SINR is the same whoever else is on air."""
        nulled = self.error is None and self.fleet_nulled_gain is not None
        return nulled or self.isolated or self.apart is not None

    def stream(self, name: str) -> np.random.Generator:
        """For an access method's own fading in this round."""
        return stream(self.key[0], f"channel {name}", self.key[1])

    def served_by(self, station: Ints) -> Self:
        served = self._replace(station=station)
        if self.fleet_nulled_gain is None:
            return served
        gain = served.at_own_station(receivers.zero_forcing_gain(self.estimate))
        return served._replace(fleet_nulled_gain=read_only(gain))

    def separated(self, gain: Floats, error: Floats, block_gain: Floats | None = None) -> Self:
        return self._replace(apart=Apart(read_only(gain), read_only(error), block_gain))

    def alone(self) -> Self:
        """The same channel, as if each device had its station to itself."""
        return self._replace(fleet_nulled_gain=read_only(self.gain), isolated=True)

    def gain_among(self, devices: Ints) -> Floats:
        """Each one's SNR per watt, once the receiver has made room for the others."""
        return self.coupling(devices).gain if self.network.nulls else self.gain[devices]

    def broadcast_gain(self, devices: Ints) -> Floats:
        """For each of these listeners, the SNR per watt of the weakest one at its station.

        The channel is the same both ways, and the station spreads its power over its antennas.
        """
        station = self.station[devices]
        collected = (self.memo or Memo()).collected(self.estimate)
        gain: Floats = collected[station, devices] / self.network.antennas
        if self.error is not None:
            gain += self.network.device_antennas * self.error[station, devices]
        if self.isolated:
            return gain
        weakest = filled(self.network.base_stations, np.inf)
        np.minimum.at(weakest, station, gain)
        return weakest[station]

    def coupling(self, devices: Ints, power_w: Floats | None = None) -> Coupling:
        """How these devices, on air together, reach their stations and each other's.

        Only the `mmse` receiver depends on `power_w`.
        """
        if self.independent:
            own_error = None if self.error is None else np.diag(self.own_error[devices])
            return Coupling(self.gain[devices], own_error)
        if not len(devices):
            return Coupling(np.empty(0), None)
        if len(devices) > min(self.network.max_on_air, MAX_INTERFERERS):
            raise UserError(
                f"policy: {len(devices)} devices cannot be on air together; this network takes "
                f"{min(self.network.max_on_air, MAX_INTERFERERS)} at most"
            )
        station = self.station[devices]
        if not self.network.interferes:
            nulled = (self.memo or Memo()).nulled(self.estimate, devices)
            return Coupling(nulled[station, np.arange(len(devices))], None)

        cross = self._response(devices, power_w)
        gain = cross.diagonal().copy()
        np.fill_diagonal(cross, 0)
        if self.order is not None:
            place = self.order[devices]
            cross[(place < place[:, None]) & (station == station[:, None])] = 0
        if self.error is not None:
            cross += self.error[np.ix_(station, devices)]
        own_error = cross.diagonal().copy()
        cross *= self.network.interference_factor
        np.fill_diagonal(cross, own_error)
        return Coupling(gain, cross)

    def overlap(self, devices: Ints, power_w: Floats) -> Floats:
        """A first-order estimate: SINR_n = SNR_n / (1 + the sum of row n over those on air)."""
        overlap, station = np.zeros((len(devices), len(devices))), self.station[devices]
        felt_w = self.network.interference_factor * power_w
        for each in () if self.independent else set(station.tolist()):
            rows, own = self.estimate[each, devices, 0], station == each
            gain = np.vecdot(rows, rows).real
            parallel = np.abs(rows[own].conj() @ rows.T) ** 2 / np.outer(gain[own], gain)
            heard = gain * felt_w
            if self.network.adapts:
                heard = heard / (1 + heard)
            overlap[own] = parallel if self.network.nulls else parallel * heard
            if self.error is not None:
                overlap[own] += self.error[each, devices] * felt_w
        np.fill_diagonal(overlap, 0)
        return overlap

    def couplings(self, devices: Ints) -> Callable[[Floats], Coupling]:
        """`coupling` as a function of the powers, found only once if it does not depend on them."""
        if self.network.adapts:
            return partial(self.coupling, devices)
        fixed = self.coupling(devices)
        return lambda power_w: fixed

    def relief(self, devices: Ints, power_w: Floats, weight: Floats) -> Floats:
        """`receivers.mmse_relief` of all the stations, for a `weight` of each device."""
        station, felt_w = self.station[devices], self.network.interference_factor * power_w
        relief = np.zeros((len(devices), len(devices)))
        for each in set(station.tolist()):
            error = np.zeros(len(devices)) if self.error is None else self.error[each, devices]
            own = weight * (station == each)
            relief += receivers.mmse_relief(self.estimate[each, devices], felt_w, error, own)
        return relief

    def at_own_station(self, at_each: Floats) -> Floats:
        return at_each[self.station, np.arange(len(self.station))]

    def _response(self, devices: Ints, power_w: Floats | None) -> Floats:
        """The power that each device's combiner takes from one watt of each device."""
        station = self.station[devices]
        _, _, device_antennas, antennas = self.estimate.shape
        combiners = np.empty((len(devices), antennas), dtype=np.complex128)
        precoders = np.empty((len(devices), device_antennas), dtype=np.complex128)
        served = {each: station == each for each in set(station.tolist())}
        for each, own in served.items():
            beams = self._beams(each, devices, power_w)
            combiners[own], precoders[own] = beams.combiners[own], beams.precoders[own]
        response = np.empty((len(devices), len(devices)))
        for each, own in served.items():
            arriving = np.einsum("km,kmn->nk", precoders, self.estimate[each, devices])
            response[own] = np.abs(combiners[own] @ arriving) ** 2
        return response

    def _beams(self, station: int, devices: Ints, power_w: Floats | None) -> receivers.Beams:
        receiver = receivers.RECEIVERS[self.network.receiver]
        if power_w is None:
            if receiver.adapts:
                raise TypeError("this receiver's coupling needs the devices' powers")
            power_w = np.zeros(len(devices))
        felt_w = self.network.interference_factor * power_w
        noise: Floats | float = 1.0
        if self.error is not None:
            error = self.error[station, devices]
            noise = 1 + float(error @ felt_w)
            if self.network.interference_factor != 1:  # which leaves a device's own error as it is
                noise = noise + error * (power_w - felt_w)
        return receiver.beams(self.estimate[station], devices, felt_w, noise)
