"""Samples as stored, and their scaling, which is applied to a batch only when it is used."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windflower.core.arrays import Ints
from windflower.learning.architectures import Shape
from windflower.learning.data.parts import Part, numbers_by_value

Features = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Examples:
    """Samples as they are stored, and the scaling that they get when used."""

    rows: NDArray[Any]
    labels: Ints
    """Positions in the task's list of classes. With `wanted`, the groups that splits go by."""
    shape: Shape
    offset: Features | None
    scale: Features | None
    owners: Ints | None = None
    """Each sample's owner, counted from 0 in the order of their names."""
    wanted: Features | None = None
    """What the model should give, `[samples, outputs]`, unless each sample has one class."""

    def stored(self, index: Ints) -> NDArray[Any]:
        """A copy of the samples at `index`, each as a flat row: `[*index.shape, features]`."""
        return self.rows.take(index, axis=0)

    def features(self, index: Ints) -> Features:
        """The same, scaled."""
        values: Features = self.stored(index).astype(np.float32, copy=False)
        if self.offset is not None:
            values -= self.offset
        if self.scale is not None:
            values *= self.scale
        return values

    def targets(self, index: Ints) -> NDArray[Any]:
        """What the loss compares the model's outputs with, for the samples at `index`."""
        return self.labels[index] if self.wanted is None else self.wanted[index]

    def followed_by(self, other: "Examples", index: Ints) -> "Examples":
        """These samples, then some of `other`, which is scaled alike."""
        joined: dict[str, Any] = {
            name: np.concatenate([own, getattr(other, name)[index]])
            for name in ("rows", "labels", "wanted")
            if (own := getattr(self, name)) is not None
        }
        return replace(self, owners=None, **joined)


def fit_scaling(values: NDArray[Any], pixels: str) -> tuple[Features | None, Features | None]:
    """What to subtract from a flat sample, and what to multiply it by then."""
    unit = np.full(values[0].size, 1 / 255, np.float32) if values.dtype == np.uint8 else None
    if pixels in ("raw", "unit"):
        return None, unit if pixels == "unit" else None
    if pixels == "centred":
        return values.mean(axis=0, dtype=np.float64).astype(np.float32).ravel(), unit
    channels = values.reshape(len(values), values.shape[1], -1)
    mean = channels.mean(axis=(0, 2), dtype=np.float64)
    squares = np.zeros_like(mean)
    for start in range(0, len(channels), 64):  # in slices: the whole set as floats may not fit
        centred = channels[start : start + 64] - mean[:, None]
        squares += np.einsum("ncp,ncp->c", centred, centred)
    deviation = np.sqrt(squares / (len(channels) * channels.shape[2]))
    both = np.array([mean, 1 / np.where(deviation > 0, deviation, 1)], np.float32)
    offset, scale = both.repeat(channels.shape[2], axis=1)
    return offset, scale


def examples(part: Part, offset: Features | None, scale: Features | None) -> Examples:
    """A part whose labels are positions, with the result of `fit_scaling`."""
    rows = part.values.reshape(len(part.values), -1)
    owners = None if part.owners is None else _numbered(part.owners)
    return Examples(rows, part.labels, part.values.shape[1:], offset, scale, owners, part.targets)


def _numbered(owners: NDArray[Any]) -> Ints:
    distinct, inverse = np.unique(owners, return_inverse=True)
    if distinct.dtype.kind in "OU":
        return np.argsort(np.argsort([numbers_by_value(str(name)) for name in distinct]))[inverse]
    return inverse
