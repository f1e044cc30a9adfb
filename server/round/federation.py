"""The round itself. An engine calls `plan`, has the devices train, and calls `close`."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from windflower.core.arrays import Bools, Floats, Ints, read_only
from windflower.core.errors import UserError
from windflower.learning.splits import sample_counts
from windflower.learning.updates import Updates
from windflower.radio.energy import Ledger
from windflower.server.policies.base import State
from windflower.server.policies.registry import build_policies
from windflower.server.round.fitted_work import at_least_work, with_most_work
from windflower.server.round.model import GlobalModel, diverged
from windflower.server.round.planning import Plan, admit
from windflower.server.round.settling import Receipt, Settlement, settle
from windflower.server.round.setup import Setup, set_up
from windflower.server.round.view import History, RoundView, Rules
from windflower.server.scenario.settings import Scenario

if TYPE_CHECKING:
    from windflower.learning.task import Task


class Outcome(NamedTuple):
    """One finished round, for the record. It holds no channels and no weights."""

    round: int
    online: Bools
    battery_start_j: Floats
    harvested_j: Floats
    overflow_j: Floats
    battery_end_j: Floats
    drained: Ints
    devices: Ints
    """Those admitted; `work`, `compute_s`, `settlement` and `loss` follow them."""
    work: Ints
    compute_s: Floats
    settlement: Settlement
    loss: Floats
    test_accuracy: float
    test_loss: float
    recorded: list[float]
    """The policies' own columns."""


class Federation:
    """The base station and its world. Building one checks all that can be checked up front.

    `samples` gives the devices' sizes where they bring their own data; `threads` caps the cores.
    `task` stands in for the scenario's, and may leave the test loss unknown.
    """

    def __init__(
        self,
        scenario: Scenario,
        *,
        samples: Ints | None = None,
        threads: int | None = None,
        task: "Task | None" = None,
    ) -> None:
        self.scenario, self.round = scenario, 0
        devices = scenario.network.devices
        self._ledger = Ledger(scenario.energy, devices)
        self.task, self._knows_loss = task or _task_of(scenario, threads), task is None
        weights = self.task.initial_weights() if self.task else np.empty(0, dtype=np.float32)
        if samples is None and self.task:
            samples = self.task.samples
        elif samples is None:
            samples = sample_counts(scenario.task, devices, scenario.seed)
        self.policies = policies = build_policies(scenario)
        statistics = self.task.statistics() if self.task else np.empty(0, dtype=np.int64)
        setup = set_up(
            scenario, samples, self._ledger.capacity_j, len(weights), statistics=len(statistics)
        )
        self.station = self._associate(setup)
        self.setup = setup = replace(setup, station=self.station)
        self._states = {
            kind: policy.start(setup.shown_to(policy.oracle))
            for kind, policy in policies._asdict().items()
        }
        for kind, state in self._states.items():
            if not isinstance(state, dict):
                raise UserError(f"policy.{kind}: start() should return a dict, not {state!r}")
        self.recorded = [
            (kind, key) for kind, policy in policies._asdict().items() for key in policy.recorded
        ]
        self.model = GlobalModel(
            scenario, weights, statistics, policies.aggregation, self._states["aggregation"]
        )
        self._history = History(devices)
        self._rules = Rules(
            scenario.seed,
            scenario.rounds,
            setup.fleet,
            setup.link,
            scenario.policy.per_round,
            scenario.network.most_on_air,
            policies.power,
            self._states["power"],
            self._history,
        )
        network = scenario.network
        self._independent = (
            network.receiver == "zf" and not network.interferes and policies.power.separable
        )
        self._everyone = read_only(np.ones(devices, dtype=np.bool_))
        self._world = setup.world.conditions(self.station)

    @property
    def finished(self) -> bool:
        return self.round >= self.scenario.rounds

    def plan(self, online: Bools | None = None) -> Plan:
        """Open the next round: observe, harvest, schedule, set powers and admit."""
        self._conditions = conditions = next(self._world)
        self._faultless: Settlement | None = None
        self._battery_start_j = self._ledger.battery_j
        self._overflow_j = self._ledger.harvest(conditions.harvested_j)
        view = RoundView(
            self._rules,
            self.round + 1,
            conditions.channel,
            self._ledger.battery_j,
            conditions.harvested_j,
            self._everyone if online is None else read_only(online.copy()),
        )
        scheduler = self.policies.scheduler
        fitting = scheduler.least_work < 1 and not scheduler.fits_work
        shown = at_least_work(view, scheduler.least_work) if fitting else view
        plan = admit(shown, scheduler.select(shown, self._states["scheduler"]), self._independent)
        return with_most_work(view, plan) if fitting else plan

    def train(self, plan: Plan) -> Iterable[Updates]:
        """The plan's local training, in this process."""
        if self.task is None:
            return ()
        devices, work = self.needed(plan)
        return self.task.train(plan.round, self.model.weights, devices, work) if len(work) else ()

    def needed(self, plan: Plan) -> tuple[Ints, Ints]:
        """The devices whose training can change the run, and their work, if none has a fault.

        Nobody ever reads an upload that will be lost, unless error feedback keeps a part of it.
        """
        self._faultless = settle(plan, self._conditions, {}, charge_measured=False)
        devices = plan.devices[self._faultless.delivered]
        if self.model.keeps_residuals:
            devices = plan.devices
        return devices, plan.computing.work[devices]

    def close(
        self, plan: Plan, updates: Iterable[Updates], receipts: dict[int, Receipt] | None = None
    ) -> Outcome:
        """Settle, charge, aggregate and evaluate.

        `updates` holds the planned devices that have no fault in `receipts`, in ascending order.
        """
        devices, history = plan.devices, self._history
        charge_measured = self.scenario.energy.charge == "measured"
        settlement = self._faultless
        if settlement is None or receipts:
            settlement = settle(plan, self._conditions, receipts or {}, charge_measured)
        if self.task is None:
            loss = np.full(len(devices), np.nan)
        else:
            loss = self.model.aggregate(plan, settlement, updates)
        spent_j = settlement.compute_j + settlement.transfer.transmit_j
        self._ledger.spend(devices, spent_j)

        self.round = plan.round
        arrived = devices[settlement.delivered]
        history.last_scheduled[settlement.on_air] = history.last_delivered[arrived] = self.round
        history.uploads[arrived] += 1
        history.loss[arrived] = loss[settlement.delivered]
        history.spent_j[devices] += spent_j
        return Outcome(
            self.round,
            plan.view.online,
            self._battery_start_j,
            self._conditions.harvested_j,
            self._overflow_j,
            self._ledger.battery_j,
            plan.drained,
            devices,
            plan.work,
            plan.computing.compute_s[devices],
            settlement,
            loss,
            *self._evaluate(),
            [self._recorded_number(kind, key) for kind, key in self.recorded],
        )

    def state(self) -> dict[str, State]:
        """All that the next round depends on, besides the scenario."""
        progress = {"round": self.round, "battery_j": self._ledger.battery_j}
        own = {"progress": progress, "history": vars(self._history), "model": self.model.state}
        return own | self._states

    def restore(self, saved: dict[str, State]) -> None:
        """Continue from an earlier `state()`. Call it before the first `plan`."""
        for part, state in self.state().items():
            state.clear()
            state.update(saved.get(part, {}))
        self.round = saved["progress"]["round"]
        self._ledger.battery_j = saved["progress"]["battery_j"]
        for _ in range(self.round):
            next(self._world)

    def _associate(self, setup: Setup) -> Ints:
        association, network = self.policies.association, self.scenario.network
        station = np.array(association.associate(setup.shown_to(association.oracle)))
        whole = station.dtype.kind in "iu" and station.shape == (network.devices,)
        if not whole or not 0 <= station.min() <= station.max() < network.base_stations:
            raise UserError(
                f"policy.association: it returned {station}; return a station from 0 to "
                f"{network.base_stations - 1} for each of the {network.devices} devices"
            )
        return read_only(station.astype(np.int64))

    def _recorded_number(self, kind: str, key: str) -> float:
        value = self._states[kind].get(key)
        if not isinstance(value, Real | np.bool_ | None):
            raise UserError(f"policy.{kind}: recorded state[{key!r}] is {value!r}, not one number")
        return math.nan if value is None else float(value)

    def _evaluate(self) -> tuple[float, float]:
        due = self.round % self.scenario.task.evaluate_every == 0 or self.finished
        if self.task is None or not due:
            return math.nan, math.nan
        accuracy, loss = self.task.evaluate(self.model.result)
        if self._knows_loss and not math.isfinite(loss):
            raise diverged(self.round)
        return accuracy, loss


def _task_of(scenario: Scenario, threads: int | None) -> "Task | None":
    if not scenario.task.trains:
        return None
    from windflower.learning.task import Task

    return Task(scenario.task, scenario.network.devices, scenario.seed, threads=threads)
