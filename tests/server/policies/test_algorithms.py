"""Each algorithm against its paper's loop, written out here with torch.optim."""

import numpy as np
import pytest
import torch

import windflower
from windflower.learning.updates import Updates
from windflower.server.round.federation import Federation

SIZES, RATE, ROUNDS = [6, 10, 14], 0.2, 4
MODEL = """
from torch import nn
def net(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, classes))
"""


def test_the_limits_on_quadratic_losses_are_the_known_ones():
    """Losses a (x - e)^2 / 2, with unequal steps. Only SCAFFOLD finds the true optimum, 2."""
    curvature, optimum, steps = np.array([1, 2, 4]), np.array([0, 1, 3]), np.array([1, 5, 10])
    limits = {"fedavg": 2.283341, "fedprox": 2.241608, "fednova": 1.581129, "scaffold": 2}
    for name, limit in limits.items():
        algorithm = {"name": name} | ({"mu": 1} if name == "fedprox" else {})
        changes = {"ideal": True, "network.devices": 3, "task.algorithm": algorithm}
        federation = Federation(
            windflower.load_scenario("usem-svm", changes | {"task.learning_rate": 0.05})
        )
        while not federation.finished:
            _, start, devices, _, mu, offsets = federation.assign(plan := federation.plan())[0]
            x = np.tile(start, (3, 1))
            for step in range(10):
                gradient = curvature[:, None] * (x - optimum[:, None]) + mu * (x - start)
                x -= (
                    0.05
                    * (gradient + (0 if offsets is None else offsets))
                    * (step < steps[:, None])
                )
            federation.close(plan, [Updates(devices, x, np.zeros(3), steps)])
        assert federation.model.weights == pytest.approx(limit, abs=2e-5), name


def by_hand(name, task, inputs, labels, arrivals, momentum):
    """Every sample of a device is the same, so no order of batches matters."""
    module = task.module(task.initial_weights()).double()
    vector = torch.nn.utils.parameters_to_vector
    x = vector(module.parameters()).detach()
    server, own = torch.zeros_like(x), torch.zeros(3, len(x), dtype=x.dtype)
    for arrived in arrivals:
        before, updates, reaches = server.clone(), [], []
        for k in arrived:
            y = x.clone().requires_grad_()
            probe = torch.zeros(1, dtype=x.dtype, requires_grad=True)
            optimizer = torch.optim.SGD([y, probe], RATE, momentum)
            for _ in range(SIZES[k] // 2):
                torch.nn.utils.vector_to_parameters(y.detach(), module.parameters())
                loss = torch.nn.functional.cross_entropy(module(inputs[k][None]), labels[k][None])
                y.grad = vector(torch.autograd.grad(loss, list(module.parameters())))
                y.grad += {"fedprox": 0.5 * (y.detach() - x), "scaffold": before - own[k]}.get(
                    name, 0
                )
                probe.grad = -torch.ones_like(probe)
                optimizer.step()
            updates.append(y.detach() - x)
            reaches.append(probe.item())
            news = -before - updates[-1] / reaches[-1]
            own[k] += news
            server += SIZES[k] / sum(SIZES) * news
        if len(arrived):
            weights = torch.tensor([SIZES[k] for k in arrived], dtype=x.dtype)
            weights, reach = weights / weights.sum(), torch.tensor(reaches, dtype=x.dtype)
            if name == "fednova":
                weights = weights / reach * (weights @ reach)
            x = x + weights @ torch.stack(updates)
    return x.numpy()


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize(("stacked", "momentum"), [(True, 0), (True, 0.5), (False, 0.5)])
@pytest.mark.parametrize("name", ["fedavg", "fedprox", "scaffold", "fednova"])
def test_a_run_that_loses_uploads_equals_the_loop(request, tmp_path, name, stacked, momentum, long):
    if long:
        request.getfixturevalue("as_in_a_long_run")
    rows, owner = np.random.default_rng(0).normal(size=(3, 3)), np.arange(3).repeat(SIZES)
    arrays = {"x_train": rows[owner], "y_train": owner % 2, "x_test": rows, "y_test": [0, 1, 0]}
    np.savez(tmp_path / "data.npz", owner=owner, **arrays)
    (tmp_path / "own.py").write_text(MODEL)
    task = {"dataset": f"{tmp_path}/data.npz", "split": "by-owner", "pixels": "raw"}
    task |= {"model": f"{tmp_path}/own.py:net", "batch_size": 2, "learning_rate": RATE}
    task |= {"algorithm": {"name": name} | ({"mu": 0.5} if name == "fedprox" else {})}
    changes = {"network.devices": 3, "rounds": ROUNDS, "link.per_max": 0.3}
    changes |= {"link.circuit_power_w": 0, "task.stacked": stacked, "task.momentum": momentum}
    federation, arrivals = Federation(windflower.load_scenario({"task": task}, changes)), []
    while not federation.finished:
        outcome = federation.close(plan := federation.plan(), federation.train(plan))
        arrivals.append(outcome.devices[outcome.arrivals.settlement.delivered])
    assert ROUNDS < sum(map(len, arrivals)) < 3 * ROUNDS
    data = torch.tensor(rows), torch.tensor([0, 1, 0])
    expected = by_hand(name, federation.task, *data, arrivals, momentum)
    np.testing.assert_allclose(federation.model.weights, expected, atol=2e-5)


@pytest.mark.parametrize(
    "steps",
    [{}, {"local_steps": 1, "batch_size": 50}, {"local_epochs": 2}, {"batch_size": 50}],
)
def test_a_note_says_when_fedprox_equals_fedavg(steps):
    def trained(algorithm):
        task = {"model": "softmax", "algorithm": algorithm} | steps
        federation = Federation(windflower.load_scenario({"rounds": 1, "task": task}))
        federation.close(plan := federation.plan(), federation.train(plan))
        return federation.model.weights, any("FedProx" in note for note in federation.notes)

    (plain, plain_noted), (pulled, noted) = trained("fedavg"), trained({"name": "fedprox", "mu": 1})
    assert not plain_noted
    assert noted == np.allclose(plain, pulled, atol=1e-7)


def test_what_an_algorithm_sends_is_charged_both_ways(radio):
    fedavg, scaffold, fednova = (
        radio({"task.algorithm": name, "rounds": 2}, {"task": {"model": "softmax"}}).summary
        for name in ("fedavg", "scaffold", "fednova")
    )
    assert fednova["upload_bits"] == fedavg["upload_bits"] + 32 == 7851 * 32
    for key in "receive_j", "transmit_j":
        assert scaffold[key] == pytest.approx(2 * fedavg[key])
