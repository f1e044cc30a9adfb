"""Baselines that take no account of interference."""

from typing import ClassVar

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.radio.access.base import Resources
from windflower.radio.link import Each
from windflower.radio.units import Decibels, from_db
from windflower.server.policies.base import PowerControl, State, require_cap
from windflower.server.policies.power.air import full_inversion
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario

INTERFERENCE_HEADROOM_DB = 3.5


class Maximum(PowerControl):
    """Everyone at the power cap: Orth in Yuan et al."""

    separable: ClassVar[bool] = True

    def check_fit(self, scenario: Scenario) -> None:
        require_cap(scenario, "power")

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Floats:
        return np.full(len(devices), view.link.of(devices).power_max_w)


class Random(PowerControl):
    """Uniform up to the power cap, drawn anew for each round and device: Rand in Yuan et al."""

    separable: ClassVar[bool] = True

    def check_fit(self, scenario: Scenario) -> None:
        require_cap(scenario, "power")

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Floats:
        share = 1 - view.stream("power").random(view.fleet.size)  # never 0, which means silence
        return (view.link.power_max_w * share)[devices]


class Inversion(PowerControl):
    """The power that gives each device the same received SNR, within the floor and the cap."""

    separable: ClassVar[bool] = True

    received_snr_db: Decibels | None = None
    """The SNR to aim for. Default: the link's target, plus 3.5 dB if devices interfere."""

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Floats | Resources:
        if view.access.analog:
            enough = 0 if self.received_snr_db is None else from_db(-self.received_snr_db)
            return full_inversion(view, devices, enough=enough)
        channel, link = view.channel, view.link.of(devices)
        if self.received_snr_db is not None:
            snr: Each = from_db(self.received_snr_db)
        else:
            interferes = channel.network.interferes and not channel.apart
            snr = link.target_sinr * from_db(INTERFERENCE_HEADROOM_DB * interferes)
        return np.clip(snr / channel.gain_among(devices), link.power_min_w, link.power_max_w)
