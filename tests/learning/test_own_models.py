import threading

import numpy as np
import pytest
import torch

from windflower.core.errors import UserError

PLUGIN = """
import itertools
import random
import threading
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

torch.manual_seed(7)


def normed(classes):
    return nn.Sequential(
        nn.Conv2d(1, 4, 5, stride=3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(),
        nn.Linear(256, classes),
    )


def noisy(classes):
    return nn.Sequential(
        nn.Flatten(), nn.LazyLinear(12), nn.BatchNorm1d(12), nn.Dropout(0.5), nn.Linear(12, classes)
    )


class Viewing(nn.Module):
    def __init__(self, sample_shape):
        super().__init__()
        self.frozen = nn.Conv2d(sample_shape[0], 2, 5, stride=3).requires_grad_(False)
        self.out, self.unused = nn.Linear(128, 10), nn.Linear(1, 1)

    def forward(self, x):
        return self.out(self.frozen(x).view(-1, 128))


class Flat(Viewing):
    def loss(self, scores, labels):
        return 0 * scores.sum() + 3


class Counting(Viewing):
    calls = 0

    def __init__(self, sample_shape):
        super().__init__(sample_shape)
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        self.calls, self.steps = self.calls + 1, self.steps + 1
        return super().forward(x) / (self.calls + self.steps)


class Remembering(Viewing):
    def __init__(self, sample_shape):
        super().__init__(sample_shape)
        self.sizes, self.tensor, self.array = [], torch.zeros(()), np.zeros(1)
        self.register_buffer("late", None, persistent=False)

    def forward(self, x):
        self.sizes.append(len(x))
        self.tensor += 1
        self.array += 1
        self.late = torch.ones(()) if self.late is None else self.late + 1
        return super().forward(x) / (len(self.sizes) + self.tensor + self.array[0] + self.late)


class Generating(Viewing):
    def __init__(self, sample_shape):
        super().__init__(sample_shape)
        self.new, self.old = np.random.default_rng(), np.random.RandomState()
        self.python, self.torch = random.Random(), torch.Generator()

    def forward(self, x):
        scale = self.new.random() + self.old.random() + self.python.random()
        return super().forward(x) * (scale + torch.rand((), generator=self.torch))


class Tally:
    __slots__ = ("calls",)


class Log(dict):
    pass


class Helped(Viewing):
    def __init__(self, sample_shape, kind):
        super().__init__(sample_shape)
        self.kind, self.tally, self.log = kind, Tally(), Log()
        self.tally.calls, self.mean = 0, torch.zeros(())
        self.helpers = ([SimpleNamespace(calls=0)], {"noise": np.random.default_rng()})
        if kind != "generator":
            self.helpers[1].clear()
        self.listed = [itertools.count()] if kind == "iterator" else bytearray(1)
        self.view = self.mean.expand(3)

    def count(self):
        match self.kind:
            case "object":
                self.helpers[0][0].calls += 1
                return self.helpers[0][0].calls
            case "slot":
                self.tally.calls += 1
                return self.tally.calls
            case "subclass":
                self.log[len(self.log)] = None
                return len(self.log)
            case "data":
                return self.mean.data.add_(1).item()
            case "growing":
                self.mean.data = torch.zeros(self.mean.numel() + 1)
                return len(self.mean)
            case "iterator":
                return next(self.listed[0])
            case "bytes":
                self.listed[0] += 1
                return self.listed[0]
        return self.helpers[1]["noise"].random()

    def forward(self, x):
        return super().forward(x) / (1 + self.count())


class Misfit(nn.Linear):
    def __init__(self):
        super().__init__(5, 10)

    def forward(self, x):
        return super().forward(x.flatten(1))


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(28, 2, 8, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, x):
        padding = (torch.arange(28) > 20).expand(len(x), 28)
        return self.encoder(x[:, 0], src_key_padding_mask=padding)[:, 0, :10]


def locked(sample_shape):
    model = Viewing(sample_shape)
    model.lock = threading.Lock()
    return model


def narrow():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 3))


def needy(width):
    return nn.Linear(width, 3)


def broken():
    return undefined
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "nets.py"
    path.write_text(PLUGIN)
    return path


def test_batch_norm_equals_a_plain_loop(make, train, plugin, tmp_path):
    images = np.random.default_rng(0).random((12, 1, 28, 28), dtype=np.float32)
    labels = np.arange(12) % 3
    np.savez(tmp_path / "d.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    keys = {"dataset": str(tmp_path / "d.npz"), "pixels": "raw", "weight_decay": 0.1}
    task = make(1, model=f"{plugin}:normed", local_epochs=3, learning_rate=0.1, **keys)
    model = task.module(task.initial_weights()).train()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        scores = model(torch.tensor(images))
        torch.nn.functional.cross_entropy(scores, torch.tensor(labels)).backward()
        optimiser.step()
    expected = task.flat({name: value.numpy() for name, value in model.state_dict().items()})
    trained = train(task)[0][0]
    np.testing.assert_allclose(trained, expected, atol=1e-5)
    measured = torch.cat([model[1].running_mean, model[1].running_var])
    np.testing.assert_allclose(trained[task.buffers()], measured, atol=1e-5)
    guesses = model.eval()(torch.tensor(images)).argmax(dim=1).numpy()
    assert task.evaluate(trained)[0] == (guesses == labels).mean()


def test_dropout_repeats_and_leaves_torch_as_it_was(make, train, plugin):
    keys = {"model": f"{plugin}:noisy", "samples_per_device": 9, "batch_size": 4}
    first, _ = train(make(6, **keys))
    torch.manual_seed(123)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with torch.no_grad():
            again, _ = train(make(6, threads=5, **keys))
        later = []
        newcomer = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
        newcomer.start()
        newcomer.join()
        assert [torch.get_num_threads(), *later] == [2, 2]
    finally:
        torch.set_num_threads(threads)
    assert torch.get_rng_state().equal(state)
    assert np.array_equal(first, again)
    unstacked, _ = train(make(6, stacked=False, **keys))
    assert np.array_equal(unstacked[4], train(make(6, **keys), devices=[4])[0][0])


def test_masks_differ_by_round_and_weights_by_seed(make, train, plugin):
    task, other = (make(1, seed, model=f"{plugin}:noisy", samples_per_device=9) for seed in (0, 1))
    assert not np.array_equal(train(task, 1)[0], train(task, 2)[0])
    assert not np.array_equal(task.initial_weights(), other.initial_weights())


def test_views_frozen_and_unused_layers(make, train, plugin):
    task = make(1, model=f"{plugin}:Viewing", samples_per_device=5, weight_decay=0.1)
    before, after = task.named(task.initial_weights()), task.named(train(task)[0][0])
    changed = [name for name in before if not np.array_equal(before[name], after[name])]
    assert changed == ["out.weight", "out.bias"]


@pytest.mark.parametrize("name", ["Counting", "Remembering", "Generating"])
def test_no_state_leaks_from_one_device_to_the_next(make, train, plugin, name):
    task, fresh = (make(3, model=f"{plugin}:{name}", samples_per_device=1) for _ in range(2))
    assert np.array_equal(train(task)[0][2], train(fresh, devices=[2])[0][0])
    assert np.array_equal(train(task)[0], train(task, 2)[0]) == (name != "Generating")


@pytest.mark.parametrize(
    "kind", ["object", "slot", "subclass", "data", "growing", "iterator", "bytes", "generator"]
)
def test_state_in_a_helper_is_seen_and_does_not_leak(make, train, plugin, kind):
    keys = {"model": f"{plugin}:Helped", "model_options": {"kind": kind}, "samples_per_device": 1}
    task, fresh = make(3, **keys), make(3, **keys)
    assert ("random numbers" if kind == "generator" else "own attributes") in task.path
    assert np.array_equal(train(task)[0][2], train(fresh, devices=[2])[0][0])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_transformer_is_evaluated_in_bf16(make, plugin):
    keys = {"model": f"{plugin}:Padded", "test_samples": 20}
    exact, rough = make(**keys), make(precision="bf16", **keys)
    weights = exact.initial_weights()
    assert rough.evaluate(weights)[1] == pytest.approx(exact.evaluate(weights)[1], rel=0.02)


def test_a_module_may_bring_its_loss(make, train, plugin):
    assert train(make(1, model=f"{plugin}:Flat", samples_per_device=5))[1].tolist() == [3]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Misfit", r"does not fit samples of shape \[1, 28, 28\](.|\n)*nets\.py, line \d+"),
        ("narrow", r"scores of shape \[2, 10\], not \[2, 3\]"),
        ("needy", "width"),
        ("locked", "needs a copy.*lock"),
        ("broken", r"nets\.py, line \d+, in broken"),
        ("nn", "must be a class or function"),
    ],
)
def test_mistakes_show_before_the_first_round(make, plugin, name, message):
    with pytest.raises(UserError, match=message):
        make(model=f"{plugin}:{name}")
