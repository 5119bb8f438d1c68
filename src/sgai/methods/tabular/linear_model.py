"""One linear model on the plain features, the bags of tokens and any embedding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from scipy import sparse
from torch import Tensor

from sgai.core.networks import Layer
from sgai.core.scaling import Matrix
from sgai.core.splitter import Split
from sgai.core.target import Target
from sgai.linear.calibration import Calibration, blend
from sgai.linear.descent import Dense, Design, Joined, Sparse, descend
from sgai.methods.tabular.blending import blend_scale
from sgai.methods.tabular.scales import Scales
from sgai.methods.tabular.stack import Scorer

FIRST_PENALTIES, AROUND = torch.tensor([0.03, 0.3, 3]), torch.tensor([1 / 3, 1, 3])
RESCALINGS, MAX_RESCALING = 2, 4.0
MIN_NATS = 2.0  # that a scorer must save on the held-out rows
MAX_STEPS = 30
CURVATURE = 0.3  # of a classifier's loss near its fit, over that at its start


class Block(NamedTuple):
    """Some of the model's inputs, for all rows."""

    matrix: Matrix
    scale: float  # of its weights' prior
    scorer: Scorer | None = None  # None for the plain features


Fit = list[Layer]  # one for each block. The first has the intercept


@dataclass(frozen=True)
class LinearModel:
    blocks: Sequence[Block]  # the plain features with a constant, and then each scorer's inputs
    target: Target
    weights: Tensor

    def fit(self, rows: Tensor, penalties: Tensor) -> list[Fit]:
        """One for each penalty."""
        loss, n_outputs = self.target[rows].loss(self.weights[rows]), self.target.n_outputs
        inputs = (centred(block.matrix[rows.numpy()], self.weights[rows]) for block in self.blocks)
        designs, means, squares = zip(*inputs, strict=True)
        widths = [*map(len, means)]
        scales = torch.cat(
            [b.scale * torch.ones(n) for b, n in zip(self.blocks, widths, strict=True)]
        )
        # Tokens differ in frequency by orders of magnitude, which the Hessian's diagonal evens out.
        curvature = 1 if self.target.task == "regression" else CURVATURE / n_outputs
        diagonal = curvature * torch.cat(squares) * scales.square() + penalties[:, None, None]
        start, design = torch.zeros(n_outputs, len(scales)), Joined(designs, widths)
        solved = descend(design, loss, scales, penalties, start, lambda g: g / diagonal, MAX_STEPS)
        fits = [
            [Layer(w, -w @ mean) for w, mean in zip(own.split(widths, 1), means, strict=True)]
            for own in solved
        ]
        for fit in fits:
            fit[0].bias.add_(loss.offset[:, 0])
        return fits

    def terms(self, fit: Fit, rows: Tensor) -> Tensor:
        """(blocks, K, n) each block's part of the scores."""
        terms = [
            torch.from_numpy(block.matrix[rows.numpy()] @ weight.T.numpy()).add_(bias).T
            for block, (weight, bias) in zip(self.blocks, fit, strict=True)
        ]
        return torch.stack(terms)


class Tuned(NamedTuple):
    model: LinearModel
    penalty: Tensor  # (1,)
    fits: list[Fit]  # of each fold
    gains: Tensor  # (blocks,) with which their terms add up
    terms: Tensor  # (blocks, K, held-out rows of all folds) times those gains


def centred(matrix: Matrix, weights: Tensor) -> tuple[Design, Tensor, Tensor]:
    """With each column's mean and sum of squares. A column of ones stays, as the constant."""
    total = float(weights.sum())
    means, squares = (torch.from_numpy(weights.numpy() @ m) for m in (matrix, matrix * matrix))
    means = (means / total).masked_fill_(means.isclose(squares) & means.isclose(weights.sum()), 0)
    design = (
        Sparse(matrix, means)
        if sparse.issparse(matrix)
        else Dense((torch.from_numpy(matrix) - means).T)
    )
    return design, means, (squares - total * means.square()).clamp_min(0)


def tuned(
    model: LinearModel, splits: Sequence[Split], on_fit: Callable[[], object]
) -> Tuned | None:
    """Chooses the penalty, the scorers and their priors. None if no scorer is of any use."""
    held = torch.cat([split.held for split in splits])
    target, weights, penalties = model.target[held], model.weights[held], FIRST_PENALTIES
    for rounds_left in reversed(range(RESCALINGS + 1)):
        if len(model.blocks) == 1:
            return None
        fits, parts = [], []
        for fitted, rows in splits:
            fits.append(model.fit(fitted, penalties))
            parts.append(torch.stack([model.terms(fit, rows) for fit in fits[-1]]))
            on_fit()
        terms = torch.cat(parts, 3)  # (penalties, blocks, K, held-out rows)
        best = int(torch.tensor([blended(own, target, weights).loss for own in terms]).argmin())
        penalty, penalties = penalties[best, None], AROUND * penalties[best]
        if rounds_left:
            model = replace(model, blocks=useful(model.blocks, terms[best], target, weights))
    gains = blended(terms[best], target, weights).gains
    return Tuned(
        model, penalty, [own[best] for own in fits], gains, gains[:, None, None] * terms[best]
    )


def useful(blocks: Sequence[Block], terms: Tensor, target: Target, weights: Tensor) -> list[Block]:
    """By backward elimination. A block that the blend then scales up gets a wider prior."""

    def blend_of(kept: list[int]) -> Calibration:
        return blended(terms[kept], target, weights)

    has_plain_features, kept = blocks[0].matrix.shape[1] > 1, list(range(len(blocks)))
    while len(kept) > (1 if has_plain_features else 2):
        loss, weakest = min((blend_of([j for j in kept if j != k]).loss, k) for k in kept[1:])
        if loss - blend_of(kept).loss >= MIN_NATS:
            break
        kept.remove(weakest)
    factors = blend_of(kept).gains.clamp(1 / MAX_RESCALING, MAX_RESCALING).tolist()
    return [
        blocks[k]._replace(scale=blocks[k].scale * f) for k, f in zip(kept, factors, strict=True)
    ]


def blended(terms: Tensor, target: Target, weights: Tensor) -> Calibration:
    """The gains for (blocks, K, n) terms. Its loss is in nats, summed over the rows."""
    if isinstance(target, Scales):
        gains, offsets, loss = blend_scale(-1, terms[:, -1], target, weights)
        return Calibration(gains, offsets, target.effective_rows * math.log(loss + 1e-12) / 2)
    gains, offsets, loss = blend(terms.clone(), target, weights)
    return Calibration(gains, offsets, target.effective_rows * loss)
