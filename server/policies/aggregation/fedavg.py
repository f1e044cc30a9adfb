"""Federated averaging."""

from collections.abc import Iterable

import numpy as np

from windflower.core.arrays import Floats, Ints, Weights
from windflower.server.policies.base import Aggregation, State, Uploads
from windflower.server.policies.view import RoundView


class FedAvg(Aggregation):
    """The mean of the uploads that arrived, weighted by sample count: (1) in both papers."""

    def combine(self, view: RoundView, uploads: Iterable[Uploads], state: State) -> Weights:
        return weighted_mean(uploads, view.fleet.samples, view.fleet.parameters)

    def weights(self, view: RoundView, devices: Ints, chance: Floats | None) -> Floats:
        return shares(view.fleet.samples[devices])


def shares(amounts: Floats | Ints) -> Floats:
    share: Floats = amounts / amounts.sum()
    return share


def weighted_mean(uploads: Iterable[Uploads], weight: Floats | Ints, parameters: int) -> Weights:
    """`weight` has a value for each device of the fleet."""
    total, weights = np.zeros(parameters, dtype=np.float32), np.float32(0)
    for some in uploads:
        counts = weight[some.devices].astype(np.float32)
        total += np.dot(counts, some.change)  # `@` skips BLAS for a single row
        weights += counts.sum()
    total /= weights
    return total
