"""`readout=mean`: a class's logit is the mean of its own gates.

A plain sum would favour the class of highest rank. A baseline's units belong to no class, so it
gets a random output layer.
"""

from statistics import median

import torch
from torch import nn

from sgai._utils.errors import warn
from sgai.geometry.fit import Geometry
from sgai.geometry.weights import log_factors
from sgai.initializers.protocol import SlabContext, built_in
from sgai.options.parts import INITIALIZERS, initializer_traits

MIN_ROWS_PER_DIRECTION = 4


def initialize(layer: nn.Linear, context: SlabContext) -> None:
    if random_output := initializer_traits(context.options.init).output:
        built_in("initializers", INITIALIZERS[random_output].module)(layer, context)
        return
    geometry = context.geometry
    if context.options.init == "sgai" and context.inputs.ranks.rank == 0:
        warn_about_few_rows(geometry)
    owners = torch.repeat_interleave(2 * torch.tensor(geometry.ranks)).tolist()  # (H,) classes
    if geometry.unpaired:
        owners.append(geometry.unpaired.owner)
    layer.weight[owners, range(len(owners))] = 1
    layer.weight.div_(layer.weight.sum(1, keepdim=True))
    layer.bias.copy_(log_factors(geometry.classes, context.options.class_weight))


def warn_about_few_rows(geometry: Geometry) -> None:
    """Directions from few rows fit only those rows, and gates cannot see what lies outside them.

    A new row then has a small z in every class's slabs, so all gates are open.
    """
    if median(s.n_rows / s.rank for s in geometry.spectra) < MIN_ROWS_PER_DIRECTION:
        warn(
            f"most classes have under {MIN_ROWS_PER_DIRECTION} rows for each direction. New rows "
            "then lie inside the slabs of every class, and readout=mean starts poorly: use "
            "readout=ridge"
        )
