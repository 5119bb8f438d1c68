"""The sigmoid units of one fold: axis steps, a constant, linear units, and then rounds of gates.

In this order, each kind of candidate reads one run of units: the additive model the first three,
and the gates' model the last three.
"""

import torch
from torch import Tensor

from sgai._utils.layers import Layer
from sgai.geometry.columns import chi_squares, relevance
from sgai.geometry.source import RowSource
from sgai.initializers.rivals import rival_gates
from sgai.initializers.rules import Residuals, extremes, rule_gates
from sgai.initializers.splits import splits
from sgai.initializers.steps import axis_steps
from sgai.models.auto.basis import (
    CONSTANT_SCALE,
    LINEAR_SCALE,
    MIN_RELEVANCE,
    Basis,
    Candidate,
    planned,
)
from sgai.models.auto.folds import Fold
from sgai.readouts.design import Dense

LINEAR_SLOPE = 0.5  # nearly linear for two standard deviations, and then blind to outliers
MAX_STEPS = 1024
SPLITS, SPLIT_SCALE, MAX_SPLITS = 1, 1.0, 200
DENSE_RIVALS, SPARSE_RIVALS, RULES = 300, 100, 150  # in one round
EFFECT_ROWS, METRIC_ROWS, RULE_ROWS = 500, 1500, 4000
METRIC_MEMORY = 0.3  # the share of the last round's metric
METRIC_POWER = 0.5


class Gates(Basis):
    def __init__(self, fold: Fold, source: RowSource, columns: Tensor, budget: int) -> None:
        """At most `budget` units, on these `columns` of the search's standardised rows."""
        self.fold, self.columns, self.budget = fold, columns, budget
        self.rows = torch.cat([chunk[:, columns] for chunk in source.chunks(fold.order)])
        d = len(columns)
        self.layer, self.means = Layer(torch.empty(0, d), torch.empty(0)), torch.empty(0)
        self.values = torch.empty(budget, len(self.rows))  # a page takes memory once it is written
        self.is_smooth = torch.ones(budget)
        self.metric: Tensor | None = None
        self.fitted_gram = torch.empty(0, 0)

        ordered = self.rows.T.contiguous().sort(1).values
        steps, self.extremes = axis_steps(ordered), extremes(ordered)
        linear = steps._make([torch.arange(d), torch.zeros(d), torch.full((d,), LINEAR_SLOPE)])
        self.relevance = self.column_relevance(steps._make(map(torch.cat, zip(linear, steps))))
        likeliest = self.relevance[steps.columns].argsort(descending=True, stable=True)
        self.steps = steps.only(likeliest[: min(MAX_STEPS, (budget - d) // 2)])
        self.add(self.steps.layer(d))
        self.constant = self.width
        self.add(Layer(torch.zeros(1, d), torch.tensor([30.0])))
        self.values[self.constant], self.means[self.constant] = 1, 0
        self.add(linear.layer(d))
        found = splits(self.rows[fold.fitted], fold.labels[fold.fitted])
        likeliest = self.relevance[found.columns].argsort(descending=True, stable=True)
        self.splits = found.only(likeliest[: SPLITS * min(MAX_SPLITS, (budget - self.width) // 4)])
        self.n_linear = self.width
        self.add(self.splits.layer(d))
        self.is_smooth[self.n_linear : self.width] = 0
        self.n_additive = self.width
        self.column_scales = self.relevance + MIN_RELEVANCE

    @property
    def width(self) -> int:
        return len(self.means)

    def column_relevance(self, units) -> Tensor:
        rows, labels = self.rows[self.fold.fitted], self.fold.labels[self.fold.fitted]
        statistics = []
        for part in torch.arange(len(units.cuts)).split(256):
            values = units.only(part).inputs(rows).sigmoid_()
            statistics.append(chi_squares(values.sub_(values.mean(1, keepdim=True)), labels))
        return relevance(torch.cat(statistics), units.columns, self.fold.n_classes)

    def add(self, layer: Layer) -> None:
        values = self.values[self.width : self.width + len(layer.bias)]
        torch.addmm(layer.bias[:, None], layer.weight, self.rows.T, out=values).sigmoid_()
        means = values.mean(1)
        values -= means[:, None]
        self.layer, self.means = Layer.stack([self.layer, layer]), torch.cat([self.means, means])

    def design(self, units: slice, rows: slice) -> Dense:
        return Dense(self.values[units, rows])

    def activations(self, units: slice, rows: Tensor) -> Tensor:
        weight, bias = (tensor[units] for tensor in self.layer)
        return torch.addmm(bias, rows[:, self.columns], weight.T).sigmoid_().sub_(self.means[units])

    def gram(self, units: slice, rows: slice) -> Tensor:
        """From the constant on. The fitted rows' part is kept, and grows with each round."""
        fitted, held, weights = self.fold.fitted, self.fold.held, self.fold.weights
        values, known = self.values[units], len(self.fitted_gram)
        if known < len(values):
            gram = torch.empty(len(values), len(values))
            gram[known:] = (values[known:, fitted] * weights[fitted]) @ values[:, fitted].T
            gram[:known, known:], gram[:known, :known] = gram[known:, :known].T, self.fitted_gram
            self.fitted_gram = gram
        gram = self.fitted_gram[: len(values), : len(values)]
        if rows == fitted:
            return gram
        return gram.addmm(values[:, held] * weights[held], values[:, held].T)

    def scales(self, column_scales: Tensor) -> Tensor:
        """(H,) prior scales of all units' weights."""
        parts = [column_scales[self.steps.columns], torch.tensor([CONSTANT_SCALE])]
        gates = torch.ones(self.width - self.n_additive)
        return torch.cat(
            [
                *parts,
                LINEAR_SCALE * column_scales,
                SPLIT_SCALE * column_scales[self.splits.columns],
                gates,
            ]
        )

    def plan(self, kind: str, start: Candidate | None) -> Candidate:
        first = 0 if kind in ("additive", "all") else self.constant
        units = slice(
            first,
            self.width
            if kind in ("gates", "all")
            else self.n_additive
            if kind == "additive"
            else self.n_linear,
        )
        column_scales = torch.ones_like(self.relevance) if kind == "even" else self.column_scales
        scales, is_hinge = self.scales(column_scales)[units], kind == "gates"
        start = None if is_hinge else start
        return planned(units, scales, self.fold.n_classes, start, is_hinge=is_hinge)

    def some_fitted(self, size: int, generator: torch.Generator) -> Tensor:
        return torch.randperm(len(self.rows[self.fold.fitted]), generator=generator)[:size]

    def reweigh_columns(self, additive: Candidate, generator: torch.Generator) -> None:
        """Scales each column by the root of its effect in the additive model, as a group lasso."""
        values = self.values[additive.units, self.some_fitted(EFFECT_ROWS, generator)]
        d = len(self.columns)
        owners = torch.cat(
            [self.steps.columns, torch.tensor([d]), torch.arange(d), self.splits.columns]
        )
        squares = torch.zeros(d + 1)
        for weights in additive.weight:
            terms = torch.zeros(d + 1, values.shape[1])
            squares += terms.index_add_(0, owners, values * weights[:, None]).square().mean(1)
        effects = squares[:d].sqrt() + 1e-9
        factors = (effects * effects.sum() / effects.square().sum()).sqrt()
        self.column_scales, self.relevance = self.column_scales * factors, self.relevance * factors

    def grow(self, lead: Candidate, generator: torch.Generator) -> None:
        """Adds a round of gates where `lead` errs."""
        fitted = self.fold.fitted
        rows, labels, weights = (
            self.rows[fitted],
            self.fold.labels[fitted],
            self.fold.weights[fitted],
        )
        scores = lead.scores(self.design(lead.units, fitted))
        chances = scores.softmax(0).clamp_min(1e-9)
        gradients = (torch.zeros_like(chances).scatter_(0, labels[None], 1) - chances) * weights
        errors = gradients.amax(0) + 1e-9
        share = min((self.budget - self.width) / (DENSE_RIVALS + SPARSE_RIVALS + RULES), 1)
        root = self.learn_metric(lead, scores, generator)
        counts = int(share * DENSE_RIVALS), int(share * SPARSE_RIVALS)
        self.add(rival_gates(rows, labels, errors, root, counts, generator))
        if len(self.extremes.cuts):
            some, before = self.some_fitted(RULE_ROWS, generator), self.width
            curvatures = chances * (1 - chances) * weights
            residuals = Residuals(gradients[:, some], curvatures[:, some], errors[some])
            at_extremes, steps = (
                kind.only(self.relevance[kind.columns].argsort(descending=True, stable=True))
                for kind in (self.extremes, self.steps)
            )
            steps = steps._make(map(torch.cat, zip(self.splits.only(slice(64)), steps)))
            count = int(share * RULES)
            self.add(
                rule_gates(
                    rows[some], labels[some], residuals, (at_extremes, steps), count, generator
                )
            )
            self.is_smooth[before : self.width] = 0

    def learn_metric(self, lead: Candidate, scores: Tensor, generator: torch.Generator) -> Tensor:
        some = self.some_fitted(METRIC_ROWS, generator)
        labels, units = self.fold.labels[some], lead.units
        rivals = scores[:, some].scatter_(0, labels[None], -torch.inf).argmax(0)
        values = self.values[units, some].T + self.means[units]
        slopes = values * (1 - values) * self.is_smooth[units]
        gradients = ((lead.weight[labels] - lead.weight[rivals]) * slopes) @ self.layer.weight[
            units
        ]
        gradients = torch.nn.functional.normalize(gradients).double()
        metric = gradients.T @ gradients / len(gradients)
        self.metric = metric if self.metric is None else metric.lerp(self.metric, METRIC_MEMORY)
        values, vectors = torch.linalg.eigh(self.metric)
        return (vectors * values.clamp_min(1e-12) ** (METRIC_POWER / 2)).float()
