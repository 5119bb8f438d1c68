"""`solver=covariance`: eigenvectors of XᵀX, or of XXᵀ where rows are fewer than features.

Each class's mean and XᵀX are sums, so ranks can share the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sgai._utils.memory import require
from sgai.core.products import add_lower_gram, row_products, row_sum, scale_by_roots
from sgai.core.ranks import Ranks
from sgai.core.source import RowSource
from sgai.geometry.solvers.lanczos import leading_eigenpairs
from sgai.geometry.spectrum import Spectrum, centre, count_leading, from_eigenpairs

ORIGIN_ROWS = 128
# Where values repeat, a float32 sum's rounding errors add up, to this many times eps.
SUM_ROUNDING = 160
MAX_ERROR = 2e-4  # of an eigenvalue, and so half of it for a scale


class Scatter(NamedTuple):
    mean: Tensor  # (d,)
    varying: Tensor  # (v,) the features that are not constant in the class
    products: Tensor  # (v, v) float64: XᵀX, for the centred rows
    squares: Tensor  # (v,) its diagonal as it was summed, which sets the rounding errors
    n_rows: int


class Sums:
    """Of one class's rows, about an origin near their mean.

    A class leaves a quarter of MNIST's pixels blank. So the features are kept in the order in which
    they were first seen to vary, and the others cost nothing.
    """

    def __init__(self, some_rows: Tensor) -> None:
        first, d = some_rows[0], some_rows.shape[1]
        self.origin = first + (some_rows - first).mean(0)  # exact for a constant feature
        self.varying = torch.arange(0, device=first.device)
        self.is_constant = torch.ones_like(first, dtype=torch.bool)
        self.total = first.new_zeros(d, dtype=torch.float64)
        self.products = self.total.new_zeros(d, d)  # in the order of `varying`

    def add(self, rows: Tensor, weights: Tensor | None) -> None:
        """It changes the rows."""
        rows.sub_(self.origin)
        self.total += row_sum(rows, weights)
        self.include((rows.amin(0) != 0) | (rows.amax(0) != 0))
        rows, size = rows.T[self.varying].T, len(self.varying)
        add_lower_gram(self.products[:size, :size], scale_by_roots(rows, weights))

    def include(self, varies: Tensor) -> None:
        self.varying = torch.cat([self.varying, (varies & self.is_constant).nonzero()[:, 0]])
        self.is_constant &= ~varies

    def scatter(self, n_rows: int, ranks: Ranks) -> Scatter:
        """Summed over the ranks, each of which has an order of its own."""
        counts = (~self.is_constant).long()
        ranks.reduce(counts)
        self.include(counts > 0)
        lower = self.products[: len(self.varying), : len(self.varying)].tril()
        varying, products = self.varying, lower + lower.tril(-1).T
        if ranks.size > 1:
            varying, order = varying.sort()
            products = products[order][:, order].contiguous()
        ranks.reduce(products, self.total)
        squares, total = products.diagonal().clone(), self.total[varying]
        products.addr_(total, total, alpha=-1 / n_rows)
        mean = (self.origin + self.total / n_rows).to(self.origin)
        return Scatter(mean, varying, products, squares, n_rows)


def class_scatters(source: RowSource, groups: Sequence[Tensor]) -> list[Scatter]:
    """One pass over the rows, for all groups at once. Each group's weights have mean 1."""
    samples = (members[:: len(members) // ORIGIN_ROWS + 1] for members in groups)
    sums = [Sums(source.take_together(some)) for some in samples]
    for k, indices in source.sweep(groups):
        sums[k].add(source.take(indices), source.weights_of(indices))
    return [sums.pop(0).scatter(len(members), source.ranks) for members in groups]


def covariance_spectrum(source: RowSource, members: Tensor, double: bool = False) -> Spectrum:
    """The leading directions, as far as they are accurate. `double` computes in float64."""
    require_memory(source, len(members))
    rows = source.through(Tensor.double) if double else source
    if len(members) < source.n_features:
        return from_row_products(rows.take(members), source.weights_of(members)).to(source.dtype)
    return from_scatter(class_scatters(rows, [members])[0]).to(source.dtype)


def require_memory(source: RowSource, n_rows: int) -> None:
    size = min(n_rows, source.n_features)
    work = f"decomposing {n_rows:,} rows of {source.n_features:,} features"
    require(32 * size**2, source.device, work, "lower tau, or use fewer features")


def all_eigenpairs(products: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Descending eigenvalues, and vectors as rows."""
    # In float32, OpenBLAS's eigh adds an error of its own: 0.1% in a scale of Fashion-MNIST.
    energies, vectors = (part.to(dtype) for part in torch.linalg.eigh(products.double()))
    return energies.flip(0), vectors.T.flip(0)


def accurate(energies: Tensor, vectors: Tensor, squares: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs up to the first that the rounding of the products may have spoilt."""
    # Entry (i, j) errs in proportion to √(CᵢᵢCⱼⱼ), so this is about the error in vᵀCv.
    errors = SUM_ROUNDING * torch.finfo(vectors.dtype).eps * vectors.square() @ squares.to(vectors)
    count = count_leading(errors <= MAX_ERROR * energies)
    return energies[:count], vectors[:count]


def from_row_products(rows: Tensor, weights: Tensor | None) -> Spectrum:
    rows, mean = centre(rows, weights)
    products = rows @ rows.T
    energies, left = accurate(*all_eigenpairs(products, rows.dtype), products.diagonal())
    directions = torch.nn.functional.normalize(left @ rows, eps=0)
    total = products.diagonal().double().sum()
    return from_eigenpairs(mean, energies, directions, float(total), len(rows))


def from_scatter(scatter: Scatter, basis_size: int | None = None) -> Spectrum:
    """With a `basis_size`, Lanczos finds only the leading pairs."""
    mean, varying, products, squares, n_rows = scatter
    if basis_size and 3 * basis_size <= 2 * len(varying):
        matrix = products.to(mean)
        pairs = leading_eigenpairs(lambda block: row_products(block, matrix), matrix, basis_size)
    else:
        pairs = all_eigenpairs(products, mean.dtype)
    energies, vectors = accurate(*pairs, squares)
    directions = mean.new_zeros(len(vectors), len(mean))
    directions[:, varying] = vectors
    return from_eigenpairs(mean, energies, directions, float(products.trace()), n_rows)
