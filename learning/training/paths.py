"""Choose how a module is trained. Neither the cores nor the length of the run play a part."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm
from torch import nn
from torch.overrides import TorchFunctionMode

from windflower.learning.data.examples import Examples
from windflower.learning.layout import Layout
from windflower.learning.optimizers import Rule, Sgd
from windflower.learning.training import layers, probes
from windflower.learning.training.batches import Step
from windflower.learning.training.feed import Feed
from windflower.learning.training.global_state import same_draws
from windflower.learning.training.graphs import UnstackableError
from windflower.learning.training.grouping import grouped
from windflower.learning.training.replica import Replica
from windflower.learning.training.stack import Program, Stack
from windflower.learning.training.tracing import trace
from windflower.learning.training.trainer import CACHED_FLOATS, Descent, Job, Network

_STEP_PRODUCTS = 40_000_000  # in a stack's forward pass: enough to hide a step's time in Python
# Within both of these, compiling costs a run more time than it saves.
_SHORT_PASSES, _SHORT_PRODUCTS = 4_000, 2_000_000_000


class Path(NamedTuple):
    sentence: str
    program: Program | None = None
    """None on the general path."""
    stack: Callable[[Job, Sequence[np.random.Generator]], Network] | None = None
    samples_at_once: int = 256
    devices_at_once: int = 1
    chained: bool = False
    """Whether it trains without torch, so that any thread may do it."""
    uncompiled: "Path | None" = None
    """The same steps on torch's kernels, which are the quicker way to make `short_passes`."""
    short_passes: int = 0


def choose_path(
    model: nn.Module, layout: Layout, feed: Feed, examples: Examples, batch: int, trusted: bool
) -> Path:
    """For `model` in its present mode. Unless it is `trusted`, its program must pass a trial."""
    try:
        program = trace(model, layout, feed.inputs(examples, np.arange(3) % len(examples.labels)))
        path = _stacked(program, feed, examples, batch)
        if not trusted and not _agrees(grouped(program, examples.shape), model, feed, examples):
            raise UnstackableError("gave other results in a stack")
    except UnstackableError as reason:
        return Path(f"The general path, one device at a time, since the model {reason}.")
    return path


def _stacked(program: Program, feed: Feed, examples: Examples, batch: int) -> Path:
    widest = max(prod(examples.shape), *(prod(node.shape) for node in program.nodes))
    products, size = _products(program), program.layout.size
    library = grouped(program, examples.shape)
    stack: Any = partial(Stack, library, feed, examples)
    if feed.device.type != "cpu":
        sentence = "The stacked path on torch's kernels, since it runs on a GPU."
        return Path(sentence, library, stack, max(1, 2**26 // widest), max(1, 2**27 // size))
    devices = max(1, 2**21 // size)
    samples = min(_STEP_PRODUCTS // max(1, products), CACHED_FLOATS // widest)
    too_large = min(samples // batch, devices) < 3
    if feed.bf16:
        why = "task.precision is bf16"
    elif not find_spec("llvmlite"):
        why = "llvmlite is not installed"
    else:
        from windflower.learning.training.compiled.chain import Chain
        from windflower.learning.training.compiled.fusing import fuse, has_norms

        why = "compiled kernels cover little of it"
        fused = grouped(fuse(program, examples.shape, batch, feed.loss, too_large), examples.shape)
        on_kernels = partial(Stack, fused, feed, examples)
        uncompiled = Path("Torch's kernels, while the run is short.", library, stack)
        short = min(_SHORT_PASSES, _SHORT_PRODUCTS // max(1, products))
        if has_norms(fused):
            sentence = "Stacks of one device, since compiled kernels cover the model's batch norm."
            return Path(sentence, fused, on_kernels, uncompiled=uncompiled, short_passes=short)
        if 2 * _products(fused) < products:
            chained = Chain.fits(fused, feed.loss)
            stack = partial(Chain, fused, feed.loss, examples) if chained else on_kernels
            share = "all of the model" if chained else "most of the model"
            sentence = f"The stacked path on compiled kernels, since they cover {share}."
            samples = max(1, min(_STEP_PRODUCTS // products, 8 * CACHED_FLOATS // widest))
            return Path(sentence, fused, stack, samples, devices, chained, uncompiled, short)
    if too_large:
        raise UnstackableError(f"is too large to gain from a stack on torch's kernels, and {why}")
    sentence = f"The stacked path on torch's kernels, since {why}."
    return Path(sentence, library, stack, samples, devices)


def _products(program: Program) -> int:
    """The multiplications of one sample's forward pass that torch's kernels do."""
    return sum(
        prod(node.shape) * prod(node.layer.module.weight.shape[1:])
        for node in program.nodes
        if isinstance(node.layer, layers.Linear | layers.Convolution)
    )


def _agrees(program: Program, model: nn.Module, feed: Feed, examples: Examples) -> bool:
    """Whether two devices in a stack take the step that the module takes for each alone.

    A trace misses some things, such as `isinstance`, and a known function may mix samples.
    """
    layout, exact = program.layout, Feed(feed.device, feed.loss, False, unscaled=feed.unscaled)
    replica = Replica(probes.shaken(model), layout, exact, examples)
    index, rule = np.arange(8).reshape(2, 4) % len(examples.labels), Rule(Sgd(), rate=1.0)
    job = Job(0, np.arange(2), replica.weights()[0], (), rule)
    try:
        stack, shares = Stack(program, exact, examples, job), np.full((2, 4), 1 / 4, np.float32)
        stack.descend(index, shares, Descent(rule, stack.operands, rule.factors(1)))
    except Exception:  # whatever went wrong, the general path does not depend on it
        return False
    for own, got in zip(index, stack.weights() - job.start, strict=True):
        replica.reset(job.start, np.random.default_rng(0))
        replica.model.train(model.training)
        alone = job._replace(steps=[Step(own[None], np.array([4]))])
        with same_draws(feed.device), _NoDropout():
            [wanted] = replica.train(alone, nullcontext, 4)[0] - job.start
        for at in layout.spans.values():
            if not norm(got[at] - wanted[at]) <= 1e-2 * norm(wanted[at]) + 1e-5 * norm(wanted):
                return False
    return True


class _NoDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        drops = getattr(func, "__name__", "").startswith("dropout")
        return args[0] if drops else func(*args, **(kwargs or {}))
