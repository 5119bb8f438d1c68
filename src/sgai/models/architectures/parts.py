"""The layers that the architectures share, for inputs of 1, 2 or 3 spatial axes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import nn

from sgai._utils.errors import InputError

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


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
