"""A linear model on every column, for data too wide to give each column units of its own."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from sgai.geometry.columns import FAR, chi_squares_from, relevance
from sgai.models.auto.basis import CONSTANT_SCALE, MIN_RELEVANCE, Basis, Candidate, Kind, unfitted
from sgai.models.auto.folds import Fold
from sgai.models.auto.matrix import Matrix, without_far_values
from sgai.readouts.design import Dense, Design, Sparse


class AllColumns(Basis):
    """Its units are the standardised columns themselves, and then the constant."""

    def __init__(self, fold: Fold, matrix: Matrix) -> None:
        self.fold, ones = fold, np.ones((len(fold.order), 1), np.float32)
        if sparse.issparse(matrix):
            self.matrix = sparse.hstack([matrix[fold.order.numpy()], ones], format="csr")
            self.means = torch.from_numpy(self.matrix.mean(0)).float()
            squares = torch.from_numpy(self.matrix.power(2).mean(0)).float()
            variances = (squares - self.means.square()).clamp_min(0)
            self.means[-1] = 0
        else:
            self.matrix = torch.from_numpy(np.hstack([matrix[fold.order.numpy()], ones]))
            variances, self.means = torch.var_mean(self.matrix, 0, correction=0)
            self.means[-1] = 0
            self.matrix -= self.means
        labels = fold.labels[fold.fitted]
        members = torch.zeros(fold.n_classes, len(labels)).scatter_(0, labels[None], 1)
        sizes = members.sum(1)
        sums = self.design(slice(None), fold.fitted).sums(members - members.mean(1, keepdim=True))
        self.statistics = chi_squares_from(sums.T, variances, sizes)[:-1]
        columns = torch.arange(len(self.statistics))
        self.relevance = relevance(self.statistics, columns, fold.n_classes)

    def best_columns(self, count: int) -> Tensor:
        """Those that best separate the fitted rows' classes, each by itself."""
        return self.statistics.topk(count).indices.sort().values

    def design(self, units: slice, rows: slice) -> Design:
        part = self.matrix[rows]
        return Dense(part.T) if isinstance(part, Tensor) else Sparse(part, self.means)

    def activations(self, units: slice, rows: Tensor) -> Tensor:
        return pad(rows.clamp(-FAR, FAR), (0, 1), value=1).sub_(self.means)

    def plan(self, kind: Kind, start: Candidate | None) -> Candidate:
        scales = (
            torch.ones_like(self.relevance)
            if kind is Kind.LINEAR_EQUAL
            else self.relevance + MIN_RELEVANCE
        )
        scales = pad(scales, (0, 1), value=CONSTANT_SCALE)
        return unfitted(slice(0, len(scales)), scales, self.fold.n_classes, start)


def all_columns(folds: Sequence[Fold], matrix: Matrix) -> list[AllColumns]:
    clipped = without_far_values(matrix)
    return [AllColumns(fold, clipped) for fold in folds]
