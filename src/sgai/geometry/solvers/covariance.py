"""`solver=covariance`: eigenvectors of XᵀX, or of XXᵀ where rows are fewer than features."""

import torch
from torch import Tensor

from sgai._utils.memory import require
from sgai.geometry.scatter import Scatter, class_scatters
from sgai.geometry.source import RowSource
from sgai.geometry.spectrum import Spectrum, centre, count_leading, from_eigenpairs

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
