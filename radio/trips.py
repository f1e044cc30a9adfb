"""Devices on their trips: a download, computing and an upload, which may span many rounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from windflower.core.arrays import Bools, Floats, Ints
from windflower.radio.observation import Quote
from windflower.radio.units import TOLERANCE

_WHOLE = 1 - TOLERANCE


@dataclass(slots=True)
class Trips:
    """Arrays follow the fleet. Times count from the present round's beginning."""

    busy: Bools
    fails: Bools
    """It will compute, and then send nothing."""
    round: Ints
    """In which it got its model."""
    work: Ints
    cpu_hz: Floats
    compute_s: Floats
    bits: Floats
    listens_s: Floats
    computes_s: Floats
    ready_s: Floats
    sends_s: Floats
    compute_left_j: Floats
    spent_j: Floats
    sent: Floats
    """The share of its payload."""
    timed: Floats
    """The share of its frame, or of its time until the deadline."""
    air_s: Floats
    nats_per_hz: Floats

    @classmethod
    def none(cls, devices: int) -> Self:
        kinds = {"busy": bool, "fails": bool, "round": np.int64, "work": np.int64}
        arrays: list[Any] = [np.zeros(devices, kinds.get(each.name, float)) for each in fields(cls)]
        return cls(*arrays)

    def begin(self, devices: Ints, at_s: Floats, receive_s: Floats) -> None:
        self.busy[devices], self.sends_s[devices] = True, np.nan
        self.listens_s[devices], self.computes_s[devices] = at_s, at_s + receive_s
        self.ready_s[devices] = self.computes_s[devices] + self.compute_s[devices]
        self.spent_j[devices] = 0

    def shift(self, by_s: float) -> None:
        for times_s in self.listens_s, self.computes_s, self.ready_s, self.sends_s:
            times_s -= by_s * self.busy


class Ended(NamedTuple):
    """A trip whose upload is over, or that has failed."""

    place: int
    """Among the sky's devices."""
    at_s: float
    sinr: float
    """The steady one that would have carried as much."""
    whole: bool


class Sky:
    """The uploads of one round under one quote, played from event to event.

    Rates change when an upload starts or ends. A device that the quote leaves out stays silent,
    while its time runs.
    """

    def __init__(self, trips: Trips, devices: Ints, quote: Quote, budget_j: Floats) -> None:
        """`devices` are all that may be busy in the round, ascending; `budget_j` follows them."""
        self._trips, self.devices, self._budget_j = trips, devices, budget_j
        access, size = quote.access.carrying(np.arange(len(trips.bits)), trips.bits), len(devices)
        self.link = link = access.link.of(devices)
        self.access, self._served = access, devices.searchsorted(quote.devices)
        self.power_w, self._signal, self.transmit_s = np.zeros((3, size))
        gain, self._cross = quote.channel.coupling(quote.devices, quote.transfer.power_w)
        self.power_w[self._served] = quote.transfer.power_w
        self._signal[self._served] = gain * quote.transfer.power_w
        self._draw_w = self.power_w + link.settings.circuit_power_w
        self._nats, self._longest_s = link.ends
        self._steady = link.settings.interferers == "throughout" or self._cross is None
        self._steady_rate = self._rate(np.ones(size, dtype=np.bool_))
        kept = trips.sent, trips.timed, trips.air_s, trips.nats_per_hz
        self._progress = np.array([each[devices] for each in kept])
        self.now_s = 0.0

    def admit(self, devices: Ints, receive_j: Floats) -> None:
        """These devices have begun their trips."""
        index = self.devices.searchsorted(devices)
        self._progress[:, index] = 0
        self._budget_j[index] -= receive_j

    def play(self, until_s: Callable[[], float], end: Callable[[Ended], None]) -> None:
        """Go on while anything can happen before `until_s()`, which is asked after each event."""
        trips, devices, served = self._trips, self.devices, self.power_w > 0
        sent, timed, air_s, heard = self._progress
        whole = sent if self.link.settings.rate_based else timed
        while (last_s := until_s()) >= self.now_s and len(devices):
            busy, wait_s = trips.busy[devices], trips.ready_s[devices] - self.now_s
            ready = busy & (wait_s <= 0)
            on_air, clocked = self._on_air(ready, served, air_s)
            rate = on_air * (self._steady_rate if self._steady else self._rate(on_air))
            left_s = np.fmin((1 - timed) * self._longest_s, (1 - sent) * self._nats / rate)
            paid_s = self._budget_j / self._draw_w - self.transmit_s
            left_s = np.where(on_air, np.minimum(left_s, paid_s), left_s)
            left_s = np.where(clocked, left_s, np.where(busy & ~ready, wait_s, np.inf))
            left_s[ready & (trips.fails[devices] | (whole >= _WHOLE))] = 0
            first = int(left_s.argmin())
            step_s = max(min(float(left_s[first]), last_s - self.now_s), 0)
            if step_s == math.inf:
                break
            if step_s:
                trips.sends_s[devices[clocked & (air_s == 0)]] = self.now_s
                sent += step_s * rate / self._nats
                timed += step_s * clocked / self._longest_s
                air_s += step_s * clocked
                heard += step_s * rate
                self.transmit_s += step_s * on_air
            if left_s[first] > step_s:
                self.now_s = last_s
                break
            if not ready[first]:  # exactly, or rounding could leave it waiting for ever
                self.now_s = float(trips.ready_s[devices[first]])
                continue
            self.now_s += step_s
            sinr = math.expm1(heard[first] / air_s[first]) if air_s[first] else 0.0
            end(Ended(first, self.now_s, sinr, bool(whole[first] >= _WHOLE)))
        trips.sent[devices], trips.timed[devices] = sent, timed
        trips.air_s[devices], trips.nats_per_hz[devices] = air_s, heard

    def _on_air(self, ready: Bools, served: Bools, air_s: Floats) -> tuple[Bools, Bools]:
        """Those that send, and those whose time runs."""
        on_air = ready & served
        if self.access.in_turns and np.count_nonzero(on_air) > 1:
            since_s = np.where(air_s > 0, -np.inf, self._trips.ready_s[self.devices])
            first = np.arange(len(ready)) == np.where(on_air, since_s, np.inf).argmin()
            return first, first | (ready & ~served)
        return on_air, ready

    def _rate(self, on_air: Bools) -> Floats:
        """In nats a second for each hertz."""
        noise = np.ones(len(on_air))
        if self._cross is not None:
            noise[self._served] += self._cross @ (self.power_w * on_air)[self._served]
        return np.log1p(self._signal / noise)
