"""`init=default`: PyTorch's own start for a Linear layer, uniform within ±1/√inputs."""

from torch import nn

from sgai.initializers.protocol import Context


def initialize(layer: nn.Linear, context: Context) -> None:
    bound = layer.in_features**-0.5
    for tensor in layer.parameters():
        nn.init.uniform_(tensor, -bound, bound, generator=context.generator)
