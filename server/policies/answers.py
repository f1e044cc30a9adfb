"""What policies answer, checked before anything uses it."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from windflower.core.arrays import Floats, Ints, read_only
from windflower.core.errors import UserError
from windflower.radio.access.base import Access, Resources
from windflower.radio.network import NetworkSettings

_WANTED = {
    "bandwidth_hz": (0, np.inf, "finite hertz, 0 or more"),
    "block": (-1, 2**31, "a whole number from -1 up"),
    "cpu_hz": (0, np.inf, "finite hertz, 0 or more"),
    "value_bits": (2, 17, "a whole number from 2 to 16"),
    "power_w": (0, np.inf, "finite watts, 0 or more"),
}
_WHOLE = "block", "value_bits"


def checked_power(answer: Any, devices: Ints, round: int) -> Floats:
    power_w = np.array(answer, float)
    # argmin and argmax stop at a NaN, and are several times quicker than min and max.
    watts = power_w.shape == devices.shape and power_w[power_w.argmin()] >= 0
    if not watts or power_w[power_w.argmax()] == np.inf:
        raise UserError(
            f"policy.power: in round {round} it returned {power_w} for devices "
            f"{devices}; return finite watts, 0 or more, for each"
        )
    return power_w


def checked_resources(answer: Any, count: int, access: Access, key: str, round: int) -> Resources:
    """With an array of `count` values in each field that is given; one value stands for all."""
    if not isinstance(answer, Resources):
        raise UserError(f"{key}: in round {round} it returned {answer!r}; return Resources(...)")
    arrays: dict[str, Any] = {}
    for name, (least, bound, wanted) in _WANTED.items():
        if (given := getattr(answer, name)) is None:
            continue
        if name in ("bandwidth_hz", "block") and name != access.divides and not access.sizes_blocks:
            raise UserError(
                f"{key}: it gave each device a {name}, and link.access = "
                f"'{access.link.settings.access}' has {access.divides or 'nothing'} to give"
            )
        values = np.array(given)
        fits = values.dtype.kind in "iuf" and values.shape in ((), (count,))
        fits = fits and bool(((values >= least) & (values < bound)).all())
        if not fits or (name in _WHOLE and (values % 1).any()):
            raise UserError(
                f"{key}: in round {round} its {name} was {given!r}; give {wanted}, for each of the "
                f"{count} devices"
            )
        arrays[name] = np.full(count, values, np.int64 if name in _WHOLE else np.float64)
    return answer._replace(**arrays)


def checked_from_power(answer: Resources, count: int, access: Access, round: int) -> Resources:
    """A power control that follows an allocation cannot undo it."""
    for name in _WANTED:
        if name != "power_w" and getattr(answer, name) is not None:
            raise UserError(f"policy.power: it gave each device a {name}; use policy.allocation")
    return checked_resources(answer, count, access, "policy.power", round)


def resources_of(some: Ints, given: Resources) -> Resources:
    """Checked resources, for some of their devices by index."""
    values = {name: getattr(given, name) for name in _WANTED}
    return given._replace(**{name: v[some] for name, v in values.items() if v is not None})


def checked_work(work: ArrayLike, asked: Ints, size: int, round: int) -> Ints:
    passes = np.asarray(work)
    whole = passes.dtype.kind in "iu" and passes.shape == (size,)
    if not whole or (passes[asked] < 1).any():
        raise UserError(
            f"policy.scheduler: in round {round} its work was {work!r}; give a whole number "
            f"of passes for each of the {size} devices, 1 or more for those chosen"
        )
    return passes.astype(np.int64)


def checked_chance(chance: ArrayLike, asked: Ints, size: int, round: int) -> Floats:
    chances = np.array(chance, dtype=np.float64)
    if chances.shape != (size,) or not ((chances > 0) & (chances <= 1))[asked].all():
        raise UserError(
            f"policy.scheduler: in round {round} its chance was {chance!r}; give one for each "
            f"of the {size} devices, above 0 and at most 1 for those chosen"
        )
    return chances


def checked_weights(answer: ArrayLike, count: int, round: int) -> Floats:
    weights = np.asarray(answer, dtype=np.float64)
    if weights.shape != (count,) or not np.isfinite(weights).all():
        raise UserError(
            f"policy.aggregation: in round {round} its weights were {answer!r}; give a "
            f"finite number for each of the {count} devices"
        )
    return weights


def checked_stations(answer: ArrayLike, network: NetworkSettings) -> Ints:
    station = np.array(answer)
    whole = station.dtype.kind in "iu" and station.shape == (network.devices,)
    if not whole or not 0 <= station.min() <= station.max() < network.base_stations:
        raise UserError(
            f"policy.association: it returned {station}; return a station from 0 to "
            f"{network.base_stations - 1} for each of the {network.devices} devices"
        )
    return read_only(station.astype(np.int64))


def checked_number(value: object, key: str, name: str) -> float:
    """What the policy of `key` records under this `name` of its state."""
    if not isinstance(value, Real | np.bool_ | None):
        raise UserError(f"{key}: recorded state[{name!r}] is {value!r}, not one number")
    return math.nan if value is None else float(value)
