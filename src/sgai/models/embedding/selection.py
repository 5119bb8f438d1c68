"""Chooses the settings with the least log loss on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from sgai.geometry.source import group_by_class
from sgai.models.embedding.held_out import Fold, best_gains
from sgai.models.embedding.layers import squared_distances
from sgai.models.embedding.subspaces import Settings, Subspaces

SHRINKAGES = (0.95, 0.8, 0.55, 0.3, 0.1, 0.02, 0.002)  # tried in turn, while the loss falls
GAMMAS, RANKS = (0.01, 0.03, 0.1, 0.3, 1.0), (32, 16, 8)
COLUMN_WEIGHTS = (0.1, 1.0, 2.0, 4.0, 8.0)
RIVALS = 16  # a held-out row is compared with only the classes whose means are nearest


class Trial(NamedTuple):
    loss: float
    settings: Settings


def choose_settings(folds: Sequence[Fold], log_prior: Tensor, shares: Tensor) -> Trial:
    """`shares` weights the held-out rows of all folds."""
    most = max(fold.whitener.moments.rank for fold in folds)
    ranks = [RANKS[0], *(rank for rank in RANKS[1:] if rank < most)]

    def best_at(shrinkage: float, column_weight: float) -> Trial:
        grid = [Settings(shrinkage, g, rank, column_weight) for g in GAMMAS for rank in ranks]
        return best_of(grid, folds, log_prior, shares)

    weights = COLUMN_WEIGHTS if len(folds[0].whitener.blocks) > 1 else (1.0,)
    best = min(best_at(SHRINKAGES[0], weight) for weight in weights)
    for shrinkage in SHRINKAGES[1:]:
        if not (trial := best_at(shrinkage, best.settings.column_weight)).loss < best.loss:
            break
        best = trial
    return best


def best_of(
    grid: Sequence[Settings], folds: Sequence[Fold], log_prior: Tensor, shares: Tensor
) -> Trial:
    """The settings of the grid differ only in γ and the rank."""
    parts = [near_distances(f, f.whitener.subspaces(grid[0]), grid) for f in folds]
    distances, classes = (torch.cat(part) for part in zip(*parts, strict=True))
    scores, truth = -distances.permute(2, 0, 1).contiguous(), torch.zeros_like(classes[:, 0])
    losses = best_gains(scores, log_prior[classes], truth, shares)[1]
    return Trial(float(losses.min()), grid[int(losses.argmin())])


def near_distances(
    fold: Fold, subspaces: Subspaces, grid: Sequence[Settings]
) -> tuple[Tensor, Tensor]:
    """(n, k, settings) d_k for each held-out row's own class and its rivals, and (n, k) those."""
    rows, means = linear(fold.rows, *subspaces.whitening), subspaces.means
    plain = squared_distances(rows, means)
    nearness = (-plain * subspaces.discounts).scatter_(1, fold.labels[:, None], torch.inf)
    near = nearness.topk(min(RIVALS + 1, len(means))).indices
    shares = torch.stack([subspaces.shares(settings) for settings in grid], 2)  # (K, R, settings)
    inside = rows.new_empty(near.numel(), len(grid))
    for k, pairs in enumerate(group_by_class(near.flatten())):
        offsets = rows[pairs // near.shape[1]] - means[k]
        inside[pairs] = (offsets @ subspaces.axes[k].T).square_() @ shares[k]
    distances = plain.gather(1, near)[..., None] - inside.view(*near.shape, -1)
    return distances * subspaces.discounts[near, None], near
