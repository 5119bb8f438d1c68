"""The spare rows as held-out rows, and the log loss that scores have on them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sgai.geometry.source import sample
from sgai.models.embedding.statistics import SPARE_ROWS, Statistics
from sgai.models.embedding.subspaces import Whitener

N_FOLDS = 5
ENOUGH_ROWS = 1500  # further folds are not built
TWIN_DISTANCE = 1e-3  # a text's embedding differs in its last digits from batch to batch
LOG_GAINS, BISECTIONS = (-9.0, 5.0), 12  # of the usual gap between the two best scores


class Fold(NamedTuple):
    whitener: Whitener  # of all other rows
    rows: Tensor  # (n, d) prepared
    labels: Tensor


def draw_folds(statistics: Statistics, is_small: Tensor | None = None) -> list[Fold]:
    """Each holds out another fifth of every class, or all its spare rows if those are fewer.

    The only row of a class is never held out. If no class has more, the fitted rows have to do.
    The classes that the (K,) `is_small` marks have no directions, as in the final head.
    """
    counts, n_embedded = statistics.counts, statistics.prepare.n_embedded
    if (counts < 2).all():
        moments = statistics.all_moments()
        return [Fold(Whitener(moments, n_embedded), moments.means.float(), counts.nonzero()[:, 0])]
    if not statistics.is_spare.any():
        return []
    numbers = fold_numbers(statistics)
    folds: list[Fold] = []
    for number in range(N_FOLDS):
        is_held = statistics.is_spare & (numbers == number) & (counts[:, None] > 1)
        if is_held.any() and sum(len(fold.labels) for fold in folds) < ENOUGH_ROWS:
            moments = statistics.moments.with_rows(
                *statistics.spare(statistics.is_spare & ~is_held)
            )
            source, labels = statistics.spare(is_held)
            some = sample(torch.arange(len(labels)), SPARE_ROWS, statistics.seed)
            whitener = Whitener(moments, n_embedded, is_small)
            folds.append(Fold(whitener, source.take(some), labels[some]))
    return folds


def fold_numbers(statistics: Statistics) -> Tensor:
    """(K, m) each spare row's fold. Copies of a row go together, unless they are all of a class."""
    spare, is_spare = statistics.spare_rows, statistics.is_spare
    plain = torch.arange(spare.shape[1]) * N_FOLDS // statistics.counts[:, None]
    sketch = spare @ torch.randn(spare.shape[2], 8, generator=torch.Generator().manual_seed(0))
    is_twin = torch.cdist(sketch, sketch, p=1) < TWIN_DISTANCE
    first_twins = is_twin.int().argmax(2)
    is_first = (first_twins == torch.arange(spare.shape[1])) & is_spare
    distinct = statistics.moments.counts + is_first.sum(1)
    together = ((is_first.cumsum(1) - 1) * N_FOLDS // distinct[:, None]).gather(1, first_twins)
    return together.where(distinct[:, None] > 1, plain)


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
    axis. One more row is imagined, wrong by the usual gap, or the gain could be infinite. A
    `wrong_share` replaces that row's weight.
    """
    if scores.shape[2] < 2:
        return torch.ones(len(scores)), torch.zeros(len(scores))
    index = truth.expand(len(scores), -1)[..., None]
    best = scores.topk(2).values
    gaps = (best[..., 0] - best[..., 1]).median(1).values.clamp_min(1e-2)
    scores = (scores - scores.gather(2, index)) / gaps[:, None, None]
    imagined = wrong_share or 1 / (1 / shares.square().sum() + 2)  # by the effective rows
    low, high = (torch.full((len(scores),), bound) for bound in LOG_GAINS)
    for _ in range(BISECTIONS):  # the loss is convex in the gain
        middle = (low + high) / 2
        logits = torch.addcmul(offsets, middle.exp()[:, None, None], scores)
        is_too_high = (chances_of(logits) * scores).sum(2) @ shares + imagined > 0
        low, high = low.where(is_too_high, middle), middle.where(is_too_high, high)
    losses = -logits.log_softmax(2).gather(2, index)[..., 0] @ shares
    return middle.exp() / gaps, losses + imagined * middle.exp()


def chances_of(logits: Tensor) -> Tensor:
    """A softmax with no denormal numbers, which are slow."""
    return (logits - logits.amax(2, keepdim=True)).clamp_min_(-30).softmax(2)
