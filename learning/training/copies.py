"""Copy a module whole. `deepcopy` drops hooks on weights, and leaves lambdas with the original."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
from torch import Tensor, nn

MODULES_OWN = set(vars(nn.Module()))
_CONTAINERS = list, deque, set, dict, Counter, OrderedDict, defaultdict  # a subclass may be frozen


def copied(model: nn.Module) -> nn.Module:
    """A copy that trains as `model` would, and shares no weights with it."""
    twins: dict[int, Any] = {}
    whole = deepcopy(model, twins)
    for holder in [*twins.values(), *map(vars, whole.modules())]:
        if isinstance(holder, list):
            holder[:] = [_twin(v, twins) if isinstance(v, FunctionType) else v for v in holder]
        elif isinstance(holder, dict):
            holder |= {k: _twin(v, twins) for k, v in holder.items() if isinstance(v, FunctionType)}
    for original, twin in zip(model.parameters(), whole.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values():
            twin.register_hook(_twin(hook, twins))  # type: ignore[no-untyped-call]
    return whole


def restorer(model: nn.Module) -> Callable[[], None]:
    """What puts back the modules' attributes, and the contents of those that change in place."""
    values = [v for m in model.modules() for key, v in vars(m).items() if key not in MODULES_OWN]
    values += [each for m in model.modules() for each in (vars(m), m._buffers)]
    contents = [(v, copy(v)) for v in values if type(v) in _CONTAINERS]
    arrays = [(v, v.copy()) for v in values if isinstance(v, np.ndarray) and v.flags.writeable]
    tensors = [(v, v._version, v.detach().clone()) for v in values if isinstance(v, Tensor)]

    def restore() -> None:
        for holder, before in contents:
            holder.clear()
            (holder.extend if isinstance(holder, list | deque) else holder.update)(before)
        for array, before in arrays:
            array[...] = before
        for tensor, version, before in tensors:
            if tensor._version != version:
                tensor.detach().copy_(before)

    return restore


def _twin(value: Any, twins: dict[int, Any]) -> Any:
    """What stands for `value` in the copy. A function's variables then name the copy's parts."""
    if isinstance(value, MethodType):
        return MethodType(value.__func__, _twin(value.__self__, twins))
    if not isinstance(value, FunctionType):
        return twins.get(id(value), value)

    def cell(old: CellType) -> CellType:
        with suppress(ValueError):  # a variable without a value
            if isinstance(held := old.cell_contents, MethodType) or id(held) in twins:
                return CellType(_twin(held, twins))
        return old

    defaults = tuple(twins.get(id(each), each) for each in value.__defaults__ or ())
    cells = tuple(map(cell, value.__closure__ or ()))
    function = FunctionType(value.__code__, value.__globals__, value.__name__, defaults, cells)
    function.__kwdefaults__, function.__dict__ = value.__kwdefaults__, value.__dict__
    return function
