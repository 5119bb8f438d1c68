"""Folds of the spare rows, which choose the settings and give the thresholds for `reject`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sgai._utils.devices import CPU
from sgai.core.duplicates import first_near_duplicates
from sgai.core.source import RowSource, group_by_class
from sgai.core.splitter import N_FOLDS, Splitter, first_of_equal, other_rows, sample
from sgai.core.target import Target
from sgai.linear.calibration import fit_gains
from sgai.methods.embedding.layers import squared_distances
from sgai.methods.embedding.statistics import SPARE_ROWS, Statistics
from sgai.methods.embedding.subspaces import PooledWhitener, Settings, Subspaces

ENOUGH_ROWS = 1500  # further folds are not built
LOG_GAINS, BISECTIONS = (-9.0, 5.0), 12  # of the usual gap between the two best scores

SHRINKAGES = (0.95, 0.8, 0.55, 0.3, 0.1, 0.02, 0.002)  # tried in turn, while the loss falls
GAMMAS, RANKS = (0.01, 0.03, 0.1, 0.3, 1.0), (32, 16, 8)
COLUMN_WEIGHTS = (0.1, 1.0, 2.0, 4.0, 8.0)
RIVALS = 16  # a held-out row is compared with only the classes whose means are nearest

N_THRESHOLDS, N_STORED = 1001, 2048
MIN_DISTANCE, MAX_CHANGE = 1e-3, 0.5  # so that a duplicate row does not decide the mean


class Fold(NamedTuple):
    whitener: PooledWhitener  # of all other rows
    rows: Tensor  # (n, d) prepared
    labels: Tensor
    groups: Tensor | None = None  # (n,) the first of each row's duplicates


def draw_folds(statistics: Statistics, is_small: Tensor | None = None) -> list[Fold]:
    """Each holds out another fifth of every class, or all its spare rows if those are fewer.

    The only row of a class is never held out. If no class has more, the fitted rows are scored.
    The classes that the (K,) `is_small` marks have no directions, as in the final head.
    """
    counts, n_embedded = statistics.counts, statistics.prepare.n_embedded
    if (counts < 2).all():
        moments = statistics.all_moments()
        return [
            Fold(PooledWhitener(moments, n_embedded), moments.means.float(), counts.nonzero()[:, 0])
        ]
    if not statistics.is_spare.any():
        return []
    is_spare, (rows, labels) = statistics.is_spare, statistics.spare(statistics.is_spare)
    starts = is_spare.sum(1).cumsum(0) - is_spare.sum(1)
    groups = (starts[:, None] + first_near_duplicates(statistics.spare_rows))[is_spare]
    numbers = Splitter(labels, groups).reservoir_folds(statistics.moments.counts)
    folds: list[Fold] = []
    for number in range(N_FOLDS):
        held = (numbers == number).nonzero()[:, 0]
        if len(held) and sum(len(fold.labels) for fold in folds) < ENOUGH_ROWS:
            fitted = other_rows(held, len(labels))
            moments = statistics.moments.with_rows(rows.subset(fitted), labels[fitted])
            held = sample(held, SPARE_ROWS, statistics.seed)
            whitener = PooledWhitener(moments, n_embedded, is_small)
            folds.append(
                Fold(whitener, rows.take(held), labels[held], first_of_equal(groups[held]))
            )
    return folds


def held_labels(folds: Sequence[Fold]) -> Tensor:
    return torch.cat([torch.zeros(0, dtype=torch.long), *(fold.labels for fold in folds)])


def row_shares(labels: Tensor, class_totals: Tensor) -> Tensor:
    """(n,) weights that sum to 1, and give each class among the labels its part of the totals."""
    weights = row_totals(labels, class_totals).clamp_min(1e-30)
    return weights / weights.sum()


def row_totals(labels: Tensor, class_totals: Tensor) -> Tensor:
    """(n,) each class's total, shared equally among its rows."""
    return (class_totals[labels] / labels.bincount()[labels]).float()


def best_gains(
    scores: Tensor, offsets: Tensor, truth: Tensor, shares: Tensor, wrong_share: float | None = None
) -> tuple[Tensor, Tensor]:
    """For each of C candidates, the gain with the least log loss, and that loss.

    The logits are gain · scores + offsets, from (C, n, k) scores. `truth` (n,) indexes their last
    axis. A pseudo-row that is wrong by the usual gap keeps the gain finite. A
    `wrong_share` replaces that row's weight.
    """
    if scores.shape[2] < 2:
        return torch.ones(len(scores)), torch.zeros(len(scores))
    target = Target.numbered(truth, scores.shape[2])
    best = scores.topk(2).values
    gaps = (best[..., 0] - best[..., 1]).median(1).values.clamp_min(1e-2)
    scores = (scores - target.times(scores)[..., None]) / gaps[:, None, None]
    pseudo = wrong_share or 1 / (1 / shares.square().sum() + 2)  # by the effective rows
    gains, losses = fit_gains(
        scores, target, shares, offsets, log_bounds=LOG_GAINS, steps=BISECTIONS, penalty=pseudo
    )
    return gains / gaps, losses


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
    rows, means = subspaces.whiten(fold.rows), subspaces.means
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


class Distances(NamedTuple):
    """One number for each held-out row: its distance from the nearest class. All are (n,)."""

    values: Tensor
    labels: Tensor
    weights: Tensor  # the number of training rows that each stands for

    def only(self, kept: Tensor) -> "Distances":
        return Distances(*(tensor[kept] for tensor in self))

    def joined(self, other: "Distances") -> "Distances":
        return Distances(*map(torch.cat, zip(self, other, strict=True)))

    def mean(self) -> float:
        """At least 1, as δ is: the rows of a class of copies have no distance at all."""
        return max(float(self.values @ self.weights / self.weights.sum().clamp_min(1e-30)), 1)

    def sampled(self, seed: int) -> "Distances":
        """Always `N_STORED`, by priority sampling (Duffield et al., 2007), padded with weight 0."""
        values, labels, weights = (pad(tensor, (0, N_STORED + 1)) for tensor in self)
        draws = torch.rand(len(weights), generator=torch.Generator().manual_seed(seed))
        priorities, order = (weights / (1 - draws)).topk(N_STORED + 1)
        return Distances(values, labels, weights.maximum(priorities[-1])).only(order[:-1])

    def thresholds(self, class_factors: Tensor) -> Tensor:
        """For shares evenly spaced in 0..1, the familiarity that this share of rows is below."""
        values, order = (-self.values).sort()
        weights = (self.weights * class_factors[self.labels])[order]
        # A new value falls below the i-th least of n with probability i / (n + 1).
        below = weights.cumsum(0) / weights.sum() * len(values) / (len(values) + 1)
        levels = np.linspace(0, 1, N_THRESHOLDS)
        return torch.from_numpy(np.interp(levels, below.numpy(), values.numpy())).float()


def held_distances(
    folds: Sequence[Fold], settings: Settings, nearest: Tensor, counts: Tensor, new_counts: Tensor
) -> Distances:
    """From the (n,) least d_k in the folds, to what a head of all `counts` rows would give.

    The held-out rows stand for `new_counts` rows of each class.
    """
    parts = nearest.split([len(fold.labels) for fold in folds])
    changes = [
        log_change(fold, distances, is_back, settings, int(counts.sum()))
        for fold, distances in zip(folds, parts, strict=True)
        if (is_back := Splitter(fold.labels, fold.groups).halves(distances)).any()
    ]
    labels = held_labels(folds)
    values = nearest * np.exp(np.mean(changes or [0]))
    return Distances(values, labels, row_totals(labels, new_counts))


def log_change(
    fold: Fold, distances: Tensor, is_back: Tensor, settings: Settings, n_all: int
) -> float:
    """How a new row's distance differs between the fold's head and that of all rows.

    In many dimensions, known rows have nearly equal distances, so a few percent would move most
    of them past a threshold. The fold takes back half of its held-out rows, and the change for
    the other half is extrapolated in 1/n.
    """
    new = fold.whitener.with_rows(RowSource(fold.rows[is_back], CPU), fold.labels[is_back])
    subspaces, still = new.subspaces(settings), ~is_back
    after = subspaces.distances(subspaces.whiten(fold.rows[still]), settings).amin(1)
    ratios = after.clamp_min(MIN_DISTANCE) / distances[still].clamp_min(MIN_DISTANCE)
    n_old, n_new = (int(whitener.moments.counts.sum()) for whitener in (fold.whitener, new))
    return (
        float(ratios.log().clamp(-MAX_CHANGE, MAX_CHANGE).mean())
        * (1 / n_old - 1 / n_all)
        / (1 / n_old - 1 / n_new)
    )
