"""What a task needs of a model, and the local steps that all models share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from windflower.core.arrays import Floats, Ints, Weights
from windflower.learning.data.examples import Features
from windflower.learning.data.prepare import Prepared
from windflower.learning.layout import Layout
from windflower.learning.optimizers import Operands, Rule, Sgd
from windflower.learning.settings import TaskSettings
from windflower.learning.training.batches import Step, stacks
from windflower.learning.training.workers import Jobs, Result

if TYPE_CHECKING:
    from torch import nn

PIECE_BYTES = 2**28
"""A batch that needs more goes in pieces. It is fixed, so that no result depends on free memory."""
CACHED_FLOATS = 320_000
"""The size of a stack's widest layer that still fits a core's cache."""

_SUM = Rule(Sgd(momentum=1.0), rate=0.0)  # it stays put, and its velocity is the gradients' sum


class Job(NamedTuple):
    """The local training of one stack of devices, those with the most steps first."""

    round: int
    devices: Ints
    start: Weights
    steps: Iterable[Step]
    rule: Rule
    offsets: Weights | None = None
    """What each device adds to every gradient, `[devices, parameters]`."""


class Descent(NamedTuple):
    """What a backward pass does with its gradients."""

    rule: Rule
    operands: Operands
    factors: tuple[float, ...]


class Network(Protocol):
    """A stack's working copies of the model."""

    operands: Operands
    """Flat: `[devices, parameters]`."""

    def descend(self, index: Ints, shares: Features, descent: Descent) -> Features:
        """Step down each device's loss: the sum of its samples' losses, times their `shares`.

        Both arrays are `[devices, samples]`, for the first devices. Returns the samples' losses.
        """

    def weights(self) -> Weights:
        """`[devices, parameters]`."""


class Trainer(ABC):
    """Trains and scores one model on one data set. A deployed device is a stack of one."""

    layout: Layout
    path: str
    """One sentence on how the model is trained, and why."""
    notes: tuple[str, ...] = ()
    device = "cpu"
    """Where it computes, in the words of `task.device`."""
    samples_at_once: int
    """How many samples to put through the model together, where there is a choice."""
    devices_at_once: int
    sample_bytes: int
    """The memory that each sample of a training pass needs."""
    samples_per_piece: int
    """The most samples in one pass; a larger batch is the sum of several, and is never stacked."""
    needs_whole_batch: str | None = None
    """Why the model cannot take a batch in pieces, if it cannot."""
    general = False
    """Whether it takes the general path."""
    stacks_across_runs = False
    """Whether a device's result is the same to the bit whoever shares its stack."""
    short_passes = short_tests = 0
    """Up to how many samples, trained on or tested, it is quicker not to compile."""

    def __init__(self, settings: TaskSettings, data: Prepared, seed: int) -> None:
        self.settings, self.data, self.seed = settings, data, seed

    @abstractmethod
    def initial_weights(self) -> Weights:
        """The model before the first round."""

    @abstractmethod
    def module(self) -> "nn.Module":
        """A fresh `torch.nn` form of the model."""

    @abstractmethod
    def flops_per_sample(self) -> float:
        """Floating-point operations of a forward and a backward pass over one sample."""

    @abstractmethod
    def network(self, job: Job) -> Network:
        """The job's devices, before their first step."""

    @abstractmethod
    def score(self, weights: Weights, index: Ints) -> tuple[float, float]:
        """The summed test score and the summed loss on these test samples."""

    @abstractmethod
    def run(self, jobs: Jobs[Result], threads: int, training: bool = False) -> list[Result]:
        """Run calls of `train`, or else of `score`."""

    def uncompiled(self) -> "Trainer":
        """This trainer without its compiled kernels."""
        return self

    def cuts(self, batch_sizes: list[int], work: Ints) -> list[slice]:
        """Cut a row of devices into stacks. The number of cores plays no part."""
        # Larger stacks have less overhead, but there must be enough of them to go round.
        room = self.samples_at_once * (2 if sum(batch_sizes) >= 16 * self.samples_at_once else 1)
        return stacks(batch_sizes, room, self.devices_at_once if self.settings.stacked else 1)

    def train(self, job: Job) -> tuple[Weights, Floats]:
        """Each device's weights and summed loss."""
        network, rule, summed = self.network(job), job.rule, np.zeros(len(job.devices))
        for number, (index, sizes) in enumerate(job.steps, 1):
            real, widest = tuple(sizes.tolist()), index.shape[1]
            shares, padded = _shares(real, widest), min(real) < widest
            descent = Descent(rule, network.operands, rule.factors(number))
            if self.needs_whole_batch or widest <= self.samples_per_piece:
                losses = network.descend(index, shares, descent)
            else:
                losses = self._in_pieces(network, index, shares, descent)
            losses = losses * (shares > 0) if padded else losses
            summed[: len(real)] += losses.sum(axis=1, dtype=np.float64)
        return network.weights(), summed

    def _in_pieces(self, network: Network, index: Ints, shares: Features, descent: Descent) -> Any:
        sums, size = _SUM.operands(descent.operands.weights, None, None), self.samples_per_piece
        adding = Descent(_SUM, sums, _SUM.factors(1))
        cuts = (np.s_[:, first : first + size] for first in range(0, index.shape[1], size))
        losses = np.hstack([network.descend(index[cut], shares[cut], adding) for cut in cuts])
        descent.rule.apply(descent.operands, sums.state[0], descent.factors)
        return losses


@lru_cache(maxsize=16)
def _shares(sizes: tuple[int, ...], widest: int) -> Features:
    """Each sample's part in its device's mean loss; zero for padding."""
    column = np.array(sizes)[:, None]
    return np.asarray((np.arange(widest) < column) / column, np.float32)
