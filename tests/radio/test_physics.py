"""The radio against closed forms, and against receivers written out by hand."""

import multiprocessing
import sys

import numpy as np
import pytest
from scipy import linalg, stats

from windflower.core.errors import UserError
from windflower.radio import fading, receivers
from windflower.radio.energy import EnergySettings
from windflower.radio.harvest import CompoundPoisson
from windflower.radio.network import NetworkSettings
from windflower.radio.placement import lay_out
from windflower.radio.world import World
from windflower.server.loading import load_scenario

PAPER = load_scenario("hamdi-radio").network.model_dump()


def cell(**keys):
    return NetworkSettings(**PAPER | keys)


def world(rounds=1, seed=0, **network):
    return World(cell(**network), rounds=rounds, seed=seed)


def channels(of):
    """The truth and the estimate, each `[rounds, stations, devices, device antennas, antennas]`."""
    return [np.concatenate(part) for part in zip(*of.channel_blocks(), strict=True)]


def conditions(of, station=None):
    return of.conditions(
        np.zeros(of.network.devices, int) if station is None else np.array(station)
    )


def snr_per_watt(of):
    return of.layout.gain / of.network.noise_w


def test_noise_and_path_loss_have_their_textbook_values():
    network = cell(devices=2, positions_m=[[100, 0], [0, -35]], noise_figure_db=3)
    assert 10 * np.log10(network.noise_w * 1e3) == pytest.approx(-174 + 70 + 3)
    assert 10 * np.log10(lay_out(network, 0).gain[0, 0]) == pytest.approx(-38.5 - 37 * 2)
    bounded = network.model_copy(update={"path_loss": "bounded", "reference_distance_m": 35.0})
    assert lay_out(bounded, 0).gain[0, 1] == pytest.approx(10**-3.85 / 2)


def test_devices_are_uniform_over_the_disc_and_clear_of_the_station():
    layout = lay_out(cell(devices=5000, receiver="mrc", min_distance_m=100), 0)
    radius = np.hypot(*layout.devices_m.T)
    assert radius.min() >= 100 and radius.max() <= 500
    assert stats.kstest((radius**2 - 100**2) / (500**2 - 100**2), "uniform").pvalue > 0.01
    assert stats.kstest(layout.bearing_rad[0], "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01


def test_four_stations_stand_at_the_quarter_points():
    stations = lay_out(cell(base_stations=4), 0).stations_m
    assert sorted(stations.tolist()) == [[-250, -250], [-250, 250], [250, -250], [250, 250]]


@pytest.mark.parametrize(
    "keys", [{"min_distance_m": 600}, {"devices": 1, "positions_m": [[0, 0]]}], ids=str
)
def test_impossible_geometry_is_refused(keys):
    with pytest.raises(UserError, match=r"network\.(min_distance_m|positions_m)"):
        lay_out(cell(**keys), 0)


def test_shadowing_is_log_normal():
    plain = cell(devices=4000, receiver="mrc")
    shadowed = plain.model_copy(update={"shadowing_db": 8.0})
    shadow_db = 10 * np.log10(lay_out(shadowed, 1).gain / lay_out(plain, 1).gain)[0]
    assert stats.kstest(shadow_db, "norm", (0, 8)).pvalue > 0.01


def test_the_mean_of_the_zero_forcing_noise_gain_is_the_inverse_wishart_mean():
    of = world(rounds=4000, devices=10, antennas=24)
    a_kk = np.mean([1 / each.channel.gain for each in conditions(of)], axis=0)
    assert a_kk == pytest.approx(1 / (snr_per_watt(of)[0] * (24 - 10)), rel=0.02)


def test_an_explicit_zero_forcing_receiver_leaves_no_interference_at_any_station():
    station = [0, 1, 2, 3, 0, 1]
    now = next(conditions(world(devices=6, antennas=8, base_stations=4), station))
    power_w = np.linspace(0.1, 1, 6)
    sinr = now.channel.coupling(np.arange(6)).sinr(power_w)
    for device, own in enumerate(station):
        matrix = now.channel.estimate[own, :, 0].T
        decoder = linalg.pinv(matrix)[device]
        heard = np.abs(decoder @ matrix) ** 2 * power_w
        assert np.delete(heard, device).sum() < 1e-18 * heard[device]
        assert sinr[device] == pytest.approx(heard[device] / linalg.norm(decoder) ** 2, rel=1e-9)


def test_nulling_only_those_on_air_lets_devices_outnumber_antennas():
    now = next(conditions(world(devices=20, antennas=6, receiver="zf-scheduled")))
    on_air = np.array([2, 7, 11, 19])
    decoders = linalg.pinv(now.channel.estimate[0, on_air, 0].T)
    expected = 1 / linalg.norm(decoders, axis=1) ** 2
    assert now.channel.coupling(on_air).gain == pytest.approx(expected, rel=1e-9)


def test_devices_on_one_channel_cannot_be_served_and_spoil_nobody_else():
    rows = np.random.default_rng(0).normal(size=(3, 1, 8)) + 0j
    gain = receivers.zero_forcing_gain(rows[[0, 0, 1, 2]])
    assert (gain[:2] < 1e-11).all()
    assert gain[2:] == pytest.approx(receivers.zero_forcing_gain(rows)[1:], rel=1e-6)


@pytest.mark.parametrize("factor", [1, 4])
def test_the_matched_filter_follows_the_papers_formula(factor):
    now = next(conditions(world(devices=7, antennas=4, receiver="mrc", interference_factor=factor)))
    on_air, power_w = np.array([0, 2, 3, 6]), np.array([0.1, 0.2, 0.3, 0.4])
    h = now.channel.estimate[0, on_air, 0]
    expected = []
    for n in range(4):
        own = linalg.norm(h[n]) ** 2
        others = sum(abs(np.vdot(h[n], h[m])) ** 2 / own * power_w[m] for m in range(4) if m != n)
        expected.append(own * power_w[n] / (1 + factor * others))
    assert now.channel.coupling(on_air).sinr(power_w) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("devices", [3, 9])
def test_mmse_reaches_the_highest_sinr_of_any_linear_receiver(devices):
    now = next(conditions(world(devices=devices, antennas=5, receiver="mmse")))
    h, power_w = now.channel.estimate[0, :, 0], np.linspace(0.01, 0.2, devices)
    expected = []
    for n in range(devices):
        others = sum(power_w[m] * np.outer(h[m], h[m].conj()) for m in range(devices) if m != n)
        expected.append(power_w[n] * (h[n].conj() @ linalg.solve(np.eye(5) + others, h[n])).real)
    sinr = now.channel.coupling(np.arange(devices), power_w).sinr(power_w)
    assert sinr == pytest.approx(expected, rel=1e-7)


def test_block_diagonalisation_takes_the_strongest_mode_left_and_leaks_nothing():
    now = next(conditions(world(devices=3, device_antennas=2, antennas=8)))
    h = now.channel.estimate[0]
    beams = receivers.zero_forcing(h)
    for device in range(3):
        others = np.delete(h, device, axis=0).reshape(-1, 8)
        free = linalg.null_space(others / linalg.norm(others, axis=1, keepdims=True))
        strongest = linalg.svdvals(h[device] @ free)[0] ** 2
        assert now.channel.gain[device] == pytest.approx(strongest, rel=1e-8)
        wanted = abs(beams.precoders[device] @ h[device] @ beams.combiners[device]) ** 2
        assert wanted == pytest.approx(strongest, rel=1e-8)
        assert (abs(others @ beams.combiners[device]) ** 2).max() < 1e-16 * wanted


def test_the_estimation_error_has_its_mmse_variance_and_is_orthogonal_to_the_estimate():
    of = world(rounds=500, devices=4, antennas=32, pilot_power_w=0.5, pilot_symbols=8)
    truth, estimate = (each[:, 0, :, 0] for each in channels(of))
    error, prior = truth - estimate, snr_per_watt(of)[0]
    expected = prior / (1 + 0.5 * 8 * prior)
    assert (abs(error) ** 2).mean(axis=(0, 2)) == pytest.approx(expected, rel=0.03)
    assert next(conditions(of)).channel.error[0] == pytest.approx(expected)
    overlap = abs((error * estimate.conj()).mean(axis=(0, 2)))
    assert (overlap < 0.03 * np.sqrt(expected * (prior - expected))).all()


def test_zero_forcing_on_estimates_gives_the_known_rate():
    """The closed form is (N - K) p (gain - error) / (1 + sum of p * error): a harmonic mean."""
    of = world(rounds=2500, devices=4, antennas=40, pilot_power_w=2.0)
    prior, power_w, everyone = snr_per_watt(of)[0], np.full(4, 20.0), np.arange(4)
    error = prior / (1 + 2.0 * 4 * prior)
    closed_form = (40 - 4) * power_w * (prior - error) / (1 + power_w @ error)
    sinr = [now.channel.coupling(everyone).sinr(power_w) for now in conditions(of)]
    assert stats.hmean(sinr) == pytest.approx(closed_form, rel=0.02)


def test_the_sinr_under_estimation_is_the_mean_over_every_truth_that_the_estimate_allows():
    """A receiver built from the estimate takes all that comes through the error as noise."""
    channel = next(conditions(world(devices=4, antennas=8, pilot_power_w=0.1))).channel
    estimate, power_w = channel.estimate[0, :, 0], np.array([1.0, 2.0, 3.0, 4.0])
    decoders, rng = linalg.pinv(estimate.T), np.random.default_rng(0)
    errors = rng.normal(size=(40_000, 4, 8, 2)) @ [1, 1j] * np.sqrt(channel.error[0, :, None] / 2)
    heard = decoders @ (estimate + errors).mT
    noise = (abs(heard - np.eye(4)) ** 2).mean(axis=0) @ power_w + linalg.norm(
        decoders, axis=1
    ) ** 2
    assert channel.coupling(np.arange(4)).sinr(power_w) == pytest.approx(power_w / noise, rel=0.02)


def test_the_default_cell_has_the_urban_macro_loss_of_tr_38_901():
    """Table 7.4.1-1, no line of sight, with the device 1.5 m high."""
    distance_m = np.array([35.0, 100.0, 289.0])
    network = NetworkSettings(devices=3, positions_m=[[d, 0] for d in distance_m], shadowing_db=0)
    expected_db = 13.54 + 39.08 * np.log10(distance_m) + 20 * np.log10(3.5)
    assert -10 * np.log10(lay_out(network, 0).gain[0]) == pytest.approx(expected_db, abs=0.01)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_drawing_ahead_changes_no_value_also_in_a_forked_child():
    shapes = [(3,), (2**20,), (2**20,), (4, 2**15), (5,)]
    wanted = np.random.default_rng(0).standard_normal(2**21 + 2**17 + 8)
    draws = fading.drawn_ahead(np.random.default_rng(0), shapes)
    first = [next(draws), next(draws)]  # the third is being drawn

    def check():
        assert np.array_equal(np.concatenate([each.ravel() for each in (*first, *draws)]), wanted)

    if sys.platform == "linux":
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0
    check()


def test_correlated_fading_decays_geometrically_across_blocks_too():
    of = world(rounds=1200, devices=64, antennas=256, fading_correlation=0.8)
    assert len(next(of.channel_blocks()).truth) < 5
    unit = channels(of)[0][:, 0, :4, 0] / np.sqrt(snr_per_watt(of)[0, :4, None])
    for lag in range(5):
        measured = (unit[lag:] * unit[: len(unit) - lag].conj()).mean()
        assert measured == pytest.approx(0.8**lag, abs=0.01)


def test_rician_amplitudes_follow_the_rice_distribution():
    of = world(rounds=300, devices=2, antennas=16, rician_factor=3)
    unit = channels(of)[0][:, 0, :, 0] / np.sqrt(snr_per_watt(of)[0, :, None])
    rice = stats.rice(np.sqrt(2 * 3), scale=np.sqrt(1 / (2 * (3 + 1))))
    assert stats.kstest(abs(unit).ravel(), rice.cdf).pvalue > 0.01


def test_harvest_has_the_moments_of_a_compound_poisson_process():
    energy = EnergySettings(arrival_rate_hz=[0.5, 3.0, 0.0], arrival_mean_j=[2.0, 0.5, 1.0])
    source = CompoundPoisson(energy, 3, step_s=2.0, span=2**16, seed=0)
    harvest = np.array([source.over(2.0 * step, 2.0) for step in range(60_000)])
    arrivals, size = np.array([1.0, 6.0, 0.0]), np.array([2.0, 0.5, 1.0])
    assert harvest.mean(axis=0) == pytest.approx(arrivals * size, rel=0.02)
    assert harvest.var(axis=0) == pytest.approx(2 * arrivals * size**2, rel=0.04)
    assert (harvest == 0).mean(axis=0) == pytest.approx(np.exp(-arrivals), abs=0.006)


@pytest.mark.parametrize("span", [4, 2**16])
def test_harvest_is_the_same_however_time_is_cut_and_keeps_its_mean_in_long_slots(span):
    source = CompoundPoisson(EnergySettings(arrival_rate_hz=5), 50, 1.0, span, seed=0)
    edges_s = np.sort(np.random.default_rng(0).uniform(0, 3000, 200))
    pieces_j = sum(map(source.over, edges_s[:-1], np.diff(edges_s)))
    assert pieces_j == pytest.approx(source.over(edges_s[0], np.ptp(edges_s)))
    assert pieces_j.mean() == pytest.approx(5 * np.ptp(edges_s), rel=0.01)


def test_error_draws_do_not_depend_on_the_antennas_or_the_length_of_the_run():
    long = [now.error_draws for now in conditions(world(rounds=150, antennas=128))]
    short = [now.error_draws for now in conditions(world(rounds=90, antennas=16))]
    np.testing.assert_array_equal(long[:90], short)
