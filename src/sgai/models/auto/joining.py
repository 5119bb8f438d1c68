"""A sum of networks with one hidden layer is one wider network."""

from collections.abc import Mapping

import torch

from sgai._utils.layers import Layer
from sgai.initializers.linear_units import LINEAR_RANGE
from sgai.models.auto.basis import Basis
from sgai.models.auto.gates import Gates
from sgai.models.auto.matrix import Matrix, without_far_values

MAX_LINEAR_UNITS = 512


def joined(readouts: Mapping[Basis, Layer], matrix: Matrix) -> tuple[Layer, Layer]:
    """The float32 hidden layer and the float64 output layer, for rows like those of `matrix`."""
    d = matrix.shape[1]
    networks = [used_gates(b, r, d) for b, r in readouts.items() if isinstance(b, Gates)]
    if linear := [r for basis, r in readouts.items() if not isinstance(basis, Gates)]:
        weight, bias = (torch.stack(parts).sum(0) for parts in zip(*linear, strict=True))
        networks.append(as_sigmoid_units(Layer(weight[:, :-1], weight[:, -1] + bias), matrix))
    units = torch.cat([torch.cat([h.weight, h.bias[:, None]], 1).float() for h, _ in networks])
    units, places = units.unique(dim=0, return_inverse=True)  # the folds have the same steps
    bias = torch.stack([output.bias for _, output in networks]).sum(0)
    weight = bias.new_zeros(len(bias), len(units))
    weight.index_add_(1, places, torch.cat([output.weight for _, output in networks], 1))
    return Layer(units[:, :d].contiguous(), units[:, d].contiguous()), Layer(weight, bias)


def used_gates(gates: Gates, readout: Layer, n_features: int) -> tuple[Layer, Layer]:
    is_used = readout.weight.any(0)
    # The constant goes into the bias. One linear unit stays, so that the layer is never empty.
    is_used[gates.constant], is_used[gates.constant + 1] = False, True
    weight = torch.zeros(int(is_used.sum()), n_features)
    weight[:, gates.columns] = gates.layer.weight[is_used]
    bias = readout.bias + readout.weight[:, gates.constant]
    return Layer(weight, gates.layer.bias[is_used]), Layer(readout.weight[:, is_used], bias)


def as_sigmoid_units(linear: Layer, matrix: Matrix) -> tuple[Layer, Layer]:
    """Units in the sigmoid's linear range that give `linear`, or else its leading directions."""
    left, values, right = torch.linalg.svd(linear.weight, full_matrices=False)
    kept = slice(MAX_LINEAR_UNITS)
    left, right = (left * values)[:, kept], right[kept]
    projections = torch.from_numpy(without_far_values(matrix) @ right.T.float().numpy())
    spreads, centres = torch.std_mean(projections.double(), 0)
    slopes = LINEAR_RANGE / spreads.clamp_min(1e-3)
    weight = 4 * left / slopes  # sigmoid(t) ≈ ½ + t/4
    bias = linear.bias + left @ centres - weight.sum(1) / 2
    return Layer(right * slopes[:, None], -centres * slopes), Layer(weight, bias)
