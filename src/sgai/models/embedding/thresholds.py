"""How familiar a new row of a known class will look, judged from the held-out rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from sgai._utils.devices import CPU
from sgai.geometry.source import RowSource
from sgai.models.embedding.held_out import Fold, row_shares
from sgai.models.embedding.statistics import Statistics
from sgai.models.embedding.subspaces import Settings, Whitener

N_THRESHOLDS = 1001
MIN_DISTANCE, MAX_CHANGE = 1e-3, 0.5  # so that the twin of a row does not decide the mean


def fit_thresholds(
    statistics: Statistics, folds: Sequence[Fold], settings: Settings, familiarity: Tensor
) -> Tensor:
    """For shares evenly spaced in 0..1, the familiarity that this share of known rows is below."""
    parts = (-familiarity).split([len(fold.labels) for fold in folds])
    changes = [
        log_change(fold, distances, is_back, settings, int(statistics.counts.sum()))
        for fold, distances in zip(folds, parts, strict=True)
        if (is_back := every_other(distances)).any()
    ]
    values, order = (familiarity * np.exp(np.mean(changes or [0]))).sort()
    shares = row_shares(torch.cat([fold.labels for fold in folds]), statistics.prior_counts)
    # A new value falls below the i-th least of n with probability i / (n + 1).
    below = shares[order].cumsum(0) * len(values) / (len(values) + 1)
    levels = np.linspace(0, 1, N_THRESHOLDS)
    return torch.from_numpy(np.interp(levels, below.numpy(), values.numpy())).float()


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
    old, still = fold.whitener.moments, ~is_back
    new = old.with_rows(RowSource(fold.rows[is_back], CPU), fold.labels[is_back])
    subspaces = Whitener(new, fold.whitener.n_embedded).subspaces(settings)
    after = subspaces.distances(linear(fold.rows[still], *subspaces.whitening), settings).amin(1)
    ratios = after.clamp_min(MIN_DISTANCE) / distances[still].clamp_min(MIN_DISTANCE)
    n_old, n_new = int(old.counts.sum()), int(new.counts.sum())
    return (
        float(ratios.log().clamp(-MAX_CHANGE, MAX_CHANGE).mean())
        * (1 / n_old - 1 / n_all)
        / (1 / n_old - 1 / n_new)
    )
