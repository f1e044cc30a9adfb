"""The SVM and softmax regression. At their size torch costs more to import than they to train."""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from windflower.core.arrays import Ints, Weights
from windflower.learning.architectures import Architecture, Svm
from windflower.learning.data.examples import Examples, Features
from windflower.learning.data.prepare import Prepared
from windflower.learning.layout import Layout
from windflower.learning.settings import TaskSettings
from windflower.learning.starting import starting_arrays
from windflower.learning.training.footprint import check_model_fits
from windflower.learning.training.losses import loss_for, one_hot
from windflower.learning.training.trainer import CACHED_FLOATS, PIECE_BYTES, Descent, Job, Trainer
from windflower.learning.training.workers import Jobs, Result, run_numpy

if TYPE_CHECKING:
    from torch import nn

_Loss: TypeAlias = Callable[[Features, Ints], tuple[Features, Features]]


class LinearTrainer(Trainer):
    """One dense layer, in numpy."""

    path = "The stacked path in numpy, since the model is linear."

    def __init__(
        self, settings: TaskSettings, data: Prepared, seed: int, architecture: Architecture
    ) -> None:
        super().__init__(settings, data, seed)
        self._architecture, self._sizes = architecture, (data.train.shape, len(data.classes))
        loss = loss_for(data)
        self._loss = _hinge if isinstance(architecture, Svm) else loss.with_gradient
        self._score = loss.score
        self.layout = Layout(architecture.shapes(*self._sizes))
        check_model_fits(self.layout.size, data.train.shape)
        widest = max(inputs := prod(data.train.shape), len(data.classes))
        self.stacks_across_runs = settings.stacked
        self.devices_at_once = max(1, 2**22 // self.layout.size)
        self.samples_at_once = max(1, CACHED_FLOATS // widest)
        self.sample_bytes = 4 * (2 * inputs + 6 * widest)
        self.samples_per_piece = max(
            self.samples_at_once, min(64, PIECE_BYTES // self.sample_bytes)
        )

    def initial_weights(self) -> Weights:
        arrays = self._architecture.initial(*self._sizes, self.seed)
        file = self.settings.initial_weights
        given = starting_arrays(file, self.layout.shapes) if file else {}
        return self.layout.flat(arrays | {k: v.astype(np.float32) for k, v in given.items()})

    def module(self) -> "nn.Module":
        from windflower.learning.modules import sequential
        from windflower.learning.training.global_state import CPU, same_draws

        with same_draws(CPU):
            return sequential(self._architecture, *self._sizes, self.seed)

    def flops_per_sample(self) -> float:
        return self._architecture.flops_per_sample(*self._sizes)

    def network(self, job: Job) -> "_Stack":
        return _Stack(job, self.data.train, self._loss)

    def score(self, weights: Weights, index: Ints) -> tuple[float, float]:
        labels = self.data.test.targets(index)
        scores = _scores(weights[None], self.data.test.features(index[None]))
        losses, _ = self._loss(scores, labels[None])
        return self._score(scores[0].T, labels), float(losses.sum(dtype=np.float64))

    def run(self, jobs: Jobs[Result], threads: int, training: bool = False) -> list[Result]:
        return run_numpy(jobs, threads)


class _Stack:
    def __init__(self, job: Job, examples: Examples, loss: _Loss) -> None:
        self._examples, self._loss = examples, loss
        self._weights = np.empty((len(job.devices), job.start.shape[-1]), dtype=np.float32)
        self._weights[:] = job.start
        start = np.atleast_2d(job.start) if job.rule.mu else None
        self.operands = job.rule.operands(self._weights, start, job.offsets)

    def descend(self, index: Ints, shares: Features, descent: Descent) -> Features:
        own, devices = descent.operands, len(index)
        if devices < len(own.weights):
            own = own.map(lambda each: each[:devices])
        features = self._examples.features(index)
        losses, above = self._loss(_scores(own.weights, features), self._examples.targets(index))
        above *= shares[:, None]
        gradient, outputs = np.empty_like(own.weights), above.shape[1]
        np.matmul(above, features, out=gradient[:, :-outputs].reshape(devices, outputs, -1))
        above.sum(axis=2, out=gradient[:, -outputs:])
        descent.rule.apply(own, gradient, descent.factors)
        return losses

    def weights(self) -> Weights:
        return self._weights


def _scores(weights: Weights, features: Features) -> Features:
    """`[devices, outputs, samples]`: numpy sums over a short last axis slowly."""
    outputs = weights.shape[1] // (features.shape[2] + 1)
    matrix = weights[:, :-outputs].reshape(len(weights), outputs, -1)
    return matrix @ features.swapaxes(1, 2) + weights[:, -outputs:, None]


def _hinge(scores: Features, labels: Ints) -> tuple[Features, Features]:
    """Each sample's loss, summed over one-versus-rest outputs, and its gradient in the scores."""
    against = 1 - 2 * one_hot(labels, scores.shape[1])
    shortfall = np.maximum(1 + against * scores, 0)
    return shortfall.sum(axis=1), against * (shortfall > 0)
