"""`solver=covariance`: eigenvectors of XᵀX, or of XXᵀ where rows are fewer than features."""

import torch
from torch import Tensor

from sgai._utils.memory import require
from sgai.geometry.products import add_lower_gram, float64_device
from sgai.geometry.source import RowSource
from sgai.geometry.spectrum import Spectrum, centre, count_leading, from_eigenpairs

# Where values repeat, a float32 sum's rounding errors add up, to this many times eps.
SUM_ROUNDING = 160
MAX_ERROR = 2e-4  # of an eigenvalue, and so half of it for a scale


def covariance_spectrum(source: RowSource, members: Tensor, double: bool = False) -> Spectrum:
    """The leading directions, as far as they are accurate. `double` computes in float64."""
    size = min(len(members), source.n_features)
    work = f"decomposing {len(members):,} rows of {source.n_features:,} features"
    require(32 * size**2, source.device, work, "lower tau, or use fewer features")
    given = source.features.dtype
    if double:
        source = source.through(Tensor.double)
    if len(members) < source.n_features:
        return from_row_products(source.take(members)).to(given)
    return from_feature_products(source, members).to(given)


def accurate_eigenpairs(products: Tensor) -> tuple[Tensor, Tensor]:
    """Descending eigenvalues, and vectors as rows, up to the first with too large an error."""
    energies, vectors = torch.linalg.eigh(products)
    energies, vectors = energies.flip(0), vectors.T.flip(0)
    # Entry (i, j) errs in proportion to √(CᵢᵢCⱼⱼ), so this is about the error in vᵀCv.
    errors = SUM_ROUNDING * torch.finfo(products.dtype).eps * vectors.square() @ products.diagonal()
    count = count_leading(errors <= MAX_ERROR * energies)
    return energies[:count], vectors[:count]


def from_row_products(rows: Tensor) -> Spectrum:
    rows, mean = centre(rows)
    products = rows @ rows.T
    energies, left = accurate_eigenpairs(products.to(float64_device(rows.device)))
    directions = torch.nn.functional.normalize(left.to(rows) @ rows, eps=0)
    total = products.diagonal().cpu().double().sum()
    return from_eigenpairs(mean, energies, directions, float(total), len(rows))


def from_feature_products(source: RowSource, members: Tensor) -> Spectrum:
    """Streams the rows twice, and so needs memory for one d×d matrix only."""
    n_rows, first = len(members), source.take(members[:1])[0]
    offset, spread = torch.zeros_like(first), torch.zeros_like(first)
    for chunk in source.chunks(members):
        offset += chunk.sub_(first).sum(0)
        spread += chunk.abs_().sum(0)
    mean = first + offset / n_rows
    # A class leaves a third of MNIST's pixels blank, and the cost is cubic in the rest.
    varying = spread.nonzero().squeeze(1)

    device = float64_device(source.device)
    products = torch.zeros(len(varying), len(varying), dtype=torch.float64, device=device)
    remainder = products.new_zeros(len(varying))
    for chunk in source.chunks(members):
        chunk.sub_(mean)
        if len(varying) < source.n_features:
            chunk = chunk.gather(1, varying.expand(len(chunk), -1))
        add_lower_gram(products, chunk)
        remainder += chunk.sum(0).to(device)
    # Far from the origin the mean is rounded, and its error would look like a direction.
    products.addr_(remainder, remainder, alpha=-1 / n_rows)

    energies, vectors = accurate_eigenpairs(products.to(mean.dtype))
    directions = mean.new_zeros(len(vectors), source.n_features)
    directions[:, varying] = vectors.to(mean)
    return from_eigenpairs(mean, energies, directions, float(products.trace()), n_rows)
