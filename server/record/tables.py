"""The rows of devices.csv and rounds.csv, built for many rounds at once."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from windflower.core.arrays import Floats
from windflower.core.text import as_text
from windflower.radio.access import ACCESS_METHODS
from windflower.radio.link import Transfer
from windflower.radio.settling import SILENT, Status, Timeline
from windflower.server.round.federation import Federation, Outcome
from windflower.server.round.learner import BACKHAUL
from windflower.server.scenario.settings import Scenario

Columns: TypeAlias = dict[str, NDArray[Any]]

STATUS_NAMES = pl.Series([status.name.lower() for status in Status])
_COUNTS = "block", "staleness"
ADDED_IN_FORMAT_2 = ("receive_j", "receive_s", "idle_j")
"""They follow format 1's columns of devices.csv. There they were always 0."""


def device_columns(federation: Federation, outcomes: list[Outcome]) -> Columns:
    """Each column as `[rounds, devices]`."""
    fleet, scenario = federation.setup.fleet, federation.scenario
    batteries = scenario.energy.battery
    shape = len(outcomes), fleet.size
    every, ledgers = _fields(outcomes), _fields([outcome.arrivals for outcome in outcomes])
    settlements = ledgers["settlement"]
    own = _fields(settlements)
    admitted = _cells(own["devices"], fleet.size)

    def spread(parts: Sequence[NDArray[Any]], blank: float = 0) -> NDArray[Any]:
        values = np.concatenate(parts)
        column = np.full(shape, blank, dtype=values.dtype)
        column.ravel()[admitted] = values
        return column

    def settled(field: str) -> NDArray[Any]:
        return spread(own[field])

    def stack(field: str, of: dict[str, Any] = ledgers) -> NDArray[Any]:
        return np.concatenate(of[field]).reshape(shape)

    status = settled("status")
    online = stack("online", every)
    status[~online & (status == Status.IDLE)] = Status.OFFLINE
    for field, cause in ("drained", Status.DRAINED), ("silenced", Status.SILENCED):
        if any(map(len, every[field])):
            status.ravel()[_cells(every[field], fleet.size)] = cause
    transfers = zip(*own["transfer"], strict=True)
    sent = Transfer._make(map(spread, transfers, SILENT))
    compute_s = settled("compute_s")
    on_air = status >= Status.LATE

    def each_round(path: str) -> NDArray[Any]:
        values = map(attrgetter(path), settlements)
        return np.array([np.broadcast_to(-1 if v is None else v, fleet.size) for v in values])

    system = federation.setup.system
    link = system.link
    if allocated := allocation_columns(scenario):
        link = replace(link, required_sinr=each_round("access.link.required_sinr"))
    costs = compute_s, settled("spent_j") if scenario.energy.round_limit_j else np.zeros(shape)
    if scenario.timing.buffered:
        costs = each_round("computing.compute_s"), each_round("timeline.trip_j")
    kept = link.within_limits(sent.sinr) & system.within_limits(*costs)
    columns = {
        "round": np.broadcast_to(np.array(every["round"])[:, None], shape),
        "device": np.broadcast_to(np.arange(fleet.size), shape),
        "station": stack("station")
        if federation.moves or federation.reassociates
        else np.broadcast_to(federation.station, shape),
        "status": status,
        "samples": np.broadcast_to(fleet.samples, shape),
        "power_w": sent.power_w,
        "sinr": sent.sinr,
        "per": sent.per,
        "transmit_s": sent.transmit_s,
        "compute_j": settled("compute_j"),
        "transmit_j": sent.transmit_j,
        "harvested_j": stack("harvested_j"),
        "overflow_j": stack("overflow_j"),
        "battery_start_j": stack("battery_start_j") if batteries else np.full(shape, np.nan),
        "battery_end_j": stack("battery_end_j") if batteries else np.full(shape, np.nan),
        "work": np.array([each.work for each in own["computing"]]) * (status >= Status.FAILED),
        "compute_s": compute_s,
        "loss": spread(every["loss"], np.nan) if scenario.task.trains else np.full(shape, np.nan),
        "over_limit": (on_air & ~kept).astype(np.int8),
        "receive_j": settled("receive_j") if scenario.downlink.enabled else np.zeros(shape),
        "receive_s": settled("receive_s") if scenario.downlink.enabled else np.zeros(shape),
        "idle_j": stack("idle_j") if scenario.energy.idles else np.zeros(shape),
    }
    for name, path in allocated.items():
        values = each_round(path)
        used = {"cpu_hz": status >= Status.FAILED, "bits": on_air}
        known = used.get(name, on_air & (sent.power_w > 0)) & (values >= 0)
        columns[name] = np.where(known, values, np.nan)
    if scenario.timing.buffered:
        columns |= {name: each_round(f"timeline.{name}") for name in Timeline._fields[1:]}
    if federation.moves:
        columns["x_m"], columns["y_m"] = np.array(ledgers["positions_m"]).T.mT
    return columns


def allocation_columns(scenario: Scenario) -> dict[str, str]:
    """Each with its place in a settlement."""
    if not scenario.allocates:
        return {}
    columns = {"bandwidth_hz": "access.link.bandwidth_hz", "block": "access.block"}
    if ACCESS_METHODS[scenario.link.access].divides != "block":
        del columns["block"]
    return columns | {"cpu_hz": "computing.cpu_hz", "bits": "access.link.bits"}


def working_j(devices: Columns) -> Floats:
    """What each device spent on its round, idling aside."""
    joules: Floats = devices["receive_j"] + devices["compute_j"] + devices["transmit_j"]
    return joules


def round_columns(
    federation: Federation, outcomes: list[Outcome], devices: Columns, wall_s: list[float]
) -> Columns:
    """Each column as `[rounds]`."""
    delivered = devices["status"] == Status.DELIVERED
    heard = devices["samples"] * delivered
    losses = np.where(delivered, devices["loss"], 0)
    with np.errstate(invalid="ignore"):
        train_loss = (heard * losses).sum(axis=1) / heard.sum(axis=1)
    own = np.array([outcome.recorded for outcome in outcomes], dtype=np.float64)
    columns = {
        "round": devices["round"][:, 0],
        "scheduled": (devices["status"] >= Status.LATE).sum(axis=1),
        "delivered": delivered.sum(axis=1),
        "energy_j": (working_j(devices) + devices["idle_j"]).sum(axis=1),
        "elapsed_s": np.array([outcome.arrivals.elapsed_s for outcome in outcomes]),
        "train_loss": train_loss,
        "test_accuracy": np.array([outcome.test_accuracy for outcome in outcomes]),
        "wall_s": np.array(wall_s),
        "test_loss": np.array([outcome.test_loss for outcome in outcomes]),
    }
    named = [("", key) for key in federation.learner.reported] + federation.recorded
    for (kind, key), column in zip(named, own.T, strict=True):
        columns[f"{kind}.{key}" if key in columns else key] = column
    if federation.scenario.hierarchy.cloud_every:
        columns["energy_j"] += columns[BACKHAUL]
    return columns


def write_devices(
    file: BinaryIO, federation: Federation, outcomes: list[Outcome], columns: Columns
) -> None:
    size = federation.setup.fleet.size
    series = _series(columns)
    series[3] = STATUS_NAMES.gather(series[3]).alias("status")
    source, measured_j, detail = (
        pl.Series(name, [blank], kind).new_from_index(0, len(outcomes) * size)
        for name, blank, kind in (
            ("energy_source", "modelled", pl.String),
            ("measured_j", None, pl.Float64),
            ("detail", None, pl.String),
        )
    )
    receipts = {
        row * size + device: receipt
        for row, outcome in enumerate(outcomes)
        for device, receipt in sorted(outcome.arrivals.settlement.receipts.items())
    }
    metered = {cell: each for cell, each in receipts.items() if each.measured_j is not None}
    if metered:
        measured_j.scatter(list(metered), [each.measured_j for each in metered.values()])
        if federation.scenario.energy.charge == "measured":
            source.scatter(list(metered), [as_text(each.meter or "") for each in metered.values()])
    if faults := {cell: as_text(each.detail) for cell, each in receipts.items() if each.detail}:
        detail.scatter(list(faults), list(faults.values()))
    series.insert(list(columns).index("work"), source)
    added = list(columns).index(ADDED_IN_FORMAT_2[0]) + 1
    series[added:added] = measured_j, detail
    pl.DataFrame(series).write_csv(file, include_header=not file.tell())


def write_rounds(file: BinaryIO, columns: Columns) -> None:
    pl.DataFrame(_series(columns)).write_csv(file, include_header=not file.tell())


def with_cells(header: str, row: str, values: dict[str, float]) -> str:
    """A row of rounds.csv, with other values in these columns."""
    new = pl.DataFrame(_series({name: np.array([value]) for name, value in values.items()}))
    names, cells = header.split(","), row.rstrip("\n").split(",")
    for name, cell in zip(values, new.write_csv(include_header=False)[:-1].split(","), strict=True):
        cells[names.index(name)] = cell
    return ",".join(cells) + "\n"


def _series(columns: Columns) -> list[pl.Series]:
    every = (pl.Series(name, values.ravel(), nan_to_null=True) for name, values in columns.items())
    return [each.cast(pl.Int64) if each.name in _COUNTS else each for each in every]


def _fields(rows: Sequence[NamedTuple]) -> dict[str, Any]:
    return dict(zip(rows[0]._fields, zip(*rows, strict=True), strict=True))


def _cells(devices: Sequence[NDArray[np.int64]], size: int) -> NDArray[np.int64]:
    """Where each round's devices lie in a flattened `[rounds, devices]` column."""
    starts = np.arange(len(devices)) * size
    return np.concatenate(devices) + np.repeat(starts, list(map(len, devices)))
