"""Blocks that are widened until they fill the band."""

import numpy as np

from windflower.core.arrays import Ints
from windflower.radio.access.base import Resources
from windflower.radio.access.orthogonal import Ofdma
from windflower.server.policies.allocation import planning
from windflower.server.policies.base import Allocation, State
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario
from windflower.server.solvers.matching import heaviest_matching


class WholeBand(Allocation):
    """On `ofdma`, each device's best free block, widened so that all upload about equally fast."""

    def check_fit(self, scenario: Scenario) -> None:
        planning.require_access(scenario, "allocation", "ofdma")
        planning.require_cap(scenario, "allocation")

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Resources:
        access, power_w = view.access, planning.uplinks(view).power_max_w[devices, None]
        assert isinstance(access, Ofdma)
        rate = np.log1p(power_w * access.block_gain(view.channel)[devices])
        block = heaviest_matching(rate, len(devices))
        served = np.flatnonzero(block >= 0)
        width = np.zeros(len(devices))
        width[served] = 1 / rate[served, block[served]]
        return Resources(access.network.bandwidth_hz * width / (width.sum() or 1), block)
