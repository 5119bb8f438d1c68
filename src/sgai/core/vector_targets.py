"""Targets with several values to a row: quantities to regress, and sets of labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sgai.core.products import dot
from sgai.core.splitter import INDEPENDENT, Grouping
from sgai.core.target import Loss, Point, Target

N_SLICES, MAX_SLICED_AXES = 12, 4
MAX_LABEL_SETS = 32
MIN_STRATUM_ROWS = 10  # on average


@dataclass(frozen=True, eq=False)
class Quantities(Target):
    """`values` is (n, outputs), and `classes` only names the outputs."""

    task: ClassVar[str] = "regression"

    @classmethod
    def single(cls, values: Tensor, grouping: Grouping = INDEPENDENT) -> "Quantities":
        """From the (n,) values of one quantity."""
        return cls(values.cpu()[:, None], range(1), grouping=grouping)

    @cached_property
    def strata(self) -> Tensor:
        """Slices at the quantiles, as in Li's sliced inverse regression.

        Several outputs are cut into a grid along their leading principal axes.
        """
        centred = self.values.double() - self.values.double().mean(0)
        axes = torch.linalg.svd(centred, full_matrices=False).Vh[:MAX_SLICED_AXES]
        n_cells = min(N_SLICES, len(self) / MIN_STRATUM_ROWS)
        n_slices = max(round(n_cells ** (1 / len(axes))), 2)
        cells = torch.zeros(len(self), dtype=torch.long)
        for scores in axes @ centred.T:
            edges = scores.quantile(torch.arange(1, n_slices).double() / n_slices).unique()
            # A value that many rows share, such as 0, gets a slice of its own at either end.
            is_above = scores[:, None] > edges.clamp_max(scores.max().nextafter(scores.min()))
            cells = n_slices * cells + is_above.sum(1)
        return cells.unique(return_inverse=True)[1]

    def matrix(self, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.values.to(dtype)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs

    def curvatures(self, predictions: Tensor) -> Tensor:
        return torch.ones_like(predictions)

    def row_losses(self, outputs: Tensor) -> Tensor:
        return (self.predictions(outputs) - self.values).square().sum(-1) / 2

    def best_constant(self) -> Tensor:
        return self.values.double().mean(0)

    def loss(self, weights: Tensor) -> Loss:
        return Squares(self.values.T, weights, -torch.inf, torch.inf)


@dataclass(frozen=True, eq=False)
class LabelSets(Target):
    """`values` is (n, labels), of 0 and 1. Each output is one label's log-odds."""

    task: ClassVar[str] = "multilabel"

    @cached_property
    def strata(self) -> Tensor:
        """The frequent combinations of labels. A row with another joins the nearest."""
        sets, counts = self.values.unique(dim=0, return_counts=True)
        n_sets = min(MAX_LABEL_SETS, max(len(self) // MIN_STRATUM_ROWS, 2))
        frequent = sets[counts.argsort(descending=True, stable=True)[:n_sets]]
        return torch.cdist(self.values.float(), frequent.float(), p=1).argmin(1)

    def smoothed(self) -> "LabelSets":
        return replace(self, smoothing=2 / (len(self) + 2))

    def matrix(self, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.values.to(dtype) * (1 - self.smoothing) + self.smoothing / 2

    def times(self, scores: Tensor) -> Tensor:
        return (self.matrix(scores.dtype) * scores).sum(-1)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def row_losses(self, outputs: Tensor) -> Tensor:
        return softplus(outputs).sum(-1) - self.times(outputs)

    def best_constant(self) -> Tensor:
        return self.smoothed().matrix(torch.float64).mean(0).logit()

    def loss(self, weights: Tensor) -> Loss:
        return BinaryCrossEntropy(self, weights)


class BinaryCrossEntropy(Loss):
    def __init__(self, target: LabelSets, weights: Tensor) -> None:
        self.weights, self.targets = weights, target.matrix(weights.dtype).T * weights
        self.offset = target.best_constant().to(weights)[:, None]

    def __call__(self, scores: Tensor) -> Point:
        probs = scores.sigmoid()
        value = dot(softplus(scores), self.weights) - dot(scores, self.targets)

        def curvature(change: Tensor) -> Tensor:
            return dot(probs * (1 - probs) * change.square(), self.weights)

        return Point(value, probs * self.weights - self.targets, curvature)


class Squares(Loss):
    """Half the squared errors. Where a target lies on a bound, a score beyond it is no error."""

    def __init__(
        self, targets: Tensor, weights: Tensor, low: Tensor | float, high: Tensor | float
    ) -> None:
        """`targets` is (K, n)."""
        self.targets, self.weights = targets.contiguous(), weights
        self.least = torch.where(self.targets <= low, 0, -torch.inf)
        self.most = torch.where(self.targets >= high, 0, torch.inf)
        self.offset = (self.targets @ weights / weights.sum())[:, None]

    def __call__(self, scores: Tensor) -> Point:
        errors = (scores - self.targets).clamp_(self.least, self.most)
        weighted = errors * self.weights

        def curvature(change: Tensor) -> Tensor:
            return dot(errors.sign().abs_().mul_(self.weights).mul_(change), change)

        return Point(dot(weighted, errors) / 2, weighted, curvature)
