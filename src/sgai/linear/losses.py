"""Two solvers for a loss with an L2 penalty, which differ in their preconditioner.

A sketch of the Hessian suits any loss. The whole Gram matrix suits squares: from zero weights, the
first step is then ridge regression, and the others stop penalising scores that overshoot.
"""

import torch
from torch import Tensor

from sgai.core.target import Loss, Target
from sgai.core.vector_targets import Squares
from sgai.linear.descent import Design, Preconditioner, Streamed, descend

SKETCH_STEPS = 25
# A streamed fit starts from that of a sample. Its steps are expensive, and fewer for more rows.
STREAMED_STEPS, STREAMED_ROW_STEPS = (4, 10), 2_000_000
RANK, ROWS_PER_RANK, MAX_SKETCH_VALUES = 64, 8, 2**23  # of the preconditioner

GRAM_STEPS = 3  # more fit the training rows too closely
ROUNDING = 1e-5
MARGIN = 3  # which makes the scores about as large as logits


def fit_by_sketch(
    design: Design,
    loss: Loss,
    scales: Tensor,
    penalties: Tensor,
    start: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """The (L, K, H) weights; see `descend`."""
    curvatures = loss.row_curvatures(design.scores(start) + loss.offset)
    precondition = nystrom(
        design, curvatures + curvatures.mean() / 10, scales, penalties, generator
    )
    max_steps, (least, most) = SKETCH_STEPS, STREAMED_STEPS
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


def squared_hinge(target: Target, weights: Tensor) -> Loss:
    """Each class against the rest. For a quantity, it is the target's own loss."""
    if target.task == "regression":
        return target.loss(weights)
    return Squares(MARGIN * target.matrix().T.mul_(2).sub_(1), weights, -MARGIN, MARGIN)


def fit_by_gram(
    design: Design, loss: Loss, scales: Tensor, penalties: Tensor, gram: Tensor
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
    return descend(design, loss, scales, penalties, start, precondition, GRAM_STEPS)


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
