"""A round's local training: cut the devices into stacks, and spread the stacks over cores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from windflower.core.arrays import Ints
from windflower.learning.training.batches import Shards, Step, stacks
from windflower.learning.training.processes import Processes
from windflower.learning.training.trainer import Job, Trainer
from windflower.learning.updates import Updates

_HELD_WEIGHTS = 2**25  # trained values that may wait for the server at one time: 128 MB
_BRIEF_WORK = 32  # samples a device; with fewer, fresh memory costs more than the arithmetic


@dataclass(slots=True)
class Round:
    """What one run asks of its devices in one round."""

    trainer: Trainer
    shards: Shards
    threads: int
    job: Job
    """Of all its devices, in ascending order, and with no steps yet."""
    work: Ints
    processes: Processes | None = None

    def updates(self) -> Iterator[Updates]:
        """The trained stacks, in ascending order of device."""
        cuts = self.cuts()
        if len(cuts) == 1:  # a linear model's whole round takes microseconds
            yield from self.trainer.run(
                [partial(self._train, cuts[0])], self.threads, training=True
            )
            return
        largest = max((cut.stop - cut.start for cut in cuts), default=1)
        held = _HELD_WEIGHTS // (8 if self.work.max(initial=0) < _BRIEF_WORK else 1)
        per_wave = max(self.threads, held // (largest * len(self.job.start)))
        for first in range(0, len(cuts), per_wave):
            wave = cuts[first : first + per_wave]
            wave.sort(key=lambda cut: -sum(self.work[cut].tolist()))  # so the cores finish together
            jobs = [partial(self._train, cut, self.processes) for cut in wave]
            done = self.trainer.run(jobs, self.threads, training=True)
            yield from sorted(done, key=lambda updates: int(updates.devices[0]))

    def cuts(self) -> list[slice]:
        """The stacks, as slices of `devices`. The number of cores plays no part."""
        sizes = np.minimum(self.work, self.shards.batch_sizes[self.job.devices]).tolist()
        return self.trainer.cuts(sizes, self.work)

    def _train(self, cut: slice, processes: Processes | None = None) -> Updates:
        number, devices, start, _, rule, offsets = self.job
        job = Job(number, devices[cut], start, (), rule, None if offsets is None else offsets[cut])
        here, work = partial(train_stack, self.trainer, self.shards), self.work[cut]
        return processes.train(here, job, work) if processes else here(job, work)


def train_stack(trainer: Trainer, shards: Shards, job: Job, work: Ints) -> Updates:
    """Draw the steps of a job whose devices are still in ascending order, and take them."""
    devices, batches = job.devices, shards.batches(job.round, job.devices, work)
    order = slice(None) if batches.order is None else batches.order
    offsets = None if job.offsets is None else job.offsets[order]
    job = Job(job.round, devices[order], job.start, batches.steps, job.rule, offsets)
    trained, summed = trainer.train(job)
    if batches.order is not None and len(devices) > 1:
        back = np.argsort(batches.order)
        trained, summed = trained[back], summed[back]
    return Updates(devices, trained, summed / np.maximum(work, 1), batches.counts)


def together(rounds: Sequence[Round]) -> list[Iterable[Updates]]:
    """Each round's updates, bit for bit as alone; tiny one-step rounds share their stacks."""
    results: list[Iterable[Updates]] = [each.updates() for each in rounds]
    alike: dict[object, list[tuple[int, Step]]] = defaultdict(list)
    for place, each in enumerate(rounds):
        if each.trainer.stacks_across_runs and each.job.offsets is None and len(each.cuts()) == 1:
            batches = each.shards.batches(each.job.round, each.job.devices, each.work)
            if batches.order is None:
                rule, [step] = (each.trainer.settings.model, each.job.rule), batches.steps
                alike[each.trainer.data.train, rule, step.positions.shape[1]].append((place, step))
    for members in alike.values():
        trainer = rounds[members[0][0]].trainer
        room = min(trainer.samples_at_once, trainer.devices_at_once)
        for cut in stacks([step.positions.size for _, step in members], room, len(members)):
            places, steps = zip(*members[cut], strict=True)
            trained = _one_stack(trainer, [rounds[place].job for place in places], steps)
            for place, updates in zip(places, trained, strict=True):
                results[place] = [updates]
    return results


def _one_stack(trainer: Trainer, jobs: Sequence[Job], steps: Sequence[Step]) -> Iterator[Updates]:
    index, sizes = (np.concatenate(part) for part in zip(*steps, strict=True))
    start = np.repeat([each.start for each in jobs], [len(each.devices) for each in jobs], 0)
    devices = np.concatenate([each.devices for each in jobs])
    job = Job(0, devices, start, [Step(index, sizes)], jobs[0].rule)
    [(trained, summed)] = trainer.run([partial(trainer.train, job)], 1)
    ones, loss, first = np.ones_like(sizes), summed / sizes, 0
    for each in jobs:
        rows = slice(first, first := first + len(each.devices))
        yield Updates(each.devices, trained[rows], loss[rows], ones[rows])
