"""The workloads, as Windflower scenarios. The peers take their data and model from these."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

SWEEP_RUNS = 100


class Workload(NamedTuple):
    title: str
    preset: str
    changes: dict[str, Any]
    per_round: int
    rounds: int
    """Rounds that Windflower runs; a peer runs as many, or fewer where they are slow."""
    warm_up: int
    mu: float = 0.0
    """FedProx's."""

    def changed(self, title: str, changes: dict[str, Any], mu: float = 0.0) -> "Workload":
        return self._replace(title=f"{self.title}; {title}", changes=self.changes | changes, mu=mu)


def _own(
    title: str, model: str, dataset: str, samples: int, batch: int, chosen: int, devices: int = 16
) -> Workload:
    changes = {
        "network.devices": devices,
        "task.model": model if model == "resnet-18" else f"{_MODELS}:{model}",
        "task.dataset": dataset,
        "task.samples_per_device": samples,
        "task.batch_size": batch,
        "task.learning_rate": 0.01,
        "task.split": "iid",
        "task.size_sigma": 0.0,
        "task.test_samples": 200,
        "policy.scheduler": "random",
        "policy.per_round": chosen,
        "policy.power": "optimal",
        "link.waterfall_threshold": 0,  # no upload is lost, so all chosen devices train
        "link.model_bits": 1e6,  # and none is too large for a device's energy
    }
    title = f"{title}, {chosen} of {devices} devices x {samples:,} samples, batch {batch}"
    return Workload(title, "pagnn-cifar", changes, chosen, rounds=5, warm_up=1)


_MODELS = Path(__file__).resolve().with_name("models.py")
_RICH = {"energy.battery_capacity_j": 1e9, "energy.initial_j": 1e9}  # nobody sits a round out
_FIVE = {
    "mlp": _own("mlp", "Mlp", "mnist", 600, 10, 8)._replace(rounds=15),
    "mnist-cnn": _own("mnist-cnn", "MnistCnn", "mnist", 600, 10, 8)._replace(rounds=10),
    "lenet": _own("lenet", "lenet", "cifar10", 1600, 32, 8),
    "C": _own("C: cifar-cnn", "cifar_cnn", "cifar10", 3125, 32, 8)._replace(rounds=4),
    "fedavg-cnn": _own("fedavg-cnn", "fedavg_cnn", "mnist", 200, 10, 8),
}
_VARIANTS: dict[str, tuple[dict[str, Any], float]] = {
    "momentum": ({"task.momentum": 0.9}, 0),
    "fedprox": ({}, 0.01),
    # All devices train, so that every simulator has the same work in every round.
    "unequal": ({"task.size_sigma": 0.7, "network.devices": 8}, 0),
}
_SHAPES = {
    "batch-norm": _own("CNN with batch norm", "normed", "cifar10", 320, 32, 8),
    "group-norm": _own("CNN with group norm", "group_normed", "cifar10", 320, 32, 8),
    "odd": _own("CNN of 12 and 37 filters", "odd_channels", "cifar10", 500, 20, 8),
    "wide": _own("CNN of 64 and 128 filters", "wide", "cifar10", 64, 32, 8),
    "vgg": _own("two convolutions a pooling", "vgg", "cifar10", 128, 32, 8),
    "average": _own("lenet with average pooling", "average_lenet", "cifar10", 640, 32, 8),
    "conv1d": _own("1-d CNN", "signals", "mnist", 320, 16, 8),
    "lstm": _own("LSTM", "Lstm", "mnist", 320, 16, 8),
    "transformer": _own("transformer", "Transformer", "mnist", 96, 16, 8),
    "batch-1": _own("mnist-cnn", "MnistCnn", "mnist", 100, 1, 8)._replace(rounds=8, warm_up=4),
    "batch-512": _own("mlp", "Mlp", "mnist", 3072, 512, 8),
    "tiny": _own("mlp", "Mlp", "mnist", 5, 5, 200, devices=200)._replace(rounds=12, warm_up=5),
}
WORKLOADS = {
    **_FIVE,
    **_SHAPES,
    **{
        f"{name}+{variant}": each.changed(variant, *keys)
        for variant, keys in _VARIANTS.items()
        for name, each in _FIVE.items()
    },
    "resnet-18": _own("ResNet-18", "resnet-18", "cifar10", 64, 32, 2)._replace(rounds=17),
    "resnet-18-long": _own("ResNet-18", "resnet-18", "cifar10", 640, 32, 2),
    "untraced": _own("lenet that cannot be traced", "Branching", "cifar10", 1600, 32, 8),
    "A": Workload("A: SVM, 10 devices x 2 samples", "usem-svm", _RICH, 10, 3000, 10),
    "B": Workload("B: small CNN, 10 devices x 10 samples", "usem-cnn", _RICH, 10, 600, 45),
    "D": Workload(
        "D: as B, 100 of 1,000 devices",
        "usem-cnn",
        _RICH
        | {
            "task.dataset": "mnist",
            "network.devices": 1000,
            "network.receiver": "zf-scheduled",
            "policy.scheduler": "random",
            "policy.per_round": 100,
        },
        per_round=100,
        rounds=100,
        warm_up=3,
    ),
}
# The rounds within which these models' worker processes have started.
WITH_WORKERS = {"lstm": 100, "transformer": 100, "untraced": 40}
WORKLOADS |= {n: WORKLOADS[n]._replace(warm_up=r, rounds=r + 60) for n, r in WITH_WORKERS.items()}
GROUPS = {"models": list(_FIVE), "shapes": list(_SHAPES)}
GROUPS |= {v: [f"{name}+{v}" for name in _FIVE] for v in _VARIANTS}


def peer_rounds(workload: Workload) -> int:
    return workload.warm_up + max(2, workload.rounds // 4)


def answer(name: str, round_s: float, accuracy: float) -> None:
    """Hand a result to `training.py`. The accuracy shows that real training took place."""
    print("RESULT", json.dumps([name, round_s, accuracy]), flush=True)


def steady_s(ends: list[float], warm_up: int) -> float:
    """Mean time a round, from the clock at each round's end."""
    times = [later - earlier for earlier, later in pairwise(ends[warm_up - 1 :])]
    return sum(times) / len(times)
