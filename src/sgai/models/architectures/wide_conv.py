"""`model=wide_conv`: one wide convolution, whose pooled features suit a linear readout."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softshrink

from sgai.models.architectures.parts import spatial_layers

# In standard deviations. Units that are silent on most patches give more telling features.
THRESHOLD = 0.5
ROOT_OFFSET = 1e-4  # keeps the square root's gradient finite at 0
CONTRAST_FLOOR = 1e-3  # for pixels in 0..1: keeps the noise of a flat patch small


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
