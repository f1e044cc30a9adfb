"""Theorem 1 of Hamdi et al.: how far from the optimum a schedule can leave the training loss."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Protocol

import numpy as np

from windflower.core.arrays import Floats
from windflower.core.errors import UserError
from windflower.server.scenario.settings import Scenario

if TYPE_CHECKING:
    import pandas as pd


class Finished(Protocol):
    @property
    def scenario(self) -> Scenario: ...

    @property
    def devices(self) -> pd.DataFrame: ...


def convergence_bound(
    run: Finished,
    *,
    smoothness: float,
    strong_convexity: float,
    zeta_1: float,
    zeta_2: float,
    initial_gap: float,
) -> Floats:
    """The bound on F(model) - F(optimum) after each round of a run: (8), and (23) alike.

    F is the mean loss over all devices' samples, weight decay included. Its curvature lies between
    `strong_convexity` (mu) and `smoothness` (V), and each sample's squared gradient norm is at most
    `zeta_1` + `zeta_2` times F's. A device counts as scheduled when its upload arrived.
    """
    constants = smoothness, strong_convexity, zeta_1, zeta_2, initial_gap
    if (
        not all(0 <= each < math.inf for each in constants)
        or not 0 < strong_convexity <= smoothness
    ):
        raise UserError(
            "convergence_bound: give finite constants, 0 or more, with "
            "0 < strong_convexity <= smoothness"
        )
    devices = run.devices
    _check_theorem_applies(run.scenario, devices, smoothness)
    absent = devices["samples"].where(devices["status"] != "delivered", 0)
    missing = absent.groupby(devices["round"]).sum() / devices.groupby("round")["samples"].sum()
    gap, gaps = initial_gap, []
    for share in missing.tolist():
        # A round adds this multiple of |gradient|^2 / 2V, which lies between mu / V and 1 times the
        # gap. (10) always takes mu / V, which bounds it only while the multiple is negative.
        multiple = 4 * zeta_2 * share - 1
        factor = 1 + max(multiple * strong_convexity / smoothness, multiple)
        gap = 2 * zeta_1 * share / smoothness + factor * gap
        gaps.append(gap)
    return np.array(gaps)


def _check_theorem_applies(scenario: Scenario, devices: pd.DataFrame, smoothness: float) -> None:
    task, policy = scenario.task, scenario.policy
    arrived = devices[devices["status"] == "delivered"]
    of_rounds = {
        "timing.mode = 'synchronous'": not scenario.timing.buffered,
        "no hierarchy.cloud_every": not scenario.hierarchy.cloud_every,
        "a link.access other than 'air'": scenario.link.access != "air",
    }
    of_training = {
        f"task.learning_rate = 1 / smoothness = {1 / smoothness:.6g}": math.isclose(
            task.learning_rate * smoothness, 1, rel_tol=1e-5
        ),
        "task.local_epochs = 1": task.local_epochs == 1,
        "task.optimizer = 'sgd'": task.optimizer == "sgd",
        "no task.momentum": not task.momentum,
        "task.learning_rate_decay = 1": task.learning_rate_decay == 1,
        "no task.local_steps above 1": task.local_steps in (None, 1),
        "no task.augment": not task.augment,
        "no task.batch_size": task.batch_size is None,
        "no task.samples_per_round": task.samples_per_round is None,
        "a scheduler that leaves each device its whole work": bool(
            (arrived["work"] == task.work(arrived["samples"].to_numpy())).all()
        ),
        "no compression": not scenario.compression.active,
        "policy.aggregation = 'fedavg'": policy.aggregation.name == "fedavg",
        "task.algorithm = 'fedavg'": task.algorithm.name == "fedavg",
        "policy.optimizer = 'sgd'": policy.optimizer.name == "sgd",
        "policy.server_rate = 1": policy.server_rate in (None, 1),
        "no policy.server_momentum": not policy.server_momentum,
        "no policy.model_average": not policy.model_average,
    }
    needs = of_rounds | (of_training if task.trains else {})
    if unmet := [need for need, met in needs.items() if not met]:
        raise UserError(
            "convergence_bound: the theorem is about one plain gradient step a round; run with "
            + ", ".join(unmet)
        )
