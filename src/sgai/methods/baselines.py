"""The initialisers that S-GAI is compared with, in the paper's network and in any other."""

import math

import torch
from torch import nn

from sgai.core.networks import Layer
from sgai.geometry.receptive_fields import Weighted, receptive_fields
from sgai.methods.parts import Context

LSUV_ROWS = 2048

SWIM_ROWS, SWIM_NUMBERS, CANDIDATE_PAIRS = 10_000, 2**24, 10_000
# The pre-activation at the two rows. A sigmoid goes from 1/4 to 3/4, and tanh from −1/2 to 1/2.
SWIM_ENDS = {"sigmoid": (-math.log(3), math.log(3)), "tanh": (-math.log(3) / 2, math.log(3) / 2)}


def default(layer: nn.Linear, context: Context) -> None:
    """PyTorch's own start for a Linear layer, uniform within ±1/√inputs."""
    bound = layer.in_features**-0.5
    for tensor in layer.parameters():
        nn.init.uniform_(tensor, -bound, bound, generator=context.generator)


def xavier(layer: Weighted, context: Context) -> None:
    """Glorot and Bengio's uniform weights, with zero biases."""
    nn.init.xavier_uniform_(layer.weight, generator=context.generator)


def kaiming(layer: Weighted, context: Context) -> None:
    """He et al.'s normal weights of variance 2 / inputs, with zero biases."""
    nn.init.kaiming_normal_(layer.weight, generator=context.generator)


def orthogonal(layer: Weighted, context: Context) -> None:
    """Saxe et al.'s random orthogonal weights, with zero biases."""
    nn.init.orthogonal_(layer.weight, generator=context.generator)


def lsuv(layer: Weighted, context: Context) -> None:
    """Mishkin and Matas's orthogonal weights, scaled to give outputs of variance 1."""
    inputs, _ = context.sample(LSUV_ROWS)
    nn.init.orthogonal_(layer.weight, generator=context.generator)
    layer.weight.div_(layer(inputs.float()).std())


def swim(layer: Weighted, context: Context) -> None:
    """Each unit rises between two rows of different classes (Bolager et al., 2023).

    A pair is drawn with probability proportional to ‖Δy‖ / ‖Δx‖, so near rivals come more often. It
    uses the labels, but no class geometry. For a convolution, the rows are patches.
    """
    generator, n_inputs = context.generator, layer.weight[0].numel()
    size = min(SWIM_ROWS, max(SWIM_NUMBERS // n_inputs, 2))
    inputs, target = context.sample(size)
    labels = target.strata
    fields, owners = receptive_fields(layer, inputs.float(), size, generator)
    low, high = SWIM_ENDS.get(context.activation or "", (0.0, 1.0))
    groups = []
    for rows in fields.unbind(1):
        first, second = torch.randint(
            len(rows), (2, min(CANDIDATE_PAIRS, 2 * size)), generator=generator
        )
        steps = rows[second] - rows[first]
        lengths = steps.norm(dim=1)
        lengths = lengths.where(
            lengths > 1e-6 * lengths.mean(), torch.inf
        )  # duplicates give no unit
        weights = (labels[owners[first]] != labels[owners[second]]) / lengths + 1e-30
        count = len(layer.weight) // fields.shape[1]
        pairs = torch.multinomial(weights, count, replacement=True, generator=generator)
        weight = (high - low) * steps[pairs] / lengths[pairs, None] ** 2
        groups.append(Layer(weight, low - (weight * rows[first[pairs]]).sum(1)))
    weight, bias = Layer.stack(groups)
    layer.weight.copy_(weight.view_as(layer.weight))
    assert layer.bias is not None
    layer.bias.copy_(bias)
