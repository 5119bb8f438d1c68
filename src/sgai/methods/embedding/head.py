"""From the statistics to a calibrated network: choose the settings on spare rows, then use all."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sgai._utils.devices import CPU
from sgai.core.networks import Layer
from sgai.core.products import full_precision
from sgai.core.target import Target
from sgai.linear.descent import Dense
from sgai.linear.losses import fit_by_sketch
from sgai.methods.embedding.held_out import (
    Distances,
    Fold,
    best_gains,
    choose_settings,
    draw_folds,
    held_distances,
    held_labels,
    row_shares,
)
from sgai.methods.embedding.layers import ClassScores, head_network
from sgai.methods.embedding.statistics import Statistics, ranks_of
from sgai.methods.embedding.subspaces import PooledWhitener, Settings, Subspaces

CONTRAST_SHARES = torch.tensor([0, 0.25, 0.5, 0.75])  # of the logits

MAX_CONTRASTED_CLASSES = 256  # the cost is quadratic in them
MAX_AXES = 16
LOSS_PER_ROW, MAX_ROWS = 30, 100  # a class's loss against ½‖W‖², for points of unit length


class Gains(NamedTuple):
    distances: float
    contrasts: float

    def times(self, factor: float) -> "Gains":
        return Gains(self.distances * factor, self.contrasts * factor)

    def scores(self, terms: Tensor) -> Tensor:
        """(n, K) logits less the prior, from `held_terms`."""
        return torch.einsum("t,tnk->nk", torch.tensor(self[: len(terms)]), terms)


class Evidence(NamedTuple):
    """What held-out rows have shown, which an update needs when they are gone."""

    distances: Distances
    information: float  # Fisher's, about the logarithm of the gains
    contrast_share: float
    n_changed: int  # rows added or removed since real rows chose the settings


class Head(NamedTuple):
    network: nn.Sequential  # from unprepared features to logits
    settings: Settings
    gains: Gains
    thresholds: Tensor | None  # see `Distances.thresholds`; None if no class has two rows
    evidence: Evidence | None = None  # None in that case too

    def ranks(self) -> Tensor:
        lengths = self.network.get_parameter("scores.directions").norm(dim=2)
        return (lengths > 1e-4 * lengths[:, :1]).sum(1)

    def extras(self) -> dict[str, Tensor]:
        return {} if self.thresholds is None else {"thresholds": self.thresholds}


def fit_head(
    statistics: Statistics,
    totals: Tensor,
    settings: Settings | None = None,
    stored: Statistics | None = None,
) -> Head:
    """`totals` (K,) are the priors, up to a factor. Given `settings`, there is no linear term.

    The network is made from `stored`, which is `statistics.without_rows()`, or else from all.
    """
    with full_precision(CPU):
        folds = draw_folds(statistics, ranks_of(stored.moments) == 0 if stored else None)
        labels, log_prior, counts = held_labels(folds), log_shares(totals), statistics.counts
        shares, is_held_out = row_shares(labels, totals), bool((counts > 1).any())
        with_contrasts = settings is None and is_held_out and may_contrast(len(totals))
        settings = settings or choose_settings(folds, log_prior, shares).settings
        terms = held_terms(folds, settings, with_contrasts, statistics.seed)
        gains, share = choose_gains(terms, log_prior, labels, shares)
        evidence = None
        if is_held_out:
            distances = held_distances(folds, settings, -terms[0].amax(1), counts, counts)
            information = fisher_information(gains.scores(terms), log_prior, shares)
            n_rows = int(counts.sum())  # those of a single class choose nothing
            evidence = Evidence(distances, information * n_rows, share, n_rows * (len(counts) < 2))
        del folds, terms
        return assembled(stored or statistics, settings, gains, log_prior, evidence)


def assembled(
    statistics: Statistics,
    settings: Settings,
    gains: Gains,
    log_prior: Tensor,
    evidence: Evidence | None,
) -> Head:
    network = final_network(statistics, settings, gains, log_prior)
    if evidence is None:
        return Head(network, settings, gains, None)
    counts = statistics.counts
    thresholds = evidence.distances.thresholds(statistics.prior_counts / counts)
    distances = evidence.distances.sampled(int(counts.sum()))
    return Head(network, settings, gains, thresholds, evidence._replace(distances=distances))


def may_contrast(n_classes: int) -> bool:
    return 1 < n_classes <= MAX_CONTRASTED_CLASSES


def log_shares(totals: Tensor) -> Tensor:
    """Finite even for a class of weight 0."""
    return (totals / totals.sum()).clamp_min(1e-30).log()


def held_terms(
    folds: Sequence[Fold], settings: Settings, with_contrasts: bool, seed: int
) -> Tensor:
    """(1 or 2, n, K) for the held-out rows: −d_k, and the linear term."""

    def terms_of(fold: Fold) -> Tensor:
        subspaces = fold.whitener.subspaces(settings)
        rows = subspaces.whiten(fold.rows)
        terms = [-subspaces.distances(rows, settings)]
        if with_contrasts:
            terms.append(linear(rows, *fit_contrasts(subspaces, seed)))
        return torch.stack(terms)

    return torch.cat([*map(terms_of, folds)], 1)


def choose_gains(
    terms: Tensor, log_prior: Tensor, labels: Tensor, shares: Tensor
) -> tuple[Gains, float]:
    """Also the linear term's share of the logits."""
    alone = best_gains(terms, log_prior, labels, shares)[0]
    if len(terms) == 1:
        return Gains(float(alone), 0), 0
    mixtures = torch.stack([1 - CONTRAST_SHARES, CONTRAST_SHARES], 1) * alone
    scores = torch.einsum("ct,tnk->cnk", mixtures, terms)
    gains, losses = best_gains(scores, log_prior, labels, shares)
    best = losses.argmin()
    return Gains(*(gains[best] * mixtures[best]).tolist()), float(CONTRAST_SHARES[best])


def fisher_information(scores: Tensor, log_prior: Tensor, weights: Tensor) -> float:
    """The weighted log loss's curvature in the logarithm of a factor for the (n, K) scores."""
    probs = (scores + log_prior).softmax(1)
    deviations = scores - (probs * scores).sum(1, keepdim=True)
    return float((probs * deviations.square()).sum(1) @ weights)


def final_network(
    statistics: Statistics, settings: Settings, gains: Gains, log_prior: Tensor
) -> nn.Sequential:
    whitener = PooledWhitener(statistics.all_moments(), statistics.prepare.n_embedded)
    subspaces = whitener.subspaces(settings, as_layer=True)
    means, gain = subspaces.means, torch.tensor(float(gains.distances))
    term = Layer(torch.zeros_like(means), torch.zeros(len(means)))
    if gains.contrasts:
        term = fit_contrasts(subspaces, statistics.seed)
    weight, bias = gains.contrasts * term.weight, gains.contrasts * term.bias + log_prior
    directions = subspaces.directions(settings)
    scores = ClassScores(means, directions, subspaces.discounts, gain, weight, bias)
    return head_network(statistics.prepare, whitener.layer(settings), scores)


def fit_contrasts(subspaces: Subspaces, seed: int) -> Layer:
    """A linear term that tells similar classes apart, fitted to the subspaces and to no rows.

    d_k describes each class by itself. Softmax regression sees all classes at once, and a few
    points with each class's mean and variances serve it about as well as the rows would.

    From whitened rows to logits. Its points are μ ± √r σ_i v_i for r axes of each class.
    """
    means, axes, counts = subspaces.means, subspaces.axes[:, :MAX_AXES], subspaces.counts
    n_classes, n_axes, _ = axes.shape
    ranks = (counts - 1).clamp(1, n_axes)
    labels, numbers = (torch.arange(n_axes) < ranks[:, None]).nonzero().T
    steps = axes[labels, numbers] * ranks[labels, None].sqrt()
    points, labels = torch.cat([means[labels] + steps, means[labels] - steps]), labels.repeat(2)
    length = points.square().sum(1).mean().sqrt().clamp_min(1e-6)
    design = Dense(torch.cat([points.T / length, torch.ones(1, len(points))]))
    loss = Target.numbered(labels, n_classes).loss(0.5 / ranks[labels])
    penalty = 1 / (LOSS_PER_ROW * counts.median().clamp_max(MAX_ROWS))
    start, generator = torch.zeros(n_classes, len(design.values)), torch.Generator()
    (weights,) = fit_by_sketch(
        design,
        loss,
        torch.ones(len(design.values)),
        penalty[None],
        start,
        generator.manual_seed(seed),
    )
    return Layer(weights[:, :-1] / length, weights[:, -1].clone())
