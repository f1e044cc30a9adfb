"""From the names in a scenario to policies."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from windflower.core import plugins
from windflower.core.choice import Choice
from windflower.core.errors import UserError
from windflower.server.policies.algorithms.plain import FedAvg
from windflower.server.policies.analog import check_analog
from windflower.server.policies.base import (
    Aggregation,
    Allocation,
    Association,
    Policy,
    PowerControl,
    Scheduler,
)
from windflower.server.policies.learning import Algorithm, Compressor, Optimizer
from windflower.server.scenario.settings import POLICY_KEYS, Scenario


class Kind(NamedTuple):
    base: type[Policy]
    method: str
    built_in: dict[str, str]


def _within(package: str, references: dict[str, str]) -> dict[str, str]:
    return {name: f"{__package__}.{package}.{where}" for name, where in references.items()}


SCHEDULERS = {
    "usem": "usem:Usem",
    "all": "blind:Everyone",
    "round-robin": "blind:RoundRobin",
    "random": "blind:Random",
    "sample": "blind:SizeWeighted",
    "branch-and-bound": "branch_and_bound:BranchAndBound",
    "oracle": "oracle:Oracle",
    "best-channel": "ranking:BestChannel",
    "cell-interior": "ranking:CellInterior",
    "proportional-fair": "ranking:ProportionalFair",
    "oldest-update": "ranking:OldestUpdate",
    "power-of-choice": "ranking:PowerOfChoice",
    "oort": "oort:Oort",
    "fedcs": "fedcs:FedCs",
    "matching": "matching:Matching",
    "drift-plus-penalty": "drift_plus_penalty:DriftPlusPenalty",
    "unbiased-harvesting": "unbiased_harvesting:UnbiasedHarvesting",
    "marginal-energy": "marginal_energy:MarginalEnergy",
    "value-per-second": "value_per_second:ValuePerSecond",
    "battery-aware": "battery_aware:BatteryAware",
}
POWER_CONTROLS = {
    "optimal": "optimal:Optimal",
    "best-response": "best_response:BestResponse",
    "max": "simple:Maximum",
    "random": "simple:Random",
    "inversion": "simple:Inversion",
    "pagnn": "learned.policy:Pagnn",
    "pagnn-strict": "learned.policy:PagnnStrict",
    "pagnn-printed": "learned.policy:PagnnPrinted",
    "pdgnet": "learned.policy:Pdgnet",
    "truncated-inversion": "air:TruncatedInversion",
    "least-error": "air:LeastError",
    "beamforming": "air:Beamforming",
}
ALLOCATIONS = {
    "equal": "equal:Equal",
    "least-energy": "least_energy:LeastEnergy",
    "least-time": "least_time:LeastTime",
    "matching": "matching:Matching",
    "whole-band": "whole_band:WholeBand",
}
ASSOCIATIONS = {
    "optimal": "optimal:Optimal",
    "strongest": "simple:Strongest",
    "random": "simple:Random",
}
AGGREGATIONS = {
    "fedavg": "fedavg:FedAvg",
    "mean": "mean:Mean",
    "inverse-participation": "inverse_participation:InverseParticipation",
    "latest-update": "latest_update:LatestUpdate",
    "unbiased-harvesting": "unbiased:Unbiased",
}
OPTIMIZERS = {name.lower(): f"optimizers:{name}" for name in ("Sgd", "Adam", "Yogi")}
COMPRESSORS = {name.lower(): f"quantisers:{name}" for name in ("Nearest", "Stochastic", "Sign")}
ALGORITHMS = {
    "fedavg": "plain:FedAvg",
    "fedprox": "plain:FedProx",
    "scaffold": "drift:Scaffold",
    "fednova": "drift:FedNova",
}
KINDS = {
    "scheduler": Kind(Scheduler, "select", _within("scheduling", SCHEDULERS)),
    "power": Kind(PowerControl, "allocate", _within("power", POWER_CONTROLS)),
    "allocation": Kind(Allocation, "allocate", _within("allocation", ALLOCATIONS)),
    "association": Kind(Association, "associate", _within("association", ASSOCIATIONS)),
    "aggregation": Kind(Aggregation, "combine", _within("aggregation", AGGREGATIONS)),
    "optimizer": Kind(Optimizer, "step", _within("optimization", OPTIMIZERS)),
    "method": Kind(Compressor, "compress", _within("compression", COMPRESSORS)),
    "algorithm": Kind(Algorithm, "combine", _within("algorithms", ALGORITHMS)),
}


class Policies(NamedTuple):
    scheduler: Scheduler
    power: PowerControl
    allocation: Allocation
    association: Association
    aggregation: Aggregation
    optimizer: Optimizer
    method: Compressor
    algorithm: Algorithm


def build_policies(scenario: Scenario) -> Policies:
    return Policies._make(_build(kind, scenario.choice(kind)) for kind in KINDS)


def resolve_policies(scenario: Scenario) -> Scenario:
    """Refuse policies that do not fit the scenario, and write out every option's value."""
    with plugins.blame_plugins():
        policies = build_policies(scenario)
        for policy in policies:
            policy.check_fit(scenario)
    _check_models(scenario, policies)
    if scenario.link.access == "air":
        check_analog(scenario, policies.aggregation, policies.algorithm)
    return _with_options_of(policies, scenario)


def _check_models(scenario: Scenario, policies: Policies) -> None:
    """Edges and FedAsync average whole models, which is all that they can do."""
    edges, mixes = (
        scenario.hierarchy.cloud_every,
        scenario.timing.buffered and scenario.timing.mixing,
    )
    key = "hierarchy.cloud_every" if edges else "timing.mixing"
    if (edges or mixes) and type(policies.algorithm).combine is not FedAvg.combine:
        raise UserError(f"{key}: it averages models; set task.algorithm to 'fedavg' or 'fedprox'")
    if edges and type(policies.aggregation).weights is Aggregation.weights:
        raise UserError(f"{key}: it needs a policy.aggregation with `weights`, such as 'fedavg'")


def prepare_policies(scenario: Scenario) -> Scenario:
    """Let policies find or train the files that they need, and name those in the scenario."""
    policies = [policy.prepare(scenario) for policy in build_policies(scenario)]
    return _with_options_of(policies, scenario)


def key_of(policy: object) -> str:
    """The key that a policy or its class is for. A function or a name is a scheduler."""
    own = policy if isinstance(policy, type) else type(policy)
    return POLICY_KEYS[next((k for k in KINDS if issubclass(own, KINDS[k].base)), "scheduler")]


def policy_class(kind: str, name: str) -> type[Policy]:
    key = POLICY_KEYS[kind]
    base, method, built_in = KINDS[kind]
    found = plugins.load(name, key, built_in)
    if inspect.isfunction(found):
        found = _class_of_function(kind, found)
    if not (inspect.isclass(found) and issubclass(found, base)):
        raise UserError(
            f"{key}: {name} should be a function, or a subclass of windflower.{base.__name__}"
        )
    written, expected = getattr(found, method), getattr(base, method)
    arguments = expected.__code__.co_varnames[1 : expected.__code__.co_argcount]
    if written is expected or not _takes(found, method, len(arguments)):
        raise UserError(f"{key}: {name} should define {method}({', '.join(arguments)})")
    return found


def _build(kind: str, choice: Choice) -> Policy:
    return policy_class(kind, choice.name).check(choice.options, POLICY_KEYS[kind])


def _with_options_of(policies: Sequence[Policy], scenario: Scenario) -> Scenario:
    for kind, policy in zip(KINDS, policies, strict=True):
        scenario = scenario.choosing(
            kind, Choice(name=scenario.choice(kind).name, **policy.table())
        )
    return scenario


@lru_cache(maxsize=32)
def _class_of_function(kind: str, function: Callable[..., Any]) -> type[Policy]:
    base, method, _ = KINDS[kind]
    body = {method: staticmethod(function), "__module__": function.__module__}
    return cast(type[Policy], type(function.__name__, (base,), body))


@lru_cache(maxsize=32)
def _takes(policy: type[Policy], method: str, arguments: int) -> bool:
    try:
        inspect.signature(getattr(policy.model_construct(), method)).bind(*range(arguments))
    except TypeError:
        return False
    return True
