"""Models as plain `torch.nn` modules: the built-in ones, and users' own."""

import inspect
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from windflower.core import plugins
from windflower.core.errors import UserError
from windflower.core.settings import suggest
from windflower.learning.architectures import (
    LINEAR,
    NETWORKS,
    RESNET,
    Architecture,
    ResNet,
    Shape,
    architecture_of,
)
from windflower.learning.settings import TaskSettings
from windflower.learning.starting import starting_arrays


def builder(task: TaskSettings, sample: Shape, classes: int, seed: int) -> Callable[[], object]:
    """What builds the task's module. Call it with the global generators seeded."""
    if architecture := architecture_of(task):
        return partial(sequential, architecture, sample, classes, seed)
    if task.model == RESNET:
        options = ResNet.check(task.model_options or {}, "task.model_options")
        return partial(_resnet, options, sample, classes)
    return _own_model(task, sample, classes)


def with_initial_weights(model: nn.Module, task: TaskSettings) -> nn.Module:
    """Put the arrays of `task.initial_weights` in the model, if there is such a file."""
    if task.initial_weights:
        state = model.state_dict(keep_vars=True)
        shapes = {name: tuple(each.shape) for name, each in state.items()}
        arrays = starting_arrays(task.initial_weights, shapes)
        model.load_state_dict({name: torch.tensor(v) for name, v in arrays.items()}, strict=False)
    return model


def sequential(architecture: Architecture, sample: Shape, classes: int, seed: int) -> nn.Module:
    """The architecture as a module, with the seed's initial weights. Its layers draw in vain."""
    shapes = architecture.shapes(sample, classes)
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for name in (key.removesuffix(".weight") for key in shapes if key.endswith(".weight")):
        (outputs, inputs, *_), drop = shapes[f"{name}.weight"], architecture.dropout
        if name.startswith("conv"):
            size, padding = architecture.kernel, architecture.padding
            layers[name] = nn.Conv2d(inputs, outputs, size, padding=padding)
            layers[f"{name}_relu"] = nn.ReLU()
            layers[f"{name}_pool"] = nn.MaxPool2d(2)
            if drop and name == f"conv{len(architecture.filters)}":
                layers[f"{name}_dropout"] = nn.Dropout2d(drop)
        else:
            layers[f"{name}_input"] = nn.Flatten() if name == "dense1" else nn.ReLU()
            if drop and name != "dense1":
                layers[f"{name}_dropout"] = nn.Dropout(drop)
            layers[name] = nn.Linear(inputs, outputs)
    module, arrays = nn.Sequential(layers), architecture.initial(sample, classes, seed)
    module.load_state_dict({name: torch.tensor(v) for name, v in arrays.items()}, assign=True)
    return module


def _resnet(options: ResNet, sample: Shape, classes: int) -> nn.Module:
    """Torchvision's. The CIFAR stem keeps a small image's size: 3 x 3, stride 1, no pooling."""
    from torchvision.models import resnet18

    if len(sample) != 3:
        raise UserError(
            f"task.model: {RESNET} needs images, but a sample has shape {list(sample)}; "
            "set task.sample_shape to [channels, height, width]"
        )
    norm = nn.BatchNorm2d if options.norm == "batch" else partial(nn.GroupNorm, 2)
    model: nn.Module = resnet18(num_classes=classes, norm_layer=norm)
    size, stride = (3, 1) if options.stem == "cifar" else (7, 2)
    model.conv1 = first = nn.Conv2d(sample[0], 64, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(first.weight, mode="fan_out", nonlinearity="relu")
    if options.stem == "cifar":
        model.maxpool = nn.Identity()
    return model


def _own_model(task: TaskSettings, sample_shape: Shape, classes: int) -> Callable[[], object]:
    """The plug-in, with its options, and `sample_shape` and `classes` if it asks for them."""
    name, options = task.model, task.model_options or {}
    build = plugins.load(
        name, "task.model", dict.fromkeys([*LINEAR, *NETWORKS, RESNET, "none"], "")
    )
    if isinstance(build, nn.Module) or not callable(build):
        raise UserError(f"task.model: {name} must be a class or function that builds an nn.Module")
    signature = inspect.signature(build)
    offered = {"sample_shape": sample_shape, "classes": classes, "num_classes": classes}
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    if all(each.kind != each.VAR_KEYWORD for each in signature.parameters.values()):
        for key in sorted(options.keys() - signature.parameters.keys()):
            remedy = suggest(key, signature.parameters.keys() - offered.keys())
            raise UserError(f"task.model_options: {name} has no argument '{key}'; {remedy}")
    try:
        signature.bind(**arguments | options)
    except TypeError as error:
        raise UserError(
            f"task.model: {name} is {error}; it may take sample_shape and classes, "
            "and any other argument needs a default or a value in task.model_options"
        ) from None
    return partial(build, **arguments | options)
