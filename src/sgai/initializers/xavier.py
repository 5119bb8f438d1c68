"""`init=xavier`: Glorot and Bengio's uniform weights, with zero biases."""

from torch import nn

from sgai.geometry.receptive_fields import Weighted
from sgai.initializers.protocol import Context


def initialize(layer: Weighted, context: Context) -> None:
    nn.init.xavier_uniform_(layer.weight, generator=context.generator)
