"""One fold's sigmoid units: steps, a constant, linear units, and rounds of rivals and polytopes.

In this order, each kind of candidate reads one unbroken run of units, and so needs no copy of them.
"""

from functools import cached_property

import torch
from torch import Tensor

from sgai.core.networks import Layer
from sgai.core.products import row_products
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
from sgai.methods.tabular.polytopes import Polytopes
from sgai.methods.tabular.steps import SATURATED, Steps, axis_faces, axis_steps, sigmoid
from sgai.methods.tabular.trees import TreeGrower

LINEAR_SLOPE = 0.5  # nearly linear for two standard deviations, and then blind to outliers
# A polytope's prior scale, where a rival gate's is 1: it was chosen to fit these very rows.
POLYTOPE_SCALE, SOFTMAX_POLYTOPE_SCALE = 0.22, 0.7
MAX_FOLD_STEPS = 1024
TREE_CELLS = 64  # a tree's cost grows with the cells of a row that are not 0
EFFECT_ROWS, GRAM_ROWS, UNITS_AT_ONCE = 500, 1000, 256


class Gates(Basis):
    blocks: list[tuple[slice, Layer | Polytopes]]  # all units so far, on the chosen columns
    is_gate: Tensor  # (H,) false for a polytope

    def __init__(
        self, fold: Fold, matrix: Matrix, columns: Tensor, budget: int, n_plain: int
    ) -> None:
        """At most `budget` units, on these `columns` of the search's standardised rows.

        Those after the first `n_plain` are a stack's scores. A weak text's would drown the other
        columns, so distances ignore them, and so do trees unless they are few.
        """
        self.is_plain = (columns < n_plain) | (columns >= n_plain).all()
        self.fold, self.columns, self.budget, d = fold, columns, budget, len(columns)
        self.rows = dense_part(matrix, fold.order, columns)
        self.blocks, self.means, self.is_gate = [], torch.empty(0), torch.empty(0, dtype=torch.bool)
        self.values = torch.empty(budget, len(self.rows))  # a page takes memory once it is written
        self.fitted_gram, self.other_gram = torch.empty(0, 0), torch.empty(0, 0)

        rows, labels = self.rows[fold.fitted], fold.target.strata[fold.fitted]
        ordered = self.rows.T.contiguous().sort(1).values
        steps, self.faces = axis_steps(ordered), axis_faces(ordered)
        linear = Steps(torch.arange(d), torch.zeros(d), torch.full((d,), LINEAR_SLOPE))
        self.relevance = column_relevance(linear.joined(steps), rows, labels)
        self.column_scales = self.relevance + MIN_RELEVANCE
        spare = budget - d - 1
        self.steps = steps.likeliest(self.relevance, min(MAX_FOLD_STEPS, spare // 3))

        self.constant = self.add(self.steps.layer(d))
        self.add(Layer(torch.zeros(1, d), torch.tensor([SATURATED])))
        self.values[self.constant], self.means[self.constant] = 1, 0
        self.end_of_linear = self.add(linear.layer(d))
        self.is_regression = fold.target.task == "regression"
        self.first_in_gram = 0 if self.is_regression else self.constant

    @property
    def width(self) -> int:
        return len(self.means)

    @cached_property
    def tree_faces(self) -> Steps:
        """Those of the most relevant columns, within `TREE_CELLS`."""
        order = self.relevance.argsort(descending=True, stable=True)
        order = order[self.is_plain[order] | (self.fold.target.n_outputs <= 2)]
        cells = (self.rows != 0).float().mean(0)[order].cumsum(0)
        return self.faces.only(torch.isin(self.faces.columns, order[cells <= TREE_CELLS]))

    @cached_property
    def grower(self) -> TreeGrower | None:
        """None if all columns are constant."""
        faces = self.tree_faces
        return TreeGrower(faces, self.rows, self.fold.fitted.stop) if len(faces.cuts) else None

    def add(self, units: Layer | Polytopes) -> int:
        """Returns the new width."""
        new = activations_of(units, self.rows)
        places, means = slice(self.width, self.width + len(new)), new.mean(1)
        torch.sub(new, means[:, None], out=self.values[places])
        self.blocks.append((places, units))
        is_gate = isinstance(units, Layer)
        self.is_gate = torch.cat([self.is_gate, torch.full((len(new),), is_gate)])
        self.means = torch.cat([self.means, means])
        return self.width

    def gate_weights(self, units: slice) -> Tensor:
        """(gates, d) for those of these units that are no polytopes."""
        return torch.cat([b.weight for b in self.blocks_in(units) if isinstance(b, Layer)])

    def blocks_in(self, units: slice) -> list[Layer | Polytopes]:
        return [b for at, b in self.blocks if units.start <= at.start and at.stop <= units.stop]

    def design(self, units: slice, rows: slice) -> Dense:
        return Dense(self.values[units, rows])

    def activations(self, units: slice, rows: Tensor) -> Tensor:
        rows = rows[:, self.columns]
        values = torch.cat([activations_of(block, rows) for block in self.blocks_in(units)])
        return values.sub_(self.means[units, None]).T

    def gram(self, units: slice, rows: slice) -> Tensor:
        """`rows` are the fitted ones or all."""
        first, weights = self.first_in_gram, self.fold.weights
        values = self.values[first : units.stop]
        own = slice(units.start - first, units.stop - first)
        self.fitted_gram = extend_gram(self.fitted_gram, values, weights, self.fold.fitted)
        if rows == self.fold.fitted:
            return self.fitted_gram[own, own]
        others = slice(self.fold.fitted.stop, None)
        self.other_gram = extend_gram(self.other_gram, values, weights, others)
        return self.fitted_gram[own, own] + self.other_gram[own, own]

    def plan(self, kind: Kind, start: Candidate | None) -> Candidate:
        units = {
            Kind.LINEAR_EQUAL: slice(self.constant, self.end_of_linear),
            Kind.LINEAR: slice(self.constant, self.end_of_linear),
            Kind.ADDITIVE: slice(0, self.end_of_linear),
            Kind.HINGE: slice(self.first_in_gram, self.width),
            Kind.FULL: slice(0, self.width),
        }[kind]
        by_column = (
            torch.ones_like(self.relevance) if kind is Kind.LINEAR_EQUAL else self.column_scales
        )
        polytope_scale = SOFTMAX_POLYTOPE_SCALE if kind is Kind.FULL else POLYTOPE_SCALE
        scales = [
            by_column[self.steps.columns],
            torch.tensor([CONSTANT_SCALE]),
            by_column * LINEAR_SCALE,
            torch.where(self.is_gate[self.end_of_linear :], 1, polytope_scale),
        ]
        by_gram, n_outputs = self.is_regression or kind is Kind.HINGE, self.fold.target.n_outputs
        return unfitted(units, torch.cat(scales)[units], n_outputs, start, by_gram=by_gram)

    def reweigh_columns(self, additive: Candidate, generator: torch.Generator) -> None:
        """Scales each column by the root of its effect in that model: a step of the group lasso."""
        values = self.values[additive.units, self.fold.some_fitted(EFFECT_ROWS, generator)]
        d = len(self.columns)  # the constant counts as one more column
        owners = [self.steps.columns, torch.tensor([d]), torch.arange(d)]
        squares = torch.zeros(d + 1)
        for weights in additive.weight:
            terms = torch.zeros(d + 1, values.shape[1])
            terms.index_add_(0, torch.cat(owners), values * weights[:, None])
            squares += terms.square().mean(1)
        effects = squares[:d].sqrt() + 1e-9
        factors = (effects * effects.sum() / effects.square().sum()).sqrt()
        self.column_scales, self.relevance = self.column_scales * factors, self.relevance * factors


def activations_of(units: Layer | Polytopes, rows: Tensor) -> Tensor:
    """(n, d) rows to (units, n)."""
    if isinstance(units, Polytopes):
        return units.activations(rows)
    return sigmoid(torch.addmm(units.bias[:, None], units.weight, rows.T))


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
    result, done = torch.empty(len(values), len(values)), len(gram)
    result[:done, :done], result[done:] = gram, 0
    # A few rows at a time, as the quick product needs a contiguous copy.
    parts = values[:, rows].split(GRAM_ROWS, 1), weights[rows].sqrt().split(GRAM_ROWS)
    for part in map(torch.mul, *parts):
        for start in range(done, len(values), UNITS_AT_ONCE):
            end = start + UNITS_AT_ONCE
            result[start:end, :end] += row_products(part[start:end], part[:end])
    result[:done, done:] = result[done:, :done].T
    result[done:, done:] = (lower := result[done:, done:].tril()) + lower.tril(-1).T
    return result
