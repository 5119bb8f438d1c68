"""A linear model on every column, for data too wide to give each column units of its own."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from sgai.geometry.columns import chi_squares_from, relevance
from sgai.geometry.source import RowSource
from sgai.models.auto.basis import CONSTANT_SCALE, MIN_RELEVANCE, Basis, Candidate, Kind, planned
from sgai.models.auto.folds import Fold
from sgai.readouts.design import Dense, Design, Sparse

MAX_SPARSE_DENSITY, DENSITY_ROWS = 0.1, 25


def is_sparse(source: RowSource) -> bool:
    """By its values, so that a sparse matrix gives the same network as its dense twin."""
    rows = source.take(torch.linspace(0, len(source) - 1, DENSITY_ROWS).long())
    return int(rows.count_nonzero()) < MAX_SPARSE_DENSITY * rows.numel()


class AllColumns(Basis):
    """Its units are the standardised columns themselves, and then the constant."""

    def __init__(self, fold: Fold, source: RowSource) -> None:
        self.fold = fold
        chunks = (pad(chunk, (0, 1), value=1) for chunk in source.chunks(fold.order))
        self.matrix: Any
        if is_sparse(source):
            self.matrix = sparse.vstack([sparse.csr_array(c.numpy()) for c in chunks], format="csr")
            self.means = torch.from_numpy(self.matrix.mean(0)).float()
            self.means[-1] = 0
            squares = torch.from_numpy(self.matrix.power(2).mean(0)).float()
            variances = (squares - self.means.square()).clamp_min(0)
        else:
            self.matrix = torch.cat(list(chunks))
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
        return pad(rows, (0, 1), value=1).sub_(self.means)

    def plan(self, kind: Kind, start: Candidate | None) -> Candidate:
        scales = (
            torch.ones_like(self.relevance)
            if kind is Kind.PLAIN
            else self.relevance + MIN_RELEVANCE
        )
        scales = pad(scales, (0, 1), value=CONSTANT_SCALE)
        return planned(slice(0, len(scales)), scales, self.fold.n_classes, start)
