"""`model=mlp`: fully connected layers."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from sgai.models.architectures.parts import ACTIVATIONS


def mlp(
    shape: Sequence[int], n_classes: int, widths: list[int], activation: str, batch_norm: bool
) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for n_inputs, width in pairwise([math.prod(shape), *widths]):
        layers.append(nn.Linear(n_inputs, width))
        layers += [nn.BatchNorm1d(width)] if batch_norm else []
        layers.append(ACTIVATIONS[activation]())
    return [*layers, nn.Linear(widths[-1], n_classes)]
