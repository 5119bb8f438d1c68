"""How familiar a new row of a known class will look, judged from the held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from sgai._utils.devices import CPU
from sgai.geometry.source import RowSource
from sgai.models.embedding.held_out import Fold, held_labels, row_totals
from sgai.models.embedding.subspaces import Settings

N_THRESHOLDS, N_STORED = 1001, 2048
MIN_DISTANCE, MAX_CHANGE = 1e-3, 0.5  # so that the twin of a row does not decide the mean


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
        if (is_back := every_other(distances)).any()
    ]
    labels = held_labels(folds)
    values = nearest * np.exp(np.mean(changes or [0]))
    return Distances(values, labels, row_totals(labels, new_counts))


def every_other(distances: Tensor) -> Tensor:
    """Marks half of the rows. Copies of a row have its distance, and stay in its half."""
    ordered, order = distances.sort()
    is_new = ordered.diff(prepend=ordered[:1]) > 1e-4 * ordered.abs()
    return (is_new.cumsum(0) % 2 == 1)[order.argsort()]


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
    after = subspaces.distances(linear(fold.rows[still], *subspaces.whitening), settings).amin(1)
    ratios = after.clamp_min(MIN_DISTANCE) / distances[still].clamp_min(MIN_DISTANCE)
    n_old, n_new = (int(whitener.moments.counts.sum()) for whitener in (fold.whitener, new))
    return (
        float(ratios.log().clamp(-MAX_CHANGE, MAX_CHANGE).mean())
        * (1 / n_old - 1 / n_all)
        / (1 / n_old - 1 / n_new)
    )
