"""A design matrix of H units by n rows, reduced to the products that a readout's solver needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from sgai.geometry.source import RowSource

BLOCK_ROWS = 256  # few enough that their activations stay in a CPU's cache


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

    source: RowSource
    activations: Callable[[Tensor], Tensor]  # (rows, d) to (rows, H)

    def scores(self, weights: Tensor) -> Tensor:
        result = weights.new_empty(len(weights), len(self.source))
        for rows, values in self.blocks():
            result[:, rows] = weights @ values.T
        return result

    def sums(self, residuals: Tensor) -> Tensor:
        return sum((residuals[:, rows] @ values for rows, values in self.blocks()), torch.zeros(()))

    def at(self, rows: Tensor) -> Tensor:
        return torch.cat([self.activations(chunk) for chunk in self.source.chunks(rows)]).T

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        end = 0
        for chunk in self.source.chunks(torch.arange(len(self.source))):
            for block in chunk.split(BLOCK_ROWS):
                start, end = end, end + len(block)
                yield slice(start, end), self.activations(block)
