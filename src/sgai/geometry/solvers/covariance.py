"""`solver=covariance`: eigenvectors of XᵀX, or of XXᵀ where rows are fewer than features.

Each class's mean and XᵀX are sums, so ranks can share the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sgai._utils.memory import require
from sgai.core.products import add_lower_gram, row_sum, scale_by_roots
from sgai.core.source import RowSource
from sgai.geometry.spectrum import Spectrum, centre, count_leading, from_eigenpairs


class Scatter(NamedTuple):
    mean: Tensor  # (d,)
    varying: Tensor  # (v,) the features that are not constant in the class
    products: Tensor  # (v, v) float64: the lower triangle of XᵀX, for the centred rows
    n_rows: int


def class_scatters(source: RowSource, groups: Sequence[Tensor]) -> list[Scatter]:
    """Two passes over the rows, for all groups at once. Each group's weights have mean 1."""
    # Sums of differences from one row are exactly 0 for a constant feature.
    firsts = source.take_together(torch.stack([members[0] for members in groups]))
    offsets, spreads = torch.zeros_like(firsts), torch.zeros_like(firsts)
    for k, indices in source.sweep(groups):
        chunk = source.take(indices).sub_(firsts[k])
        offsets[k] += row_sum(chunk, source.weights_of(indices))
        spreads[k] += chunk.abs_().sum(0)
    source.ranks.reduce(offsets, spreads)

    scatters = []
    for first, offset, spread, members in zip(firsts, offsets, spreads, groups, strict=True):
        # A class leaves a third of MNIST's pixels blank, and the cost is cubic in the rest.
        varying = spread.nonzero().squeeze(1)
        products = first.new_zeros(len(varying), len(varying), dtype=torch.float64)
        scatters.append(Scatter(first + offset / len(members), varying, products, len(members)))
    remainders = [scatter.products.new_zeros(len(scatter.varying)) for scatter in scatters]
    for k, indices in source.sweep(groups):
        mean, varying, products, _ = scatters[k]
        chunk, weights = source.take(indices).sub_(mean), source.weights_of(indices)
        if len(varying) < len(mean):
            chunk = chunk.gather(1, varying.expand(len(chunk), -1))
        remainders[k] += row_sum(chunk, weights)
        add_lower_gram(products, scale_by_roots(chunk, weights))
    for scatter, remainder in zip(scatters, remainders, strict=True):
        source.ranks.reduce(scatter.products, remainder)
        # Far from the origin the mean is rounded, and its error would look like a direction.
        scatter.products.addr_(remainder, remainder, alpha=-1 / scatter.n_rows)
    return scatters


# Where values repeat, a float32 sum's rounding errors add up, to this many times eps.
SUM_ROUNDING = 160
MAX_ERROR = 2e-4  # of an eigenvalue, and so half of it for a scale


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


def accurate_eigenpairs(products: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Descending eigenvalues, and vectors as rows, up to the first with too large an error.

    `dtype` is that of the rows, whose rounding the products carry.
    """
    # In float32, OpenBLAS's eigh adds an error of its own: 0.1% in a scale of Fashion-MNIST.
    energies, vectors = (part.to(dtype) for part in torch.linalg.eigh(products.double()))
    energies, vectors = energies.flip(0), vectors.T.flip(0)
    # Entry (i, j) errs in proportion to √(CᵢᵢCⱼⱼ), so this is about the error in vᵀCv.
    errors = (
        SUM_ROUNDING * torch.finfo(dtype).eps * vectors.square() @ products.diagonal().to(dtype)
    )
    count = count_leading(errors <= MAX_ERROR * energies)
    return energies[:count], vectors[:count]


def from_row_products(rows: Tensor, weights: Tensor | None) -> Spectrum:
    rows, mean = centre(rows, weights)
    products = rows @ rows.T
    energies, left = accurate_eigenpairs(products, rows.dtype)
    directions = torch.nn.functional.normalize(left @ rows, eps=0)
    total = products.diagonal().double().sum()
    return from_eigenpairs(mean, energies, directions, float(total), len(rows))


def from_scatter(scatter: Scatter) -> Spectrum:
    mean, varying, products, n_rows = scatter
    energies, vectors = accurate_eigenpairs(products, mean.dtype)
    directions = mean.new_zeros(len(vectors), len(mean))
    directions[:, varying] = vectors
    return from_eigenpairs(mean, energies, directions, float(products.trace()), n_rows)
