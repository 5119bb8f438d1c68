"""A regression's last step, with a model of the size of each row's error for its intervals.

Each fold learns those sizes from the errors on its fitted rows. So the held-out rows are left to
calibrate the intervals, as in split conformal prediction (Lei et al., 2018).
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sgai.core.networks import Layer
from sgai.core.quantity import QuantityHead
from sgai.core.vector_targets import Quantities
from sgai.linear.calibration import blend_quantity
from sgai.methods.tabular.basis import MIN_RELEVANCE, Basis, Candidate, solve, unfitted
from sgai.methods.tabular.blending import Blend
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.scales import NO_BOUND, Scales
from sgai.methods.tabular.search import Search

PENALTIES, MAX_UNITS = torch.tensor([3.0, 30, 300]), 1000
ERROR_FLOOR = 0.1  # of the mean error, under the logarithm
MAX_ERRORS = 1999  # that a model keeps
UNBOUNDED = torch.tensor([-NO_BOUND, NO_BOUND])


class Intervals(NamedTuple):
    head: QuantityHead
    readouts: dict[Basis, Layer]  # each fold's share of s₂, the logarithm of an error's size
    tamed_gain: float  # of s₁ in s₂: the error of a skewed target grows with its size
    error: float  # the held-out rows' root mean square

    @classmethod
    def fit(cls, search: Search, target: Scales, blend: Blend) -> "Intervals":
        """`target` is that of the held-out rows."""
        scores, weights = blend.scores(search.scores()), search.weights
        scores = pad(scores, (0, 0, 0, 3 - len(scores))).T.contiguous()
        numbers = target.units[0], torch.tensor([blend.tamed_gain]), target.bounds
        head = QuantityHead(torch.cat([*numbers, target.tamed_range, UNBOUNDED]))
        errors = target.values[:, 0] - head.standard(scores).clamp(*target.limits[:, 0])

        pairs = zip(search.gates, search.lead.candidates, strict=True)
        fits = {basis: fit_sizes(basis, lead, search.generator) for basis, lead in pairs}
        held = [
            torch.cat([fit.scores(basis.design(fit.units, basis.fold.held)) for fit in own])
            for basis, own in fits.items()
        ]
        candidates = torch.cat([torch.cat(held, 1), scores[None, :, 1]])
        gains, offset, _ = blend_quantity(candidates, log_sizes(errors), weights, UNBOUNDED)
        sizes = scores[:, 2] = gains @ candidates + offset
        head.log_size_range = math.floor(sizes.min()), math.ceil(sizes.max())
        head.errors = weighted_quantiles(errors / head.sizes(scores), weights).tolist()

        readouts: dict[Basis, Layer] = {}
        for basis, own in fits.items():
            weight, bias = basis.combine([*zip(gains[:-1, None], own, strict=True)])
            readouts[basis] = Layer(weight / len(fits), (bias + offset) / len(fits))
        error = math.sqrt(errors.square() @ weights / weights.sum())
        return cls(head, readouts, float(gains[-1]), max(error, 1e-6))

    def beside(self, readouts: Mapping[Basis, Layer], n_scales: int) -> dict[Basis, Layer]:
        """The scales' readouts, each with the size as one more output."""

        def of(layers: Mapping[Basis, Layer], basis: Basis, n_outputs: int) -> Layer:
            zeros = torch.zeros(n_outputs, len(basis.means), dtype=torch.float64)
            return layers.get(basis, Layer(zeros, zeros[:, 0]))

        return {
            basis: Layer.stack([of(readouts, basis, n_scales), of(self.readouts, basis, 1)])
            for basis in {**readouts, **self.readouts}
        }

    def three_scores(self, output: Layer) -> Layer:
        """What `head` takes, from the output layer for one or two scales and then the size."""
        mixing = torch.eye(3, dtype=torch.float64)
        mixing[2, 1] = self.tamed_gain
        mixing = mixing[:, [0, 2]] if len(output.bias) == 2 else mixing
        return Layer(mixing @ output.weight, mixing @ output.bias)


def fit_sizes(basis: Gates, lead: Candidate, generator: torch.Generator) -> list[Candidate]:
    """For each penalty, a readout of the lead's errors. The later units would only fit noise."""
    rows, units = basis.fold.fitted, slice(0, min(basis.width, MAX_UNITS))
    target, weights = basis.fold.target[rows], basis.fold.weights[rows]
    errors = target.values - target.predictions(lead.scores(basis.design(lead.units, rows)).T)
    sizes, gram = Quantities.single(log_sizes(errors[:, 0])), basis.gram(units, rows)
    design, centred = basis.design(units, rows), sizes.values.T - sizes.values.mean()
    # Other columns may set the errors than set the mean, so each unit's prior is by its own fit.
    squares = design.sums(centred * weights)[0].square() / (gram.diagonal() + 1)
    scales = squares / squares.max().clamp_min(1e-12) + MIN_RELEVANCE
    plan = unfitted(units, scales, 1, None, by_gram=True)
    return solve(plan, PENALTIES, design, sizes, weights, gram, generator)


def log_sizes(errors: Tensor) -> Tensor:
    return (errors.abs() + ERROR_FLOOR * errors.abs().mean() + 1e-9).log()


def weighted_quantiles(values: Tensor, weights: Tensor) -> Tensor:
    """At the levels k / (m + 1). With few rows of equal weight, those are the sorted values."""
    values, order = values.sort()
    count, totals = min(len(values), MAX_ERRORS), weights.double()[order].cumsum(0)
    levels = torch.arange(1, count + 1).double() / (count + 1)
    return values[torch.searchsorted(totals, levels * totals[-1])]
