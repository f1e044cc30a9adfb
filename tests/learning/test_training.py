"""The fast paths against a plain PyTorch loop, and what must not change their results."""

import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pytest
import torch
from torch import nn

from windflower.learning.data.prepare import prepare
from windflower.learning.sizes import parameter_count
from windflower.learning.splits import share_out
from windflower.learning.task import train_together
from windflower.learning.training.batches import Shards

MODELS = ["svm", "softmax", "small-cnn", "cifar-cnn"]
UNEQUAL = [3, 17, 1, 9]


def block(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]


def reference_model(name, classes, channels, side):
    if name in ("svm", "softmax"):
        outputs = 1 if (name, classes) == ("svm", 2) else classes
        return nn.Sequential(nn.Flatten(), nn.Linear(channels * side**2, outputs))
    if name == "small-cnn":
        body = [*block(channels, 8), *block(8, 8), *block(8, 8)]
        flat, hidden = 8 * (side // 8) ** 2, 16
    else:
        body, flat, hidden = [*block(channels, 16), *block(16, 32)], 32 * (side // 4) ** 2, 128
    head = [nn.Flatten(), nn.Linear(flat, hidden), nn.ReLU(), nn.Linear(hidden, classes)]
    return nn.Sequential(*body, *head)


def reference_loss(name, scores, labels):
    if name != "svm":
        return nn.functional.cross_entropy(scores, labels)
    width = scores.shape[1]
    positive = labels[:, None] if width == 1 else nn.functional.one_hot(labels, width)
    return torch.relu(1 - (2 * positive - 1) * scores).sum(dim=1).mean()


def plain_loop(task, start, device, work, mu=0, offset=0):
    """One device's round with autograd and float64, on the batches that the task draws."""
    settings, data = task.settings, prepare(task.settings).train
    model = reference_model(settings.model, len(task.classes), *data.shape[:2]).double()
    nn.utils.vector_to_parameters(torch.tensor(start).double(), model.parameters())
    optimiser = torch.optim.SGD(
        model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
    )
    positions = share_out(settings, data.labels, task.samples, 0)
    shards = Shards(positions, task.samples, settings.batch_size, 0)
    batches, summed = shards.batches(1, np.array([device]), np.array([work])), 0
    for [index], [size] in batches.steps:
        images = torch.tensor(data.rows[index] / 255).view(-1, *data.shape)
        labels = torch.tensor(data.labels[index])
        loss = reference_loss(settings.model, model(images), labels)
        model.zero_grad()
        loss.backward()
        now = nn.utils.parameters_to_vector(model.parameters()).detach()
        correction = mu * (now - torch.tensor(start)) + torch.tensor(offset)
        parts = correction.split([each.numel() for each in model.parameters()])
        for each, part in zip(model.parameters(), parts, strict=True):
            each.grad += part.view_as(each)
        optimiser.step()
        summed += loss.item() * size
    return nn.utils.parameters_to_vector(model.parameters()).detach().numpy(), summed / work


def assert_matches_plain_loop(task, train, work=None, mu=0, spread=0):
    start = task.initial_weights()
    start += np.random.default_rng(0).normal(0, 0.01, len(start)).astype(np.float32)
    offsets = np.random.default_rng(1).normal(0, spread, (len(task.samples), len(start)))
    hook = {"mu": mu, "offsets": offsets if spread else None}
    trained, loss = train(task, weights=start, work=work, **hook)
    for device, done in enumerate(work or task.settings.work(task.samples)):
        expected, expected_loss = plain_loop(task, start, device, done, mu, offsets[device])
        assert np.abs(expected - start).max() > 1e-3
        np.testing.assert_allclose(trained[device], expected, atol=1e-5, rtol=0)
        assert loss[device] == pytest.approx(expected_loss, rel=1e-4)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "keys",
    [
        {"classes": [0, 8]},
        {"batch_size": 4, "local_epochs": 2, "weight_decay": 0.1},
        {"batch_size": 5, "samples_per_round": 8, "stacked": False},
    ],
    ids=["one-step", "epochs", "capped-unstacked"],
)
def test_equals_the_plain_loop_on_unequal_sizes(make, train, model, keys):
    task = make(model=model, samples_per_device=UNEQUAL, pixels="unit", learning_rate=0.05, **keys)
    assert_matches_plain_loop(task, train)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("mu", "spread"), [(2, 0), (0, 0.01), (2, 0.01)])
def test_a_correction_is_added_to_each_gradient(make, train, model, mu, spread):
    keys = {"pixels": "unit", "learning_rate": 0.05, "batch_size": 4}
    task = make(model=model, samples_per_device=UNEQUAL, **keys)
    assert_matches_plain_loop(task, train, mu=mu, spread=spread)


def test_updates_tell_the_steps(make):
    task = make(model="softmax", samples_per_device=UNEQUAL, batch_size=4)
    chunks = task.train(1, task.initial_weights(), np.arange(4), np.array([3, 22, 0, 9]))
    assert np.concatenate([each.steps for each in chunks]).tolist() == [1, 7, 0, 3]


@pytest.mark.parametrize(("model", "samples"), [("softmax", 900), ("small-cnn", 150)])
def test_a_large_batch_in_pieces_is_still_one_step(make, train, model, samples):
    task = make(1, model=model, samples_per_device=samples, pixels="unit", learning_rate=0.3)
    assert_matches_plain_loop(task, train)


@pytest.mark.parametrize("model", MODELS)
def test_colour_images_and_work_set_by_a_scheduler(make, train, model, tmp_path):
    images = np.random.default_rng(1).integers(0, 256, (200, 32, 32, 3), dtype=np.uint8)
    np.savez(tmp_path / "colour.npz", x=images, y=np.arange(200) % 3)
    keys = {"dataset": str(tmp_path / "colour.npz"), "pixels": "unit", "batch_size": 32}
    task = make(3, model=model, samples_per_device=[4, 5, 40], learning_rate=0.03, **keys)
    assert_matches_plain_loop(task, train, work=[2, 12, 40])


def test_an_epoch_visits_every_sample_once_in_a_fresh_order():
    shards = Shards(np.arange(100, 130), np.array([7, 23]), batch_size=5, seed=0)

    def visited(round, work):
        batches = shards.batches(round, np.array([1]), np.array([work]))
        return np.concatenate([step.positions[0] for step in batches.steps]).tolist()

    twice = visited(1, 46)
    assert sorted(twice[:23]) == sorted(twice[23:]) == list(range(107, 130))
    assert twice[:23] != twice[23:]
    assert len(set(visited(1, 6))) == 6
    assert set(visited(1, 6)) != set(visited(2, 6))


@pytest.mark.parametrize("model", MODELS)
def test_no_work_leaves_the_weights_and_nobody_gives_nothing(make, train, model):
    task = make(2, model=model, samples_per_device=3, weight_decay=0.1)
    trained, loss = train(task, work=[0, 3])
    assert np.array_equal(trained[0], task.initial_weights())
    assert loss[0] == 0 < loss[1]
    nobody = np.array([], dtype=np.int64)
    assert list(task.train(1, task.initial_weights(), nobody, nobody)) == []


@pytest.mark.parametrize("model", MODELS)
def test_evaluation_equals_the_saved_module(make, train, model):
    task = make(model=model, classes=[3, 5], samples_per_device=20, pixels="unit", batch_size=5)
    weights = train(task)[0].mean(axis=0)
    test = prepare(task.settings).test
    scores = task.module(weights)(torch.tensor(test.rows / 255).float().view(-1, 1, 28, 28))
    guesses = scores[:, 0] > 0 if model == "svm" else scores.argmax(dim=1)
    accuracy, loss = task.evaluate(weights)
    assert accuracy == (guesses.numpy() == test.labels).mean()
    expected = reference_loss(model, scores, torch.tensor(test.labels)).item()
    assert loss == pytest.approx(expected, rel=1e-5)
    assert parameter_count(task.settings) == len(weights)


@pytest.mark.parametrize(
    ("model", "samples"), [("softmax", 300), ("small-cnn", 12), ("cifar-cnn", 9)]
)
def test_cores_do_not_change_a_bit(make, train, model, samples):
    keys = {"model": model, "samples_per_device": samples, "size_sigma": 0.5, "local_epochs": 2}
    one, three = (make(10, threads=threads, test_samples=200, **keys) for threads in (1, 3))
    (weights, loss), (again, loss_again) = train(one), train(three)
    assert np.array_equal(weights, again)
    assert np.array_equal(loss, loss_again)
    assert one.evaluate(weights[0]) == three.evaluate(weights[0])


@pytest.mark.parametrize("model", MODELS)
def test_unstacked_is_what_a_device_computes_alone(make, train, model):
    keys = {"model": model, "samples_per_device": UNEQUAL, "batch_size": 4}
    fleet, _ = train(make(stacked=False, threads=2, **keys))
    alone, _ = train(make(**keys), devices=[1])
    assert np.array_equal(fleet[1], alone[0])


@pytest.mark.parametrize("model", ["svm", "softmax"])
@pytest.mark.parametrize("samples", [1, 2, UNEQUAL])
def test_runs_trained_together_equal_runs_alone(make, model, samples):
    random, jobs = np.random.default_rng(0), []
    for seed in range(30):
        rate = 0.01 if seed % 5 else 0.02
        task = make(seed=seed, model=model, samples_per_device=samples, learning_rate=rate)
        assert task.stacks_across_runs
        devices = np.flatnonzero(random.random(4) < 0.6)
        weights = random.normal(0, 0.01, len(task.initial_weights())).astype(np.float32)
        jobs.append((task, 1, weights, devices, task.samples[devices] + (seed == 7), 0, None))
    for (task, *arguments), together in zip(jobs, train_together(jobs), strict=True):
        for ours, alone in zip(together, task.train(*arguments), strict=True):
            assert all(map(np.array_equal, astuple(ours), astuple(alone)))


def test_bf16_is_close_to_fp32_but_not_the_same(make, train):
    exact, rough = (
        make(2, model="cifar-cnn", samples_per_device=8, precision=precision)
        for precision in ("fp32", "bf16")
    )
    step, rough_step = (train(task)[0] - task.initial_weights() for task in (exact, rough))
    assert 0 < np.linalg.norm(rough_step - step) < 0.2 * np.linalg.norm(step)


def test_flat_refuses_other_names_and_shapes(make):
    task = make(model="small-cnn", samples_per_device=1)
    named = task.named(task.initial_weights())
    assert np.array_equal(task.flat(dict(reversed(named.items()))), task.initial_weights())
    with pytest.raises(ValueError, match="extra"):
        task.flat(named | {"extra": np.zeros(1)})
    with pytest.raises(ValueError, match=r"dense1\.weight"):
        task.flat(named | {"dense1.weight": named["dense1.weight"].T})


def test_linear_models_never_load_torch():
    code = (
        "import sys, numpy; from windflower.learning.task import Task, TaskSettings;"
        "task = Task(TaskSettings(), 2, 0); start = task.initial_weights();"
        "list(task.train(1, start, numpy.arange(2), task.samples)); task.evaluate(start);"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("model", "samples", "rate"),
    [("svm", 2, 1e-5), pytest.param("small-cnn", 10, 6e-4, marks=pytest.mark.slow)],
)
def test_the_first_papers_settings_reach_90_percent(make, train, model, samples, rate):
    keys = {"classes": [0, 8], "split": "balanced", "pixels": "raw", "test_samples": 100}
    accuracies = []
    for seed in range(5):
        task = make(10, seed, model=model, samples_per_device=samples, learning_rate=rate, **keys)
        weights = task.initial_weights()
        for round in range(1, 301):
            weights = train(task, round, weights)[0].mean(axis=0)
        accuracies.append(task.evaluate(weights)[0])
    assert np.mean(accuracies) >= 0.9, accuracies
