"""A round before anyone has decided, and the price of any grant in it."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from windflower.core.arrays import Bools, Floats, Ints, read_only
from windflower.radio.access.base import Access, Grant, Resources
from windflower.radio.channel import Channel
from windflower.radio.compute import Computing
from windflower.radio.link import Link, Transfer
from windflower.radio.system import System


class History(NamedTuple):
    """What the station has learnt of each device. Rounds count from 1, so 0 means never."""

    last_scheduled: Ints
    last_delivered: Ints
    uploads: Ints
    spent_j: Floats
    last_devices: Ints
    """Those of the last round, with their statuses; and what everyone spent in it."""
    last_status: NDArray[np.int8]
    last_spent_j: Floats
    last_duration_s: float

    @classmethod
    def empty(cls, devices: int) -> Self:
        never = np.zeros(devices, dtype=np.int64)
        nothing_j, nobody = np.zeros(devices), never[:0]
        return cls(never, never, never, nothing_j, nobody, nobody.astype(np.int8), nothing_j, 0.0)

    @property
    def last(self) -> "LastRound":
        status = np.zeros(len(self.uploads), dtype=np.int8)
        status[self.last_devices] = self.last_status
        return LastRound(status, self.last_spent_j.copy(), self.last_duration_s)


class Quote(NamedTuple):
    """What happens if `devices` take part together and none has a fault. Arrays follow them."""

    devices: Ints
    """Those asked for, less any that the power control keeps silent."""
    transfer: Transfer
    """`power_w`, `sinr`, `per`, `transmit_s` and `transmit_j`."""
    energy_j: Floats
    """Receiving, computing and transmitting."""
    start_s: Floats
    """When each is ready to send, from the round's beginning."""
    computing: Computing
    """For the whole fleet, as are the access and the channel."""
    access: Access
    """With the bands, blocks and payloads that the allocation gave."""
    channel: Channel
    value_bits: Ints | None = None
    """Each device's own `compression.bits`, if a policy chose them."""
    together: "Quote | None" = None
    """In buffered rounds, the quote for these devices and those that are still busy."""
    own_powers: bool = False
    """Whether the allocation or the scheduler set the powers, and not the power control."""

    @property
    def link(self) -> Link:
        return self.access.link.of(self.devices)

    @property
    def grant(self) -> Grant:
        return Grant(self.devices, self.transfer.power_w, self.computing)

    @property
    def late(self) -> Bools:
        """Which uploads the deadline ends before they are whole."""
        return self.link.cut_short(self.transfer.sinr)

    @property
    def end_s(self) -> Floats:
        """When each upload ends, from the round's beginning."""
        if self.channel.isolated:
            return self.start_s + self.transfer.transmit_s
        wait_s = self.access.wait_s(self.devices, self.start_s, self.transfer.transmit_s)
        return self.start_s + self.transfer.transmit_s + (0 if wait_s is None else wait_s)

    def only(self, kept: Ints) -> "Quote":
        """Some of its devices, by index, at the same price."""
        transfer = Transfer(*[column[kept] for column in self.transfer])
        return Quote(
            self.devices[kept], transfer, self.energy_j[kept], self.start_s[kept], *self[4:]
        )


class Company(NamedTuple):
    """In buffered rounds, the devices that are still busy from earlier ones."""

    devices: Ints
    bits: Floats
    room: int
    """How many more may be chosen."""


class LastRound(NamedTuple):
    """Arrays are `[devices]`."""

    status: NDArray[np.int8]
    """Each a `Status`. One that was asked and left out is `IDLE`."""
    spent_j: Floats
    duration_s: float


class Observation(NamedTuple):
    """Nothing here changes, and no method has a side effect. Arrays are `[devices]`."""

    system: System
    round: int
    elapsed_s: float
    channel: Channel
    battery_j: Floats
    harvested_j: Floats
    online: Bools
    history: History
    positions_m: Floats | None = None
    company: Company | None = None

    @classmethod
    def fresh(cls, system: System, round: int, channel: Channel) -> Self:
        """A round on this channel with no past: everyone is online, with a full battery."""
        size = system.fleet.size
        nothing_j, everyone = read_only(np.zeros(size)), read_only(np.ones(size, dtype=np.bool_))
        elapsed_s, full_j = (round - 1) * system.empty_round_s, system.fleet.capacity_j
        return cls(
            system, round, elapsed_s, channel, full_j, nothing_j, everyone, History.empty(size)
        )

    def alone(self) -> Self:
        """The same round, priced as if each device had its station to itself."""
        return self._replace(channel=self.channel.alone())

    def one_of(self, count: int) -> Self:
        """The same round, in which each device has its part of an equal split among so many."""
        return self.with_access(*self.system.access.one_of(self.channel, count))

    def with_access(self, access: Access, channel: Channel) -> Self:
        """The same round, with the air shared out in another way."""
        return self._replace(system=replace(self.system, access=access), channel=channel)

    def with_work(self, work: Ints) -> Self:
        """The same round, with these sample passes in place of the task's."""
        return self._replace(system=self.system.with_work(work))

    def divided(self, devices: Ints, given: Resources, bits: Floats | None = None) -> Self:
        """The same round, with the air shared out among these devices, and these payloads."""
        access, fleet = self.system.access, self.system.fleet
        computing = fleet.computing
        if bits is not None:
            access = access.carrying(devices, bits)
            if self.company:
                access = access.carrying(self.company.devices, self.company.bits)
        if given.cpu_hz is not None:
            cpu_hz = computing.cpu_hz.copy()
            cpu_hz[devices] = given.cpu_hz
            fleet = replace(fleet, computing=fleet.processors.run(computing.work, cpu_hz))
        access, channel = access.divided(self.channel, devices, given)
        return self._replace(
            system=replace(self.system, fleet=fleet, access=access), channel=channel
        )

    def price(self, grant: Grant) -> Quote:
        """Powers are held within each device's limits, whatever the grant asks."""
        (devices, power_w, computing), access = grant, self.system.access
        power_w = access.granted(self.channel, devices, power_w)
        if np.count_nonzero(power_w) < len(devices):
            devices, power_w = devices[power_w > 0], power_w[power_w > 0]
        power_w = access.link.of(devices).held(power_w)
        start_s, energy_j = computing.compute_s[devices], computing.compute_j[devices]
        if self.system.downlink:
            receive_s, receive_j = self.download(devices)
            start_s, energy_j = receive_s + start_s, receive_j + energy_j
        held = grant if power_w is grant.power_w else Grant(devices, power_w, computing)
        transfer = access.upload(self.channel, held, start_s)
        energy_j = energy_j + transfer.transmit_j
        return Quote(devices, transfer, energy_j, start_s, computing, access, self.channel)

    def download(self, devices: Ints) -> tuple[Floats, Floats]:
        """The seconds and joules that each of these devices spends receiving the model."""
        if (downlink := self.system.downlink) is None:
            nothing = np.zeros(len(devices))
            return nothing, nothing
        receive_s = self.system.access.receive_s(downlink, self.channel, devices)
        return receive_s, downlink.receive_power_w * receive_s

    def least_cost_j(self) -> Floats:
        """Each device's round alone, at the cheapest power within the link's limits."""
        fleet, access = self.system.fleet, self.system.access
        _, receive_j = self.alone().download(np.arange(fleet.size))
        return receive_j + fleet.computing.compute_j + access.least_energy_j(self.channel)
