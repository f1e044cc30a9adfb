"""Which samples each device takes in each local step, and which devices step together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest
from math import ceil
from typing import NamedTuple

import numpy as np

from windflower.core.arrays import Ints
from windflower.core.streams import stream


class Step(NamedTuple):
    """One batch for each device of a stack that has not yet finished."""

    positions: Ints
    """Positions in the training set, `[devices, widest batch]`; padded past `sizes`."""
    sizes: Ints
    """Samples in each batch, `[devices]`."""


class Batches(NamedTuple):
    """The local work of a stack of devices, those with the most steps first."""

    steps: Iterable[Step]
    """Drawn as they are taken: those of many epochs would not fit in memory."""
    order: Ints | None
    """Where each device stood before sorting; None when each takes one step on all its samples."""
    counts: Ints
    """Each device's number of steps, before sorting."""


class Shards:
    """The fleet's shares of a training set: `positions` holds them one after another."""

    def __init__(
        self,
        positions: Ints,
        counts: Ints,
        batch_size: int | None,
        seed: int,
        vary: Callable[[Ints, np.random.Generator], Ints] | None = None,
    ) -> None:
        """`vary` augments the samples of an epoch."""
        self._positions, self._counts, self._seed, self._vary = positions, counts, seed, vary
        self._starts = np.cumsum(counts) - counts
        self._rows = positions.reshape(len(counts), -1) if counts.min() == counts.max() else None
        self.batch_sizes: Ints = np.minimum(counts, batch_size) if batch_size else counts

    def batches(self, round: int, devices: Ints, work: Ints) -> Batches:
        """Each device's `work` sample passes. They do not depend on who else is in the stack."""
        counts = self._counts[devices]
        sizes_held = counts.tolist()
        if not self._vary and work.tolist() == sizes_held == self.batch_sizes[devices].tolist():
            # One step on everything, as in Hamdi et al.: nothing to draw, nothing to loop over.
            if self._rows is not None:
                positions = self._rows.take(devices, axis=0)
            else:
                columns = np.arange(max(sizes_held)) % counts[:, None]
                positions = self._positions[self._starts[devices, None] + columns]
            return Batches([Step(positions, counts)], None, counts // counts)
        size, (epochs, rest) = self.batch_sizes[devices], np.divmod(work, counts)
        steps = epochs * -(-counts // size) - (-rest // size)
        order = np.argsort(-steps, kind="stable")
        each = [self._draw(round, devices[place], work[place]) for place in order]
        return Batches(map(_padded, zip_longest(*each)), order, steps)

    def _draw(self, round: int, device: int, work: int) -> Iterator[Ints]:
        """Shuffled epochs in batches; the last epoch stops where the work ends."""
        count, batch_size = self._counts[device], self.batch_sizes[device]
        own = self._positions[self._starts[device] :][:count]
        random = stream(self._seed, "batches", round, device)
        changes = stream(self._seed, "augment", round, device) if self._vary else None
        for left in range(work, 0, -count):
            epoch = own if batch_size == count <= left else random.permutation(own)[:left]
            if self._vary and changes:
                epoch = self._vary(epoch, changes)
            for first in range(0, len(epoch), batch_size):
                yield epoch[first : first + batch_size]


def _padded(batches: Sequence[Ints | None]) -> Step:
    active = [batch for batch in batches if batch is not None]
    sizes = [len(batch) for batch in active]
    if len(active) == 1:
        return Step(active[0][None], np.array(sizes))
    positions = np.empty((len(active), max(sizes)), dtype=np.int64)
    for row, batch in zip(positions, active, strict=True):
        # Another device's sample may give NaN, which a share of zero would not hide.
        row[: len(batch)], row[len(batch) :] = batch, batch[0]
    return Step(positions, np.array(sizes))


def stacks(batch_sizes: list[int], max_samples: int, max_devices: int) -> list[slice]:
    """Cut a row of devices into runs whose padded batches hold at most `max_samples`."""
    if 0 < (count := len(batch_sizes)) <= max_devices and count * max(batch_sizes) <= max_samples:
        return [slice(0, count)]
    edges, widest = [0], 0
    for place, size in enumerate(batch_sizes):
        widest, members = max(widest, size), place - edges[-1] + 1
        if members > 1 and (members > max_devices or members * widest > max_samples):
            edges.append(place)
            widest = size
    return [slice(*pair) for pair in pairwise([*edges, len(batch_sizes)]) if pair[0] < pair[1]]


def even_stacks(
    batch_sizes: list[int], work: Ints, max_samples: int, max_devices: int
) -> list[slice]:
    """As `stacks`, but an even number with like amounts of work, so that cores finish together."""
    count = 2 * ceil(len(stacks(batch_sizes, max_samples, max_devices)) / 2)
    middles = (np.cumsum(work) - work / 2) * count / max(1, work.sum())
    edges = [0, *middles.searchsorted(range(1, count)).tolist(), len(work)]
    return [
        slice(first + cut.start, first + cut.stop)
        for first, last in pairwise(edges)
        for cut in stacks(batch_sizes[first:last], max_samples, max_devices)
    ]
