"""Adds what an update's own held-out rows show to the gains and the evidence."""

import math
from typing import NamedTuple

from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy

from sgai.models.embedding.earlier import DOUBT
from sgai.models.embedding.head import (
    CONTRAST_SHARES,
    Evidence,
    Gains,
    choose_gains,
    fisher_information,
    held_terms,
    log_shares,
    may_contrast,
)
from sgai.models.embedding.held_out import (
    Fold,
    held_labels,
    row_shares,
)
from sgai.models.embedding.subspaces import Settings
from sgai.models.embedding.thresholds import Distances, held_distances

LOG_FACTORS = (-8.0, 8.0)  # by which new rows may change the gains


class NewRows(NamedTuple):
    folds: list[Fold]  # which hold out only new rows
    counts: Tensor  # (K,) of all rows
    new_counts: Tensor
    seed: int
    drift: float  # the factor by which the earlier distances were moved


def with_new_rows(
    gains: Gains, evidence: Evidence, new: NewRows, settings: Settings, totals: Tensor, remix: bool
) -> tuple[Gains, Evidence]:
    """With `remix`, they also choose the linear term's share."""
    folds, counts, new_counts, seed, drift = new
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
    distances = merged(evidence.distances, distances, drift, len(counts))
    return gains, evidence._replace(distances=distances, information=information)


def remixed(gains: Gains, evidence: Evidence, mix: Gains, share: float) -> tuple[Gains, Evidence]:
    """Gains in the proportion of `mix`, whose logits are about as large as before."""
    alone = gains.distances / (1 - evidence.contrast_share)
    return mix.times(alone * (1 - share) / mix.distances), evidence._replace(contrast_share=share)


def with_lower_share(
    gains: Gains, evidence: Evidence, folds: list[Fold], settings: Settings, totals: Tensor
) -> tuple[Gains, Evidence]:
    """The linear term too favours classes with many directions. New rows may lower it one step."""
    share, labels, step = evidence.contrast_share, held_labels(folds), float(CONTRAST_SHARES[1])
    if share <= step:
        return gains, evidence
    terms, lower = held_terms(folds, settings, True, 0), share - step
    if choose_gains(terms, log_shares(totals), labels, row_shares(labels, totals))[1] > lower:
        return gains, evidence
    gains = Gains(gains.distances * (1 - lower) / (1 - share), gains.contrasts * lower / share)
    return gains, evidence._replace(contrast_share=lower)


def merged(old: Distances, new: Distances, drift: float, n_classes: int) -> Distances:
    """The further the old ones have drifted, the more new rows of their classes replace them."""
    old_totals, new_totals = (d.labels.bincount(d.weights, n_classes).float() for d in (old, new))
    is_shared = (old_totals > 0) & (new_totals > 0)
    # The precision of the new rows' mean, against that of the drift.
    spread = float((new.joined(old).values / new.joined(old).mean()).var(correction=0)) + 1e-6
    odds = int(is_shared[new.labels].sum()) / spread * (DOUBT * math.log(drift)) ** 2
    moved = old_totals * is_shared * odds / (1 + odds)
    old = old._replace(weights=old.weights * (1 - moved / old_totals)[old.labels])
    return old.joined(new._replace(weights=new.weights * (1 + moved / new_totals)[new.labels]))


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
