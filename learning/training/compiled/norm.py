"""Batch norm in training, 2 x 2 max pooling and ReLU as one layer, channels last.

It takes no padded batches, since they would count in the statistics.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from windflower.learning.training.compiled.block import pool
from windflower.learning.training.compiled.language import LANES, Code, Value, Variable
from windflower.learning.training.compiled.stepper import Form, Place, Stepper


class Norm(NamedTuple):
    """Its scratch holds each channel's mean and 1 / deviation, for a stack of one device."""

    place: Place
    running: tuple[int, int]
    """Where the running mean and variance start in the flat weights."""
    channels: int
    height: int
    width: int
    momentum: float
    epsilon: float
    relu: bool
    planar_in: bool = False
    planar_out: bool = False

    @property
    def outputs(self) -> int:
        return self.channels * (self.height // 2) * (self.width // 2)

    def scratch(self, batch: int) -> int:
        return 2 * self.channels

    def kept(self) -> int:
        """The winner of each window: from 0 to 3, or -1 where the ReLU stops it."""
        return self.outputs

    def forward(self) -> Callable[..., None]:
        code, place = Code(), self.place
        _, batch = code.arguments("i64", 2)
        xs, ys, winners, scratch, weights = code.arguments("ptr", 5)
        size = (batch * (self.height * self.width)).as_float()
        for first, n in code.tiles(self.channels, LANES):
            x, own = xs + first, weights + first
            mean = self._sum(x, batch, n, lambda value: value) / size
            squares = self._sum(x, batch, n, lambda value: (value - mean) * (value - mean))  # noqa: B023
            for at, now in zip(self.running, (mean, squares / (size - 1)), strict=True):
                (own + at).store((own + at).load(n) * (1 - self.momentum) + now * self.momentum, n)
            inverse = code.constant(1, mean.lanes) / (squares / size + self.epsilon) ** 0.5
            (scratch + first).store(mean, n)
            (scratch + first + self.channels).store(inverse, n)
            scale = inverse * (own + place.weight).load(n)
            bias = 0 if place.bias is None else (own + place.bias).load(n)
            for corners, to in self._windows(batch):
                values = [((x + at).load(n) - mean) * scale + bias for at in corners]
                marks = [code.constant(each, mean.lanes) for each in (0, 1, 2, 3, -1)]
                best, winner = pool(values, marks, self.relu)
                (ys + first + to).store(best, n)
                (winners + first + to).store(winner, n)
        return code.compile()

    def backward(self, form: Form, below: bool) -> Callable[..., None]:
        code, place = Code(), self.place
        _, batch = code.arguments("i64", 2)
        xs, _, winners, scratch, gradients, belows = code.arguments("ptr", 6)
        stepper = Stepper(code, form, place.row)
        weights, pixels = stepper.select(code.index(0)), batch * (self.height * self.width)
        size = pixels.as_float()
        for first, n in code.tiles(self.channels, LANES):
            x, dx = xs + first, belows + first
            mean, inverse = ((scratch + first + at).load(n) for at in (0, self.channels))
            plain, centred = code.zeros(n), code.zeros(n)
            for corners, to in self._windows(batch):
                winner, above = ((each + first + to).load(n) for each in (winners, gradients))
                above, won = winner.where("olt", 0, 0, above), (x + corners[0]).load(n)
                for number, at in enumerate(corners[1:], 1):
                    won = winner.where("oeq", number, (x + at).load(n), won)
                plain += above
                centred += above * (won - mean)
            if below:
                scale = inverse * (weights + first + place.weight).load(n)
                shift, slope = scale * plain / size, scale * inverse * inverse * centred / size
                for at in code.loop(pixels * self.channels, self.channels):
                    (dx + at).store((mean - (x + at).load(n)) * slope - shift, n)
                for corners, to in self._windows(batch):
                    winner, above = ((each + first + to).load(n) for each in (winners, gradients))
                    for number, at in enumerate(corners):
                        own = winner.where("oeq", number, above, 0)
                        (dx + at).store(own * scale + (dx + at).load(n), n)
            stepper.step(first + place.weight, centred * inverse, n)
            if place.bias is not None:
                stepper.step(first + place.bias, plain, n)
        return code.compile()

    def _sum(self, x: Value, batch: Value, n: int, term: Callable[[Value], Value]) -> Value:
        """Row by row, which rounds less, and lets the processor add several rows at once."""
        code, line = x.code, self.width * self.channels
        total = code.zeros(n)
        for row in code.loop(batch * (self.height * line), line):
            part = code.zeros(n)
            for at in code.loop(line, self.channels):
                part += term((x + row + at).load(n))
            total += part
        return total

    def _windows(self, batch: Value) -> Iterator[tuple[list[Value], Value]]:
        """Where each window's corners lie in the input, and where its result lies."""
        code, channels, line = batch.code, self.channels, self.width * self.channels
        to = Variable(code.index(0))
        for sample in code.loop(batch):
            for row in code.loop(self.height // 2):
                for column in code.loop(self.width // 2):
                    at = (sample * self.height + row * 2) * line + column * (2 * channels)
                    yield [at + step for step in (0, channels, line, line + channels)], to
                    to += channels
