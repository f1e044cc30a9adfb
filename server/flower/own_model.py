"""A model as the named arrays of Flower's messages, which is all that we know of a user's own."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from windflower.core.arrays import Ints, Weights
from windflower.core.errors import UserError
from windflower.learning.task import Task

LARGEST_WEIGHT = 1e18  # its square is still a float32
FLOPS_PER_VALUE = 6.0
"""Arrays do not tell how they are used, so each value counts as a dense layer's does."""
ESTIMATED_COST = (
    "The cost of training is estimated at 6 operations a sample for each of the model's "
    "values, which is too few for convolutions. Set compute.flops_per_sample."
)


class ArrayLayout:
    """Floating arrays are averaged in float32, and complex ones as pairs of floats.

    Other arrays, such as counters, keep their first value. So does an entry that begins infinite
    or huge, as those of an attention mask do.
    """

    def __init__(self, first: Mapping[str, NDArray[Any]]) -> None:
        self._first = dict(first)
        self._learnt = [name for name, each in first.items() if each.dtype.kind in "fc"]
        with np.errstate(over="ignore"):
            usual = (np.abs(_floats(first[name]), dtype=np.float64) for name in self._learnt)
            masks = zip(self._learnt, (~(each < LARGEST_WEIGHT) for each in usual), strict=True)
            self._fixed = {name: mask for name, mask in masks if mask.any()}

    def record(self, weights: Weights) -> ArrayRecord:
        arrays, start = dict(self._first), 0
        for name in self._learnt:
            first = self._first[name]
            values = _floats(first).copy()
            free = ~self._fixed[name] if name in self._fixed else slice(None)
            values[free] = weights[start : start + len(values)][free]
            arrays[name], start = values.view(first.dtype).reshape(first.shape), start + len(values)
        return ArrayRecord({name: Array(values) for name, values in arrays.items()})

    def flat(self, record: ArrayRecord) -> Weights:
        """The inverse of `record`; raises ValueError for other names or shapes."""
        if odd := record.keys() ^ self._first.keys():
            raise ValueError(f"it lacks or adds the arrays {', '.join(sorted(odd))}")
        parts = []
        for name in self._learnt:
            found, first = record[name].numpy(), self._first[name]
            if found.shape != first.shape or found.dtype.kind != first.dtype.kind:
                raise ValueError(
                    f"its '{name}' is {found.dtype} of shape {found.shape}, "
                    f"not {first.dtype} of {first.shape}"
                )
            values = _floats(found)
            parts.append(np.where(self._fixed[name], 0, values) if name in self._fixed else values)
        with np.errstate(over="ignore"):
            return np.concatenate(parts, dtype=np.float32)

    def keep_constants_of(self, record: ArrayRecord) -> None:
        """Take new values for the arrays that are not averaged."""
        self._first |= {name: record[name].numpy() for name in record if name not in self._learnt}

    def fits(self, record: ArrayRecord) -> bool:
        return record.keys() == self._first.keys()


class OwnModel(Task):
    """The task of a user's own Flower app, whose ClientApp holds the data and does the training."""

    device = "cpu"

    def __init__(self, arrays: ArrayRecord) -> None:
        named = {name: array.numpy() for name, array in arrays.items()}
        self._sizes = {key: _floats(v).size for key, v in named.items() if v.dtype.kind in "fc"}
        if not self._sizes:
            raise UserError("initial_arrays: it holds no floating arrays; pass the model's state")
        self.layout = ArrayLayout(named)
        self._initial = self.layout.flat(arrays)

    def initial_weights(self) -> Weights:
        return self._initial

    @cached_property
    def flops_per_sample(self) -> float:
        return FLOPS_PER_VALUE * len(self._initial)

    def buffers(self) -> Ints:
        """Batch norm's, known by torch's names for them."""
        measured = [name.endswith(("running_mean", "running_var")) for name in self._sizes]
        return np.flatnonzero(np.repeat(measured, list(self._sizes.values())))

    def named(self, weights: Weights) -> dict[str, NDArray[Any]]:
        return {name: storable(array) for name, array in self.layout.record(weights).items()}


def storable(array: Array) -> NDArray[Any]:
    """For safetensors: complex128 as pairs on a last axis, and what is no number as its bytes."""
    values = array.numpy() if array.stype == "numpy.ndarray" else None
    if values is not None and values.dtype == np.complex128:
        return np.stack([values.real, values.imag], axis=-1)
    if values is not None and values.dtype.kind in "biufc" and values.itemsize <= 8:
        return values
    return np.frombuffer(array.data, dtype=np.uint8)


def _floats(values: NDArray[Any]) -> NDArray[Any]:
    return values.ravel().view(values.real.dtype)
