"""Half-spaces, polytopes and unions as sigmoid networks, with the sharpness κ set by a margin δ."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import nn

from sgai._utils.checks import FRACTION, POSITIVE, checked
from sgai._utils.errors import InputError
from sgai._utils.matrices import linear_layer
from sgai.regions.polytopes import Polytope

MAX_WEIGHTS = 200_000_000
# The margin must be at least this many times the rounding error of a face's offset.
MIN_MARGIN_IN_EPS = 32


def compile_half_space(
    a: Any, c: float, margin: float, *, error: float = 0.01, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Builds the gate g = sigmoid(κ(c − aᵀx)) for the half-space aᵀx ≤ c (equation 2).

    Parameters
    ----------
    a : array or tensor of shape (d,)
        The outward normal, not zero. It is scaled to length 1, and `c` with it.
    c : float
        The offset.
    margin : float
        The distance δ from the hyperplane beyond which `error` holds; above 0.
    error : float, default=0.01
        Between 0 and 1. It sets the sharpness κ, by exp(−κδ) = error.
    dtype : torch.float32 or torch.float64, default=torch.float32
        The type of the weights. A margin too small for it to resolve raises a ValueError.

    Returns
    -------
    torch.nn.Sequential
        Linear, Sigmoid, from (n_points, d) points to (n_points, 1) values. Beyond the margin, g is
        within `error` of 1 inside the half-space, and of 0 outside.
    """
    error = checked("error", error, FRACTION)
    half_space = Polytope([a.tolist() if isinstance(a, torch.Tensor) else a], [c])
    gates = face_gates(half_space, -math.log(error), margin, dtype)  # Lemma 1: exp(−κδ) = error
    return nn.Sequential(linear_layer(*gates, dtype), nn.Sigmoid())


def compile_polytope(
    polytope: Polytope, margin: float, *, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Builds the score G = Σ g − (m − ½) from the gates g of a polytope's m faces (equation 4).

    Parameters
    ----------
    polytope : Polytope
        In d dimensions.
    margin : float
        The distance inside the boundary from which G is at least ¼; above 0.
    dtype : torch.float32 or torch.float64, default=torch.float32
        The type of the weights. A margin too small for it to resolve raises a ValueError.

    Returns
    -------
    torch.nn.Sequential
        Linear, Sigmoid, Linear, from (n_points, d) points to (n_points, 1) scores. G is negative
        at every point outside the polytope.
    """
    (m,) = face_counts([polytope])
    return nn.Sequential(
        linear_layer(*face_gates(polytope, sharpness(m), margin, dtype), dtype),
        nn.Sigmoid(),
        linear_layer(np.ones((1, m)), np.array([0.5 - m]), dtype),
    )


def compile_union(
    polytopes: Iterable[Polytope], margin: float, *, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Builds the score F = Σ sigmoid(λG) − ½ from the scores G of several polytopes (equation 5).

    Parameters
    ----------
    polytopes : iterable of Polytope
        One or more, all in d dimensions. They should overlap: pieces that only touch leave a gap.
    margin : float
        Above 0. F is positive at points that lie at least this far inside any one polytope, and
        negative at points at least this far from all of them.
    dtype : torch.float32 or torch.float64, default=torch.float32
        The type of the weights. A margin too small for it to resolve raises a ValueError.

    Returns
    -------
    torch.nn.Sequential
        Linear, Sigmoid, Linear, Sigmoid, Linear, from (n_points, d) points to (n_points, 1)
        scores. The hidden layers have a unit for each face, and a unit for each polytope.
    """
    pieces = list(polytopes) if isinstance(polytopes, Iterable) else [polytopes]
    counts = face_counts(pieces)
    gates = [
        face_gates(p, sharpness(m), margin, dtype) for p, m in zip(pieces, counts, strict=True)
    ]
    # Outside, G ≤ −(½ − sigmoid(−κδ)) for each of the R pieces. With this λ, Σ sigmoid(λG) ≤ ¼.
    lam = math.log(4 * len(pieces) - 1) / (0.5 - 1 / (4 * counts))
    sums = block_diag(*(np.full(m, gain) for m, gain in zip(counts, lam, strict=True)))
    weights, biases = map(np.concatenate, zip(*gates, strict=True))
    return nn.Sequential(
        linear_layer(weights, biases, dtype),
        nn.Sigmoid(),
        linear_layer(sums, lam * (0.5 - counts), dtype),
        nn.Sigmoid(),
        linear_layer(np.ones((1, len(pieces))), np.array([-0.5]), dtype),
    )


def sharpness(n_faces: int) -> float:
    """κδ such that, at depth δ, the sum of the gates is within ¼ of `n_faces`.

    Within ½ would do in exact arithmetic, but rounding would then decide the sign of G.
    """
    return math.log(4 * n_faces - 1)


def face_gates(
    polytope: Polytope, kappa_delta: float, margin: float, dtype: torch.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases of κ(c − aᵀx)."""
    margin = checked("margin", margin, POSITIVE)
    if dtype not in (torch.float32, torch.float64):
        raise InputError(f"dtype must be torch.float32 or torch.float64; got {dtype}")
    if margin < MIN_MARGIN_IN_EPS * torch.finfo(dtype).eps * (
        largest_offset := np.abs(polytope.c).max()
    ):
        raise InputError(
            f"{dtype} cannot place a face {largest_offset:.3g} from the origin to within "
            f"{margin:.3g}: move the region to the origin, or pass dtype=torch.float64"
        )
    kappa = kappa_delta / margin
    return -kappa * polytope.A, kappa * polytope.c


def face_counts(pieces: list[Polytope]) -> np.ndarray:
    if not pieces or not all(isinstance(piece, Polytope) for piece in pieces):
        raise InputError("give one or more sgai.regions.Polytope; compile_shape takes a shape")
    if len(dimensions := {piece.A.shape[1] for piece in pieces}) > 1:
        raise InputError(f"the polytopes differ in dimension: {sorted(dimensions)}")
    counts = np.array([len(piece.c) for piece in pieces])
    if counts.sum() * len(pieces) > MAX_WEIGHTS:
        raise InputError(
            f"{len(pieces):,} pieces with {counts.sum():,} faces need over {MAX_WEIGHTS:,} weights"
        )
    return counts
