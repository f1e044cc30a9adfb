from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import windflower
from windflower.learning.updates import Updates
from windflower.radio.settling import Status
from windflower.server.policies.compression.quantisers import Nearest, Sign, Stochastic
from windflower.server.round.federation import Federation


@given(st.integers(2, 16), st.integers(1, 700), st.integers(0, 100))
def test_quantised_values_fit_their_bits_and_err_by_half_a_step(bits, length, seed):
    change = np.random.default_rng(seed).normal(size=length).astype(np.float32)
    decoded, _ = Nearest().compress(change.copy(), bits, None)
    for start in range(0, length, 256):
        sent, true = decoded[start : start + 256], change[start : start + 256]
        assert len(set(sent)) < 2**bits
        assert abs(sent - true).max() <= 1.01 * abs(true).max() / (2**bits - 2)


def test_stochastic_rounding_is_unbiased_and_fits_its_bits():
    rng = np.random.default_rng(0)
    change = rng.normal(size=300).astype(np.float32)
    sent = np.array([Stochastic().compress(change, 3, rng)[0] for _ in range(4000)])
    step = abs(change[:256]).max() / 3
    assert len(np.unique(sent[:, :256])) == 7
    assert abs(sent.mean(axis=0) - change).max() < 0.04 * step < abs(sent - change).mean()


def test_signs_carry_the_mean_size_of_their_block():
    change = np.r_[np.tile([3, -1], 128), 0, -8].astype(np.float32)
    assert Sign().compress(change, None, None)[0].tolist() == [2, -2] * 128 + [4, -4]


def test_sparse_uploads_keep_the_largest_values():
    changes = {"network.devices": 1, "energy.initial_j": 50, "compression.keep": 0.002}
    federation = Federation(windflower.load_scenario("usem-svm", changes))
    trained = np.zeros((1, 785), np.float32)
    trained[0, :4] = 1, -5, 3, 0.5
    federation.close(federation.plan(), [Updates(np.array([0]), trained, np.zeros(1))])
    assert federation.model.weights[:4].tolist() == [0, -5, 3, 0]


@pytest.mark.parametrize(
    ("keys", "bits"),
    [
        ({"bits": 8}, 785 * 8 + 4 * 32),
        ({"bits": 3, "method": "stochastic"}, 785 * 3 + 4 * 32),
        ({"method": "sign"}, 785 + 4 * 32),
        ({"keep": 0.01}, 8 * (32 + 10)),
        ({"keep": 0.2, "bits": 4}, 157 * 4 + 32 + 785),
    ],
)
def test_the_real_size_sets_the_time_on_air(run, keys, bits):
    changes = {"compression": keys, "rounds": 3, "energy.initial_j": 50}
    fitted, framed = run(changes=changes | {"link.frame_s": "none"}), run(changes=changes)
    assert fitted.summary["upload_bits"] == pytest.approx(bits)
    assert fitted.devices.transmit_s.max() == pytest.approx(bits / (10e6 * np.log2(1 + 100)))
    assert framed.devices.transmit_s.max() == 1


def test_error_feedback_sends_later_what_was_cut():
    changes = {"network.devices": 1, "energy.initial_j": 50, "compression.keep": 0.2}
    federation = Federation(windflower.load_scenario("usem-svm", changes))
    wanted = np.linspace(1, 2, 785, dtype=np.float32)
    for change in [wanted] + [0 * wanted] * 4:
        trained = (federation.model.weights + change)[None]
        federation.close(federation.plan(), [Updates(np.array([0]), trained, np.zeros(1))])
    assert federation.model.weights == pytest.approx(wanted)


NORMALISED = """
from torch import nn
def net(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 4), nn.BatchNorm1d(4), nn.Linear(4, classes))
"""


def test_batch_norm_statistics_are_sent_whole_and_plainly_averaged(tmp_path):
    (tmp_path / "own.py").write_text(NORMALISED)
    changes = {"task.model": f"{tmp_path}/own.py:net", "network.devices": 2}
    changes |= {"task.samples_per_device": [10, 30], "energy.initial_j": 50}
    changes |= {"policy.server_momentum": 0.9, "policy.server_rate": 3}
    federation = Federation(windflower.load_scenario("frugal-harvest", changes))
    statistics, parameters = federation.task.buffers(), len(federation.model.weights)
    for round in range(3):
        trained = np.random.default_rng(round).random((2, parameters), np.float32)
        mean = np.average(trained[:, statistics], axis=0, weights=[10, 30])
        federation.close(federation.plan(), [Updates(np.arange(2), trained, np.zeros(2))])
        assert federation.model.weights[statistics] == pytest.approx(mean, abs=1e-6)
    kept = -(-parameters // 10)
    values = 4 * kept + 32 * -(-kept // 256)
    assert federation.setup.link.bits == pytest.approx(values + parameters + 8 * 32)


SPARSE = """
import numpy as np
def above(values, bits, rng):
    large = np.abs(values) > 0.1 * np.abs(values).max()
    return values * large, 42 * large.sum() + 1
"""


def test_a_compressor_of_ones_own_is_charged_each_uploads_real_size(tmp_path):
    (tmp_path / "own.py").write_text(SPARSE)
    changes = {"compression.method": f"{tmp_path}/own.py:above", "link.frame_s": None}
    changes |= {"network.devices": 2, "energy.initial_j": 50}
    federation = Federation(windflower.load_scenario("usem-svm", changes))
    trained = np.zeros((2, 785), np.float32)
    trained[0, :10], trained[1, :700] = 1, 2
    outcome = federation.close(federation.plan(), [Updates(np.arange(2), trained, np.zeros(2))])
    rate_bps = 10e6 * np.log2(1 + 100)
    assert outcome.arrivals.settlement.transfer.transmit_s * rate_bps == pytest.approx([421, 29401])
    assert federation.model.weights[[0, 10, 700]].tolist() == [1.5, 1, 0]


def test_an_upload_that_outgrows_its_frame_is_late(tmp_path):
    (tmp_path / "own.py").write_text(SPARSE)
    changes = {"compression.method": f"{tmp_path}/own.py:above", "link.frame_s": 4.5e-4}
    changes |= {"network.devices": 2, "energy.initial_j": 50}
    federation = Federation(windflower.load_scenario("usem-svm", changes))
    trained = np.ones((2, 785), np.float32)
    trained[0, 10:] = 0
    outcome = federation.close(federation.plan(), [Updates(np.arange(2), trained, np.zeros(2))])
    assert outcome.arrivals.settlement.status.tolist() == [Status.DELIVERED, Status.LATE]


def _least_as_resources(view, devices, state):
    snr = view.link.of(devices).target_sinr
    return windflower.Resources(power_w=snr / view.channel.gain[devices])


@pytest.mark.parametrize("power", ["optimal", _least_as_resources])
def test_powers_follow_sizes_that_are_known_only_after_training(run, power):
    own = {"compression.method": f"{Path(__file__).with_name('reckless.py')}:large_only"}
    changes = {"rounds": 4, "link.circuit_power_w": 0, "link.deadline_s": 0.01}
    changes |= {"policy.power": power}
    changes |= {"link.access": "tdma", "network.bandwidth_hz": 1e7, "task.samples_per_device": 8}
    rows = run({"task": {"model": "softmax"}}, changes | own).devices
    assert rows.bits.nunique() > 10 and "late" not in set(rows.status)
    np.testing.assert_allclose(rows.transmit_s, 0.01)
