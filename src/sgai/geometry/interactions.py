"""Pairs of columns that matter together, beyond what each does alone.

As in FAST (Lou et al., 2013), each pair cuts the rows into a grid. It interacts if the cells' sums
of an additive model's residuals are larger than chance would make them.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

MAX_BINS, MAX_TOTAL_BINS = 4, 1024
MAX_CLASSES = 3  # those with the largest residuals stand for all


def quantiles(rows: Tensor) -> Tensor:
    """Each of the (n, d) values as its rank in its column, from 0 to 1. Ties share their mean."""
    columns = rows.T.contiguous()
    ordered = columns.sort(1).values
    first, after = (torch.searchsorted(ordered, columns, right=side) for side in (False, True))
    return ((first + after) / (2 * len(rows))).T


def interacting_pairs(rows: Tensor, residuals: Tensor, count: int) -> Tensor:
    """At most (count, 2) columns, the strongest pair first. `residuals` are (K, n)."""
    d = rows.shape[1]
    n_bins = min(max(MAX_TOTAL_BINS // d, 2), MAX_BINS)
    bins = one_hot((quantiles(rows) * n_bins).long(), n_bins).flatten(1).float()  # (n, d · bins)
    n_classes = min(len(residuals) - 1, MAX_CLASSES)  # the residuals of all classes sum to 0
    residuals = residuals[residuals.norm(dim=1).topk(n_classes).indices]

    def by_cell(values: Tensor) -> Tensor:
        return ((bins.T * values) @ bins).view(d, n_bins, d, n_bins)

    variances = by_cell(residuals.square().sum(0))
    squares = torch.stack([by_cell(values).square_() for values in residuals]).sum(0)
    statistics = (squares / (variances + variances.mean() / 10 + 1e-12)).sum((1, 3))
    cells = (variances > 0).sum((1, 3)).clamp_min(1)
    # Wilson and Hilferty: the cube root of a χ² over its degrees of freedom is nearly normal.
    scores = (((statistics / cells) ** (1 / 3) - 1) * (4.5 * cells).sqrt()).triu(1).flatten()
    best = scores.topk(min(count, len(scores)))
    found = best.indices[best.values > math.sqrt(2 * math.log(d * (d - 1) / 2 + 1))]
    return torch.stack([found // d, found % d], 1)
