"""Rows from a SciPy sparse matrix. Only one chunk of them is dense at a time."""

from dataclasses import dataclass
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from sgai.geometry.source import CHUNK_ROWS, RowSource

CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class SparseSource(RowSource):
    """`features` takes no memory, and only tells the shape and the type of `matrix`."""

    matrix: Any = None  # in CSR format

    @classmethod
    def of(cls, matrix: Any, device: torch.device) -> "SparseSource":
        """`matrix` holds finite float32 or float64 values."""
        zero = torch.zeros((), dtype=getattr(torch, matrix.dtype.name))
        return cls(zero.expand(matrix.shape), device, matrix=sparse.csr_array(matrix))

    @property
    def chunk_rows(self) -> int:
        return min(max(CHUNK_BYTES // self.row_bytes, 1), CHUNK_ROWS)

    def stored(self, places: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix[places.cpu().numpy()].toarray())

    def take(self, indices: Tensor) -> Tensor:
        if len(indices) <= self.chunk_rows or not self.transforms:
            return super().take(indices)
        # A hidden layer's activations can be far smaller than the dense rows.
        first = super().take(indices[:1])
        rows = first.new_empty(len(indices), first.shape[1])
        for part, chunk in zip(rows.split(self.chunk_rows), self.chunks(indices), strict=True):
            part.copy_(chunk)
        return rows

    def take_sparse(self, indices: Tensor) -> tuple[Any, Tensor]:
        """A float64 CSR array and a (d,) row on the CPU, whose sum is `take(indices)`.

        The transforms must only shift and scale each feature, as a standardiser does.
        """
        probes = torch.arange(2.0, dtype=torch.float64)[:, None].repeat(1, self.n_features)
        for transform in self.transforms:
            probes = transform(probes)
        origin, slopes = probes[0], probes[1] - probes[0]
        rows = self.matrix[self.places_of(indices).numpy()]
        return rows @ sparse.diags_array(slopes.numpy()), origin
