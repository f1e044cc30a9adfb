"""What a worker does: a few runs of one combination, where one's failure spares the others."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from windflower.core.errors import RunError, UserError
from windflower.core.plugins import blame_plugins, start_afresh
from windflower.core.threads import one_blas_thread
from windflower.engines.local import run_in_step, run_locally
from windflower.server.record.folder import RunFolder, fingerprint
from windflower.server.round.federation import Federation
from windflower.server.scenario.memory import check_memory
from windflower.server.scenario.settings import Scenario
from windflower.sweeps.cells import Stop


class Job(NamedTuple):
    folder: RunFolder
    scenario: Scenario
    inputs: tuple[tuple[Path, str], ...] = ()
    """The files, with the fingerprints that the folder's name stands for."""
    stop_at: Stop | None = None


class _UntilTarget(Federation):
    def __init__(self, job: Job, threads: int) -> None:
        super().__init__(job.scenario, threads=threads)
        self._target = job.stop_at or Stop(math.inf)

    def evaluate(self) -> tuple[float, float]:
        test, loss = super().evaluate()
        accuracy = test if self._target.on_test else self.learner.learnt.validation_accuracy
        if accuracy >= self._target.accuracy:
            self.stop()
        return test, loss


class Failure(NamedTuple):
    message: str
    users_mistake: bool = False


Failures = dict[RunFolder, Failure]


def run_batch(jobs: list[Job], threads: int, occasion: str | None = None) -> Failures:
    """Finish each job's folder, from its checkpoint if it has one."""
    start_afresh(occasion)
    failures: Failures = {}
    with one_blas_thread(), _notes_kept_for_summaries():
        # Whatever goes wrong in the stack happens again below, to the run that caused it.
        with suppress(Exception):
            _run_stacked(jobs, threads)
        for job in jobs:
            with noting_failure(job, failures), blame_plugins():
                if not job.folder.finished:
                    run_locally(job.folder, _open(job, threads), lambda *_: None, extendable=False)
    return failures


@contextmanager
def noting_failure(job: Job, failures: Failures) -> Iterator[None]:
    try:
        yield
    except (UserError, RunError) as error:
        failures[job.folder] = Failure(str(error), isinstance(error, UserError))
    except (Exception, SystemExit) as error:
        failures[job.folder] = Failure(f"{type(error).__name__}: {error}")


def store_scenario(job: Job) -> None:
    for source, recorded in job.inputs:
        if not source.exists() or fingerprint(source) != recorded:
            raise UserError(f"{source} has changed since the sweep began; start the sweep again")
    if not job.folder.begun:
        job.folder.create(job.scenario)


def _run_stacked(jobs: list[Job], threads: int) -> None:
    one_model = not any(job.scenario.hierarchy.cloud_every for job in jobs)
    if len(jobs) > 1 and jobs[0].scenario.task.trains and one_model:
        first = _open(jobs[0], threads)
        if first.task is not None and first.task.stacks_across_runs:
            others = {job.folder: _open(job, threads) for job in jobs[1:]}
            run_in_step({jobs[0].folder: first} | others)


def _open(job: Job, threads: int) -> Federation:
    check_memory(job.scenario)
    federation = _UntilTarget(job, threads)
    store_scenario(job)
    return federation


@contextmanager
def _notes_kept_for_summaries() -> Iterator[None]:
    """A thousand runs should not print a thousand notes."""
    logger = logging.getLogger("windflower")
    was, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was
