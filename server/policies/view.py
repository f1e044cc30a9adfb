"""A round as policies see it: the present and the past."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from windflower.core.arrays import Bools, Floats, Ints
from windflower.core.errors import UserError
from windflower.core.streams import stream
from windflower.radio.access.base import Access, Grant, Resources
from windflower.radio.channel import Channel
from windflower.radio.compute import Computing
from windflower.radio.link import Link
from windflower.radio.observation import LastRound, Observation, Quote
from windflower.radio.system import Fleet
from windflower.server.policies.answers import checked_power
from windflower.server.policies.quoting import powered, quote_given


class Learnt(NamedTuple):
    """What the station knows of the learning."""

    loss: Floats | None = None
    validation_accuracy: float = math.nan


def equal_split(view: "RoundView", devices: Ints) -> Resources:
    return Resources()


class Rules(NamedTuple):
    """The part of a view that is the same in every round."""

    seed: int
    rounds: int
    cap: int
    quota: int
    seats: int
    power: Callable[["RoundView", Ints], Floats | Resources]
    allocation: Callable[["RoundView", Ints], Resources] | None = None
    """None where there is nothing to share out."""
    payload_bits: Callable[[int], float] | None = None
    """The size of an upload with so many bits a value; None if the scenario has no such bits."""


_NOTHING = Learnt()


class RoundView:
    """What a policy sees of a round.

    Arrays have a value for each device. Nothing that a policy does to a view changes the run.
    """

    __slots__ = ("_learnt", "_now", "_rng", "_rules")

    def __init__(self, now: Observation, rules: Rules, learnt: Learnt = _NOTHING) -> None:
        self._now, self._rules, self._learnt = now, rules, learnt
        self._rng: np.random.Generator | None = None

    @property
    def round(self) -> int:
        """From 1."""
        return self._now.round

    @property
    def rounds(self) -> int:
        """The length of the run."""
        return self._rules.rounds

    @property
    def elapsed_s(self) -> float:
        """The emulated time at which this round begins."""
        return self._now.elapsed_s

    @property
    def fleet(self) -> Fleet:
        return self._now.system.fleet

    @property
    def link(self) -> Link:
        return self._now.system.link

    @property
    def access(self) -> Access:
        return self._now.system.access

    @property
    def positions_m(self) -> Floats | None:
        """`[devices, 2]`"""
        return self._now.positions_m

    @property
    def channel(self) -> Channel:
        """This round's channel, as estimated."""
        return self._now.channel

    @property
    def battery_j(self) -> Floats:
        """What each device can spend, this round's harvest included."""
        return self._now.battery_j

    @property
    def harvested_j(self) -> Floats:
        """What came in since the last round began, before any overflow."""
        return self._now.harvested_j

    @property
    def online(self) -> Bools:
        """Who is connected. Asking anyone else has no effect."""
        return self._now.online

    @property
    def seats(self) -> int:
        """How many devices the radio can take in one round."""
        return self._now.company.room if self._now.company else self._rules.seats

    @property
    def cap(self) -> int:
        """How many may be chosen at most: `per_round`, within the seats."""
        return min(self._rules.cap, self.seats) if self._now.company else self._rules.cap

    @property
    def quota(self) -> int:
        """How many a ranking rule chooses: the cap, unless `ranking_share` makes it fewer."""
        return min(self._rules.quota, self.seats)

    @property
    def age(self) -> Ints:
        """Rounds since the device's last upload arrived: 1 if that was in the round before."""
        return self.round - self._now.history.last_delivered

    @property
    def waited(self) -> Ints:
        """Rounds since the device was last on air, whatever became of its upload."""
        return self.round - self._now.history.last_scheduled

    @property
    def uploads(self) -> Ints:
        """How many of the device's uploads have arrived in earlier rounds."""
        return self._now.history.uploads.copy()

    @property
    def loss(self) -> Floats:
        """The mean training loss that came with its last upload; NaN before the first."""
        loss = self._learnt.loss
        return np.full(self.fleet.size, np.nan) if loss is None else loss.copy()

    @property
    def validation_accuracy(self) -> float:
        """At the last evaluation, on `task.validation_share` of the data; else NaN."""
        return self._learnt.validation_accuracy

    @property
    def last(self) -> LastRound | None:
        """What became of each device in the round before, and what it spent."""
        return self._now.history.last if self.round > 1 else None

    @property
    def buffered(self) -> bool:
        return self._now.company is not None

    @property
    def busy(self) -> Ints:
        """In buffered rounds, the devices that are still on their trips. They are not `online`."""
        return self._now.company.devices if self._now.company else np.empty(0, dtype=np.int64)

    @property
    def spent_j(self) -> Floats:
        """All that it has spent in earlier rounds."""
        return self._now.history.spent_j.copy()

    @property
    def least_cost_j(self) -> Floats:
        """The round's cost at the cheapest power that reaches the target SINR, alone on air.

        Infinite if no power within the cap reaches it.
        """
        return self._one_of_many().least_cost_j()

    @property
    def rng(self) -> np.random.Generator:
        """The scheduler's random numbers for this round."""
        self._rng = self._rng or self.stream("scheduler")
        return self._rng

    def stream(self, name: str) -> np.random.Generator:
        """A new generator whose numbers depend only on the seed, the round and `name`."""
        return stream(self._rules.seed, f"policy {name}", self.round)

    def best(self, score: Floats | Ints, count: int | None = None) -> Ints:
        """The `quota` (or `count`) online devices with the highest scores, best first.

        Ties go to the lower number; a score of NaN or -inf rules a device out.
        """
        eligible = np.flatnonzero(self.online & (score > -np.inf))
        ranked = eligible[np.argsort(-score[eligible], kind="stable")]
        return ranked[: self.quota if count is None else count]

    def alone(self) -> "RoundView":
        """The same round, in which every quote prices each device as if nobody else took part.

        Where the band is split equally, it has its share among `quota` devices and the busy.
        """
        return self._of(self._one_of_many().alone())

    def with_work(self, work: Ints) -> "RoundView":
        """The same round, with these sample passes for the fleet in place of the task's."""
        return self._of(self._now.with_work(work))

    def quote(
        self, devices: Ints, computing: Computing | None = None, resources: Resources | None = None
    ) -> Quote:
        """Run the scenario's allocation and power control for these devices, and price the result.

        `resources` stand in for the allocation.
        """
        devices, now = np.array(devices, dtype=np.int64), self._now
        computing = computing or now.system.fleet.computing
        if now.company is None or now.channel.isolated:
            return self._quote(devices, computing, resources)
        if resources is not None:
            raise UserError(
                "policy.scheduler: in buffered rounds the busy devices need resources too; give "
                "them in a policy.allocation"
            )
        together = self._quote(np.union1d(devices, self.busy), computing, None)
        own = together.only(np.flatnonzero(~np.isin(together.devices, self.busy, kind="table")))
        return own._replace(together=together)

    def _quote(self, devices: Ints, computing: Computing, resources: Resources | None) -> Quote:
        now, allocation = self._now, self._rules.allocation
        if not len(devices):
            return now.price(Grant(devices, np.empty(0), computing))
        if resources is None and (allocation is None or now.channel.isolated):
            answer = self._rules.power(self, devices.copy())
            if not isinstance(answer, Resources):
                power_w = checked_power(answer, devices, now.round)
                return now.price(Grant(devices, power_w, computing))
            return self._computing(computing)._given(devices, answer, "policy.power")
        if resources is not None:
            return self._computing(computing)._given(devices, resources, "policy.scheduler")
        assert allocation
        view = self._computing(computing)
        quote = view._given(devices, allocation(view, devices.copy()), "policy.allocation")
        if 0 < len(quote.devices) < len(devices) and self.access.divides == "bandwidth_hz":
            return view._quote(quote.devices, computing, None)  # a silent device frees its band
        return quote

    def price(self, devices: Ints, power_w: Floats, computing: Computing | None = None) -> Quote:
        """As `quote`, at powers of your own and with an equal split."""
        now = self._now
        if self.access.divides and len(devices) and not now.channel.isolated:
            now = now.divided(devices, Resources())
        return now.price(Grant(devices, power_w, computing or self.fleet.computing))

    def with_more_work(self, quote: Quote, computing: Computing) -> Quote:
        """A quote's devices with its bands, bits and powers, and other work."""
        now = self._now.with_access(quote.access, quote.channel)
        priced = now.price(quote.grant._replace(computing=computing))
        return priced._replace(
            value_bits=quote.value_bits, together=quote.together, own_powers=quote.own_powers
        )

    def powers_for(self, quote: Quote, devices: Ints, bits: Floats) -> Floats:
        """The power control's answer for some of a quote's devices, if these are their payloads."""
        now = self._now.with_access(quote.access.carrying(devices, bits), quote.channel)
        return powered(now, devices, self._power)[1]

    def download(self, devices: Ints) -> tuple[Floats, Floats]:
        """The seconds and joules of each one's download, if these devices take part together."""
        return self._now.download(devices)

    def within_limits(self, quote: Quote, computing: Computing | None = None) -> Bools:
        """Which of a quote's devices keep the limits on errors, time and energy."""
        compute_s = (computing or quote.computing).compute_s[quote.devices]
        kept = self._now.system.within_limits(compute_s, quote.energy_j)
        return kept & quote.link.within_limits(quote.transfer.sinr)

    def _one_of_many(self) -> Observation:
        if self._rules.allocation is not equal_split:
            return self._now
        return self._now.one_of(max(self.quota + len(self.busy), 1))

    def _computing(self, computing: Computing) -> "RoundView":
        if computing is self.fleet.computing:
            return self
        return self._of(self._now._replace(system=self._now.system.with_computing(computing)))

    def _of(self, now: Observation) -> "RoundView":
        return RoundView(now, self._rules, self._learnt)

    def _given(self, devices: Ints, answer: Resources, key: str) -> Quote:
        return quote_given(self._now, devices, answer, key, self._power, self._rules.payload_bits)

    def _power(self, now: Observation, devices: Ints) -> Floats | Resources:
        return self._rules.power(self._of(now), devices)
