"""A module's random draws on the general path. Threads that use a global generator take turns."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from windflower.learning.training.copies import copied
from windflower.learning.training.global_state import CPU, generator_states, same_draws, seeded
from windflower.learning.training.workers import Result

Around: TypeAlias = Callable[[np.random.Generator], AbstractContextManager[Any]]
"""What must surround a step, so that its draws follow a generator."""
_CHECKPOINT = "a checkpoint can repeat only the draws of the global generator"
_DRAWING = re.compile(
    "rand|dropout|attention|lstm|gru|rnn|rrelu|gumbel|fractional|bernoulli|nomial|normal|uniform"
    "|poisson|exponential|geometric|cauchy|gamma|dirichlet"
)
_may_draw = cache(_DRAWING.search)


class Draws:
    """Makes every draw follow the seed, also one that only a rare batch or a late step reaches."""

    def __init__(
        self, model: nn.Module, loss: Callable[[nn.Module], Tensor], device: torch.device
    ) -> None:
        self._around, self._strayed = _fewest_turns(model, loss, device), False

    def job(self, steps: Callable[[Around], Result]) -> Result:
        """`steps` starts afresh each time, and puts what it is given around each step."""
        try:
            return steps(self._around_step)
        except RuntimeError as error:
            if _CHECKPOINT not in str(error):
                raise
        return steps(partial(seeded, CPU))

    def repeatably(self, jobs: Callable[[], Result]) -> Result:
        """If a global generator moved on during `jobs`, do them again. From then on, take turns."""
        before, results = generator_states(), jobs()
        if self._strayed or generator_states() == before:
            return results
        self._strayed = True
        return jobs()

    @contextmanager
    def _around_step(self, random: np.random.Generator) -> Iterator[None]:
        # Spawning takes nothing from `random`, so a step without a stray draw stays the same.
        turn = seeded(CPU, random.spawn(1)[0]) if self._strayed else nullcontext()
        own = self._around is _OwnDraws
        guard = disable_saved_tensors_hooks(_CHECKPOINT) if own else nullcontext()
        with turn, guard, self._around(random):
            yield


def _fewest_turns(
    model: nn.Module, loss: Callable[[nn.Module], Tensor], device: torch.device
) -> Around:
    """What a trial step in either mode shows to be enough."""
    turn = partial(seeded, device)

    def trial(around: Around, seed: int) -> tuple[bool, list[Tensor]]:
        """Whether a global generator moves on, and the gradients."""
        twin = copied(model)
        with same_draws(device):
            torch.default_generator.manual_seed(seed)
            before = generator_states()
            with around(np.random.default_rng(0)):
                loss(twin.eval())
                loss(twin.train()).backward()  # type: ignore[no-untyped-call]
            gradients = [each.grad for each in twin.parameters() if each.grad is not None]
            return generator_states() != before, gradients

    if device.type != "cpu":
        return turn
    if not trial(nullcontext, 0)[0]:
        return nullcontext
    (escapes, first), (_, second) = trial(_OwnDraws, 0), trial(_OwnDraws, 1)
    # `checkpoint` draws again on the way back.
    return turn if escapes or not all(map(torch.equal, first, second)) else _OwnDraws


class _OwnDraws(TorchFunctionMode):
    """Dropout, also in attention, needs no turn. Another function that may draw takes one."""

    def __init__(self, random: np.random.Generator) -> None:
        super().__init__()
        self._random = random

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _may_draw(getattr(func, "__name__", "")):
            return func(*args, **kwargs)
        own: Any = {
            "dropout": self._dropout,
            "scaled_dot_product_attention": self._attention,
        }
        if func is functional.multi_head_attention_forward:  # a mode sees no call inside it
            ours = FunctionType(func.__code__, func.__globals__ | own, None, func.__defaults__)
            return ours(*args, **kwargs)
        if func is functional.dropout or func is functional.scaled_dot_product_attention:
            return own[func.__name__](*args, **kwargs)
        return self._in_turn(func, *args, **kwargs)

    def _in_turn(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        with seeded(CPU, self._random, only_torch=True):
            return func(*args, **kwargs)

    def _dropout(self, x: Tensor, p: float, training: bool = True, inplace: bool = False) -> Tensor:
        if not (training and 0 < p < 1):  # nothing to draw
            return functional.dropout(x, p, training, inplace)
        bits = self._random.bit_generator.random_raw((x.numel() + 1) // 2).view(np.uint32)
        kept = bits[: x.numel()].reshape(x.shape) >= int(p * 2**32)  # faster than floats
        mask = torch.as_tensor(kept * np.float32(1 / (1 - p)), dtype=x.dtype)
        return x.mul_(mask) if inplace else x * mask

    def _attention(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None,
        dropout_p: float = 0.0, is_causal: bool = False, **options: Any,
    ) -> Any:  # fmt: skip
        usual = functional.scaled_dot_product_attention
        if not dropout_p or options:
            call = partial(self._in_turn, usual) if dropout_p else usual
            return call(query, key, value, attn_mask, dropout_p, is_causal, **options)
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        mask = scores.new_ones(scores.shape[-2:]).tril().bool() if is_causal else attn_mask
        if mask is None:
            return self._dropout(scores.softmax(-1), dropout_p) @ value
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        return self._dropout(torch._safe_softmax(scores, -1), dropout_p) @ value
