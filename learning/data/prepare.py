"""Make a data set ready for a task: choose classes, find the test set, fix the scaling."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from windflower.core.errors import UserError
from windflower.core.streams import stream
from windflower.learning.architectures import Shape
from windflower.learning.data.catalogue import CATALOGUE, class_positions
from windflower.learning.data.examples import Examples, examples, fit_scaling
from windflower.learning.data.leaf import leaf_files
from windflower.learning.data.parts import Part, numbers_by_value
from windflower.learning.data.read_options import ReadOptions
from windflower.learning.data.sources import DataSource, find
from windflower.learning.data.targets import Scaling, grouped, standardised
from windflower.learning.settings import Objective, TaskSettings

_MEANINGS = {
    "regression": ("The accuracy is R squared, or 0 if that is negative. The loss is the MSE.",),
    "multilabel": ("The accuracy is the mean over the labels. The loss is binary cross-entropy.",),
}


class Prepared(NamedTuple):
    """A task's data. Under `split = "local"` both parts are the one set that this side holds."""

    train: Examples
    test: Examples
    classes: tuple[str, ...]
    """The names of the model's outputs."""
    notes: tuple[str, ...]
    """Sentences for the run's notes, such as which of a table's columns is used for what."""
    objective: Objective
    target_scaling: Scaling | None = None


def prepare(task: TaskSettings, own_files: str | None = None) -> Prepared:
    """The task's data, or a device's `own_files`; read once a process while they are unchanged."""
    locate = partial(find, options=ReadOptions.of(task))
    if own_files is not None:
        return _prepare_local(locate(own_files, "the device's data"), task.dataset, False)
    test = None if task.test_dataset is None else locate(task.test_dataset, "task.test_dataset")
    if test and task.split == "local":
        return _prepare_local(test, task.dataset, True)
    data = _prepare(locate(task.dataset, "task.dataset"), test)
    if (owners := data.train.owners) is None or task.split == "by-owner":
        return data
    note = (
        f"The data's owners are not used by the split '{task.split}'. To give each a device, "
        f'set task.split = "by-owner" and network.devices = {owners.max() + 1}.'
    )
    return data._replace(notes=(*data.notes, note))


@lru_cache(maxsize=4)
def _prepare(source: DataSource, test_source: DataSource | None) -> Prepared:
    (train, test), options = source.read(), source.options
    _refuse_idle_keys(source, train)
    labels = _labels(train)
    if test_source:
        named = tuple((train.table.names[at], at) for at in train.label_columns if train.table)
        told = options._replace(training_labels=named)
        test = _respelled(_test_part(replace(test_source, options=told)), labels)
    classes = tuple(labels[position] for position in class_positions(options.classes, labels))
    if train.targets is None:
        train = train._replace(notes=train.notes + _check_classes(labels, train, source))
    if test is None:
        train, test = _hold_out(train)
    name = f"task.dataset: {source.name}"
    test_name = f"the test part of {(test_source or source).name}"
    train = _select(train, classes, options, name)
    test = _select(test, classes, options, test_name)
    train, test = _encoded(train, test, options)
    train = _shaped(train, options.sample_shape, name)
    test = _shaped(test, options.sample_shape, test_name)
    if train.values.shape[1:] != test.values.shape[1:]:
        raise UserError(
            f"task.test_dataset: {test_name} has samples of shape {test.values.shape[1:]}, the "
            f"training data {train.values.shape[1:]}; make them match, or set task.sample_shape"
        )
    if train.values.ndim == 4 and train.values.dtype != test.values.dtype:
        raise UserError(
            f"task.test_dataset: of the training images and {test_name}, only one has pixels of "
            "0 to 255; save both on one scale"
        )
    scaling = fit_scaling(train.values, options.pixels)
    objective, targets = options.objective, None
    if objective == "regression" and options.pixels == "standard":
        train, test, targets = standardised(train, test)
    notes = tuple(dict.fromkeys(train.notes + test.notes + _MEANINGS.get(objective, ())))
    ready = examples(train, *scaling), examples(test, *scaling)
    return Prepared(*ready, classes, notes, objective, targets)


@lru_cache(maxsize=16)
def _prepare_local(source: DataSource, dataset: str, for_server: bool) -> Prepared:
    """Classes and scaling come from the settings alone, since no side sees another's data."""
    name = f"{source.key}: {source.name}"
    held = _test_part(source) if for_server else source.read()[0]
    options, objective = source.options, source.options.objective
    built_in = CATALOGUE[dataset].labels if dataset in CATALOGUE else ()
    if not (classes := tuple(map(str, options.classes or held.outputs or built_in))):
        raise UserError("task.classes: split 'local' needs the list of all classes; add it")
    held = _select(held, classes, options, name)
    if held.table is not None:
        from windflower.learning.data.encoding import encode_alone  # loads polars

        held = encode_alone(held, options, for_testing=for_server, by_name=True)
    held = _shaped(held, options.sample_shape, name)
    if options.pixels == "unit" and held.values.dtype != np.uint8:
        raise UserError(f"{name} does not hold values of 0 to 255; set task.pixels to 'raw'")
    own = examples(held, *fit_scaling(held.values, options.pixels))
    return Prepared(own, own, classes, held.notes + _MEANINGS.get(objective, ()), objective)


def _test_part(source: DataSource) -> Part:
    whole, test = source.read()
    return test or whole


def _encoded(train: Part, test: Part, options: ReadOptions) -> tuple[Part, Part]:
    if train.table is None and test.table is None:
        return train, test
    from windflower.learning.data.encoding import encode, encode_alone  # loads polars

    if train.table is None:
        return train, encode_alone(test, options, for_testing=True, by_name=False)
    return encode(train, test, options)


def _refuse_idle_keys(source: DataSource, train: Part) -> None:
    for key in ("owner_column", "ignore_columns", "keep_columns", "categories"):
        if getattr(source.options, key) and train.table is None:
            raise UserError(f"task.{key}: {source.name} is not a table; remove the key")
    path = Path(source.name)
    folder = path.is_dir() and not leaf_files(path) and not leaf_files(path / "train")
    if source.options.image_size and (source.name in CATALOGUE or not folder):
        raise UserError(f"task.image_size: {source.name} is not a folder of images; remove the key")


def _folded(label: str) -> str:
    """A label without what tells apart two spellings of one name."""
    letters = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
    return re.sub(r"[\s\u200b-\u200f\ufeff]", "", letters)


def _respelled(test: Part, labels: Sequence[str]) -> Part:
    """Test labels as the training data spell them: Adult's test file ends each with a dot."""
    distinct, inverse = np.unique(test.labels.astype(str), return_inverse=True)
    spelling = {_folded(label): label for label in labels}
    if len(spelling) < len(labels):
        return test
    return test._replace(labels=np.array([spelling.get(_folded(x), x) for x in distinct])[inverse])


def _check_classes(labels: Sequence[str], train: Part, source: DataSource) -> tuple[str, ...]:
    """Refuses labels that are no classes, and gives a note if they may be none."""
    samples = len(train.labels)
    if len(labels) < 2 or len(labels) == samples > 20:
        raise UserError(
            f"task.dataset: {source.name} has {len(labels)} different labels on {samples} samples; "
            "labels must name two or more recurring classes, unless task.objective = 'regression'"
        )
    spellings: dict[str, str] = {}
    for label in () if source.options.classes else labels:
        if (first := spellings.setdefault(_folded(label), label)) != label:
            raise UserError(
                f"task.dataset: {source.name} has the labels {first!r} and {label!r}; spell them "
                "alike, or list all classes in task.classes if they do differ"
            )
    rare = len(labels) > max(20, samples / 10) and not (source.options.classes or train.outputs)
    note = (
        f"The labels are read as {len(labels):,} classes, on {samples:,} samples. "
        'If they are quantities, set task.objective = "regression".'
    )
    return (note,) if rare and train.labels.dtype.kind == "i" else ()


def _labels(part: Part) -> list[str]:
    """The distinct labels; numbers go by value, also when they name folders."""
    labels = list(part.outputs) or [str(label) for label in np.unique(part.labels)]
    return sorted(labels, key=numbers_by_value) if part.labels.dtype.kind == "U" else labels


def _hold_out(whole: Part) -> tuple[Part, Part]:
    """A fifth of each class for testing; the same fifth for every seed."""
    shuffled = stream(0, "hold-out").permutation(len(whole.labels))
    held = np.zeros(len(shuffled), dtype=bool)
    for label in np.unique(whole.labels):
        held[shuffled[whole.labels[shuffled] == label][4::5]] = True
    return whole.take(~held), whole.take(held)


def _select(part: Part, classes: Sequence[str], options: ReadOptions, name: str) -> Part:
    """The samples of these classes, labelled by position."""
    if options.objective != "classification":
        return grouped(part, len(classes), options.objective, name)
    distinct, inverse = np.unique(part.labels, return_inverse=True)
    position = {label: index for index, label in enumerate(classes)}
    known = np.array([position.get(str(label), -1) for label in distinct], dtype=np.int64)
    if not options.classes and (known < 0).any():
        raise UserError(
            f"{name} has the label '{distinct[known.argmin()]}', which is not among the task's "
            "classes; correct it, or list the wanted ones in task.classes"
        )
    labels = known[inverse]
    kept = labels >= 0
    if not kept.any():
        raise UserError(f"{name} has no samples of the task's classes; add some")
    part = part._replace(labels=labels)
    return part if kept.all() else part.take(kept)


def _shaped(part: Part, shape: Shape, name: str) -> Part:
    if not shape:
        return part
    if prod(shape) != part.values[0].size:
        raise UserError(
            f"task.sample_shape: {list(shape)} makes {prod(shape)} values, "
            f"but a sample has {part.values[0].size} ({name}). {' '.join(part.notes)}".rstrip()
        )
    return part._replace(values=part.values.reshape(-1, *shape))
