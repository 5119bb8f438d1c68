"""Patches: on a few related features, the directions that tell one class from a rival.

Most of a class's leading directions are shared by all classes. A patch's directions maximise the
ratio of the class's variance to the rival's. They are generalised eigenvectors, which
Karampatziakis and Mineiro use on whole inputs.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from sgai._utils.errors import InputError
from sgai.core.source import RowSource
from sgai.core.splitter import sample
from sgai.geometry.spectrum import Spectrum, centre, fix_signs

DIRECTIONS_PER_PATCH = 2
SAMPLED_ROWS = 25_000  # over all classes
# Added to the rival's covariance, as a share of the patch's mean variance.
SHRINKAGE = 0.1
# Where a class is constant on a patch, this replaces the ratio of its variance to the rival's.
MIN_VARIANCE_RATIO = 0.0025


def patch_spectra(
    source: RowSource, members: Sequence[Tensor], count: int, seed: int
) -> Iterator[list[Spectrum]]:
    """For each of `count` patches, a spectrum per class. Its directions need not be orthogonal."""
    per_class = max(SAMPLED_ROWS // len(members), 2)
    # Transposed to (features, rows), so that a patch is read from contiguous memory.
    classes = [
        centre(source.take_together(sample(rows, per_class, seed)).cpu()) for rows in members
    ]
    classes = [(rows.T.contiguous(), mean) for rows, mean in classes]
    n_rows = sum(columns.shape[1] for columns, _ in classes)
    variances = torch.stack([columns.square().sum(1) for columns, _ in classes]).sum(0) / n_rows

    if not variances.any():
        raise InputError(f"patches={count} needs a class whose rows differ")

    generator = torch.Generator().manual_seed(seed)
    for patch in choose_patches([columns for columns, _ in classes], variances, count, generator):
        parts = (columns[patch] for columns, _ in classes)
        covariances = torch.stack(
            [part @ part.T / max(part.shape[1] - 1, 1) for part in parts]
        ).double()
        steps = torch.randint(1, len(classes), (len(classes),), generator=generator)
        rivals = (torch.arange(len(classes)) + steps) % len(classes)
        floor = SHRINKAGE * variances[patch].mean() * torch.eye(len(patch))
        axes, ratios = generalised_eigenpairs(covariances, covariances[rivals] + floor)

        spectra = []
        for (columns, mean), vectors, ratio in zip(classes, axes, ratios, strict=True):
            lengths = vectors.norm(dim=1)
            directions = vectors.new_zeros(len(vectors), source.n_features)
            directions[:, patch] = fix_signs(vectors / lengths[:, None])
            scales = ratio.clamp_min(MIN_VARIANCE_RATIO).sqrt() / lengths
            variance = float(scales.square().sum())
            spectra.append(Spectrum(mean, directions.to(mean), scales, variance, columns.shape[1]))
        yield spectra


def choose_patches(
    classes: Sequence[Tensor], variances: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    """(count, size) feature numbers: a random feature, and those most correlated with it.

    In an image these are its neighbours, yet no image shape is needed.
    """
    varying = (variances > 0.02 * variances.mean()).nonzero().squeeze(1)
    size = min(max(len(variances) // 12, 4), 192, len(varying))
    order = torch.randperm(len(varying), generator=generator)
    centres = varying[order[torch.arange(count) % len(varying)]]
    covariances = torch.zeros(count, len(variances), dtype=variances.dtype)
    for columns in classes:
        covariances.addmm_(columns[centres], columns.T)
    return varying[(covariances[:, varying] / variances[varying].sqrt()).topk(size).indices]


def generalised_eigenpairs(own: Tensor, rival: Tensor) -> tuple[Tensor, Tensor]:
    """The leading v (as rows) and r with own·v = r·rival·v and vᵀ·rival·v = 1, for a batch."""
    factor = torch.linalg.cholesky(rival)
    half = solve_triangular(factor, own, upper=False)
    ratios, vectors = torch.linalg.eigh(solve_triangular(factor, half.mT, upper=False).float())
    leading = vectors[..., -DIRECTIONS_PER_PATCH:].flip(-1).double()
    axes = solve_triangular(factor.mT, leading, upper=True).mT
    return axes, ratios[..., -DIRECTIONS_PER_PATCH:].flip(-1)
