"""`init=pca`: units sigmoid(β(z − offset)) on the directions of all rows together, cut at τ.

Where those are fewer than the width, they are reused at evenly spaced quantiles of a normal z.
"""

import math

import torch
from torch import nn

from sgai._utils.layers import Layer
from sgai.geometry.solvers.selection import solve
from sgai.geometry.spectrum import Cut
from sgai.initializers.protocol import Context


def initialize(layer: nn.Linear, context: Context) -> None:
    options, all_rows = context.options, torch.arange(len(context.inputs))
    ((_, spectrum),) = solve(context.inputs, [all_rows], Cut(options.tau), options.solver)
    units = torch.arange(layer.out_features)
    direction, repeat = units % spectrum.rank, units // spectrum.rank
    offsets = torch.special.ndtri((repeat + 0.5) / math.ceil(len(units) / spectrum.rank))
    _, beta = options.rho_and_beta
    weight = (beta * spectrum.directions / spectrum.scales[:, None]).float()[direction]
    Layer(weight, -weight.double() @ spectrum.mean.double() - beta * offsets).copy_into(layer)
