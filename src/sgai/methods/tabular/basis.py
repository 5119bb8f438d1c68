"""A fold's units, and the candidate readouts that are fitted on them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.core.networks import Layer
from sgai.core.source import RowSource
from sgai.core.splitter import N_FOLDS, Split, other_rows
from sgai.core.target import Target
from sgai.linear.descent import Design, Streamed
from sgai.linear.losses import fit_by_gram, fit_by_sketch, squared_hinge

ENOUGH_HELD_ROWS, MAX_REPEATS = 1500, 2  # further folds are not built
ENOUGH_HELD_QUANTITIES = 800  # a number tells more than a class

ALL = slice(None)
CONSTANT_SCALE, LINEAR_SCALE = 3.0, 3.0  # the weights' prior scales, where a gate's is 1
MIN_RELEVANCE = 0.03  # a column can matter only together with others
MAX_SCORES = 2**22  # penalties are solved side by side while they have no more scores than this


@dataclass(frozen=True)
class Fold:
    """All n rows of the search: the fitted ones in random order, the held-out ones, and any others.

    Each fold builds its own gates, so that its held-out rows stay unseen.
    """

    order: Tensor  # (n,) their places among the rows of the search
    target: Target
    weights: Tensor  # (n,)
    fitted: slice
    held: slice

    def some_fitted(self, size: int, generator: torch.Generator) -> slice:
        """A run of at most `size` fitted rows, which is a sample that needs no copy."""
        spare = max(self.fitted.stop - size, 0)
        start = int(torch.randint(spare + 1, (), generator=generator))
        return slice(start, start + self.fitted.stop - spare)


def draw_folds(target: Target, weights: Tensor, generator: torch.Generator) -> list[Fold]:
    """Up to half of the rows that should be held out, cross-validation is repeated twice.

    Under a time, a first fold holds nothing out. No other places gates among the newest rows.
    """
    folds, n_rows, splitter = [], len(target), target.splitter()
    enough = ENOUGH_HELD_QUANTITIES if target.task == "regression" else ENOUGH_HELD_ROWS
    n_repeats = 1 if splitter.times is not None else min(max(enough // n_rows, 1), MAX_REPEATS)
    for _ in range(n_repeats):
        order = torch.randperm(n_rows, generator=generator)
        splits = splitter.cross_validation(order)
        if not splits and target.grouping:
            raise InputError(why_no_folds(target))
        if not splits:  # every class has one row, so the fitted rows are scored
            folds.append(Fold(order, target[order], weights[order], slice(n_rows), slice(n_rows)))
            continue
        if splitter.times is None:  # the rows of a group tell no more than one row does
            units = splitter.units()
            n_held = sum(int(torch.isin(held, units).sum()) for _, held in splits)
            splits = splits[: math.ceil(enough * N_FOLDS / n_held)]
        else:
            splits.insert(0, Split(order, order[:0]))
        for fitted, held in splits:
            rows = torch.cat([fitted, held])
            places = slice(len(fitted)), slice(len(fitted), len(rows))
            rows = torch.cat([rows, other_rows(rows, n_rows)])
            folds.append(Fold(rows, target[rows], weights[rows], *places))
    return folds


def why_no_folds(target: Target) -> str:
    is_regression = target.task == "regression"
    if target.grouping.times is None:
        needed = "two groups or more" if is_regression else "each class in two groups or more"
        return f"no group can be held out: that needs {needed}"
    earlier = "earlier rows" if is_regression else "earlier rows of two classes"
    others = " in other groups" * (target.grouping.groups is not None)
    return f"no period can be held out: the later half of the rows needs {earlier}{others}"


class Kind(Enum):
    """Which units a candidate reads. For classes, all but HINGE are softmax regressions."""

    LINEAR_EQUAL = auto()  # the linear units, all with the same prior
    LINEAR = auto()  # the linear units, by their columns' relevance
    ADDITIVE = auto()  # also the steps
    HINGE = auto()  # the linear units and the rounds so far; for a quantity, the steps too
    FULL = auto()  # all units


@dataclass(frozen=True)
class Candidate:
    units: slice
    scales: Tensor  # (units,)
    penalty: float
    by_gram: bool  # squares, solved through the Gram matrix; or else the target's own loss
    weight: Tensor  # (K, units) on centred activations
    offset: Tensor  # (K, 1)

    def scores(self, design: Design) -> Tensor:
        return design.scores(self.weight) + self.offset


class Basis(ABC):
    """Its activations are centred, and one of its units is the constant 1."""

    fold: Fold
    means: Tensor  # (H,) as taken off the activations

    @abstractmethod
    def design(self, units: slice, rows: slice) -> Design:
        """For some of the fold's rows."""

    @abstractmethod
    def activations(self, units: slice, rows: Tensor) -> Tensor:
        """(n, units), for any (n, d) standardised rows."""

    @abstractmethod
    def plan(self, kind: Kind, start: Candidate | None) -> Candidate:
        """A candidate to fit. The units of `start` must be among its own."""

    def gram(self, units: slice, rows: slice) -> Tensor:
        """The weighted A Aᵀ of `design`. Only the hinge loss needs it."""
        raise NotImplementedError

    def fit(
        self, plan: Candidate, penalties: Tensor, generator: torch.Generator, rows: slice
    ) -> list[Candidate]:
        """`plan` with each penalty, fitted on some of the fold's rows."""
        target, weights = self.fold.target[rows], self.fold.weights[rows]
        gram = self.gram(plan.units, rows) if plan.by_gram else None
        design = self.design(plan.units, rows)
        return solve(plan, penalties, design, target, weights, gram, generator)

    def fit_streamed(
        self, plan: Candidate, source: RowSource, target: Target, generator: torch.Generator
    ) -> Candidate:
        """`plan` fitted on more rows than the fold has, without keeping their activations."""
        weights = weights_of(source)
        factor = weights.sum() / self.fold.weights.sum()
        gram = self.gram(plan.units, ALL) * factor if plan.by_gram else None
        design = Streamed(source, partial(self.activations, plan.units))
        penalties = torch.tensor([plan.penalty])
        return solve(plan, penalties, design, target, weights, gram, generator)[0]

    def combine(self, terms: list[tuple[Tensor, Candidate]]) -> Layer:
        """The sum of (K,) gains times candidates, as a float64 layer on uncentred activations."""
        bias = torch.zeros(len(terms[0][0]), dtype=torch.float64)
        weight = bias.new_zeros(len(bias), len(self.means))
        for gain, candidate in terms:
            weight[:, candidate.units] += gain[:, None] * candidate.weight
            bias += gain * candidate.offset[:, 0]
        return Layer(weight, bias - weight @ self.means.double())


def weights_of(source: RowSource) -> Tensor:
    return torch.ones(len(source)) if source.weights is None else source.weights.float()


def solve(
    plan: Candidate,
    penalties: Tensor,
    design: Design,
    target: Target,
    weights: Tensor,
    gram: Tensor | None,
    generator: torch.Generator,
) -> list[Candidate]:
    scales = plan.scales
    groups = penalties.split(max(MAX_SCORES // (target.n_outputs * len(target)), 1))
    if gram is None:
        loss = target.loss(weights)
        solved = [fit_by_sketch(design, loss, scales, g, plan.weight, generator) for g in groups]
        offset = loss.offset
    else:
        hinge = squared_hinge(target, weights)
        solved, offset = [fit_by_gram(design, hinge, scales, g, gram) for g in groups], hinge.offset
    pairs = zip(penalties.tolist(), torch.cat(solved), strict=True)
    return [replace(plan, penalty=penalty, weight=w, offset=offset) for penalty, w in pairs]


def unfitted(
    units: slice, scales: Tensor, n_classes: int, start: Candidate | None, *, by_gram: bool = False
) -> Candidate:
    """A candidate that is yet to be fitted, starting from one on some of the same units."""
    weight = torch.zeros(n_classes, units.stop)
    if start is not None:
        weight[:, start.units] = start.weight
    return Candidate(units, scales, 0.0, by_gram, weight[:, units], torch.zeros(n_classes, 1))
