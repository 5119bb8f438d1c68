"""A head's earlier tuning, carried over to its changed statistics.

Synthetic rows are too regular to calibrate on. But they show well by what factor a change has
moved the distances and the best gains, and with that factor the earlier held-out rows still count.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from sgai.geometry.moments import rearranged
from sgai.models.embedding.head import (
    Evidence,
    Gains,
    Head,
    held_terms,
    log_shares,
    may_contrast,
)
from sgai.models.embedding.held_out import (
    best_gains,
    held_labels,
    row_shares,
)
from sgai.models.embedding.statistics import Statistics
from sgai.models.embedding.subspaces import Settings
from sgai.models.embedding.synthetic import Synthetic
from sgai.models.embedding.thresholds import Distances, held_distances

WRONG_SHARE = 0.005  # fixed, so that a synthetic gain does not depend on the number of rows
DOUBT = 0.5  # the standard error of a synthetic change, as a share of that change


class Earlier(NamedTuple):
    """A head's tuning, and the statistics that it was made for."""

    statistics: Statistics
    sources: Tensor  # (K,) each present class's number in those, or −1
    settings: Settings
    gains: Gains
    evidence: Evidence

    @classmethod
    def of(cls, statistics: Statistics, head: Head) -> "Earlier | None":
        sources = torch.arange(len(statistics.counts))
        return head.evidence and cls(statistics, sources, head.settings, head.gains, head.evidence)

    def as_tensors(self) -> dict[str, Tensor]:
        distances, *numbers = self.evidence
        tuning = torch.tensor([*self.settings, *self.gains, *numbers], dtype=torch.float64)
        held = {f"held_out.{name}": tensor for name, tensor in distances._asdict().items()}
        return held | {"tuning": tuning}

    @classmethod
    def from_tensors(
        cls, statistics: Statistics, tensors: Mapping[str, Tensor]
    ) -> "Earlier | None":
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


class Rehearsal(NamedTuple):
    """What tuning gives on synthetic rows."""

    distances: Distances
    gains: Tensor | None  # (1 or 2,) the best for each of the `held_terms`; None for one class


def rehearsal(
    synthetic: Synthetic, settings: Settings, old_counts: Tensor, with_contrasts: bool
) -> Rehearsal:
    """Only the classes with `old_counts` take part, each with that weight."""
    folds = synthetic.folds
    terms, labels = held_terms(folds, settings, with_contrasts, 0), held_labels(folds)
    counts, nearest = synthetic.counts, -terms[0].amax(1)
    distances = held_distances(folds, settings, nearest, counts, old_counts)
    distances = distances._replace(values=distances.values * synthetic.variance_ratio)
    terms[0] *= synthetic.variance_ratio
    is_old, is_class = old_counts[labels] > 1, old_counts > 0
    if not is_old.any() or is_class.sum() < 2:
        return Rehearsal(distances.only(is_old), None)
    labels, totals = (is_class.cumsum(0) - 1)[labels[is_old]], old_counts[is_class]
    scores, shares = terms[:, is_old][:, :, is_class], row_shares(labels, totals)
    gains, _ = best_gains(scores, log_shares(totals), labels, shares, WRONG_SHARE)
    return Rehearsal(distances.only(is_old), gains)


def carried_over(
    earlier: Earlier, synthetic: Synthetic, settings: Settings, max_rows: int
) -> tuple[Gains, Evidence, float]:
    """The earlier gains and evidence, each moved as the change has moved its synthetic twin.

    Also the factor by which the distances have moved.
    """
    old, share = earlier.statistics, earlier.evidence.contrast_share
    before = rehearsal(Synthetic.of(old, max_rows), earlier.settings, old.counts, share > 0)
    with_contrasts = share > 0 and may_contrast(len(synthetic.counts))
    kept_counts = rearranged(old.counts, earlier.sources)
    after = rehearsal(synthetic, settings, kept_counts, with_contrasts)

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
