"""`model=convnet`: blocks of a 3×3 convolution, an activation and a max-pool."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from sgai.models.architectures.parts import ACTIVATIONS, spatial_layers


def convnet(
    shape: Sequence[int], n_classes: int, widths: list[int], activation: str, batch_norm: bool
) -> list[nn.Module]:
    kinds, sides = spatial_layers(shape), shape[1:]
    layers: list[nn.Module] = []
    for channels, width in pairwise([shape[0], *widths]):
        layers.append(kinds.convolution(channels, width, 3, padding=1, bias=not batch_norm))
        layers += [kinds.batch_norm(width)] if batch_norm else []
        # For a monotone activation the order changes nothing, and pooling first is quicker.
        layers += [kinds.max_pool([min(side, 2) for side in sides]), ACTIVATIONS[activation]()]
        sides = [max(side // 2, 1) for side in sides]
    return [*layers, nn.Flatten(), nn.Linear(widths[-1] * math.prod(sides), n_classes)]
