"""Coordinates in which a layer's inputs vary about equally in all directions."""

from typing import NamedTuple

import torch
from torch import Tensor

from sgai.geometry.spectrum import fix_signs

# Wider inputs are cut to this many leading directions, which a random sketch finds.
MAX_DIMENSIONS = 1024


class Whitening(NamedTuple):
    mean: Tensor  # (d,)
    axes: Tensor  # (k, d) principal directions in order, each divided by √(eigenvalue + floor)

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) @ self.axes.T


def fit_whitening(rows: Tensor, epsilon: float, scales: Tensor | float = 1.0) -> Whitening | None:
    """For (n, d) rows in units of `scales`; the floor is ε times the mean eigenvalue.

    Returns None if all rows are alike.
    """
    varies = (rows != rows[0]).any(0)  # unlike a dead unit, or the padding around a 1×1 image
    if not varies.any():
        return None
    mean = rows.mean(0)
    centred = (rows - mean).div_(scales)[:, varies]
    size = centred.abs().max()
    centred /= size  # so that squares neither overflow nor vanish
    floor = epsilon * centred.square().mean()
    basis = None
    if centred.shape[1] > MAX_DIMENSIONS:
        sketch = torch.randn(min(len(rows), MAX_DIMENSIONS), len(rows)).to(rows) @ centred
        basis = torch.linalg.qr(sketch.T.cpu()).Q.T.to(rows)
        centred = centred @ basis.T
    values, vectors = torch.linalg.eigh((centred.T @ centred).cpu().double() / len(rows))
    kept = (values > 1e-6 * values[-1]).nonzero()[:, 0].flip(0)
    values, directions = values[kept].to(rows), vectors.T[kept].to(rows)
    axes = rows.new_zeros(len(kept), rows.shape[1])
    axes[:, varies] = fix_signs(directions if basis is None else directions @ basis)
    return Whitening(mean, axes / (size * (values + floor).sqrt()[:, None]) / scales)
