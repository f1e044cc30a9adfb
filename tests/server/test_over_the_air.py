"""The sum over the air, against its closed forms, and within whole runs."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import exp1

import windflower
from windflower.learning.updates import Updates
from windflower.radio.settling import Receipt, Status
from windflower.server.policies.registry import SCHEDULERS
from windflower.server.round.federation import Federation

AIR = {"link.access": "air", "network.devices": 5, "network.antennas": 4, "rounds": 3}
ALONE = {"task.model": "none", "link.model_bits": 32e4}
UNEVEN = {"task.samples_per_device": [10, 20, 40, 80, 15], "task.batch_size": 10}
QUIET = {"network.noise_density_dbm_hz": -300}
FULL_INVERSION = {"name": "truncated-inversion", "truncation_ratio": 0}
POWERS = "least-error", "beamforming", "truncated-inversion", "random"
RING = {  # Zhu et al.'s furthest device, four times
    "network.devices": 4,
    "network.positions_m": [[100, 0], [0, 100], [-100, 0], [0, -100]],
}
PLUGINS = """
import numpy as np, torch, windflower

def greedy(view, devices, state):
    return windflower.Resources(power_w=np.full(len(devices), 50.0), beam=np.ones(4))

def short_beam(view, devices, state):
    return windflower.Resources(power_w=np.ones(len(devices)), beam=[1, 2])

def median(view, uploads, state):
    return np.median(np.vstack([some.change.copy() for some in uploads]), axis=0)

class Equal(windflower.Aggregation):
    def combine(self, view, uploads, state):
        return np.vstack([some.change.copy() for some in uploads]).mean(axis=0)

    def weights(self, view, devices, chance):
        return np.full(len(devices), 1 / len(devices))

def normed():
    layers = torch.nn.Flatten(), torch.nn.Linear(784, 8), torch.nn.BatchNorm1d(8)
    return torch.nn.Sequential(*layers, torch.nn.Linear(8, 10))
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path / "mine.py"


def federation(changes, scenario=None):
    return Federation(windflower.load_scenario(scenario or {}, changes))


def play(fed, deviations, receipts=None):
    """A round in which updates are independent noise. Returns the plan, outcome and updates."""
    plan, before = fed.plan(), fed.model.weights
    rng = np.random.default_rng(plan.round)
    changes = rng.standard_normal((len(plan.devices), len(before))) * np.c_[deviations] + 0.3
    sent = np.array([device not in (receipts or {}) for device in plan.devices])
    trained = (before + changes[sent]).astype(np.float32)
    updates = Updates(plan.devices[sent], trained, np.ones(sent.sum()))
    return plan, fed.close(plan, [updates], receipts), changes


def measured_mse(fed, rounds):
    """From the model's own movement, for devices of equal size. The record must say the same."""
    errors = []
    for _ in range(rounds):
        before = fed.model.weights
        _, outcome, changes = play(fed, 1)
        errors.append(np.mean((fed.model.weights - before - changes.mean(axis=0)) ** 2))
        assert outcome.recorded[0] == pytest.approx(errors[-1], rel=1e-3)
    return np.mean(errors)


def test_truncation_gives_the_published_snr_within_the_cap(run):
    one = {"network.devices": 1, "network.positions_m": [[100, 0]], "rounds": 400}
    rows = run("zhu-air", ALONE | one).devices
    assert 10 * np.log10(rows.sinr.mean()) == pytest.approx(7.506, abs=0.03)
    assert rows.power_w.to_numpy() == pytest.approx(0.1)


def test_imperfect_knowledge_adds_the_published_variance(run):
    """A tenth of the channel is unknown, and the threshold is a tenth of its mean."""
    ratio, mean_gain = -math.expm1(-0.1 / 0.9), 1e-6 / (1e-33 * 15e6)
    changes = ALONE | QUIET | {"network.devices": 1, "network.positions_m": [[100, 0]]}
    changes |= {"network.pilot_power_w": 9 / mean_gain, "policy.power.truncation_ratio": ratio}
    mse = run("zhu-air", changes | {"rounds": 200}).rounds.aggregation_mse
    assert mse.mean() - ratio == pytest.approx(0.1920, abs=0.004)


@pytest.mark.parametrize("unknown", [0, 0.2])
@pytest.mark.parametrize("per_symbol", [1, 2])
def test_the_measured_error_of_truncation_meets_its_closed_form(unknown, per_symbol):
    changes = RING | {"link.values_per_symbol": per_symbol, "policy.power.subcarriers": 2000}
    changes |= {"task.model": "mlp", "task.split": "iid"}
    if unknown:  # the mean gain over the noise is 100, and there are 4 pilot symbols
        changes["network.pilot_power_w"] = (1 / unknown - 1) / 400
    cost = exp1(-math.log(0.9)) / (1 - unknown)
    expected = 0.1 / 4 + (unknown * cost / 4 + cost / 10 / 16) * per_symbol / 2
    assert measured_mse(federation(changes, "zhu-air"), 6) == pytest.approx(expected, rel=0.03)


def test_least_error_is_recorded_and_measured_as_its_closed_form():
    changes = AIR | {"network.antennas": 1, "policy.power": "least-error", "task.model": "mlp"}
    learning, radio = federation(changes), federation(changes | ALONE)
    for _ in range(3):
        reach = np.sort(np.sqrt(0.1995 * radio.observe().channel.gain))
        eta = (((1 + np.cumsum(reach**2)) / np.cumsum(reach)) ** 2).min()
        expected = (((np.minimum(reach / np.sqrt(eta), 1) - 1) ** 2).sum() + 1 / eta) / 25
        assert radio.close(radio.plan(), ()).recorded[0] == pytest.approx(expected, rel=1e-9)
        assert measured_mse(learning, 1) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("power", ["beamforming", "optimal", "max"])
def test_the_radio_alone_expects_what_updates_measure(power):
    changes = AIR | {"policy.power": power, "network.base_stations": 2, "task.model": "mlp"}
    changes |= {"network.pilot_power_w": 0.5}
    radio = federation(changes | ALONE)
    expected = np.mean([radio.close(radio.plan(), ()).recorded[0] for _ in range(3)])
    assert measured_mse(federation(changes), 3) == pytest.approx(expected, rel=0.02)


def test_the_true_channel_has_the_stated_error(run):
    """With no noise, inverting an estimate leaves the variance error / |estimate|^2."""
    changes = AIR | ALONE | {"network.antennas": 1, "network.devices": 1, "rounds": 1500}
    changes |= {"policy.power": "inversion", "link.power_max_w": 1e9, "energy.battery": False}
    fed, ratios = federation(changes | {"network.pilot_power_w": 0.2}), []
    while not fed.finished:
        channel = fed.observe().channel
        mse = fed.close(fed.plan(), ()).recorded[0]
        ratios.append(mse * channel.gain[0] / channel.own_error[0])
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("per_symbol", [1, 2])
def test_deviations_decide_the_noise_the_powers_and_the_energy(per_symbol):
    changes = AIR | UNEVEN | {"network.antennas": 1, "policy.power": "beamforming"}
    fed = federation(changes | {"task.model": "mlp", "link.values_per_symbol": per_symbol})
    plan, outcome, updates = play(fed, [3, 0.5, 1, 0.1, 2])
    wanted = (fed.task.samples / 165 * updates.std(axis=1)) ** 2 / plan.view.channel.gain
    eta, sent = 0.1995 / wanted.max(), outcome.arrivals.settlement.transfer
    assert outcome.recorded[0] == pytest.approx(per_symbol / 2 / eta, rel=0.02)
    assert sent.power_w == pytest.approx(eta * wanted, rel=1e-4)
    took_s = updates.shape[1] / per_symbol / 100e6
    assert sent.transmit_s == pytest.approx(took_s)
    assert sent.transmit_j == pytest.approx((sent.power_w + 1.288) * took_s, rel=1e-12)
    assert outcome.arrivals.elapsed_s == pytest.approx(plan.quote.start_s.max() + took_s)


def test_a_large_update_cannot_borrow_energy():
    changes = AIR | {"policy.power": "beamforming", "network.antennas": 1, "task.model": "softmax"}
    changes |= {"link.circuit_power_w": 0, "downlink.enabled": False, "energy.idle_power_w": 0}
    quote = federation(changes).plan().quote
    battery_j = quote.energy_j + 0.1 * quote.transfer.transmit_j
    fed = federation(changes | {"energy.initial_j": battery_j.tolist()})
    strongest = quote.transfer.power_w.argmin()
    _, outcome, _ = play(fed, np.where(np.arange(5) == strongest, 1e3, 1))
    spent_j = outcome.arrivals.settlement.spent_j
    assert spent_j[strongest] == pytest.approx(battery_j[strongest], rel=1e-12)
    assert (spent_j <= battery_j * (1 + 1e-12)).all()


def test_a_device_that_fails_is_left_out_of_the_mean():
    fed = federation(AIR | QUIET | UNEVEN | {"task.model": "softmax"})
    _, outcome, updates = play(fed, 1, {3: Receipt(Status.FAILED)})
    expected = np.average(updates, axis=0, weights=[10, 20, 40, 0, 15])
    np.testing.assert_allclose(fed.model.weights, expected, atol=1e-5)
    assert outcome.arrivals.settlement.transfer.transmit_j[3] == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"policy.power": "inversion", "network.base_stations": 3},
        {"policy.power": FULL_INVERSION, "link.values_per_symbol": 1},
        {"policy.power": "optimal", "task.algorithm": "fedprox", "policy.optimizer": "adam"},
        {"policy.power": "beamforming", "task.algorithm": "fednova", "policy.server_momentum": 0.5},
        {"policy.aggregation": "inverse-participation", "policy.per_round": 3},
        {"policy.aggregation": "mean", "task.size_sigma": 0.5},
        {"policy.aggregation": "{}:Equal"},
        {"policy.aggregation": "unbiased-harvesting"}
        | {"policy.scheduler": {"name": "unbiased-harvesting", "cycle_rounds": [1, 2, 3, 1, 2]}},
        {"task.model": "{}:normed"},
        {"task.model": "{}:normed", "task.algorithm": "scaffold", "policy.per_round": 3},
    ],
)
def test_with_no_noise_it_learns_as_a_perfect_digital_link(run, mine, changes):
    changes = {key: v.format(mine) if isinstance(v, str) else v for key, v in changes.items()}
    changes = AIR | QUIET | UNEVEN | {"task.model": "softmax"} | changes
    digital = {"link.access": "tdma", "policy.power": "max", "link.waterfall_threshold": 0}
    found, expected = run({}, changes), run({}, changes | digital)
    assert found.rounds.aggregation_mse.max() < 1e-13
    for name, values in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], values, atol=5e-6)


def test_buffers_go_digitally_in_turn_and_meet_no_noise(run, mine):
    changes = AIR | {"task.model": f"{mine}:normed", "rounds": 1, "policy.power": "max"}
    fed = federation(changes)
    plan = fed.plan()
    analog_s = (fed.size.parameters - 16) / 2e8
    digital_s = 16 * 32 / (1e8 * np.log2(1 + 0.1995 * plan.view.channel.gain))
    assert plan.quote.transfer.transmit_s == pytest.approx(analog_s + digital_s, rel=1e-9)
    ends_s = plan.quote.start_s.max() + analog_s + digital_s.sum()
    assert plan.quote.end_s.max() == pytest.approx(ends_s, rel=1e-9)
    noisy, clean = run({}, changes).weights, run({}, changes | QUIET).weights
    np.testing.assert_array_equal(noisy["2.running_var"], clean["2.running_var"])
    assert not np.array_equal(noisy["1.weight"], clean["1.weight"])


def test_beamforming_silences_devices_to_keep_its_limit(run):
    power = {"name": "beamforming", "error_limit_db": 0}
    found = run({}, AIR | ALONE | {"policy.power": power, "network.devices": 20, "rounds": 10})
    assert {"delivered", "silenced"} <= set(found.devices.status)
    assert (found.rounds.aggregation_mse * found.rounds.delivered**2 <= 1).all()


def test_inversion_aims_at_the_snr_that_it_is_given(run):
    power = {"name": "inversion", "received_snr_db": -30}
    rows = run({}, AIR | ALONE | {"policy.power": power}).devices
    assert rows.sinr.to_numpy() == pytest.approx(1e-3)


def test_granted_powers_are_sent_if_updates_are_alike(run):
    rows = run({}, AIR | ALONE | UNEVEN | {"policy.power": "max"}).devices
    assert rows.power_w.to_numpy() == pytest.approx(0.1995)


def test_the_emulator_keeps_the_caps(run, mine):
    caps_w = [0.01, 0.2, 0.05, 0.1, 0.1]
    changes = {"policy.power": f"{mine}:greedy", "link.power_max_w": caps_w}
    rows = run({}, AIR | UNEVEN | changes | {"task.model": "softmax"}).devices
    share = (rows.power_w / np.tile(caps_w, 3)).groupby(rows["round"]).max()
    assert (share <= 1).all()
    assert share.to_numpy() == pytest.approx(1)


@pytest.mark.parametrize("scheduler", sorted(SCHEDULERS.keys() - {"oracle", "matching"}))
@pytest.mark.parametrize("power", POWERS)
def test_every_scheduler_keeps_the_ledger(run, scheduler, power):
    changes = {"policy.scheduler": scheduler, "policy.power": power, "policy.per_round": 3}
    changes |= {"energy.battery_capacity_j": 0.05, "energy.initial_j": 0.03, "rounds": 6}
    changes |= {"energy.arrival_rate_hz": 2, "energy.arrival_mean_j": 0.003, "round_period_s": 1}
    changes |= {"network.base_stations": 2, "network.pilot_power_w": 0.2}
    rows = run({}, AIR | ALONE | UNEVEN | changes | {"energy.idle_power_w": 0.001}).devices
    spent_j = rows.receive_j + rows.compute_j + rows.transmit_j + rows.idle_j
    left_j = rows.battery_start_j + rows.harvested_j - rows.overflow_j - spent_j
    np.testing.assert_allclose(rows.battery_end_j, left_j, atol=1e-12)
    np.testing.assert_allclose(rows.transmit_j, (rows.power_w + 1.288) * rows.transmit_s)
    assert (rows.status == "delivered").any()
    assert rows.power_w.max() <= 0.1995


def test_the_access_alone_gives_a_sensible_run(run):
    found = run("usem-svm", {"link.access": "air", "rounds": 20})
    assert found.summary["delivered"] > 190
    assert found.rounds.elapsed_s.iloc[-1] == pytest.approx(20)  # it keeps the frames
    assert found.rounds.test_accuracy.iloc[-1] > 0.9


@pytest.mark.parametrize("power", ["optimal", "truncated-inversion"])
def test_it_resumes_bit_for_bit(run, power):
    changes = AIR | {"policy.power": power, "network.pilot_power_w": 0.2, "task.model": "softmax"}
    first, whole = run({}, changes), run({}, changes | {"rounds": 5})
    file = first.path / "scenario.toml"
    file.write_text(file.read_text().replace("rounds = 3", "rounds = 5"))
    found = windflower.resume(first.path, report=False)
    np.testing.assert_equal(found.weights, whole.weights)
    assert found.devices.equals(whole.devices)
    assert found.rounds.aggregation_mse.equals(whole.rounds.aggregation_mse)


def test_it_holds_a_few_updates_at_a_time():
    fed = federation(AIR | {"network.devices": 100, "task.model": "mlp"})
    plan, weights = fed.plan(), fed.model.weights
    updates = (Updates(one, 2 * weights[None], np.ones(1)) for one in plan.devices[:, None])
    tracemalloc.start()
    fed.close(plan, updates)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12 * weights.nbytes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy.aggregation": "latest-update"}, "'latest-update' needs single updates"),
        ({"policy.aggregation": "{}:median"}, "median' needs single updates"),
        (
            {"task.algorithm": "scaffold", "policy.aggregation": "inverse-participation"},
            "'scaffold' needs the aggregation 'fedavg'",
        ),
        ({"compression.bits": 8}, "compression: "),
        ({"compression.method": "sign"}, "compression: "),
        ({"link.power_min_w": 1e-6}, "link.power_min_w"),
        ({"link.deadline_s": 1e-6}, "link.deadline_s: the model does not fit"),
        ({"link.frame_s": 1, "link.model_bits": None, "downlink.enabled": False}, "model_bits"),
        ({"policy.scheduler": "oracle"}, "link.access"),
        ({"policy.power": "pagnn"}, "link.access"),
        ({"policy.power": "{}:short_beam"}, "each of the 4 antennas"),
        ({"policy.power": "truncated-inversion", "network.rician_factor": 1}, "rician_factor"),
        ({"policy.power": "least-error", "link.access": "fdma"}, "set link.access = 'air'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(run, mine, changes, message):
    changes = {key: v.format(mine) if isinstance(v, str) else v for key, v in changes.items()}
    with pytest.raises(windflower.UserError, match=message):
        run({}, AIR | ALONE | changes)


def test_impulsive_noise_has_the_characteristic_function_of_its_scale():
    def errors(alpha):
        fed = federation(AIR | {"link.noise_alpha": alpha, "policy.power": "beamforming"})
        before = fed.model.weights
        changes = play(fed, np.ones(5))[2]
        return fed.model.weights - before - changes.mean(axis=0)

    impulses = errors(1.3) / errors(2).std()
    for t in 0.5, 1, 2:
        expected = math.exp(-((t / math.sqrt(2)) ** 1.3))
        assert np.cos(t * impulses).mean() == pytest.approx(expected, abs=0.03)
