"""The learning side of a round: who needs to train, and what their uploads teach the station."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from windflower.core.arrays import Bools, Floats, Ints, Weights, filled
from windflower.learning.updates import Updates
from windflower.radio.settling import Settlement, Status
from windflower.server.policies.base import Aggregation, State, Uploads
from windflower.server.policies.view import Learnt
from windflower.server.round.buffer import Buffer
from windflower.server.round.deciding import Plan
from windflower.server.round.edges import Backhaul, Edges
from windflower.server.round.model import GlobalModel, diverged
from windflower.server.scenario.settings import Scenario

if TYPE_CHECKING:
    from windflower.learning.task import Task

VALIDATION, BACKHAUL = "validation_accuracy", "backhaul_j"


class Assignment(NamedTuple):
    """The arguments of `Task.train`."""

    round: int
    weights: Weights
    devices: Ints
    work: Ints
    mu: float
    offsets: Weights | None


class Learner:
    """An update is decoded, may wait in the buffer, and moves its station's model or the only one.

    With no task the radio runs alone. A task that is not the scenario's may know no loss.
    """

    def __init__(
        self,
        scenario: Scenario,
        task: "Task | None",
        model: GlobalModel,
        aggregation: Aggregation,
        model_bits: float,
        knows_loss: bool,
    ) -> None:
        self.task, self.model, self._knows_loss = task, model, knows_loss
        self._scenario, network = scenario, scenario.network
        self.learnt = Learnt(np.full(network.devices, np.nan))
        """Replaced, never changed."""
        self.reported: dict[str, float] = model.summing.reported if model.summing else {}
        """Columns of rounds.csv, with their values in the last round. The keys never change."""
        self._buffer = self._backhaul = self._edges = None
        self.backhaul_s: Floats | None = None
        """How long each station has just been busy with the cloud."""
        if task and scenario.timing.buffered:
            self._buffer = Buffer(scenario.timing, model.buffers, model.state)
        if scenario.hierarchy.cloud_every:
            self._backhaul, self.reported[BACKHAUL] = Backhaul(scenario, model_bits, model.state), 0
            self._edges = Edges(scenario, model, aggregation) if task else None
        if task and knows_loss and scenario.task.validation_share:
            self.reported[VALIDATION] = math.nan

    def state(self) -> State:
        return self.learnt._asdict()

    def weights_for(self, plan: Plan, devices: Ints | int) -> Weights:
        """What these devices train from: one model for all, or one for each."""
        if self._edges is None:
            return self.model.weights
        weights: Weights = self._edges.weights[plan.view.channel.station[devices]]
        return weights

    def assign(self, plan: Plan, expected: Settlement) -> list[Assignment]:
        """For each model, the devices whose training can change the run if none has a fault.

        Nobody reads an upload that will be lost, unless its size or its residual matters.
        """
        all_count = self.model.reads_lost_uploads or self._buffer
        groups = [plan.devices if all_count else plan.devices[expected.delivered]]
        if self._edges:
            station = plan.view.channel.station[groups[0]]
            groups = [groups[0][station == each] for each in np.unique(station)]
        return [
            Assignment(
                plan.round,
                self.weights_for(plan, int(devices[0]) if self._edges else 0),
                devices,
                plan.computing.work[devices],
                *self.model.correction(devices),
            )
            for devices in groups
        ]

    def coded_bits(self, plan: Plan, updates: Updates) -> list[float]:
        changes = updates.weights - self.weights_for(plan, updates.devices)
        return self.model.coded_bits(plan, updates.devices, changes)

    def absorb(self, plan: Plan, settlement: Settlement, updates: Iterable[Updates]) -> Floats:
        """Move the model. Returns the losses that arrived, for each of the settlement's devices."""
        loss = filled(len(settlement.devices), np.nan)
        if self.model.summing:
            self.model.summing.begin(plan, settlement, trains=self.task is not None)
        reports = self._backhaul and self._backhaul.reports(plan, settlement)
        if reports:
            self.backhaul_s, power_w = reports.took_s, self._scenario.hierarchy.backhaul_power_w
            self.reported[BACKHAUL] = power_w * float(reports.took_s.sum())
        if self.task is None:
            return loss
        if self._buffer is None:
            uploads = self._decoded(plan, settlement, settlement.delivered, updates)
        else:
            wanted = settlement.delivered | (settlement.status == Status.BUSY)
            sent = self._decoded(plan, settlement, wanted, updates)
            uploads = self._buffer.exchange(sent, settlement, lambda d: self.weights_for(plan, d))

        def noted() -> Iterator[Uploads]:
            for some in uploads:
                loss[settlement.devices.searchsorted(some.devices)] = some.loss
                yield some

        with np.errstate(over="ignore", invalid="ignore"):
            (self._edges or self.model).step(plan, settlement, arrived := noted())
            deque(arrived, maxlen=0)  # losses and residuals count even if nothing reads them
            if self._edges and reports:
                self._edges.report(plan, reports)
        self.learn_losses(settlement.devices[settlement.delivered], loss[settlement.delivered])
        return loss

    def learn_losses(self, devices: Ints, loss: Floats) -> None:
        assert self.learnt.loss is not None
        known = self.learnt.loss.copy()
        known[devices] = loss
        self.learnt = Learnt(known, self.learnt.validation_accuracy)

    def evaluate(self, round: int, due: bool = True) -> tuple[float, float]:
        """The test accuracy and loss, or NaNs if none is due."""
        if VALIDATION in self.reported:
            assert self.task
            self.reported[VALIDATION] = (
                self.task.validate(self.model.result, round)[0] if due else math.nan
            )
            # An extra evaluation at the end must not change what a longer run's policies see.
            if not round % self._scenario.task.evaluate_every:
                self.learnt = Learnt(self.learnt.loss, self.reported[VALIDATION])
        if self.task is None or not due:
            return math.nan, math.nan
        accuracy, loss = self.task.evaluate(self.model.result, round)
        if self._knows_loss and not math.isfinite(loss):
            raise diverged(round)
        return accuracy, loss

    def _decoded(
        self, plan: Plan, settlement: Settlement, wanted: Bools, updates: Iterable[Updates]
    ) -> Iterator[Uploads]:
        """The `wanted` of the settlement's devices, as the station decodes them."""
        samples, per = plan.view.fleet.samples, plan.quote.transfer.per
        for some in updates:
            if self._knows_loss and np.count_nonzero(np.isfinite(some.loss)) < len(some.loss):
                raise diverged(plan.round)
            if self._buffer:  # one that found no place has not trained
                some = _only(some, settlement.status[some.devices] != Status.IDLE)
            some.weights -= self.weights_for(plan, some.devices)
            self.model.code(plan, some.devices, some.weights)
            some = _only(some, wanted[settlement.devices.searchsorted(some.devices)])
            if len(devices := some.devices):
                chance = None if plan.chance is None else plan.chance[devices]
                reach = None if some.steps is None else self._reach(plan.round, some.steps)
                known = samples[devices], per[plan.devices.searchsorted(devices)], chance
                yield Uploads(devices, some.weights, *known, some.steps, reach, some.loss)

    def _reach(self, round: int, steps: Ints) -> Floats:
        """With momentum, the sum of the velocities that a steady gradient of 1 builds up."""
        assert self.task
        rate, momentum = self.task.learning_rate(round), self.task.settings.momentum
        lag = momentum * (1 - momentum**steps) / (1 - momentum) if momentum else 0
        reach: Floats = (steps - lag) * (rate / (1 - momentum))
        return reach


def _only(updates: Updates, kept: Bools) -> Updates:
    if np.count_nonzero(kept) == len(kept):
        return updates
    steps = None if updates.steps is None else updates.steps[kept]
    return Updates(updates.devices[kept], updates.weights[kept], updates.loss[kept], steps)
