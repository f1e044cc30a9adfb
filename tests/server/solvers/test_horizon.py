import os
from itertools import product

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from windflower.radio.energy import Batteries, EnergySettings
from windflower.server.solvers import horizon as dynamic
from windflower.server.solvers.assignment import assign
from windflower.server.solvers.horizon import Horizon, best_schedule, most_uploads
from windflower.server.solvers.programme import solve_programme

seeds = st.integers(0, 2**32)


def drawn(seed, rounds, stations, devices, tenths=False):
    """Small batteries that overflow. Amounts in tenths make ties that rounding decides."""
    rng = np.random.default_rng(seed)
    cost_j = rng.exponential(0.5, (rounds, stations, devices)) + 0.1
    cost_j[rng.random(cost_j.shape) < 0.1] = np.inf
    harvest_j = rng.exponential(0.5, (rounds, devices)) * (rng.random((rounds, devices)) < 0.7)
    capacity_j = rng.uniform(0.5, 2, devices)
    parts = cost_j, harvest_j, capacity_j * rng.random(devices), capacity_j
    return Horizon(*(part.round(1) if tenths else part for part in parts))


def payable(horizon, station, device, schedules):
    """Which of one device's `[rounds, schedules]` the real ledger pays for."""
    count = schedules.shape[1]
    capacity_j, initial_j = float(horizon.capacity_j[device]), float(horizon.initial_j[device])
    batteries = Batteries.of(EnergySettings(battery_capacity_j=capacity_j), count)
    battery_j, paid = np.full(count, initial_j), np.ones(count, dtype=bool)
    for round, uploading in enumerate(schedules):
        cost_j = horizon.cost_j[round, station, device]
        battery_j, _ = batteries.charge(battery_j, horizon.harvest_j[round, device])
        paid &= ~uploading | (cost_j <= battery_j)
        battery_j = np.where(uploading & paid, battery_j - cost_j, battery_j)
    return paid


def all_payable(horizon, station, schedule):
    return all(payable(horizon, s, d, schedule[:, [d]]).all() for d, s in enumerate(station))


@given(seeds, st.integers(1, 10), st.booleans())
def test_the_dynamic_programme_equals_exhaustive_search_on_the_ledger(seed, rounds, tenths):
    horizon = drawn(seed, rounds, 2, 3, tenths)
    schedules = np.array(list(product([False, True], repeat=rounds))).T
    most = most_uploads(horizon)
    for station, device in np.ndindex(2, 3):
        uploads = schedules.sum(axis=0)[payable(horizon, station, device, schedules)]
        assert most[station, device] == uploads.max()
    station = np.array([0, 1, 0])
    schedule = best_schedule(horizon, station)
    assert schedule.sum(axis=0).tolist() == most[station, range(3)].tolist()
    assert all_payable(horizon, station, schedule)


@settings(max_examples=12)
@given(seeds, st.sampled_from([None, 2]), st.sampled_from([1e-9, 1, 1e6]))
def test_it_equals_programme_26_on_highs(seed, per_station, unit_j):
    horizon = Horizon(*(part * unit_j for part in drawn(seed, 12, 2, 4)))
    samples = np.array([1, 5, 2, 3])
    station = assign(most_uploads(horizon) * samples, per_station)
    reference = solve_programme(horizon, samples, per_station, node_budget=10_000)
    assert (best_schedule(horizon, station) @ samples).sum() == (reference.schedule @ samples).sum()
    assert all_payable(horizon, *reference)
    assert np.bincount(reference.station).max() <= (per_station or 4)


def test_batches_do_not_change_the_answer(monkeypatch):
    horizon, station = drawn(0, 30, 3, 7), np.arange(7) % 3
    whole = most_uploads(horizon), best_schedule(horizon, station)
    monkeypatch.setattr(dynamic, "_STATES_IN_CACHE", 60)
    np.testing.assert_array_equal(most_uploads(horizon), whole[0])
    np.testing.assert_array_equal(best_schedule(horizon, station), whole[1])


@pytest.mark.parametrize("per_station", [None, 2, 3])
@settings(max_examples=15)
@given(seeds, st.booleans())
def test_the_assignment_equals_exhaustive_search(per_station, seed, whole):
    worth = np.random.default_rng(seed).normal(0, 2, (3, 6)) + np.array([[2], [0], [0]])
    worth = worth.round() if whole else worth
    allowed = [s for s in product(range(3), repeat=6) if max(map(s.count, s)) <= (per_station or 6)]
    station = assign(worth, per_station)
    assert tuple(station) in allowed
    assert worth[station, range(6)].sum() == pytest.approx(worth[allowed, range(6)].sum(1).max())


def test_what_highs_prints_from_c_stays_off_the_terminal(monkeypatch, capfd):
    def chatty(*args, milp=scipy.optimize.milp, **options):
        os.write(1, b"tmpSolver.run();")
        return milp(*args, **options)

    monkeypatch.setattr(scipy.optimize, "milp", chatty)
    assert solve_programme(drawn(0, 4, 2, 2), np.ones(2), None, node_budget=100) is not None
    os.write(1, b"ours")
    assert capfd.readouterr().out == "ours"
