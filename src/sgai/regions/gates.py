"""Half-spaces, polytopes and their unions as torch layers, with the sharpness for a margin δ."""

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
# The margin must be this many roundings of a face's offset.
ROUNDINGS = 32


def compile_half_space(
    a: Any, c: float, margin: float, *, error: float = 0.01, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Eq. 2. Beyond the margin, it is within `error` of 1 where aᵀx ≤ c, and of 0 elsewhere."""
    error = checked("error", error, FRACTION)
    half_space = Polytope([a.tolist() if isinstance(a, torch.Tensor) else a], [c])
    gates = face_gates(half_space, -math.log(error), margin, dtype)  # Lemma 1: exp(−κδ) = error
    return nn.Sequential(linear_layer(*gates, dtype), nn.Sigmoid())


def compile_polytope(
    polytope: Polytope, margin: float, *, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Eq. 4. G is ¼ or more at the margin's depth, and below 0 at every point outside."""
    (m,) = face_counts([polytope])
    return nn.Sequential(
        linear_layer(*face_gates(polytope, sharpness(m), margin, dtype), dtype),
        nn.Sigmoid(),
        linear_layer(np.ones((1, m)), np.array([0.5 - m]), dtype),
    )


def compile_union(
    polytopes: Iterable[Polytope], margin: float, *, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Eq. 5. F > 0 at the margin's depth in any one piece, and F < 0 at that distance from all."""
    pieces = list(polytopes) if isinstance(polytopes, Iterable) else [polytopes]
    counts = face_counts(pieces)
    gates = [
        face_gates(p, sharpness(m), margin, dtype) for p, m in zip(pieces, counts, strict=True)
    ]
    # Outside, G ≤ −(½ − sigmoid(−κδ)) for each of R pieces. This λ keeps their sum to ¼.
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
    """κδ for which all gates together fall short by ¼. At ½, rounding would decide the sign."""
    return math.log(4 * n_faces - 1)


def face_gates(
    polytope: Polytope, kappa_delta: float, margin: float, dtype: torch.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases of κ(c − aᵀx)."""
    margin = checked("margin", margin, POSITIVE)
    if dtype not in (torch.float32, torch.float64):
        raise InputError(f"dtype must be torch.float32 or torch.float64; got {dtype}")
    if margin < ROUNDINGS * torch.finfo(dtype).eps * (far := np.abs(polytope.c).max()):
        raise InputError(
            f"{dtype} cannot place a face {far:.3g} from the origin to within {margin:.3g}: "
            "move the region to the origin, or pass dtype=torch.float64"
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
