"""From the statistics to a calibrated network: choose the settings on spare rows, then use all."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sgai._utils.devices import CPU
from sgai._utils.layers import Layer
from sgai.geometry.products import full_precision
from sgai.models.embedding import contrasts
from sgai.models.embedding.held_out import Fold, best_gains, draw_folds, row_shares
from sgai.models.embedding.layers import ClassScores, head_network
from sgai.models.embedding.selection import choose_settings
from sgai.models.embedding.statistics import Statistics
from sgai.models.embedding.subspaces import Settings, Whitener
from sgai.models.embedding.thresholds import fit_thresholds

CONTRAST_SHARES = torch.tensor([0, 0.25, 0.5, 0.75])  # of the logits


class Gains(NamedTuple):
    distances: float
    contrasts: float


class Head(NamedTuple):
    network: nn.Sequential  # from unprepared features to logits
    settings: Settings
    gains: Gains
    thresholds: Tensor | None  # see `fit_thresholds`; None if no class has two rows

    def ranks(self, counts: Tensor) -> Tensor:
        return (counts - 1).clamp_max(self.network.get_parameter("scores.directions").shape[1])

    def extras(self) -> dict[str, Tensor]:
        return {} if self.thresholds is None else {"thresholds": self.thresholds}


def fit_head(statistics: Statistics, totals: Tensor, settings: Settings | None = None) -> Head:
    """`totals` (K,) are the priors, up to a factor. Given `settings`, there is no linear term."""
    with full_precision(CPU):
        folds, log_prior = draw_folds(statistics), log_shares(totals)
        labels = torch.cat([fold.labels for fold in folds])
        shares, is_held_out = row_shares(labels, totals), bool((statistics.counts > 1).any())
        may_contrast = settings is None and is_held_out and 1 < len(totals) <= contrasts.MAX_CLASSES
        settings = settings or choose_settings(folds, log_prior, shares)
        terms = torch.cat(
            [held_terms(f, settings, may_contrast, statistics.seed) for f in folds], 1
        )
        thresholds = None
        if is_held_out:
            thresholds = fit_thresholds(statistics, folds, settings, terms[0].amax(1))
        del folds
        gains = choose_gains(terms, log_prior, labels, shares)
        network = final_network(statistics, settings, gains, log_prior)
        return Head(network, settings, gains, thresholds)


def log_shares(totals: Tensor) -> Tensor:
    """Finite even for a class of weight 0."""
    return (totals / totals.sum()).clamp_min(1e-30).log()


def held_terms(fold: Fold, settings: Settings, with_contrasts: bool, seed: int) -> Tensor:
    """(1 or 2, n, K) for the held-out rows: −d_k, and the linear term."""
    subspaces = fold.whitener.subspaces(settings)
    rows = linear(fold.rows, *subspaces.whitening)
    terms = [-subspaces.distances(rows, settings)]
    if with_contrasts:
        terms.append(linear(rows, *contrasts.fit_contrasts(subspaces, seed)))
    return torch.stack(terms)


def choose_gains(terms: Tensor, log_prior: Tensor, labels: Tensor, shares: Tensor) -> Gains:
    alone = best_gains(terms, log_prior, labels, shares)[0]
    if len(terms) == 1:
        return Gains(float(alone), 0)
    mixtures = torch.stack([1 - CONTRAST_SHARES, CONTRAST_SHARES], 1) * alone
    scores = torch.einsum("ct,tnk->cnk", mixtures, terms)
    gains, losses = best_gains(scores, log_prior, labels, shares)
    best = losses.argmin()
    return Gains(*(gains[best] * mixtures[best]).tolist())


def final_network(
    statistics: Statistics, settings: Settings, gains: Gains, log_prior: Tensor
) -> nn.Sequential:
    whitener = Whitener(statistics.all_moments(), statistics.prepare.n_embedded)
    subspaces = whitener.subspaces(settings)
    means, gain = subspaces.means, torch.tensor(float(gains.distances))
    term = Layer(torch.zeros_like(means), torch.zeros(len(means)))
    if gains.contrasts:
        term = contrasts.fit_contrasts(subspaces, statistics.seed)
    weight, bias = gains.contrasts * term.weight, gains.contrasts * term.bias + log_prior
    directions = subspaces.directions(settings)
    scores = ClassScores(means, directions, subspaces.discounts, gain, weight, bias)
    return head_network(statistics.prepare, subspaces.whitening, scores)
