"""Lays the folds' networks side by side as one, with each gate on one column stored only once."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from sgai.core.networks import Layer
from sgai.core.scaling import Matrix
from sgai.methods.slab.gates import LINEAR_RANGE
from sgai.methods.tabular.basis import Basis
from sgai.methods.tabular.boosted import Boosted
from sgai.methods.tabular.columns import without_far_values
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.network import GateLayer, PolytopeLayer
from sgai.methods.tabular.polytopes import Polytopes

MAX_LINEAR_UNITS = 512


class Joiner:
    """Collects units on d standardised features, each with its (K, units) output weights."""

    def __init__(self, n_features: int, bias: Tensor) -> None:
        self.n_features, self.bias, n_outputs = n_features, bias.double(), len(bias)
        none = self.bias.new_zeros(n_outputs, 0)
        # Each row is a column, a slope and a bias. One gate is always there, so no layer is empty.
        self.sparse = [(torch.zeros(1, 3).double(), self.bias.new_zeros(n_outputs, 1))]
        self.dense = [(Layer(torch.zeros(0, n_features), torch.zeros(0)), none)]
        self.members, self.sizes = [torch.zeros(0).long()], [torch.zeros(1).long()]
        self.polytope_weights = [none]

    def add_readouts(
        self, readouts: Mapping[Basis, Layer], direct: Layer | None, matrix: Matrix
    ) -> None:
        """`direct` is linear in the features, of which `matrix` has rows like those to come."""
        linear = [direct] if direct else []
        for basis, (weight, bias) in readouts.items():
            if isinstance(basis, Gates):
                self.add_gates(basis, weight.clone())
                self.bias += bias
            else:  # its last unit is the constant
                linear.append(Layer(weight[:, :-1], weight[:, -1] + bias))
        if linear:
            total = Layer(self.bias.new_zeros(len(self.bias), self.n_features), 0 * self.bias)
            for weight, bias in linear:
                total.weight[: len(bias), : weight.shape[1]] += weight
                total.bias[: len(bias)] += bias
            hidden, output = as_sigmoid_units(total, matrix)
            self.dense.append((hidden, output.weight))
            self.bias += output.bias

    def add_gates(self, gates: Gates, weight: Tensor) -> None:
        self.bias += weight[:, gates.constant]
        weight[:, gates.constant] = 0
        for places, units in gates.blocks:
            if not (own := weight[:, places]).any():
                continue
            if isinstance(units, Polytopes):
                self.add_polytopes(units._replace(faces=units.faces.on(gates.columns)), own)
            elif places.stop <= gates.end_of_linear:
                columns = gates.columns[units.weight.abs().argmax(1)]
                self.add_sparse(columns, units.weight.sum(1), units.bias, own)
            else:
                spread = torch.zeros(len(units.bias), self.n_features)
                self.dense.append(
                    (Layer(spread.index_copy(1, gates.columns, units.weight), units.bias), own)
                )

    def add_boosted(self, boosted: Boosted, gains: Tensor) -> None:
        """It adds to the first len(gains) outputs."""
        (weight, bias), spare = boosted.readout.double(), len(self.bias) - len(gains)
        self.add_polytopes(boosted.polytopes, pad(gains[:, None] * weight, (0, 0, 0, spare)))
        self.bias += pad(gains * bias, (0, spare))

    def add_sparse(self, columns: Tensor, slopes: Tensor, bias: Tensor, weight: Tensor) -> None:
        self.sparse.append((torch.stack([columns.double(), slopes, bias], 1), weight))

    def add_polytopes(self, polytopes: Polytopes, weight: Tensor) -> None:
        (columns, cuts, slopes), members, starts = polytopes
        self.members.append(members + sum(len(gates) for gates, _ in self.sparse))
        self.add_sparse(
            columns, slopes, -cuts * slopes, self.bias.new_zeros(len(weight), len(cuts))
        )
        self.sizes.append(starts.diff())
        self.polytope_weights.append(weight)

    def layers(self) -> tuple[GateLayer, PolytopeLayer, Layer]:
        """The output layer is in float64."""
        sparse, members = torch.cat([gates for gates, _ in self.sparse]), torch.cat(self.members)
        is_falling = sparse[:, 1] < 0  # only faces are, and the output layer reads none of those
        sparse[is_falling, 1:] *= -1
        sparse, places = sparse.unique(dim=0, return_inverse=True)
        weight = self.bias.new_zeros(len(self.bias), len(sparse))
        weight.index_add_(1, places, torch.cat([own for _, own in self.sparse], 1))
        weight = torch.cat([weight, *(own for _, own in self.dense), *self.polytope_weights], 1)
        dense = Layer.stack([layer for layer, _ in self.dense])
        bias = torch.cat([sparse[:, 2], dense.bias]).float()
        return (
            GateLayer(sparse[:, 0].long(), sparse[:, 1].float(), dense.weight.float(), bias),
            PolytopeLayer.of(places[members], torch.cat(self.sizes).cumsum(0), is_falling[members]),
            Layer(weight, self.bias),
        )


def as_sigmoid_units(linear: Layer, matrix: Matrix) -> tuple[Layer, Layer]:
    """Units in the sigmoid's linear range that give `linear`, or else its leading directions."""
    left, values, right = torch.linalg.svd(linear.weight, full_matrices=False)
    kept = slice(MAX_LINEAR_UNITS)
    left, right = (left * values)[:, kept], right[kept]
    projections = torch.from_numpy(without_far_values(matrix) @ right.T.float().numpy())
    spreads, centres = torch.std_mean(projections.double(), 0, correction=0)
    slopes = LINEAR_RANGE / spreads.clamp_min(1e-3)
    weight = 4 * left / slopes  # sigmoid(t) ≈ ½ + t/4
    bias = linear.bias + left @ centres - weight.sum(1) / 2
    return Layer(right * slopes[:, None], -centres * slopes), Layer(weight, bias)
