"""Capture a module's `forward` with `torch.fx`, and refuse what its graph would not show."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from windflower.learning.training.global_state import generator_states, generators_among
from windflower.learning.training.snapshot import Snapshot


class UnstackableError(Exception):
    """Its text completes "the model ..."."""


def graph_of(model: nn.Module) -> fx.GraphModule:
    """A trace runs Python once, so it would freeze whatever that counts or draws."""
    if _global_forward_hooks or _global_forward_pre_hooks or any(map(_hooked, model.modules())):
        raise UnstackableError("has hooks")
    before, states, root = Snapshot(model), generator_states(), nn.Sequential(model)
    graph = fx.GraphModule(root, _Tracer().trace(root))
    if generator_states() != states or generators_among(before.parts):
        raise UnstackableError("draws random numbers of its own")
    if before.is_outdated():
        raise UnstackableError("changes its own attributes")
    return graph


def values_of(graph: fx.GraphModule, x: Tensor) -> dict[fx.Node, Any]:
    """What each node gives for this batch."""
    run = _Interpreter(graph)
    run.run(x.clone())
    return run.env


def _in_place(operation: Callable[[Any, Any], Any]) -> Any:
    def method(self: fx.Proxy, other: object) -> Any:
        result = operation(self, other)
        result.node.meta["overwrites"] = self.node
        return result

    return method


class _Proxy(fx.Proxy):
    """Fx's own takes `x += y` for `x = x + y`."""

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)


class _Tracer(fx.Tracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        node.meta["no_grad"] = not torch.is_grad_enabled()
        return _Proxy(node, self)


class _Interpreter(fx.Interpreter):
    """A stack overwrites nothing and takes every gradient, which must make no difference."""

    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph, garbage_collect_values=False)
        self.extra_traceback = False
        self._versions: dict[fx.Node, int] = {}

    def run_node(self, n: fx.Node) -> Any:
        tensors = [each for each in n.all_input_nodes if each in self._versions]
        reads = n.target not in ("size", "dim", getattr)
        if reads and any(self.env[each]._version != self._versions[each] for each in tensors):
            raise UnstackableError("changes a value in place that it also uses elsewhere")
        value = super().run_node(n)
        if n.meta.get("overwrites") in tensors:
            torch.autograd.graph.increment_version(self.env[n.meta["overwrites"]])
        if isinstance(value, Tensor):
            if n.meta.get("no_grad") and value.requires_grad:
                raise UnstackableError("stops gradients with torch.no_grad")
            self._versions[n] = value._version
        return value


def _hooked(module: nn.Module) -> bool:
    kinds = "forward", "forward_pre", "backward", "backward_pre"
    on_weights = any(each._backward_hooks for each in module.parameters(recurse=False))
    return on_weights or any(getattr(module, f"_{kind}_hooks") for kind in kinds)
