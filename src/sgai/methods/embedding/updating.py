"""Tunes a head again after rows or classes have changed, when only the new rows are at hand."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgai._utils.devices import CPU
from sgai.core.products import full_precision
from sgai.core.target import Target
from sgai.geometry.moments import MAX_RANK, rearranged
from sgai.linear.calibration import fit_gains
from sgai.methods.embedding.carry_over import (
    DOUBT,
    Synthetic,
    Tuning,
    carried_over,
    max_synthetic_rows,
)
from sgai.methods.embedding.head import (
    CONTRAST_SHARES,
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
from sgai.methods.embedding.held_out import (
    GAMMAS,
    Distances,
    Fold,
    best_gains,
    best_of,
    choose_settings,
    draw_folds,
    held_distances,
    held_labels,
    row_shares,
    row_totals,
)
from sgai.methods.embedding.statistics import Statistics, ranks_of
from sgai.methods.embedding.subspaces import Settings

CHANGED_SHARE = 1 / 3  # of the rows, before the settings are chosen again
# New rows choose them if they are this many or this share of all, in this share of the classes.
ENOUGH_ROWS, ENOUGH_SHARE = 200, 1 / 4
# The log loss that other settings must save: in sum on real rows, and on average on synthetic ones.
REAL_MARGIN, SYNTHETIC_MARGIN, SMALL_MARGIN = 3.0, 0.1, 0.01
USUAL_SHARE = 0.5  # of the linear term, where held-out embeddings choose it
CONFUSED_LOSS = 0.2  # synthetic rows of real embeddings stay far below it

LOG_FACTORS = (-8.0, 8.0)  # by which new rows may change the gains


def updated_head(
    statistics: Statistics, totals: Tensor, stored: Statistics, earlier: Tuning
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
        is_switched, is_young = settings != chosen, 2 * counts < stored.prior_counts
        gamma = settings.gamma
        if is_young[labels].any() and not is_chosen_anew:
            settings = fair_settings(settings, folds, synthetic.folds, totals, is_young)

        gains, evidence, drift = carried_over(earlier, synthetic, settings, max_rows)
        evidence = evidence._replace(n_changed=0 if is_chosen_anew else n_changed)
        if (is_switched or is_doubtful) and may_contrast(len(counts)) and not is_chosen_anew:
            least = USUAL_SHARE if is_switched else 0
            gains, evidence = with_share(gains, evidence, synthetic, settings, totals, least)
        del synthetic
        if settings.gamma < gamma:
            gains, evidence = with_lower_share(gains, evidence, folds, settings, totals)
        if folds:
            new = NewRows(folds, counts, counts - old_counts, statistics.seed, drift)
            gains, evidence = with_new_rows(gains, evidence, new, settings, totals, is_chosen_anew)
        return assembled(stored, settings, gains, log_shares(totals), evidence)


def is_repeated(statistics: Statistics, earlier: Tuning) -> Tensor:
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
    """Whether held-out rows with these labels represent all classes."""
    classes, n_rows = labels.unique(), int(counts.sum())
    is_enough = len(labels) >= min(ENOUGH_ROWS, ENOUGH_SHARE * n_rows)
    return is_enough and len(classes) >= max(ENOUGH_SHARE * len(counts), 2)


def better_settings(
    kept: Settings, folds: Sequence[Fold], totals: Tensor, margin: float
) -> Settings:
    arguments = folds, log_shares(totals), row_shares(held_labels(folds), totals)
    best = choose_settings(*arguments)
    return best.settings if best.loss + margin < best_of([kept], *arguments).loss else kept


def fair_settings(
    kept: Settings, real: list[Fold], synthetic: list[Fold], totals: Tensor, is_young: Tensor
) -> Settings:
    """Lowers γ if that pays: a class that is added with few rows has few directions to gain by.

    Those classes, which the (K,) `is_young` marks, are judged on real rows.
    """
    real_totals = row_totals(held_labels(real), totals * is_young)
    weights = torch.cat([real_totals, row_totals(held_labels(synthetic), totals * ~is_young)])
    arguments = real + synthetic, log_shares(totals), weights / weights.sum()
    best = best_of([kept._replace(gamma=g) for g in GAMMAS if g <= kept.gamma], *arguments)
    return best.settings if best.loss + SMALL_MARGIN < best_of([kept], *arguments).loss else kept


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
    for `weights` rows each, and get their share of the pseudo-row of `best_gains`.
    """
    if scores.shape[1] < 2:
        return 1
    best, total = scores.topk(2).values, float(weights.sum())
    gap = float((best[:, 0] - best[:, 1]).median())
    pseudo = total**2 / n_rows / (total**2 / float(weights.square().sum()) + 2)

    target, penalty = Target.numbered(labels, scores.shape[1]), pseudo * gap
    factor, _ = fit_gains(
        scores[None].double(),
        target,
        weights.double(),
        log_prior,
        log_bounds=LOG_FACTORS,
        penalty=penalty,
        information=information,
    )
    return float(factor)
