"""Blocks for the devices that bring the most data through them: Chen et al., 2021."""

import math

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.radio.access.base import Resources
from windflower.radio.access.orthogonal import Ofdma
from windflower.radio.units import Seconds, from_db
from windflower.server.policies.allocation import planning
from windflower.server.policies.base import Allocation, Policy, State, require_cap
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario
from windflower.server.solvers.matching import greatest_powers, heaviest_matching


class Matcher(Policy):
    """What the allocation and the scheduler of this name share."""

    deadline_s: Seconds | None = None
    """For a device's download, training and upload together. Default: only the link's limits."""
    by_samples: bool = True
    """False counts every device alike, and so minimises the sum of the error rates."""

    def worth(self, view: RoundView) -> Floats:
        return np.where(self.by_samples, view.fleet.samples, 1.0)


class Matching(Matcher, Allocation):
    """On `ofdma`, the blocks and powers that deliver the most samples within the limits (Chen)."""

    def check_fit(self, scenario: Scenario) -> None:
        planning.require_access(scenario, "allocation", "ofdma")
        if scenario.link.rate_based:
            require_cap(scenario, "allocation")

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Resources:
        block, power_w = match(view, devices, self.worth(view), len(devices), self.deadline_s)
        return Resources(block=block, power_w=power_w)


def match(
    view: RoundView, devices: Ints, worth: Floats | Ints, most: int, deadline_s: float | None = None
) -> tuple[Ints, Floats]:
    """Blocks (or -1) and powers for `most` of `devices`, with the most `worth` expected to arrive.

    The download depends on who takes part. So the first matching counts each device's own, and a
    second one, among those matched, counts the download that they share.
    """

    def among(some: Ints, download: tuple[Floats, Floats]) -> tuple[Ints, Floats]:
        power_w, arrives = _pairs(view, some, *download, deadline_s or math.inf)
        block = heaviest_matching(worth[some, None] * arrives, most)
        return block, power_w[np.arange(len(some)), block] * (block >= 0)

    own = view.alone().download(devices)
    block, power_w = among(devices, own)
    kept = np.flatnonzero(block >= 0)
    if ((shared := view.download(devices[kept]))[0] > own[0][kept]).any():
        block[kept], power_w[kept] = among(devices[kept], shared)
    return block, power_w


def _pairs(
    view: RoundView, devices: Ints, receive_s: Floats, receive_j: Floats, deadline_s: float
) -> tuple[Floats, Floats]:
    """`[devices, blocks]`: the power, and the chance of arriving, which is 0 outside the limits."""
    access, channel, fleet = view.access, view.channel, view.fleet
    assert isinstance(access, Ofdma)
    links, margin = (
        planning.uplinks(view).of(devices[:, None]),
        from_db(view.link.settings.margin_db),
    )
    gain, error = access.block_gain(channel)[devices], np.zeros((1, 1))
    if channel.error is not None:
        error = np.outer(channel.at_own_station(channel.error)[devices], access.quieter)
    left_s = deadline_s - receive_s - fleet.computing.compute_s[devices]
    allowed_j = np.minimum(view.battery_j, fleet.round_limit_j) - fleet.computing.compute_j
    links = links._replace(
        gain=gain / margin, error=error, longest_s=np.minimum(links.longest_s, left_s[:, None])
    )
    power_w = greatest_powers(links, (allowed_j[devices] - receive_j)[:, None])
    trial_w = np.where(power_w > 0, power_w, 1)
    per = view.link.error_rate(gain * trial_w / (1 + error * trial_w))
    return power_w, (1 - per) * (power_w > 0)
