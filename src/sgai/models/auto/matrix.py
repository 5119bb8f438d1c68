"""The standardised rows of the search, in memory: an array, or a CSR array if most values are 0.

The values decide, and not how they were stored, so a sparse matrix gives its dense twin's network.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sgai.geometry.aggregates import medians
from sgai.geometry.columns import FAR
from sgai.geometry.source import RowSource, sample
from sgai.geometry.sparse_source import SparseSource
from sgai.geometry.standardizer import Standardizer

MAX_SPARSE_DENSITY, DENSITY_ROWS = 0.1, 25
MEDIAN_VALUES = 2**22
REACH = 10  # times a column's median distance from its median
MIN_SCALE = 1e-30
MAX_VALUE = 1e7  # once standardised: no gate tells more from infinity

Matrix = Any  # (n, d) in float32


def is_sparse(source: RowSource) -> bool:
    rows = source.take(torch.linspace(0, len(source) - 1, DENSITY_ROWS).long())
    return int(rows.count_nonzero()) < MAX_SPARSE_DENSITY * rows.numel()


def standardized(source: RowSource) -> tuple[Matrix, Standardizer]:
    """Takes off the median, and divides by the root mean square of the values that differ from it.

    So a 0/1 column keeps its values, however rare its ones, and a sparse matrix stays sparse.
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


def without_far_values(matrix: Matrix) -> Matrix:
    """A clipped copy, for a linear model: unlike a sigmoid, it has no bound of its own."""
    matrix = matrix.copy()
    values = matrix.data if sparse.issparse(matrix) else matrix
    np.clip(values, -FAR, FAR, out=values)
    return matrix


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


def dense_part(matrix: Matrix, rows: Tensor, columns: Tensor) -> Tensor:
    part = matrix[:, columns.numpy()][rows.numpy()]
    return torch.from_numpy(part.toarray() if sparse.issparse(part) else part).contiguous()
