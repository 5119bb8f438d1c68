"""The standardised rows of the search, in memory: an array, or a CSR array if most values are 0.

The values decide, and not how they were stored, so a sparse matrix gives its dense twin's network.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sgai.geometry.source import RowSource
from sgai.geometry.sparse_source import SparseSource
from sgai.geometry.standardizer import Standardizer

MAX_SPARSE_DENSITY, DENSITY_ROWS = 0.1, 25

Matrix = Any  # (n, d) in float32


def is_sparse(source: RowSource) -> bool:
    rows = source.take(torch.linspace(0, len(source) - 1, DENSITY_ROWS).long())
    return int(rows.count_nonzero()) < MAX_SPARSE_DENSITY * rows.numel()


def standardized_matrix(source: RowSource, standardizer: Standardizer) -> Matrix:
    rows = torch.arange(len(source))
    if not is_sparse(source):
        return torch.cat([standardizer(chunk).float() for chunk in source.chunks(rows)]).numpy()
    if isinstance(source, SparseSource):
        raw = source.matrix[source.places_of(rows).numpy()]
    else:
        raw = sparse.vstack([sparse.csr_array(chunk.numpy()) for chunk in source.chunks(rows)])
    ones = sparse.csr_array(np.ones((len(source), 1)))
    shifted = raw - ones @ sparse.csr_array(standardizer.shift.numpy()[None])
    matrix = shifted @ sparse.diags_array(1 / standardizer.scale.double().numpy())
    return matrix.astype(np.float32).sorted_indices()


def dense_part(matrix: Matrix, rows: Tensor, columns: Tensor) -> Tensor:
    part = matrix[:, columns.numpy()][rows.numpy()]
    return torch.from_numpy(part.toarray() if sparse.issparse(part) else part).contiguous()
