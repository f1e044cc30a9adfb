"""Copy a module whole. `deepcopy` drops hooks on weights, and leaves lambdas with the original."""

from contextlib import suppress
from copy import deepcopy
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from windflower.core.errors import UserError


def copied(model: nn.Module) -> nn.Module:
    """A copy that trains as `model` would, and shares no weights with it."""
    twins: dict[int, Any] = {}
    try:
        whole = deepcopy(model, twins)
    except (RuntimeError, TypeError) as error:
        raise UserError(
            f"task.model: each core needs a copy, but deepcopy fails: {error}"
        ) from error
    for holder in [*twins.values(), *map(vars, whole.modules())]:
        if isinstance(holder, list):
            holder[:] = [_twin(v, twins) if isinstance(v, FunctionType) else v for v in holder]
        elif isinstance(holder, dict):
            holder |= {k: _twin(v, twins) for k, v in holder.items() if isinstance(v, FunctionType)}
    for original, twin in zip(model.parameters(), whole.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values():
            twin.register_hook(_twin(hook, twins))  # type: ignore[no-untyped-call]
    return whole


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
