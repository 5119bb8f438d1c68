"""`readout=none` in the paper's network: the initialiser sets the output layer too."""

from torch import nn

from sgai.initializers.loading import load_parts
from sgai.initializers.protocol import SlabContext
from sgai.options.parts import initializer_traits
from sgai.readouts import mean


def initialize(layer: nn.Linear, context: SlabContext) -> None:
    if initializer_traits(context.options.init).module:
        mean.initialize(layer, context)  # each built-in initialiser's own output layer
    else:
        load_parts(context.options)[0](layer, context)
