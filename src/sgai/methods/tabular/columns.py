"""How likely each column is to bear on the class, and a linear model on all columns."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import one_hot, pad

from sgai.core.scaling import Matrix
from sgai.linear.descent import Dense, Design, Sparse
from sgai.methods.tabular.basis import (
    CONSTANT_SCALE,
    MIN_RELEVANCE,
    Basis,
    Candidate,
    Fold,
    Kind,
    unfitted,
)

FAR = 30  # a standardised value beyond this is an outlier
EFFECT_SIZES = (2.0, 8.0, 32.0, 128.0)  # a real effect's prior variance, over that of chance
MAX_LOG_BAYES_FACTOR = 50


def chi_squares(activations: Tensor, labels: Tensor) -> Tensor:
    """For each of the centred (H, n) units: the variance between classes, over that of chance."""
    sums = torch.zeros(len(activations), int(labels.max()) + 1).index_add_(1, labels, activations)
    return chi_squares_from(sums, activations.square().mean(1), labels.bincount())


def chi_squares_from(class_sums: Tensor, variances: Tensor, class_sizes: Tensor) -> Tensor:
    return (class_sums.square() / class_sizes.clamp_min(1)).sum(1) / (variances + 1e-12)


def relevance(statistics: Tensor, columns: Tensor, n_classes: int) -> Tensor:
    """(d,) each column's posterior probability of bearing on the class, over the greatest.

    `statistics` are the (H,) χ² of units that each read one of the `columns`. A column's Bayes
    factor is the mean over its units, and the prior share of relevant columns is estimated by EM.
    """
    sizes = torch.tensor(EFFECT_SIZES, dtype=torch.float64)[:, None]
    log_factors = (statistics * sizes / (1 + sizes) - (n_classes - 1) * sizes.log1p()) / 2
    log_factors = log_factors.logsumexp(0) - math.log(len(sizes))
    factors = log_factors.clamp(-MAX_LOG_BAYES_FACTOR, MAX_LOG_BAYES_FACTOR).exp()
    evidence = (columns.bincount(factors) / columns.bincount()).log()
    share = torch.tensor(0.5, dtype=torch.float64)
    for _ in range(20):
        posteriors = (evidence + share.logit()).sigmoid()
        share = (posteriors.sum() + 1) / (len(posteriors) + 2)
    return (posteriors / posteriors.max()).float()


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
        members = one_hot(fold.target.strata[fold.fitted]).T.float()
        sizes = members.sum(1)
        sums = self.design(slice(None), fold.fitted).sums(members - members.mean(1, keepdim=True))
        self.statistics = chi_squares_from(sums.T, variances, sizes)[:-1]
        columns = torch.arange(len(self.statistics))
        self.relevance = relevance(self.statistics, columns, len(members))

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
        return unfitted(slice(0, len(scales)), scales, self.fold.target.n_outputs, start)


def all_columns(folds: Sequence[Fold], matrices: Sequence[Matrix]) -> list[AllColumns]:
    pairs = zip(folds, matrices, strict=True)
    return [AllColumns(fold, without_far_values(matrix)) for fold, matrix in pairs]


def without_far_values(matrix: Matrix) -> Matrix:
    """A clipped copy, for a linear model: unlike a sigmoid, it has no bound of its own."""
    matrix = matrix.copy()
    values = matrix.data if sparse.issparse(matrix) else matrix
    np.clip(values, -FAR, FAR, out=values)
    return matrix


def dense_part(matrix: Matrix, rows: Tensor, columns: Tensor) -> Tensor:
    part = matrix[:, columns.numpy()][rows.numpy()]
    return torch.from_numpy(part.toarray() if sparse.issparse(part) else part).contiguous()
