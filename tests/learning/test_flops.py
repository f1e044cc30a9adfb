import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from windflower.learning.settings import TaskSettings
from windflower.learning.sizes import flops_per_sample

PLUGIN = """
import random

import numpy as np
import torch
from torch import nn


class Lstm(nn.Module):
    kind = nn.LSTM

    def __init__(self):
        super().__init__()
        self.rows, self.out = self.kind(28, 16, batch_first=True), nn.Linear(16, 10)

    def forward(self, x):
        return self.out(self.rows(x[:, 0])[0][:, -1])


class Gru(Lstm):
    kind = nn.GRU


def attention():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    return nn.Sequential(
        nn.Flatten(1, 2), nn.Linear(28, 16), layer, nn.Flatten(), nn.Linear(448, 10)
    )


def depthwise():
    return nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=4), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, groups=8),
        nn.ConvTranspose2d(8, 2, 2), nn.Flatten(), nn.Linear(72, 10),
    )


def frozen():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 20).requires_grad_(False), nn.Linear(20, 10))


class Inferring(nn.Sequential):
    def __init__(self):
        super().__init__(*frozen())

    def forward(self, x):
        with torch.inference_mode():
            features = self[1](self[0](x))
        return self[2](features.clone())


class Noisy(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)

    def forward(self, x):
        return super().forward(torch.dropout(x.flatten(1), 0.5, True)) * (
            random.random() + np.random.rand()
        )
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "counted.py"
    path.write_text(PLUGIN)
    return path


@pytest.mark.parametrize("model", ["svm", "softmax", "small-cnn", "cifar-cnn"])
@pytest.mark.parametrize("keys", [{}, {"classes": [3, 5], "sample_shape": [2, 14, 28]}])
def test_built_in_models_count_as_torch_does(make, model, keys):
    task = make(model=model, **keys)
    module = task.module(task.initial_weights())
    with FlopCounterMode(display=False) as counter:
        module(torch.ones(1, *keys.get("sample_shape", [1, 28, 28]))).sum().backward()
    assert task.flops_per_sample == flops_per_sample(task.settings) == counter.get_total_flops()


def recurrent(gates):
    """28 steps. Neither the data nor the first hidden state needs a gradient."""
    return gates * 16 * (2 * 28 * 28 + (3 * 28 - 1) * 16) + 3 * 160


@pytest.mark.parametrize(
    ("name", "multiply_adds"),
    [
        ("Lstm", recurrent(4)),
        ("Gru", recurrent(3)),
        ("attention", 28 * (2 * 28 * 16 + 3 * (4 * 16 * 16 + 2 * 28 * 16 + 2 * 16 * 32 + 160))),
        ("depthwise", 2 * 49 * 8 * 16 + 3 * (25 * 8 * 9 + 25 * 8 * 2 * 4 + 720)),
        ("frozen", 784 * 20 + 2 * 200),
        ("Inferring", 784 * 20 + 2 * 200),
    ],
)
def test_own_models_count_as_by_hand(make, plugin, name, multiply_adds):
    task = make(model=f"{plugin}:{name}")
    assert task.flops_per_sample == 2 * multiply_adds
    assert flops_per_sample(task.settings) is None


def test_counting_disturbs_nothing(make, plugin):
    def state():
        numpy = np.random.get_state()  # noqa: NPY002
        generators = random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()
        return generators, torch.backends.mkldnn.enabled, torch.backends.cuda.flash_sdp_enabled()

    task = make(model=f"{plugin}:Noisy")
    before = state()
    assert task.flops_per_sample == 4 * 7840
    assert state() == before


def test_counting_does_not_load_torchs_compiler():
    code = (
        "import sys, torch; from windflower.learning.training.flops import count_flops;"
        "assert count_flops(lambda: torch.ones(2, 3) @ torch.ones(3, 5)) == 60;"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_a_built_in_model_is_counted_without_torch():
    code = (
        "import sys; from windflower.learning import sizes, settings;"
        "assert sizes.flops_per_sample(settings.TaskSettings(model='cifar-cnn'));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
    assert flops_per_sample(TaskSettings(model="none")) is None
