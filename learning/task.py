"""A learning task: its data on each device, its model, local training and evaluation."""

import multiprocessing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from windflower.core.arrays import Ints, Weights, read_only
from windflower.core.errors import UserError
from windflower.core.streams import stream
from windflower.learning.architectures import Softmax, architecture_of
from windflower.learning.data.augment import Augmented
from windflower.learning.data.prepare import Prepared, prepare
from windflower.learning.data.targets import Scaling
from windflower.learning.optimizers import Rule
from windflower.learning.settings import TaskSettings
from windflower.learning.splits import sample_counts, share_out, validation_samples
from windflower.learning.training.batches import Shards
from windflower.learning.training.footprint import Footprint
from windflower.learning.training.linear import LinearTrainer
from windflower.learning.training.losses import loss_for
from windflower.learning.training.processes import Processes, Train
from windflower.learning.training.rounds import Round, together, train_stack
from windflower.learning.training.trainer import Job, Trainer
from windflower.learning.training.workers import usable_cores
from windflower.learning.updates import Updates

if TYPE_CHECKING:
    from torch import nn


class Task:
    """Everything that learns in one run. `threads` (default: all cores) never changes a result.

    A `deployed` task trains the same way in every round, since its time and energy are measured.
    """

    samples: Ints
    """Each device's number of samples. Under `split = "local"` the server's are placeholders."""
    device: str
    """Where this process trains and evaluates: "cpu", "cuda:N" or "mps"."""
    notes: tuple[str, ...] = ()
    """How the data was read, such as which column is the label."""
    path: str = ""
    """One sentence on how local training is computed, and why."""
    target_scaling: Scaling | None
    """Where targets are standardised: a prediction is `mean + deviation * output`."""
    _validation: Ints | None = None
    _short_rounds = _short_test_rounds = 0

    def __init__(
        self,
        settings: TaskSettings,
        devices: int,
        seed: int,
        threads: int | None = None,
        deployed: bool = False,
    ) -> None:
        counts = sample_counts(settings, devices, seed)
        data = prepare(settings)
        local = settings.split == "local"
        positions = None if local else share_out(settings, data.train.labels, counts, seed)
        self._test = _test_samples(len(data.test.labels), settings.test_samples, seed)
        if settings.validation_share:
            if not len(held := validation_samples(settings, data.train, seed)):
                raise UserError(
                    f"task.validation_share: {settings.validation_share:g} of "
                    f"{len(data.train.labels):,} training samples leaves none; raise it"
                )
            self._validation = len(data.test.labels) + np.arange(len(held))
            data = data._replace(test=data.test.followed_by(data.train, held))
        self._set_up(settings, data, counts, positions, seed, threads)
        if settings.stacked and not deployed:
            self._start_uncompiled()

    @classmethod
    def on_own_files(cls, settings: TaskSettings, path: str | Path, device: int, seed: int) -> Self:
        """The task as one device with its own data sees it; `samples[device]` is its count."""
        data = prepare(settings, own_files=str(path))
        task = cls.__new__(cls)
        task._test = np.arange(len(data.train.labels))
        counts = np.zeros(device + 1, dtype=np.int64)
        counts[device] = len(task._test)
        task._set_up(settings, data, read_only(counts), task._test, seed, threads=1)
        return task

    def _set_up(
        self,
        settings: TaskSettings,
        data: Prepared,
        counts: Ints,
        positions: Ints | None,
        seed: int,
        threads: int | None,
    ) -> None:
        self.settings, self.samples, self.classes = settings, counts, data.classes
        vary = None
        if settings.augment:
            images = Augmented(data.train, settings.augment)
            data, vary = data._replace(train=images), images.varied
        self._trainer, self._loss = _trainer(settings, data, seed), loss_for(data)
        self.target_scaling = data.target_scaling
        self.device, self.path = self._trainer.device, self._trainer.path
        self.notes = data.notes + self._trainer.notes
        sharing = counts, settings.batch_size, seed, vary
        self._shards = None if positions is None else Shards(positions, *sharing)
        batch_sizes = np.minimum(counts, settings.batch_size or counts)
        self._batch_sizes = np.minimum(settings.work(counts), batch_sizes)
        self._largest_batch = int(self._batch_sizes.max())
        self._footprint, self._cores = Footprint(self._trainer), threads or usable_cores()
        self._all_cores = threads is None

    def _start_uncompiled(self) -> None:
        """A long run does so too, because it must begin like a short one."""
        trainer, work = self._trainer, int(self.settings.work(self.samples).sum())
        # Tests have a limit of their own, so that more of them never change the training.
        self._short_rounds = trainer.short_passes // work
        scored = len(self._test) + (0 if self._validation is None else len(self._validation))
        tested_until = trainer.short_tests // scored * self.settings.evaluate_every
        self._short_test_rounds = min(trainer.short_tests // work, tested_until)
        if self._short_rounds:
            self.path += f" The local engine uses torch's kernels until round {self._short_rounds}."

    def _trainer_in(self, round: int | None, short_rounds: int) -> Trainer:
        return self._trainer.uncompiled() if round and round <= short_rounds else self._trainer

    @cached_property
    def _threads(self) -> int:
        return self._footprint.threads(self._cores, self._largest_batch)

    @cached_property
    def _processes(self) -> Processes | None:
        """Only for a run that has the machine to itself, and a model that others can load."""
        trainer = self._trainer
        if not (self._all_cores and trainer.general and self.device == "cpu" and self._shards):
            return None
        if self.settings.model.startswith("__main__:") or multiprocessing.parent_process():
            return None
        data = trainer.data._replace(test=trainer.data.train)  # a worker never evaluates
        build = partial(_in_worker, self.settings, data, trainer.seed, self._shards)
        return Processes(build, self._threads - 1, trainer.layout.size)

    @cached_property
    def flops_per_sample(self) -> float:
        """Floating-point operations of a forward and a backward pass over one sample.

        Matrix products and convolutions count, and a multiply-add is 2.
        """
        return self._trainer.flops_per_sample()

    def initial_weights(self) -> Weights:
        """The model before the first round, as flat weights: only what training changes."""
        return self._trainer.initial_weights()

    def buffers(self) -> Ints:
        """Where buffers such as batch norm's lie in the flat weights.

        They are averages of measurements: momentum or rounding could make a variance negative.
        """
        return self._trainer.layout.buffer_positions()

    def named(self, weights: Weights) -> dict[str, NDArray[Any]]:
        """Flat weights as the module's whole `state_dict`. What travels is a view of `weights`."""
        return self._trainer.layout.named(weights)

    def flat(self, named: Mapping[str, NDArray[Any]]) -> Weights:
        """The inverse of `named`; raises ValueError for other names or shapes."""
        return self._trainer.layout.flat(named)

    def module(self, weights: Weights) -> "nn.Module":
        """A plain `torch.nn.Module` with these weights, in evaluation mode."""
        import torch

        module = self._trainer.module()
        module.load_state_dict({name: torch.tensor(v) for name, v in self.named(weights).items()})
        return module.eval()

    def evaluate(self, weights: Weights, round: int | None = None) -> tuple[float, float]:
        """Accuracy (0 to 1) and mean loss on the test samples, computed as in this round."""
        return self._score(weights, self._test, round)

    def validate(self, weights: Weights, round: int | None = None) -> tuple[float, float]:
        """As `evaluate`, on the samples of `validation_share`. Without any, both are NaN."""
        if self._validation is None:
            return np.nan, np.nan
        return self._score(weights, self._validation, round)

    def _score(self, weights: Weights, index: Ints, round: int | None) -> tuple[float, float]:
        trainer, count = self._trainer_in(round, self._short_test_rounds), len(index)
        size = min(max(64, trainer.samples_at_once), trainer.samples_per_piece)
        jobs = [
            partial(trainer.score, weights, index[first : first + size])
            for first in range(0, count, size)
        ]
        scores, losses = zip(*trainer.run(jobs, self._threads), strict=True)
        accuracy = self._loss.accuracy(sum(scores), trainer.data.test.targets(index))
        return accuracy, sum(losses) / count

    def train(
        self,
        round: int,
        weights: Weights,
        devices: Ints,
        work: Ints,
        mu: float = 0.0,
        offsets: Weights | None = None,
    ) -> Iterator[Updates]:
        """Let each of `devices` (ascending) make `work` sample passes, starting from `weights`.

        At weights y, the i-th of them adds `mu * (y - weights) + offsets[i]` to each gradient,
        before the optimiser sees it. `offsets` is `[devices, weights]`; buffers take none.
        Chunks come in ascending order, cut by the settings, the devices and their work alone.
        """
        return self._round(round, weights, devices, work, mu, offsets).updates()

    def close(self) -> None:
        """End the worker processes, if there are any. Later rounds train in this process."""
        if self._processes:
            self._processes.close()

    def learning_rate(self, round: int) -> float:
        """The rate of this round's local steps."""
        return Rule.of(self.settings, round).rate

    @property
    def stacks_across_runs(self) -> bool:
        """Whether `train_together` pays: a linear model, and one tiny step a round."""
        trainer, shards = self._trainer, self._shards
        if shards is None or self.settings.augment or not trainer.stacks_across_runs:
            return False
        one_step = np.array_equal(self.settings.work(self.samples), self.samples)
        one_step &= np.array_equal(shards.batch_sizes, self.samples)
        return one_step and 8 * int(self.samples.sum()) <= trainer.samples_at_once

    def _round(
        self, number: int, weights: Weights, devices: Ints, work: Ints, mu: float, offsets: Any
    ) -> Round:
        if offsets is not None:
            offsets = np.asarray(offsets, dtype=np.float32)
            if offsets.shape != (wanted := (len(devices), len(weights))):
                raise ValueError(f"offsets must have the shape {wanted}, not {offsets.shape}")
        if self._shards is None:
            raise UserError(
                "task.split: 'local' trains on real devices' own files; run it on a testbed, "
                "or choose iid, balanced or dirichlet"
            )
        # A deployed device trains alone, and needs no room for the others' batches.
        alone = len(devices) == 1
        self._footprint.check(int(self._batch_sizes[devices[0]]) if alone else self._largest_batch)
        job = Job(number, devices, weights, (), Rule.of(self.settings, number, float(mu)), offsets)
        trainer = self._trainer_in(number, self._short_rounds)
        return Round(trainer, self._shards, self._threads, job, work, self._processes)


def train_together(jobs: Sequence[Sequence[Any]]) -> list[Iterable[Updates]]:
    """Train a round of several runs, each as if alone: a job is a task and `train`'s arguments."""
    return together([job[0]._round(*job[1:]) for job in jobs])


def _trainer(settings: TaskSettings, data: Prepared, seed: int) -> Trainer:
    if isinstance(architecture := architecture_of(settings), Softmax):
        return LinearTrainer(settings, data, seed, architecture)
    from windflower.learning.training.neural import NeuralTrainer

    return NeuralTrainer(settings, data, seed)


def _in_worker(settings: TaskSettings, data: Prepared, seed: int, shards: Shards) -> Train:
    trainer = _trainer(settings, data, seed)

    def train(job: Job, work: Ints) -> Updates:
        return trainer.run([partial(train_stack, trainer, shards, job, work)], 1, training=True)[0]

    return train


def _test_samples(available: int, wanted: int | None, seed: int) -> Ints:
    if wanted is None:
        return np.arange(available)
    if wanted > available:
        raise UserError(
            f"task.test_samples: the test set has {available:,} samples of these classes, "
            f"not {wanted:,}; ask for fewer, or 'none' for all"
        )
    return np.sort(stream(seed, "test-samples").permutation(available)[:wanted])
