"""Each class's mean and directions, in coordinates where the pooled covariance is about white."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sgai._utils.memory import rows_per_chunk
from sgai.core.networks import Layer
from sgai.core.source import RowSource
from sgai.geometry.moments import Moments, leading_factors
from sgai.geometry.whitening import Whitener
from sgai.methods.embedding.layers import BLOCK, class_distances
from sgai.methods.embedding.statistics import without_directions

FLOOR = 1e-4  # of the mean total variance, for features that are constant in every class
MIN_WHITENED_VARIANCE = 1e-3


class Settings(NamedTuple):
    shrinkage: float  # α: of the pooled covariance, towards its mean eigenvalue
    gamma: float  # how much of a class's own variance counts. 0 is linear discriminant analysis
    rank: int
    column_weight: float = 1.0  # of the other columns beside an embedding


class Subspaces(NamedTuple):
    """In whitened coordinates, where δ is 1."""

    whitening: Layer  # from prepared rows
    means: Tensor  # (K, d)
    axes: Tensor  # (K, R, d) σ_ki v_ki, the longest first
    counts: Tensor  # (K,)
    variances: Tensor  # (K, R) σ_ki²

    @property
    def discounts(self) -> Tensor:
        """A new row varies about the mean of n rows by (n + 1) / n times the class's variance."""
        return self.counts / (self.counts + 1)

    def shares(self, settings: Settings) -> Tensor:
        """(K, R) e / (e + 1) for e = γ σ², over the σ² that `axes` bring. 0 beyond the rank."""
        shares = settings.gamma / (settings.gamma * self.variances + 1)
        return shares * (torch.arange(self.axes.shape[1]) < settings.rank)

    def directions(self, settings: Settings) -> Tensor:
        kept = slice(None), slice(settings.rank)
        return self.axes[kept] * self.shares(settings)[kept].sqrt()[..., None]

    def distances(self, rows: Tensor, settings: Settings) -> Tensor:
        """(n, K) d_k, for whitened rows."""
        parts = self.means, self.directions(settings), self.discounts
        return torch.cat([class_distances(chunk, *parts) for chunk in rows.split(BLOCK)])


class PooledWhitener:
    """Gives the subspaces for any settings, from one eigendecomposition.

    The embedding and the other columns are whitened apart, as their scales have nothing in common.
    """

    def __init__(self, moments: Moments, n_embedded: int, is_small: Tensor | None = None) -> None:
        """The classes that the (K,) `is_small` marks get no directions."""
        self.given, self.n_embedded, self.is_small = moments, n_embedded, is_small
        self.moments = moments if is_small is None else without_directions(moments, is_small)
        self.centre = moments.means.mean(0)

    def with_rows(self, source: RowSource, labels: Tensor) -> "PooledWhitener":
        return PooledWhitener(self.given.with_rows(source, labels), self.n_embedded, self.is_small)

    @cached_property
    def blocks(self) -> list[Whitener]:
        """For each block of the pooled within-class covariance."""
        counts, means, _, scatter, _ = self.moments
        pooled = scatter / max(int(counts.sum()) - len(counts), 1)
        totals = pooled.diagonal() + (means - self.centre).square().mean(0)
        blocks = []
        for part in slice(self.n_embedded), slice(self.n_embedded, None):
            if len(totals[part]):
                variances, directions = Whitener.of(pooled[part, part])
                floor = FLOOR * float(totals[part].mean()) + 1e-12
                blocks.append(Whitener(variances + floor, directions.float()))
        return blocks

    def subspaces(self, settings: Settings) -> Subspaces:
        matrices, alpha = [], settings.shrinkage
        for block, weight in zip(self.blocks, (1, settings.column_weight), strict=False):
            floor = alpha / (1 - alpha) * block.variances.mean()
            whitened = (block.variances / (block.variances + floor)).mean()
            delta = float(whitened.clamp_min(MIN_WHITENED_VARIANCE * (1 - alpha)))
            matrices.append(block.directions.T @ block.axes(floor) * (weight / delta**0.5))  # ZCA
        matrix = torch.block_diag(*matrices)  # symmetric
        counts, means, factors, *_ = self.moments
        rank = max(self.moments.rank, 1)
        axes = factors.new_empty(len(counts), rank, len(matrix))
        for part in torch.arange(len(counts)).split(rows_per_chunk(axes.shape[1:], 2**20)):
            axes[part] = leading_factors(factors[part, :rank] @ matrix, rank)
        axes /= (counts - 1).clamp_min(1).sqrt()[:, None, None]  # equation 7
        whitening = Layer(matrix, -(self.centre @ matrix.double()).float())
        means = (means - self.centre).float() @ matrix
        return Subspaces(whitening, means, axes, counts, axes.norm(dim=2).square())
