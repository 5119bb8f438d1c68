"""Made-up rows that have the classes' moments, in place of training rows that are gone.

Given its mean and scatter, every rotation of a Gaussian sample among its rows is equally likely.
These rows are nearly one such rotation, so a head overfits them as it would the real ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgai._utils.devices import CPU
from sgai.geometry.moments import Moments
from sgai.geometry.source import RowSource
from sgai.models.embedding.held_out import Fold, draw_folds
from sgai.models.embedding.masking import has_tails, ranks_of
from sgai.models.embedding.statistics import Statistics

ROWS_PER_FEATURE, MIN_ROWS, MIN_CLASS_ROWS = 40, 4000, 100


class Synthetic(NamedTuple):
    folds: list[Fold]
    counts: Tensor  # (K,)
    variance_ratio: float  # of its pooled variance to the true one, as large classes are cut short

    @classmethod
    def of(cls, statistics: Statistics, max_rows: int) -> "Synthetic":
        """From statistics with no spare rows, and with at most `max_rows` rows a class."""
        moments = statistics.moments
        rows, labels = synthetic_rows(moments, max_rows, statistics.seed)
        empty = Statistics.empty(statistics.prepare, statistics.seed)
        empty = empty.for_classes(torch.full_like(moments.counts, -1))
        made_up = empty.with_prepared_rows(RowSource(rows, CPU), labels)
        totals = moments.energies.sum(1) + moments.tails.sum(1)
        variances = (totals / (moments.counts - 1).clamp_min(1)).clamp_min(1e-20)
        own, true = (variances @ normalize(s.counts - 1.0, 1, 0) for s in (made_up, statistics))
        return cls(draw_folds(made_up, ranks_of(moments) == 0), made_up.counts, float(own / true))


def max_synthetic_rows(*both: Statistics) -> int:
    """For each class. One limit serves before and after, or it would itself move the distances."""
    total = max(ROWS_PER_FEATURE * both[0].prepare.width, MIN_ROWS)
    return max(total // max(len(statistics.counts) for statistics in both), MIN_CLASS_ROWS)


def synthetic_rows(moments: Moments, max_rows: int, seed: int) -> tuple[Tensor, Tensor]:
    """(n, d) rows and their labels. A class that is cut to `max_rows` keeps its covariance."""
    generator, ranks = torch.Generator().manual_seed(seed), ranks_of(moments)
    # Few directions among many features mean copies of a few rows, which count once.
    has_copies = ~has_tails(moments) & (ranks > 0) & (2 * ranks < moments.means.shape[1])
    counts = moments.counts.where(~has_copies, ranks + 1).clamp_max(max_rows)
    scales = (counts - 1) / (moments.counts - 1).clamp_min(1)
    freedom = (counts - 1 - ranks).clamp_min(0) * has_tails(moments)  # degrees left for the tails
    tails = moments.tails.sum(1) * scales * (freedom > 0)
    root = moments.tail_root()[: int(freedom.sum())].float()
    root *= tails.sum().sqrt() / root.norm().clamp_min(1e-30)
    parts, noises = [], []
    for k, (count, rank) in enumerate(zip(counts.tolist(), ranks.tolist(), strict=True)):
        draws = torch.randn(count, rank + len(root), generator=generator)
        basis = torch.linalg.qr(torch.cat([torch.ones(count, 1), draws[:, :rank]], 1)).Q
        factors = moments.factors[k, : basis.shape[1] - 1] * scales[k].sqrt()
        parts.append(moments.means[k].float() + basis[:, 1:] @ factors)
        noise = draws[:, rank:] * (tails[k] / freedom[k].clamp_min(1)).sqrt()
        noises.append(noise - basis @ (basis.T @ noise))
    # A real tail is orthogonal to its class's factors, which would otherwise seem longer.
    for k, noise in enumerate(torch.linalg.qr(torch.cat(noises)).Q.split(counts.tolist())):
        tail, axes = noise @ root, normalize(moments.factors[k, : ranks[k]])
        outside = tail - tail @ axes.T @ axes
        parts[k] += outside * tail.norm() / outside.norm().clamp_min(1e-30)
    return torch.cat(parts), torch.arange(len(counts)).repeat_interleave(counts)
