"""What every policy promises, as a test that anyone can run on their own."""

import tempfile
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from windflower.core.errors import UserError
from windflower.core.plugins import blame_plugins, start_afresh
from windflower.core.settings import suggest
from windflower.core.threads import one_blas_thread
from windflower.engines.local import QuietFederation
from windflower.server.loading import load_scenario
from windflower.server.policies.registry import key_of, prepare_policies
from windflower.server.record.checkpoint import load_checkpoint, save_checkpoint
from windflower.server.round.federation import Federation
from windflower.server.scenario.files import Source
from windflower.server.scenario.settings import POLICY_KEYS, Scenario

SHARES_ONLINE = 0, 1, 0.7, 0.7, 0.2, 0, 1, 0.7, 0.7, 1, 0.7, 1
"""Of the fleet, in each round."""
_RESUMED_AFTER = 5

_TASK = {"classes": [0, 8], "samples_per_device": 6, "size_sigma": 0.5, "test_samples": 20}
_PHONES: dict[str, Any] = {
    "network": {"devices": 8, "antennas": 6, "receiver": "mrc"},
    "link": {"model_bits": 2e7},
    "energy": {"battery_capacity_j": 3, "arrival_rate_hz": 1, "arrival_mean_j": 0.2},
    "policy": {"per_round": 3},
    "task": _TASK,
}
_ONE_ANTENNA = _PHONES | {"network": {"devices": 8, "antennas": 1, "cell_radius_m": 100}}
SCENARIOS: dict[str, dict[str, Any]] = {
    "harvesting": {
        "extends": "hamdi-radio",
        "network": {"devices": 8, "antennas": 12, "base_stations": 2},
        "link": {"sinr_threshold_db": 15, "power_max_w": 5},
        "energy": {"battery_capacity_j": 12, "arrival_rate_hz": 1},
        "task": _TASK,
    },
    "interfering": {
        "extends": "hamdi-radio",
        "network": {"devices": 8, "antennas": 6, "receiver": "mrc", "cell_radius_m": 300},
        "link": {"per_max": 0.2, "model_bits": 8.6e6, "circuit_power_w": 0}
        | {"power_min_w": 1e-6, "power_max_w": 0.1},
        "energy": {"battery_capacity_j": 2, "arrival_mean_j": 0.02},
        "policy": {"per_round": 3},
        "task": _TASK,
    },
    "phones": _PHONES,
    "fdma": _ONE_ANTENNA | {"link.access": "fdma"},
    "ofdma": _ONE_ANTENNA | {"link.access": "ofdma", "link.blocks": 3},
    "air": _ONE_ANTENNA | {"link": {"access": "air"}},
}
"""All of them train, and batteries run low."""


class _Round(NamedTuple):
    on_air: int
    digest: int


def check_policy(
    policy: Any,
    scenario: Source | None = None,
    *,
    kind: str | None = None,
    set: Mapping[str, Any] | None = None,
) -> None:
    """Raise `UserError` if a policy breaks a promise that runs, sweeps and resumes rely on.

    `policy` is a function, a class, an instance or a name. It plays 12 rounds, with some or all
    devices offline, in `scenario`, or else in each of six small ones that its `check_fit` accepts.
    Its answers must be valid, some device must go on air, a seed must repeat the run, extra quotes
    must change nothing, and a checkpoint must resume it exactly.

    `kind` is the key that it is for, such as "policy.power". A class tells its own; the default
    for a function or a name is "policy.scheduler". `set` maps dotted keys to new values.

    Examples:
        >>> def nobody(view, state):
        ...     return []
        >>> windflower.check_policy(nobody, "usem-svm")
        Traceback (most recent call last):
        windflower.core.errors.UserError: ...on air...
    """
    if (key := kind or key_of(policy)) not in POLICY_KEYS.values():
        raise UserError(f"kind: unknown key '{key}'; {suggest(key, POLICY_KEYS.values())}")
    start_afresh()
    on_air = 0
    with blame_plugins(), one_blas_thread():
        for name, each in accepted(key, policy, scenario, set).items():
            try:
                on_air += _check(key, prepare_policies(each))
            except UserError as error:
                raise UserError(f"{error} (in the scenario '{name}')") from error
    if not on_air:
        raise UserError(f"{key}: no device ever went on air")


def accepted(
    key: str, policy: Any, scenario: Source | None = None, set: Mapping[str, Any] | None = None
) -> dict[str, Scenario]:
    """The scenarios that the policy fits, by name."""
    changes = {key: policy, **(set or {}), "rounds": len(SHARES_ONLINE)}
    if scenario is not None:
        name = str(scenario) if isinstance(scenario, str | Path) else "given"
        return {name: load_scenario(scenario, changes)}
    fitting, refusals = {}, []
    for name, base in SCENARIOS.items():
        try:
            fitting[name] = load_scenario(base, changes)
        except UserError as error:
            refusals.append(str(error))
    if not fitting:
        raise UserError("\n".join(dict.fromkeys(refusals)))
    return fitting


def _check(key: str, scenario: Scenario) -> int:
    """Returns how many uploads went on air."""
    whole = list(_play(key, QuietFederation(scenario)))

    def compare(rounds: Iterator[_Round], first: int, problem: str) -> None:
        for number, each in enumerate(rounds, first):
            if whole[number - 1 : number] != [each]:
                raise UserError(f"{key}: round {number} differs {problem}")

    compare(
        _play(key, QuietFederation(scenario)),
        1,
        "in a second run with the same seed; draw random numbers from view.rng or view.stream, "
        "and keep all that changes in state",
    )
    compare(
        _play(key, QuietFederation(scenario), quoting=True),
        1,
        "when a scheduler asks for more quotes; give the same answer however often it is asked",
    )
    stopped = QuietFederation(scenario)
    list(islice(_play(key, stopped), _RESUMED_AFTER))
    with tempfile.TemporaryDirectory() as scratch:
        save_checkpoint(file := Path(scratch, "checkpoint"), stopped.state())
        resumed = QuietFederation(scenario)
        resumed.restore(load_checkpoint(file))
    compare(
        _play(key, resumed), stopped.round + 1, "after a resume; keep all that changes in state"
    )
    return sum(each.on_air for each in whole)


def _play(key: str, federation: Federation, quoting: bool = False) -> Iterator[_Round]:
    shape = len(SHARES_ONLINE), federation.setup.fleet.size
    online = (np.random.default_rng(0).random(shape).T < SHARES_ONLINE).T
    while not federation.finished:
        if quoting:
            view = federation.observe(online[federation.round])
            view.quote(np.flatnonzero(view.online)[: view.cap])
        plan = federation.plan(online[federation.round])
        settled = federation.close(plan, federation.train(plan)).arrivals.settlement
        asked, scheduler = len(plan.order), federation.scenario.policy.scheduler.name
        if asked > plan.view.cap and scheduler != "all":
            raise UserError(
                f"{key}: in round {plan.round} it chose {asked} devices, and policy.per_round "
                f"gives other schedulers {plan.view.cap}; choose at most view.cap"
            )
        results: list[Any] = [
            plan.devices,
            settled.status,
            settled.spent_j,
            federation.model.weights,
        ]
        yield _Round(len(settled.on_air), hash(tuple(each.tobytes() for each in results)))
