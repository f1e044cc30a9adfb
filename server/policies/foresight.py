"""What the two oracles share: every round's costs, and the scenarios in which they are exact."""

import logging
from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from windflower.core.arrays import Floats
from windflower.core.errors import UserError
from windflower.radio.channel import Channel
from windflower.radio.observation import Observation
from windflower.radio.receivers import zero_forcing_gain
from windflower.server.policies.base import Association, Policy, first_state
from windflower.server.policies.registry import build_policies
from windflower.server.policies.rules import power_rules
from windflower.server.policies.setup import Setup
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario
from windflower.server.solvers.horizon import Horizon
from windflower.server.solvers.programme import Solution, solve_programme

MAX_ROUNDS = 20_000
MAX_STATES = 10**11
MAX_HIGHS_CHOICES = 50_000
_STATES_PER_S = 3e8
_PRODUCTS_PER_S = 4e9  # complex ones, in zero forcing
_LONG_WAIT_S = 60

logger = logging.getLogger("windflower")


class Foresight(Policy):
    oracle: ClassVar[bool] = True

    solver: Literal["dynamic", "highs"] = "dynamic"
    """The dynamic programme, or programme (26) itself on HiGHS: as good, and far slower."""
    node_budget: PositiveInt = 10_000
    """With `highs`: the nodes within which it must prove the optimum."""

    def _check_exact(self, scenario: Scenario, key: str, stations: int, instead: str) -> None:
        """Refuse unless each device's costs are its own, known now, and few enough."""
        network, policy, policies = scenario.network, scenario.policy, build_policies(scenario)
        obstacles = {
            "stations change in each round; choose another policy.association": (
                type(policies.association).reassociate is not Association.reassociate
            ),
            "buffered rounds overlap; set timing.mode = 'synchronous'": scenario.timing.buffered,
            "the run's length is not known; unset timing.max_s": scenario.timing.max_s,
            "devices share the band; set link.access = 'spatial' and policy.allocation = 'equal'": (
                (scenario.link.access, policy.allocation.name) != ("spatial", "equal")
            ),
            f"the {network.receiver} receiver makes a device's cost depend on who else is on air; "
            "set network.receiver = 'zf'": not network.nulls_fleet,
            "estimated channels let devices interfere; "
            "unset network.pilot_power_w": network.interferes,
            f"with power control '{policy.power.name}' a device's cost depends on who else is on "
            "air; set policy.power = 'optimal'": not policies.power.separable,
            "a cap on devices a round ties their schedules together; unset policy.per_round": (
                policy.per_round or network.devices
            )
            < network.devices,
            "a broadcast makes a device's cost depend on who else listens; "
            "set downlink.enabled = false": scenario.downlink.enabled,
            "what idling costs depends on the schedule; "
            "set energy.idle_power_w = 0": scenario.energy.idles,
            "measured energy is not known in advance; "
            "set energy.charge = 'modelled'": scenario.energy.charge == "measured",
        }
        for obstacle, present in obstacles.items():
            if present:
                raise UserError(f"{key}: it would not be exact, as {obstacle}, or choose {instead}")
        self._check_size(scenario.rounds, stations * network.devices, key, instead)

    def _check_size(self, rounds: int, pairs: int, key: str, instead: str) -> None:
        if self.solver == "highs" and rounds * pairs > MAX_HIGHS_CHOICES:
            raise UserError(
                f"{key}.solver: HiGHS would branch on {rounds * pairs:,} choices, which can take "
                f"hours; the limit is {MAX_HIGHS_CHOICES:,}, so use 'dynamic', which is as exact"
            )
        states = _states(pairs, rounds)
        if rounds > MAX_ROUNDS or states > MAX_STATES:
            raise UserError(
                f"{key}: planning {rounds:,} rounds ahead visits {states:,} states, in about "
                f"{states / _STATES_PER_S:,.0f} s and {rounds**2 / 2e9:,.1f} GB; the limits are "
                f"{MAX_ROUNDS:,} rounds and {MAX_STATES:,} states, so lower rounds, or choose "
                f"{instead}"
            )

    def _on_highs(
        self, horizon: Horizon, setup: Setup, key: str, per_station: int | None = None
    ) -> Solution:
        solution = solve_programme(horizon, setup.fleet.samples, per_station, self.node_budget)
        if solution is None:
            raise UserError(
                f"{key}.node_budget: HiGHS proved no optimum in {self.node_budget:,} nodes; "
                "raise it, or set solver = 'dynamic', which is as exact"
            )
        return solution


def foresee(setup: Setup) -> Horizon:
    """Price every upload of the run as the emulator will.

    Before the association, for every station; after it, for each device's own as the only one.
    """
    scenario, fleet, world = setup.scenario, setup.fleet, setup.world
    network, everyone = scenario.network, np.arange(fleet.size)
    power = build_policies(scenario).power
    rules = power_rules(setup, power, first_state("power", power, setup))
    servings = [np.full(fleet.size, each) for each in range(network.base_stations)]
    if setup.station is not None:
        servings = [setup.station]
    _announce_long_wait(scenario, len(servings))
    harvest_j = np.concatenate(list(world.harvest_blocks()))
    error_draws = np.concatenate(list(world.error_draw_blocks()))
    channels = (
        each
        for block in world.channel_blocks()
        for each in zip(block.estimate, zero_forcing_gain(block.estimate), strict=True)
    )
    cost_j = np.empty((scenario.rounds, len(servings), fleet.size))
    for index, (estimate, gain) in enumerate(channels):
        for serving, station in enumerate(servings):
            channel = Channel(network, station, estimate, None, gain[station, everyone])
            view = RoundView(Observation.fresh(setup.system, index + 1, channel), rules)
            cost_j[index, serving] = _cost_of_arriving(view, error_draws[index])
    return Horizon(cost_j, harvest_j, setup.system.batteries.initial_j, fleet.capacity_j)


def _states(pairs: int, rounds: int) -> int:
    return pairs * rounds**2 // 2


def _announce_long_wait(scenario: Scenario, servings: int) -> None:
    network, rounds = scenario.network, scenario.rounds
    streams = network.devices * network.device_antennas
    products = rounds * network.base_stations * streams**2 * (network.antennas + streams)
    pricing_s = products / _PRODUCTS_PER_S
    wait_s = pricing_s + _states(servings * network.devices, rounds) / _STATES_PER_S
    if wait_s > _LONG_WAIT_S:
        logger.warning(
            f"the oracle plans all {rounds:,} rounds before the first, which takes about "
            f"{wait_s / 60:,.0f} min on one core; fewer rounds, devices or stations shorten it."
        )


def _cost_of_arriving(view: RoundView, error_draws: Floats) -> Floats:
    quote = view.quote(np.arange(view.fleet.size))
    arrives = (error_draws[quote.devices] >= quote.transfer.per) & ~quote.late
    cost_j = np.full(view.fleet.size, np.inf)
    cost_j[quote.devices[arrives]] = quote.energy_j[arrives]
    return cost_j
