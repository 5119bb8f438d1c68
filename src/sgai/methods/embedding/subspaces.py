"""Each class's mean and directions, in coordinates where the pooled covariance is about white."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sgai._utils.memory import rows_per_chunk
from sgai.core.networks import Layer
from sgai.core.products import row_products
from sgai.core.source import RowSource
from sgai.geometry.moments import Moments, leading_factors
from sgai.geometry.whitening import Whitener
from sgai.methods.embedding.layers import BLOCK, SpanWhitening, class_distances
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

    whiten: Callable[[Tensor], Tensor]  # from prepared rows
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


class Block(NamedTuple):
    """A covariance, of which the `whitener` may have only some directions."""

    whitener: Whitener
    rest: float  # the variance in all the others

    def gains(self, shrinkage: float, weight: float) -> tuple[Tensor, Tensor]:
        """The (k,) factors that whiten the directions, and the rest's factor for each feature."""
        count, width = self.whitener.directions.shape
        variances = pad(self.whitener.variances, (0, width - count), value=self.rest)
        floor = shrinkage / (1 - shrinkage) * variances.mean()
        whitened = (variances / (variances + floor)).mean()
        factor = weight / whitened.clamp_min(MIN_WHITENED_VARIANCE * (1 - shrinkage)).sqrt()
        own, rest = (factor / (v + floor).sqrt() for v in (variances[:count], self.rest))
        return own.float(), rest.float().repeat(width)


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
    def blocks(self) -> list[Block]:
        """Of the pooled within-class covariance."""
        moments, blocks = self.moments, []
        n_free = max(int(moments.counts.sum()) - len(moments.counts), 1)
        between = (moments.means - self.centre).square().mean(0)
        for part in slice(self.n_embedded), slice(self.n_embedded, None):
            if width := len(between[part]):
                values, directions = moments.eigenpairs(part)
                mean = float(values.sum() / width + moments.floor) / n_free
                rest = float(moments.floor) / n_free + FLOOR * (mean + float(between[part].mean()))
                whitener = Whitener(values / n_free + rest + 1e-12, directions.float())
                blocks.append(Block(whitener, rest + 1e-12))
        return blocks

    @cached_property
    def directions(self) -> Tensor:
        own = [block.whitener.directions for block in self.blocks]
        return (torch.block_diag(*own) if len(own) > 1 else own[0]).contiguous()

    def gains(self, settings: Settings) -> tuple[Tensor, Tensor]:
        """`Block.gains` for all blocks. With a root, a direction's is on top of the rest's."""
        pairs = zip(self.blocks, (1, settings.column_weight), strict=False)
        gains, rests = zip(*(block.gains(settings.shrinkage, w) for block, w in pairs), strict=True)
        within = (
            own - rest[0] * self.moments.has_root for own, rest in zip(gains, rests, strict=True)
        )
        return torch.cat([*within]), torch.cat(rests)

    def layer(self, settings: Settings) -> nn.Module:
        """The symmetric whitening (ZCA), which depends on no choice of eigenvectors."""
        (gains, rest), directions, centre = self.gains(settings), self.directions, self.centre
        if self.moments.has_root:
            bias = centre * rest + (directions.double() @ centre * gains) @ directions.double()
            return SpanWhitening(directions, gains, rest, -bias.float())
        matrix = directions.T @ (directions * gains[:, None])
        return Layer(matrix, -(matrix.double() @ centre).float()).to_linear()

    def subspaces(self, settings: Settings, as_layer: bool = False) -> Subspaces:
        """In the coordinates that `layer` gives, or else in any that differ by a rotation."""
        (gains, rest), has_root = self.gains(settings), self.moments.has_root
        back = self.directions.T.contiguous() if has_root or as_layer else None

        def whitened(vectors: Tensor) -> Tensor:
            rows = row_products(vectors, self.directions).mul_(gains)
            rows = rows if back is None else row_products(rows, back)
            return rows.addcmul_(vectors, rest) if has_root else rows

        def whiten(rows: Tensor) -> Tensor:
            return whitened((rows - self.centre).float())

        counts, means, factors, *_ = self.moments
        rank = max(self.moments.rank, 1)
        axes = factors.new_empty(len(counts), rank, means.shape[1])
        for part in torch.arange(len(counts)).split(rows_per_chunk(axes.shape[1:], 2**21)):
            own = whitened(factors[part, :rank].flatten(0, 1))
            axes[part] = leading_factors(own.unflatten(0, (-1, rank)), rank)
        axes /= (counts - 1).clamp_min(1).sqrt()[:, None, None]  # equation 7
        return Subspaces(whiten, whiten(means), axes, counts, axes.norm(dim=2).square())
