"""Directions along which the class means differ."""

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import normalize

from sgai.geometry.spectrum import fix_signs

# Added to the covariance, as a share of its largest variance. Chosen on validation rows.
SHRINKAGE = 0.1


def class_offsets(rows: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    """(n_classes, k): each class's mean minus the overall one, times √rows. 0 if it has none."""
    sums = rows.new_zeros(n_classes, rows.shape[1]).index_add_(0, labels, rows - rows.mean(0))
    return sums / labels.bincount(minlength=n_classes).clamp_min(1).sqrt()[:, None]


def discriminants(rows: Tensor, labels: Tensor) -> Tensor:
    """Fisher's directions as unit rows, the best first: at most one fewer than the classes."""
    classes, labels = labels.unique(return_inverse=True)
    centred = rows - rows.mean(0)
    covariance = (centred.T @ centred).cpu().double()
    covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().max() + 1e-12)
    factor = torch.linalg.cholesky(covariance)
    offsets = class_offsets(rows, labels, len(classes)).cpu().double()
    left, values, _ = torch.linalg.svd(
        solve_triangular(factor, offsets.T, upper=False), full_matrices=False
    )
    leading = left[:, values > 1e-4 * values[0]][:, : len(classes) - 1]
    return fix_signs(normalize(solve_triangular(factor.T, leading, upper=True).T)).to(rows)


def supervised_components(rows: Tensor, offsets: Tensor, count: int) -> Tensor:
    """Leading eigenvectors of the sum of both sets' scatter matrices, each scaled to trace 1."""
    scatters = [(part.T @ part).cpu().double() for part in (rows, offsets)]
    total = torch.stack([scatter / scatter.trace().clamp_min(1e-30) for scatter in scatters]).sum(0)
    return fix_signs(torch.linalg.eigh(total).eigenvectors.T.flip(0)[:count]).to(rows)
