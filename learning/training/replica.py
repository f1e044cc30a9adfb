"""The general path: any module, one device at a time, through autograd."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from windflower.core.arrays import Floats, Weights
from windflower.core.errors import UserError
from windflower.learning.data.examples import Examples
from windflower.learning.layout import Layout
from windflower.learning.optimizers import Operands, Rule
from windflower.learning.training.batches import Step
from windflower.learning.training.feed import Feed
from windflower.learning.training.global_state import generators_among, reseed
from windflower.learning.training.snapshot import Snapshot
from windflower.learning.training.trainer import Job

_AHEAD_FLOATS = 2**19  # of inputs prepared at once: between two steps, each call finds a cold cache


class Replica:
    """Takes over `model`, and resets it for each job: a deep copy would cost more than a round."""

    def __init__(self, model: nn.Module, layout: Layout, feed: Feed, examples: Examples) -> None:
        self.model, self._layout, self._feed, self._examples = model.train(), layout, feed, examples
        self._owners = {name: self._owner(name) for name in layout.shapes}
        self._learnt = {n: self._array(n) for n in layout.shapes if n not in layout.buffers}
        self._norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.training]
        self._as_built = Snapshot(model)
        self._generators = generators_among(self._as_built.parts)
        buffers = model.named_buffers(remove_duplicate=False)
        self._buffers = [(self._owner(name), each) for name, each in buffers]

    @torch.no_grad()
    def reset(self, weights: Weights, random: np.random.Generator) -> None:
        """Back to training mode and to how it was built. `random` seeds its own generators."""
        for name, frozen in () if self.model.training else self.model.named_parameters():
            if name in self._layout.constants:  # `eval` may have merged an adapter into it
                frozen.copy_(torch.from_numpy(self._layout.constants[name]))
        self._as_built.restore()
        for generator in self._generators:
            reseed(generator, random)
        for each in self._learnt.values():  # a job may have failed half way
            each.grad = None
        fresh = {each: each.clone() for _, each in self._buffers}  # tied ones stay tied
        for owner, buffer in self._buffers:
            setattr(*owner, fresh[buffer])
        for name, values in self._split(weights).items():
            as_real(self._array(name)).copy_(values)

    def train(self, job: Job, around: Callable[[], Any], piece: int) -> tuple[Weights, Floats]:
        """After a `reset`. A pass takes at most `piece` samples, in the context `around()`."""
        operands, counts, summed = self._operands(job), [0] * len(self._learnt), 0.0
        for inputs, labels, batch, last in self._pieces(job.steps, piece):
            size = labels.shape[0]
            lone = self._norms if size == 1 else []
            hooks = [norm.register_forward_pre_hook(_spare_lone_value) for norm in lone]
            with around():
                loss = self._feed.through(self.model, inputs, labels)[1]
                (loss if size == batch else loss * (size / batch)).backward()
            for norm, hook in zip(lone, hooks, strict=True):
                hook.remove()
                norm.train()
            summed += loss.item() * size
            if last:
                self._step(job.rule, operands, counts)
        return self.weights(), np.array([summed])

    @torch.no_grad()
    def _step(self, rule: Rule, operands: Operands, counts: list[int]) -> None:
        """As in `torch.optim`, an array without a gradient sits it out, and counts no step."""
        learnt, due = _Arrays(self._learnt.values()), defaultdict[int, list[int]](list)
        for place, each in enumerate(learnt):
            if each.grad is not None:
                counts[place] += 1
                due[counts[place]].append(place)
        if self._layout.complex:
            operands = operands._replace(weights=_Arrays(map(as_real, learnt)))
        for number, places in due.items():
            gradients = _Arrays(learnt[place].grad for place in places)
            if rule.weight_decay or rule.mu or operands.offset:  # torch adds nothing to sparse ones
                gradients = _Arrays(each.to_dense() for each in gradients)
            if self._layout.complex:
                gradients = _Arrays(map(as_real, gradients))
            whole = len(places) == len(learnt)
            own = operands if whole else operands.map(partial(_Arrays.at, places=places))
            rule.apply(own, gradients, rule.factors(number))
        for each in learnt:
            each.grad = None

    @torch.no_grad()
    def _operands(self, job: Job) -> Operands:
        """The parameters themselves, not views: a module may replace their `data`."""
        weights, offsets = _Arrays(map(as_real, self._learnt.values())), None
        if job.offsets is not None:
            offsets, given = weights.clone(), self._split(job.offsets[0])
            torch._foreach_copy_(offsets, [given[name] for name in self._learnt])
        return job.rule.operands(weights, weights.clone() if job.rule.mu else None, offsets)

    def _pieces(self, steps: Iterable[Step], piece: int) -> Iterator[tuple[Any, ...]]:
        """The inputs and labels of each pass, the size of its batch, and whether it ends that."""
        feed, examples, ahead = self._feed, self._examples, 0
        cuts = (
            (index[at : at + piece], len(index), at + piece >= len(index))
            for index in (step.positions[0] for step in steps)
            for at in range(0, len(index), piece)
        )
        for first in cuts:
            ahead = ahead or 1 + _AHEAD_FLOATS // (len(first[0]) * prod(examples.shape))
            parts, batches, lasts = zip(first, *islice(cuts, ahead - 1), strict=True)
            index, sizes = np.concatenate(parts), list(map(len, parts))
            inputs, labels = feed.inputs(examples, index), feed.labels(examples, index)
            placed = map(feed.placed, inputs.split_with_sizes(sizes))
            yield from zip(placed, labels.split_with_sizes(sizes), batches, lasts, strict=True)

    @torch.no_grad()
    def weights(self) -> Weights:
        """`[1, parameters]`."""
        for name, built in self._layout.constants.items():
            if built.dtype.kind in "fc" and self._differs(name, built):
                raise UserError(
                    f"task.model: '{name}' changed in training, but not in the trial step that "
                    "decides which arrays are uploaded; write to it in every step, if only by += 0"
                )
        flat = np.empty((1, self._layout.size), np.float32)  # in huge pages, unlike torch's
        for name, part in self._split(flat[0]).items():
            part.copy_(as_real(self._array(name)))
        return flat

    def _differs(self, name: str, built: Any) -> bool:
        now = getattr(*self._owner(name)).numpy(force=True)
        return not (np.array_equal(now, built) or np.array_equal(now, built, equal_nan=True))

    def _split(self, flat: Weights) -> dict[str, Tensor]:
        whole, layout = torch.from_numpy(np.require(flat, requirements=["C", "W"])), self._layout
        return {name: whole[span].view(layout.shapes[name]) for name, span in layout.spans.items()}

    def _array(self, name: str) -> Tensor:
        array: Tensor = getattr(*self._owners[name])  # a module may replace a buffer
        return array

    def _owner(self, name: str) -> tuple[nn.Module, str]:
        path, _, attribute = name.rpartition(".")
        return self.model.get_submodule(path), attribute


def _for_each(name: str) -> Any:
    operation = getattr(torch, f"_foreach_{name}")

    def method(self: "_Arrays", *other: Any, **options: Any) -> "_Arrays":
        result = operation(self, *other, **options)
        return self if name.endswith("_") else _Arrays(result)

    return method


class _Arrays(list[Any]):
    """Tensors that the update rule takes as one, so that torch loops over them and Python not."""

    __add__, __sub__, __mul__, __truediv__, __pow__ = map(
        _for_each, ("add", "sub", "mul", "div", "pow")
    )
    __iadd__, __imul__, add_, zero_ = map(_for_each, ("add_", "mul_", "add_", "zero_"))

    def clone(self) -> "_Arrays":
        return _Arrays(each.clone() for each in self)

    def at(self, places: list[int]) -> "_Arrays":
        return _Arrays(self[place] for place in places)


def as_real(array: Tensor) -> Tensor:
    """Complex numbers as pairs, which is how `torch.optim` steps them too."""
    return torch.view_as_real(array.resolve_conj()) if array.is_complex() else array


def has_statistics(inputs: Tensor) -> bool:
    """Whether batch norm can measure these inputs. If not, it uses its running statistics."""
    return inputs.numel() > inputs.shape[1]


def _spare_lone_value(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    norm.train(has_statistics(inputs[0]))
