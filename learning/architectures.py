"""The built-in models, defined as data, so that their sizes are known without torch."""

from itertools import pairwise
from math import prod
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from windflower.core.errors import UserError
from windflower.core.settings import Settings
from windflower.core.streams import stream
from windflower.learning.settings import Count, TaskSettings

Shape: TypeAlias = tuple[int, ...]


class Architecture(Settings):
    """Blocks of convolution, ReLU and 2x2 max pooling, then dense layers with ReLU between."""

    filters: list[Count] = Field(default_factory=list)
    kernel: Count = 3
    padding: Annotated[int, Field(ge=0, le=100)] = 1
    hidden: list[Count] = Field(default_factory=list)
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Of the last block's channels, and of each hidden layer's outputs."""

    def shapes(self, sample: Shape, classes: int) -> dict[str, Shape]:
        """The name and shape of each parameter, in `state_dict` order."""
        layers: dict[str, Shape] = {}
        features = prod(sample)
        if self.filters:
            least = 1
            for _ in self.filters:
                least = max(1, 2 * least + self.kernel - 1 - 2 * self.padding)
            if len(sample) != 3 or min(sample[1:]) < least:
                raise UserError(
                    f"task.model: this CNN needs images of at least {least} x {least} pixels, "
                    f"but a sample has shape {list(sample)}; set task.sample_shape to "
                    "[channels, height, width], or use svm, softmax or mlp"
                )
            for index, (inputs, outputs) in enumerate(pairwise((sample[0], *self.filters)), 1):
                layers[f"conv{index}"] = (outputs, inputs, self.kernel, self.kernel)
            features = self.filters[-1] * prod(side // 2 for side in self._maps(sample)[-1])
        widths = (features, *self.hidden, self._outputs(classes))
        for index, (inputs, outputs) in enumerate(pairwise(widths), 1):
            layers[f"dense{index}"] = (outputs, inputs)
        return {
            f"{layer}.{kind}": shape
            for layer, weight in layers.items()
            for kind, shape in (("weight", weight), ("bias", weight[:1]))
        }

    def initial(self, sample: Shape, classes: int, seed: int) -> dict[str, NDArray[Any]]:
        """Uniform within 1 / sqrt(inputs), as in `torch.nn`."""
        shapes, random = self.shapes(sample, classes), stream(seed, "initial-weights")
        bounds = [prod(shapes[name.replace("bias", "weight")][1:]) ** -0.5 for name in shapes]
        return {
            name: random.uniform(-bound, bound, shape).astype(np.float32)
            for (name, shape), bound in zip(shapes.items(), bounds, strict=True)
        }

    def flops_per_sample(self, sample: Shape, classes: int) -> float:
        """Operations of a forward and a backward pass over one sample; a multiply-add is 2."""
        shapes = self.shapes(sample, classes)
        forward = [2 * prod(shape) for name, shape in shapes.items() if name.endswith(".weight")]
        for depth, sides in enumerate(self._maps(sample)):
            forward[depth] *= prod(sides)
        # Each of a layer's two gradients costs a forward pass; the data needs no gradient.
        return float(3 * sum(forward) - forward[0])

    def _outputs(self, classes: int) -> int:
        return classes

    def _maps(self, sample: Shape) -> list[Shape]:
        """The height and width of each convolution's output."""
        maps, sides = [], sample[1:]
        for _ in self.filters:
            maps.append(tuple(side + 2 * self.padding - self.kernel + 1 for side in sides))
            sides = tuple(side // 2 for side in maps[-1])
        return maps


class Softmax(Architecture):
    """One dense layer, which starts at zero."""

    def initial(self, sample: Shape, classes: int, seed: int) -> dict[str, NDArray[Any]]:
        shapes = self.shapes(sample, classes)
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


class Svm(Softmax):
    """The same with the hinge loss, and one output for two classes."""

    def _outputs(self, classes: int) -> int:
        return 1 if classes == 2 else classes


class ResNet(Settings):
    """The options of ResNet-18."""

    norm: Literal["batch", "group"] = "batch"
    stem: Literal["cifar", "imagenet"] = "cifar"


LINEAR = {"svm": Svm, "softmax": Softmax, "linear": Softmax}
NETWORKS: dict[str, dict[str, Any]] = {
    "mlp": {"hidden": [200, 200]},  # McMahan et al.'s 2NN
    "small-cnn": {"filters": [8, 8, 8], "hidden": [16]},  # Hamdi et al., Section VI
    "mnist-cnn": {"filters": [10, 20], "kernel": 5, "padding": 0, "hidden": [50], "dropout": 0.5},
    "lenet": {"filters": [6, 16], "kernel": 5, "padding": 0, "hidden": [120, 84]},
    "cifar-cnn": {"filters": [16, 32], "hidden": [128]},  # Yuan et al., Section 4.1
    "fedavg-cnn": {"filters": [32, 64], "kernel": 5, "padding": 2, "hidden": [512]},  # McMahan
}
RESNET = "resnet-18"


def architecture_of(task: TaskSettings) -> Architecture | None:
    """With the scenario's options. None for ResNet-18, a user's own model, or no model."""
    if task.model in NETWORKS:
        options = NETWORKS[task.model] | (task.model_options or {})
        return Architecture.check(options, "task.model_options")
    if task.model in LINEAR and task.model_options:
        raise UserError(f"task.model_options: {task.model} takes none; mlp has hidden layers")
    return LINEAR[task.model]() if task.model in LINEAR else None
