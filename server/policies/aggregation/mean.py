"""Averaging in which every upload counts alike."""

from collections.abc import Iterable

import numpy as np

from windflower.core.arrays import Floats, Ints, Weights
from windflower.server.policies.aggregation.fedavg import shares, weighted_mean
from windflower.server.policies.base import Aggregation, State, Uploads
from windflower.server.policies.view import RoundView


class Mean(Aggregation):
    """The plain mean of the uploads, for a scheduler that already prefers large data sets."""

    def combine(self, view: RoundView, uploads: Iterable[Uploads], state: State) -> Weights:
        return weighted_mean(uploads, np.ones(view.fleet.size), view.fleet.parameters)

    def weights(self, view: RoundView, devices: Ints, chance: Floats | None) -> Floats:
        return shares(np.ones(len(devices)))
