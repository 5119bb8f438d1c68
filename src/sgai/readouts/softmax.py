"""Softmax regression with an L2 penalty."""

import torch
from torch import Tensor

from sgai.readouts.descent import Point, Preconditioner, descend, dot
from sgai.readouts.design import Design, Streamed

MAX_STEPS = 25
# A streamed fit starts from that of a sample. Its steps are dear, and fewer for more rows.
STREAMED_STEPS, STREAMED_ROW_STEPS = (4, 10), 2_000_000
RANK, ROWS_PER_RANK, MAX_SKETCH_VALUES = 64, 8, 2**23  # of the preconditioner
MIN_LOG_CHANCE = -30  # smaller probabilities would be denormal numbers, which are slow


class CrossEntropy:
    def __init__(self, labels: Tensor, weights: Tensor, n_classes: int) -> None:
        self.weights = weights
        self.targets = torch.zeros(n_classes, len(labels)).scatter_(0, labels[None], weights[None])
        totals = self.targets.sum(1, keepdim=True) + weights.min() / 2
        self.offset = (totals / totals.sum()).log()

    def __call__(self, scores: Tensor) -> Point:
        log_chances = scores.log_softmax(1)
        value = -dot(log_chances, self.targets)
        chances = log_chances.clamp_min_(MIN_LOG_CHANCE).exp_()

        def curvature(change: Tensor) -> Tensor:
            products = chances * change
            variances = (products * change).sum(1) - products.sum(1).square()
            return (variances.clamp_min(0) @ self.weights)[:, None, None]

        return Point(value, torch.addcmul(-self.targets, chances, self.weights), curvature)


def fit_softmax(
    design: Design,
    loss: CrossEntropy,
    scales: Tensor,
    penalties: Tensor,
    start: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """The (L, K, H) weights; see `descend`."""
    chances = (design.scores(start) + loss.offset).softmax(0)
    curvatures = loss.weights * (1 - chances.square().sum(0)).clamp_min(1e-6) / (len(start) - 1)
    precondition = nystrom(
        design, curvatures + curvatures.mean() / 10, scales, penalties, generator
    )
    max_steps, (least, most) = MAX_STEPS, STREAMED_STEPS
    if isinstance(design, Streamed):
        max_steps = min(max(STREAMED_ROW_STEPS // len(curvatures), least), most)
    return descend(design, loss, scales, penalties, start, precondition, max_steps)


def nystrom(
    design: Design,
    curvatures: Tensor,
    scales: Tensor,
    penalties: Tensor,
    generator: torch.Generator,
) -> Preconditioner:
    """Flattens the Hessian's leading directions, as in Frangella, Tropp and Udell (2023)."""
    rank = min(
        RANK, len(scales), len(curvatures), MAX_SKETCH_VALUES // ROWS_PER_RANK // len(scales)
    )
    rank = max(rank, 1)
    rows = torch.multinomial(curvatures, ROWS_PER_RANK * rank, True, generator=generator)
    root = design.at(rows) * scales[:, None] * (curvatures.sum() / len(rows)).sqrt()  # (H, rows)
    basis = torch.linalg.qr(root @ torch.randn(len(rows), rank, generator=generator)).Q
    sketch = root @ (root.T @ basis)
    floor = 1e-6 * float(sketch.norm()) + 1e-12
    sketch += floor * basis
    values, vectors = torch.linalg.eigh((basis.T @ sketch).double())
    factor = sketch.double() @ (vectors / values.clamp_min(floor).sqrt())
    values, vectors = torch.linalg.eigh(factor.T @ factor)
    values = values.clamp_min(floor)
    directions = (factor @ (vectors / values.sqrt())).float()  # (H, rank), ascending
    penalty = penalties[:, None, None]
    shrinkage = ((values[0] + penalty) / (values + penalty) - 1).float()
    return lambda gradient: gradient + ((gradient @ directions) * shrinkage) @ directions.T
