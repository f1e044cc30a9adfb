"""A model at each station, and a cloud that averages them: HierFAVG (Liu et al., 2020)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from windflower.core.arrays import Bools, Floats, Weights
from windflower.core.streams import stream
from windflower.radio.settling import Settlement
from windflower.server.policies.base import Aggregation, State, Uploads
from windflower.server.round.deciding import Plan
from windflower.server.round.model import GlobalModel
from windflower.server.scenario.settings import Scenario


class Reports(NamedTuple):
    """What the stations send to the cloud at the end of a round: `[stations]`."""

    sent: Bools
    arrived: Bools
    took_s: Floats


class Backhaul:
    """When each station reaches the cloud. That is the same with no model to train."""

    def __init__(self, scenario: Scenario, model_bits: float, state: State) -> None:
        self._settings, self._seed, self._state = scenario.hierarchy, scenario.seed, state
        self._exchange_s = 2 * model_bits / scenario.hierarchy.backhaul_bps
        state["station_steps"] = np.zeros(scenario.network.base_stations, dtype=np.int64)

    def reports(self, plan: Plan, settlement: Settlement) -> Reports:
        settings, steps = self._settings, self._state["station_steps"].copy()
        heard = plan.view.channel.station[settlement.devices[settlement.delivered]]
        steps[heard if settings.mixing else slice(None)] += 1
        sent = steps == settings.cloud_every
        self._state["station_steps"] = steps * ~sent
        draws = stream(self._seed, "backhaul", plan.round).random(len(sent))
        return Reports(sent, sent & (draws >= settings.backhaul_per), sent * self._exchange_s)


class Edges:
    """A station averages what it hears. The cloud weighs each station by its part of all that.

    The global model is the cloud's, and so are the server's optimiser and momentum.
    """

    def __init__(self, scenario: Scenario, model: GlobalModel, aggregation: Aggregation) -> None:
        self._scenario, self._model, self._aggregation = scenario, model, aggregation
        stations = scenario.network.base_stations
        model.state |= {"edges": np.tile(model.weights, (stations, 1)), "parts": np.zeros(stations)}
        model.state |= {"edge_steps": 0, "edge_ages": np.zeros(stations)}

    @property
    def weights(self) -> Weights:
        """`[stations, parameters]`"""
        weights: Weights = self._model.state["edges"]
        return weights

    def step(self, plan: Plan, settlement: Settlement, uploads: Iterable[Uploads]) -> None:
        state, station = self._model.state, plan.view.channel.station
        heard, weight = settlement.devices[settlement.delivered], np.zeros(len(station))
        if len(heard):
            weight[heard] = plan.weights(self._aggregation, heard)
        samples = plan.view.fleet.samples
        whole = weight if self._aggregation.normalises else samples / samples.sum()
        parts, came = (np.bincount(station, each, len(self.weights)) for each in (whole, weight))
        moved = self.weights.copy()  # devices may still be training from the old ones
        for some in uploads:
            for device, change in zip(some.devices.tolist(), some.change, strict=True):
                if weight[device]:
                    own = station[device]
                    change[self._model.buffers] *= parts[own] / came[own]  # always a plain mean
                    moved[own] += float(weight[device] / parts[own]) * change
        state["edges"], state["parts"] = moved, state["parts"] + parts
        state["edge_steps"] += bool(parts.any())

    def report(self, plan: Plan, reports: Reports) -> None:
        """A station goes on from the cloud's model, even if its own was lost on the way there."""
        state, hierarchy = self._model.state, self._scenario.hierarchy
        if hierarchy.mixing:
            for station in np.flatnonzero(reports.sent):
                if reports.arrived[station]:
                    share = hierarchy.mixing * self._scenario.timing.discount(state["edge_ages"])
                    self._take(plan, share * (np.arange(len(share)) == station), 1)
                    state["edge_ages"] += 1
                state["edges"][station], state["edge_ages"][station] = self._model.weights, 0
        elif reports.sent.any():
            if (parts := state["parts"] * reports.arrived / max(state["edge_steps"], 1)).any():
                came = parts.sum() if self._aggregation.normalises else 1 - hierarchy.backhaul_per
                self._take(plan, parts / came, parts.sum() / came)
            state["edges"][:], state["parts"][:], state["edge_steps"] = self._model.weights, 0, 0

    def _take(self, plan: Plan, shares: Floats, total: float) -> None:
        """Buffers move by the shares over their `total`, so that they stay within the stations'."""
        model = self._model
        update = shares.astype(np.float32) @ (self.weights - model.weights)
        measured: Weights = update[model.buffers]
        measured /= total
        update[model.buffers] = 0
        model.take(update, measured, plan)
