"""The layers of a stack, on torch's own kernels. `weight` and `bias` name the model's arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.nn import functional

from windflower.learning.architectures import Shape
from windflower.learning.training.replica import has_statistics
from windflower.learning.training.stack import Node, Stack


@dataclass(frozen=True)
class Input:
    """Stands for a layer's n-th input among the arguments of a function."""

    number: int


@dataclass(frozen=True)
class Plain:
    """A function that treats each sample alone, and has no weights."""

    name: str
    function: Callable[..., Tensor]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self, stack: Stack, *inputs: Tensor) -> Tensor:
        def fill(each: Any) -> Any:
            return inputs[each.number] if isinstance(each, Input) else each

        arguments: Any = map_aggregate(self.arguments, fill)
        return self.function(*arguments, **{key: fill(v) for key, v in self.options.items()})


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    def __call__(self, stack: Stack, x: Tensor) -> Tensor:
        return x.reshape(-1, *self.shape)


@dataclass(frozen=True)
class Dropout:
    first: int
    shape: Shape
    """Of one sample's mask; 1 along the axes that drop together."""

    @property
    def draws(self) -> slice:
        """Its part of a sample's draws."""
        return slice(self.first, self.first + prod(self.shape))

    def __call__(self, stack: Stack, x: Tensor) -> Tensor:
        return x if stack.masks is None else x * stack.masks[:, self.draws].view(-1, *self.shape)


@dataclass(frozen=True)
class Weighted:
    module: Any
    """For its options. Its own arrays are not used."""
    names: dict[str, str]
    """The `state_dict` name of each of its arrays."""

    def arrays(self, stack: Stack, *which: str) -> list[Any]:
        return [stack.array(self.names[each]) if each in self.names else None for each in which]


class Linear(Weighted):
    def __call__(self, stack: Stack, x: Tensor) -> Tensor:
        weight, bias = self.arrays(stack, "weight", "bias")
        rows = x.reshape(stack.devices, -1, x.shape[-1])
        y = rows @ weight.mT if bias is None else torch.baddbmm(bias[:, None], rows, weight.mT)
        return y.view(*x.shape[:-1], -1)


class Convolution(Weighted):
    """It takes the devices side by side, each as one group."""

    def __call__(self, stack: Stack, x: Tensor) -> Tensor:
        weight, bias = (_joined(each) for each in self.arrays(stack, "weight", "bias"))
        layer, convolve = self.module, torch.conv2d if x.ndim == 4 else torch.conv1d
        options = layer.stride, layer.padding, layer.dilation, layer.groups * stack.devices
        return convolve(x, weight, bias, *options)


class BatchNorm(Weighted):
    """It takes the devices side by side."""

    def __call__(self, stack: Stack, x: Tensor) -> Tensor:
        arrays = self.arrays(stack, "running_mean", "running_var", "weight", "bias")
        if min(stack.sizes, default=len(x)) == len(x):
            return self._normalised(x, arrays)
        parts = []
        for device, own in enumerate(x.chunk(stack.devices, dim=1)):
            size = stack.sizes[device]  # padding must not count in the statistics
            mine = [each if each is None else each[device : device + 1] for each in arrays]
            parts.append(torch.cat([self._normalised(own[:size], mine), own[size:]]))
        return torch.cat(parts, dim=1)

    def _normalised(self, x: Tensor, arrays: list[Any]) -> Tensor:
        layer, (mean, variance, weight, bias) = self.module, map(_joined, arrays)
        measures = mean is None or (layer.training and has_statistics(x))
        options = measures, layer.momentum, layer.eps
        y = functional.batch_norm(x, mean, variance, weight, bias, *options)
        if measures and mean is not None:
            for running, now in zip(arrays, (mean, variance), strict=False):
                running.data.copy_(now.view_as(running).clone())
        return y


class SampleNorm(Weighted):
    """Group norm and layer norm."""

    def __call__(self, stack: Stack, x: Tensor) -> Tensor:
        layer, shape = self.module, [stack.devices] + [1] * x.ndim
        if isinstance(layer, nn.GroupNorm):
            y, shape[2] = functional.group_norm(x, layer.num_groups, eps=layer.eps), x.shape[1]
        else:
            y = functional.layer_norm(x, layer.normalized_shape, eps=layer.eps)
            shape[-len(layer.normalized_shape) :] = layer.normalized_shape
        weight, bias = self.arrays(stack, "weight", "bias")
        y = y.view(stack.devices, -1, *y.shape[1:])
        y = y if weight is None else y * weight.view(shape)
        return (y if bias is None else y + bias.view(shape)).flatten(0, 1)


def names_used(nodes: list[Node]) -> list[str]:
    """The name of each array, once for each layer that uses it."""
    found: list[object] = [node.layer for node in nodes]
    return [name for each in found if isinstance(each, Weighted) for name in each.names.values()]


def _joined(array: Tensor | None) -> Any:
    return None if array is None else array.flatten(0, 1).contiguous()
