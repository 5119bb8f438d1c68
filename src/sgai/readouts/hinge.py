"""Each class against the rest, with the squared hinge loss and an L2 penalty.

From zero weights, the first step is ridge regression. The others stop penalising scores that
overshoot.
"""

import torch
from torch import Tensor

from sgai.readouts.descent import Point, descend, dot
from sgai.readouts.design import Design

MAX_STEPS = 3  # more fit the training rows too closely
ROUNDING = 1e-5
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
    # One factor serves all penalties: it costs as much as the whole descent.
    factor = cholesky(gram, float(penalties.median()) / scales.square())

    def precondition(gradients: Tensor) -> Tensor:
        # Unlike cholesky_solve, these do not copy the factor.
        half = torch.linalg.solve_triangular(
            factor, (gradients / scales).flatten(0, 1).T, upper=False
        )
        return (
            torch.linalg.solve_triangular(factor.T, half, upper=True).T.reshape(gradients.shape)
            / scales
        )

    start = torch.zeros(len(loss.offset), len(scales))
    return descend(design, loss, scales, penalties, start, precondition, MAX_STEPS)


def cholesky(gram: Tensor, diagonal: Tensor) -> Tensor:
    """Rounding can make the sum indefinite. A larger diagonal only slows the descent."""
    floor = ROUNDING * gram.diagonal().mean()
    while True:
        factor = gram.clone().T  # by columns, as LAPACK works in place
        factor.diagonal().add_(diagonal + floor)
        _, failed = torch.linalg.cholesky_ex(factor, out=(factor, torch.zeros((), dtype=torch.int)))
        if not failed:
            return factor
        floor = 10 * floor
