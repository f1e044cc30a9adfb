"""What goes into a module, and how its output becomes scores and a loss."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode

from windflower.core.arrays import Ints
from windflower.core.errors import UserError
from windflower.learning.data.examples import Examples
from windflower.learning.training.losses import Loss


@dataclass(frozen=True)
class Feed:
    device: torch.device
    loss: Loss
    bf16: bool
    memory_format: torch.memory_format = torch.contiguous_format
    unscaled: torch.dtype | None = None
    """Set for a model that looks its inputs up in a table: it gets them as stored, in this type."""

    def inputs(self, examples: Examples, index: Ints) -> Tensor:
        values = examples.stored(index) if self.unscaled else examples.features(index)
        return torch.from_numpy(values.reshape(-1, *examples.shape)).to(self.device, self.unscaled)

    def labels(self, examples: Examples, index: Ints) -> Tensor:
        return torch.from_numpy(examples.targets(index)).to(self.device)

    def scores(self, output: Any, samples: int) -> Tensor:
        """`[samples, outputs]`. Of several outputs, the first holds the scores."""
        wanted = [samples, self.loss.outputs]
        if type(output) is Tensor and (output.dtype, [*output.shape]) == (torch.float32, wanted):
            return output
        first = output[0] if isinstance(output, tuple | list) and output else output
        if not isinstance(first, Tensor) or first.is_complex():
            got = "complex numbers" if isinstance(first, Tensor) else type(first).__name__
        elif list((scores := self.loss.scores(first.float())).shape) == wanted:
            return scores
        else:
            got = str(list(first.shape))
        raise UserError(f"task.model must return scores of shape {wanted}, not {got}")

    def placed(self, inputs: Tensor) -> Tensor:
        """A copy in torch's own memory, which is aligned: MKL's rounding may depend on that."""
        return inputs.clone(memory_format=self.memory_format)

    def forward(self, model: nn.Module, examples: Examples, index: Ints) -> tuple[Tensor, Tensor]:
        inputs = self.placed(self.inputs(examples, index))
        return self.through(model, inputs, self.labels(examples, index))

    def through(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Scores and mean loss: the task's, or the module's `loss(output, labels)`."""
        if self.bf16:
            # Any mode turns off the transformer's fast inference, which fails in a CPU's autocast.
            mode: Any = nullcontext if model.training else BaseTorchFunctionMode
            with torch.autocast(self.device.type, torch.bfloat16), mode():
                output = model(inputs)
        else:
            output = model(inputs)
        scores = self.scores(output, labels.shape[0])
        if (own := getattr(model, "loss", None)) is None:
            return scores, self.loss.mean(scores, labels)
        first = output[0] if isinstance(output, tuple | list) else output
        # In the output's own shape: `mse_loss` would broadcast [n] against [n, 1].
        wanted = labels.reshape(first.shape) if labels.is_floating_point() else labels
        return scores, own(first.float() if first is output else output, wanted).mean()
