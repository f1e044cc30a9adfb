"""The stacked path: many devices take each step at once.

Their samples form one batch, `[devices * samples, ...]`. So a layer without weights runs as it is,
and only a layer with weights or random draws needs to know the devices.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from windflower.core.arrays import Ints, Weights
from windflower.learning.architectures import Shape
from windflower.learning.data.examples import Examples, Features
from windflower.learning.layout import Layout
from windflower.learning.training.feed import Feed
from windflower.learning.training.trainer import Descent, Job

Layer: TypeAlias = Callable[..., Tensor]
"""Takes the `Stack` and its inputs."""


class Node(NamedTuple):
    layer: Layer
    inputs: tuple[int, ...]
    """Which values it takes: 0 is the model's input, and n the output of the n-th node."""
    shape: Shape
    """Of its output for one sample."""


class Program(NamedTuple):
    """A traced module. Its last node gives the scores."""

    nodes: list[Node]
    layout: Layout
    constants: dict[str, Tensor]
    dropout: Features
    """The probability of dropping, for each of a sample's draws."""

    def masks(self, streams: Sequence[np.random.Generator], shares: Features) -> Features:
        """`[devices * samples, draws]`. A device's do not depend on who shares its stack."""
        draws = np.zeros((*shares.shape, len(self.dropout)), dtype=np.float32)
        for own, real, random in zip(draws, shares, streams, strict=False):
            random.random(dtype=np.float32, out=own[: np.count_nonzero(real)])
        if streams:
            np.multiply(draws >= self.dropout, 1 / (1 - self.dropout), out=draws)
        return draws.reshape(shares.size, -1)


class Stack:
    """A job's devices. `streams` are their generators for dropout; without any, nothing drops."""

    descent: Descent | None = None

    def __init__(
        self,
        program: Program,
        feed: Feed,
        examples: Examples,
        job: Job,
        streams: Sequence[np.random.Generator] = (),
    ) -> None:
        self._program, self._feed, self._examples, self._streams = program, feed, examples, streams
        self.devices = len(job.devices)
        """How many are still training."""
        self.sizes: list[int] = []
        """Each one's samples in this step, without the padding."""
        self.masks: Tensor | None = None
        self.flat = self._copies(job.start, self.devices)
        start = self._copies(job.start, 1) if job.rule.mu else None
        offsets = None if job.offsets is None else self._copies(job.offsets, self.devices)
        self.operands = job.rule.operands(self.flat, start, offsets)
        self.handle = torch.empty(0, requires_grad=True)
        """An input for layers that step their own weights, so that autograd calls them."""
        self._leaves: dict[str, Tensor] = {}

    def array(self, name: str) -> Tensor:
        """One of the model's arrays, `[devices, ...]`."""
        if name in self._program.constants:
            constant = self._program.constants[name]
            return constant.expand(self.devices, *constant.shape)
        if name in self._program.layout.buffers:
            return self._part(self.flat, name).data
        if name not in self._leaves:
            self._leaves[name] = self._part(self.flat, name).data.requires_grad_()
        return self._leaves[name]

    def scores(self, index: Ints) -> Tensor:
        values = [self._feed.inputs(self._examples, index.ravel()).clone()]  # aligned, as below
        kind = self._feed.device.type
        with torch.autocast(kind, torch.bfloat16) if self._feed.bf16 else nullcontext():
            for layer, inputs, _ in self._program.nodes:
                values.append(layer(self, *[values[each] for each in inputs]))
        return self._feed.scores(values[-1], index.size)

    def descend(self, index: Ints, shares: Features, descent: Descent) -> Features:
        if len(index) != self.devices:
            self.devices, self._leaves = len(index), {}
        self.descent, self.sizes = descent, (shares > 0).sum(axis=1).tolist()
        if self._streams:
            masks = self._program.masks(self._streams, shares)
            self.masks = torch.from_numpy(masks).to(self._feed.device)
        labels = self._feed.labels(self._examples, index.ravel())
        losses = self._feed.loss.each(self.scores(index), labels)
        loss = losses.dot(torch.from_numpy(shares.ravel()).to(losses.device))
        wanted = [*self._leaves.values(), self.handle]
        gradients = torch.autograd.grad(loss, wanted, allow_unused=True)
        for name, gradient in zip(self._leaves, gradients, strict=False):
            if gradient is not None:
                own = descent.operands.map(lambda each: self._part(each, name))  # noqa: B023
                descent.rule.apply(own, gradient, descent.factors)
        return losses.numpy(force=True).reshape(index.shape)

    def weights(self) -> Weights:
        return self.flat.numpy(force=True)

    def _part(self, flat: Tensor, name: str) -> Tensor:
        layout = self._program.layout
        return flat[: self.devices, layout.spans[name]].view(-1, *layout.shapes[name])

    def _copies(self, values: Weights, rows: int) -> Tensor:
        # In torch's own memory, which is aligned: MKL's rounding may depend on the address.
        copies = torch.empty(rows, values.shape[-1], dtype=torch.float32, device="cpu")
        copies.numpy()[:] = values
        return copies.to(self._feed.device)
