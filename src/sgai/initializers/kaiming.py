"""`init=kaiming`: He et al.'s normal weights of variance 2 / inputs, with zero biases."""

from torch import nn

from sgai.geometry.receptive_fields import Weighted
from sgai.initializers.protocol import Context


def initialize(layer: Weighted, context: Context) -> None:
    nn.init.kaiming_normal_(layer.weight, generator=context.generator)
