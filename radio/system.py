"""What stays the same through a run: the devices, the links and the access method."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from windflower.core.arrays import Bools, Floats, Ints, read_only
from windflower.core.errors import UserError
from windflower.core.text import first_few
from windflower.radio.access import ACCESS_METHODS
from windflower.radio.access.base import Access
from windflower.radio.access.digital_link import make_link
from windflower.radio.compute import Computing, Processors
from windflower.radio.downlink import Downlink
from windflower.radio.energy import Batteries
from windflower.radio.link import Link
from windflower.radio.placement import Layout
from windflower.radio.settings import RadioSettings
from windflower.radio.units import TOLERANCE


@dataclass(frozen=True)
class Workload:
    """All that the radio knows of the learning task."""

    samples: Ints
    work: Ints
    """Sample passes a round: `[devices]`."""
    parameters: int
    flops_per_sample: float
    model_bits: Floats | float
    """What a station sends, to all devices or to each; 0 if it is not known."""
    upload_bits: float
    buffer_bits: float = 0
    """The part of an upload that is measured and not learnt."""


@dataclass(frozen=True, slots=True)
class Fleet:
    """What does not change about the devices. Arrays are `[devices]`."""

    size: int
    samples: Ints
    capacity_j: Floats
    processors: Processors
    computing: Computing
    """The work that the task gives each device in a round, and what it costs."""
    round_limit_j: float
    """What a device should spend in a round at most; infinite when there is no limit."""
    parameters: int
    """Values in the model; 0 when the radio runs alone."""


@dataclass(frozen=True, slots=True)
class System:
    fleet: Fleet
    batteries: Batteries
    access: Access
    downlink: Downlink | None
    empty_round_s: float
    """How long a round lasts in which nobody uploads."""

    @classmethod
    def of(cls, settings: RadioSettings, workload: Workload) -> Self:
        network, devices = settings.network, settings.network.devices
        needs_size = settings.downlink.enabled or not settings.link.frame_s
        if needs_size and not np.any(workload.model_bits):
            raise UserError("link.model_bits: with no model to measure, set the size of an upload")
        batteries = Batteries.of(settings.energy, devices)
        processors = Processors.of(settings.compute, devices, workload.flops_per_sample)
        fleet = Fleet(
            size=devices,
            samples=read_only(workload.samples.copy()),
            capacity_j=batteries.capacity_j,
            processors=processors,
            computing=processors.run(workload.work),
            round_limit_j=settings.energy.round_limit_j or np.inf,
            parameters=workload.parameters,
        )
        link = make_link(settings.link, network.bandwidth_hz, workload.upload_bits, devices)
        access = ACCESS_METHODS[settings.link.access].of(network, link)
        downlink = Downlink.of(settings.downlink, network, workload.model_bits)
        return cls(
            fleet,
            batteries,
            access.serving(workload.samples, workload.buffer_bits),
            downlink if settings.downlink.enabled else None,
            settings.round_period_s or float(access.link.deadline_s),
        )

    @property
    def link(self) -> Link:
        return self.access.link

    @property
    def independent(self) -> bool:
        """Whether a device's cost at a given power is the same whoever else takes part."""
        return self.access.independent and self.downlink is None

    def with_work(self, work: Ints) -> Self:
        return self.with_computing(self.fleet.processors.run(work))

    def with_computing(self, computing: Computing) -> Self:
        return replace(self, fleet=replace(self.fleet, computing=computing))

    def within_limits(self, compute_s: Floats, energy_j: Floats) -> Bools:
        """The limits of Yuan et al., (13), that are not the link's."""
        fleet, slack = self.fleet, 1 + TOLERANCE
        in_time = compute_s <= fleet.processors.deadline_s * slack
        return in_time & (energy_j <= fleet.round_limit_j * slack)

    def check(self, layout: Layout, moves: bool = False) -> list[str]:
        """Refuse a payload that does not fit, and name the devices that can hardly take part."""
        fleet, link, best_snr = self.fleet, self.link, self.access.best_snr(layout.gain.max(axis=0))
        if moves:  # any device may come to where the best one starts
            best_snr = np.full(fleet.size, best_snr.max())
        link.check_payload(best_snr)
        compute_j, compute_s = fleet.computing.compute_j, fleet.computing.compute_s
        problems = {
            "cannot meet the link's limits on an average channel, even alone at link.power_max_w": (
                best_snr < self.access.least_snr
            ),
            "would spend more than a full battery on training alone": compute_j > fleet.capacity_j,
            "would exceed energy.round_limit_j on training alone": compute_j > fleet.round_limit_j,
            "would miss compute.deadline_s even at compute.cpu_max_hz": (
                compute_s > fleet.processors.deadline_s * (1 + TOLERANCE)
            ),
        }
        return [f"{_named(some)} {problem}." for problem, some in problems.items() if some.any()]


def _named(affected: Bools) -> str:
    devices = np.flatnonzero(affected).tolist()
    return f"{len(devices)} of {len(affected)} devices (number {first_few(devices, 10)})"
