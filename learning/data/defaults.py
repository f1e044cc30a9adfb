"""The model and learning rate for users' data, where the scenario names none."""

from pathlib import Path

import numpy as np

from windflower.learning.data.catalogue import CATALOGUE
from windflower.learning.data.own import is_table
from windflower.learning.data.prepare import prepare
from windflower.learning.settings import TaskSettings

_MAX_VALUES = 2**22
_FEW = 10


def default_model(dataset: str, objective: str = "classification") -> str:
    """Logistic regression for a table: the hinge loss often stops at its one best column."""
    if objective != "classification":
        return "linear"
    return "softmax" if _names_table(dataset) else TaskSettings().model


def default_rate(task: TaskSettings) -> float:
    """1 / L, the textbook step on a loss whose curvature is at most L, where L is known.

    For softmax, L is half the largest eigenvalue of the inputs' second moments (Böhning, 1992). A
    batch adds half a sample's mean squared length, over its size (Gower and others, 2019).
    """
    known = task.objective != "classification" or _names_table(task.dataset)
    if task.model not in ("softmax", "linear") or task.split == "local" or not known:
        return task.learning_rate
    train, _, outputs, *_ = prepare(task)
    count = min(len(train.labels), max(200, _MAX_VALUES // train.rows.shape[1]))
    inputs = train.features(np.arange(count) * len(train.labels) // count)
    inputs = np.column_stack([inputs, np.ones(count)])
    moments = (inputs.T @ inputs if count > inputs.shape[1] else inputs @ inputs.T) / count
    batch = min(task.batch_size or np.inf, task.samples_per_round or np.inf)
    length = moments.trace()
    if task.objective == "regression":
        # Squared errors grow without bound, so allow for the longest sample on a small device.
        length = np.square(inputs).sum(axis=1).max()
        batch = min(batch, _FEW if (task.local_steps or task.local_epochs) > 1 else np.inf)
    of_loss = {"regression": 2 / len(outputs), "multilabel": 0.25 / len(outputs)}
    largest = np.linalg.eigvalsh(moments)[-1]
    curvature = (largest + length / batch) * of_loss.get(task.objective, 0.5)
    return float(f"{1 / (curvature + task.weight_decay):.2g}")  # rounded, so that machines agree


def _names_table(dataset: str) -> bool:
    return dataset not in CATALOGUE and is_table(Path(dataset).expanduser())
