"""Labelled samples in one form, whatever they were read from."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from windflower.core.errors import UserError
from windflower.learning.settings import Objective

if TYPE_CHECKING:
    from windflower.core.tables import TextTable

_CHANNELS = (1, 3, 4)


class NoClassError(UserError):
    """Labels that only another objective can take."""


class Part(NamedTuple):
    """Samples `[n, ...]` (channels first; uint8 if they are bytes, or float32) and labels `[n]`."""

    values: NDArray[Any]
    labels: NDArray[Any]
    notes: tuple[str, ...] = ()
    """What a run should say about how they were read."""
    table: "TextTable | None" = None
    """Set until a table is encoded; the values are then only positions in it."""
    label_columns: tuple[int, ...] = ()
    owners: NDArray[Any] | None = None
    """Whose each sample is, as numbers or names."""
    targets: NDArray[np.float32] | None = None
    """`[n, outputs]`, unless each sample has one class. `labels` then only group the samples."""
    outputs: tuple[str, ...] = ()
    """The names of the targets; or all classes, where the format fixes them."""

    def take(self, rows: NDArray[np.bool_]) -> "Part":
        """Some of the samples."""
        arrays = {name: getattr(self, name) for name in ("values", "labels", "owners", "targets")}
        return self._replace(**{k: each[rows] for k, each in arrays.items() if each is not None})


Parts: TypeAlias = tuple[Part, Part | None]
"""A data set's training part, and its test part if it has one."""


def part(
    values: ArrayLike, labels: ArrayLike, source: str, objective: Objective = "classification"
) -> Part:
    """Check and tidy samples and their labels; `source` names them in messages."""
    try:
        samples, names = np.asarray(values), np.asarray(labels)
    except ValueError:
        raise UserError(f"{source}: the samples differ in shape; give them all one shape") from None
    if not samples.ndim or not samples.size or samples.dtype.kind not in "buif":
        raise UserError(f"{source}: the samples must be an array of numbers that is not empty")
    if names.shape[:1] != samples.shape[:1]:
        raise UserError(f"{source}: {len(samples)} samples, but labels of shape {names.shape}")
    samples = tidy_samples(_channels_first(samples), source)
    if objective == "classification":
        return Part(samples, _plain_labels(names, source))
    targets = _targets(names.reshape(len(names), -1), source, objective)
    outputs = tuple(map(str, range(targets.shape[1])))
    return Part(samples, np.zeros(len(targets), np.int64), targets=targets, outputs=outputs)


def named_parts(
    arrays: Mapping[str, Any], source: str, objective: Objective = "classification"
) -> Parts:
    """The parts in arrays named `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`."""
    spelling = {name.lower(): name for name in arrays}
    found = {}
    used: dict[str, tuple[str, ...]] = {}
    for role in ("train", "test", ""):
        for pair in (("x", "y"), ("images", "labels"), ("data", "labels"), ("data", "target")):
            for pattern in ("{0}_{1}", "{1}_{0}"):
                x, y = (spelling.get(pattern.format(name, role).strip("_")) for name in pair)
                if x and y:
                    where, used[role] = f"{source}, '{x}' and '{y}'", (x, y)
                    found[role] = part(arrays[x], arrays[y], where, objective)
    if not found:
        raise UserError(
            f"{source}: expected arrays named x and y, or x_train, y_train, x_test and y_test; "
            f"found {', '.join(arrays) or 'none'}"
        )
    role = next(role for role in ("train", "", "test") if role in found)
    train, test = found[role], None if role == "test" else found.get("test")
    for name in filter(None, map(spelling.get, ("owner", f"owner_{role}", f"{role}_owner"))):
        with suppress(ValueError):  # another length, or pickled
            train = train._replace(owners=np.reshape(arrays[name], train.labels.shape))
            used[role] += (name,)
    if unused := [name for name in arrays if name not in (*used[role], *used.get("test", ()))]:
        note = f"Arrays in the data that are not used: {', '.join(unused)}."
        train = train._replace(notes=(note,))
    return train, test


def plain_label(name: str) -> str:
    """One spelling of what looks alike: macOS splits accents off, and web pages have own spaces."""
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name))


def numbers_by_value(name: str) -> str:
    """A sort key that puts pixel2 before pixel10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _channels_first(samples: NDArray[Any]) -> NDArray[Any]:
    if samples.ndim in (1, 3):
        return samples[:, None]
    if samples.ndim == 4 and samples.shape[3] in _CHANNELS and samples.shape[1] not in _CHANNELS:
        return samples.transpose(0, 3, 1, 2)
    return samples


def tidy_samples(samples: NDArray[Any], source: str) -> NDArray[Any]:
    """Finite samples in one block: uint8 if they are bytes, or else float32."""
    if samples.dtype != np.uint8:
        with np.errstate(over="ignore"):
            samples = samples.astype(np.float32)
        finite = np.isfinite(samples).reshape(len(samples), -1).all(axis=1)
        if not finite.all():
            raise UserError(
                f"{source}: sample {finite.argmin()} (from 0) holds NaN or infinity; "
                "fill it in or leave it out"
            )
        # A mask of zeros and ones is on the unit scale already.
        if samples.min() >= 0 and 1 < samples.max() <= 255 and (samples.round() == samples).all():
            samples = samples.astype(np.uint8)
    return np.ascontiguousarray(samples)


def _targets(labels: NDArray[Any], source: str, objective: Objective) -> NDArray[np.float32]:
    if labels.dtype.kind not in "buif" or not labels.size:
        raise UserError(f"{source}: the objective '{objective}' needs real numbers as labels")
    with np.errstate(over="ignore"):
        targets = labels.astype(np.float32)
    several = objective == "multilabel"
    wrong = ~np.isin(labels, (0, 1)) if several else ~np.isfinite(targets)
    for sample, output in np.argwhere(wrong)[:1]:
        raise UserError(
            f"{source}: sample {sample} (from 0) has the label {labels[sample, output]}; "
            f"'{objective}' needs {'a row of zeros and ones' if several else 'finite numbers'}"
        )
    return targets


def _plain_labels(labels: NDArray[Any], source: str) -> NDArray[Any]:
    """Whole numbers or text, from those, from a column of them, or from one-hot rows."""
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise NoClassError(
                f"{source}: give each sample one label, or a one-hot row; or set task.objective "
                "to 'multilabel' or 'regression'"
            )
        return np.asarray(labels.argmax(axis=1))
    labels = labels[:, 0]
    if labels.dtype.kind not in "buif":
        names, inverse = np.unique(labels.astype(str), return_inverse=True)
        return np.array([plain_label(name) for name in names])[inverse]
    whole = np.isfinite(labels) & (labels == np.round(labels.astype(np.float64)))
    if not whole.all():
        raise NoClassError(
            f"{source}: label {labels[whole.argmin()]} is no class; use whole numbers or names, "
            "or set task.objective = 'regression'"
        )
    return labels.astype(np.int64)
