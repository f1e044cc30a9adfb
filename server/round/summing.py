"""Aggregation over the air: devices apply their own weights, and the station hears the sum."""

import math
from collections.abc import Iterable

import numpy as np

from windflower.core.arrays import Ints, Weights
from windflower.core.streams import stream
from windflower.radio.access.air import Air
from windflower.radio.access.base import Grant
from windflower.radio.emulator import Emulator
from windflower.radio.settling import Settlement
from windflower.server.policies.base import Aggregation, Uploads
from windflower.server.round.deciding import Plan

MSE = "aggregation_mse"


class Summing:
    def __init__(self, emulator: Emulator, aggregation: Aggregation, seed: int) -> None:
        self._emulator, self._aggregation, self._seed = emulator, aggregation, seed
        self.reported = {MSE: math.nan}
        """NaN in a round in which nobody was heard."""

    def begin(self, plan: Plan, settlement: Settlement, trains: bool) -> None:
        """With the radio alone there will be no updates, so this is the whole round."""
        self.reported[MSE] = math.nan
        if not trains and settlement.delivered.any():
            self._sum(plan, settlement, None)

    def add(
        self, plan: Plan, settlement: Settlement, buffers: Ints, uploads: Iterable[Uploads]
    ) -> Weights:
        """The weighted sum, from one pass over `uploads`. The `buffers` stay out of it.

        An algorithm that uploads several vectors gives them end to end, and gets them back so.
        """
        learnt = np.ones(size := plan.view.fleet.parameters, dtype=np.bool_)
        learnt[buffers] = False
        part = learnt if len(buffers) else slice(None)
        rows = (row.reshape(-1, size)[:, part].ravel() for u in uploads for row in u.change)
        values = self._sum(plan, settlement, rows).reshape(-1, size - len(buffers))
        total = np.zeros((len(values), size), dtype=np.float32)
        total[:, part] = values
        return total.ravel()

    def _sum(
        self, plan: Plan, settlement: Settlement, updates: Iterable[Weights] | None
    ) -> Weights:
        heard, access = settlement.delivered, settlement.access
        assert isinstance(access, Air)
        devices = plan.devices[heard]
        weights = plan.weights(self._aggregation, devices)
        grant = Grant(devices, settlement.transfer.power_w[heard], settlement.computing)
        spare_j = np.maximum(plan.view.battery_j[devices] - settlement.spent_j[heard], 0)
        rng = stream(self._seed, "sum over the air", plan.round)
        values, self.reported[MSE], power_w = access.superpose(
            plan.quote.channel, grant, weights, updates, spare_j, rng
        )
        self._emulator.reprice(devices, power_w)
        return values
