"""From what a scheduler asks for to a grant that every device in it can pay for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.radio.access.base import Resources
from windflower.radio.compute import Computing
from windflower.radio.observation import Quote
from windflower.radio.settling import Receipt
from windflower.server.policies.answers import (
    checked_chance,
    checked_resources,
    checked_weights,
    checked_work,
    resources_of,
)
from windflower.server.policies.base import NOBODY, Aggregation, Scheduler, Selection, State
from windflower.server.policies.fitted_work import fitted_computing, radio_bound_j
from windflower.server.policies.view import RoundView

_NOTHING = None, None, None


class Plan(NamedTuple):
    view: RoundView
    quote: Quote
    drained: Ints
    """Asked for, but unable to pay."""
    silenced: Ints
    """Asked for, but given no power."""
    chance: Floats | None
    """The scheduler's `Selection.chance`."""
    order: Ints
    """Those asked for, most wanted first."""

    @property
    def round(self) -> int:
        return self.view.round

    @property
    def devices(self) -> Ints:
        """Who trains, in ascending order."""
        return self.quote.devices

    @property
    def computing(self) -> Computing:
        return self.quote.computing

    @property
    def work(self) -> Ints:
        """The sample passes of each of `devices`."""
        return self.quote.computing.work[self.quote.devices]

    def weights(self, aggregation: Aggregation, devices: Ints) -> Floats:
        """The weight of each of these uploads, where the station only adds them up."""
        chance = None if self.chance is None else self.chance[devices]
        answer = aggregation.weights(self.view, devices.copy(), chance)
        return checked_weights(answer, len(devices), self.round)


def decide(view: RoundView, scheduler: Scheduler, state: State, independent: bool) -> Plan:
    """`independent` says that no device's cost depends on who else takes part."""
    if scheduler.least_work == 1 or scheduler.fits_work:
        return admit(view, scheduler.select(view, state), independent)
    least = np.ceil(scheduler.least_work * view.fleet.computing.work).astype(np.int64)
    lighter = view.with_work(least)
    plan = admit(lighter, scheduler.select(lighter, state), independent)
    return _with_most_work(plan._replace(view=view))


def admit(view: RoundView, choice: ArrayLike | Selection, independent: bool) -> Plan:
    """Those of a choice that the radio can take and that can pay."""
    wanted, work, chance, given = choice if isinstance(choice, Selection) else (choice, *_NOTHING)
    (order, asked), computing = _devices_in(view, wanted), view.fleet.computing
    if work is not None:
        passes = checked_work(work, asked, view.fleet.size, view.round)
        computing = view.fleet.processors.run(passes)
    if chance is not None:
        chance = checked_chance(chance, asked, view.fleet.size, view.round)
    quote_for: Callable[[Ints, Computing], Quote] = view.quote
    if given is not None:
        quote_for, independent = _quoting_with(view, np.asarray(wanted), given), False
    quote, drained, silenced = quote_for(asked, computing), NOBODY, NOBODY
    able = quote.energy_j <= view.battery_j[quote.devices]
    if np.count_nonzero(able) < len(able):
        if independent:
            quote, drained = quote.only(able.nonzero()[0]), quote.devices[~able]
        else:
            quote, drained = _affordable(
                view, asked, quote, lambda some: quote_for(some, computing)
            )
    if len(quote.devices) + len(drained) < len(asked):
        unserved = np.ones(view.fleet.size, dtype=np.bool_)
        unserved[quote.devices] = unserved[drained] = False
        silenced = asked[unserved[asked]]
    return Plan(view, quote, drained, silenced, chance, order)


def with_powers(plan: Plan, receipts: dict[int, Receipt]) -> dict[int, Receipt]:
    """Where the sizes are known only after training, the power control then answers again."""
    sizes = {device: each.bits for device, each in sorted(receipts.items()) if each.bits}
    if plan.quote.own_powers or plan.view.buffered or not sizes:
        return receipts
    devices, bits = np.array(list(sizes)), np.array(list(sizes.values()))
    told = zip(sizes, plan.view.powers_for(plan.quote, devices, bits).tolist(), strict=True)
    return receipts | {device: receipts[device]._replace(power_w=watts) for device, watts in told}


def _quoting_with(
    view: RoundView, wanted: NDArray[Any], given: Resources
) -> Callable[[Ints, Computing], Quote]:
    """Quotes for some of a scheduler's choice, at the resources that it gave them."""
    checked = checked_resources(given, len(wanted), view.access, "policy.scheduler", view.round)
    index = np.arange(view.fleet.size)
    if wanted.dtype != np.bool_:
        listed, first = np.unique(wanted.astype(np.int64), return_index=True)
        index[listed] = first
    return lambda some, computing: view.quote(some, computing, resources_of(index[some], checked))


def _affordable(
    view: RoundView, asked: Ints, quote: Quote, quote_for: Callable[[Ints], Quote]
) -> tuple[Quote, Ints]:
    """While someone cannot pay, drop the device with the largest shortfall and price again.

    Then each dropped device may come back, the last one first, if that costs nobody their place.
    """
    dropped: list[int] = []
    while (shortfall_j := quote.energy_j - view.battery_j[quote.devices]).max(initial=0) > 0:
        dropped.append(quote.devices[shortfall_j.argmax()])
        asked = asked[asked != dropped[-1]]
        quote = quote_for(asked)
    drained = dropped[-1:]
    for device in reversed(dropped[:-1]):
        devices = np.sort(np.append(quote.devices, device))
        larger = quote_for(devices)
        served = len(larger.devices) == len(devices)
        if served and (larger.energy_j <= view.battery_j[devices]).all():
            quote = larger
        else:
            drained.append(device)
    return quote, np.array(drained, dtype=np.int64)


def _with_most_work(least: Plan) -> Plan:
    """The same devices and powers, each with as much more work as it can pay for."""
    view, planned = least.view, least.computing
    if (planned.cpu_hz != view.fleet.processors.run(planned.work).cpu_hz).any():
        raise UserError(
            "policy.scheduler.least_work: it fits the work to the slowest CPU, and a policy has "
            "chosen the CPU frequency; keep one of the two"
        )
    fitted = fitted_computing(view, radio_bound_j(view, least.quote))
    computing = view.fleet.processors.run(np.maximum(fitted.work, least.computing.work))
    quote = view.with_more_work(least.quote, computing)
    # A device at its least work can meet more interference once the others' uploads have moved.
    affordable = (quote.energy_j <= view.battery_j[least.devices]).all()
    return least._replace(quote=quote) if affordable else least


def _devices_in(view: RoundView, choice: ArrayLike) -> tuple[Ints, Ints]:
    """As many online ones of a choice as the radio can take: most wanted first, and ascending."""
    size, most = view.fleet.size, view.seats
    chosen = np.asarray(choice)
    if chosen.dtype.kind == "b" and chosen.shape == (size,):
        present: Ints = (chosen & view.online).nonzero()[0]
        if not view.buffered:
            return (present[:most],) * 2
        # Or the lowest numbers would take every free place.
        chosen = present[np.argsort(-view.waited[present], kind="stable")]
    if chosen.shape == (0,):
        return NOBODY, NOBODY
    wanted = dict.fromkeys(chosen.tolist() if chosen.ndim == 1 else ())
    if chosen.dtype.kind not in "iu" or not wanted or not 0 <= min(wanted) <= max(wanted) < size:
        raise UserError(
            f"policy.scheduler: in round {view.round} it returned {choice!r}; return a list or "
            f"array of device numbers from 0 to {size - 1}, or a mask of {size} booleans"
        )
    ranked = np.fromiter(wanted, np.int64, len(wanted))
    order = ranked[view.online[ranked]][:most]
    asked = order.copy()
    asked.sort()
    return order, asked
