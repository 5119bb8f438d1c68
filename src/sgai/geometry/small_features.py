"""A feature in other units can be so small that τ cuts it, however well it parts the classes.

Standardising would not do: the better a feature parts the classes, the less of its unit variance
is left within them. So it gets the spread that the other features have within a class.
"""

import torch
from torch import Tensor

from sgai.geometry.outliers import bulk
from sgai.geometry.source import RowSource

SMALL_RANGE_RATIO = 10
# A feature that is constant within each class counts as having this share of its whole spread.
MIN_WITHIN_SHARE = 0.1


def scales_for_small_features(
    source: RowSource, labels: Tensor, mean: Tensor, ranges: Tensor
) -> Tensor:
    """(d,) divisors, which are 1 but for the features with under a tenth of the largest range.

    A border pixel's range can be as small, but it has one value in nearly all rows, and stays.
    """
    low, high = bulk(source)
    is_large = SMALL_RANGE_RATIO * ranges >= ranges.max()
    is_small = ~is_large & (high - low > 4 * torch.finfo(low.dtype).eps * high.abs())
    if not is_small.any():
        return torch.ones_like(mean)
    spreads = within_class_spreads(source, labels, mean)
    usual = spreads[is_large].cpu().median().item()
    return (spreads / usual).to(mean).clamp(max=1).where(is_small, 1)


def within_class_spreads(source: RowSource, labels: Tensor, mean: Tensor) -> Tensor:
    """(d,) the root of each feature's sum of squares about the class means."""
    sizes = labels.bincount().clamp_min(1).to(mean.device)
    squares = torch.zeros_like(mean, dtype=torch.float64)
    sums = squares.new_zeros(len(sizes), len(mean))
    for chunk in source.own_chunks():
        rows = source.take(chunk).sub_(mean).double()
        sums.index_add_(0, labels[chunk].to(mean.device), rows)
        squares += rows.square_().sum(0)
    source.ranks.reduce(sums, squares)
    within = squares - (sums.square() / sizes[:, None]).sum(0)
    return within.maximum(MIN_WITHIN_SHARE**2 * squares).sqrt()
