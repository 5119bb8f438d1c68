"""Built-in parts set a float32 twin of a layer on the CPU. This makes it, and copies it back."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sgai._utils.layers import Layer, zero_linear
from sgai.geometry.receptive_fields import Convolution, Weighted
from sgai.geometry.whitening import fit_whitening

CONVOLUTIONS: dict[int, type[Convolution]] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
GEOMETRY = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")


def zero_twin(layer: Weighted) -> Weighted:
    """It always has a bias."""
    if isinstance(layer, nn.Linear):
        return zero_linear(layer.in_features, layer.out_features)
    options = {name: getattr(layer, name) for name in GEOMETRY}
    twin = CONVOLUTIONS[len(layer.kernel_size)](layer.in_channels, layer.out_channels, **options)
    for tensor in twin.parameters():
        nn.init.zeros_(tensor)
    return twin


def write(layer: Weighted, values: Layer) -> None:
    layer.weight.copy_(values.weight.view(layer.weight.shape))
    if layer.bias is not None:
        layer.bias.copy_(values.bias)


@contextmanager
def contiguous_weight(layer: Weighted) -> Iterator[None]:
    """For a user's function: `view` and `nn.init.orthogonal_` fail on channels-last weights."""
    weight, own = layer.weight, layer.weight.data
    weight.data = own.contiguous()
    try:
        yield
    finally:
        if weight.shape == own.shape:
            weight.data = own.copy_(weight.data)


def without_bias(values: Layer, fields: Tensor) -> Layer:
    """The nearest layer with no bias, for (m, groups, d) fields.

    The bias moves onto the direction u that brings uᵀx closest to 1.
    """
    weights = []
    blocks = (tensor.tensor_split(fields.shape[1]) for tensor in values)
    for rows, weight, bias in zip(fields.unbind(1), *blocks, strict=True):
        if whitening := fit_whitening(rows, 1e-3):
            mean = whitening.axes @ whitening.mean
            u = mean @ whitening.axes / (1 + mean @ mean)  # by Sherman and Morrison's formula
            weight = weight + torch.outer(bias, u.cpu().to(bias))
        weights.append(weight)
    return Layer(torch.cat(weights), torch.zeros_like(values.bias))
