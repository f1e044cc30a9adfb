"""The exact power solvers, against HiGHS, SLSQP and plain iteration."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from windflower.radio.access.digital_link import make_link
from windflower.radio.channel import Channel, Coupling
from windflower.radio.fading import complex_normal
from windflower.radio.least_energy import least_energy, least_energy_alone, least_energy_for
from windflower.radio.least_power import (
    admit_in_order,
    least_powers,
    least_powers_adapting,
)
from windflower.radio.link import LinkSettings
from windflower.radio.network import NetworkSettings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeds = st.integers(0, 2**32)


def coupling_of(rng, devices, load, own_error=False):
    gain = 10 ** rng.uniform(1, 5, devices)
    cross = rng.exponential(load / devices, (devices, devices)) * gain
    if not own_error:
        np.fill_diagonal(cross, 0)
    return Coupling(gain, cross)


def rate_link(circuit_w, floor_w=1e-5, cap_w=0.5):
    settings = LinkSettings(
        late="finish", circuit_power_w=circuit_w, power_min_w=floor_w, power_max_w=cap_w
    )
    return make_link(settings, 10e6, 8e6, 1)


def energy_j(coupling, link, power_w):
    rate = 10e6 * np.log2(1 + coupling.sinr(power_w))
    return (power_w + link.settings.circuit_power_w) * link.bits / rate


def by_slsqp(coupling, link, start_w, budget_j=None):
    """The same problem with numerical gradients, in log power."""
    unit_j = energy_j(coupling, link, start_w).sum()
    limits = [lambda x: np.log(coupling.sinr(np.exp(x)) / link.target_sinr)]
    if budget_j is not None:
        limits.append(lambda x: np.log(budget_j / energy_j(coupling, link, np.exp(x))))
    bounds = math.log(link.power_min_w or 1e-12), math.log(min(link.power_max_w, 1e3))
    found = optimize.minimize(
        lambda x: np.log(energy_j(coupling, link, np.exp(x)).sum() / unit_j),
        np.log(start_w),
        method="SLSQP",
        bounds=[bounds] * len(start_w),
        constraints=[{"type": "ineq", "fun": limit} for limit in limits],
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert min(limit(found.x).min() for limit in limits) > -1e-7
    return np.exp(found.x)


@pytest.mark.parametrize("cap_w", [0.02, math.inf])
@pytest.mark.parametrize("floor_w", [0, 1e-4])
def test_least_powers_equal_a_linear_programme(floor_w, cap_w):
    verdicts = []
    for seed in range(50):
        rng = np.random.default_rng(seed)
        devices, target = rng.integers(1, 25), rng.uniform(0.1, 0.5)
        gain, cross = coupling_of(rng, devices, rng.uniform(0, 5), own_error=seed % 2)
        # In milliwatts, as HiGHS's tolerances are absolute.
        rows = (target * cross - np.diag(gain)) / 1e3
        bounds = 1e3 * floor_w, 1e3 * cap_w
        expected = optimize.linprog(
            np.ones(devices), rows, np.full(devices, -target), bounds=bounds
        )
        power_w = least_powers(Coupling(gain, cross), target, floor_w, cap_w)
        assert (power_w is not None) == expected.success
        if expected.success:
            np.testing.assert_allclose(power_w, expected.x / 1e3, rtol=1e-6)
        verdicts.append(expected.success)
    assert 5 < sum(verdicts) < 45


def test_a_loop_gain_of_exactly_one_cannot_be_served():
    assert least_powers(Coupling(np.ones(2), 1 - np.eye(2)), 1.0, 0) is None


def test_a_link_exactly_on_the_cap_is_served():
    coupling = coupling_of(np.random.default_rng(0), 6, 1)
    cap_w = least_powers(coupling, 0.3, 0).max()
    assert least_powers(coupling, 0.3, 0, np.nextafter(cap_w, 0)) is not None
    assert least_powers(coupling, 0.3, 0, cap_w * (1 - 1e-6)) is None


def mmse_channel(rng, devices, antennas):
    rows = complex_normal(rng, (devices, antennas), 10 ** rng.uniform(1, 4, (devices, 1)))
    network = NetworkSettings(devices=devices, antennas=antennas, receiver="mmse")
    return Channel(network, np.zeros(devices, dtype=np.int64), rows[None, :, None], None, None)


@given(seeds, st.integers(2, 8), st.sampled_from([0.5, 1.5, 30.0]))
def test_mmse_powers_equal_plain_iteration_on_the_textbook_sinr(seed, devices, target):
    channel = mmse_channel(np.random.default_rng(seed), devices, 4)
    rows, floor_w, cap_w = channel.estimate[0, :, 0], 1e-4, 1.0
    expected_w = np.full(devices, floor_w)
    while expected_w.max() <= cap_w:
        each = expected_w[:, None, None] * rows[:, :, None] * rows[:, None].conj()
        others = np.eye(4) + each.sum(axis=0) - each
        per_watt = np.vecdot(rows, np.linalg.solve(others, rows[..., None])[..., 0]).real
        previous_w, expected_w = expected_w, np.maximum(target / per_watt, floor_w)
        if np.allclose(previous_w, expected_w, rtol=1e-10, atol=0):
            break
    power_w = least_powers_adapting(
        lambda p: channel.coupling(np.arange(devices), p), channel.gain, target, floor_w, cap_w
    )
    if expected_w.max() > cap_w:
        assert power_w is None
    else:
        np.testing.assert_allclose(power_w, expected_w, rtol=1e-6)


@given(st.lists(st.integers(1, 9), max_size=12), st.integers(0, 40))
def test_admission_equals_taking_one_at_a_time(sizes, room):
    sizes, expected = np.array(sizes, dtype=np.int64), []
    for device, size in enumerate(sizes):
        expected += [device] * int(sizes[expected].sum() + size <= room)
    served = admit_in_order(np.arange(len(sizes)), lambda some: sizes[some].sum() <= room)
    assert served.tolist() == expected


@given(
    seeds,
    st.integers(1, 8),
    st.sampled_from([1e-4, 1e-2, 1.0]),
    st.sampled_from([(1e-5, 0.5), (0, None), (1e-3, 0.2)]),
)
def test_least_energy_equals_slsqp(seed, devices, circuit_w, power_range):
    coupling = coupling_of(np.random.default_rng(seed), devices, 0.5, own_error=seed % 2)
    link = rate_link(circuit_w, *power_range)
    least_w = least_powers(coupling, link.target_sinr, link.power_min_w, link.power_max_w)
    if least_w is None:
        return
    power_w = least_energy(lambda _: coupling, link, np.full(devices, np.inf), least_w)
    assert link.within_limits(coupling.sinr(power_w)).all()
    assert link.power_min_w <= power_w.min() and power_w.max() <= link.power_max_w
    expected_j = energy_j(coupling, link, by_slsqp(coupling, link, least_w)).sum()
    assert energy_j(coupling, link, power_w).sum() == pytest.approx(expected_j, rel=1e-6)


@given(seeds, st.integers(2, 8))
def test_budgets_that_can_be_kept_are_kept_at_the_least_cost(seed, devices):
    rng, link = np.random.default_rng(seed), rate_link(0.05)
    coupling = coupling_of(rng, devices, 0.3)
    least_w = least_powers(coupling, link.target_sinr, link.power_min_w, link.power_max_w)
    witness_w = least_powers(coupling, link.target_sinr * 2.5, 1e-5)
    if witness_w is None or witness_w.max() > link.power_max_w:
        return
    budget_j = 1.01 * energy_j(coupling, link, witness_w)
    spent_j = energy_j(coupling, link, least_energy(lambda _: coupling, link, budget_j, least_w))
    assert (spent_j <= budget_j).all()
    expected_w = by_slsqp(coupling, link, witness_w, budget_j)
    assert spent_j.sum() == pytest.approx(energy_j(coupling, link, expected_w).sum(), rel=1e-6)


def test_one_budget_binds_and_a_hopeless_one_changes_nothing():
    coupling, link = coupling_of(np.random.default_rng(3), 5, 1), rate_link(0.05)
    least_w = least_powers(coupling, link.target_sinr, link.power_min_w)

    def spent_j(first_budget_j):
        budget_j = np.array([first_budget_j, *[np.inf] * 4])
        return energy_j(coupling, link, least_energy(lambda _: coupling, link, budget_j, least_w))

    free_j = spent_j(np.inf)
    assert 0.8999 * free_j[0] < spent_j(0.9 * free_j[0])[0] <= 0.9 * free_j[0]
    np.testing.assert_allclose(spent_j(-1.0), free_j)


@pytest.mark.parametrize("circuit_w", [1e-22, 1e-3, 0.1, 50.0])
@pytest.mark.parametrize("error_share", [0, 0.01, 0.3])
def test_the_closed_form_without_interference_equals_a_search(circuit_w, error_share):
    gain, link = np.logspace(0.5, 6.5, 7), rate_link(circuit_w)
    error = error_share * gain
    alone, least_w = Coupling(gain, np.diag(error)), 1 / (gain / link.target_sinr - error)
    grid_w = np.geomspace(np.maximum(least_w, 1e-5), 0.5, 3000)
    searched_j = np.min([energy_j(alone, link, power_w) for power_w in grid_w], axis=0)
    spent_j = energy_j(alone, link, least_energy_alone(gain, error, link))
    np.testing.assert_allclose(spent_j, searched_j, rtol=1e-5)


def estimated_channel(rng, devices, antennas, stations, factor=1.0):
    """An `mmse` receiver with pilots."""
    variance = 10 ** rng.uniform(1.5, 4, (stations, devices))
    network = NetworkSettings(
        devices=devices,
        antennas=antennas,
        base_stations=stations,
        receiver="mmse",
        pilot_power_w=1,
        interference_factor=factor,
    )
    rows = complex_normal(rng, (stations, devices, 1, antennas), variance[..., None, None])
    return Channel(network, variance.argmax(axis=0), rows, variance / (1 + variance / 5), None)


@pytest.mark.parametrize("factor", [0.3, 1, 2])
@pytest.mark.parametrize("devices", [3, 7])
def test_mmse_reaches_the_highest_sinr_of_any_combiner(devices, factor):
    rng = np.random.default_rng(0)
    channel, power_w = estimated_channel(rng, devices, 4, 1, factor), rng.uniform(0, 1, devices)
    rows, expected = channel.estimate[0, :, 0], []
    for k, felt_w in enumerate(power_w * np.where(np.eye(devices), 1, factor)):
        others = (rows.T * felt_w * (np.arange(devices) != k)) @ rows.conj()
        covariance = (1 + channel.error[0] @ felt_w) * np.eye(4) + others
        expected.append(power_w[k] * np.vdot(rows[k], np.linalg.solve(covariance, rows[k])).real)
    sinr = channel.coupling(np.arange(devices), power_w).sinr(power_w)
    np.testing.assert_allclose(sinr, expected, rtol=1e-9)


@pytest.mark.parametrize(("devices", "stations"), [(3, 1), (6, 2)])
def test_the_relief_is_the_curvature_that_adapting_combiners_take_away(devices, stations):
    rng, everyone = np.random.default_rng(0), np.arange(devices)
    channel = estimated_channel(rng, devices, 4, stations)
    power_w, weight = rng.uniform(0.01, 0.1, (2, devices))

    def heard(nudge):
        nudged_w = power_w * (1 + 1e-3 * nudge)
        return weight @ (nudged_w / channel.coupling(everyone, nudged_w).sinr(nudged_w))

    axes = np.eye(devices)
    bend = [
        [heard(a - b) + heard(b - a) - heard(a + b) - heard(-a - b) for a in axes] for b in axes
    ]
    relief = channel.relief(everyone, power_w, weight)
    np.testing.assert_allclose(relief, np.array(bend) / 4e-6, atol=1e-4 * relief.max())


class Adapting(NamedTuple):
    channel: Channel

    def sinr(self, power_w):
        return self.channel.coupling(np.arange(len(power_w)), power_w).sinr(power_w)


@pytest.mark.parametrize("circuit_w", [1e-3, 0.05, 1])
@pytest.mark.parametrize(("stations", "factor"), [(0, 1), (1, 1), (2, 1), (2, 2)])
@pytest.mark.parametrize("antennas", [4, 8])
def test_with_mmse_slsqp_finds_no_cheaper_powers_nearby(antennas, stations, factor, circuit_w):
    rng, link, everyone = np.random.default_rng(1), rate_link(circuit_w), np.arange(6)
    channel = mmse_channel(rng, 6, antennas)
    if stations:
        channel = estimated_channel(rng, 6, antennas, stations, factor)
    adapting = Adapting(channel)
    power_w = least_energy_for(channel, link, everyone, np.full(6, np.inf))
    assert link.within_limits(adapting.sinr(power_w)).all()
    polished_j = energy_j(adapting, link, by_slsqp(adapting, link, power_w)).sum()
    assert energy_j(adapting, link, power_w).sum() == pytest.approx(polished_j, rel=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_with_mmse_budgets_that_cannot_all_be_kept_leave_the_targets_met(seed):
    channel, link = mmse_channel(np.random.default_rng(seed), 8, 4), rate_link(0.05)
    everyone, adapting = np.arange(8), Adapting(channel)
    free_w = least_energy_for(channel, link, everyone, np.full(8, np.inf))
    budget_j = 0.9 * energy_j(adapting, link, free_w)
    power_w = least_energy_for(channel, link, everyone, budget_j)
    assert link.within_limits(adapting.sinr(power_w)).all()
    assert (energy_j(adapting, link, power_w) <= budget_j).any()


@pytest.mark.parametrize("room", [1, 1e-2, 1e-4])
@pytest.mark.parametrize("seed", range(4))
def test_links_with_payloads_of_their_own_and_hardly_any_room_equal_slsqp(seed, room):
    rng = np.random.default_rng(seed)
    coupling, bits = coupling_of(rng, 10, 1), rng.uniform(1e6, 2e7, 10)
    least_w = least_powers(coupling, rate_link(1).sized(10e6, bits).target_sinr, 1e-5)
    link = rate_link(1, cap_w=least_w.max() * (1 + room)).sized(10e6, bits)
    power_w = least_energy(lambda _: coupling, link, np.full(10, np.inf), least_w)
    assert link.within_limits(coupling.sinr(power_w)).all()
    expected_j = energy_j(coupling, link, by_slsqp(coupling, link, least_w)).sum()
    assert energy_j(coupling, link, power_w).sum() == pytest.approx(expected_j, rel=1e-6)
