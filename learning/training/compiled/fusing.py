"""Put compiled kernels in the place of a program's dense layers, and of what it pools."""

from typing import Any

import numpy as np
import torch

from windflower.learning.architectures import Shape
from windflower.learning.training import layers
from windflower.learning.training.compiled.block import Block
from windflower.learning.training.compiled.calls import Compiled, Kernel
from windflower.learning.training.compiled.dense import Dense
from windflower.learning.training.compiled.norm import Norm
from windflower.learning.training.compiled.stepper import Place
from windflower.learning.training.losses import Loss
from windflower.learning.training.stack import Node, Program
from windflower.learning.training.tracing import RISING

_RUNNING = "running_mean", "running_var"


def fuse(program: Program, sample: Shape, batch: int, loss: Loss, norms: bool) -> Program:
    """`batch` is the usual size of one, and changes no result. See `has_norms` for `norms`."""
    nodes: dict[int, Node] = dict(enumerate(program.nodes, 1))
    shapes = [sample, *(node.shape for node in program.nodes)]
    last = program.nodes[-1]
    for number in [number for number, node in nodes.items() if _name(node) == "identity"]:
        _remove(nodes, number)
    if loss.normalises and _name(last) == "logsoftmax" and len(last.shape) == 1:
        _remove(nodes, len(program.nodes))  # the loss takes it again, which changes nothing
    for number, node in enumerate(program.nodes, 1):
        layer: Any = node.layer
        if not isinstance(layer, layers.Linear | layers.Convolution | layers.BatchNorm):
            continue
        if (place := _place(layer, program)) is None:
            continue
        before, shape, after = shapes[node.inputs[0]], node.shape, _followers(nodes, number)
        [source] = nodes[number].inputs
        kernel: Kernel
        if isinstance(layer, layers.Linear):
            taken = [each for each in after[:1] if _name(nodes[each]) == "relu"]
            kernel = Dense(place, before[-1], shape[-1], bool(taken), 4 if batch % 5 else 5)
        elif isinstance(layer, layers.BatchNorm):
            norm, taken = layer.module, _block(nodes, after) if len(before) == 3 else []
            if not (norms and taken and norm.training and norm.track_running_stats):
                continue
            mean, variance = (program.layout.spans[layer.names[each]].start for each in _RUNNING)
            shape, (channels, height, width) = nodes[taken[0]].shape, before
            options = norm.momentum, norm.eps, len(taken) > 1
            kernel = Norm(place, (mean, variance), channels, height, width, *options)
        elif (taken := _block(nodes, after)) and (padding := _padding(layer.module)) is not None:
            shape, signal = nodes[taken[0]].shape, (1,) * (3 - len(before))
            sizes: list[Any] = [before[0], *signal, *before[1:], shape[0]]
            sizes += (*signal, *layer.module.kernel_size), (0, *padding)[-2:], len(before) - 1
            orders = _is_planar(nodes, source), _wants_planar(nodes, after)
            kernel = Block._make([place, *sizes, len(taken) > 1, *orders])
        else:
            continue
        nodes[number] = Node(Compiled(kernel, shape), (source,), shape)
        for each in taken:
            _remove(nodes, each)
    places = {0: 0} | {number: place for place, number in enumerate(nodes, 1)}
    renumbered = [n._replace(inputs=tuple(places[i] for i in n.inputs)) for n in nodes.values()]
    return program._replace(nodes=renumbered)


def has_norms(program: Program) -> bool:
    """Whether batch norm is compiled, so that a stack can hold one device only."""
    found: list[object] = [node.layer for node in program.nodes]
    return any(isinstance(each, Compiled) and isinstance(each.kernel, Norm) for each in found)


def _place(layer: layers.Weighted, program: Program) -> Place | None:
    """None for a layer that is frozen, or that must wait for another layer's gradient."""
    spans, used = program.layout.spans, layers.names_used(program.nodes)
    names = {key: name for key, name in layer.names.items() if key != "num_batches_tracked"}
    if "weight" not in names or any(n not in spans or used.count(n) > 1 for n in names.values()):
        return None
    starts = {key: spans[name].start for key, name in names.items()}
    return Place(starts["weight"], starts.get("bias"), program.layout.size)


def _is_planar(nodes: dict[int, Node], number: int) -> bool:
    """Whether this value is stored channels first."""
    layer: object = nodes[number].layer if number else None
    if isinstance(layer, layers.Plain | layers.Dropout):
        return _is_planar(nodes, nodes[number].inputs[0])
    if isinstance(layer, Compiled):
        return layer.kernel.planar_out
    return not isinstance(layer, layers.Weighted)


def _wants_planar(nodes: dict[int, Node], chain: list[int]) -> bool:
    """Unless torch's convolution or another block comes next. A `Chain` makes no copies."""
    found: list[object] = [nodes[number].layer for number in chain]
    ends = [each for each in found if not isinstance(each, layers.Plain)]
    return bool(ends) and not isinstance(ends[0], layers.Convolution | layers.BatchNorm)


def _followers(nodes: dict[int, Node], number: int) -> list[int]:
    """The chain of nodes after this one, for as long as no value goes anywhere else."""
    users = [each for each, node in nodes.items() if number in node.inputs]
    alone = len(users) == 1 and len(nodes[users[0]].inputs) == 1
    return [users[0], *_followers(nodes, users[0])] if alone else []


def _block(nodes: dict[int, Node], chain: list[int]) -> list[int]:
    """The pooling that can move up to the convolution, and the ReLU if that can too."""
    pool: list[int] = []
    relu: list[int] = []
    scaled_only = True
    for number in chain:
        layer, name = nodes[number].layer, _name(nodes[number])
        if name == f"maxpool{len(nodes[number].shape) - 1}d" and not pool and _halves(layer):
            pool = [number]
        elif name == "relu" and scaled_only and not relu:
            relu = [number]
        elif name in RISING and _rises(layer):
            scaled_only = False
        elif not _keeps_channels(nodes, number):
            break
    return pool + relu if pool else []


def _keeps_channels(nodes: dict[int, Node], number: int) -> bool:
    """Whether it only scales whole channels, as `Dropout2d` does."""
    layer = nodes[number].layer
    return isinstance(layer, layers.Dropout) and set(layer.shape[1:]) == {1}


def _rises(layer: Any) -> bool:
    """A negative option, such as a leaky ReLU's slope, could make it fall."""
    options = *layer.arguments, *(layer.options | getattr(layer.function, "__dict__", {})).values()
    return not any(isinstance(each, int | float) and each < 0 for each in options)


def _halves(pool: Any) -> bool:
    keys = "input", "kernel_size", "stride", "padding", "dilation", "ceil_mode"
    given = dict(zip(keys, pool.arguments, strict=False)) | pool.options
    given = vars(pool.function) if isinstance(pool.function, torch.nn.Module) else given
    wanted = {"kernel_size": 2, "stride": 2, "padding": 0, "dilation": 1, "ceil_mode": False}
    return all(np.all(np.equal(given.get(key) or each, each)) for key, each in wanted.items())


def _padding(conv: Any) -> Shape | None:
    """None for a convolution that the block cannot do."""
    if {*conv.stride, *conv.dilation, conv.groups} != {1}:
        return None
    sizes = conv.kernel_size
    same = tuple(each // 2 for each in sizes) if all(each % 2 for each in sizes) else None
    named = {"valid": (0,) * len(sizes), "same": same}
    return named[conv.padding] if isinstance(conv.padding, str) else conv.padding


def _name(node: Node) -> str:
    return node.layer.name if isinstance(node.layer, layers.Plain) else ""


def _remove(nodes: dict[int, Node], number: int) -> None:
    [source] = nodes.pop(number).inputs
    for each, node in nodes.items():
        nodes[each] = node._replace(inputs=tuple(source if i == number else i for i in node.inputs))
