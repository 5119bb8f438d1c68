"""One fold's sigmoid units: axis steps, a constant, linear units, splits, and rounds of gates.

In this order, each kind of candidate reads one unbroken run of units, and so needs no copy of them.
"""

import torch
from torch import Tensor

from sgai.core.networks import Layer
from sgai.core.scaling import Matrix
from sgai.linear.descent import Dense
from sgai.methods.tabular.basis import (
    CONSTANT_SCALE,
    LINEAR_SCALE,
    MIN_RELEVANCE,
    Basis,
    Candidate,
    Fold,
    Kind,
    unfitted,
)
from sgai.methods.tabular.columns import chi_squares, dense_part, relevance
from sgai.methods.tabular.rules import extremes
from sgai.methods.tabular.steps import Steps, axis_steps, splits

LINEAR_SLOPE = 0.5  # nearly linear for two standard deviations, and then blind to outliers
SATURATED = 30.0  # its sigmoid is 1 in float32
MAX_FOLD_STEPS, MAX_FOLD_SPLITS = 1024, 200
EFFECT_ROWS, UNITS_AT_ONCE = 500, 256


class Gates(Basis):
    layer: Layer  # all units so far, on the chosen columns

    def __init__(self, fold: Fold, matrix: Matrix, columns: Tensor, budget: int) -> None:
        """At most `budget` units, on these `columns` of the search's standardised rows."""
        self.fold, self.columns, self.budget, d = fold, columns, budget, len(columns)
        self.rows = dense_part(matrix, fold.order, columns)
        self.layer, self.means = Layer(torch.empty(0, d), torch.empty(0)), torch.empty(0)
        self.values = torch.empty(budget, len(self.rows))  # a page takes memory once it is written
        self.is_smooth = torch.empty(0, dtype=torch.bool)
        self.fitted_gram, self.held_gram = torch.empty(0, 0), torch.empty(0, 0)

        rows, labels = self.rows[fold.fitted], fold.target.strata[fold.fitted]
        ordered = self.rows.T.contiguous().sort(1).values
        steps, self.extremes = axis_steps(ordered), extremes(ordered)
        linear = Steps(torch.arange(d), torch.zeros(d), torch.full((d,), LINEAR_SLOPE))
        self.relevance = column_relevance(linear.joined(steps), rows, labels)
        self.column_scales = self.relevance + MIN_RELEVANCE
        spare = budget - d - 1
        self.steps = steps.likeliest(self.relevance, min(MAX_FOLD_STEPS, spare // 3))
        self.splits = splits(rows, labels).likeliest(
            self.relevance, min(MAX_FOLD_SPLITS, spare // 8)
        )

        self.constant = self.add(self.steps.layer(d))
        self.add(Layer(torch.zeros(1, d), torch.tensor([SATURATED])))
        self.values[self.constant], self.means[self.constant] = 1, 0
        self.end_of_linear = self.add(linear.layer(d))
        self.end_of_additive = self.add(self.splits.layer(d), is_smooth=False)

    @property
    def width(self) -> int:
        return len(self.means)

    def add(self, layer: Layer, *, is_smooth: bool = True) -> int:
        """Returns the new width. Only the slopes of smooth units count in the state metric."""
        values = self.values[self.width : self.width + len(layer.bias)]
        sigmoid(torch.addmm(layer.bias[:, None], layer.weight, self.rows.T, out=values))
        means = values.mean(1)
        values -= means[:, None]
        self.layer, self.means = Layer.stack([self.layer, layer]), torch.cat([self.means, means])
        self.is_smooth = torch.cat([self.is_smooth, torch.full((len(means),), is_smooth)])
        return self.width

    def design(self, units: slice, rows: slice) -> Dense:
        return Dense(self.values[units, rows])

    def activations(self, units: slice, rows: Tensor) -> Tensor:
        weight, bias = (tensor[units] for tensor in self.layer)
        return sigmoid(torch.addmm(bias, rows[:, self.columns], weight.T)).sub_(self.means[units])

    def gram(self, units: slice, rows: slice) -> Tensor:
        """`units` begin at the constant, and `rows` are the fitted ones or all."""
        values, size = self.values[units], units.stop - units.start
        self.fitted_gram = extend_gram(
            self.fitted_gram, values, self.fold.weights, self.fold.fitted
        )
        if rows == self.fold.fitted:
            return self.fitted_gram[:size, :size]
        self.held_gram = extend_gram(self.held_gram, values, self.fold.weights, self.fold.held)
        return self.fitted_gram[:size, :size] + self.held_gram[:size, :size]

    def plan(self, kind: Kind, start: Candidate | None) -> Candidate:
        units = {
            Kind.LINEAR_EQUAL: slice(self.constant, self.end_of_linear),
            Kind.LINEAR: slice(self.constant, self.end_of_linear),
            Kind.ADDITIVE: slice(0, self.end_of_additive),
            Kind.HINGE: slice(self.constant, self.width),
            Kind.FULL: slice(0, self.width),
        }[kind]
        by_column = (
            torch.ones_like(self.relevance) if kind is Kind.LINEAR_EQUAL else self.column_scales
        )
        scales = [
            by_column[self.steps.columns],
            torch.tensor([CONSTANT_SCALE]),
            by_column * LINEAR_SCALE,
            by_column[self.splits.columns],
            torch.ones(self.width - self.end_of_additive),
        ]
        is_hinge, n_classes = kind is Kind.HINGE, self.fold.target.n_outputs
        return unfitted(units, torch.cat(scales)[units], n_classes, start, is_hinge=is_hinge)

    def reweigh_columns(self, additive: Candidate, generator: torch.Generator) -> None:
        """Scales each column by the root of its effect in that model: a step of the group lasso."""
        values = self.values[additive.units, self.fold.some_fitted(EFFECT_ROWS, generator)]
        d = len(self.columns)  # the constant counts as one more column
        owners = [self.steps.columns, torch.tensor([d]), torch.arange(d), self.splits.columns]
        squares = torch.zeros(d + 1)
        for weights in additive.weight:
            terms = torch.zeros(d + 1, values.shape[1])
            terms.index_add_(0, torch.cat(owners), values * weights[:, None])
            squares += terms.square().mean(1)
        effects = squares[:d].sqrt() + 1e-9
        factors = (effects * effects.sum() / effects.square().sum()).sqrt()
        self.column_scales, self.relevance = self.column_scales * factors, self.relevance * factors


def sigmoid(inputs: Tensor) -> Tensor:
    """In place. Far below 0 it would give denormal numbers, which are slow."""
    return inputs.clamp_min_(-SATURATED).sigmoid_()


def column_relevance(units: Steps, rows: Tensor, labels: Tensor) -> Tensor:
    statistics = []
    for part in torch.arange(len(units.cuts)).split(UNITS_AT_ONCE):
        values = sigmoid(units.only(part).inputs(rows))
        statistics.append(chi_squares(values.sub_(values.mean(1, keepdim=True)), labels))
    return relevance(torch.cat(statistics), units.columns, int(labels.max()) + 1)


def extend_gram(gram: Tensor, values: Tensor, weights: Tensor, rows: slice) -> Tensor:
    """The weighted A Aᵀ of (H, n) `values` on some rows, given the `gram` of its first units."""
    if len(gram) >= len(values):
        return gram
    result, values = torch.empty(len(values), len(values)), values[:, rows]
    result[: len(gram), : len(gram)] = gram
    for start in range(len(gram), len(values), UNITS_AT_ONCE):
        end = start + UNITS_AT_ONCE
        band = (values[start:end] * weights[rows]) @ values[:end].T
        result[start:end, :end], result[:end, start:end] = band, band.T
    return result
