"""Give the kernels their arrays, and let autograd call them among other layers."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from windflower.learning.architectures import Shape
from windflower.learning.data.examples import Features
from windflower.learning.training.compiled.block import Block
from windflower.learning.training.compiled.block_passes import Backward, Forward
from windflower.learning.training.compiled.dense import Dense
from windflower.learning.training.compiled.norm import Norm
from windflower.learning.training.compiled.stepper import Form
from windflower.learning.training.stack import Stack
from windflower.learning.training.trainer import Descent

Kernel: TypeAlias = Block | Dense | Norm
_compiling = threading.Lock()


@dataclass(frozen=True)
class Compiled:
    """A layer with a kernel."""

    kernel: Kernel
    shape: Shape

    def __call__(self, stack: Stack, x: Tensor) -> Tensor:
        result: Tensor = _InAutograd.apply(x, stack.handle, self, stack)
        return result


class Call:
    """A layer's two passes on fixed arrays. Kernels trust addresses, so order is set here."""

    def __init__(self, layer: Compiled, x: Features, devices: int) -> None:
        kernel, shape = layer.kernel, layer.shape
        self._kernel, self._x = kernel, _stored(x, kernel.planar_in)
        y = aligned((len(x), *(shape if kernel.planar_out else (*shape[1:], shape[0]))))
        samples = y.size // kernel.outputs
        batch, kept = samples // devices, samples * kernel.kept()
        self._room = aligned((kept + kernel.scratch(batch),))
        at = address(self._room)
        self._arguments = devices, batch, address(self._x), address(y), at, at + 4 * kept
        self.y = _seen(y, kernel.planar_out)
        with _compiling:
            self.forward = partial(_forward(kernel), *self._arguments)
            """Takes the address of the flat weights, and fills `y`."""

    def backward(
        self, gradient: Features, form: Form, below: bool
    ) -> tuple[Callable[..., None], Any]:
        """A function of `step_arguments`, and where it puts the input's gradient if `below`."""
        self._gradient = _stored(gradient, self._kernel.planar_out)
        self._below = aligned(self._x.shape) if below else None
        with _compiling:
            run = _backward(self._kernel, form, below)
        bound = partial(run, *self._arguments, address(self._gradient), address(self._below))
        return bound, None if self._below is None else _seen(self._below, self._kernel.planar_in)


def step_arguments(descent: Descent) -> tuple[Form, tuple[object, ...]]:
    """Which update rule a backward kernel must have in it, and what it needs for this step."""
    rule, own, factors = descent
    form = Form(rule.optimizer, rule.weight_decay, own.start is not None, own.offset is not None)
    numbers = (ctypes.c_float * len(factors))(*factors)
    return form, (numbers, *map(address, (*own[:3], *own.state)))


class _InAutograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, handle: Tensor, layer: Compiled, stack: Stack) -> Tensor:
        ctx.call, ctx.descent = Call(layer, x.numpy(force=True), stack.devices), stack.descent
        ctx.call.forward(address(stack.flat))
        return torch.from_numpy(ctx.call.y)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, None]:
        form, arguments = step_arguments(ctx.descent)
        run, below = ctx.call.backward(gradient.numpy(), form, ctx.needs_input_grad[0])
        run(*arguments)
        return None if below is None else torch.from_numpy(below), None, None, None


def aligned(shape: Shape) -> Features:
    """An empty array that starts on a cache line."""
    room = np.empty(prod(shape) + 16, np.float32)
    return room[-address(room) // 4 % 16 :][: len(room) - 16].reshape(shape)


def address(array: Any) -> int:
    if array is None:
        return 0
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def _stored(array: Features, planar: bool) -> Features:
    """As a kernel reads it: in one block, and channels last unless it is `planar`."""
    return np.ascontiguousarray(
        array if planar else array.transpose(0, *range(2, array.ndim), 1), np.float32
    )


def _seen(array: Features, planar: bool) -> Features:
    return array if planar else array.transpose(0, -1, *range(1, array.ndim - 1))


@cache
def _forward(kernel: Kernel) -> Callable[..., None]:
    return Forward(kernel).compile() if isinstance(kernel, Block) else kernel.forward()


@cache
def _backward(kernel: Kernel, form: Form, below: bool) -> Callable[..., None]:
    if isinstance(kernel, Block):
        return Backward(kernel, form, below).compile()
    return kernel.backward(form, below)
