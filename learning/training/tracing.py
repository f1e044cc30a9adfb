"""Turn a module into a `Program` of stacked layers, or say why that cannot be done."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from windflower.learning.layout import Layout
from windflower.learning.training import layers
from windflower.learning.training.copies import copied
from windflower.learning.training.global_state import same_draws
from windflower.learning.training.graphs import UnstackableError, graph_of, values_of
from windflower.learning.training.stack import Layer, Node, Program

# Layers, functions and methods go by one name: in lower case, and without underscores.
RISING = {"relu", "relu6", "leakyrelu", "elu", "selu", "celu", "tanh", "sigmoid", "softplus"}
"""Activations that never fall, so that they may change places with max pooling."""
_POOLS = {f"{a}{b}pool{n}d" for a in ("", "adaptive") for b in ("max", "avg") for n in (1, 2)}
BY_CHANNEL = RISING | _POOLS | {
    "gelu", "silu", "mish", "hardtanh", "hardswish", "hardsigmoid", "identity",
    "add", "sub", "mul", "truediv", "div", "neg", "abs",
}  # fmt: skip
"""What treats each channel alone."""
_PLAIN = BY_CHANNEL | {
    "softmax", "logsoftmax", "cat", "concat", "mean", "sum", "amax", "getitem", "permute",
    "transpose", "contiguous", "float", "pad", "zeropad2d", "localresponsenorm", "normalize",
}  # fmt: skip
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d"}
_WEIGHTED: dict[type, Callable[[Any, dict[str, str]], Layer]] = {
    nn.Linear: layers.Linear,
    nn.Conv1d: layers.Convolution,
    nn.Conv2d: layers.Convolution,
    nn.BatchNorm1d: layers.BatchNorm,
    nn.BatchNorm2d: layers.BatchNorm,
    nn.GroupNorm: layers.SampleNorm,
    nn.LayerNorm: layers.SampleNorm,
}


def trace(model: nn.Module, layout: Layout, samples: Tensor) -> Program:
    """The program of `model` in its present mode. `samples` are three inputs, on its device."""
    if hasattr(model, "loss"):
        raise UnstackableError("has its own loss")
    if layout.complex or not samples.is_floating_point():
        raise UnstackableError("has complex weights or whole numbers as inputs")
    with same_draws(samples.device), torch.enable_grad():
        model = copied(model)
        try:
            return _Reader(model, layout, graph_of(model), samples).program()
        except UnstackableError:
            raise
        except Exception as error:  # the user's code may fail in any way on fx's stand-ins
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            raise UnstackableError(f"cannot be traced ({cause})") from error


class _Reader:
    """Runs the graph on two and on three samples, to see what depends on their number."""

    def __init__(self, model: nn.Module, layout: Layout, graph: fx.GraphModule, x: Tensor) -> None:
        self._layout, self._graph = layout, graph
        state = model.state_dict(keep_vars=True)
        self._names = {id(each): name for name, each in reversed(state.items())}
        self._constants = {name: state[name].detach() for name in layout.constants}
        self._two, self._three = values_of(graph, x[:2]), values_of(graph, x)
        self._numbers: dict[fx.Node, int] = {}
        self._dropout: list[float] = []

    def program(self) -> Program:
        first, *middle, last = self._graph.graph.nodes
        self._numbers[first], nodes = 0, []
        for node in middle:
            inputs = [each for each in node.all_input_nodes if each in self._numbers]
            two, three = self._two[node], self._three[node]
            if node.op == "get_attr" and self._names.get(id(two)) in self._layout.shapes:
                raise UnstackableError(f"uses '{self._names[id(two)]}' outside a known layer")
            if self._name(node) in ("size", "dim", "getattr") and not isinstance(two, Tensor):
                continue
            if inputs:
                layer = self._layer(node, inputs)
                if not isinstance(two, Tensor) or (two.shape[:1], three.shape[:1]) != ((2,), (3,)):
                    raise UnstackableError("moves its samples from the first axis")
                sources = tuple(self._numbers[each] for each in inputs)
                nodes.append(Node(layer, sources, tuple(two.shape[1:])))
                self._numbers[node] = len(nodes)
            elif node.op == "call_module" or self._name(node).startswith(("rand", "normal")):
                raise UnstackableError(f"uses {self._title(node)} on something other than samples")
        output = last.args[0][0] if isinstance(last.args[0], tuple | list) else last.args[0]
        nodes = nodes[: self._numbers.get(output, 0)]
        needed = {each for node in nodes for each in node.inputs}
        if self._layout.shapes.keys() - set(layers.names_used(nodes)) or len(needed) < len(nodes):
            raise UnstackableError("has weights or results that its scores do not use")
        return Program(nodes, self._layout, self._constants, np.array(self._dropout, np.float32))

    def _layer(self, node: fx.Node, inputs: list[fx.Node]) -> Layer:
        name, shape, module = self._name(node), self._two[inputs[0]].shape[1:], self._module(node)
        if name in _RESHAPES:
            return layers.Reshape(tuple(self._two[node].shape[1:]))
        if type(module) in _WEIGHTED:
            return self._weighted(module)
        if name not in _PLAIN | _DROPOUTS:
            raise UnstackableError(f"uses {self._title(node)}")
        arguments, options = fx.map_arg((node.args, node.kwargs), lambda n: self._value(n, inputs))
        options = {key: value for key, value in options.items() if key != "inplace"}
        if name in _DROPOUTS:
            given: Any = dict(zip(("input", "p", "training"), arguments, strict=False)) | options
            given = given if module is None else vars(module)
            if not given.get("training", given.get("train", True)):
                return layers.Plain("identity", nn.Identity(), (layers.Input(0),), {})
            axes = {"dropout1d": 2, "dropout2d": 3}.get(name, len(shape))
            if given.get("p") == 1 or len(shape) != axes:
                raise UnstackableError(f"uses {self._title(node)} in an unusual way")
            mask = tuple(shape) if name == "dropout" else (shape[0], *[1] * (len(shape) - 1))
            first = len(self._dropout)
            self._dropout += [given.get("p", 0.5)] * prod(mask)
            return layers.Dropout(first, mask)
        if module is not None:
            vars(module)["inplace"] = False
            return layers.Plain(name, module, arguments, options)
        # Nothing works in place, since kernels keep their inputs and outputs for the way back.
        function: Any = node.target
        if node.op == "call_method" or self._title(node).endswith("_"):
            home = Tensor if node.op == "call_method" else nn.functional
            function = getattr(home, self._title(node).rstrip("_"), None)
        return layers.Plain(name, function, arguments, options)

    def _weighted(self, module: Any) -> Layer:
        own = [*module.named_parameters(), *module.named_buffers()]
        if (
            getattr(module, "padding_mode", "zeros") != "zeros"
            or getattr(module, "momentum", 0) is None
            or any(id(each) not in self._names for _, each in own)
        ):
            raise UnstackableError(f"uses {type(module).__name__} with unusual options")
        return _WEIGHTED[type(module)](module, {key: self._names[id(each)] for key, each in own})

    def _value(self, node: fx.Node, inputs: list[fx.Node]) -> Any:
        if node in inputs:
            return layers.Input(inputs.index(node))
        two, three = self._two[node], self._three[node]
        if not (two.equal(three) if isinstance(two, Tensor) else two == three):
            raise UnstackableError("computes with the size of its batch")
        return two.detach() if isinstance(two, Tensor) else two

    def _module(self, node: fx.Node) -> nn.Module | None:
        return self._graph.get_submodule(str(node.target)) if node.op == "call_module" else None

    def _title(self, node: fx.Node) -> str:
        module = self._module(node)
        named = node.target if module is None else type(module)
        return str(getattr(named, "__name__", node.target))

    def _name(self, node: fx.Node) -> str:
        return self._title(node).lower().replace("_", "")
