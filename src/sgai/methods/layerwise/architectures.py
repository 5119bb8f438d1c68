"""The networks that the key `model` names. Each is one nn.Sequential from samples to logits."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softshrink

from sgai._utils.errors import InputError
from sgai.core.networks import Layer
from sgai.core.scaling import Standardizer, standardizer_in
from sgai.methods.base import Architecture

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}

# In standard deviations. Units that are silent on most patches give more telling features.
THRESHOLD = 0.5
ROOT_OFFSET = 1e-4  # keeps the square root's gradient finite at 0
CONTRAST_FLOOR = 1e-3  # for pixels in 0..1: keeps the noise of a flat patch small


class Spatial(NamedTuple):
    convolution: Any
    batch_norm: Any
    max_pool: Any
    average_pool: Any
    adaptive_pool: Any


def spatial_layers(input_shape: Sequence[int]) -> Spatial:
    if not 2 <= len(input_shape) <= 4:
        raise InputError(
            "a convolutional model needs samples of shape (channels, height, width), or with one "
            f"or three such axes; got {tuple(input_shape)}. For a table, take model=mlp"
        )
    kinds = "Conv", "BatchNorm", "MaxPool", "AvgPool", "AdaptiveAvgPool"
    return Spatial(*(getattr(nn, f"{kind}{len(input_shape) - 1}d") for kind in kinds))


def mlp(
    shape: Sequence[int], n_classes: int, widths: list[int], activation: str, batch_norm: bool
) -> list[nn.Module]:
    """Fully connected layers."""
    layers: list[nn.Module] = []
    for n_inputs, width in pairwise([math.prod(shape), *widths]):
        layers.append(nn.Linear(n_inputs, width))
        layers += [nn.BatchNorm1d(width)] if batch_norm else []
        layers.append(ACTIVATIONS[activation]())
    return [*layers, nn.Linear(widths[-1], n_classes)]


def convnet(
    shape: Sequence[int], n_classes: int, widths: list[int], activation: str, batch_norm: bool
) -> list[nn.Module]:
    """Blocks of a 3×3 convolution, an activation and a max-pool."""
    kinds, sides = spatial_layers(shape), shape[1:]
    layers: list[nn.Module] = []
    for channels, width in pairwise([shape[0], *widths]):
        layers.append(kinds.convolution(channels, width, 3, padding=1, bias=not batch_norm))
        layers += [kinds.batch_norm(width)] if batch_norm else []
        # For a monotone activation the order changes nothing, and pooling first is quicker.
        layers += [kinds.max_pool([min(side, 2) for side in sides]), ACTIVATIONS[activation]()]
        sides = [max(side // 2, 1) for side in sides]
    return [*layers, nn.Flatten(), nn.Linear(widths[-1] * math.prod(sides), n_classes)]


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def resnet(
    shape: Sequence[int], n_classes: int, widths: list[int], activation: str, blocks: int
) -> list[nn.Module]:
    """Stages of a strided convolution and He et al.'s residual blocks."""
    kinds, act = spatial_layers(shape), ACTIVATIONS[activation]

    def normalised(channels: int, width: int, stride: int = 1) -> list[nn.Module]:
        convolution = kinds.convolution(channels, width, 3, stride, padding=1, bias=False)
        return [convolution, kinds.batch_norm(width)]

    layers: list[nn.Module] = []
    for channels, width in pairwise([shape[0], *widths]):
        layers += [*normalised(channels, width, stride=2), act()]
        for _ in range(blocks):
            layers += [Residual(*normalised(width, width), act(), *normalised(width, width)), act()]
    return [*layers, kinds.adaptive_pool(1), nn.Flatten(), nn.Linear(widths[-1], n_classes)]


class ContrastNormalised(nn.Module):
    """A convolution whose outputs are divided by the standard deviation of their patch."""

    def __init__(self, convolution: nn.Module, patch_mean: nn.Module) -> None:
        super().__init__()
        self.convolution, self.patch_mean = convolution, patch_mean

    def forward(self, images: Tensor) -> Tensor:
        variance = self.patch_mean(images.square()) - self.patch_mean(images).square()
        scale = (variance.mean(1, keepdim=True).abs() + CONTRAST_FLOOR).rsqrt()
        return self.convolution(images).mul_(scale)


class PooledPairs(nn.Module):
    """The square root of the pooled ReLU(z − t), and that of the pooled ReLU(−z − t).

    With s = softshrink(z, t) the two units are (|s| ± s) / 2, so one filter serves both.
    """

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, z: Tensor) -> Tensor:
        shrunk = softshrink(z, THRESHOLD)
        signed, size = self.pool(shrunk), self.pool(shrunk.abs())
        return (torch.cat([size + signed, size - signed], dim=1) / 2 + ROOT_OFFSET).sqrt()


def wide_conv(
    shape: Sequence[int], n_classes: int, filters: int, kernel: int, grid: int
) -> list[nn.Module]:
    """`model=wide_conv`: one wide convolution, whose pooled features suit a linear readout."""
    kinds = spatial_layers(shape)
    kernels = [min(kernel, side) for side in shape[1:]]
    sides = [side - size + 1 for side, size in zip(shape[1:], kernels, strict=True)]
    windows, strides, cells = zip(*(pooling(side, grid) for side in sides), strict=True)
    n_features = 2 * filters * math.prod(cells)
    convolution = kinds.convolution(shape[0], filters, kernels, bias=False)
    return [
        ContrastNormalised(convolution, kinds.average_pool(kernels, stride=1)),
        kinds.batch_norm(filters, affine=False),
        PooledPairs(kinds.average_pool(windows, strides)),
        nn.Flatten(),
        nn.BatchNorm1d(n_features, affine=False),
        nn.Linear(n_features, n_classes),
    ]


def pooling(side: int, grid: int) -> tuple[int, int, int]:
    """The window, stride and count of overlapping cells that cover `side` positions."""
    count = min(grid, side)
    stride = max(math.floor(side / (count + 0.5)), 1)
    return side - (count - 1) * stride, stride, count


BUILDERS: dict[str, Callable[..., list[nn.Module]]] = {
    builder.__name__: builder for builder in (mlp, convnet, resnet, wide_conv)
}


class Integers(nn.Module):
    """A job keeps all features as floats, but an embedding takes token numbers."""

    def forward(self, features: Tensor) -> Tensor:
        return features.long()


def make_network(
    architecture: Architecture,
    shape: Sequence[int],
    n_classes: int,
    standardizer: Standardizer | None,
) -> nn.Sequential:
    """With PyTorch's own start, drawn from the global generator."""
    options = dict(architecture)
    name = options.pop("name")
    steps = input_steps(standardizer, None if name == "mlp" else shape)
    steps.update(
        (str(i), layer) for i, layer in enumerate(BUILDERS[name](shape, n_classes, **options))
    )
    return with_channels_last(nn.Sequential(steps))


def restore_network(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> nn.Sequential:
    shape, n_classes = description["input_shape"], len(description["class_names"])
    with torch.device("meta"):  # no memory, and no draw from the caller's generator
        network = make_network(description["model"], shape, n_classes, standardizer_in(tensors))
    network.load_state_dict(tensors, assign=True)
    return with_channels_last(network)


def around(
    model: nn.Module, shape: Sequence[int], standardizer: Standardizer | None, integers: bool
) -> nn.Sequential:
    """A user's own model, after the steps that give it samples as their loader did."""
    steps = input_steps(standardizer, shape)
    return nn.Sequential(steps | ({"integers": Integers()} if integers else {}) | {"model": model})


def input_steps(
    standardizer: Standardizer | None, shape: Sequence[int] | None
) -> OrderedDict[str, nn.Module]:
    steps: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    if standardizer is not None:
        steps["standardize"] = Standardizer(standardizer.shift.clone(), standardizer.scale.clone())
    if shape is not None:
        steps["unflatten"] = nn.Unflatten(1, tuple(shape))
    return steps


def with_channels_last(network: nn.Sequential) -> nn.Sequential:
    """Convolutions and pooling are much faster in this layout, and give it to their outputs."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return network


def with_standardizer_folded(network: nn.Sequential) -> nn.Sequential:
    """An MLP with nothing but torch's own layers. It shares their weights, and changes them."""
    steps = OrderedDict(network.named_children())
    if isinstance(standardizer := steps.pop("standardize", None), Standardizer):
        steps["0"] = standardizer.fold_into(Layer.of(steps["0"]).double()).to_linear()
    return nn.Sequential(steps)
