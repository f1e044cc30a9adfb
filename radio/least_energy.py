"""The powers at which rate-based uploads cost least in all, when the circuits draw power too.

Finishing sooner then saves energy, so the least powers are no longer the best. The logarithm of
each link's energy is convex in the logarithms of the powers, and so are the limits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.radio.channel import Channel, Coupling
from windflower.radio.lagrangian import Lagrangian
from windflower.radio.least_power import least_power_alone, least_powers_for
from windflower.radio.link import Link
from windflower.radio.units import TOLERANCE

_STARTS = np.linspace(0, 1, 12)[:, None]  # from the least powers to the lone optimum
_NEWTON_STEPS = 6


def least_energy_for(
    channel: Channel, link: Link, devices: Ints, budget_j: Floats
) -> Floats | None:
    """The cheapest powers that serve these devices together, if any do."""
    network, own = channel.network, link.of(devices)
    if not link.rewards_speed:  # then the least powers cost every link the least
        return least_powers_for(channel, link, devices)
    if not network.interferes:
        alone_w = least_energy_alone(channel.coupling(devices).gain, None, own)
        return alone_w if np.count_nonzero(alone_w) == len(devices) else None
    coupling_at = channel.couplings(devices)
    relief_at = partial(channel.relief, devices) if network.adapts else None
    if network.adapts and len(devices) <= network.antennas:
        # If the receiver can null the others and the circuits draw most, the lone optimum is near.
        alone_w = least_energy_alone(channel.gain[devices], channel.own_error[devices], own)
        near = ((alone_w > 0) & (alone_w <= link.settings.circuit_power_w)).all()
        if near and (coupling_at(alone_w).sinr(alone_w) >= own.target_sinr).all():
            return least_energy(coupling_at, own, budget_j, alone_w, relief_at)
    if (least_w := least_powers_for(channel, link, devices)) is None:
        return None
    return least_energy(coupling_at, own, budget_j, least_w, relief_at)


def least_energy_alone(gain: Floats, error: Floats | None, link: Link) -> Floats:
    """Each link's cheapest power within its limits when nothing interferes; 0 if it has none."""
    power_w = least_w = least_power_alone(gain, error, link)
    if link.rewards_speed:
        power_w = np.fmax(_best_power(gain, error, link), least_w)
    return link.held(power_w) * (least_w > 0)


def _best_power(gain: Floats, error: Floats | None, link: Link) -> Floats:
    """Minimise (p + circuit power) / log(1 + SINR): Lambert's W, or with errors Newton's method."""
    from scipy.special import lambertw

    circuit_w = link.settings.circuit_power_w
    shifted: Any = (gain * circuit_w - 1) / math.e  # the stubs refuse arrays
    sinr: Floats = np.expm1(1 + lambertw(shifted).real)
    if error is None or not np.count_nonzero(error):
        return sinr / gain
    # The best p makes `balance` equal the circuit power; in log-log it is nearly a straight line.
    floor_w = link.target_sinr / gain
    power_w = np.fmax(sinr / gain, floor_w)
    for _ in range(_NEWTON_STEPS):
        noise = 1 + error * power_w
        heard = noise + gain * power_w
        rate = np.log1p(gain * power_w / noise) / gain
        balance = np.maximum(rate * heard * noise - power_w, 1e-15 * power_w)
        slope = power_w * rate * ((gain + error) * noise + error * heard) / balance
        power_w = np.maximum(power_w * (circuit_w / balance) ** (1 / slope), floor_w)
    return power_w


def least_energy(
    coupling_at: Callable[[Floats], Coupling],
    link: Link,
    budget_j: Floats,
    serving_w: Floats,
    relief_at: Callable[[Floats, Floats], Floats] | None = None,
) -> Floats:
    """The cheapest powers that meet the targets, given some that do, such as the least.

    Each link also keeps to its `budget_j`. A budget that the link would break even alone is
    ignored; budgets that cannot all be kept are overspent by as little as possible.
    """
    gain, cross = coupling_at(serving_w)
    error = np.zeros(len(gain)) if cross is None else cross.diagonal()
    alone_w = least_energy_alone(gain, error, link)
    if cross is None:
        return alone_w
    if not alone_w.all():  # rounding has put a link that needs its whole cap past it
        return serving_w
    alone_j = link.transfer(alone_w, gain / (1 / alone_w + error)).transmit_j
    budget_j = np.where(alone_j <= budget_j, budget_j * (1 - TOLERANCE), np.inf)
    tried_w = np.minimum(serving_w * (alone_w / serving_w).max() ** _STARTS, alone_w)
    tried_w = np.maximum(tried_w, link.held(serving_w))
    tried_j = link.transfer(tried_w, gain * tried_w / (1 + tried_w @ cross.T)).transmit_j.sum(1)
    lagrangian = Lagrangian(coupling_at, relief_at, link, budget_j, tried_j.min())
    best_w = lagrangian.minimise(tried_w[tried_j.argmin()])
    return serving_w if best_w is None else best_w
