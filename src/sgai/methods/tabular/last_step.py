"""A regression's last step, with a model of the size of each row's error for its intervals.

Each fold learns those sizes from the errors on its fitted rows. So the held-out rows are left to
calibrate the intervals, as in split conformal prediction (Lei et al., 2018).
"""

import math
from collections.abc import Mapping

import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.nn.functional import pad

from sgai.core.networks import Layer
from sgai.core.quantity import QuantityHead
from sgai.core.scaling import Standardizer
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.core.vector_targets import Quantities
from sgai.linear.calibration import blend_quantity
from sgai.methods.tabular.basis import MIN_RELEVANCE, Basis, Candidate, solve, unfitted, weights_of
from sgai.methods.tabular.blending import Blend
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.network import Layers, steady_scores
from sgai.methods.tabular.scales import NO_BOUND, Scales
from sgai.methods.tabular.search import Search

PENALTIES, MAX_UNITS = torch.tensor([3.0, 30, 300]), 1000
ERROR_FLOOR = 0.1  # of the mean error, under the logarithm
MAX_ERRORS = 1999  # that a model keeps
ERROR_GRID = 16  # steps to a usual error, and coarser far out: exact errors would give targets away
BOUND_MARGIN = 1.25
UNBOUNDED = torch.tensor([-NO_BOUND, NO_BOUND])


class LastStep:
    """Built around the refit: `beside` adds to its readouts, and `finish` completes its layers."""

    def __init__(self, search: Search, target: Scales, blend: Blend) -> None:
        """`target` is that of the held-out rows."""
        self.target, self.weights, self.n_rows = target, search.weights, len(search.folds[0].order)
        scores = blend.scores(search.scores())
        self.scores = pad(scores, (0, 0, 0, 3 - len(scores))).T.contiguous()  # (held-out rows, 3)
        numbers = target.units[0], torch.tensor([blend.tamed_gain]), target.bounds
        self.head = QuantityHead(torch.cat([*numbers, target.tamed_range, UNBOUNDED]))

        pairs = zip(search.gates, search.lead.candidates, strict=True)
        fits = {basis: fit_sizes(basis, lead, search.generator) for basis, lead in pairs}
        held = [
            torch.cat([fit.scores(basis.design(fit.units, basis.fold.held)) for fit in own])
            for basis, own in fits.items()
        ]
        # s₁ is a candidate too, as the error of a skewed target grows with its size.
        candidates = torch.cat([torch.cat(held, 1), self.scores[None, :, 1]])
        gains, offset, _ = blend_quantity(
            candidates, log_sizes(self.errors()), self.weights, UNBOUNDED
        )
        sizes = self.scores[:, 2] = gains @ candidates + offset
        self.head.log_size_range = math.floor(sizes.min()), math.ceil(sizes.max())
        self.tamed_gain, self.readouts = float(gains[-1]), dict[Basis, Layer]()
        for basis, own in fits.items():
            weight, bias = basis.combine([*zip(gains[:-1, None], own, strict=True)])
            self.readouts[basis] = Layer(weight / len(fits), (bias + offset) / len(fits))

    def errors(self) -> Tensor:
        predictions = self.head.standard(self.scores).clamp(*self.target.limits[:, 0])
        return self.target.values[:, 0] - predictions

    def held_out(self) -> tuple[Tensor, Tensor]:
        true = self.head.shift + self.head.scale * self.target.values[:, 0].double()
        return self.scores, true

    def usual_error(self) -> float:
        return max(math.sqrt(self.errors().square() @ self.weights / self.weights.sum()), 1e-6)

    def beside(self, readouts: Mapping[Basis, Layer], n_scales: int) -> dict[Basis, Layer]:
        """The scales' readouts, each with the size as one more output."""

        def of(layers: Mapping[Basis, Layer], basis: Basis, n_outputs: int) -> Layer:
            zeros = torch.zeros(n_outputs, len(basis.means), dtype=torch.float64)
            return layers.get(basis, Layer(zeros, zeros[:, 0]))

        return {
            basis: Layer.stack([of(readouts, basis, n_scales), of(self.readouts, basis, 1)])
            for basis in {**readouts, **self.readouts}
        }

    def finish(self, layers: Layers, source: RowSource, target: Target) -> Layers:
        """`layers` have an output for each scale and for the size. `source` is standardised."""
        mixing = torch.eye(3, dtype=torch.float64)
        mixing[2, 1] = self.tamed_gain
        mixing = mixing[:, [0, 2]] if len(layers.output.bias) == 2 else mixing
        layers = layers._replace(output=Layer(*(mixing @ part for part in layers.output)))
        as_it_is = Standardizer(torch.zeros(()), torch.ones(()))
        network = layers._replace(standardize=as_it_is).network()
        rows = source.chunks(torch.arange(len(source)))
        predictions = torch.cat([self.head.standard(steady_scores(network, part)) for part in rows])
        shift = unbiasing_shift(
            predictions, target.values[:, 0], weights_of(source), self.target.limits[:, 0]
        )
        layers.output.bias[0] += shift
        self.scores[:, 0] += shift

        errors = self.errors() / self.head.sizes(self.scores)
        # Rows on a bound can have nearly equal errors, so that a slight change would lose them all.
        errors[torch.isin(self.target.values[:, 0], self.target.limits[:, 0])] *= BOUND_MARGIN
        errors = weighted_quantiles(errors, self.weights, self.n_rows)
        self.head.errors = ((errors.asinh() * ERROR_GRID).round() / ERROR_GRID).sinh().tolist()
        return layers._replace(quantity=self.head)


def unbiasing_shift(predictions: Tensor, values: Tensor, weights: Tensor, limits: Tensor) -> float:
    """What gives the bounded predictions the values' mean, which the held-out rows could not."""
    low, high = limits.tolist()

    def excess(shift: float) -> float:
        return float(((predictions + shift).clamp(low, high) - values) @ weights.double())

    reach = float((predictions - values).abs().max()) + 1
    return brentq(excess, -reach, reach) if excess(-reach) < 0 < excess(reach) else 0.0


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


def weighted_quantiles(values: Tensor, weights: Tensor, n_rows: int) -> Tensor:
    """At the levels k / (m + 1). With few rows of equal weight, those are the sorted values.

    m is at most `n_rows`: a row that is held out twice tells no more than once.
    """
    values, order = values.sort()
    count, totals = min(len(values), n_rows, MAX_ERRORS), weights.double()[order].cumsum(0)
    levels = torch.arange(1, count + 1).double() / (count + 1)
    return values[torch.searchsorted(totals, levels * totals[-1])]
