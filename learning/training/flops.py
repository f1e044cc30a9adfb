"""Count the floating-point operations that torch performs."""

import sys
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from windflower.learning.architectures import Shape
from windflower.learning.training.global_state import flag


def count_flops(compute: Callable[[], object]) -> int:
    """Operations in the matrix products and convolutions of `compute`; a multiply-add is 2.

    Fused kernels are turned off: the counter misses recurrent ones, and what it makes of attention
    depends on torch's version.
    """
    formulas = {torch.ops.aten.convolution_backward: _convolution_backward}
    counter = _Counter(FlopCounterMode(custom_mapping=formulas).flop_registry)
    with (
        flag(torch.backends.mkldnn, "enabled", False),
        flag(torch.backends.cudnn, "enabled", False),
        sdpa_kernel(SDPBackend.MATH),
        counter,
    ):
        compute()
    return counter.total


class _Counter(TorchDispatchMode):
    """Torch's own counter imports its compiler, which takes longer than a short run's rounds."""

    def __init__(self, formulas: Mapping[Any, Callable[..., int]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._formulas, self.total = formulas, 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return "torch._dynamo" in sys.modules  # a compiled model must not compile this class

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        formula, kwargs = self._formulas.get(func.overloadpacket), kwargs or {}
        if formula is None:
            with self:  # inference mode leaves `linear` and the like whole
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = func(*args, **kwargs)
        self.total += formula(*args, **kwargs, out_val=result) if formula else 0
        return result


def _convolution_backward(
    outputs: Shape, inputs: Shape, kernel: Shape, *options: Any, **_: object
) -> int:
    """Each gradient costs one forward pass. Torch's own formula ignores groups."""
    transposed: bool = options[4]
    wanted: Sequence[bool] = options[7]
    samples, _channels, *positions = inputs if transposed else outputs
    return 2 * samples * prod(positions) * prod(kernel) * sum(wanted[:2])
