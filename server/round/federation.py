"""The driver of synchronous rounds. An engine calls `plan`, has the devices train, and `close`."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from numpy.typing import ArrayLike

from windflower.core.arrays import Bools, Floats, Ints
from windflower.learning.splits import sample_counts
from windflower.learning.updates import Updates
from windflower.radio.buffered import BufferedEmulator
from windflower.radio.emulator import Arrivals, Emulator
from windflower.radio.future import Future
from windflower.radio.harvest import make_harvest
from windflower.radio.settling import Receipt
from windflower.radio.system import System
from windflower.radio.world import World
from windflower.server.policies.answers import checked_number, checked_stations
from windflower.server.policies.base import Association, Selection, State, first_state
from windflower.server.policies.registry import build_policies
from windflower.server.policies.rules import rules_of
from windflower.server.policies.setup import Setup
from windflower.server.policies.view import Learnt, RoundView
from windflower.server.policies.workload import (
    ModelSize,
    model_bits,
    system_of,
    upload_bits,
)
from windflower.server.round.deciding import Plan, admit, decide, with_powers
from windflower.server.round.learner import Assignment, Learner
from windflower.server.round.model import GlobalModel
from windflower.server.round.summing import Summing
from windflower.server.scenario.settings import POLICY_KEYS, Scenario

if TYPE_CHECKING:
    from windflower.learning.task import Task

logger = logging.getLogger("windflower")


class Outcome(NamedTuple):
    """One finished round, for the record. It holds no channels and no weights."""

    round: int
    online: Bools
    drained: Ints
    silenced: Ints
    loss: Floats
    """It follows the settlement's devices."""
    arrivals: Arrivals
    test_accuracy: float
    test_loss: float
    recorded: list[float]
    """The learner's columns, and then the policies' own."""

    @property
    def devices(self) -> Ints:
        return self.arrivals.settlement.devices


class Federation:
    """An emulator, the policies and a learner. Building one checks all that can be checked.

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
        self.scenario, devices = scenario, scenario.network.devices
        self.notes: list[str] = []
        self.task = task or _task_of(scenario, threads)
        if samples is None and self.task:
            samples = self.task.samples
        elif samples is None:
            samples = sample_counts(scenario.task, devices, scenario.seed)
        self.policies = policies = build_policies(scenario)
        self.size = ModelSize.of(self.task, scenario)
        system = self._first_system(samples)
        world = World.of(scenario)
        harvest, self.moves = make_harvest(scenario), world.moves
        about_data = self.task.notes if self.task else ()
        for message in *about_data, *system.check(world.layout, world.moves), *scenario.notes:
            self.note(message)

        future = Future(scenario, system, world, harvest)
        setup = Setup(scenario, system, world.layout, self.note, future=future)
        association = policies.association
        answer = association.associate(setup.shown_to(association.oracle))
        self.station = checked_stations(answer, scenario.network)
        self.reassociates = type(association).reassociate is not Association.reassociate
        self._associated = -1
        self.setup = setup = replace(setup, station=self.station)
        self._states = {
            kind: first_state(kind, policy, setup) for kind, policy in policies._asdict().items()
        }
        self.recorded = [
            (kind, key) for kind, policy in policies._asdict().items() for key in policy.recorded
        ]
        self._rules = rules_of(setup, policies, self._states, self.size)
        equal = scenario.policy.allocation.name == "equal"
        separable = system.independent and policies.power.separable
        self.independent = separable and equal and not scenario.timing.buffered
        """Whether each device's cost is the same whoever else takes part."""
        parts, timing = (scenario, system, world, harvest, self.station), scenario.timing
        self.emulator = (
            BufferedEmulator(*parts, timing, scenario.policy.per_round)
            if timing.buffered
            else Emulator(*parts)
        )
        analog = system.access.analog
        summing = Summing(self.emulator, policies.aggregation, scenario.seed) if analog else None
        self.model = GlobalModel(scenario, self.task, policies, self._states, summing)
        self.learner = Learner(
            scenario,
            self.task,
            self.model,
            policies.aggregation,
            model_bits(scenario, self.size),
            task is None,
        )
        self._last_round = scenario.rounds
        self._last_s = timing.last_s

    @property
    def round(self) -> int:
        """Rounds that have ended."""
        return self.emulator.round

    @property
    def finished(self) -> bool:
        return self.emulator.round >= self._last_round or self.emulator.elapsed_s >= self._last_s

    def stop(self) -> None:
        """End the run with the round that has just closed."""
        self._last_round = self.round

    def observe(self, online: Bools | None = None, system: System | None = None) -> RoundView:
        """The coming round as policies see it. Looking changes nothing."""
        if self.reassociates and self._associated != self.round:
            self._reassociate()
        return RoundView(self.emulator.observe(online, system), self._rules, self.learner.learnt)

    def plan(
        self,
        online: Bools | None = None,
        system: System | None = None,
        choice: ArrayLike | Selection | None = None,
    ) -> Plan:
        """Let the policies decide the coming round, and start it.

        `system` may give new sizes, and `choice` stands in for the scheduler's.
        """
        scheduler, state = self.policies.scheduler, self._states["scheduler"]
        view = self.observe(online, system)
        if choice is None:
            plan = decide(view, scheduler, state, self.independent)
        else:
            plan = admit(view, choice, self.independent)
        self.emulator.start(plan.quote, plan.order, system)
        return plan

    def plan_other(self, devices: Ints, system: System) -> Plan:
        """Start an exchange that is not the training, with those of `devices` that can pay."""
        plan = admit(self.observe(system=system), devices, self.independent)
        self.emulator.start(plan.quote, plan.order, system, training=False)
        return plan

    def assign(self, plan: Plan) -> list[Assignment]:
        """Who must train from each model, and on how much, if no device can have a fault."""
        return self.learner.assign(plan, self.emulator.expected)

    def train(self, plan: Plan) -> Iterable[Updates]:
        """The plan's local training, in this process."""
        if (task := self.task) is None:
            return ()
        return chain.from_iterable(task.train(*a) for a in self.assign(plan) if len(a.devices))

    def close(
        self, plan: Plan, updates: Iterable[Updates], receipts: Mapping[int, Receipt] | None = None
    ) -> Outcome:
        """Aggregate, advance the clock and evaluate.

        `updates` holds the planned devices that have no fault in `receipts`, in ascending order.
        """
        if not self.model.fixed_size:
            updates = [replace(each, weights=each.weights.copy()) for each in updates]
            sizes = {k: bits for each in updates for k, bits in self.real_bits(plan, each).items()}
            sized = {device: Receipt(bits=bits) for device, bits in sizes.items()}
            receipts = with_powers(plan, sized | dict(receipts or {}))
        loss = self.learner.absorb(plan, self.emulator.settle(receipts), updates)
        return self.end_round(plan, plan.view.online, loss, self.evaluate)

    def end_round(
        self, plan: Plan, online: Bools, loss: Floats, scores: Callable[[], tuple[float, float]]
    ) -> Outcome:
        """Advance the clock. `scores` then gives the test accuracy and loss."""
        emulator = self.emulator
        arrivals = emulator.advance(self.learner.backhaul_s)
        if emulator.round == self._last_round and arrivals.elapsed_s < self._last_s < math.inf:
            self.note(
                f"The run's {emulator.round:,} rounds ended after {arrivals.elapsed_s:.4g} s, "
                "before timing.max_s. Raise rounds."
            )
        accuracy, test_loss = scores()
        parts = plan.drained, plan.silenced, loss, arrivals, accuracy, test_loss
        return Outcome(emulator.round, online, *parts, self.recorded_numbers())

    def real_bits(self, plan: Plan, updates: Updates) -> dict[int, float]:
        """Each of these uploads' size in the round in flight, under a compressor."""
        coded = self.learner.coded_bits(plan, updates)
        sizes = (upload_bits(self.scenario, self.policies, self.size, each) for each in coded)
        return dict(zip(updates.devices.tolist(), sizes, strict=True))

    def evaluate(self) -> tuple[float, float]:
        """The test accuracy and loss after the round that has just ended, if they are due."""
        if self.task is None:
            return math.nan, math.nan
        due = self.round % self.scenario.task.evaluate_every == 0 or self.finished
        return self.learner.evaluate(self.round, due)

    def recorded_numbers(self) -> list[float]:
        numbers = list(self.learner.reported.values())
        for kind, key in self.recorded:
            numbers.append(checked_number(self._states[kind].get(key), POLICY_KEYS[kind], key))
        return numbers

    def state(self) -> dict[str, State]:
        """All that the next round depends on, besides the scenario."""
        own = {"emulator": self.emulator.state(), "learner": self.learner.state()}
        return own | {"model": self.model.state} | self._states

    def restore(self, saved: dict[str, State]) -> None:
        """Continue from an earlier `state()`. Call it before the first `plan`."""
        self.emulator.restore(saved["emulator"])
        self.learner.learnt = Learnt(**saved["learner"])
        for part, state in ({"model": self.model.state} | self._states).items():
            state.clear()
            state.update(saved.get(part, {}))

    def note(self, message: str) -> None:
        """Tell the user now, and keep the message for the run's summary."""
        logger.warning(message)
        self.notes.append(message)

    def _first_system(self, samples: Ints) -> System:
        return system_of(self.scenario, self.policies, samples, self.size)

    def _reassociate(self) -> None:
        """Once a round, before anybody else looks."""
        self._associated = self.round
        view = RoundView(self.emulator.observe(), self._rules, self.learner.learnt)
        answer = self.policies.association.reassociate(view, self._states["association"])
        self.emulator.serve(checked_stations(answer, self.scenario.network))


def _task_of(scenario: Scenario, threads: int | None) -> "Task | None":
    if not scenario.task.trains:
        return None
    from windflower.learning.task import Task

    return Task(scenario.task, scenario.network.devices, scenario.seed, threads=threads)
