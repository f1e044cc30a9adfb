"""Buffered rounds and edge models, against synchronous rounds and against plain loops."""

import heapq

import numpy as np
import pandas as pd
import pytest

import windflower
from windflower.learning.updates import Updates
from windflower.server.round.federation import Federation

TASK = {"classes": [0, 8], "samples_per_device": 6, "size_sigma": 0.5, "test_samples": 20}
SMALL = {
    "rounds": 8,
    "network": {"devices": 6, "antennas": 8, "bandwidth_hz": 1e6},
    "compute": {"cycles_per_sample": [1e6, 2e6, 3e6, 5e6, 8e6, 13e6]},
    "task": TASK,
}
BUFFERED = {"timing.mode": "buffered", "timing.concurrency": 3, "timing.buffer": 2}
LOW = {"energy.battery_capacity_j": 0.5, "energy.arrival_rate_hz": 4, "energy.arrival_mean_j": 0.2}
RADIOS = {
    "zero forcing": {},
    "interference": {"network.receiver": "mrc", "policy.power": "max", "network.base_stations": 2},
    "frames": {"link.sinr_threshold_db": 10, "link.frame_s": 1, "round_period_s": 1.5},
    "lossy": {"link.waterfall_threshold": 300, "policy.power": "max", "link.deadline_s": 0.004},
    "batteries": LOW | {"link.model_bits": 2e6},
    "fdma": {"link.access": "fdma", "compression.bits": 4},
    "ofdma": {"link.access": "ofdma"},
    "tdma": {"link.access": "tdma", "link.model_bits": 1e6},
    "measured": {"link.access": "measured", "link.rate_bps": [1e5, 2e5, 3e5, 4e5, 5e5, 6e5]},
}


def assert_same_learning(first, second):
    for name, values in first.weights.items():
        np.testing.assert_allclose(second.weights[name], values, atol=1e-6)
        assert values.any()


@pytest.mark.parametrize("radio", RADIOS)
def test_with_the_whole_fleet_in_the_buffer_a_run_is_synchronous(run, radio):
    whole = {"timing.mode": "buffered", "timing.concurrency": 6, "timing.buffer": 6}
    plain, buffered = run(SMALL, RADIOS[radio]), run(SMALL, RADIOS[radio] | whole)
    pd.testing.assert_frame_equal(buffered.devices[plain.devices.columns], plain.devices, rtol=1e-6)
    np.testing.assert_allclose(buffered.rounds.elapsed_s, plain.rounds.elapsed_s, rtol=1e-9)
    assert_same_learning(plain, buffered)


@pytest.mark.parametrize(("busy", "buffer"), [(20, 1), (20, 5), (31, 10)])
def test_the_mean_staleness_is_that_of_the_formula(radio, busy, buffer):
    rate_bps = np.random.default_rng(0).uniform(2e5, 2e6, 60)
    changes = {"rounds": 4000 // buffer, "network.devices": 60, "network.antennas": 1}
    changes |= {"link.access": "measured", "link.rate_bps": rate_bps, "downlink.enabled": False}
    changes |= {"timing.concurrency": busy, "timing.buffer": buffer}
    run = radio(BUFFERED | changes, {"link": {"model_bits": 2e5}})
    assert (run.rounds.delivered == buffer).all()
    assert run.devices.staleness.mean() == pytest.approx((busy - 1) / buffer, rel=0.01)


def test_overlapping_uploads_interfere_as_small_time_steps_say(radio):
    changes = {"network.receiver": "mrc", "network.antennas": 1, "network.fading": "none"}
    changes |= {"policy.power": "max", "link.model_bits": 4e4, "link.waterfall_threshold": 0}
    changes |= {"network.positions_m": [[100 + 10 * n, 0] for n in range(6)], "rounds": 12}
    changes |= {"network.shadowing_db": 0}
    scenario = windflower.load_scenario(SMALL, BUFFERED | changes | {"task.model": "none"})
    received = Federation(scenario).observe().channel.gain * scenario.link.power_max_w
    run = radio({}, scenario)
    trips = run.devices.dropna(subset="end_s")
    busy = run.devices.query("round == 12 and status == 'busy'")
    # Trips that are still going interfere too, so only those that ended before them can be checked.
    known_s = run.rounds.elapsed_s.iloc[-4]
    time_s = np.arange(0, known_s, 1e-6)
    on_air = (trips.send_s.to_numpy()[:, None] <= time_s) & (
        time_s < trips.end_s.to_numpy()[:, None]
    )
    signal = on_air * received[trips.device, None]
    bits = 1e6 * np.log2(1 + signal / (1 + signal.sum(axis=0) - signal)).sum(axis=1) * 1e-6
    checked = (trips.end_s < known_s).to_numpy()
    assert checked.sum() > 10 and on_air.sum(axis=0).max() > 1 and len(busy)
    np.testing.assert_allclose(bits[checked], 4e4, rtol=1e-3)


def test_slots_never_overlap_and_no_more_are_busy_than_allowed(radio):
    trips = radio(BUFFERED | RADIOS["tdma"] | {"rounds": 30}, SMALL).devices.dropna(subset="end_s")
    trips = trips.sort_values("send_s")
    assert (trips.send_s[1:].to_numpy() >= trips.end_s[:-1].to_numpy() - 1e-12).all()
    middles_s = trips.send_s.to_numpy() + 1e-9
    busy = (trips.start_s.to_numpy()[:, None] < middles_s) & (
        middles_s < trips.end_s.to_numpy()[:, None]
    )
    assert busy.sum(axis=0).max() == 3


@pytest.mark.parametrize(
    ("keys", "weight"),
    [
        ({"timing.buffer": 2, "policy.server_rate": 0.5}, lambda s: 0.5 / 2 / np.sqrt(1 + s)),
        ({"timing.buffer": 1, "timing.mixing": 0.6}, lambda s: 0.6 * (1 + s) ** -0.5),
        (
            {"timing.buffer": 1, "timing.mixing": 0.6, "timing.hinge": 1, "timing.staleness": 10},
            lambda s: 0.6 / (1 + 10 * max(0, s - 1)),
        ),
    ],
    ids=["fedbuff", "fedasync", "hinge"],
)
def test_fedbuff_and_fedasync_equal_a_plain_event_loop(run, keys, weight):
    changes = BUFFERED | RADIOS["measured"] | keys | {"rounds": 20, "task.size_sigma": 0}
    changes |= {"downlink.enabled": False, "policy.scheduler": "round-robin"}
    finished = run(SMALL, changes)
    task = Federation(finished.scenario).task
    trips = finished.devices.dropna(subset="end_s")
    begun = [(each.start_s, each.device) for each in trips.itertuples()]
    trip_s = 785 * 32 / np.arange(1e5, 7e5, 1e5) + 6 * np.array([1, 2, 3, 5, 8, 13]) / 500
    events = [(start_s + 1e-9, "start", device) for start_s, device in begun]
    heapq.heapify(events)
    model, version, flying, buffer = task.initial_weights(), 0, {}, []
    while events:
        at_s, kind, device = heapq.heappop(events)
        if kind == "start":
            (update,) = task.train(version + 1, model, np.array([device]), np.array([6]))
            flying[device] = version, model, update.weights[0].copy()
            heapq.heappush(events, (at_s - 1e-9 + trip_s[device], "end", device))
            continue
        since, old, trained = flying.pop(device)
        buffer.append(
            weight(version - since) * (trained - (model if "timing.mixing" in keys else old))
        )
        if len(buffer) == keys["timing.buffer"]:
            model, version, buffer = (model + sum(buffer)).astype(np.float32), version + 1, []
    assert version == 20 and trips.staleness.max() >= 2
    for name, values in task.named(model).items():
        np.testing.assert_allclose(finished.weights[name], values, atol=1e-6)


def test_a_period_steps_the_server_and_a_time_ends_the_run(run):
    changes = {"timing.mode": "buffered", "timing.period_s": 0.1, "timing.max_s": 0.55}
    finished = run(SMALL, changes | {"task.evaluate_every": 4})
    np.testing.assert_allclose(finished.rounds.elapsed_s, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    assert finished.rounds.test_accuracy.notna().tolist() == [False] * 3 + [True, False, True]
    assert finished.scenario.rounds == 8 and finished.summary["busy"]
    assert windflower.resume(finished.path, report=False).summary == finished.summary
    assert "Raise rounds" in run(SMALL, {"timing.max_s": 1e4}).summary["notes"][-1]


def test_the_last_step_before_a_time_limit_has_a_full_buffer(radio):
    rounds = radio(BUFFERED | {"rounds": 100, "timing.max_s": 0.4}, SMALL).rounds
    assert (rounds.delivered == 2).all()
    assert rounds.elapsed_s.iloc[-2] < 0.4 <= rounds.elapsed_s.iloc[-1]


@pytest.mark.parametrize("links", [RADIOS["measured"], {"downlink.rate_bps": 1e5}])
def test_on_private_links_no_download_waits_for_another(radio, links):
    changes = BUFFERED | links | {"rounds": 40, "timing.buffer": 1}
    trips = radio(changes, SMALL).devices.dropna(subset="end_s")
    later_s = trips.start_s[trips.start_s > 0].to_numpy()
    assert len(later_s) > 30
    np.testing.assert_allclose(abs(later_s[:, None] - trips.end_s.to_numpy()).min(1), 0, atol=1e-9)


def test_a_battery_that_runs_out_on_air_ends_the_upload(radio):
    """The quote holds for one step's fading, and a long upload meets many."""
    changes = BUFFERED | {"link.access": "fdma", "network.antennas": 1, "policy.power": "max"}
    changes |= {"link.model_bits": 2e5, "downlink.enabled": False, "timing.buffer": 1}
    changes |= LOW | {"energy.battery_capacity_j": 0.2, "rounds": 200}
    rows = radio(changes, SMALL).devices
    late = rows.query("status == 'late'")
    assert len(late) and (late.end_s - late.send_s < 3).all()
    np.testing.assert_allclose(late.battery_end_j, 0, atol=1e-12)
    spent_j = rows.idle_j + rows.compute_j + rows.transmit_j + rows.overflow_j
    left_j = rows.battery_start_j + rows.harvested_j - spent_j
    np.testing.assert_allclose(rows.battery_end_j, left_j, atol=1e-12)


def test_only_the_updates_in_flight_are_kept():
    federation = Federation(windflower.load_scenario(SMALL, BUFFERED))
    while not federation.finished:
        plan = federation.plan()
        federation.close(plan, federation.train(plan))
        waiting = federation.state()["model"]["in_flight"]
        assert sorted(map(int, waiting)) == federation.emulator._trips.busy.nonzero()[0].tolist()


EDGES = {"network.base_stations": 3, "hierarchy.cloud_every": 1}


@pytest.mark.parametrize(
    "changes",
    [{}, {"policy.per_round": 2, "policy.optimizer": "adam", "compression.bits": 6}, BUFFERED],
    ids=["all", "some", "buffered"],
)
def test_with_a_cloud_average_in_every_round_a_hierarchy_is_fedavg(run, changes):
    free = {"hierarchy.backhaul_bps": 1e30}
    assert_same_learning(
        run(SMALL, changes | {"network.base_stations": 3}), run(SMALL, changes | EDGES | free)
    )


def test_a_hierarchy_equals_a_plain_loop_and_pays_for_its_backhaul(run):
    changes = EDGES | {"hierarchy.cloud_every": 4, "hierarchy.backhaul_bps": 1e5}
    changes |= {"link.waterfall_threshold": 0}
    finished = run(SMALL, changes)
    federation = Federation(finished.scenario)
    task, station, samples = federation.task, federation.station, federation.task.samples
    cloud = task.initial_weights()
    for first in 1, 5:
        edges = dict.fromkeys(set(station), cloud)
        for round in range(first, first + 4):
            for edge, model in edges.items():
                own = np.flatnonzero(station == edge)
                trained = np.vstack(
                    [u.weights for u in task.train(round, model, own, samples[own])]
                )
                edges[edge] = np.average(trained, 0, samples[own]).astype(np.float32)
        sizes = [samples[station == edge].sum() for edge in edges]
        cloud = np.average(list(edges.values()), 0, sizes).astype(np.float32)
    assert len(edges) > 1
    for name, values in task.named(cloud).items():
        np.testing.assert_allclose(finished.weights[name], values, atol=1e-6)

    flat = run(SMALL, changes | {"hierarchy.cloud_every": None}).rounds
    backhaul_s = np.tile([0, 0, 0, 2 * 785 * 32 / 1e5], 2)
    np.testing.assert_allclose(finished.rounds.elapsed_s - flat.elapsed_s, backhaul_s.cumsum())
    np.testing.assert_allclose(finished.rounds.backhaul_j, 3 * 10 * backhaul_s)
    idling_j = 6 * 0.01 * backhaul_s
    np.testing.assert_allclose(
        finished.rounds.energy_j - flat.energy_j, 30 * backhaul_s + idling_j, atol=1e-12
    )


def playing(changes):
    """Rounds in which every device adds 1 to each value. Yields each outcome with the models."""
    federation = Federation(windflower.load_scenario(SMALL, EDGES | changes))
    while not federation.finished:
        plan = federation.plan()
        start = federation.learner.weights_for(plan, plan.devices)
        outcome = federation.close(plan, [Updates(plan.devices, start + 1, np.ones(len(start)))])
        yield outcome, federation.model.weights[0], federation.model.state["edges"][:, 0].copy()


def test_unbiased_weights_stay_unbiased_at_the_edges_and_over_a_lossy_backhaul():
    scheduler = {"name": "unbiased-harvesting", "cycle_rounds": [1, 2, 3, 4, 3, 2]}
    changes = {"policy.scheduler": scheduler, "policy.aggregation": "unbiased-harvesting"}
    changes |= {"rounds": 1200, "hierarchy.cloud_every": 3, "hierarchy.backhaul_per": 0.4}
    cloud = [model for _, model, _ in playing(changes | {"link.waterfall_threshold": 0})][2::3]
    assert cloud[-1] == pytest.approx(1200, rel=0.06)
    assert (np.diff(cloud) == 0).mean() > 0.03


def test_stations_that_report_by_themselves_are_mixed_in_by_their_staleness():
    changes = {"rounds": 60, "hierarchy.cloud_every": 2, "hierarchy.mixing": 0.5}
    cloud, version, edges, steps, since = 0.0, 0, np.zeros(3), np.zeros(3), np.zeros(3)
    for outcome, found, found_edges in playing(changes | {"policy.per_round": 1}):
        for station in outcome.arrivals.station[
            outcome.devices[outcome.arrivals.settlement.delivered]
        ]:
            edges[station], steps[station] = edges[station] + 1, steps[station] + 1
            if steps[station] == 2:
                share, version = 0.5 / np.sqrt(1 + version - since[station]), version + 1
                cloud = (1 - share) * cloud + share * edges[station]
                edges[station], steps[station], since[station] = cloud, 0, version
        np.testing.assert_allclose([found, *found_edges], [cloud, *edges], rtol=1e-5)
    assert version > 20


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (BUFFERED | {"link.access": "noma"}, "cannot be buffered"),
        (BUFFERED | {"task.algorithm": "scaffold"}, "needs updates of the present model"),
        (BUFFERED | {"policy.scheduler": "oracle"}, "buffered rounds overlap"),
        (BUFFERED | {"timing.concurrency": 7}, "takes 6 devices at once"),
        (EDGES | {"task.algorithm": "fednova"}, "it averages models"),
        (EDGES | {"policy.aggregation": "latest-update"}, "with `weights`"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(run, changes, cause):
    with pytest.raises(windflower.UserError, match=cause):
        run(SMALL, changes)


class Unweighted(windflower.Aggregation):
    def combine(self, view, uploads, state):
        raise AssertionError("edges use the weights")

    def weights(self, view, devices, chance):
        return np.full(len(devices), np.nan)


def test_edges_refuse_weights_that_are_no_numbers(run):
    with pytest.raises(windflower.UserError, match=r"policy\.aggregation: in round 1 its weights"):
        run(SMALL, EDGES | {"policy.aggregation": Unweighted})


def test_a_device_that_leaves_during_its_trip_fails_and_pays_for_what_it_did(radio, tmp_path):
    (file := tmp_path / "on.csv").write_text("device,start_s,end_s\n0,0,inf\n1,0,1.5\n")
    changes = {"rounds": 3, "network.devices": 2, "mobility.availability_file": file}
    changes |= {"timing.mode": "buffered", "timing.period_s": 1, "link.model_bits": 1e3}
    changes |= {"compute.cycles_per_sample": 2e9, "task.samples_per_device": 1}
    rows = radio(changes | {"downlink.enabled": False}, {}).devices.query("device == 1")
    assert rows.status.tolist() == ["busy", "busy", "failed"]
    np.testing.assert_allclose(rows.compute_s, [1, 1, 0])
    assert rows.trip_j.iloc[-1] == pytest.approx(1e-28 * 0.5e9**3 * 2)
