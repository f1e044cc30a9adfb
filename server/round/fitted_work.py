"""The local work that a device's energy pays for."""

from copy import copy
from dataclasses import replace

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.radio.compute import Computing, Processors
from windflower.radio.units import TOLERANCE
from windflower.server.round.planning import Plan
from windflower.server.round.view import RoundView


def at_least_work(view: RoundView, share: float) -> RoundView:
    """The same round, priced as if every device did only this share of its work."""
    fleet, lighter = view.fleet, copy(view)
    work = np.ceil(share * fleet.computing.work).astype(np.int64)
    lighter.fleet = replace(fleet, computing=fleet.processors.run(work))
    return lighter


def with_most_work(view: RoundView, least: Plan) -> Plan:
    """The same devices and powers, each with as much more work as it can pay for."""
    transmit_j = np.zeros(view.fleet.size)
    transmit_j[least.devices] = least.quote.transfer.transmit_j
    work = np.maximum(fitted_computing(view, transmit_j).work, least.computing.work)
    computing = view.fleet.processors.run(work)
    quote = least.quote._replace(energy_j=(computing.compute_j + transmit_j)[least.devices])
    return least._replace(view=view, quote=quote, computing=computing)


def fitted_computing(view: RoundView, transmit_j: Floats) -> Computing:
    """The task's work, cut to what the battery and the round's limits leave beside the upload."""
    fleet = view.fleet
    left_j = np.minimum(view.battery_j, fleet.round_limit_j) - transmit_j
    return fleet.processors.run(most_work(fleet.processors, left_j, fleet.computing.work))


def most_work(cpus: Processors, energy_j: Floats, wanted: Ints) -> Ints:
    """The inverse of `Processors.run`: how much of `wanted` fits `energy_j` and the deadline."""
    for_cycles_j = energy_j - cpus.round_j
    with np.errstate(divide="ignore", invalid="ignore"):
        # Cycles cost the same at the lowest frequency; above it, the frequency rises with them.
        at_lowest = for_cycles_j / (cpus.capacitance_f * cpus.cpu_min_hz**2)
        above = np.cbrt(for_cycles_j * cpus.deadline_s**2 / cpus.capacitance_f)
        cycles = np.fmin(np.fmin(at_lowest, above), cpus.cpu_max_hz * cpus.deadline_s)
        passes = np.fmin(cycles / cpus.cycles_per_sample * (1 - TOLERANCE), wanted)
    passes = np.where(cpus.cycles_per_sample == 0, wanted, passes)
    return np.where(for_cycles_j >= 0, passes, 0).astype(np.int64)
