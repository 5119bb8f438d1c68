"""`model=resnet`: stages of a strided convolution and He et al.'s residual blocks."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from sgai.models.architectures.parts import ACTIVATIONS, spatial_layers


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def resnet(
    shape: Sequence[int], n_classes: int, widths: list[int], activation: str, blocks: int
) -> list[nn.Module]:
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
