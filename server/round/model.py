"""The global model, and how a round's uploads move it."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from windflower.core.arrays import Ints, Weights
from windflower.core.errors import RunError, UserError
from windflower.radio.settling import Settlement
from windflower.server.policies.aggregation.fedavg import weighted_mean
from windflower.server.policies.base import State, Uploads
from windflower.server.policies.learning import Correction
from windflower.server.policies.registry import Policies
from windflower.server.round.coding import Coder
from windflower.server.round.deciding import Plan
from windflower.server.round.summing import Summing
from windflower.server.scenario.settings import POLICY_KEYS, Scenario

if TYPE_CHECKING:
    from windflower.learning.task import Task

DIVERGED = "training diverged"


def diverged(round: int) -> RunError:
    return RunError(
        f"{DIVERGED} in round {round}: the weights or the loss are no longer finite; "
        "lower task.learning_rate"
    )


class GlobalModel:
    """Buffers such as batch norm's travel uncompressed and are plainly averaged.

    Momentum, rounding or an old update could make a variance negative.
    """

    def __init__(
        self,
        scenario: Scenario,
        task: "Task | None",
        policies: Policies,
        states: dict[str, State],
        summing: Summing | None = None,
    ) -> None:
        weights = task.initial_weights() if task else np.empty(0, dtype=np.float32)
        self._policy, self._policies, self._states = scenario.policy, policies, states
        self.summing = summing
        self._rate = self._policy.server_rate or policies.optimizer.default_rate
        self.buffers = task.buffers() if task else np.empty(0, dtype=np.int64)
        self.state: State = {"weights": weights}
        if self._policy.server_momentum:
            self.state["velocity"] = np.zeros_like(weights)
        if self._policy.model_average:
            self.state |= {"average": weights.copy(), "steps": 0}
        self._coder = None
        if scenario.compression.active:
            self._coder = Coder(scenario, policies.method, len(weights), self.state)
        self.fixed_size = self._coder is None or policies.method.fixed_size
        """Whether every upload has the size that it is quoted."""
        self.reads_lost_uploads = "residual" in self.state or not self.fixed_size

    @property
    def weights(self) -> Weights:
        """What devices train from."""
        weights: Weights = self.state["weights"]
        return weights

    @property
    def result(self) -> Weights:
        """What is evaluated and saved."""
        result: Weights = self.state.get("average", self.weights)
        return result

    def correction(self, devices: Ints) -> Correction:
        """What the algorithm adds to these devices' gradients."""
        return self._policies.algorithm.correction(devices, self._states["algorithm"])

    def coded_bits(self, plan: Plan, devices: Ints, changes: Weights) -> list[float]:
        assert self._coder
        changes[:, self.buffers] = 0
        return list(map(partial(self._coder.bits, plan), devices.tolist(), changes))

    def code(self, plan: Plan, devices: Ints, changes: Weights) -> None:
        """Replace each change by what the station decodes."""
        if self._coder:
            measured, changes[:, self.buffers] = changes[:, self.buffers], 0
            self._coder.send(plan, devices, changes)
            changes[:, self.buffers] = measured

    def step(self, plan: Plan, settlement: Settlement, uploads: Iterable[Uploads]) -> None:
        """Move by the uploads that arrived, in one pass over them."""
        if not np.count_nonzero(settlement.delivered):
            return
        measured: list[Uploads] = []
        stream = self._without_buffers(uploads, measured) if len(self.buffers) else iter(uploads)
        aggregate, state = partial(self._aggregate, plan), self._states["algorithm"]
        if self.summing:
            aggregate = partial(self.summing.add, plan, settlement, self.buffers)
        update = self._policies.algorithm.combine(plan.view, stream, aggregate, state)
        deque(stream, maxlen=0)
        mean = None
        if measured:
            samples = np.zeros(plan.view.fleet.size, dtype=np.int64)
            for some in measured:
                samples[some.devices] = some.samples
            mean = weighted_mean(measured, samples, len(self.buffers))
        self.take(self._checked(update, "algorithm", plan), mean, plan)

    def _without_buffers(
        self, uploads: Iterable[Uploads], measured: list[Uploads]
    ) -> Iterator[Uploads]:
        for some in uploads:
            measured.append(some._replace(change=some.change[:, self.buffers]))
            some.change[:, self.buffers] = 0
            yield some

    def _aggregate(self, plan: Plan, uploads: Iterable[Uploads]) -> Weights:
        stream = iter(uploads)
        update = self._policies.aggregation.combine(plan.view, stream, self._states["aggregation"])
        deque(stream, maxlen=0)  # losses and residuals count even if the policy skips them
        return self._checked(update, "aggregation", plan)

    def _checked(self, step: Weights, kind: str, plan: Plan) -> Weights:
        if (step := np.asarray(step, dtype=np.float32)).shape != self.weights.shape:
            raise UserError(
                f"{POLICY_KEYS[kind]}: in round {plan.round} it returned the shape {step.shape}; "
                f"return one step of shape {self.weights.shape}"
            )
        return step

    def take(self, update: Weights, measured: Weights | None, plan: Plan) -> None:
        """The server's step along `update`. The buffers move by `measured`."""
        policy, state, round = self._policy, self.state, plan.round
        step = self._policies.optimizer.step(update, self._states["optimizer"])
        step = self._checked(step, "optimizer", plan)
        if policy.server_momentum:
            step = state["velocity"] = policy.server_momentum * state["velocity"] + step
        weights = self.weights + (step if self._rate == 1 else self._rate * step)
        if measured is not None:
            weights[self.buffers] = self.weights[self.buffers] + measured
        if not np.isfinite(weights).all():
            raise diverged(round)
        state["weights"] = weights
        if policy.model_average:
            state["steps"] += 1
            # Normalised, so that the untrained model does not linger in the average.
            share = (1 - policy.model_average) / (1 - policy.model_average ** state["steps"])
            state["average"] = state["average"] + share * (weights - state["average"])
