"""Finds the columns of whole numbers that may be keys, such as stores or postcodes.

A key's neighbouring values have nothing in common, so no smooth gate can follow its effect. This
only spares the work for other columns: held-out rows decide whether a key is used.
"""

import torch
from torch import Tensor

from sgai.core.scaling import Matrix, robust_standardize
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.methods.tabular.columns import FAR, dense_part
from sgai.methods.tabular.steps import MAX_STEPS

MIN_VALUES = MAX_STEPS + 2  # fewer get a step each
MIN_ROWS_PER_VALUE = 1.5
MIN_DEVIATIONS = 4  # by which neighbours must differ more than chance has them
MIN_ROUGHNESS = 0.4  # neighbours' differences, as a share of those between distant values


def likely_keys(source: RowSource, target: Target) -> list[int]:
    """Among the features of these unstandardised rows."""
    rows = source.take(torch.arange(len(source))).float()
    if not (columns := recurring_whole_numbers(rows)):
        return []
    residuals = linear_residuals(robust_standardize(source)[0], target)
    return [column for column in columns if acts_as_key(rows[:, column], residuals)]


def recurring_whole_numbers(rows: Tensor) -> list[int]:
    is_usual = (rows == rows.round()) | (rows == rows.median(0).values)  # gaps hold the median
    whole = is_usual.all(0) & (rows.amax(0) - rows.amin(0) >= MIN_VALUES - 1)
    return [
        column
        for column in whole.nonzero()[:, 0].tolist()
        if MIN_VALUES <= len(rows[:, column].unique()) <= len(rows) / MIN_ROWS_PER_VALUE
    ]


def linear_residuals(matrix: Matrix, target: Target) -> Tensor:
    """(n, outputs) what a linear model leaves, among which a key's effect is easier to see."""
    rows = dense_part(matrix, *map(torch.arange, matrix.shape)).clamp(-FAR, FAR)
    rows, values = rows - rows.mean(0), target.matrix() - target.matrix().mean(0)
    gram = (rows.T @ rows).double() + 1e-3 * len(rows) * torch.eye(rows.shape[1])
    return values - rows @ torch.linalg.solve(gram, (rows.T @ values).double()).float()


def acts_as_key(column: Tensor, residuals: Tensor) -> bool:
    """Whether neighbouring values' mean residuals differ, and about as much as any others' do."""
    _, numbers, counts = column.unique(return_inverse=True, return_counts=True)
    residuals = residuals.double()
    means = residuals.new_zeros(len(counts), residuals.shape[1]).index_add_(0, numbers, residuals)
    means /= counts[:, None]
    within = numbers.bincount((residuals - means[numbers]).square().sum(1))

    def differences(shift: int) -> tuple[float, Tensor]:
        """Between each value's rows and a later one's: a usual sum of squares, and χ² ratios.

        Where a pair's rows are alike, its ratio has the mean 1.
        """
        others, later = counts.roll(-shift), means.roll(-shift, 0)
        between = (means - later).square().sum(1) * counts * others / (counts + others)
        totals, freedom = between + within + within.roll(-shift), counts + others - 1
        ratios = (between * freedom / totals)[(freedom > 1) & (totals > 0)]
        return float(between.quantile(0.75)), ratios

    (near, near_ratios), (far, far_ratios) = differences(1), differences(len(counts) // 3)
    excess = (near_ratios - 1).sum()
    return bool(
        excess > MIN_DEVIATIONS * (2 * len(near_ratios)) ** 0.5
        and excess >= MIN_ROUGHNESS * (far_ratios - 1).sum()
        and near >= MIN_ROUGHNESS * far
    )
