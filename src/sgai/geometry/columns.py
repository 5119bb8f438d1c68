"""How likely each of a table's columns is to bear on the class."""

import math

import torch
from torch import Tensor

FAR = 30  # a standardised value beyond this is an outlier
EFFECT_SIZES = (2.0, 8.0, 32.0, 128.0)  # a real effect's prior variance, over that of chance
MAX_LOG_BAYES_FACTOR = 50


def chi_squares(activations: Tensor, labels: Tensor) -> Tensor:
    """For each of the centred (H, n) units: the variance between classes, over that of chance."""
    sums = torch.zeros(len(activations), int(labels.max()) + 1).index_add_(1, labels, activations)
    return chi_squares_from(sums, activations.square().mean(1), labels.bincount())


def chi_squares_from(class_sums: Tensor, variances: Tensor, class_sizes: Tensor) -> Tensor:
    return (class_sums.square() / class_sizes.clamp_min(1)).sum(1) / (variances + 1e-12)


def relevance(statistics: Tensor, columns: Tensor, n_classes: int) -> Tensor:
    """(d,) each column's posterior probability of bearing on the class, over the greatest.

    `statistics` are the (H,) χ² of units that each read one of the `columns`. A column's Bayes
    factor is the mean over its units, and the prior share of relevant columns is estimated by EM.
    """
    sizes = torch.tensor(EFFECT_SIZES, dtype=torch.float64)[:, None]
    log_factors = (statistics * sizes / (1 + sizes) - (n_classes - 1) * sizes.log1p()) / 2
    log_factors = log_factors.logsumexp(0) - math.log(len(sizes))
    factors = log_factors.clamp(-MAX_LOG_BAYES_FACTOR, MAX_LOG_BAYES_FACTOR).exp()
    evidence = (columns.bincount(factors) / columns.bincount()).log()
    share = torch.tensor(0.5, dtype=torch.float64)
    for _ in range(20):
        chances = (evidence + share.logit()).sigmoid()
        share = (chances.sum() + 1) / (len(chances) + 2)
    return (chances / chances.max()).float()
