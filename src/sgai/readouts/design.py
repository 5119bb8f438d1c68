"""A design matrix of H units by n rows, reduced to the products that a readout's solver needs."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from sgai.geometry.source import RowSource


class Design(Protocol):
    def scores(self, weights: Tensor) -> Tensor:
        """(m, H) weights to (m, n)."""

    def sums(self, residuals: Tensor) -> Tensor:
        """(m, n) residuals to (m, H)."""

    def at(self, rows: Tensor) -> Tensor:
        """(H, len(rows)) activations."""


@dataclass(frozen=True)
class Dense:
    values: Tensor  # (H, n)

    def scores(self, weights: Tensor) -> Tensor:
        return weights @ self.values

    def sums(self, residuals: Tensor) -> Tensor:
        return residuals @ self.values.T

    def at(self, rows: Tensor) -> Tensor:
        return self.values[:, rows]


@dataclass(frozen=True)
class Sparse:
    """`matrix` less its `means`, which are taken off in each product so that it stays sparse."""

    matrix: Any  # (n, H) in SciPy's CSR format
    means: Tensor  # (H,)

    def scores(self, weights: Tensor) -> Tensor:
        products = torch.from_numpy(self.matrix @ weights.T.numpy())
        return (products - weights @ self.means).T.contiguous()

    def sums(self, residuals: Tensor) -> Tensor:
        products = torch.from_numpy(self.matrix.T @ residuals.T.numpy())
        return products.T - residuals.sum(1, keepdim=True) * self.means

    def at(self, rows: Tensor) -> Tensor:
        return (torch.from_numpy(self.matrix[rows.numpy()].toarray()) - self.means).T


@dataclass(frozen=True)
class Streamed:
    """Computed again for each product, a chunk of rows at a time."""

    source: RowSource  # it gives (rows, H) activations

    def scores(self, weights: Tensor) -> Tensor:
        result = weights.new_empty(len(weights), len(self.source))
        for rows in self.source.own_chunks():
            result[:, rows] = weights @ self.at(rows)
        return result

    def sums(self, residuals: Tensor) -> Tensor:
        parts = (residuals[:, rows] @ self.at(rows).T for rows in self.source.own_chunks())
        return sum(parts, torch.zeros(()))

    def at(self, rows: Tensor) -> Tensor:
        return self.source.take(rows).T
