"""The least powers that give every link its target SINR, and whom to serve when none do."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.radio.channel import Channel, Coupling
from windflower.radio.link import Each, Link
from windflower.radio.units import TOLERANCE

CAP_SLACK = 1 + TOLERANCE / 2
"""A power that rounding puts past the cap still meets its target once it is cut to the cap."""

_RECEIVER_STEPS = 50
_SEARCH_STEPS = 12
_SEARCH_GROWTH = 8.0


def least_powers_for(channel: Channel, link: Link, devices: Ints) -> Floats | None:
    """The least powers that serve these devices together under the channel's receiver, if any."""
    own = link.of(devices)
    limits = own.target_sinr, own.power_min_w, own.power_max_w
    if channel.network.adapts:
        coupling_at = partial(channel.coupling, devices)
        return least_powers_adapting(coupling_at, channel.gain[devices], *limits)
    return least_powers(channel.coupling(devices), *limits)


def least_power_alone(gain: Floats, error: Floats | None, link: Link) -> Floats:
    """The power at which gain p / (1 + error p) is the target; 0 if none within the cap is."""
    if error is not None:
        room = gain - link.target_sinr * error
        gain = np.where(room > 0, room, np.inf)
    power_w = link.target_sinr / gain
    if link.settings.power_max_w is None:
        return power_w
    return power_w * (power_w <= link.power_max_w * CAP_SLACK)


def least_powers(
    coupling: Coupling,
    target_sinr: Each,
    power_min_w: Each,
    power_max_w: Each = math.inf,
) -> Floats | None:
    """The fixed point of Foschini and Miljanic with a floor, or None if no powers serve everyone.

    Any powers that meet the targets are at least these, device by device. All start on the floor;
    those that fall short leave it and are solved for together, so a few solves give it exactly.
    """
    gain, cross = coupling
    if cross is None:
        power_w = np.maximum(target_sinr / gain, power_min_w)
        return power_w if (power_w <= power_max_w * CAP_SLACK).all() else None
    # In received power the system is well scaled, however unequal the gains are.
    leak = cross * (np.reshape(target_sinr, (-1, 1)) / gain)
    received, ceiling = power_min_w * gain, power_max_w * CAP_SLACK * gain
    raised = np.zeros(len(gain), dtype=np.bool_)
    while (short := (target_sinr + leak @ received > received) & ~raised).any():
        raised |= short
        rows = leak[raised]
        load = (target_sinr + leak @ np.where(raised, 0, received))[raised]
        try:
            solved = np.linalg.solve(np.eye(len(load)) - rows[:, raised], load)
        except np.linalg.LinAlgError:
            return None
        # The solution is positive exactly when the interference loop's gain is below one.
        if not ((solved > 0) & (solved <= ceiling[raised])).all():
            return None
        received[raised] = solved
    return np.where(raised, received / gain, power_min_w)


def least_powers_adapting(
    coupling_at: Callable[[Floats], Coupling],
    gain: Floats,
    target_sinr: Each,
    power_min_w: Each,
    power_max_w: Each = math.inf,
) -> Floats | None:
    """As `least_powers`, for a receiver that adapts to the powers; `gain` is each link's alone.

    Powers grow until the combiners can serve everyone. From there, alternating combiners and
    powers is Newton's method on a concave map: it falls to the least powers in a few steps.
    """
    power_w = np.maximum(target_sinr / gain, power_min_w)
    for _ in range(_SEARCH_STEPS):
        coupling = coupling_at(power_w)
        if (solved := least_powers(coupling, target_sinr, power_min_w)) is not None:
            break
        needed_w = np.maximum(power_w * target_sinr / coupling.sinr(power_w), power_min_w)
        # Powers that all fall short lie below any solution, which the cap may then rule out.
        if (needed_w >= power_w).all() and (needed_w > power_max_w * CAP_SLACK).any():
            return None
        power_w = _SEARCH_GROWTH * needed_w
    else:
        return None
    for _ in range(_RECEIVER_STEPS):
        power_w = solved
        lower = least_powers(coupling_at(power_w), target_sinr, power_min_w)
        if lower is None or (lower > power_w * (1 - TOLERANCE / 10)).all():
            break
        solved = lower
    return power_w if (power_w <= power_max_w * CAP_SLACK).all() else None


def admit_in_order(order: Ints, can_serve: Callable[[Ints], bool]) -> Ints:
    """Take each of `order` in turn, and keep it if it can be served beside those kept before it.

    Fewer devices are never harder to serve, so bisection finds the first one to refuse.
    """
    kept, refused = 0, len(order) + 1
    while refused - kept > 1:
        middle = (kept + refused) // 2
        kept, refused = (middle, refused) if can_serve(order[:middle]) else (kept, middle)
    served = order[:kept]
    for candidate in order[kept + 1 :]:
        if can_serve(enlarged := np.append(served, candidate)):
            served = enlarged
    return served
