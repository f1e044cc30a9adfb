"""Write a run's rounds to its folder, so that it can stop at any moment and go on later."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import safetensors.numpy

from windflower.core.errors import UserError
from windflower.core.storage import (
    LOCK,
    discard_drafts,
    explaining_writes,
    holding,
    write_atomically,
)
from windflower.server.record import tables
from windflower.server.record.checkpoint import check_storable, load_checkpoint, save_checkpoint
from windflower.server.record.engines import (
    UNNAMED,
    Place,
    latest_place,
    note_place,
    notes_on_places,
)
from windflower.server.record.folder import SIDE_TABLES, TABLES, RunFolder
from windflower.server.record.marks import Mark, header_of, last_line
from windflower.server.record.origin import origin_of
from windflower.server.record.resuming import check_checkpoint
from windflower.server.record.summary import add_accuracies, add_to_totals, empty_totals, summarise
from windflower.server.record.upgrade import upgrade_stopped_run
from windflower.server.round.federation import Federation, Outcome
from windflower.server.round.learner import VALIDATION
from windflower.server.scenario.settings import FORMAT_VERSION

_BUFFERED_ROWS = 200_000
_BUFFERED_ROUNDS = 300  # more would keep the garbage collector busy
_CHECKPOINT_PERIOD_S = 1.0
_CHECKPOINT_SHARE = 0.02  # of wall time at most, however large the state


@contextmanager
def recording(
    folder: RunFolder, federation: Federation, engine: str, *, extendable: bool = True
) -> Iterator["Recorder"]:
    """Lock the folder, and bring a new `federation` to the folder's checkpoint if there is one.

    When the block ends after the last round, the model and the summary are written. An
    `extendable` run also keeps a checkpoint of its end.
    """
    with ExitStack() as stack:
        stack.enter_context(explaining_run_writes(folder))
        stack.enter_context(locked(folder))
        if folder.finished:
            raise UserError(f"{folder.path} holds a finished run; there is nothing to resume")
        discard_drafts(folder.path)
        upgrade_stopped_run(folder, federation)
        recorder = Recorder(
            folder,
            federation,
            engine,
            lambda name: stack.enter_context((folder.path / name).open("ab", 0)),
        )
        try:
            yield recorder
        except BaseException:
            # The rounds before a failure help to explain it; a resume cuts them off again.
            with suppress(OSError):
                recorder.write_tables()
            raise
        if extendable or not federation.finished:
            recorder.checkpoint()
        if federation.finished:
            recorder.finish()
    if federation.finished:
        for file in [folder.path / LOCK] + [folder.checkpoint_file] * (not extendable):
            with suppress(OSError):
                file.unlink()


def locked(folder: RunFolder) -> AbstractContextManager[None]:
    """Hold the folder for this process."""
    return holding(folder.path, "run")


def explaining_run_writes(folder: RunFolder) -> AbstractContextManager[None]:
    remedy = "`windflower resume` continues from the last checkpoint"
    return explaining_writes("run", folder.path, remedy)


class Recorder:
    def __init__(
        self,
        folder: RunFolder,
        federation: Federation,
        engine: str,
        open_table: Callable[[str], BinaryIO],
    ) -> None:
        self._folder, self._federation, self._open_table = folder, federation, open_table
        self._engine, self._origin = str(engine), origin_of(folder, federation)
        self._totals = empty_totals(federation.setup.fleet.size)
        self._marks = dict.fromkeys((*TABLES, *SIDE_TABLES), Mark())
        played = check_checkpoint(folder, federation, self._origin)
        last_row = self._restore() if played else ""
        if latest_place(folder).engine != engine:
            note_place(folder, Place() if engine == "local" else UNNAMED, played + 1)
        for note in notes_on_places(folder):
            federation.note(note)
        for name, mark in self._marks.items():
            mark.restore(folder.path / name)
        begun = [name for name in SIDE_TABLES if (folder.path / name).exists()]
        self._files = {name: open_table(name) for name in (*TABLES, *begun)}
        self._files["rounds.csv"].write(last_row.encode())
        self._outcomes: list[Outcome] = []
        self._wall_s: list[float] = []
        self._batch = min(_BUFFERED_ROUNDS, _BUFFERED_ROWS // federation.setup.fleet.size)
        now = time.perf_counter()
        self._began, self._due = now - self._totals["wall_s"], now + _CHECKPOINT_PERIOD_S

    def add(self, outcome: Outcome) -> None:
        """Record the round that the federation has just closed."""
        now = time.perf_counter()
        self._outcomes.append(outcome)
        self._wall_s.append(now - self._began)
        if outcome.round == 1:
            for part, state in self._federation.state().items():
                check_storable(part, state)
        if now >= self._due and not self._federation.finished:
            self.checkpoint()
        elif len(self._outcomes) >= self._batch:
            self.write_tables()

    def add_rows(self, name: str, rows: pl.DataFrame) -> None:
        """Append to one of the side tables. Call it before `add` records the same round."""
        if name not in self._files:
            self._files[name] = self._open_table(name)
        rows.write_csv(self._files[name], include_header=not self._files[name].tell())

    def write_tables(self) -> None:
        outcomes, wall_s, self._outcomes, self._wall_s = self._outcomes, self._wall_s, [], []
        if outcomes:
            federation = self._federation
            devices = tables.device_columns(federation, outcomes)
            rounds = tables.round_columns(federation, outcomes, devices, wall_s)
            tables.write_devices(self._files["devices.csv"], federation, outcomes, devices)
            tables.write_rounds(self._files["rounds.csv"], rounds)
            add_to_totals(self._totals, devices, rounds)

    def checkpoint(self) -> None:
        """It holds the last row of rounds.csv itself, which a change of length may amend."""
        self.write_tables()
        if not self._federation.round:
            return
        began, path = time.perf_counter(), self._folder.path
        self._sync()
        last_row = last_line(path / "rounds.csv")
        for name, file in self._files.items():
            length = file.tell() - len(last_row) * (name == "rounds.csv")
            self._marks[name] = self._marks[name].extended(path / name, length)
        written = {
            "marks": {name: list(mark) for name, mark in self._marks.items()},
            "last_row": last_row.decode(),
            "rounds": self._federation.scenario.rounds,
            "last": self._federation.finished,
        }
        own = {"totals": self._totals, "tables": written, "origin": self._origin}
        own["summary"] = self._summary()
        save_checkpoint(self._folder.checkpoint_file, self._federation.state() | own)
        now = time.perf_counter()
        self._due = now + max(_CHECKPOINT_PERIOD_S, (now - began) / _CHECKPOINT_SHARE)

    def finish(self) -> None:
        self.write_tables()
        self._sync()
        federation, folder = self._federation, self._folder
        if federation.task is not None:
            arrays = federation.task.named(federation.model.result).items()
            # safetensors writes an array's memory as it lies, even if that is transposed.
            named = {name: np.asarray(each, order="C") for name, each in arrays}
            metadata = {"format_version": str(FORMAT_VERSION)}
            write_atomically(folder.model_file, safetensors.numpy.save(named, metadata))
        origin = {"format_version": FORMAT_VERSION} | self._origin
        write_atomically(folder.origin_file, json.dumps(origin).encode(), durable=False)
        lines = (
            f"  {json.dumps(key)}: {json.dumps(value, default=np.ndarray.tolist)}"
            for key, value in self._summary().items()
        )
        write_atomically(folder.summary_file, ("{\n" + ",\n".join(lines) + "\n}\n").encode())

    def _restore(self) -> str:
        """Returns the last row of rounds.csv."""
        federation = self._federation
        for state in federation.state().values():
            state.clear()  # or a large state would be in memory twice
        saved = load_checkpoint(self._folder.checkpoint_file)
        federation.restore(saved)
        self._totals, written = saved["totals"], saved["tables"]
        self._marks |= {name: Mark(*mark) for name, mark in written["marks"].items()}
        row: str = written["last_row"]
        was_last, scenario = written["last"], federation.scenario
        if was_last == federation.finished or not federation.round % scenario.task.evaluate_every:
            return row
        # This round is evaluated only if it is the last.
        accuracy = loss = math.nan
        if was_last:
            self._totals["final_accuracy"] = None
        elif federation.task is not None:
            accuracy, loss = federation.learner.evaluate(federation.round)
            add_accuracies(self._totals, [accuracy])
        scores = {"test_accuracy": accuracy, "test_loss": loss}
        if VALIDATION in federation.learner.reported:
            scores[VALIDATION] = federation.learner.reported[VALIDATION]
        return tables.with_cells(header_of(self._folder.path / "rounds.csv"), row, scores)

    def _summary(self) -> dict[str, Any]:
        return summarise(self._federation, self._totals, self._engine)

    def _sync(self) -> None:
        for file in self._files.values():
            os.fsync(file.fileno())
