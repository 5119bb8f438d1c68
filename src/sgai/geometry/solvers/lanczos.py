"""`solver=lanczos`: only the leading eigenpairs of XᵀX, which is never formed."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from sgai.core.products import row_products
from sgai.core.source import RowSource
from sgai.geometry.spectrum import Spectrum, centre, count_leading, from_eigenpairs

Product = Callable[[Tensor], Tensor]

STEPS = 16
MAX_SINGLE_SIZE = 256
# An eigenvalue lies within its residual of a true one, so its root is within half of this.
MAX_RESIDUAL = 2e-4


def lanczos_bytes(source: RowSource, members: Tensor, size: int) -> int:
    return (2 * len(members) + 5 * size) * source.row_bytes


def lanczos_spectrum(source: RowSource, members: Tensor, size: int) -> Spectrum:
    """The pairs that converge in a basis of `size` vectors: commonly a third of them."""
    rows, mean = centre(source.take(members), source.weights_of(members))
    pairs = leading_eigenpairs(lambda block: row_products(rows, block).T @ rows, rows, size)
    total = float(torch.linalg.vector_norm(rows, dim=1).cpu().double().square().sum())
    return from_eigenpairs(mean, *pairs, total, len(rows))


def leading_eigenpairs(times: Product, rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """C's descending eigenvalues, and vectors as rows. `times` multiplies by C; `rows` span it."""
    block = size // STEPS
    basis, images = krylov_basis(times, rows, block)

    # The residuals judge the result, so a small basis does without the slower float64.
    projected = row_products(basis, images).to(
        rows.dtype if size <= MAX_SINGLE_SIZE else torch.float64
    )
    energies, coefficients = torch.linalg.eigh((projected + projected.T) / 2)
    energies, coefficients = energies.flip(0).to(rows), coefficients.T.flip(0).to(rows)
    a_block_later = pad(energies[block - 1 :], (0, block - 1))
    if 3 * size <= 2 * min(rows.shape):  # of a partial basis, the later half never converges
        energies, coefficients = energies[: size // 2], coefficients[: size // 2]
    directions = coefficients @ basis
    residuals = (coefficients @ images - energies[:, None] * directions).norm(dim=1)
    converged = residuals <= MAX_RESIDUAL * energies
    # A block finds at most `block` copies of a repeated eigenvalue: if it finds that many,
    # there may be more.
    converged &= energies > 1.05 * a_block_later[: len(energies)]
    # Rows of low rank can exhaust the Krylov space, and leave the basis not orthogonal.
    identity = torch.eye(len(basis), device=rows.device)
    count = (
        count_leading(converged)
        if (row_products(basis, basis) - identity).abs().max() < 1e-4
        else 0
    )
    return energies[:count], directions[:count]


def krylov_basis(times: Product, rows: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Orthonormal rows Q that span S, SC, SC², ... for a random S; and QC."""
    basis = rows.new_empty(STEPS * block, rows.shape[1])
    images = torch.empty_like(basis)
    # Random combinations of the rows, so that the basis stays within the span of the data.
    noise = torch.randn(block, len(rows), generator=torch.Generator().manual_seed(0))
    newest = noise.to(rows) @ rows
    for start in range(0, len(basis), block):
        earlier = basis[:start]
        for _ in range(2):  # the second pass removes what rounding left of the first
            newest = torch.linalg.qr((newest - newest @ earlier.T @ earlier).T).Q.T
        basis[start : start + block] = newest
        newest = images[start : start + block] = times(newest)
    return basis, images
