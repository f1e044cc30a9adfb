"""Every path against `torch.optim` in a plain loop, and which path a module takes."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from windflower.core.errors import UserError
from windflower.learning.data.prepare import prepare
from windflower.learning.modules import builder
from windflower.learning.splits import share_out
from windflower.learning.training import draws, neural, paths
from windflower.learning.training.batches import Shards

PLUGIN = """
import itertools
import random

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.hidden, self.out = nn.Conv2d(2, 5, 3), nn.Linear(45, 7), nn.Linear(7, 3)

    def middle(self, x):
        return x

    def forward(self, x):
        x = F.relu(F.max_pool2d(self.conv(x), 2), inplace=True)
        x = self.middle(self.hidden(x.view(x.size(0), -1)).relu_())
        return F.log_softmax(self.out(x), dim=1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.2, 0.1]).view(2, 1, 1))
        self.first = nn.Sequential(nn.Conv2d(2, 32, 3, padding="same"), nn.Tanh(), nn.MaxPool2d(2))
        self.inner = nn.Conv2d(32, 32, 1, groups=2, bias=False)
        self.norm, self.groups = nn.BatchNorm2d(32), nn.GroupNorm(2, 32)
        self.head = nn.Sequential(nn.Linear(32, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 3))

    def forward(self, x):
        x = self.first(x - self.mean)
        x = self.groups(x + self.norm(self.inner(x)))
        # An old torch cannot trace a pooling whose size comes from the input.
        old = torch.__version__ < "2.16"
        pooled = F.adaptive_avg_pool2d(x, 1) if old else F.avg_pool2d(x, x.size(3))
        return self.head(pooled.flatten(1)), x


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Conv1d(16, 4, 3, stride=2).requires_grad_(False)
        self.a, self.b, self.out = nn.Linear(12, 12), nn.Linear(12, 12), nn.Linear(12, 3)
        self.b.weight = self.a.weight

    def forward(self, x):
        x = self.rows(x.flatten(1, 2)).flatten(1)
        return self.out(self.b(self.a(self.a(x).tanh()).tanh()))


def variant(middle):
    return type("Variant", (Chain,), {"middle": middle})


def without_gradient(self, x):
    with torch.no_grad():
        scale = x.abs().sum(1).unsqueeze(1)
    return x * scale


def counting(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return x if self.calls < 50 else 2 * x


def hooked():
    model = Chain()
    model.hidden.register_forward_hook(lambda module, inputs, output: 2 * output)
    return model


def masked():
    model = Chain()
    model.hidden.weight.register_hook(lambda gradient: gradient * (model.hidden.weight > 0))
    return model


def enclosing():
    model = Chain()
    model.extra = nn.Linear(7, 7)
    model.middle = lambda x: model.extra(x)
    return model


def adding_in_place(self, x):
    before = x = x * 1
    x += 1e-4
    return x + before


def signals():
    return nn.Sequential(
        nn.Flatten(1, 2), nn.Conv1d(16, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(24, 3)
    )


def normed():
    # Its maps are odd, and some channels are turned over.
    model = nn.Sequential(
        nn.Conv2d(2, 37, 2), nn.BatchNorm2d(37), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(37, 3, 2, padding=1), nn.BatchNorm2d(3, 0.1, 0.7), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(12, 3),
    )
    model[1].weight.data[::2] = -1
    return model


def tied_norms():
    first, second = nn.BatchNorm2d(2), nn.BatchNorm2d(2)
    second.running_mean = first.running_mean
    return nn.Sequential(first, nn.PReLU(), second, nn.Flatten(), nn.Linear(128, 3))


def checkpointed(self, x):
    return checkpoint(F.dropout, x.cumsum(1), 0.5, self.training, use_reentrant=False)


class Attending(Chain):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(7, 1, 4, dropout=0.3, batch_first=True)

    def middle(self, x):
        return self.layer(torch.stack([x, -x], 1))[:, 0]


class Experts(Chain):
    def __init__(self):
        super().__init__()
        self.odd, self.even = nn.Linear(7, 7), nn.Linear(7, 7)

    def middle(self, x):
        return self.odd(x) if len(x) % 2 else self.even(x)


class Cycling(Experts):
    def __init__(self):
        super().__init__()
        self.turns = itertools.cycle([self.odd, self.even])

    def middle(self, x):
        return next(self.turns)(next(self.turns)(x))


def freezing(self, x):
    if len(x) == 1:
        self.conv.requires_grad_(False)
    return x


def cluttered():
    model = Chain()
    model.best, model.later = torch.tensor(torch.nan).expand(3), torch.empty(2, device="meta")
    model.links, model.graph = scipy.sparse.eye(3).todok(), torch.eye(3).to_sparse()
    return model


def cluttered_and_hooked():
    model = cluttered()
    model.register_forward_hook(lambda *_: None)
    return model


def checkpointed_rarely(self, x):
    return checkpointed(self, x) if len(x) == 1 else F.dropout(x.cumsum(1), 0.5, self.training)


class Sparse(Chain):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(3, 7, sparse=True)

    def middle(self, x):
        return x + self.table(torch.tensor(1))


def max_norm(self, x):
    self.out.weight.data = torch.renorm(self.out.weight.data, 2, 0, 0.6)  # as EEGNet does
    return x


MaxNorm, Freezing = variant(max_norm), variant(freezing)
RarelyCheckpointed = variant(checkpointed_rarely)
Adding, Checkpointed = variant(adding_in_place), variant(checkpointed)
Clipping = variant(lambda self, x: F.hardtanh(y := x * 1, -50, 50, inplace=True) + y)
Branching = variant(lambda self, x: x if x.sum() > 0 else -x)
Centred = variant(lambda self, x: x - x.mean(0).unsqueeze(0))
Mixing = variant(lambda self, x: x.softmax(0))
Sized = variant(lambda self, x: x / x.size(0))
Unknown = variant(lambda self, x: x.cumsum(1))
NoGradient = variant(without_gradient)
Counting = variant(counting)
Dropping = variant(lambda self, x: F.dropout(x, 0.25, self.training))
Drawing = variant(lambda self, x: x * np.random.uniform(0.5, 1.5) * random.uniform(0.5, 1.5))
Rare = variant(lambda self, x: x + torch.randn(7) if len(x) == 9 else x)
RareDropping = variant(
    lambda self, x: F.dropout(x, 0.25, self.training) * (random.random() if len(x) == 9 else 1)
)


def dropping_everywhere():
    return nn.Sequential(
        nn.Dropout(0.1), nn.Conv2d(2, 20, 3, padding=1), nn.Dropout2d(0.2), nn.MaxPool2d(2),
        nn.Dropout(0.3), nn.Conv2d(20, 4, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Linear(2, 5),
        nn.Dropout(0.2), nn.Flatten(), nn.Linear(40, 3, bias=False),
    )


def masks(hooked):
    model = nn.Sequential(nn.Dropout2d(0.25), nn.Flatten(), nn.Dropout(0.6), nn.Linear(128, 3))
    if hooked:
        model.register_forward_hook(lambda *_: None)
    nn.init.zeros_(model[-1].weight), nn.init.zeros_(model[-1].bias)
    return model
"""
SIZES = [3, 9, 1, 6]
RULES = {
    "momentum": {"momentum": 0.9, "weight_decay": 0.1, "learning_rate_decay": 0.5},
    "adam": {"optimizer": "adam", "learning_rate": 0.003, "weight_decay": 0.1, "local_steps": 4},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("paths")
    (path / "nets.py").write_text(PLUGIN)
    images = np.random.default_rng(0).normal(size=(60, 2, 8, 8)).astype(np.float32)
    np.savez(path / "d.npz", x=images, y=np.arange(60) % 3)
    return path


@pytest.fixture
def task_of(make, folder):
    def task_of(model, **keys):
        usual = {"samples_per_device": SIZES, "batch_size": 4, "learning_rate": 0.05}
        model = model if model == "softmax" else f"{folder}/nets.py:{model}"
        data = {"dataset": str(folder / "d.npz"), "sample_shape": [2, 8, 8]}
        return make(model=model, **data | usual | keys)

    return task_of


def plain_loop(task, round, device, mu, offset):
    settings, data, start = task.settings, prepare(task.settings).train, task.initial_weights()
    model = builder(settings, data.shape, 3, 0)()  # not a copy, which might lose something
    model.load_state_dict(task.module(start).state_dict())
    for each in *model.parameters(), *model.buffers():  # `double()` would untie buffers
        each.data = each.double() if each.is_floating_point() else each
    model.train()
    learnt = {name: each for name, each in model.named_parameters() if each.requires_grad}
    rate = settings.learning_rate * settings.learning_rate_decay ** (round - 1)
    options = {"lr": rate, "weight_decay": settings.weight_decay}
    if settings.optimizer == "adam":
        optimiser = torch.optim.Adam(learnt.values(), **options)
    else:
        optimiser = torch.optim.SGD(learnt.values(), momentum=settings.momentum, **options)
    first, offset = task.named(start), task.named(offset)
    positions = share_out(settings, data.labels, task.samples, 0)
    shards, work = (
        Shards(positions, task.samples, settings.batch_size, 0),
        settings.work(task.samples),
    )
    for [index], _ in shards.batches(round, np.array([device]), work[[device]]).steps:
        scores = model(torch.tensor(data.features(index)).double().view(-1, *data.shape))
        scores = scores[0] if isinstance(scores, tuple) else scores
        loss = nn.functional.cross_entropy(scores, torch.tensor(data.labels[index]))
        for name, each in learnt.items() if mu else ():
            loss = loss + mu / 2 * (each - torch.tensor(first[name])).square().sum()
            loss = loss + (each * torch.tensor(offset[name])).sum()
        optimiser.zero_grad()
        loss.backward()
        for each in learnt.values():
            each.grad = each.grad if each.grad is None else each.grad.to_dense()
        optimiser.step()
    return task.flat({name: each.numpy() for name, each in model.state_dict().items()})


def assert_equals_plain_loop(task, train, mu=0.0, spread=0.0):
    start = task.initial_weights()
    offsets = np.random.default_rng(0).normal(0, spread, (4, len(start))).astype(np.float32)
    trained, _ = train(task, 3, mu=mu, offsets=offsets if spread else None)
    for device, got in enumerate(trained):
        expected = plain_loop(task, 3, device, mu, offsets[device])
        assert np.abs(expected - start).max() > 1e-3
        np.testing.assert_allclose(got, expected, atol=2e-5, rtol=1e-5)
    test, module = prepare(task.settings).test, task.module(trained[1])
    scores = module(torch.tensor(test.features(np.arange(12))).view(-1, *test.shape))
    scores = scores[0] if isinstance(scores, tuple) else scores
    loss = nn.functional.cross_entropy(scores, torch.tensor(test.labels)).item()
    assert task.evaluate(trained[1])[1] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("softmax", "numpy"),
        ("Chain", "cover all"),
        ("Residual", "cover most"),
        ("Shared", "torch's kernels"),
        ("Branching", "general"),
    ],
)
def test_optimisers_and_corrections_on_every_path(task_of, train, model, path, rule):
    task = task_of(model, **RULES[rule])
    assert path in task.path
    assert_equals_plain_loop(task, train, mu=0.7, spread=0.05)


@pytest.mark.parametrize("model", ["Chain", "Residual"])
def test_without_llvmlite_torchs_kernels_do_the_same(task_of, train, monkeypatch, model):
    monkeypatch.setattr(paths, "find_spec", lambda name: None)
    task = task_of(model, momentum=0.5)
    assert task.path == "The stacked path on torch's kernels, since llvmlite is not installed."
    assert_equals_plain_loop(task, train)


@pytest.mark.parametrize("model", ["Chain", "Shared", "Branching"])
def test_a_batch_in_pieces_takes_one_step_of_the_optimiser(task_of, train, monkeypatch, model):
    monkeypatch.setattr(neural, "PIECE_BYTES", 2 * task_of(model)._trainer.sample_bytes)
    task = task_of(model, **RULES["momentum"])
    assert task._trainer.samples_per_piece == 2
    assert not task._trainer.needs_whole_batch or model == "Branching"
    assert_equals_plain_loop(task, train, mu=0.7, spread=0.05)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("Branching", "cannot be traced"),
        ("Centred", "moves its samples"),
        ("Mixing", "other results"),
        ("NoGradient", "no_grad"),
        ("Adding", "in place"),
        ("Clipping", "in place"),
        ("masked", "has hooks"),
        ("Sized", "size of its batch"),
        ("Unknown", "uses cumsum"),
        ("Counting", "changes its own attributes"),
        ("hooked", "has hooks"),
        ("cluttered_and_hooked", "has hooks"),
        ("Cycling", "changes its own attributes"),
        ("Freezing", "cannot be traced"),
    ],
)
def test_what_a_stack_would_get_wrong_takes_the_general_path(task_of, train, model, reason):
    task = task_of(model)
    assert task.path.startswith("The general path") and reason in task.path
    assert_equals_plain_loop(task, train)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", ["Experts", "Sparse", "MaxNorm"])
def test_weights_that_rest_are_sparse_or_are_replaced_step_as_in_torch(task_of, train, model, rule):
    assert_equals_plain_loop(task_of(model, **RULES[rule]), train)


def test_attributes_that_stay_as_they_are_do_not_cost_the_stack(task_of):
    assert "cover all" in task_of("cluttered").path


def test_compiled_batch_norm_equals_torchs(task_of, train, monkeypatch):
    monkeypatch.setattr(paths, "CACHED_FLOATS", 1)  # too large to share a stack
    task = task_of("normed", **RULES["momentum"])
    assert "batch norm" in task.path
    assert_equals_plain_loop(task, train, mu=0.7, spread=0.05)


@pytest.mark.parametrize("model", ["enclosing", "signals", "tied_norms"])
def test_lambdas_and_unusual_batch_norms_train_as_in_torch(task_of, train, model):
    assert_equals_plain_loop(task_of(model), train)


@pytest.mark.parametrize("model", ["Dropping", "Drawing", "Attending", "Checkpointed"])
def test_draws_follow_the_seed_round_and_device_alone(task_of, train, model):
    fleet, _ = train(task_of(model, threads=3))
    assert np.array_equal(fleet, train(task_of(model))[0])
    whole = task_of(model, batch_size=9)  # so that only the draws differ
    assert not np.allclose(train(whole)[0][1], train(whole, round=2)[0][1], atol=1e-5)
    unstacked, _ = train(task_of(model, stacked=False))
    np.testing.assert_allclose(fleet, unstacked, atol=1e-6)
    assert np.array_equal(unstacked[1], train(task_of(model), devices=[1])[0][0])


@pytest.mark.parametrize("model", ["Rare", "RareDropping"])
def test_draws_that_no_trial_reaches_follow_the_seed_too(task_of, train, model):
    """Only device 1 draws. The others must not notice whether it has done so yet."""
    task, fresh = task_of(model, batch_size=9, threads=3), task_of(model, batch_size=9)
    fleet, _ = train(task)
    assert np.array_equal(fleet[3], train(fresh, devices=[3])[0][0])
    assert np.array_equal(fleet[1], train(fresh, devices=[1])[0][0])
    assert np.array_equal(fleet, train(task)[0])
    assert not np.allclose(fleet[1], train(task, round=2)[0][1], atol=1e-5)


@pytest.mark.parametrize("path", ["compiled", "torch's", "general"])
def test_dropout_drops_its_share_and_scales_the_rest(make, train, folder, monkeypatch, path):
    """From zero weights, one step on a sample of ones shows the mask in the weights."""
    if path == "torch's":
        monkeypatch.setattr(paths, "find_spec", lambda name: None)
    np.savez(folder / "ones.npz", x=np.ones((600, 128), np.float32), y=np.arange(600) % 3)
    keys = {"dataset": str(folder / "ones.npz"), "sample_shape": [2, 8, 8], "pixels": "raw"}
    keys["model_options"] = {"hooked": path == "general"}
    task = make(400, model=f"{folder}/nets.py:masks", samples_per_device=1, **keys)
    assert path in task.path
    trained, _ = train(task)
    masks = (trained[:, :128] / trained[:, -3:-2]).reshape(800, 64)
    np.testing.assert_allclose(masks[masks > 0], 1 / 0.75 / 0.4, rtol=1e-5)
    kept = masks.any(axis=1)
    assert kept.mean() == pytest.approx(0.75, abs=0.05)
    assert (masks[kept] > 0).mean() == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("mask", ["none", "causal", "padding", "added"])
def test_attention_with_our_dropout_is_torchs_on_average(mask, need_weights):
    torch.manual_seed(0)
    layer, x = nn.MultiheadAttention(8, 2, dropout=0.3, batch_first=True), torch.randn(1, 4, 8)
    later, copies = torch.ones(4, 4).triu(1).bool(), 4000
    options = {"need_weights": need_weights} | {
        "none": {},
        "causal": {"attn_mask": later, "is_causal": True},
        "padding": {"key_padding_mask": later[1].expand(copies, 4)},
        "added": {"attn_mask": torch.randn(4, 4)},
    }[mask]
    x, before = x.expand(copies, 4, 8), torch.get_rng_state()
    with draws._OwnDraws(np.random.default_rng(0)):
        got = layer(x, x, x, **options)[0]
    assert torch.get_rng_state().equal(before)
    torch.testing.assert_close(got.std(0), layer(x, x, x, **options)[0].std(0), atol=0, rtol=0.1)
    torch.testing.assert_close(
        got.mean(0), layer.eval()(x, x, x, **options)[0][0], atol=0.02, rtol=0
    )


def test_attention_to_nothing_gives_zeros_as_in_torch():
    x, allowed = torch.linspace(-2, 2, 24).view(1, 2, 3, 4), torch.ones(3, 3).tril(-1).bool()
    attend = nn.functional.scaled_dot_product_attention
    with draws._OwnDraws(np.random.default_rng(0)):
        got = attend(x, x, x, allowed, dropout_p=1e-9)
    torch.testing.assert_close(got, attend(x, x, x, allowed))


@pytest.mark.parametrize("model", ["Checkpointed", "RarelyCheckpointed"])
def test_a_checkpoint_sees_one_dropout_mask_on_both_ways(task_of, train, model):
    """A dropped unit adds nothing to the scores, so neither side of it may learn."""
    task = task_of(model, samples_per_device=1)
    start = task.initial_weights()
    task.named(start)["hidden.bias"][:] = 5  # no unit is stopped by the ReLU
    for round in range(1, 4):
        for change in map(task.named, train(task, round, start)[0] - start):
            assert change["hidden.bias"][-1].any() == change["out.weight"][:, -1].any()


@pytest.mark.parametrize("model", ["Dropping", "dropping_everywhere"])
def test_kernels_and_autograd_agree_under_dropout(task_of, train, monkeypatch, model):
    compiled = task_of(model, local_epochs=2)
    monkeypatch.setattr(paths, "find_spec", lambda name: None)
    library = task_of(model, local_epochs=2)
    assert "cover all" in compiled.path and "torch's kernels" in library.path
    np.testing.assert_allclose(train(compiled)[0], train(library)[0], atol=1e-5)


def test_local_steps_are_exact_whatever_a_device_holds(task_of):
    task = task_of("softmax", local_steps=5)
    work = task.settings.work(task.samples)
    assert work.tolist() == [15, 17, 5, 16]
    [updates] = task.train(1, task.initial_weights(), np.arange(4), work)
    assert updates.steps.tolist() == [5] * 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer": "adam", "momentum": 0.9}, "momentum is for"),
        ({"local_steps": 2, "local_epochs": 3}, "keep one"),
    ],
)
def test_keys_that_exclude_each_other_are_refused(make, keys, message):
    with pytest.raises(UserError, match=message):
        make(**keys)


def test_a_cnn_trains_where_llvmlite_cannot_be_imported():
    code = (
        "import sys, numpy; sys.modules['llvmlite'] = None;"
        "from windflower.learning.task import Task, TaskSettings;"
        "task = Task(TaskSettings(model='small-cnn', samples_per_device=3, device='cpu'), 2, 0);"
        "assert list(task.train(1, task.initial_weights(), numpy.arange(2), task.samples));"
        "assert 'not installed' in task.path"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
