"""`readout=mean`: a class's logit is the mean of its own gates.

A plain sum would favour the class of highest rank. A baseline's units belong to no class, so it
gets a random output layer.
"""

import torch
from torch import nn

from sgai.geometry.weights import log_factors
from sgai.initializers.protocol import SlabContext, built_in
from sgai.options.parts import INITIALIZERS, initializer_traits


def initialize(layer: nn.Linear, context: SlabContext) -> None:
    if random_output := initializer_traits(context.options.init).output:
        built_in("initializers", INITIALIZERS[random_output].module)(layer, context)
        return
    geometry = context.geometry
    owners = torch.repeat_interleave(2 * torch.tensor(geometry.ranks)).tolist()  # (H,) classes
    if geometry.unpaired:
        owners.append(geometry.unpaired.owner)
    layer.weight[owners, range(len(owners))] = 1
    layer.weight.div_(layer.weight.sum(1, keepdim=True))
    layer.bias.copy_(log_factors(geometry.classes, context.options.class_weight))
