"""What a model takes in, gives out and uploads, and the weights that it starts from."""

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch.nn import functional

from windflower.core.errors import UserError
from windflower.learning.sizes import parameter_count

PLUGIN = """
import torch
from torch import nn


class Mixed(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.frozen = nn.Linear(5, width).requires_grad_(False)
        self.a, self.b = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.b.weight = self.a.weight
        self.turn = nn.Parameter(torch.randn(width, 2, dtype=torch.cfloat))
        self.register_buffer("limit", torch.tensor([torch.inf, 9.0]))
        self.register_buffer("seen", torch.zeros(1))

    def forward(self, x):
        if self.training:
            self.seen += len(x)
        x = self.b(self.a(self.frozen(x / 300)).tanh())
        return (x.to(torch.cfloat) @ self.turn).abs().minimum(self.limit)


class Late(Mixed):
    def forward(self, x):
        if len(x) == 20:
            self.limit[1] = 8
        return super().forward(x)


class Tokens(nn.Module):
    def __init__(self, cast=False):
        super().__init__()
        self.table, self.cast = nn.Embedding(300, 2), cast

    def forward(self, x):
        return self.table(x.long() if self.cast else x).mean(1)


class Positions(Tokens):
    def forward(self, x):
        return x @ self.table(torch.arange(5))


def adapter():
    model = nn.Sequential(nn.Linear(5, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    model[0].weight.requires_grad, model[2].weight = False, model[1].weight
    return model


class Merging(nn.Linear):  # as in loralib
    def __init__(self):
        super().__init__(5, 2, bias=False)
        self.weight.requires_grad, self.merged = False, False
        self.down, self.up = nn.Parameter(torch.randn(1, 5)), nn.Parameter(torch.zeros(2, 1))

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += (-1 if mode else 1) * self.up @ self.down
        self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.down.T @ self.up.T)


def logit():
    return nn.Sequential(nn.Linear(5, 1), nn.Flatten(0))


def one_pixel(traced):
    last = nn.ReLU() if traced else nn.PReLU()
    return nn.Sequential(
        nn.Unflatten(1, (5, 1, 1)), nn.BatchNorm2d(5), last, nn.Flatten(), nn.Linear(5, 2)
    )
"""
X = np.random.default_rng(0).integers(0, 300, (20, 5))
Y = np.arange(20) % 2


@pytest.fixture
def task_of(make, tmp_path):
    (tmp_path / "nets.py").write_text(PLUGIN)
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)

    def task_of(name, **keys):
        model = f"{tmp_path}/nets.py:{name}"
        return make(1, model=model, dataset=str(tmp_path / "d.npz"), **keys)

    return task_of


def assert_one_step(task, train, x, loss=functional.cross_entropy):
    model = task.module(task.initial_weights()).train()
    expected = loss(model(x), torch.tensor(Y))
    expected.backward()
    torch.optim.SGD(model.parameters(), lr=task.settings.learning_rate).step()
    [trained], [reported] = train(task)
    assert reported == pytest.approx(expected.item(), rel=1e-5)
    named = task.named(trained)
    assert named.keys() == model.state_dict().keys()
    for name, value in model.state_dict().items():
        np.testing.assert_allclose(named[name], value, atol=1e-6)
    assert np.array_equal(task.flat(named), trained)


def test_only_what_changes_travels(task_of, train):
    task = task_of("Mixed", pixels="raw", learning_rate=0.5)
    assert len(task.initial_weights()) == 2 * 8 + 1 + 16  # complex, counted, and tied once
    assert task.buffers().tolist() == [16]
    assert_one_step(task, train, torch.tensor(X).float())


def test_an_adapter_that_merges_for_evaluation_travels_alone(task_of, train):
    task, x = task_of("Merging", learning_rate=0.5), torch.tensor((X - X.mean(0)) / X.std(0))
    [trained], _ = train(task)
    assert len(trained) == 5 + 2
    loss = functional.cross_entropy(task.module(trained)(x.float()), torch.tensor(Y))
    assert task.evaluate(trained)[1] == pytest.approx(loss.item(), rel=1e-5)
    assert np.array_equal(train(task)[0][0], trained)


def test_a_device_needs_no_file_of_starting_weights_that_all_travel(make, train):
    keys = {"model": "small-cnn", "samples_per_device": 2}
    server, device = make(**keys), make(initial_weights="elsewhere.safetensors", **keys)
    assert np.array_equal(train(device, weights=server.initial_weights())[0], train(server)[0])


def test_a_constant_that_changes_after_all_stops_the_run(task_of, train):
    with pytest.raises(UserError, match="'limit' changed in training"):
        train(task_of("Late"))


@pytest.mark.parametrize("cast", [False, True])
def test_token_numbers_reach_an_embedding_as_they_are(task_of, train, cast):
    task = task_of("Tokens", model_options={"cast": cast}, learning_rate=0.5)
    assert "task.pixels is not applied" in task.notes[-1]
    assert_one_step(task, train, torch.tensor(X))


def test_a_table_of_positions_leaves_the_inputs_scaled(task_of, train):
    assert_one_step(task_of("Positions"), train, torch.tensor((X - X.mean(0)) / X.std(0)).float())


def test_one_logit_is_binary_cross_entropy(task_of, train):
    task, x = task_of("logit"), torch.tensor((X - X.mean(0)) / X.std(0)).float()
    assert_one_step(
        task, train, x, lambda s, y: functional.binary_cross_entropy_with_logits(s, 1.0 * y)
    )
    guesses = task.module(task.initial_weights())(x) > 0
    assert task.evaluate(task.initial_weights())[0] == (guesses.numpy() == Y).mean()


@pytest.mark.parametrize("traced", [True, False])
def test_batch_norm_takes_running_statistics_for_a_lone_value(task_of, train, traced):
    task = task_of("one_pixel", model_options={"traced": traced}, batch_size=19)
    assert ("stacked" in task.path) == traced
    [whole], [lone] = train(task, work=[19])[0], train(task)[0]
    measured = task.buffers()
    assert np.array_equal(whole[measured], lone[measured])
    assert np.isfinite(lone).all() and not np.array_equal(whole, lone)


@pytest.mark.parametrize(
    ("keys", "weights"),
    [
        ({"model": "mlp"}, 199_210),  # McMahan et al. give this and the next
        ({"model": "fedavg-cnn"}, 1_663_370),
        ({"model": "mnist-cnn"}, 21_840),
        ({"model": "lenet"}, 44_426),
        ({"model": "mlp", "model_options": {"hidden": [3]}}, 785 * 3 + 40),
    ],
)
def test_built_in_models_have_their_known_sizes(make, keys, weights):
    task = make(**keys)
    assert len(task.initial_weights()) == parameter_count(task.settings) == weights
    assert "cover all" in task.path


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"norm": "group", "stem": "imagenet"}])
def test_resnet_18_learns(make, train, options):
    task = make(1, model="resnet-18", model_options=options, samples_per_device=8, local_epochs=3)
    learnt = len(task.initial_weights()) - len(task.buffers())
    assert learnt == (11_175_370 if options else 11_172_810)
    [weights], [loss] = train(task)
    assert train(task, weights=weights)[1][0] < loss


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "lenet", "model_options": {"hiden": [3]}}, "did you mean 'hidden'"),
        ({"model": "svm", "model_options": {"hidden": [3]}}, "svm takes none"),
        ({"model": "lenet", "sample_shape": [4, 14, 14]}, "at least 16 x 16"),
    ],
)
def test_wrong_options_are_refused(make, keys, message):
    with pytest.raises(UserError, match=message):
        make(**keys)


def test_a_plug_in_is_told_which_option_it_lacks(task_of):
    with pytest.raises(UserError, match="no argument 'widht'; did you mean 'width'"):
        task_of("Mixed", model_options={"widht": 3})


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".pt"])
def test_starting_weights_replace_the_arrays_that_they_name(task_of, tmp_path, suffix):
    given = {"frozen.bias": np.arange(4, dtype=np.float32), "b.weight": np.eye(4, dtype=np.float32)}
    save_file(given, tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", **given)
    torch.save({name: torch.tensor(each) for name, each in given.items()}, tmp_path / "w.pt")
    usual, task = task_of("Mixed"), task_of("Mixed", initial_weights=f"{tmp_path}/w{suffix}")
    expected = usual.named(usual.initial_weights()) | given | {"a.weight": given["b.weight"]}
    for name, array in task.named(task.initial_weights()).items():
        assert np.array_equal(array, expected[name])


@pytest.mark.parametrize("model", ["softmax", "mlp"])
def test_starting_weights_must_fit(make, tmp_path, model):
    def start(**arrays):
        np.savez(tmp_path / "w.npz", **arrays)
        task = make(model=model, initial_weights=str(tmp_path / "w.npz"))
        return task.named(task.initial_weights())

    bias = np.ones(10 if model == "softmax" else 200)
    assert np.array_equal(start(**{"dense1.bias": bias})["dense1.bias"], bias)
    with pytest.raises(UserError, match=r"no array 'fc\.bias'"):
        start(**{"fc.bias": bias})
    with pytest.raises(UserError, match=r"'dense1\.bias' has shape \[3\]"):
        start(**{"dense1.bias": bias[:3]})
    with pytest.raises(UserError, match=r"cannot read missing\.safetensors"):
        make(model=model, initial_weights="missing.safetensors").initial_weights()
