"""`init=lsuv`: Mishkin and Matas's orthogonal weights, scaled to give outputs of variance 1."""

from torch import nn

from sgai.geometry.receptive_fields import Weighted
from sgai.initializers.protocol import Context

SAMPLED_ROWS = 2048


def initialize(layer: Weighted, context: Context) -> None:
    inputs, _ = context.sample(SAMPLED_ROWS)
    nn.init.orthogonal_(layer.weight, generator=context.generator)
    layer.weight.div_(layer(inputs.float()).std())
