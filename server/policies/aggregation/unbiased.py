"""The aggregation that goes with random participation, after Güler and Yener."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from windflower.core.arrays import Floats, Ints, Weights
from windflower.core.errors import UserError
from windflower.server.policies.aggregation.fedavg import shares
from windflower.server.policies.base import Aggregation, State, Uploads
from windflower.server.policies.registry import SCHEDULERS
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario

_NO_CHANCES = (
    "policy.aggregation: it needs each device's chance of being asked; set policy.scheduler = "
    "'unbiased-harvesting', or let your own scheduler return Selection(devices, chance=...)"
)


class Unbiased(Aggregation):
    """Each change counts by its share of all samples, over its chance of being asked.

    On average that is the step that the whole fleet would take. The scheduler must give the
    chances, in `Selection.chance`.
    """

    normalises: ClassVar[bool] = False

    def check_fit(self, scenario: Scenario) -> None:
        if scenario.policy.scheduler.name in SCHEDULERS.keys() - {"unbiased-harvesting"}:
            raise UserError(_NO_CHANCES)
        if scenario.timing.buffered:
            raise UserError(
                "policy.aggregation: in buffered rounds, the chance of being asked is not that of "
                "arriving in a round; choose 'inverse-participation'"
            )

    def combine(self, view: RoundView, uploads: Iterable[Uploads], state: State) -> Weights:
        step = np.zeros(view.fleet.parameters, dtype=np.float32)
        for some in uploads:
            weights = self.weights(view, some.devices, some.chance).astype(np.float32)
            step += np.dot(weights, some.change)
        return step

    def weights(self, view: RoundView, devices: Ints, chance: Floats | None) -> Floats:
        if chance is None:
            raise UserError(_NO_CHANCES)
        return shares(view.fleet.samples)[devices] / chance
