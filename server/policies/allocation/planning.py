"""From a round's view to the solvers' arrays, and from their answers to resources."""

import math
from collections.abc import Callable

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.radio.access.base import Resources
from windflower.radio.least_power import admit_in_order
from windflower.radio.units import from_db
from windflower.server.policies.setup import Setup
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario
from windflower.server.solvers.problem import Allotment, Cpus, Uplinks

_NO_CAP_W, _NO_DEADLINE_S, _NO_SINR = 1e6, 1e9, 1e-6  # the solvers need finite limits


def uplinks(view: RoundView) -> Uplinks:
    """The fleet's links. The margin counts as a loss of gain, so every limit is kept with it."""
    link, channel, ones = view.link, view.channel, np.ones(view.fleet.size)
    settings = link.settings
    if settings.per_max:
        least_sinr = -(settings.waterfall_threshold or 0) / math.log1p(-settings.per_max)
        nats_per_hz, longest_s = link.ends[0], link.deadline_s
    else:
        least_sinr = float(link.required_sinr)
        nats_per_hz, longest_s = link.deadline_s * math.log1p(least_sinr), _NO_DEADLINE_S
    return Uplinks(
        nats_per_hz=nats_per_hz * ones,
        gain=channel.gain / from_db(settings.margin_db),
        error=channel.own_error,
        power_min_w=link.power_min_w * ones,
        power_max_w=np.minimum(link.power_max_w * ones, _NO_CAP_W),
        longest_s=longest_s * ones,
        least_sinr=max(least_sinr, _NO_SINR),
        circuit_w=settings.circuit_power_w,
        fixed_rate=not settings.rate_based,
    )


def cpus(view: RoundView) -> Cpus:
    """The task's frequency is the slowest that keeps `compute.deadline_s`."""
    processors, computing = view.fleet.processors, view.fleet.computing
    cycles = processors.cycles_per_sample * computing.work
    return Cpus(cycles, processors.capacitance_f, computing.cpu_hz, processors.cpu_max_hz)


def serve(
    view: RoundView,
    devices: Ints,
    fits: Callable[[Ints], bool],
    solve: Callable[[Ints], Allotment | None],
) -> Resources:
    """Solve for all the devices, or else for those that fit, the longest waiting first."""
    served = np.arange(len(devices))
    if (got := solve(devices)) is None:
        order = np.lexsort((-view.channel.gain[devices], -view.waited[devices]))
        served = admit_in_order(order, lambda some: fits(devices[some]))
        got = solve(devices[served]) if len(served) else None
    values = np.zeros((3, len(devices)))
    if got is not None:
        values[:, served] = got[:3]
    share, power_w, cpu_hz = values
    return Resources(bands_hz(view, share), cpu_hz=cpu_hz, power_w=power_w)


def bands_hz(view: RoundView, share: Floats) -> Floats | None:
    return share * view.link.bandwidth_hz if view.access.divides == "bandwidth_hz" else None


def may_allocate(setup: Setup, access: str) -> bool:
    """A scheduler has its paper's allocation, unless the scenario names one or is buffered."""
    scenario = setup.scenario
    free = scenario.policy.allocation.name == "equal" and not scenario.timing.buffered
    return free and scenario.link.access == access


def require_access(scenario: Scenario, kind: str, *methods: str) -> None:
    if scenario.link.access not in methods:
        raise UserError(
            f"policy.{kind}: '{scenario.choice(kind).name}' needs link.access = "
            f"{' or '.join(map(repr, methods))}, not '{scenario.link.access}'"
        )


def require_free_times(scenario: Scenario) -> None:
    """For an allocation that decides how long training and uploads take."""
    require_access(scenario, "allocation", "fdma", "tdma")
    start = f"policy.allocation: '{scenario.policy.allocation.name}' chooses"
    if scenario.link.frame_s:
        raise UserError(f"{start} each upload's time; set link.frame_s to 'none'")
    if scenario.policy.scheduler.options.get("least_work", 1) != 1:
        raise UserError(f"{start} the CPU frequency; set policy.scheduler.least_work to 1")
