"""The digital access methods, through whole runs, against their textbook formulas."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import gamma, kstest

import windflower
from windflower.server.round.federation import Federation

GREEDY = Path(__file__).parents[1] / "server" / "reckless.py"
N0, DISTANCES_M = 10 ** (-20.4), np.array([100, 200, 300, 400])
GAIN = 10 ** (-(128.1 + 37.6 * np.log10(DISTANCES_M / 1000)) / 10)
FOUR = {
    "rounds": 2,
    "network": {"devices": 4, "antennas": 1, "bandwidth_hz": 1e6, "noise_figure_db": 0}
    | {"positions_m": [[each, 0] for each in DISTANCES_M.tolist()], "shadowing_db": 0}
    | {"path_loss_exponent": 3.76, "reference_gain_db": -128.1, "reference_distance_m": 1000}
    | {"fading": "none"},
    "link": {"model_bits": 1e6, "power_max_w": 0.01, "circuit_power_w": 0, "deadline_s": 30}
    | {"waterfall_threshold": 0},
    "downlink": {"enabled": False},
    "compute": {"cycles_per_sample": [1e8, 2e8, 3e8, 4e8], "cpu_min_hz": 1e9},
    "policy": {"power": "max"},
    "task": {"model": "none", "samples_per_device": 1},
}
COMPUTE_S = np.array([0.1, 0.2, 0.3, 0.4])


def first_round(run):
    return run.devices.query("round == 1"), run.rounds.elapsed_s[0]


def view_of(changes, base=FOUR):
    return Federation(windflower.load_scenario(base, changes)).observe()


def test_equal_bands_take_the_time_that_shannon_gives(radio):
    rows, took_s = first_round(radio({"link.access": "fdma"}, FOUR))
    rate = 250e3 * np.log2(1 + 0.01 * GAIN / (N0 * 250e3))
    np.testing.assert_allclose(rows.transmit_s, 1e6 / rate)
    assert took_s == pytest.approx(1.109505, abs=1e-6)
    assert list(rows.bandwidth_hz) == [250e3] * 4 and list(rows.bits) == [1e6] * 4


def test_the_band_of_a_silenced_device_goes_to_the_others(radio):
    changes = {"link.access": "fdma", "policy.power": "optimal", "link.deadline_s": 0.65}
    rows, _ = first_round(radio(changes, FOUR))
    assert list(rows.status) == ["delivered"] * 3 + ["silenced"]
    np.testing.assert_allclose(rows.bandwidth_hz[:3], 1e6 / 3)
    np.testing.assert_allclose(rows.transmit_s[:3], 0.65)


def test_a_policy_gets_no_more_than_there_is():
    everyone, given = np.arange(4), windflower.Resources
    view = view_of({"link.access": "fdma"})
    quote = view.quote(everyone, resources=given([3e6, 1e6, 0, 4e6], cpu_hz=1e12, power_w=5))
    np.testing.assert_allclose(quote.link.bandwidth_hz, [375e3, 125e3, 500e3])
    assert quote.devices.tolist() == [0, 1, 3] and set(quote.transfer.power_w) == {0.01}
    assert set(quote.computing.cpu_hz) == {2e9}
    view = view_of({"link.access": "ofdma", "link.blocks": 5})
    assert view.quote(everyone, resources=given(block=[4, 4, 5, 0])).devices.tolist() == [0, 3]
    with pytest.raises(windflower.UserError, match="'tdma' has block to give"):
        view_of({"link.access": "tdma"}).quote(everyone, resources=given(bandwidth_hz=1e5))
    with pytest.raises(windflower.UserError, match=r"cpu_hz was \[1, nan"):
        view.quote(everyone, resources=given(cpu_hz=[1, np.nan, 1, 1]))


@pytest.mark.parametrize("order", [None, [3, 2, 1, 0]])
def test_slots_follow_one_another(order):
    view = view_of({"link.access": "tdma"})
    quote = view.quote(np.arange(4), resources=windflower.Resources(block=order))
    slot_s, clock_s, end_s = 1 / np.log2(1 + 0.01 * GAIN / (N0 * 1e6)), 0, np.empty(4)
    for device in order or range(4):
        end_s[device] = clock_s = max(clock_s, COMPUTE_S[device]) + slot_s[device]
    np.testing.assert_allclose(quote.end_s, end_s)


def test_waiting_for_a_slot_is_idling(radio):
    changes = {"link.access": "tdma", "link.model_bits": 5e6, "energy.idle_power_w": 0.5}
    rows, took_s = first_round(radio(changes, FOUR))
    assert took_s == pytest.approx(0.1 + rows.transmit_s.sum())
    np.testing.assert_allclose(rows.idle_j, 0.5 * (took_s - rows.compute_s - rows.transmit_s))


def test_each_block_has_its_own_interference(radio):
    heard_w = np.array([1e-15, 3e-15, 5e-15, 7e-15, 9e-15])
    changes = {"link.access": "ofdma", "link.blocks": 5, "link.block_interference_w": heard_w}
    rows = radio(changes | {"rounds": 20}, FOUR).devices
    block = rows.block.astype(int)
    sinr = 0.01 * GAIN[rows.device] / (N0 * 2e5 + heard_w[block])
    np.testing.assert_allclose(rows.sinr, sinr)
    np.testing.assert_allclose(rows.transmit_s, 1e6 / (2e5 * np.log2(1 + sinr)))
    assert (block.groupby(rows["round"]).nunique() == 4).all()
    assert (block.groupby(rows.device).nunique() > 2).all()


def test_a_policy_may_size_the_blocks():
    heard_w = np.array([1e-15, 3e-15, 5e-15, 7e-15])
    view = view_of({"link.access": "ofdma", "link.block_interference_w": heard_w})
    given = windflower.Resources([2e5, 6e5, 9e9, 12e5], block=[3, 1, 1, 0])
    quote, band_hz = view.quote(np.arange(4), resources=given), np.array([1e5, 3e5, 6e5])
    sinr = 0.01 * GAIN[[0, 1, 3]] / (N0 * band_hz + heard_w[[3, 1, 0]])
    np.testing.assert_allclose(quote.transfer.transmit_s, 1e6 / (band_hz * np.log2(1 + sinr)))


def test_each_block_fades_by_itself():
    changes = {"network.fading": "rayleigh", "network.antennas": 3, "link.blocks": 2000}
    view = view_of(changes | {"link.access": "ofdma", "link.model_bits": 100})
    fading = view.access.block_gain(view.channel) / (GAIN / (N0 * 500))[:, None]
    assert kstest(fading.ravel(), gamma(3).cdf).pvalue > 0.01


NOMA = {"link.access": "noma", "policy.power": "optimal", "link.power_max_w": None}


def test_noma_powers_of_the_worked_example(radio):
    place_m = 1000 * (10**-12.81 / (np.array([4, 2, 1]) * N0 * 1e6)) ** (1 / 3.76)
    changes = {"network.devices": 3, "network.positions_m": [[each, 0] for each in place_m]}
    changes |= {"compute.cycles_per_sample": 0, "link.deadline_s": 0.5}
    rows, _ = first_round(radio(NOMA | changes, FOUR))
    np.testing.assert_allclose(rows.power_w, [12, 6, 3])
    assert list(rows.block) == [0, 1, 2] and set(rows.status) == {"delivered"}


@pytest.mark.parametrize("seed", range(12))
def test_noma_finds_the_least_powers_if_any_order_has_them(seed):
    rng = np.random.default_rng(seed)
    cap_w = 10 ** rng.uniform(-2.3, -0.5, 4 if seed % 2 else 1) * np.ones(4)
    changes = {"seed": seed, "network.fading": "rayleigh", "link.deadline_s": 0.8}
    view = view_of(NOMA | changes | {"link.power_max_w": cap_w})
    gain, target, totals = view.channel.gain, 2**1.25 - 1, []
    for place in map(np.array, itertools.permutations(range(4))):
        rows = target * (place > place[:, None]) - np.eye(4)
        bounds = np.column_stack([np.zeros(4), cap_w * gain])
        found = linprog(1 / gain, rows, np.full(4, -target), bounds=bounds)
        totals += [found.fun] * found.success
    quote = view.quote(np.arange(4))
    assert (len(quote.devices) == 4) == bool(totals)
    if totals and not seed % 2:
        assert quote.transfer.power_w.sum() == pytest.approx(min(totals))


def test_an_upload_that_is_not_decoded_stays_in_the_air(radio):
    changes = {"link.access": "noma", "link.sinr_threshold_db": 0, "link.frame_s": 2}
    changes |= {"network.positions_m": [[100, 0], [101, 0], [102, 0], [300, 0]]}
    rows, _ = first_round(radio(changes, FOUR))
    received = 10 ** (-3.76 * np.log10(np.array([100, 101, 102, 300]) / 1000) - 14.81) / (N0 * 1e6)
    np.testing.assert_allclose(rows.sinr, received / (1 + received.sum() - received))
    assert set(rows.status) == {"lost"}


def test_measured_rates_hold_both_ways(radio):
    rate_bps = np.array([1e5, 1e6, 5e6, 2e4])
    changes = {"link.access": "measured", "link.rate_bps": rate_bps, "downlink.enabled": True}
    rows, _ = first_round(radio(changes | {"policy.power": "optimal"}, FOUR))
    assert list(rows.status) == ["delivered"] * 3 + ["silenced"]
    np.testing.assert_allclose(rows[["transmit_s", "receive_s"]][:3].T, [1e6 / rate_bps[:3]] * 2)
    np.testing.assert_allclose(rows.transmit_j, 0.01 * rows.transmit_s)
    rows, _ = first_round(radio(changes | {"downlink.rate_bps": 4e6}, FOUR))
    assert set(rows.receive_s) == {0.25} and rows.status.iloc[3] == "late"


def test_a_trace_of_rates_follows_the_clock(radio, tmp_path):
    (file := tmp_path / "rates.csv").write_text("time_s;rate\n110;4e6\n100;2e6\n120;0\n")
    changes = {"link.access": "measured", "link.rate_file": file, "policy.power": "optimal"}
    rows = radio(changes | {"round_period_s": 5, "rounds": 8}, FOUR).devices.query("device == 0")
    np.testing.assert_allclose(rows.transmit_s, [0.5, 0.5, 0.25, 0.25, 0, 0, 0.5, 0.5])
    file.write_text("time_s,a\n0,1\n1,\n")
    with pytest.raises(windflower.UserError, match="line 3: a row needs"):
        radio(changes, FOUR)
    file.write_text("time_s,a,b\n0,1,2\n")
    with pytest.raises(windflower.UserError, match="2 columns beside time_s"):
        radio(changes, FOUR)


@pytest.mark.parametrize("first_s", [0, 1_700_000_000])
def test_a_round_meets_its_own_row_of_rates_whatever_the_rounding(radio, tmp_path, first_s):
    rows = (f"{first_s + row / 10:.1f},{row + 1}e8" for row in range(10))
    (file := tmp_path / "rates.csv").write_text("\n".join(["time_s,rate", *rows]))
    changes = {"link.access": "measured", "link.rate_file": file, "network.bandwidth_hz": 1e8}
    changes |= {"round_period_s": 0.1, "rounds": 30, "compute.cycles_per_sample": 0}
    rows = radio(changes, FOUR).devices.query("device == 0")
    np.testing.assert_allclose(1e6 / rows.transmit_s, 1e8 * np.tile(np.arange(1, 11), 3))


def test_a_device_sends_the_bits_that_it_was_given(run):
    task = {"classes": [0, 8], "samples_per_device": 6, "test_samples": 20}
    base = {"rounds": 2, "link": {"access": "fdma"}, "task": task, "compression": {"bits": 16}}
    own = run(base, {"policy.allocation": f"{GREEDY}:four_bits"})
    plain = run(base, {"compression.bits": 4})
    assert own.devices.equals(plain.devices)
    np.testing.assert_equal(own.weights, plain.weights)
    with pytest.raises(windflower.UserError, match=r"set compression\.bits"):
        run(base, {"policy.allocation": f"{GREEDY}:four_bits", "compression.bits": None})


@pytest.mark.parametrize("radio_keys", [{"network.receiver": "zf"}, {"link.access": "ofdma"}])
def test_a_station_chosen_for_a_round_serves_as_if_it_always_had(radio, radio_keys):
    def rows(association):
        changes = {"rounds": 3, "network.base_stations": 3, "energy.battery": False}
        changes |= radio_keys | {"policy.association": f"{GREEDY}:{association}"}
        return radio(changes, {}).devices.set_index("round")[["station", "sinr", "receive_s"]]

    moving, fixed = rows("Restless"), rows("shifted_by_two")
    assert moving.loc[2].equals(fixed.loc[2])
    assert (moving.station[3].to_numpy() != fixed.station[3].to_numpy()).all()


@pytest.mark.parametrize(("fading", "per"), [("none", 0.095), ("rayleigh", 0.233)])
def test_the_error_rate_is_higher_on_a_faded_sinr_than_on_the_mean(fading, per):
    changes = {"link.access": "ofdma", "link.blocks": 10_000, "network.fading": fading}
    changes |= {
        "link.model_bits": 10,
        "link.waterfall_threshold": 0.1 * 0.01 * GAIN[0] / (N0 * 100),
    }
    view = view_of(changes | {"network.positions_m": [[100, 0]] * 4})
    sinr = 0.01 * view.access.block_gain(view.channel)
    assert view.link.error_rate(sinr).mean() == pytest.approx(per, abs=0.004)


def test_a_broadcast_to_ten_faded_links_has_the_mean_efficiency_of_the_formula(radio):
    changes = {"rounds": 3000, "network.devices": 10, "network.positions_m": [[100, 0]] * 10}
    changes |= {"network.fading": "rayleigh", "compute.cycles_per_sample": 0, "link.access": "tdma"}
    changes |= {"downlink.enabled": True, "downlink.power_w": 100 * N0 * 1e6 / GAIN[0]}
    rows = radio(changes | {"energy.battery": False}, FOUR).devices.query("device == 0")
    assert (1 / rows.receive_s).mean() == pytest.approx(2.9065, abs=0.06)
