"""Coordinates in which rows vary about equally in all directions, and Fisher's discriminants."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgai.core.products import row_products
from sgai.geometry.spectrum import fix_signs

# Wider inputs are cut to this many leading directions, which a random sketch finds.
MAX_DIMENSIONS = 1024

# Added to the covariance, as a share of its largest variance. Chosen on validation rows.
SHRINKAGE = 0.1
SPAN_TOLERANCE = 1e-6  # of the largest variance. Float32 cannot resolve a smaller one


class Whitener(NamedTuple):
    """A covariance's eigenpairs, in ascending order. One decomposition serves any shrinkage."""

    variances: Tensor  # (k,)
    directions: Tensor  # (k, d)

    @classmethod
    def of(cls, covariance: Tensor) -> "Whitener":
        values, vectors = torch.linalg.eigh(covariance.cpu().double())
        return cls(values.clamp_min(0), vectors.T)

    @classmethod
    def of_root(cls, root: Tensor) -> "Whitener":
        """For RᵀR, by the Gram matrix of R's few rows. It has only the directions in their span."""
        values, vectors = torch.linalg.eigh(row_products(root, root).double())
        is_kept = values > SPAN_TOLERANCE * values[-1:].clamp_min(1e-30)
        mixing = (vectors[:, is_kept] * values[is_kept].rsqrt()).T.float()
        return cls(values[is_kept], row_products(mixing, root.T))

    def axes(self, floor: Tensor | float) -> Tensor:
        """(k, d) each direction over √(its variance + floor): PCA whitening."""
        return self.directions * (self.variances + floor).rsqrt().to(self.directions)[:, None]


class Whitening(NamedTuple):
    mean: Tensor  # (d,)
    axes: Tensor  # (k, d) principal directions in order, each divided by √(eigenvalue + floor)

    def __call__(self, rows: Tensor) -> Tensor:
        return row_products(rows - self.mean, self.axes)


def fit_whitening(
    rows: Tensor, epsilon: float, scales: Tensor | float = 1.0, n_dimensions: int | None = None
) -> Whitening | None:
    """For (n, d) rows in units of `scales`; the floor is ε times the mean eigenvalue.

    It keeps at most `n_dimensions` leading directions. Returns None if all rows are alike.
    """
    varies = (rows != rows[0]).any(0)  # unlike a dead unit, or the padding around a 1×1 image
    if not varies.any():
        return None
    mean = rows.mean(0)
    columns = (rows - mean).div_(scales).T[varies]  # (d, n), as the products below take it
    size = max(map(abs, columns.aminmax()))
    columns /= size  # so that squares neither overflow nor vanish
    floor = epsilon * columns.norm(dim=1).square().mean() / len(rows)
    basis = None
    if len(columns) > (n_dimensions := min(n_dimensions or MAX_DIMENSIONS, MAX_DIMENSIONS)):
        noise = torch.randn(min(len(rows), n_dimensions), len(rows)).to(rows)
        basis = torch.linalg.qr(row_products(columns, noise).cpu()).Q.T.to(rows).contiguous()
        columns = row_products(basis, columns.T)
    values, directions = Whitener.of(row_products(columns, columns).cpu().double() / len(rows))
    kept = (values > 1e-6 * values[-1]).nonzero()[:, 0].flip(0)
    leading = directions[kept].to(rows)
    leading = fix_signs(leading if basis is None else leading @ basis)
    axes = rows.new_zeros(len(kept), rows.shape[1])
    axes[:, varies] = Whitener(values[kept].to(rows), leading).axes(floor)
    return Whitening(mean, axes / size / scales)


def class_offsets(rows: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    """(n_classes, k): each class's mean minus the overall one, times √rows. 0 if it has none."""
    sums = rows.new_zeros(n_classes, rows.shape[1]).index_add_(0, labels, rows - rows.mean(0))
    return sums / labels.bincount(minlength=n_classes).clamp_min(1).sqrt()[:, None]


def discriminants(rows: Tensor, labels: Tensor, *, are_uncorrelated: bool = False) -> Tensor:
    """Fisher's directions as unit rows, the best first: at most one fewer than the classes.

    Rows in the coordinates of their own `Whitening` are uncorrelated, which saves a decomposition.
    """
    classes, labels = labels.unique(return_inverse=True)
    centred = rows - rows.mean(0)
    squares = centred.square().sum(0).cpu().double()
    if are_uncorrelated:
        whitener = Whitener(squares, torch.eye(len(squares), dtype=torch.float64))
    else:
        whitener = Whitener.of(centred.T @ centred)
    axes = whitener.axes(SHRINKAGE * squares.max() + 1e-12)
    offsets = class_offsets(rows, labels, len(classes)).cpu().double()
    left, values, _ = torch.linalg.svd(axes @ offsets.T, full_matrices=False)
    leading = left[:, values > 1e-4 * values[0]][:, : len(classes) - 1]
    return fix_signs(normalize(leading.T @ axes)).to(rows)


def supervised_components(rows: Tensor, offsets: Tensor, count: int) -> Tensor:
    """Leading eigenvectors of the sum of both sets' scatter matrices, each scaled to trace 1."""
    scatters = [
        row_products(part, part).cpu().double()
        for part in (rows.T.contiguous(), offsets.T.contiguous())
    ]
    total = torch.stack([scatter / scatter.trace().clamp_min(1e-30) for scatter in scatters]).sum(0)
    return fix_signs(torch.linalg.eigh(total).eigenvectors.T.flip(0)[:count]).to(rows)
