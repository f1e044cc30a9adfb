"""What became of each admitted device, and what it pays."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from windflower.core.arrays import Bools, Floats, Ints
from windflower.radio.access.base import Access, Grant
from windflower.radio.channel import Channel
from windflower.radio.compute import Computing
from windflower.radio.link import Transfer
from windflower.radio.observation import Observation, Quote
from windflower.radio.units import TOLERANCE


class Status(IntEnum):
    """From `FAILED` on a device has trained, and from `LATE` on it has been on air."""

    IDLE = 0
    SILENCED = 1
    DRAINED = 2
    OFFLINE = 3
    BUSY = 4
    FAILED = 5
    LATE = 6
    LOST = 7
    DELIVERED = 8


_COSTS = "receive_s", "receive_j", "compute_s", "compute_j"
SILENT = 0.0, np.nan, np.nan, 0.0, 0.0
"""The `Transfer` of a device that did not go on air."""
_LATE, _LOST, _DELIVERED = map(np.int8, (Status.LATE, Status.LOST, Status.DELIVERED))


class Receipt(NamedTuple):
    """What a real device's answer, or its silence, tells the station."""

    fault: Status | None = None
    """`OFFLINE` (it pays nothing) or `FAILED` (it does not transmit); None for a good reply."""
    detail: str = ""
    """Why, for the record."""
    measured_j: float | None = None
    meter: str | None = None
    work: int | None = None
    """Its sample passes, if they are not those of the grant."""
    bits: float | None = None
    """The size of its upload, if that is not the quoted one."""
    power_w: float | None = None
    """The power for that size, in place of the quoted one."""


class Timeline(NamedTuple):
    """Of a buffered round. Each array has the trips that ended in it, and NaN for the rest."""

    took_s: float
    staleness: Floats
    """The server's steps since the trip's download."""
    trip_j: Floats
    start_s: Floats
    send_s: Floats
    end_s: Floats


class Settlement(NamedTuple):
    """Arrays follow `devices`. One that did not go on air has zeros and NaNs."""

    devices: Ints
    status: NDArray[np.int8]
    delivered: Bools
    on_air: Ints
    """The devices themselves."""
    receive_s: Floats
    receive_j: Floats
    compute_s: Floats
    compute_j: Floats
    transfer: Transfer
    spent_j: Floats
    receipts: Mapping[int, Receipt]
    wait_s: Floats | None
    """Between its computing and its upload."""
    computing: Computing
    """For the whole fleet, as is the access, which has the real payloads."""
    access: Access
    timeline: Timeline | None = None

    @property
    def busy_s(self) -> Floats:
        return self.receive_s + self.compute_s + self.transfer.transmit_s

    @property
    def took_s(self) -> float:
        end_s = self.busy_s if self.wait_s is None else self.busy_s + self.wait_s
        took_s: float = max(end_s.tolist() or [0.0])
        return took_s


def settle(now: Observation, quote: Quote, error_draws: Floats) -> Settlement:
    """With no fault, a round goes exactly as it was quoted."""
    devices, sent, spent_j, start_s, computing, access, channel = quote[:7]
    draws = error_draws[devices]
    transfer = access.decoded(channel, devices, sent, draws)
    delivered = draws >= transfer.per
    status = delivered.view(np.int8) + _LOST
    if access.link.may_cut and np.count_nonzero(late := quote.late):
        status[late], delivered[late] = _LATE, False
    receive_s, receive_j = now.download(devices)
    return Settlement(
        devices,
        status,
        delivered,
        devices,
        receive_s,
        receive_j,
        computing.compute_s[devices],
        computing.compute_j[devices],
        transfer,
        spent_j,
        {},
        access.wait_s(devices, start_s, sent.transmit_s),
        computing,
        access,
    )


def amend(
    quoted: Settlement,
    now: Observation,
    quote: Quote,
    error_draws: Floats,
    receipts: Mapping[int, Receipt],
    charge_measured: bool,
) -> Settlement:
    """Charge what devices really did, and take those with a fault off the air."""
    devices, receipts = quote.devices, dict(receipts)
    computing, access, wait_s = quote.computing, quote.access, quoted.wait_s
    own = [receipts.get(device, Receipt()) for device in devices.tolist()]
    budget_j = now.battery_j[devices] - quoted.receive_j
    compute_s, compute_j = quoted.compute_s, quoted.compute_j.copy()
    if any(each.work is not None for each in own):
        cpus, planned = now.system.fleet.processors, computing
        work, chosen = planned.work.copy(), planned.cpu_hz != cpus.run(planned.work).cpu_hz
        for device, receipt in receipts.items():
            work[device] = work[device] if receipt.work is None else receipt.work
        computing = cpus.run(work, np.where(chosen, planned.cpu_hz, cpus.run(work).cpu_hz))
        compute_s, compute_j = computing.compute_s[devices], computing.compute_j[devices]
    status = np.zeros(len(devices), dtype=np.int8)
    for index, (device, receipt) in enumerate(zip(devices.tolist(), own, strict=True)):
        detail = "its battery ran out while it computed" * (
            receipt.work is not None and bool(compute_j[index] > budget_j[index])
        )
        if charge_measured and receipt.measured_j is not None:
            compute_j[index] = receipt.measured_j
            cost_j = receipt.measured_j + quoted.transfer.transmit_j[index]
            detail = "measured computing left too little energy to transmit" * bool(
                cost_j > budget_j[index]
            )
        if detail and receipt.fault is None:
            receipt = receipts[device] = receipt._replace(fault=Status.FAILED, detail=detail)
        status[index] = receipt.fault or Status.IDLE
    present, sending = status != Status.OFFLINE, status == Status.IDLE
    receive_s, receive_j = quoted.receive_s * present, quoted.receive_j * present
    compute_s, compute_j = compute_s * present, np.minimum(compute_j, budget_j) * present
    if sending.all() and all(each.work is None and each.bits is None for each in own):
        status, transfer = quoted.status, quoted.transfer
    else:
        if sizes := {device: each.bits for device, each in receipts.items() if each.bits}:
            access = access.carrying(np.array(list(sizes)), np.array(list(sizes.values())))
        power_w = np.array([each.power_w or 0.0 for each in own])
        power_w = np.where(power_w > 0, quote.link.held(power_w), quoted.transfer.power_w)
        fewer = Grant(devices[sending], power_w[sending], computing)
        start_s, left_j = (receive_s + compute_s)[sending], (budget_j - compute_j)[sending]
        draws = error_draws[fewer.devices]
        status[sending], sent = _transmit(access, quote.channel, fewer, start_s, left_j, draws)
        if wait_s is not None:
            wait_s = np.zeros(len(devices))
            wait_s[sending] = access.wait_s(fewer.devices, start_s, sent.transmit_s)
        transfer = Transfer._make(np.full(len(devices), blank) for blank in SILENT)
        for column, values in zip(transfer, sent, strict=True):
            column[sending] = values
    spent_j = receive_j + compute_j + transfer.transmit_j
    costs = receive_s, receive_j, compute_s, compute_j, transfer, spent_j
    terms = receipts, wait_s, computing, access
    return Settlement(devices, status, status == _DELIVERED, devices[sending], *costs, *terms)


def at_power(settled: Settlement, devices: Ints, power_w: Floats) -> Settlement:
    """The same settlement, had these of its uploads been sent at these powers."""
    index = settled.devices.searchsorted(devices)
    before, after = settled.transfer, Transfer._make(map(np.copy, settled.transfer))
    after.sinr[index] *= power_w / before.power_w[index]
    after.power_w[index] = power_w
    draw_w = power_w + settled.access.link.settings.circuit_power_w
    after.transmit_j[index] = draw_w * before.transmit_s[index]
    spent_j = settled.receive_j + settled.compute_j + after.transmit_j
    return settled._replace(transfer=after, spent_j=spent_j)


def for_fleet(settled: Settlement, size: int) -> Settlement:
    """The same settlement, with arrays that follow the whole fleet."""

    def spread(values: NDArray[Any], blank: Any = 0) -> NDArray[Any]:
        column = np.full(size, blank, dtype=values.dtype)
        column[settled.devices] = values
        return column

    arrays: dict[str, Any] = {
        name: spread(getattr(settled, name)) for name in ("status", "delivered", "spent_j", *_COSTS)
    }
    arrays["wait_s"] = None if settled.wait_s is None else spread(settled.wait_s)
    transfer = Transfer._make(map(spread, settled.transfer, SILENT))
    return settled._replace(**arrays, devices=np.arange(size), transfer=transfer)


def with_costs_of(training: Settlement, others: Sequence[Settlement]) -> Settlement:
    """A round's training, with the seconds and joules of its other exchanges added."""

    def added(parts: Sequence[object], names: Sequence[str]) -> dict[str, Any]:
        return {name: np.sum([getattr(each, name) for each in parts], axis=0) for name in names}

    every = [training, *others]
    sent = added([each.transfer for each in every], ("transmit_s", "transmit_j"))
    transfer = training.transfer._replace(**sent)
    return training._replace(**added(every, ("spent_j", *_COSTS)), transfer=transfer)


def _transmit(
    access: Access, channel: Channel, grant: Grant, start_s: Floats, left_j: Floats, draws: Floats
) -> tuple[NDArray[np.int8], Transfer]:
    link, sent = access.link.of(grant.devices), access.upload(channel, grant, start_s)
    # With new beams or a larger payload, a battery can run out before its upload ends.
    emptied = sent.transmit_j > left_j * (1 + TOLERANCE)
    transfer = access.decoded(channel, grant.devices, sent, np.where(emptied, -1, draws))
    status = np.where(draws < transfer.per, _LOST, _DELIVERED)
    status[link.cut_short(sent.sinr) | emptied] = _LATE
    draw_w = grant.power_w + link.settings.circuit_power_w
    return status, transfer._replace(
        transmit_s=np.where(emptied, left_j / draw_w, transfer.transmit_s),
        transmit_j=np.where(emptied, left_j, transfer.transmit_j),
    )
