"""Tunes a head again after rows or classes have changed, when only the new rows are at hand.

Synthetic rows are too regular to calibrate on. But they show well by what factor the change has
moved all distances, and with that factor the earlier held-out rows still count beside the new ones.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from sgai._utils.devices import CPU
from sgai.geometry.moments import MAX_RANK, rearranged
from sgai.geometry.products import full_precision
from sgai.models.embedding.head import (
    Evidence,
    Gains,
    Head,
    assembled,
    choose_gains,
    fisher_information,
    fit_head,
    held_terms,
    log_shares,
    may_contrast,
)
from sgai.models.embedding.held_out import Fold, best_gains, draw_folds, held_labels, row_shares
from sgai.models.embedding.masking import ranks_of
from sgai.models.embedding.selection import best_of, choose_settings
from sgai.models.embedding.statistics import Statistics
from sgai.models.embedding.subspaces import Settings
from sgai.models.embedding.synthetic import Synthetic, max_synthetic_rows
from sgai.models.embedding.thresholds import Distances, held_distances

CHANGED_SHARE = 1 / 3  # of the rows, before the settings are chosen again
# New rows choose them if they are this many or this share of all, in this share of the classes.
ENOUGH_ROWS, ENOUGH_SHARE = 200, 1 / 4
# The log loss that other settings must save: in sum on real rows, and on average on synthetic ones.
REAL_MARGIN, SYNTHETIC_MARGIN, SMALL_MARGIN = 3.0, 0.1, 0.01
USUAL_SHARE = 0.5  # of the linear term, where held-out embeddings choose it
CONFUSED_LOSS = 0.2  # synthetic twins of real embeddings stay far below it
WRONG_SHARE = 0.005  # fixed, so that a synthetic gain does not depend on the number of rows
DOUBT = 0.5  # the standard error of a gain's change, as a share of that change
LOG_FACTORS = (-8.0, 8.0)  # by which new rows may change the gains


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


def updated_head(
    statistics: Statistics, totals: Tensor, stored: Statistics, earlier: Earlier
) -> Head:
    """Like `fit_head`, for statistics whose spare rows are all newer than `earlier`."""
    counts, old_counts = statistics.counts, rearranged(earlier.statistics.counts, earlier.sources)
    if (old_counts < 2).all():  # no row that was held out is left
        return fit_head(statistics, totals, stored=stored)
    with full_precision(CPU):
        unseen = statistics.absorbing(is_repeated(statistics, earlier))
        folds = draw_folds(unseen, ranks_of(stored.moments) == 0)
        max_rows = max_synthetic_rows(earlier.statistics, stored)
        synthetic = Synthetic.of(stored, max_rows)

        n_rows, n_kept = int(counts.sum()), int(old_counts.sum())
        n_removed = int(earlier.statistics.counts.sum()) - n_kept
        n_changed = earlier.evidence.n_changed + n_rows - n_kept + n_removed
        is_due, labels = n_changed >= CHANGED_SHARE * n_rows, held_labels(folds)
        is_chosen_anew = is_due and can_choose(labels, counts)
        # What the removed rows chose may not suit the others at all.
        is_doubtful = n_removed >= CHANGED_SHARE * n_kept
        settings = chosen = earlier.settings
        if is_chosen_anew:
            settings = chosen = better_settings(settings, folds, totals, REAL_MARGIN / len(labels))
        if is_due and not (is_chosen_anew and 2 * len(labels.unique()) > len(counts)):
            margin = SMALL_MARGIN if is_doubtful else SYNTHETIC_MARGIN
            settings = better_settings(settings, synthetic.folds, totals, margin)

        gains, evidence = carried_over(earlier, synthetic, settings, max_rows)
        evidence = evidence._replace(n_changed=0 if is_chosen_anew else n_changed)
        if (settings != chosen or is_doubtful) and may_contrast(len(counts)) and not is_chosen_anew:
            least = USUAL_SHARE if settings != chosen else 0
            gains, evidence = with_share(gains, evidence, synthetic, settings, totals, least)
        del synthetic
        if folds:
            new = NewRows(folds, counts, counts - old_counts, statistics.seed)
            gains, evidence = with_new_rows(gains, evidence, new, settings, totals, is_chosen_anew)
        return assembled(stored, settings, gains, log_shares(totals), evidence)


def is_repeated(statistics: Statistics, earlier: Earlier) -> Tensor:
    """(K, m) the spare rows that lie in their class's earlier span, and so are given again."""
    moments, is_found = earlier.statistics.moments, torch.zeros_like(statistics.is_spare)
    ranks, width = ranks_of(moments), moments.means.shape[1]
    for k, old in enumerate(earlier.sources.tolist()):
        if old >= 0 and moments.counts[old] <= width and statistics.is_spare[k].any():
            offsets = statistics.spare_rows[k] - moments.means[old].float()
            axes = normalize(moments.factors[old, : ranks[old]])
            rests = offsets - offsets @ axes.T @ axes
            is_found[k] = rests.norm(dim=1) <= 1e-3 * offsets.norm(dim=1) + 1e-6
    return is_found & statistics.is_spare


def can_choose(labels: Tensor, counts: Tensor) -> bool:
    """Whether held-out rows with these labels speak for all classes."""
    classes, n_rows = labels.unique(), int(counts.sum())
    is_enough = len(labels) >= min(ENOUGH_ROWS, ENOUGH_SHARE * n_rows)
    return is_enough and len(classes) >= max(ENOUGH_SHARE * len(counts), 2)


def better_settings(
    kept: Settings, folds: Sequence[Fold], totals: Tensor, margin: float
) -> Settings:
    arguments = folds, log_shares(totals), row_shares(held_labels(folds), totals)
    best = choose_settings(*arguments)
    return best.settings if best.loss + margin < best_of([kept], *arguments).loss else kept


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
) -> tuple[Gains, Evidence]:
    """The earlier gains and evidence, each moved as the change has moved its synthetic twin."""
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
    return gains, Evidence(distances, information, share, 0)


def remixed(gains: Gains, evidence: Evidence, mix: Gains, share: float) -> tuple[Gains, Evidence]:
    """Gains in the proportion of `mix`, whose logits are about as large as before."""
    alone = gains.distances / (1 - evidence.contrast_share)
    return mix.times(alone * (1 - share) / mix.distances), evidence._replace(contrast_share=share)


def with_share(
    gains: Gains,
    evidence: Evidence,
    synthetic: Synthetic,
    settings: Settings,
    totals: Tensor,
    least: float,
) -> tuple[Gains, Evidence]:
    """Sets the linear term's share with no real rows. One above `least` is kept, if in doubt.

    Synthetic rows can judge it only if they are many and often confused. Otherwise they need no
    such term where real ones do, and it gets its usual share unless that does clear harm.
    """
    terms, labels = held_terms(synthetic.folds, settings, True, 0), held_labels(synthetic.folds)
    arguments = log_shares(totals), labels, row_shares(labels, totals)
    alone, losses = best_gains(terms, *arguments)
    if losses[0] > CONFUSED_LOSS and synthetic.counts.median() > MAX_RANK:
        return remixed(gains, evidence, *choose_gains(terms, *arguments))
    mix = Gains(float(alone[0]) * (1 - USUAL_SHARE), float(alone[1]) * USUAL_SHARE)
    does_harm = best_gains(mix.scores(terms)[None], *arguments)[1] > losses[0] + SYNTHETIC_MARGIN
    if does_harm or evidence.contrast_share > least:
        return gains, evidence
    return remixed(gains, evidence, mix, USUAL_SHARE)


class NewRows(NamedTuple):
    folds: list[Fold]  # which hold out only new rows
    counts: Tensor  # (K,) of all rows
    new_counts: Tensor
    seed: int


def with_new_rows(
    gains: Gains, evidence: Evidence, new: NewRows, settings: Settings, totals: Tensor, remix: bool
) -> tuple[Gains, Evidence]:
    """With `remix`, they also choose the linear term's share."""
    folds, counts, new_counts, seed = new
    with_contrasts = evidence.contrast_share > 0 or (remix and may_contrast(len(counts)))
    terms, labels = held_terms(folds, settings, with_contrasts, seed), held_labels(folds)
    shares, log_prior = row_shares(labels, totals * new_counts / counts), log_shares(totals)
    if remix:
        gains, evidence = remixed(gains, evidence, *choose_gains(terms, log_prior, labels, shares))
    distances = held_distances(folds, settings, -terms[0].amax(1), counts, new_counts)
    weights, information = shares * distances.weights.sum(), evidence.information
    gains = gains.times(
        gain_factor(gains.scores(terms), log_prior, labels, weights, information, int(counts.sum()))
    )
    information += fisher_information(gains.scores(terms), log_prior, weights)
    distances = evidence.distances.joined(distances)
    return gains, evidence._replace(distances=distances, information=information)


def gain_factor(
    scores: Tensor,
    log_prior: Tensor,
    labels: Tensor,
    weights: Tensor,
    information: float,
    n_rows: int,
) -> float:
    """The factor for the (n, K) scores with the least log loss, on these rows and the earlier ones.

    Those count as a parabola of curvature `information`, as in Laplace's approximation. These stand
    for `weights` rows each, and get their share of the imagined wrong row of `best_gains`.
    """
    if scores.shape[1] < 2:
        return 1
    best, total = scores.topk(2).values, float(weights.sum())
    gap = float((best[:, 0] - best[:, 1]).median())
    imagined = total**2 / n_rows / (total**2 / float(weights.square().sum()) + 2)

    def loss(log_factor: float) -> float:
        logits = math.exp(log_factor) * scores.double() + log_prior
        own = float(cross_entropy(logits, labels, reduction="none") @ weights.double())
        return own + imagined * gap * math.exp(log_factor) + information * log_factor**2 / 2

    return math.exp(minimize_scalar(loss, bounds=LOG_FACTORS, options={"xatol": 1e-3}).x)
