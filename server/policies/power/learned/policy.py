"""The learned power controls."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.server.policies.base import PowerControl, State, require_cap
from windflower.server.policies.power.draws import bare_setup
from windflower.server.policies.power.learned import store
from windflower.server.policies.power.learned.files import read_weights
from windflower.server.policies.power.learned.layers import NUMPY
from windflower.server.policies.power.learned.networks import (
    NETWORKS,
    PowerRange,
    PrintedNetwork,
    dense,
    within_experience,
)
from windflower.server.policies.power.learned.problem import Problem, differences, same_channel_file
from windflower.server.policies.setup import Setup
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario


class Learned(PowerControl):
    """A graph network. It runs in NumPy and float64, so only training needs torch."""

    method: ClassVar[str]

    weights: str | None = None
    """A file from `windflower train-power`, used as given. Default: weights that fit."""
    shipped: str | None = None
    """Use the weights that ship for this preset, whether or not they fit."""

    def check_fit(self, scenario: Scenario) -> None:
        if scenario.link.access != "spatial":
            raise UserError(
                f"policy.power: '{self.method}' is trained for link.access = 'spatial'; choose "
                "'optimal'"
            )
        if not scenario.link.rate_based:
            raise UserError(
                f"policy.power: '{self.method}' is trained for rate-based uploads, not a fixed "
                "threshold; set link.per_max or link.deadline_s, or choose 'optimal'"
            )
        require_cap(scenario, "power")
        if scenario.network.adapts:
            raise UserError(
                f"policy.power: '{self.method}' reads the interference before it sets powers, and "
                "with the mmse receiver that depends on them; choose 'optimal' or another receiver"
            )
        if isinstance(scenario.link.power_min_w, list) or isinstance(
            scenario.link.power_max_w, list
        ):
            raise UserError(
                f"policy.power: '{self.method}' is trained for one range of powers; give "
                "link.power_min_w and link.power_max_w one value each, or choose 'optimal'"
            )
        if self.shipped is not None:
            store.shipped_for(self.method, self.shipped)

    def prepare(self, scenario: Scenario) -> Self:
        if self.weights is not None:
            read_weights(Path(self.weights), self.method)
            return self
        return type(self)(weights=self._file(bare_setup(scenario)).as_posix())

    def start(self, setup: Setup) -> State:
        path = self._file(setup)
        trained = read_weights(path, self.method)
        wanted = self.problem(setup).record()
        if unfit := differences(trained.trained_for, wanted):
            setup.note(f"{path.name} was trained for other settings: {'; '.join(unfit)}.")
        if same_channel_file(trained.trained_for, wanted):
            setup.note(
                f"'{self.method}' was trained on the channels that it meets here, so these results "
                "are not held out. For a fair test, run `windflower train-power` on another "
                "network.channel_file, and name its weights in policy.power.weights."
            )
        return {name: values.astype(np.float64) for name, values in trained.weights.items()}

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Floats:
        network, link = NETWORKS[self.method], view.link
        if not isinstance(link.target_sinr, float):
            raise UserError(f"policy.power: '{self.method}' needs uploads of one size")
        limits = PowerRange(link.target_sinr, float(link.power_min_w), float(link.power_max_w))
        samples = np.maximum(view.fleet.samples[devices], 1.0)
        gain, cross = dense(view.channel.coupling(devices))
        if not isinstance(network, PrintedNetwork):
            cross = within_experience(gain, cross, link.target_sinr)
        graph = network.graph(gain, cross, samples, limits)
        power_w: Floats = network.powers(NUMPY, state, graph, limits)
        return power_w

    def problem(self, setup: Setup) -> Problem:
        return Problem.of(self.method, setup.scenario, setup.link)

    def _file(self, setup: Setup) -> Path:
        if self.weights is not None:
            return Path(self.weights)
        if self.shipped is not None:
            return store.shipped_for(self.method, self.shipped)
        return store.fitting_weights(self.problem(setup))

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if self.weights is not None and self.shipped is not None:
            raise ValueError("weights and shipped both name the weights; keep one")
        return self


class Pagnn(Learned):
    """Yuan et al.'s network: the highest mean efficiency, with the limits kept on average."""

    method: ClassVar[str] = "pagnn"


class PagnnStrict(Learned):
    """PAGNN, trained to keep the limits on each link in each round."""

    method: ClassVar[str] = "pagnn-strict"


class PagnnPrinted(Learned):
    """PAGNN's layers, input and edges as the paper gives them, with the training of `pagnn`."""

    method: ClassVar[str] = "pagnn-printed"


class Pdgnet(Learned):
    """The graph network that Yuan et al. compare with: the fewest data-weighted packet errors."""

    method: ClassVar[str] = "pdgnet"
