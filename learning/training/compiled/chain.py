"""A stack whose layers are all kernels, dropout or reshapes, each fed by the one before.

A step is then a fixed list of calls. Autograd would take a third of its time, and would hold
Python's lock meanwhile, so that the other cores wait.
"""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from windflower.core.arrays import Ints, Weights
from windflower.learning.architectures import Shape
from windflower.learning.data.examples import Examples, Features
from windflower.learning.training import layers
from windflower.learning.training.compiled import calls
from windflower.learning.training.compiled.calls import Call, Compiled, address, aligned
from windflower.learning.training.compiled.stepper import Form
from windflower.learning.training.losses import Loss
from windflower.learning.training.stack import Program
from windflower.learning.training.trainer import Descent, Job

_mine = threading.local()


class Chain:
    """A job's devices. `streams` are their generators for dropout."""

    def __init__(
        self,
        program: Program,
        loss: Loss,
        examples: Examples,
        job: Job,
        streams: Sequence[np.random.Generator],
    ) -> None:
        self._program, self._loss, self._examples, self._streams = program, loss, examples, streams
        self._layers = tuple(node.layer for node in program.nodes)
        self._weights = aligned((len(job.devices), len(job.start)))
        self._weights[:] = job.start
        start = np.ascontiguousarray(job.start[None], np.float32)
        offsets = None if job.offsets is None else np.ascontiguousarray(job.offsets, np.float32)
        self.operands = job.rule.operands(self._weights, start, offsets)
        if not hasattr(_mine, "calls"):
            _mine.calls = lru_cache(2)(_Calls)  # for whole batches, and for the short last ones

    @staticmethod
    def fits(program: Program, loss: Loss) -> bool:
        kinds = Compiled | layers.Dropout | layers.Reshape
        return program.nodes[-1].shape == (loss.outputs,) and all(
            isinstance(node.layer, kinds) and node.inputs == (number,)
            for number, node in enumerate(program.nodes)
        )

    def descend(self, index: Ints, shares: Features, descent: Descent) -> Features:
        form, arguments = calls.step_arguments(descent)
        sizes = index.shape, self._examples.shape, len(self._program.dropout)
        step: _Calls = _mine.calls(self._layers, form, *sizes)
        step.inputs[:] = self._examples.features(index)
        if self._streams:
            step.masks[:] = self._program.masks(self._streams, shares)
        weights = address(self._weights)
        for call in step.forward:
            call(weights)
        labels = self._examples.targets(index)
        losses, gradient = self._loss.with_gradient(step.scores.copy(), labels)
        np.multiply(gradient, shares[:, None], out=step.gradient)
        for call in step.backward:
            call(*arguments)
        return losses

    def weights(self) -> Weights:
        return self._weights


class _Calls:
    """The calls of a step and their arrays. Each works on views of what the one before fills."""

    def __init__(
        self, chain: tuple[Any, ...], form: Form, batch: Shape, sample: Shape, draws: int
    ) -> None:
        x = aligned((batch[0] * batch[1], *sample))
        self.inputs, self.masks = x.reshape(*batch, -1), aligned((len(x), draws))
        self.forward: list[Callable[..., object]] = []
        self.backward: list[Callable[..., object]] = []
        self._taken: list[tuple[Any, Shape]] = []
        for layer in chain:
            before = x.shape
            if isinstance(layer, Compiled):
                layer = Call(layer, x, batch[0])
                x = layer.y
                self.forward.append(layer.forward)
            elif isinstance(layer, layers.Dropout):
                self.forward.append(self._dropping(x, layer))
            else:
                x = x.reshape(-1, *layer.shape)
            if self._taken or isinstance(layer, Call):
                self._taken.append((layer, before))
        gradient = aligned(x.shape)
        self.scores, self.gradient = (
            each.reshape(*batch, -1).swapaxes(1, 2) for each in (x, gradient)
        )
        for layer, before in reversed(self._taken):
            if isinstance(layer, Call):
                call, gradient = layer.backward(gradient, form, layer is not self._taken[0][0])
                self.backward.append(call)
            elif isinstance(layer, layers.Dropout):
                self.backward.append(self._dropping(gradient, layer))
            else:
                gradient = gradient.reshape(before)

    def _dropping(self, values: Features, layer: layers.Dropout) -> Callable[..., object]:
        mask = self.masks[:, layer.draws].reshape(-1, *layer.shape)
        return lambda *_: np.multiply(values, mask, out=values)
