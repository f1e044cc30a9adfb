"""What all the views of a run share: its limits, and the policies that a quote runs."""

from collections.abc import Mapping

from windflower.server.policies.base import PowerControl, State
from windflower.server.policies.registry import Policies
from windflower.server.policies.setup import Setup
from windflower.server.policies.view import Rules, equal_split
from windflower.server.policies.workload import ModelSize, payload_sizes


def power_rules(setup: Setup, power: PowerControl, state: State) -> Rules:
    """Quotes run this power control, on an equal split."""
    scenario, policy, access = setup.scenario, setup.scenario.policy, setup.system.access
    cap = min(policy.per_round or setup.fleet.size, access.seats)
    share = max(1, int(policy.ranking_share * setup.fleet.size + 1e-9))
    return Rules(
        seed=scenario.seed,
        rounds=scenario.rounds,
        cap=cap,
        quota=min(policy.per_round or share, cap),
        seats=access.seats,
        power=lambda view, devices: power.allocate(view, devices, state),
        allocation=equal_split if access.divides else None,
    )


def rules_of(
    setup: Setup, policies: Policies, states: Mapping[str, State], size: ModelSize
) -> Rules:
    """Quotes run the scenario's allocation too."""
    rules = power_rules(setup, policies.power, states["power"])
    if setup.scenario.policy.allocation.name != "equal":
        allocate, state = policies.allocation.allocate, states["allocation"]
        rules = rules._replace(allocation=lambda view, devices: allocate(view, devices, state))
    return rules._replace(payload_bits=payload_sizes(setup.scenario, policies, size))
