import math

import numpy as np
import pytest

from windflower.radio.access.digital_link import make_link
from windflower.radio.compute import ComputeSettings, Processors
from windflower.radio.link import LinkSettings


def test_a_frame_arrives_from_its_threshold_up_and_takes_its_whole_length():
    link = make_link(LinkSettings(sinr_threshold_db=20, frame_s=2, circuit_power_w=1), 1e6, 1000, 3)
    sent = link.transfer(np.full(3, 0.5), np.array([99.99, np.nextafter(100, 0), 500]))
    assert sent.per.tolist() == [1, 0, 0]
    assert sent.transmit_j.tolist() == [(0.5 + 1) * 2] * 3


def test_with_no_frame_an_upload_goes_at_the_rate_of_the_threshold():
    link = make_link(LinkSettings(sinr_threshold_db=10 * math.log10(15)), 1e6, 6e6, 2)
    assert link.air_time_s(np.array([15.0, 1e4])) == pytest.approx([1.5, 1.5])


def test_a_rate_based_upload_follows_shannon_and_the_waterfall():
    link = make_link(LinkSettings(late="finish", circuit_power_w=0.2), 1e6, 6e6, 3)
    sent = link.transfer(np.array([0.1, 0.3]), np.array([1.0, 15.0]))
    assert sent.transmit_s == pytest.approx([6, 1.5])
    assert sent.transmit_j == pytest.approx([0.3 * 6, 0.5 * 1.5])
    assert sent.per == pytest.approx([1 - math.exp(-0.023), 1 - math.exp(-0.023 / 15)])
    assert not link.cut_short(sent.sinr).any()


def test_a_slow_upload_is_cut_at_the_deadline_by_default():
    link = make_link(LinkSettings(deadline_s=3), 1e6, 6e6, 3)
    sinr = np.array([1.0, link.required_sinr, 15.0])
    assert link.required_sinr == pytest.approx(3)
    assert link.air_time_s(sinr) == pytest.approx([3, 3, 1.5])
    assert link.cut_short(sinr).tolist() == [True, False, False]


def test_the_error_limit_sets_the_target_when_the_model_is_small():
    link = make_link(LinkSettings(per_max=0.1, margin_db=10), 1e7, 100, 1)
    assert link.error_rate(np.array([link.required_sinr])) == pytest.approx(0.1)
    assert link.target_sinr == pytest.approx(10 * link.required_sinr)


def test_the_cpu_runs_as_slowly_as_its_deadline_and_its_range_allow():
    settings = ComputeSettings(round_j=[0.0, 0.0, 0.25], cycles_per_sample=1e6)
    done = Processors.of(settings, 3).run(np.array([1_000, 10_000, 40_000]))
    assert done.cpu_hz.tolist() == [0.5e9, 1e9, 2e9]
    assert done.compute_s == pytest.approx([2, 10, 20])
    assert done.compute_j == pytest.approx([0.025, 1.0, 16.25])


def test_cycles_come_from_the_models_operations():
    done = Processors.of(ComputeSettings(flops_per_cycle=[4.0, 16.0]), 2, 8e6).run(
        np.array([500] * 2)
    )
    assert done.compute_s * done.cpu_hz == pytest.approx([1e9, 0.25e9])
