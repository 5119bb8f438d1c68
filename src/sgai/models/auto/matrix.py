"""The standardised rows of the search, in memory: an array, or a CSR array if most values are 0.

The values decide, and not how they were stored, so a sparse matrix gives its dense twin's network.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sgai.geometry.source import RowSource, sample
from sgai.geometry.sparse_source import SparseSource
from sgai.geometry.standardizer import Standardizer

MAX_SPARSE_DENSITY, DENSITY_ROWS = 0.1, 25
MEDIAN_VALUES = 2**22

Matrix = Any  # (n, d) in float32


def is_sparse(source: RowSource) -> bool:
    rows = source.take(torch.linspace(0, len(source) - 1, DENSITY_ROWS).long())
    return int(rows.count_nonzero()) < MAX_SPARSE_DENSITY * rows.numel()


def standardized(source: RowSource) -> tuple[Matrix, Standardizer]:
    """Takes off the median, and divides by the root mean square of the values that differ from it.

    So a 0/1 column stays one, however rare its ones, and a sparse matrix stays sparse.
    """
    size = max(MEDIAN_VALUES // source.n_features, DENSITY_ROWS)
    median = source.take(sample(torch.arange(len(source)), size, seed=0)).median(0).values
    matrix = shifted(source, median)
    if sparse.issparse(matrix):
        squares = matrix.astype(np.float64).power(2).sum(0)
    else:
        squares = np.einsum("ij,ij->j", matrix, matrix, dtype=np.float64)
    scale = torch.from_numpy(squares / np.maximum((matrix != 0).sum(0), 1)).sqrt().to(median)
    # A column that varies only by rounding counts as constant.
    is_varied = scale > 4 * torch.finfo(median.dtype).eps * median.abs()
    scale = scale.where(is_varied, median.abs().clamp_min(1))
    if sparse.issparse(matrix):
        matrix.data /= scale.numpy()[matrix.indices]
    else:
        matrix /= scale.numpy()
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


def dense_part(matrix: Matrix, rows: Tensor, columns: Tensor) -> Tensor:
    part = matrix[:, columns.numpy()][rows.numpy()]
    return torch.from_numpy(part.toarray() if sparse.issparse(part) else part).contiguous()
