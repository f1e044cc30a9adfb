"""All that a module holds beside its parameters: has it changed, and how to put it back."""

import gc
from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain
from operator import is_
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class Snapshot:
    """It is put back in place, since the module's functions may refer to its parts."""

    def __init__(self, model: nn.Module) -> None:
        self.parts = parts = _parts_of(model)
        self._holders = [(p, _items(p)) for p in parts if isinstance(p, dict | list | deque | set)]
        self._slots = [(p, name, value) for p in parts for name, value in _slots(p).items()]
        self._arrays = [
            (p, p.copy()) for p in parts if isinstance(p, np.ndarray) and p.flags.writeable
        ]
        self._tensors = [(p, p._version, p.detach().clone()) for p in parts if torch.is_tensor(p)]
        self._iterators = [
            (p, key, deepcopy(value))
            for p in parts
            for key, value in (p.items() if isinstance(p, dict) else ())
            if isinstance(value, Iterator)
        ]

    def restore(self) -> None:
        for holder, items in self._holders:
            if (holder or items) and not _identical(_items(holder), items):
                _refill(holder, items)
        for part, name, value in self._slots:
            if getattr(part, name) is not value:
                setattr(part, name, value)
        for array, values in self._arrays:
            array[...] = values
        for tensor, version, before in self._tensors:
            if _was_written(tensor, version, before):
                if tensor.shape != before.shape:
                    tensor.data = torch.empty_like(before)
                tensor.detach().copy_(before)
        for holder, key, start in self._iterators:
            holder[key] = deepcopy(start)

    def is_outdated(self) -> bool:
        """An iterator does not show whether it has moved on, so it counts as changed."""
        parts = set(map(id, self.parts))

        def marks(values: list[Any]) -> list[object]:
            return [id(v) if id(v) in parts or torch.is_tensor(v) else repr(v) for v in values]

        pairs = [(_items(holder), before) for holder, before in self._holders]
        pairs += [([getattr(part, name)], [value]) for part, name, value in self._slots]
        return (
            bool(self._iterators)
            or any(not _identical(now, old) and marks(now) != marks(old) for now, old in pairs)
            or any(array.tobytes() != before.tobytes() for array, before in self._arrays)
            or any(_was_written(*each) for each in self._tensors)
        )


def _parts_of(model: nn.Module) -> list[Any]:
    """What a copy of the model has of its own, at any depth. A logger, for one, is shared."""
    twins: dict[int, Any] = {id(each): each for each in model.parameters()}
    deepcopy(model, twins)
    found, waiting = dict[int, Any](), list[Any](model.modules())
    while waiting:
        if id(part := waiting.pop()) not in found and not isinstance(part, nn.Parameter):
            found[id(part)] = part
            if hasattr(part, "__dict__") and not isinstance(part, MethodType):
                waiting.append(vars(part))
            waiting += [each for each in gc.get_referents(part) if id(each) in twins]
    return list(found.values())


def _items(holder: Any) -> list[Any]:
    return list(chain(holder, holder.values()) if isinstance(holder, dict) else holder)


def _refill(holder: Any, items: list[Any]) -> None:
    holder.clear()
    if isinstance(holder, dict):
        half = len(items) // 2
        holder.update(dict(zip(items[:half], items[half:], strict=True)))
    else:
        (holder.update if isinstance(holder, set) else holder.extend)(items)


def _identical(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))


def _slots(part: object) -> dict[str, Any]:
    state = object.__getstate__(part)
    return state[1] if isinstance(state, tuple) else {}


def _was_written(tensor: Tensor, version: int, before: Tensor) -> bool:
    """A write through `data` leaves the version as it was."""
    dense = tensor.layout == torch.strided
    return not tensor.equal(before) if dense else tensor._version != version
