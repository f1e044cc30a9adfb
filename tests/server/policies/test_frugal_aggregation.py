import numpy as np
import pytest

import windflower
from windflower.learning.updates import Updates
from windflower.server.round.federation import Federation


def steps(changes, change_of):
    """Each round's arrivals and step, when device k's update is `change_of(round)[k]`."""
    federation = Federation(windflower.load_scenario("usem-svm", changes))
    while not federation.finished:
        plan, before = federation.plan(), federation.model.weights
        trained = (before + change_of(plan.round)[plan.devices]).astype(np.float32)
        chunks = np.array_split(np.arange(len(plan.devices)), 2)
        updates = [Updates(plan.devices[c], trained[c], np.zeros(len(c))) for c in chunks if len(c)]
        outcome = federation.close(plan, updates)
        yield plan.devices[outcome.arrivals.settlement.delivered], federation.model.weights - before


def noise(round):
    return np.random.default_rng(round).normal(size=(10, 785))


UNEVEN = {"rounds": 25, "link.sinr_threshold_db": 33}


def test_the_plain_mean_ignores_the_sizes_of_the_data_sets():
    changes = UNEVEN | {"policy.aggregation": "mean", "task.samples_per_device": [2, 20] * 5}
    heard = [(n, *each) for n, each in enumerate(steps(changes, noise), 1) if len(each[0]) > 1]
    assert heard
    for round, arrived, step in heard:
        np.testing.assert_allclose(step, noise(round)[arrived].mean(axis=0), atol=1e-5)


def test_mifa_is_the_mean_of_the_table_of_latest_updates():
    sizes = np.arange(2, 22, 2)
    changes = UNEVEN | {"policy.aggregation": "latest-update", "task.samples_per_device": sizes}
    table, counts = np.zeros((10, 785)), set()
    for round, (arrived, step) in enumerate(steps(changes, noise), 1):
        table[arrived] = noise(round)[arrived]
        expected = np.average(table, axis=0, weights=sizes) * bool(len(arrived))
        np.testing.assert_allclose(step, expected, atol=1e-5)
        counts.add(len(arrived))
    assert len(counts) > 2


def test_fedvarp_follows_its_recursion():
    choice = {"name": "latest-update", "variance_reduced": True}
    table, mean = np.zeros((10, 785)), np.zeros(785)
    for round, (arrived, step) in enumerate(
        steps(UNEVEN | {"policy.aggregation": choice}, noise), 1
    ):
        news = noise(round)[arrived] - table[arrived]
        np.testing.assert_allclose(step, mean + news.mean(axis=0) if len(news) else 0, atol=1e-5)
        mean += news.sum(axis=0) / 10
        table[arrived] = noise(round)[arrived]
    assert table.any()


@pytest.mark.parametrize(
    "half_arrive_rarely",
    [
        {"energy.arrival_rate_hz": [9] * 20 + [0.4] * 20, "link.sinr_threshold_db": 0},
        {
            "network.positions_m": [[50, 0]] * 20 + [[400, 0]] * 20,
            "link": {"per_max": 0.1, "waterfall_threshold": 0.2, "power_max_w": 2e-3},
            "policy.power": "max",
            "round_period_s": 3,
        },
    ],
    ids=["empty batteries", "lost packets"],
)
def test_inverse_participation_restores_the_share_of_rare_devices(half_arrive_rarely):
    def share_of_the_rare(aggregation):
        changes = {"network.devices": 40, "rounds": 150, "policy.aggregation": aggregation}
        total = sum(step for _, step in steps(changes | half_arrive_rarely, lambda _: own_axis))
        return total[20:40].sum() / total.sum()

    own_axis = np.eye(40, 785)
    assert share_of_the_rare("fedavg") < 0.3
    assert share_of_the_rare("inverse-participation") == pytest.approx(0.5, abs=0.05)
