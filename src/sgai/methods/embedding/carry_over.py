"""A head's earlier tuning, carried over to its changed statistics.

Synthetic rows are too regular to calibrate on. But they show well by what factor a change has
moved the distances and the best gains, and with that factor the earlier held-out rows still count.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgai._utils.devices import CPU
from sgai.core.source import RowSource
from sgai.geometry.moments import Moments, rearranged
from sgai.methods.embedding.head import Evidence, Gains, Head, held_terms, log_shares, may_contrast
from sgai.methods.embedding.held_out import (
    Distances,
    Fold,
    best_gains,
    draw_folds,
    held_distances,
    held_labels,
    row_shares,
)
from sgai.methods.embedding.statistics import Statistics, has_tails, ranks_of
from sgai.methods.embedding.subspaces import Settings

WRONG_SHARE = 0.005  # fixed, so that a synthetic gain does not depend on the number of rows
DOUBT = 0.5  # the standard error of a synthetic change, as a share of that change

ROWS_PER_FEATURE, MIN_ROWS, MIN_CLASS_ROWS = 40, 4000, 100


class Tuning(NamedTuple):
    """A head's tuning, and the statistics that it was made for."""

    statistics: Statistics
    sources: Tensor  # (K,) each present class's number in those, or −1
    settings: Settings
    gains: Gains
    evidence: Evidence

    @classmethod
    def of(cls, statistics: Statistics, head: Head) -> "Tuning | None":
        sources = torch.arange(len(statistics.counts))
        return head.evidence and cls(statistics, sources, head.settings, head.gains, head.evidence)

    def as_tensors(self) -> dict[str, Tensor]:
        distances, *numbers = self.evidence
        tuning = torch.tensor([*self.settings, *self.gains, *numbers], dtype=torch.float64)
        held = {f"held_out.{name}": tensor for name, tensor in distances._asdict().items()}
        return held | {"tuning": tuning}

    @classmethod
    def from_tensors(cls, statistics: Statistics, tensors: Mapping[str, Tensor]) -> "Tuning | None":
        if "tuning" not in tensors:
            return None
        numbers = tensors["tuning"].tolist()
        shrinkage, gamma, rank, weight, *gains, information, share, n_changed = numbers
        distances = Distances(*(tensors[f"held_out.{name}"] for name in Distances._fields))
        evidence = Evidence(distances, information, share, int(n_changed))
        settings = Settings(shrinkage, gamma, int(rank), weight)
        sources = torch.arange(len(statistics.counts))
        return cls(statistics, sources, settings, Gains(*gains), evidence)

    def renumbered(self, distances: Distances) -> Distances:
        """Those of the classes that remain, with their present numbers."""
        is_kept, numbers = self.sources >= 0, torch.full_like(self.statistics.counts, -1)
        numbers[self.sources[is_kept]] = is_kept.nonzero()[:, 0]
        labels = numbers[distances.labels]
        return distances._replace(labels=labels).only((labels >= 0) & (distances.weights > 0))


class Synthetic(NamedTuple):
    """Made-up rows that have the classes' moments, in place of training rows that are gone.

    Given its mean and scatter, every rotation of a Gaussian sample among its rows is equally
    likely. These rows are nearly one such rotation, so a head overfits them as it would the real
    ones.
    """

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


class SyntheticTuning(NamedTuple):
    """What tuning gives on synthetic rows."""

    distances: Distances
    gains: Tensor | None  # (1 or 2,) the best for each of the `held_terms`; None for one class


def synthetic_tuning(
    synthetic: Synthetic, settings: Settings, old_counts: Tensor, with_contrasts: bool
) -> SyntheticTuning:
    """Only the classes with `old_counts` take part, each with that weight."""
    folds = synthetic.folds
    terms, labels = held_terms(folds, settings, with_contrasts, 0), held_labels(folds)
    counts, nearest = synthetic.counts, -terms[0].amax(1)
    distances = held_distances(folds, settings, nearest, counts, old_counts)
    distances = distances._replace(values=distances.values * synthetic.variance_ratio)
    terms[0] *= synthetic.variance_ratio
    is_old, is_class = old_counts[labels] > 1, old_counts > 0
    if not is_old.any() or is_class.sum() < 2:
        return SyntheticTuning(distances.only(is_old), None)
    labels, totals = (is_class.cumsum(0) - 1)[labels[is_old]], old_counts[is_class]
    scores, shares = terms[:, is_old][:, :, is_class], row_shares(labels, totals)
    gains, _ = best_gains(scores, log_shares(totals), labels, shares, WRONG_SHARE)
    return SyntheticTuning(distances.only(is_old), gains)


def carried_over(
    earlier: Tuning, synthetic: Synthetic, settings: Settings, max_rows: int
) -> tuple[Gains, Evidence, float]:
    """The earlier gains and evidence, each moved by the factor that the synthetic rows show.

    Also the factor by which the distances have moved.
    """
    old, share = earlier.statistics, earlier.evidence.contrast_share
    before = synthetic_tuning(Synthetic.of(old, max_rows), earlier.settings, old.counts, share > 0)
    with_contrasts = share > 0 and may_contrast(len(synthetic.counts))
    kept_counts = rearranged(old.counts, earlier.sources)
    after = synthetic_tuning(synthetic, settings, kept_counts, with_contrasts)

    distances = earlier.renumbered(earlier.evidence.distances)
    drift = after.distances.mean() / earlier.renumbered(before.distances).mean()
    if len(distances.values):
        distances = distances._replace(values=distances.values * drift)
    else:  # the sample holds no row of the classes that remain
        distances = after.distances
    ratios = [1 / drift, 1.0]
    if after.gains is not None and before.gains is not None:
        ratios = (after.gains / before.gains[: len(after.gains)]).tolist()
    gains = Gains(earlier.gains.distances * ratios[0], earlier.gains.contrasts * ratios[-1])
    if not with_contrasts:
        gains, share = Gains(gains.distances / (1 - share), 0), 0
    information = earlier.evidence.information
    information /= 1 + information * (DOUBT * math.log(ratios[0])) ** 2  # as in a Kalman filter
    return gains, Evidence(distances, information, share, 0), drift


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
    if moments.floor:  # it has all directions, so random ones serve
        noise = torch.randn(int(freedom.sum()) - len(root), root.shape[1], generator=generator)
        root = torch.cat([root, normalize(noise) * moments.floor.sqrt()])[: root.shape[1]]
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
