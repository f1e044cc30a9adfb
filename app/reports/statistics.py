"""Means over seeds with Student's 95% intervals, and what it costs to reach an accuracy."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from windflower.core.arrays import Floats

CONFIDENCE = 0.95
_ROUNDING = 1e-12
"""Values that differ by less than this share are equal. Rounding is no significant difference."""


class Estimate(NamedTuple):
    mean: float
    margin: float
    """Half the interval's width; NaN for a single value."""

    @property
    def excludes_zero(self) -> bool:
        return abs(self.mean) > self.margin


class Censored(NamedTuple):
    """Costs of which some may be infinite. A mean of the others would flatter the method."""

    median: float
    reached: int
    size: int


class Signs(NamedTuple):
    """Paired costs of which some are infinite: on how many seeds the cost is lower, and higher."""

    lower: int
    higher: int

    @property
    def excludes_zero(self) -> bool:
        """By the exact, two-sided sign test."""
        tail = sum(math.comb(sum(self), count) for count in range(min(self) + 1))
        return bool(2 * tail / 2 ** sum(self) < 1 - CONFIDENCE)


def estimate(values: Iterable[float]) -> Estimate | None:
    """None if there are no values."""
    sample = np.array(list(values), dtype=np.float64)
    if not sample.size:
        return None
    return Estimate(float(sample.mean()), float(margins(sample)))


def summarise(samples: Sequence[list[float]]) -> list[Estimate | Censored | None]:
    """All means, or all medians. Among means, a median would flatter a method that fails."""
    if all(np.isfinite(each).all() for each in samples):
        return [estimate(each) for each in samples]
    return [
        Censored(float(np.median(each)), sum(map(math.isfinite, each)), len(each)) if each else None
        for each in samples
    ]


def margins(samples: Floats) -> Floats:
    """Half the width of the interval of the mean over the first axis."""
    size = len(samples)
    if size < 2:
        return np.full(samples.shape[1:], np.nan)
    from scipy.special import stdtrit

    spread = (samples - samples[0]).std(axis=0, ddof=1)  # exactly 0 for equal values
    return np.asarray(stdtrit(size - 1, (1 + CONFIDENCE) / 2) * spread / math.sqrt(size))


def paired_difference(
    values: Mapping[int, float], baseline: Mapping[int, float]
) -> Estimate | Signs | None:
    """Each seed's value less the baseline's, over the seeds that both have."""
    own, other = _paired(values, baseline)
    differ = ~np.isclose(own, other, rtol=_ROUNDING, atol=0)
    if np.isfinite([own, other]).all():
        return estimate(np.where(differ, own - other, 0))
    return Signs(int(sum(differ & (own < other))), int(sum(differ & (own > other))))


def paired_ratio(values: Mapping[int, float], baseline: Mapping[int, float]) -> Estimate | None:
    """The ratio of the means over shared seeds; its margin is by the delta method."""
    above, below = _paired(values, baseline)
    if not np.isfinite([above, below]).all() or not below.sum():
        return None
    ratio = above.mean() / below.mean()
    margin = margins(above - ratio * below) / abs(below.mean())
    return Estimate(float(ratio), float(margin))


def cost_to_reach(accuracy: Floats, cost: Floats, target: float) -> float:
    """The cost at the first evaluation that meets the target; infinite if none does."""
    reached = np.flatnonzero(accuracy >= target)
    return float(cost[reached[0]]) if reached.size else math.inf


def _paired(values: Mapping[int, float], baseline: Mapping[int, float]) -> Floats:
    """`[2, seeds that both have]`."""
    seeds = [seed for seed in values if seed in baseline]
    return np.array([[each[seed] for seed in seeds] for each in (values, baseline)], dtype=float)
