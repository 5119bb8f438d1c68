"""The spectrum of a sparse class that is too large to make dense. It works on the CPU.

Centring would fill in the zeros, so the mean is subtracted inside each product.
"""

import numpy as np
import torch
from scipy.sparse import diags_array
from scipy.sparse.linalg import aslinearoperator, svds
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.memory import require
from sgai.core.source import RowSource, SparseSource
from sgai.geometry.spectrum import Cut, Spectrum, from_eigenpairs

# ARPACK is the faster way while the rank is below this share of the matrix's shorter side.
MAX_ARPACK_SHARE = 0.1


def stays_sparse(source: RowSource, n_rows: int, cut: Cut) -> bool:
    """A tall class that keeps many directions is better summed into XᵀX, a chunk at a time."""
    if not isinstance(source, SparseSource) or n_rows <= source.chunk_rows:
        return False
    return n_rows < source.n_features or needs_few(cut, source.n_features)


def needs_few(cut: Cut, side: int) -> bool:
    return cut.rank is not None and cut.rank < MAX_ARPACK_SHARE * side


def sparse_spectrum(source: RowSource, members: Tensor, cut: Cut) -> Spectrum:
    """It holds only the directions that `cut` wants, as each takes as much room as a dense row."""
    assert isinstance(source, SparseSource)
    rows, origin = source.take_sparse(members)
    n_rows, given = len(members), source.weights_of(members)
    weights = np.ones(n_rows) if given is None else given.numpy()
    mean, roots = weights @ rows / n_rows, np.sqrt(weights)
    rows = diags_array(roots) @ rows
    means = aslinearoperator(roots[:, None]) @ aslinearoperator(mean[None])
    centred = aslinearoperator(rows) - means
    total = float(rows.power(2).sum() - n_rows * mean @ mean)

    def spectrum(energies: np.ndarray, directions: np.ndarray) -> Spectrum:
        pairs = torch.from_numpy(energies), torch.from_numpy(directions)
        return from_eigenpairs(origin + torch.from_numpy(mean), *pairs, total, n_rows)

    if needs_few(cut, min(rows.shape)):
        start = np.random.default_rng(0).normal(size=min(rows.shape))
        _, values, directions = svds(centred, cut.rank, v0=start)
        order = np.argsort(-values)
        return spectrum(values[order] ** 2, directions[order]).to(source.dtype)

    require(40 * n_rows**2, CPU, f"decomposing {n_rows:,} sparse rows", "set a low rank")
    products = (rows @ rows.T).toarray()  # XXᵀ, which the next two lines centre
    cross = rows @ mean - roots * (mean @ mean) / 2
    products -= np.outer(cross, roots) + np.outer(roots, cross)
    energies, left = np.linalg.eigh(products)
    energies, left = energies[::-1].copy(), left[:, ::-1]
    scales_only = spectrum(energies, np.empty((0, len(mean))))
    rank = min(cut.wanted(scales_only), len(scales_only.known_scales))
    work = f"keeping {rank:,} directions of {len(mean):,} features"
    require(32 * rank * len(mean), CPU, work, "lower tau, or set a low rank")
    directions = centred.T @ (left[:, :rank] / np.sqrt(energies[:rank]))
    return spectrum(energies, directions.T).to(source.dtype)
