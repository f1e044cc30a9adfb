import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import windflower
from windflower.server.round.federation import Federation

ROUNDS, DEVICES, DECAY = 40, 20, 0.25
CONSTANTS = {"smoothness": 4, "strong_convexity": 1, "zeta_1": 3, "zeta_2": 0.2, "initial_gap": 5}


@pytest.fixture
def scenario(tmp_path):
    """Softmax regression on three classes. Two devices get no harvest in rounds 11 to 20."""
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    angles = 2 * np.pi * labels / 3 + rng.normal(0, 0.5, 300)
    inputs = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    np.savez(tmp_path / "data.npz", x_train=inputs, y_train=labels, x_test=inputs, y_test=labels)
    harvest_j = np.full((ROUNDS, DEVICES), 10.0)
    harvest_j[10:20, :2] = 0
    header = ",".join(f"device_{each}" for each in range(DEVICES))
    np.savetxt(tmp_path / "harvest.csv", harvest_j, "%g", ",", header=header, comments="")
    return {
        "extends": "hamdi-radio",
        "rounds": ROUNDS,
        "network": {"devices": DEVICES},
        "link": {"sinr_threshold_db": 0},
        "energy": {"harvest_file": str(tmp_path / "harvest.csv"), "battery_capacity_j": 2},
        "task": {
            "dataset": str(tmp_path / "data.npz"),
            "pixels": "raw",
            "split": "dirichlet",
            "dirichlet_alpha": 0.1,
            "model": "softmax",
            "weight_decay": DECAY,
        },
    }


@pytest.mark.parametrize("stations", [1, 4])
def test_the_measured_gap_stays_under_a_bound_that_says_something(run, scenario, stations):
    data = np.load(scenario["task"]["dataset"])
    rows, truth = np.c_[data["x_train"], np.ones(300)], np.eye(3)[data["y_train"]]

    def loss(flat):
        scores = rows @ flat.reshape(3, 3).T
        value = np.mean(logsumexp(scores, axis=1) - (scores * truth).sum(axis=1))
        gradient = (softmax(scores, axis=1) - truth).T @ rows / len(rows)
        return value + DECAY / 2 * flat @ flat, gradient.ravel() + DECAY * flat

    least = minimize(loss, np.zeros(9), jac=True, options={"gtol": 1e-10}).fun
    # Softmax curves by at most 1/2. A sample's gradient, decay aside, has a norm of at most
    # g = sqrt(2) |row|; so from 0 the weights stay within g / DECAY, and with decay it is 2g.
    smoothness = np.linalg.eigvalsh(rows.T @ rows / len(rows))[-1] / 2 + DECAY
    initial_gap = loss(np.zeros(9))[0] - least
    changes = {"task.learning_rate": float(1 / smoothness), "network.base_stations": stations}
    result = run(scenario, changes)
    bound = windflower.convergence_bound(
        result,
        smoothness=smoothness,
        strong_convexity=DECAY,
        zeta_1=8 * (rows**2).sum(axis=1).max(),
        zeta_2=0,
        initial_gap=initial_gap,
    )

    federation, gaps = Federation(windflower.load_scenario(scenario, changes)), []
    while not federation.finished:
        plan = federation.plan()
        federation.close(plan, federation.train(plan))
        named = federation.task.named(federation.model.weights)
        flat = np.c_[named["dense1.weight"], named["dense1.bias"]].ravel().astype(np.float64)
        gaps.append(loss(flat)[0] - least)
    gaps = np.array(gaps)
    np.testing.assert_array_equal(named["dense1.weight"], result.weights["dense1.weight"])

    assert result.rounds.delivered.tolist() == [20] * 10 + [18] * 10 + [20] * 20
    assert (gaps <= bound).all()
    assert bound[0] < 4 * gaps[0] and bound[-1] < 0.05 * initial_gap
    # Without its terms for the absent devices, the bound would be broken.
    assert gaps[19] > initial_gap * (1 - DECAY / smoothness) ** 20


def test_it_is_the_sum_of_products_that_the_paper_prints(radio):
    result = radio({"rounds": 12, "link.sinr_threshold_db": 32, "task.size_sigma": 1.0})
    absent = result.devices.query("status != 'delivered'").groupby("round").samples.sum()
    share = absent.to_numpy() / result.devices.query("round == 1").samples.sum()
    a, b = 2 * 3 / 4 * share, 1 - 1 / 4 + 4 * 1 * 0.2 / 4 * share
    printed = [
        sum(b[t + 1 : i + 1].prod() * a[t] for t in range(i + 1)) + 5 * b[: i + 1].prod()
        for i in range(12)
    ]
    assert len(set(share)) > 3
    np.testing.assert_allclose(windflower.convergence_bound(result, **CONSTANTS), printed)


def test_where_a_round_can_raise_the_loss_the_growth_is_not_damped(radio):
    result = radio({"rounds": 3, "policy.scheduler": "round-robin", "energy.initial_j": 50})
    bound = windflower.convergence_bound(result, **CONSTANTS | {"zeta_1": 0, "zeta_2": 1})
    np.testing.assert_allclose(bound, [10, 20, 40])


def test_it_refuses_runs_and_constants_that_the_theorem_does_not_cover(run):
    result = run(changes={"rounds": 1, "policy.server_momentum": 0.5})
    with pytest.raises(windflower.UserError, match=r"1 / smoothness = 0.25, no policy.server_mom"):
        windflower.convergence_bound(result, **CONSTANTS)
    with pytest.raises(windflower.UserError, match="strong_convexity <= smoothness"):
        windflower.convergence_bound(result, **CONSTANTS | {"strong_convexity": 5})


@pytest.mark.parametrize(
    "changes",
    [{"timing.mode": "buffered"}, {"hierarchy.cloud_every": 2}, {"link.access": "air"}],
)
def test_it_refuses_stale_or_noisy_averages(run, scenario, changes):
    result = run(scenario, {"rounds": 2, "task.learning_rate": 0.25} | changes)
    with pytest.raises(windflower.UserError, match=next(iter(changes))):
        windflower.convergence_bound(result, **CONSTANTS)


def test_it_refuses_a_run_whose_scheduler_cut_the_work(run, scenario, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from windflower import Selection\n"
        "def half(view, state):\n    return Selection(view.online, view.fleet.samples // 2)\n"
    )
    changes = {"rounds": 1, "task.learning_rate": 0.25, "policy.scheduler": "usem"}
    assert len(windflower.convergence_bound(run(scenario, changes), **CONSTANTS)) == 1
    halved = run(scenario, changes | {"policy.scheduler": f"{tmp_path}/mine.py:half"})
    with pytest.raises(windflower.UserError, match=r"run with a scheduler that leaves each device"):
        windflower.convergence_bound(halved, **CONSTANTS)
