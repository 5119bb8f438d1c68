"""From directions in whitened space to the units of a linear or convolutional layer.

Each direction gives a pair of units, w and −w, centred on the mean. This is equation 12's pair, and
under ReLU it loses nothing: ReLU(z) − ReLU(−z) = z.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgai._utils.layers import Layer
from sgai.geometry.receptive_fields import Weighted, receptive_fields
from sgai.geometry.standardizer import has_mixed_scales
from sgai.geometry.whitening import Whitening, fit_whitening
from sgai.initializers.protocol import LayerContext, Role

# A group's fields: this many for each of its units or inputs, within these limits.
FIELDS_PER_DIMENSION, MIN_FIELDS, MAX_FIELDS = 100, 1000, 10_000
# Wide patches get fewer, as a deep network has many such layers.
MAX_PATCH_NUMBERS = 2**23
# The whitening's ε, chosen on validation rows. Neighbouring pixels are so alike that their patches
# need the most whitening. Averaging over positions would cancel what strong whitening brings out.
EPSILON, FIRST_PATCH_EPSILON, POOLED_EPSILON = 1.0, 0.01, 0.3
# The slope that gives z unit scale in a squashing unit: tanh(z) = 2·sigmoid(2z) − 1.
SLOPES = {"tanh": 1.0, "sigmoid": 2.0}
MAX_INPUT_SCALE = 2


class Cloud(NamedTuple):
    """A sample of the vectors that one group of units multiplies."""

    rows: Tensor  # (m, k), whitened
    labels: Tensor  # (m,)
    whitening: Whitening


# From a cloud and a count to that many (count, k) directions in whitened space.
FindDirections = Callable[[Cloud, int], Tensor]


def set_units(layer: Weighted, context: LayerContext, find: FindDirections) -> None:
    role, inputs = context.role, context.inputs.features
    n_units, n_inputs = len(layer.weight) // getattr(layer, "groups", 1), layer.weight[0].numel()
    size = max(FIELDS_PER_DIMENSION * max(n_units, n_inputs), MIN_FIELDS)
    size = min(size, max_fields(layer))
    fields, owners = receptive_fields(layer, inputs, size, context.generator)
    labels = context.labels[owners].to(fields.device)
    epsilon = FIRST_PATCH_EPSILON if role.is_first and inputs.ndim > 2 else EPSILON
    if role.layers_to_pooling is not None:
        epsilon = POOLED_EPSILON
    groups = []
    for rows in fields.unbind(1):
        scales = input_scales(rows, role, by_column=inputs.ndim == 2)
        if whitening := fit_whitening(rows, epsilon, scales):
            groups.append(
                units(Cloud(whitening(rows), labels, whitening), n_units, role, find, scales)
            )
        else:  # a group whose channels are constant
            weight = normalize(torch.randn(n_units, n_inputs))
            groups.append(Layer(weight.to(rows), rows.new_zeros(n_units)))
    weight, bias = Layer.stack(groups)
    layer.weight.copy_(weight.view_as(layer.weight))
    assert layer.bias is not None
    layer.bias.copy_(bias)


def max_fields(layer: Weighted) -> int:
    if isinstance(layer, nn.Linear):
        return MAX_FIELDS
    return min(max(MAX_PATCH_NUMBERS // layer.weight[0].numel(), MIN_FIELDS), MAX_FIELDS)


def input_scales(rows: Tensor, role: Role, by_column: bool) -> Tensor:
    """(d,) units for a network's own inputs, which may be raw columns or pixels up to 255."""
    scales = rows.new_ones(rows.shape[1])
    if not role.is_first:
        return scales
    deviations = rows.std(0)
    if by_column and has_mixed_scales(rows) and deviations.median() < deviations.max() / 10:
        return deviations.where(deviations > 0, 1)
    return scales * (deviations.square().mean().sqrt() / MAX_INPUT_SCALE).clamp_min(1)


def units(cloud: Cloud, n_units: int, role: Role, find: FindDirections, scales: Tensor) -> Layer:
    slope = SLOPES.get(role.activation or "")
    # With no activation, or an odd one whose offset a norm removes, −w would only repeat w.
    is_paired = role.activation == "ReLU" or bool(slope and not role.is_centred)
    directions = find(cloud, math.ceil(n_units / 2) if is_paired else n_units)
    weight, offset = directions @ cloud.whitening.axes, 0.0
    if slope and not role.norm:
        spread = (cloud.rows @ directions.T).std(0).clamp_min(1e-6)
        weight, offset = slope * weight / spread[:, None], slope  # equation 12, with ρ = 1
    else:
        weight = weight_norm(role) * normalize(weight * scales, eps=1e-30) / scales
    if is_paired:
        weight = torch.stack([weight, -weight], dim=1).flatten(0, 1)[:n_units]
    return Layer(weight, offset - weight @ cloud.whitening.mean)


def weight_norm(role: Role) -> float:
    """Before a norm, it only sets the unit's effective learning rate, and PyTorch's is best."""
    if role.is_head or (role.norm and role.activation):
        return math.sqrt(1 / 3)
    if role.is_residual:
        return 0.5
    return math.sqrt(2) if role.activation else 1.0  # Kaiming's
