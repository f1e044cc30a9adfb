import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from windflower.reports.statistics import (
    Censored,
    Signs,
    cost_to_reach,
    estimate,
    margins,
    paired_difference,
    paired_ratio,
    summarise,
)


@given(st.integers(2, 200), st.integers(0, 1000))
def test_the_interval_is_students(size, seed):
    values = np.random.default_rng(seed).lognormal(size=size)
    low, high = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    found = estimate(values)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx((low, high))


def test_a_band_is_each_columns_interval():
    samples = np.random.default_rng(0).normal(size=(5, 3))
    assert margins(samples) == pytest.approx(stats.t.ppf(0.975, 4) * stats.sem(samples))


def test_too_few_values_give_no_interval():
    assert estimate([]) is None
    assert math.isnan(estimate([3.0]).margin)
    assert not estimate([3.0]).excludes_zero
    assert estimate([0.1] * 3).margin == 0


def test_differences_pair_by_seed_not_by_position():
    values, baseline = {3: 9.0, 1: 2.5, 2: 5.0, 7: 100.0}, {0: -50.0, 1: 2.0, 2: 4.0, 3: 7.0}
    low, high = stats.ttest_rel([2.5, 5, 9], [2, 4, 7]).confidence_interval(0.95)
    found = paired_difference(values, baseline)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx((low, high))
    assert paired_difference({0: 1.0}, {1: 1.0}) is None


def test_rounding_is_no_difference():
    summed, exact = (dict.fromkeys(range(8), value) for value in (sum([0.1] * 3), 0.3))
    assert summed != exact
    assert not paired_difference(summed, exact).excludes_zero
    assert paired_difference(summed | {8: math.inf}, exact | {8: 1.0}) == Signs(0, 1)
    assert paired_difference(dict.fromkeys(range(8), 0.3000001), exact).excludes_zero


def test_the_ratios_interval_covers_the_truth_95_times_in_100():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1500):
        world = rng.normal(10, 2, 8)
        found = paired_ratio(
            dict(enumerate(0.4 * world + rng.normal(0, 0.5, 8))),
            dict(enumerate(world + rng.normal(0, 1, 8))),
        )
        covered += abs(found.mean - 0.4) <= found.margin
    assert covered / 1500 == pytest.approx(0.95, abs=0.02)
    assert paired_ratio({0: 1.0}, {0: 0.0}) is None


def test_a_target_costs_what_was_spent_when_it_was_first_met():
    accuracy, joules = np.array([0.2, 0.8, 0.7, 0.9]), np.array([1.0, 2, 3, 4])
    assert [cost_to_reach(accuracy, joules, t) for t in (0.8, 0.85, 0.95)] == [2, 4, math.inf]


def test_the_sign_test_is_the_binomial_one():
    for lower, higher in np.ndindex(14, 14):
        clear = lower + higher > 0 and stats.binomtest(lower, lower + higher).pvalue < 0.05
        assert Signs(lower, higher).excludes_zero == clear


def test_a_method_that_fails_does_not_look_cheaper_than_one_that_is_slow():
    slow, failing = [1.0, 2.0, 90.0], [1.0, 5.0, math.inf]
    assert summarise([slow, failing, []]) == [Censored(2.0, 3, 3), Censored(5.0, 2, 3), None]
    assert [each.mean for each in summarise([slow, failing[:2]])] == [31, 3]


def test_runs_that_never_arrive_give_no_interval():
    assert summarise([[260.0, 594.0, *[math.inf] * 8]]) == [Censored(math.inf, 2, 10)]
    own, other = [1.0, math.inf, math.inf, 2.0, 3.0], [2.0, 1.0, math.inf, math.inf, 3.0]
    assert paired_difference(dict(enumerate(own)), dict(enumerate(other))) == Signs(2, 1)
    assert paired_ratio(dict(enumerate(own)), dict(enumerate(other))) is None
