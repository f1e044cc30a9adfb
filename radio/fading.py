"""Small-scale fading, and what a station learns of it from pilots."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from windflower.core.arrays import Complexes, Floats

_WORTH_A_THREAD = range(2**16, 2**23)  # draws; more would take memory that nobody has counted


def complex_normal(
    rng: np.random.Generator, shape: tuple[int, ...], variance: Floats | float = 1.0
) -> Complexes:
    """Circularly symmetric Gaussian draws: Rayleigh fading of mean power `variance`."""
    parts = rng.standard_normal((*shape[:-1], 2 * shape[-1]))
    parts *= np.sqrt(variance / 2)
    return parts.view(np.complex128)


def drawn_ahead(rng: np.random.Generator, shapes: Iterable[tuple[int, ...]]) -> Iterator[Floats]:
    """Standard normal arrays of these shapes. Another core draws each while the last is in use."""
    drawn: Floats | None = None
    for shape in shapes:
        draw: Callable[[], Any] = partial(rng.standard_normal, out=np.empty(shape))
        if drawn is not None:
            draw = _drawer().submit(draw).result if drawn.size in _WORTH_A_THREAD else draw
            yield drawn
        drawn = draw()
    if drawn is not None:
        yield drawn


@cache
def _drawer() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "windflower-fading")


if hasattr(os, "register_at_fork"):  # a child would wait for a thread that it does not have
    os.register_at_fork(before=lambda: _drawer().shutdown())
    os.register_at_fork(after_in_parent=_drawer.cache_clear, after_in_child=_drawer.cache_clear)


def correlation_after(steps: float, correlation: float) -> float:
    """Of a first-order Gauss-Markov process that keeps `correlation` over one step."""
    return math.copysign(abs(correlation) ** steps, correlation) if correlation else 0.0


def jakes(moved_m: Floats, wavelength_m: float) -> Floats:
    """The correlation after moving this far: J0(2 pi v t / wavelength)."""
    from scipy.special import j0

    correlation: Floats = j0(2 * np.pi / wavelength_m * moved_m)
    return correlation


def correlate(
    fading: Complexes, previous: Complexes, kept: Floats | float, growth: Floats | float
) -> None:
    """Give an independent draw the correlation `kept` with `previous`, in place.

    `growth` is the new draw's variance over that of `previous`.
    """
    fading *= np.sqrt(1 - kept**2)
    fading += kept * growth**0.5 * previous


def line_of_sight(bearing_rad: Floats, device_antennas: int, antennas: int) -> Complexes:
    """A plane wave between half-wavelength linear arrays that lie along the x axis.

    Returns unit amplitudes `[..., device_antennas, antennas]`.
    """
    steps = np.arange(antennas) - np.arange(device_antennas)[:, None]
    wave: Complexes = np.exp(1j * np.pi * np.cos(bearing_rad)[..., None, None] * steps)
    return wave


def estimation_error(variance: Floats, pilot_noise: float) -> Floats:
    """The variance that MMSE estimation leaves of a channel entry with this prior variance."""
    return variance * pilot_noise / (variance + pilot_noise)


def mmse_estimate(
    rng: np.random.Generator, scatter: Complexes, variance: Floats, pilot_noise: float
) -> Complexes:
    """Estimate zero-mean channels from one noisy look at each entry.

    `pilot_noise` is the variance of that look's noise: noise power / (pilot power * symbols).
    """
    observed = scatter + complex_normal(rng, scatter.shape, pilot_noise)
    observed *= variance / (variance + pilot_noise)
    return observed
