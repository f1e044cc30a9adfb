"""The channels and error draws of every round. No policy can change them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from windflower.core.arrays import Bools, Complexes, Floats, Ints, read_only
from windflower.core.memory import keep_freed_memory
from windflower.core.streams import stream
from windflower.radio import fading, receivers
from windflower.radio.channel import Channel, Memo
from windflower.radio.mobility.handover import Handover
from windflower.radio.mobility.movement import Movement, Scene
from windflower.radio.mobility.settings import MobilitySettings
from windflower.radio.network import NetworkSettings
from windflower.radio.path_loss import LIGHT_MPS
from windflower.radio.placement import Layout
from windflower.radio.settings import RadioSettings

_BLOCK_ENTRIES = 2**16  # about 1 MB of channels, which stays in a core's cache


class ChannelBlock(NamedTuple):
    """Consecutive rounds: `[rounds, stations, devices, device_antennas, antennas]`."""

    truth: Complexes
    estimate: Complexes


class Conditions(NamedTuple):
    """One round."""

    channel: Channel
    error_draws: Floats
    """Uniform on [0, 1) for each device: its upload is lost when this falls below its PER."""
    positions_m: Floats
    present: Bools | None = None
    """Who is within coverage and available; None if all are."""


class _Means(NamedTuple):
    """What a layout fixes of the channels. Powers are `[stations, devices]`, over the noise's."""

    gain: Floats
    scatter: Floats
    error: Floats | None
    direct: Complexes | None


class World:
    """Every stream is read in round order, so the first rounds never depend on how many follow."""

    def __init__(
        self,
        network: NetworkSettings,
        *,
        rounds: int,
        seed: int,
        step_s: float = 1,
        mobility: MobilitySettings | None = None,
    ) -> None:
        keep_freed_memory()
        if network.channel_file is not None:  # its channels have their own fading
            unused = {"rician_factor": 0.0, "fading_correlation": 0.0, "fading": "rayleigh"}
            network = network.model_copy(update=unused)
        self.network, self.rounds, self.seed, self._step_s = network, rounds, seed, step_s
        self._mobility = mobility = mobility or MobilitySettings()
        self.movement = Movement(network, mobility, seed)
        self.layout, self.moves = self.movement.layout, mobility.moves
        self._fades = network.fading != "none"
        self._correlated = self._fades and (self.moves or bool(network.fading_correlation))
        self.timed = self._correlated or self.movement.timed
        """Whether a round depends on how long the earlier ones took."""
        stations = network.base_stations
        self._shape = stations, network.devices, network.device_antennas, network.antennas
        self._block_rounds = 1 if self.timed else max(1, _BLOCK_ENTRIES // math.prod(self._shape))
        self._given_channels = self._read_channels()
        if self._given_channels is not None:
            first = self._given_channels[0].astype(np.complex128)
            self.layout = replace(self.layout, gain=read_only((np.abs(first) ** 2).mean(axis=-1)))
        self._pilot_noise = None
        if network.pilot_power_w is not None:
            symbols = network.pilot_symbols or network.devices * network.device_antennas
            self._pilot_noise = 1 / (network.pilot_power_w * symbols)

    @classmethod
    def of(cls, settings: RadioSettings) -> Self:
        rounds, seed, step_s = settings.rounds, settings.seed, settings.step_s
        world = cls(
            settings.network, rounds=rounds, seed=seed, step_s=step_s, mobility=settings.mobility
        )
        world.movement.require((settings.most_rounds - 1) * (settings.period_s or 0))
        return world

    def conditions(
        self, station: Ints, durations_s: Iterable[float] = itertools.repeat(1.0)
    ) -> Iterator[Conditions]:
        """Round by round, for devices that these stations serve at first.

        A round's length is read from `durations_s` only when the next round is.
        """
        network, mobility, everyone = self.network, self._mobility, np.arange(self.network.devices)
        keys = ((self.seed, number) for number in itertools.count(1))
        handover = None
        if mobility.hands_over(network.base_stations):
            handover = Handover(station, self.layout.gain, mobility)
        blocks = zip(self._blocks(durations_s), self.error_draw_blocks(), strict=True)
        for (scene, means, block), draws in blocks:
            if handover and scene.moved_m is not None:
                station = handover.after(scene.after_s, scene.layout.gain)
            nulled: Iterable[Floats | None] = itertools.repeat(None)
            if network.nulls_fleet:
                at_each = receivers.zero_forcing_gain(block.estimate)
                nulled = read_only(at_each[:, station, everyone])
            error, mean, places = means.error, means.gain, (scene.layout.devices_m, scene.present)
            for estimate, gain, own, key in zip(block.estimate, nulled, draws, keys, strict=False):
                heard = Channel(network, station, estimate, error, gain, mean, key, memo=Memo())
                yield Conditions(heard, own, *places)

    def channel_blocks(
        self, durations_s: Iterable[float] = itertools.repeat(1.0)
    ) -> Iterator[ChannelBlock]:
        """Amplitudes over the noise's."""
        return (block for _, _, block in self._blocks(durations_s))

    def error_draw_blocks(self) -> Iterator[Floats]:
        """The draws that decide packet errors: `[rounds, devices]`."""
        rng = stream(self.seed, "packet errors")
        for start, stop in self._spans():
            yield rng.random((stop - start, self.network.devices))

    def _blocks(self, durations_s: Iterable[float]) -> Iterator[tuple[Scene, _Means, ChannelBlock]]:
        *sizes, antennas = self._shape
        shapes = ((stop - start, *sizes, 2 * antennas) for start, stop in self._spans())
        draws = fading.drawn_ahead(stream(self.seed, "fading"), shapes)
        pilot_rng = stream(self.seed, "pilots")
        scenes = self.movement.scenes(durations_s if self.timed else itertools.repeat(0.0))
        means, previous = self._means(self.layout), None
        for (start, stop), scene in zip(self._spans(), scenes, strict=False):
            growth: Floats | float = 1.0
            if scene.moved_m is not None:
                before, means = means, self._means(scene.layout)
                growth = (means.gain / before.gain)[..., None, None]
            power = means.scatter[..., None, None]
            truth = estimate = self._scatter(draws, start, stop, power)
            if self._correlated:
                if previous is not None:
                    fading.correlate(truth, previous, self._correlation(scene), growth)
                previous = truth
            if self._pilot_noise is not None:
                estimate = fading.mmse_estimate(pilot_rng, truth, power, self._pilot_noise)
            if means.direct is not None:
                truth, estimate = truth + means.direct, estimate + means.direct
            yield scene, means, ChannelBlock(read_only(truth), read_only(estimate))

    def _means(self, layout: Layout) -> _Means:
        network, error, direct = self.network, None, None
        gain = read_only(layout.gain / network.noise_w)
        scatter = self._fades * gain / (1 + network.rician_factor)
        if self._pilot_noise is not None:
            error = read_only(fading.estimation_error(scatter, self._pilot_noise))
        if network.rician_factor or not self._fades:
            power = scatter * network.rician_factor if self._fades else gain
            direct = np.sqrt(power[..., None, None]) * fading.line_of_sight(
                layout.bearing_rad, network.device_antennas, network.antennas
            )
        return _Means(gain, scatter, error, direct)

    def _scatter(self, draws: Iterator[Floats], start: int, stop: int, power: Floats) -> Complexes:
        if self._given_channels is not None:
            given = self._given_channels[start:stop, :, :, None].astype(np.complex128)
            return given / math.sqrt(self.network.noise_w)
        if not self._fades:
            return np.zeros((stop - start, *self._shape), complex)
        parts = next(draws)
        parts *= np.sqrt(power / 2)
        return parts.view(np.complex128)

    def _correlation(self, scene: Scene) -> Floats | float:
        """With the last round's fading: Jakes's for a device that moved, else the scenario's."""
        network = self.network
        still = fading.correlation_after(scene.after_s / self._step_s, network.fading_correlation)
        if scene.moved_m is None:
            return still
        moving = fading.jakes(scene.moved_m, LIGHT_MPS / network.carrier_hz)
        return np.where((scene.moved_m > 0) | (scene.after_s == 0), moving, still)[:, None, None]

    def _spans(self) -> Iterator[tuple[int, int]]:
        for start in range(0, self.rounds, self._block_rounds):
            yield start, min(start + self._block_rounds, self.rounds)

    def _read_channels(self) -> Complexes | None:
        network = self.network
        if network.channel_file is None:
            return None
        from windflower.radio.traces.channels import read_channels

        return read_channels(
            Path(network.channel_file),
            network.trace,
            rounds=self.rounds,
            stations=network.base_stations,
            devices=network.devices,
            antennas=network.antennas,
            seed=self.seed,
        )
