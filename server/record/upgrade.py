"""Bring a run that was stopped in format 1 to today's tables and checkpoint."""

import shutil
import zlib

import numpy as np
import polars as pl

from windflower.core.arrays import Floats
from windflower.core.storage import DRAFT, write_atomically
from windflower.radio.observation import History
from windflower.radio.settling import Status
from windflower.radio.units import TOLERANCE
from windflower.server.policies.base import State
from windflower.server.record.checkpoint import load_checkpoint, save_checkpoint
from windflower.server.record.folder import TABLES, RunFolder
from windflower.server.record.marks import as_written, header_of
from windflower.server.record.origin import origin_of
from windflower.server.record.tables import ADDED_IN_FORMAT_2, allocation_columns
from windflower.server.round.federation import Federation

KEPT = "format-1"


def upgrade_stopped_run(folder: RunFolder, federation: Federation) -> None:
    """The old files stay in a folder of their own, and each attempt starts from those."""
    kept = RunFolder(folder.path / KEPT)
    if not kept.path.exists() and _has_old_tables(folder):
        draft = folder.path / f"{DRAFT}{KEPT}"
        draft.mkdir()
        for file in *(folder.path / name for name in TABLES), folder.checkpoint_file:
            if file.exists():
                shutil.copy(file, draft)
        draft.rename(kept.path)
    if not kept.path.exists():
        return
    checkpoint = folder.checkpoint_file
    converted = checkpoint.exists() and "emulator" in load_checkpoint(checkpoint, only=())
    notes = [f"This run began in Windflower 0.1. Its tables of that time are in {KEPT}/."]
    if checkpoint.exists() and not converted and (cause := _convert(folder, kept, federation)):
        notes.append(f"The run starts again from its first round, because {cause}.")
        checkpoint.unlink()
    for note in notes:
        if note not in federation.notes:
            federation.note(note)


def _convert(folder: RunFolder, kept: RunFolder, federation: Federation) -> str | None:
    """Write today's tables and checkpoint, or say why the run cannot go on from the old ones."""
    saved = load_checkpoint(kept.checkpoint_file)
    lengths, played = saved.pop("lengths"), saved["progress"]["round"]
    try:
        rounds, devices = (
            pl.read_csv(b"".join(as_written(kept.path / name))[: lengths[name]], infer_schema=False)
            for name in TABLES
        )
        whole = _are_whole(federation, saved["totals"], played, rounds, devices)
    except (pl.exceptions.PolarsError, ValueError):
        whole = False
    if not whole:
        return "its tables are no longer those of its checkpoint"
    if len(saved["model"]["weights"]) != len(federation.model.weights):
        return "an upload now holds only the weights that change"
    if change := _changed_physics(federation, devices):
        return change
    durations_s = _durations_s(federation, devices)
    rounds = rounds.with_columns(elapsed_s=pl.Series(np.cumsum(durations_s)))
    devices = devices.with_columns(**dict.fromkeys(ADDED_IN_FORMAT_2, 0.0))
    devices = devices.with_columns(**dict.fromkeys(allocation_columns(federation.scenario)))
    last_row, marks = rounds[-1].write_csv(include_header=False), {}
    for name, table in zip(TABLES, (rounds[:-1], devices), strict=True):
        write_atomically(folder.path / name, content := table.write_csv().encode())
        marks[name] = [len(content), zlib.crc32(content)]
    saved["tables"] = {"marks": marks, "last_row": last_row, "rounds": folder.rounds}
    saved["tables"]["last"] = played == folder.rounds
    saved["origin"] = origin_of(folder, federation)
    saved["totals"]["best_earlier"] = rounds["test_accuracy"].drop_nulls()[:-1].cast(float).max()
    save_checkpoint(folder.checkpoint_file, _todays_state(saved, durations_s, federation))
    return None


def _has_old_tables(folder: RunFolder) -> bool:
    if folder.checkpoint_file.exists():
        return "emulator" not in load_checkpoint(folder.checkpoint_file, only=())
    return header_of(folder.path / "devices.csv").endswith(",detail")


def _are_whole(
    federation: Federation, totals: State, played: int, rounds: pl.DataFrame, devices: pl.DataFrame
) -> bool:
    """Format 1 has no checksums, but its totals were added strictly in order."""
    numbers, size = np.arange(1, played + 1), federation.setup.fleet.size
    return (
        np.array_equal(rounds["round"].cast(int), numbers)
        and np.array_equal(devices["round"].cast(int), np.repeat(numbers, size))
        and np.array_equal(devices["device"].cast(int), np.tile(np.arange(size), played))
        and all(
            np.array_equal(_by_round(federation, devices[key]).cumsum(axis=0)[-1], totals[key])
            for key in ("compute_j", "transmit_j", "harvested_j")
        )
    )


def _changed_physics(federation: Federation, devices: pl.DataFrame) -> str | None:
    """Why today's emulator would have played the stored rounds in another way, if it would."""
    scenario, system = federation.scenario, federation.setup.system
    scheduler = scenario.policy.scheduler.name
    follows_clock = scenario.energy.harvests or scenario.network.fading_correlation
    longest_s = _durations_s(federation, devices).max()
    drained = _by_round(federation, devices["status"] == "drained").sum(axis=1)
    changes = {
        "estimation error now counts as noise when an upload is settled": (
            scenario.network.pilot_power_w
        ),
        "a compressed upload now takes its whole frame": (
            scenario.link.frame_s and scenario.compression.active
        ),
        "harvest and fading now follow the length of a round": (
            follows_clock and longest_s > system.empty_round_s * (1 + TOLERANCE)
        ),
        f"the rule of '{scheduler}' has changed": (
            scheduler == "oort" or (scheduler == "branch-and-bound" and system.fleet.size > 128)
        ),
        "a dropped device may now be let back in": not federation.independent and drained.max() > 1,
    }
    return next((change for change, applies in changes.items() if applies), None)


def _durations_s(federation: Federation, devices: pl.DataFrame) -> Floats:
    compute_s, transmit_s = (_by_round(federation, devices[k]) for k in ("compute_s", "transmit_s"))
    period_s, empty_s = federation.scenario.round_period_s, federation.setup.system.empty_round_s
    min_s = np.where(transmit_s.any(axis=1), period_s or 0, empty_s)
    durations_s: Floats = np.maximum((compute_s + transmit_s).max(axis=1), min_s)
    return durations_s


def _by_round(federation: Federation, column: pl.Series) -> Floats:
    return column.cast(pl.Float64).to_numpy().reshape(-1, federation.setup.fleet.size)


def _todays_state(
    saved: dict[str, State], durations_s: Floats, federation: Federation
) -> dict[str, State]:
    scenario, totals, history = federation.scenario, saved["totals"], saved.pop("history")
    saved["learner"] = {"loss": history.pop("loss")}
    harvested_s = np.cumsum([scenario.period_s or 0.0, *durations_s[:-1]])[-1]
    saved["emulator"] = saved.pop("progress") | {
        "elapsed_s": float(np.cumsum(durations_s)[-1]),
        "harvest_s": [float(harvested_s), float(durations_s[-1])],
        "owed_j": np.zeros_like(history["spent_j"]),
        "durations_s": durations_s,
        "history": History.empty(len(totals["uploads"]))._asdict() | history,
    }
    totals["statuses"] = np.insert(
        np.insert(totals["statuses"], Status.SILENCED, 0), Status.BUSY, 0
    )
    totals |= {key: np.zeros_like(totals["compute_j"]) for key in ("receive_j", "idle_j")}
    totals["elapsed_s"] = saved["emulator"]["elapsed_s"]
    return saved
