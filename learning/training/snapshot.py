"""All that a module holds beside its weights: has it changed, and how to put it back."""

import gc
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from copy import deepcopy
from operator import is_
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_HOLDERS = dict, list, deque, set, array, bytearray


class Snapshot:
    """It is put back in place, since the module's functions may refer to its parts."""

    def __init__(self, model: nn.Module) -> None:
        self.parts = parts = _parts_of(model)
        self._holders = [(p, _items(p)) for p in parts if isinstance(p, _HOLDERS)]
        self._slots = [(p, name, value) for p in parts for name, value in _slots(p).items()]
        self._slots += [(p, "requires_grad", p.requires_grad) for p in model.parameters()]
        self._arrays = [
            (p, p.copy()) for p in parts if isinstance(p, np.ndarray) and p.flags.writeable
        ]
        self._tensors = [_Saved(p) for p in parts if isinstance(p, Tensor)]
        self._iterators = [(p, k, v) for p in parts for k, v in _entries(p) if _is_opaque(v)]
        # An iterator cannot go back, so each job gets a copy, which yields the model's own parts.
        kept = [p for p in parts if not (_is_opaque(p) or isinstance(p, list | tuple))]
        self._kept = {id(each): each for each in (*kept, *model.parameters())}

    def restore(self) -> None:
        for holder, items in self._holders:
            if (len(holder) or items) and not _identical(_items(holder), items):
                _refill(holder, items)
        for part, name, value in self._slots:
            if getattr(part, name) is not value:
                setattr(part, name, value)
        for part, values in self._arrays:
            part[...] = values
        for saved in self._tensors:
            saved.restore()
        for holder, key, start in self._iterators:
            holder[key] = deepcopy(start, dict(self._kept))

    def is_outdated(self) -> bool:
        """An iterator does not show whether it has moved on, so it counts as changed."""
        parts = set(map(id, self.parts))

        def marks(values: list[Any]) -> list[object]:
            return [id(v) if id(v) in parts or torch.is_tensor(v) else repr(v) for v in values]

        pairs = [(_items(holder), before) for holder, before in self._holders]
        pairs += [([getattr(part, name)], [value]) for part, name, value in self._slots]
        return (
            any(map(_is_opaque, self.parts))
            or any(not _identical(now, old) and marks(now) != marks(old) for now, old in pairs)
            or any(part.tobytes() != before.tobytes() for part, before in self._arrays)
            or any(saved.is_outdated() for saved in self._tensors)
        )


class _Saved:
    """A tensor's bytes. Its version would miss a write through `data`."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._version, self._view = tensor, tensor._version, tensor.detach()
        self._dense = tensor.layout == torch.strided and not tensor.is_meta
        self._memory = self._view
        if self._dense:
            self._memory = torch.empty(0, dtype=torch.uint8, device=tensor.device)
            self._memory.set_(tensor.untyped_storage())
        self._before = self._memory.clone()

    def restore(self) -> None:
        self._tensor.data = self._view if self._dense else self._before.clone()
        if self._dense:
            self._memory.copy_(self._before)

    def is_outdated(self) -> bool:
        if not self._dense:
            return self._tensor._version != self._version
        return not (self._tensor.is_set_to(self._view) and self._memory.equal(self._before))


def _parts_of(model: nn.Module) -> list[Any]:
    """What a copy of the model has of its own, at any depth. A logger, for one, is shared."""
    weights = {id(p): p for p in model.parameters() if p.is_floating_point() or p.is_complex()}
    twins = dict[int, Any](weights)
    deepcopy(model, twins)
    found, waiting = dict[int, Any](), list[Any](model.modules())
    while waiting:
        if id(part := waiting.pop()) not in found and id(part) not in weights:
            found[id(part)] = part
            if hasattr(part, "__dict__") and not isinstance(part, MethodType):
                waiting.append(vars(part))
            waiting += [each for each in gc.get_referents(part) if id(each) in twins]
    return list(found.values())


def _is_opaque(part: object) -> bool:
    """Whether it is an iterator whose position is no attribute."""
    return isinstance(part, Iterator) and not hasattr(part, "__dict__")


def _entries(part: object) -> Iterable[tuple[Any, Any]]:
    if isinstance(part, list):
        return enumerate(part)
    return part.items() if isinstance(part, dict) else ()


def _items(holder: Any) -> list[Any]:
    return [*holder.keys(), *holder.values()] if isinstance(holder, dict) else list(holder)


def _refill(holder: Any, items: list[Any]) -> None:
    if isinstance(holder, dict):
        half = len(items) // 2
        holder.clear()
        holder.update(dict(zip(items[:half], items[half:], strict=True)))
        return
    while holder:
        holder.pop()
    (holder.update if isinstance(holder, set) else holder.extend)(items)


def _identical(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))


def _slots(part: object) -> dict[str, Any]:
    state = object.__getstate__(part)
    return state[1] if isinstance(state, tuple) else {}
