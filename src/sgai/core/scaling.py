"""One standardiser, x → (x − shift) / scale, and the statistics that it is fitted by.

It is a separate step during training, and is then folded into the first layer.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sgai.core.networks import Layer
from sgai.core.outliers import bulk
from sgai.core.source import CHUNK_ROWS, RowSource, SparseSource
from sgai.core.splitter import sample

MIXED_RANGE_RATIO = 10

SMALL_RANGE_RATIO = 10
# A feature that is constant within each class counts as having this share of its whole spread.
MIN_WITHIN_SHARE = 0.1

# Up to this ratio of a column's size to its spread, float32 resolves a thousandth of the spread.
MAX_SIZE_TO_SPREAD = 2**14
SAMPLED_VALUES, MIN_SAMPLED_ROWS = 2**20, 100
MAX_SPARSE_DENSITY, DENSITY_ROWS = 0.1, 25
MEDIAN_VALUES = 2**22
REACH = 10  # times a column's median distance from its median
MIN_SCALE = 1e-30
MAX_VALUE = 1e7  # once standardised: no gate tells more from infinity
Matrix = Any  # (n, d) in float32: an array, or a CSR array if most values are 0
MAX_INPUT_SCALE = 2  # inputs up to this spread are left as they are


def has_mixed_scales(features: Tensor) -> bool:
    """Whether the largest range of a feature is over ten times the ranges' lower quartile.

    Standard deviations could not tell a table from an image: a border pixel that is rarely set has
    a tiny deviation, but the same range as the others.
    """
    ranges = (features.amax(0) - features.amin(0)).cpu()
    ranges = ranges[ranges > 0]
    if len(ranges) == 0:
        return False
    return bool(ranges.max() > MIXED_RANGE_RATIO * ranges.quantile(0.25, interpolation="lower"))


class Standardizer(nn.Module):
    """x → (x − shift) / scale."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shift: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("shift", shift)
        self.register_buffer("scale", scale)

    @classmethod
    def isotropic(cls, rows: Tensor) -> "Standardizer":
        """Centres (n, d) rows, and divides all features by one root mean square."""
        mean = rows.mean(0)
        norms = torch.stack([(chunk - mean).norm() for chunk in rows.split(CHUNK_ROWS)])
        return cls(mean, torch.full_like(mean, float(norms.norm()) / math.sqrt(rows.numel()) or 1))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.shift.to(features)).div_(self.scale.to(features))

    def undo(self, rows: Tensor) -> Tensor:
        return rows * self.scale.to(rows) + self.shift.to(rows)

    def fold_into(self, layer: Layer) -> Layer:
        """The layer that gives on raw features what `layer` gives on standardised ones."""
        weight = layer.weight / self.scale.to(layer.weight)
        return Layer(weight, layer.bias - weight @ self.shift.to(weight))


def standardize(
    source: RowSource, option: bool | str, labels: Tensor | None = None, *, centre: bool = False
) -> tuple[Standardizer | None, RowSource]:
    """The standardiser, if `option` asks for one, and the rows after it.

    With `centre`, features that are not standardised still lose their mean. Given the `labels`,
    "auto" also enlarges the few features that are far smaller than all the rest.
    """
    if not (option or centre):
        return None, source
    mean, extremes = mean_and_extremes(source)
    rescale = has_mixed_scales(extremes) if option == "auto" else option
    scale = torch.ones_like(mean)
    if option == "auto" and not rescale and labels is not None:
        scale = scales_for_small_features(source, labels, mean, extremes[1] - extremes[0])
    if not (rescale or centre or (scale != 1).any()):
        return None, source
    if rescale:
        squares = torch.zeros_like(mean, dtype=torch.float64)
        for chunk in map(source.take, source.own_chunks()):
            squares += chunk.sub_(mean).double().square_().sum(0)
        source.ranks.reduce(squares)
        scale = (squares / (len(source) - 1)).sqrt().to(mean)
        # A feature that varies only by rounding counts as constant.
        scale = scale.where(scale > 4 * torch.finfo(mean.dtype).eps * mean.abs(), 1)
    standardizer = Standardizer(mean.cpu(), scale.cpu())
    return standardizer, source.through(standardizer, standardizer.shift, standardizer.scale)


def mean_and_extremes(source: RowSource) -> tuple[Tensor, Tensor]:
    """The (d,) mean, and the (2, d) least and greatest value of each feature."""
    # Sums of differences from one row are exactly 0 for a constant feature.
    (first,) = source.take(torch.arange(1))
    total, low, high = torch.zeros_like(first), first.clone(), first.clone()
    for chunk in map(source.take, source.own_chunks()):
        low, high = low.minimum(chunk.amin(0)), high.maximum(chunk.amax(0))
        total += chunk.sub_(first).sum(0)
    for tensor, operation in ((total, "SUM"), (low, "MIN"), (high, "MAX")):
        source.ranks.reduce(tensor, operation=operation)
    return first + total / len(source), torch.stack([low, high])


def scales_for_small_features(
    source: RowSource, labels: Tensor, mean: Tensor, ranges: Tensor
) -> Tensor:
    """A feature in other units can be so small that τ cuts it, however well it parts the classes.

    Standardising would not do: the better a feature parts the classes, the less of its unit
    variance is left within them. So it gets the spread that the other features have within a class.

    (d,) divisors, which are 1 but for the features with under a tenth of the largest range. A
    border pixel's range can be as small, but it has one value in nearly all rows, and stays.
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


def sampled_rows(n_rows: int, n_columns: int) -> np.ndarray:
    size = max(SAMPLED_VALUES // n_columns, MIN_SAMPLED_ROWS)
    return np.sort(np.random.default_rng(0).choice(n_rows, min(size, n_rows), replace=False))


def medians(values: np.ndarray) -> np.ndarray:
    """(d,) from (n, d) with NaN for gaps. 0 for a column with under two values.

    A middle value that only one row has is replaced by its mean with the next greater one.

    >>> medians(np.array([[1, 1], [2, 2], [4, 2], [np.nan, 9]])).tolist()
    [3.0, 2.0]
    """
    ordered, n = np.sort(values, 0), (~np.isnan(values)).sum(0)  # NaN comes last
    ranks = ((n - 1) // 2 + np.array([[-1], [0], [1]])) % len(values)
    below, middle, above = ordered[ranks, np.arange(len(n))]
    is_shared = (n % 2 == 1) & (below == middle)
    return np.where(n < 2, 0, np.where(is_shared, middle, (middle + above) / 2))


def large_offsets(values: np.ndarray) -> np.ndarray | None:
    """(d,) round numbers to subtract from columns that float32 would blur, such as meter readings.

    They are 0 for the other columns, and None stands for all 0.

    >>> large_offsets(np.array([[1_700_000_012.0, 1], [1_700_000_040, 2], [1_699_999_990, 4]]))
    array([1.7e+09, 0.0e+00])
    """
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    centre = medians(values)
    distances = np.abs(values - centre)
    spread = medians(np.where(distances > 0, distances, np.nan))
    # What varies by no more than rounding in float64 is constant.
    is_far = (np.abs(centre) > MAX_SIZE_TO_SPREAD * spread) & (spread > 1e-14 * np.abs(centre))
    if not is_far.any():
        return None
    unit = 10 ** np.ceil(np.log10(10 * np.where(is_far, spread, 1)))
    return np.where(is_far, np.round(centre / unit) * unit, 0)


def is_sparse(source: RowSource) -> bool:
    rows = source.take(torch.linspace(0, len(source) - 1, DENSITY_ROWS).long())
    return int(rows.count_nonzero()) < MAX_SPARSE_DENSITY * rows.numel()


def robust_standardize(source: RowSource) -> tuple[Matrix, Standardizer]:
    """Takes off the median, and divides by the root mean square of the values that differ from it.

    So a 0/1 column keeps its values, however rare its ones, and a sparse matrix stays sparse. The
    values decide whether the result is sparse, and not how they were stored.
    Far values are clipped for the scale alone, or a placeholder such as −99999 would set it.
    """
    size = max(MEDIAN_VALUES // source.n_features, DENSITY_ROWS)
    some = source.take(sample(torch.arange(len(source)), size, seed=0))
    median = torch.from_numpy(medians(some.numpy())).to(some)
    usual = (some - median).abs_().where(some != median, torch.nan).nanmedian(0).values
    reach = (REACH * usual).nan_to_num(torch.inf).float().numpy()
    matrix = shifted(source, median)
    squares: Any
    if sparse.issparse(matrix):
        clipped = np.minimum(abs(matrix.data), reach[matrix.indices], dtype=np.float64)
        squares = np.bincount(matrix.indices, clipped**2, len(reach))
    else:
        blocks = np.array_split(matrix, len(matrix) // source.chunk_rows + 1)
        squares = sum((np.minimum(abs(b), reach, dtype=np.float64) ** 2).sum(0) for b in blocks)
    scale = torch.from_numpy(squares / np.maximum((matrix != 0).sum(0), 1)).sqrt().to(median)
    # A column that varies only by rounding counts as constant.
    is_varied = scale > (4 * torch.finfo(median.dtype).eps * median.abs()).clamp_min(MIN_SCALE)
    scale = scale.where(is_varied, median.abs().clamp_min(1))
    values = matrix.data if sparse.issparse(matrix) else matrix
    scales = scale.numpy()[matrix.indices if sparse.issparse(matrix) else slice(None)]
    np.clip(values, -MAX_VALUE * scales, MAX_VALUE * scales, out=values)
    values /= scales
    return matrix, Standardizer(median, scale)


def shifted(source: RowSource, shift: Tensor) -> Matrix:
    rows = torch.arange(len(source))
    if not is_sparse(source):
        return torch.cat([chunk.sub_(shift).float() for chunk in source.chunks(rows)]).numpy()
    if isinstance(source, SparseSource):
        raw = source.matrix[source.places_of(rows).numpy()]
    else:
        raw = sparse.vstack([sparse.csr_array(chunk.numpy()) for chunk in source.chunks(rows)])
    shifts = sparse.csr_array(np.ones((len(source), 1))) @ sparse.csr_array(shift.numpy()[None])
    return (raw - shifts).astype(np.float32).sorted_indices()


def input_scales(rows: Tensor, *, by_column: bool) -> Tensor:
    """(d,) divisors for a sample of a network's raw inputs: columns, or pixels up to 255."""
    deviations = rows.std(0)
    if by_column and has_mixed_scales(rows) and deviations.median() < deviations.max() / 10:
        return deviations.where(deviations > 0, 1)
    return (Standardizer.isotropic(rows).scale / MAX_INPUT_SCALE).clamp_min(1)


def standardizer_in(tensors: Mapping[str, Tensor]) -> Standardizer | None:
    """From the `state_dict` of a network that has one as its step "standardize"."""
    if "standardize.shift" not in tensors:
        return None
    return Standardizer(tensors["standardize.shift"], tensors["standardize.scale"])
