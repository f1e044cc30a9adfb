"""What the emulator needs of an access method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from windflower.core.arrays import Complexes, Floats, Ints, read_only
from windflower.radio.access.paths import Beam
from windflower.radio.channel import Channel
from windflower.radio.compute import Computing
from windflower.radio.downlink import Downlink
from windflower.radio.least_energy import least_energy_alone
from windflower.radio.link import Each, Link, Transfer
from windflower.radio.network import NetworkSettings

Sense: TypeAlias = Callable[[Channel, float], Channel]


class Resources(NamedTuple):
    """What a policy gives the chosen devices. Arrays follow them; None leaves the default."""

    bandwidth_hz: ArrayLike | None = None
    """FDMA and OFDMA. Bands that add up to more than there is are scaled down. Default: equal."""
    block: ArrayLike | None = None
    """OFDMA: a block of its own, or -1. TDMA and NOMA: its place in the order, lowest first."""
    cpu_hz: ArrayLike | None = None
    """Held within the CPU's range."""
    value_bits: ArrayLike | None = None
    """In place of `compression.bits`."""
    power_w: ArrayLike | None = None
    """In place of the power control's; 0 keeps a device silent."""
    beam: Complexes | Beam | None = None
    """Over the air: the station's combiner. It does not follow the devices."""


class Grant(NamedTuple):
    """Who takes part in a round, and with what."""

    devices: Ints
    power_w: Floats
    """For each of `devices`; 0 keeps one silent."""
    computing: Computing
    """The work and CPU frequency that each device of the fleet would have."""


@dataclass(frozen=True, slots=True)
class Access:
    """Turns a channel and a grant into times, errors and joules.

    By default, every upload goes as soon as it is ready, at the SINR that the channel gives it.
    """

    divides: ClassVar[str | None] = None
    """The field of `Resources` that says who has which part of the air."""
    sizes_blocks: ClassVar[bool] = False
    """Whether it reads `bandwidth_hz` besides."""
    analog: ClassVar[bool] = False
    """Whether the station gets only the sum of the updates."""
    in_turns: ClassVar[bool] = False
    """Whether only one device can be on air at a time."""

    network: NetworkSettings
    link: Link
    """After `divided`, it has each device's own band and payload."""
    block: Ints | None = None
    """After `divided`, each device's block or place: `[devices]`."""

    @classmethod
    def of(cls, network: NetworkSettings, link: Link) -> Self:
        return cls(network, link)

    @property
    def seats(self) -> int:
        """How many devices can take part in one round."""
        return self.network.devices

    @property
    def independent(self) -> bool:
        """Whether an upload costs the same whoever else takes part."""
        return False

    @property
    def least_snr(self) -> Each:
        """With a `best_snr` under this, a device can never keep the link's limits."""
        return self.link.required_sinr

    def sensing(self) -> Sense | None:
        """What turns the world's channel at a time into the one that policies see."""
        return None

    def divided(self, channel: Channel, devices: Ints, given: Resources) -> tuple[Self, Channel]:
        """This access and channel as these devices have them, within what there is to give.

        A device that gets nothing has the block -1.
        """
        return self, channel

    def one_of(self, channel: Channel, count: int) -> tuple[Self, Channel]:
        """As any device would have them in an equal split among so many."""
        return self, channel

    def carrying(self, devices: Ints, bits: Floats) -> Self:
        """With uploads of these sizes from these devices. The others keep theirs."""
        every = np.full(self.network.devices, self.link.bits)
        every[devices] = bits
        return replace(self, link=self.link.sized(self.link.bandwidth_hz, every))

    def serving(self, samples: Ints, buffer_bits: float) -> Self:
        """For devices of these sizes, whose uploads hold so many bits of measured values."""
        return self

    def best_snr(self, gain: Floats) -> Floats:
        """Each device's SNR alone at full power, from its mean `gain` for a pair of antennas."""
        antennas = self.network.antennas * self.network.device_antennas
        return self.link.power_max_w * antennas * gain / self.network.noise_w

    def granted(self, channel: Channel, devices: Ints, power_w: Floats) -> Floats:
        """These powers, with 0 for each device that has nothing to send on."""
        return power_w if self.block is None else power_w * (self.block[devices] >= 0)

    def receive_s(self, downlink: Downlink, channel: Channel, devices: Ints) -> Floats:
        return downlink.receive_s(channel.broadcast_gain(devices), devices)

    def upload(self, channel: Channel, grant: Grant, start_s: Floats) -> Transfer:
        """The uploads of the grant's devices, each of which is ready to send at its `start_s`."""
        devices, power_w, _ = grant
        sinr = channel.coupling(devices, power_w).sinr(power_w)
        return self.link.of(devices).transfer(power_w, sinr)

    def wait_s(self, devices: Ints, start_s: Floats, transmit_s: Floats) -> Floats | None:
        """How long each waits for its turn once it is ready; None if nobody ever does."""
        return None

    def decoded(self, channel: Channel, devices: Ints, sent: Transfer, draws: Floats) -> Transfer:
        """These uploads, given that each is lost if its draw is below its error rate."""
        return sent

    def least_energy_j(self, channel: Channel) -> Floats:
        """Each device's cheapest upload within the link's limits, alone on air; else infinite."""
        gain, error = channel.gain, channel.own_error
        power_w = least_energy_alone(gain, error, self.link)
        reachable = power_w > 0
        power_w[~reachable] = 1
        sinr = gain * power_w / (1 + error * power_w)
        return np.where(reachable, self.link.transfer(power_w, sinr).transmit_j, np.inf)

    def _places(self, devices: Ints, order: ArrayLike) -> Ints:
        """Each device's rank by `order`, which follows them. Below 0, it has no place."""
        order, place = np.asarray(order), np.full(self.network.devices, -1)
        ranked = np.argsort(order, kind="stable")
        ranked = ranked[order[ranked] >= 0]
        place[devices[ranked]] = np.arange(len(ranked))
        return read_only(place)
