"""Each class against the rest, with the squared hinge loss and an L2 penalty.

From zero weights, the first step is ridge regression. The others stop penalising scores that
overshoot.
"""

import torch
from torch import Tensor

from sgai.readouts.descent import Point, descend, dot
from sgai.readouts.design import Design

MAX_STEPS = 5
MARGIN = 3  # which makes the scores about as large as logits


class SquaredHinge:
    def __init__(self, labels: Tensor, weights: Tensor, n_classes: int) -> None:
        self.weights = weights
        self.signs = torch.full((n_classes, len(labels)), -1.0).scatter_(0, labels[None], 1)
        self.offset = MARGIN * (self.signs @ weights / weights.sum())[:, None]

    def __call__(self, scores: Tensor) -> Point:
        shortfalls = (scores * self.signs).sub_(MARGIN).clamp_max_(0)
        weighted = shortfalls * self.weights

        def curvature(change: Tensor) -> Tensor:
            return -dot(shortfalls.sign().mul_(self.weights).mul_(change), change)

        return Point(dot(weighted, shortfalls) / 2, weighted.mul_(self.signs), curvature)


def fit_hinge(
    design: Design, loss: SquaredHinge, scales: Tensor, penalties: Tensor, gram: Tensor
) -> Tensor:
    """The (L, K, H) weights; see `descend`. `gram` is near the design's weighted A Aᵀ."""
    hessian = gram * scales * scales[:, None]
    factors = [cholesky(hessian, penalty) for penalty in penalties.tolist()]

    def precondition(gradients: Tensor) -> Tensor:
        return torch.stack([solve(*pair) for pair in zip(factors, gradients, strict=True)])

    start = torch.zeros(len(loss.offset), len(scales))
    return descend(design, loss, scales, penalties, start, precondition, MAX_STEPS)


def cholesky(matrix: Tensor, penalty: float) -> Tensor:
    """Rounding can make the matrix indefinite. A larger penalty only slows the descent."""
    shifted = matrix.clone()
    shifted.diagonal().add_(penalty)
    factor, failed = torch.linalg.cholesky_ex(shifted)
    return cholesky(matrix, 3 * penalty) if failed else factor


def solve(factor: Tensor, rows: Tensor) -> Tensor:
    # Unlike cholesky_solve, these do not copy the factor.
    half = torch.linalg.solve_triangular(factor, rows.T, upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True).T
