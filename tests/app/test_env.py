"""The Gymnasium environment, and an agent that leaves it for a run."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import windflower
from windflower.learning.task import Task
from windflower.server.policies.registry import policy_class

RADIO = {"task.model": "none", "rounds": 12}
LEARNING = {"rounds": 6, "task.evaluate_every": 2, "task.validation_share": 0.1}
LEARNING |= {"task.samples_per_device": 20, "energy.initial_j": 30}
FDMA = {"link.access": "fdma", "network.antennas": 1, "network.cell_radius_m": 100} | RADIO
BUFFERED = RADIO | {"timing.mode": "buffered", "timing.concurrency": 4, "timing.buffer": 2}


class Waves(windflower.Agent):
    """Every number of the observation moves its action, which often needs clipping."""

    def act(self, observation, state):
        return 2 * np.sin(
            1e3 * observation.sum() * np.arange(1, 10 * (1 + self.power + self.band) + 1)
        )


def episode(env, act, seed=None):
    """Each `info` value, as `[rounds, ...]`."""
    (observation, _), infos, ended = env.reset(seed=seed), [], False
    while not ended:
        observation, reward, ended, _, info = env.step(act(observation))
        infos.append({"validation_accuracy": np.nan} | info | {"reward": reward})
    return {key: np.array([info[key] for info in infos]) for key in infos[0]}


def assert_same(played, run):
    devices = run.devices
    spent_j = devices.receive_j + devices.compute_j + devices.transmit_j + devices.idle_j
    assert played["delivered"].any()
    np.testing.assert_array_equal(played["delivered"].ravel(), devices.status == "delivered")
    np.testing.assert_array_equal(played["spent_j"].ravel(), spent_j)
    np.testing.assert_array_equal(played["duration_s"].cumsum(), run.rounds.elapsed_s)


@pytest.mark.filterwarnings("error", "ignore:.*alternative render modes")
@pytest.mark.parametrize(
    ("scenario", "changes", "agent"),
    [
        ("usem-svm", LEARNING, windflower.Agent),
        ("usem-svm", RADIO | {"energy.battery": False}, windflower.Agent),
        ({}, FDMA, windflower.Agent(power=True, band=True)),
        ({}, BUFFERED, windflower.Agent),
    ],
)
def test_it_passes_gymnasiums_checker(scenario, changes, agent):
    check_env(windflower.Env(scenario, set=changes, agent=agent))


@pytest.mark.parametrize("name", ["usem", "random", "best-channel"])
def test_driven_by_a_built_in_scheduler_it_equals_run(run, name):
    env, scheduler = windflower.Env("usem-skewed", set=LEARNING), policy_class("scheduler", name)()

    def act(observation):
        action = -np.ones(10)
        action[scheduler.select(env.view, {})] = 1
        return action

    played = episode(env, act, seed=7)
    result = run("usem-skewed", LEARNING | {"policy.scheduler": name, "seed": 7})
    assert_same(played, result)
    np.testing.assert_array_equal(
        played["validation_accuracy"], result.rounds.validation_accuracy.ffill()
    )
    np.testing.assert_array_equal(played["reward"], result.rounds.delivered / 10)
    federation = env._federation
    np.testing.assert_equal(federation.task.named(federation.model.result), result.weights)


def test_with_no_action_the_scenarios_scheduler_decides(run):
    changes = RADIO | {"policy.scheduler": lambda view, state: [view.round % 3], "seed": 4}
    assert_same(episode(windflower.Env(set=changes), lambda _: None), run(changes=changes))


@pytest.mark.parametrize(
    ("changes", "agent", "engine"),
    [
        (FDMA, Waves(power=True, band=True), "local"),
        (RADIO | {"timing.max_s": 1}, Waves(), "local"),
        pytest.param(LEARNING, Waves(power=True), "flower", marks=pytest.mark.slow),
    ],
)
def test_an_agent_acts_in_a_run_as_it_did_in_training(run, changes, agent, engine):
    played = episode(windflower.Env({}, set=changes, agent=agent), lambda seen: agent.act(seen, {}))
    assert_same(played, run({}, changes | {"policy.scheduler": agent}, engine=engine))


def test_an_action_gives_seats_powers_and_bands(run):
    class Fixed(windflower.Agent):
        def act(self, observation, state):
            action = np.zeros((3, 10))
            action[:, [1, 4, 6]] = [0.5, 0.1, 0.9], [1, 1, -1 / 3], [0, 1, -0.5]
            return action.ravel()

    changes = FDMA | {"policy.scheduler": Fixed(power=True, band=True), "policy.per_round": 2}
    changes |= {"link.power_max_w": 0.1, "network.bandwidth_hz": 1e6, "rounds": 1}
    sent = run({}, changes).devices.query("status != 'idle'")
    assert sent.device.tolist() == [1, 6]
    assert sent.power_w.tolist() == pytest.approx([0.1, 0.001])
    assert sent.bandwidth_hz.tolist() == pytest.approx([759_747, 240_253])  # √10 to 1


def test_the_test_set_reaches_neither_agent_nor_reward(monkeypatch):
    def seen(scores):
        def reward(view, result):
            given.append(result)
            return np.nan_to_num(result.validation_accuracy)

        given = []
        monkeypatch.setattr(Task, "evaluate", lambda *_: scores)
        env = windflower.Env("usem-skewed", set=LEARNING, reward=reward)
        return env.reset(), [env.step(np.ones(10)) for _ in range(6)], given

    one = seen((0.25, 1.0))
    np.testing.assert_equal(one, seen((0.75, 2.0)))
    observation, reward, *_ = one[1][3]
    assert reward > 0.1 and observation[-1] == np.float32(reward)


def test_episodes_differ_repeat_and_avoid_the_seeds_that_people_use():
    envs = windflower.Env(set=RADIO | {"seed": 3}), windflower.Env(set=RADIO)
    seeds = [envs[0].reset()[1]["seed"] for _ in range(3)]
    assert seeds == [envs[1].reset(seed=seed)[1]["seed"] for seed in (3, None, None)]
    assert seeds[0] == 3 and seeds[1] != seeds[2] and min(seeds[1:]) >= 2**32


def test_a_wrong_order_or_action_is_refused_and_costs_no_round():
    env = windflower.Env(set=RADIO | {"rounds": 1})
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.ones(10))
    env.reset()
    for action in [0, 3], [1] * 9 + [np.nan]:
        with pytest.raises(windflower.UserError, match="give 10 numbers"):
            env.step(action)
    assert env.step(np.ones(10, bool))[2]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.ones(10))


@pytest.mark.parametrize(
    ("scenario", "changes", "agent", "message"),
    [
        ("usem-svm", RADIO, Waves(power=True), "needs a cap"),
        ({}, RADIO, Waves(band=True), "needs 'fdma'"),
        ({}, BUFFERED, Waves(power=True), "buffered rounds"),
        ({}, RADIO, Waves(least_work=0.5), "least_work"),
        ({}, RADIO, len, "should be a windflower.Agent"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(scenario, changes, agent, message):
    with pytest.raises(windflower.UserError, match=message):
        windflower.Env(scenario, set=changes, agent=agent)
