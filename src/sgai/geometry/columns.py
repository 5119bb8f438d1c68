"""A table's columns: their centres and scales, and how likely each is to bear on the class."""

import math

import torch
from torch import Tensor

from sgai.geometry.source import RowSource, sample
from sgai.geometry.standardizer import Standardizer

MEDIAN_VALUES, MIN_MEDIAN_ROWS = 2**22, 25
EFFECT_SIZES = (2.0, 8.0, 32.0, 128.0)  # a real effect's prior variance, over that of chance
MAX_LOG_BAYES_FACTOR = 50


def column_standardizer(source: RowSource) -> Standardizer:
    """Takes off the median, and divides by the root mean square of the values that differ from it.

    So a 0/1 column stays one, however rare its ones, and a sparse matrix stays sparse.
    """
    rows = torch.arange(len(source))
    size = max(MEDIAN_VALUES // source.n_features, MIN_MEDIAN_ROWS)
    median = source.take(sample(rows, size, seed=0)).median(0).values
    squares = torch.zeros(len(median), dtype=torch.float64)
    counts = torch.zeros(len(median), dtype=torch.long)
    for chunk in source.chunks(rows):
        counts += chunk.sub_(median).count_nonzero(0)
        squares += chunk.double().square_().sum(0)
    scale = (squares / counts.clamp_min(1)).sqrt().to(median)
    # A column that varies only by rounding counts as constant.
    is_varied = scale > 4 * torch.finfo(median.dtype).eps * median.abs()
    return Standardizer(median, scale.where(is_varied, median.abs().clamp_min(1)))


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
