"""`init=swim`: each unit rises between two rows of different classes (Bolager et al., 2023).

A pair is drawn with probability proportional to ‖Δy‖ / ‖Δx‖, so near rivals come more often. It
uses the labels, but no class geometry. For a convolution, the rows are patches.
"""

import math

import torch

from sgai._utils.layers import Layer
from sgai.geometry.receptive_fields import Weighted, receptive_fields
from sgai.initializers.protocol import Context, LayerContext

SAMPLED_ROWS, MAX_NUMBERS, CANDIDATE_PAIRS = 10_000, 2**24, 10_000
# The pre-activation at the two rows. A sigmoid goes from 1/4 to 3/4, and tanh from −1/2 to 1/2.
ENDS = {"sigmoid": (-math.log(3), math.log(3)), "tanh": (-math.log(3) / 2, math.log(3) / 2)}


def initialize(layer: Weighted, context: Context) -> None:
    generator, n_inputs = context.generator, layer.weight[0].numel()
    size = min(SAMPLED_ROWS, max(MAX_NUMBERS // n_inputs, 2))
    inputs, labels = context.sample(size)
    fields, owners = receptive_fields(layer, inputs.float(), size, generator)
    activation = context.role.activation if isinstance(context, LayerContext) else "sigmoid"
    low, high = ENDS.get(activation or "", (0.0, 1.0))
    groups = []
    for rows in fields.unbind(1):
        first, second = torch.randint(
            len(rows), (2, min(CANDIDATE_PAIRS, 2 * size)), generator=generator
        )
        steps = rows[second] - rows[first]
        lengths = steps.norm(dim=1)
        lengths = lengths.where(lengths > 1e-6 * lengths.mean(), torch.inf)  # twins give no unit
        chances = (labels[owners[first]] != labels[owners[second]]) / lengths + 1e-30
        count = len(layer.weight) // fields.shape[1]
        pairs = torch.multinomial(chances, count, replacement=True, generator=generator)
        weight = (high - low) * steps[pairs] / lengths[pairs, None] ** 2
        groups.append(Layer(weight, low - (weight * rows[first[pairs]]).sum(1)))
    weight, bias = Layer.stack(groups)
    layer.weight.copy_(weight.view_as(layer.weight))
    assert layer.bias is not None
    layer.bias.copy_(bias)
