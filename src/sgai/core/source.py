"""The rows that a layer sees. They are fetched in chunks by index, and never copied whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import issparse
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.devices import CPU
from sgai._utils.errors import InputError, first_line
from sgai._utils.memory import as_stored, spooled
from sgai.core.ranks import ALONE, Ranks

# Few enough to stay in the CPU's cache; and no power of two, whose strides collide in it.
CHUNK_ROWS = 1000
WINDOW_BYTES = 2**29  # the system's file cache is assumed to hold this much

# From stored rows, and their places in the store, to flat float32 rows.
Decode = Callable[[Tensor, Tensor], Tensor]

CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class RowSource:
    features: Tensor  # (N, ...) as stored: on `device`, in main memory, or in a mapped file
    device: torch.device
    cache: Cache = NO_CACHE  # keyed by the rows that `take` gives, and by their labels
    transforms: tuple[Callable[[Tensor], Tensor], ...] = ()
    places: Tensor | None = None  # (n,) the stored rows that belong to it; None for all
    decode: Decode | None = None
    ranks: Ranks = ALONE  # they share out the rows in `sweep`, `take_together` and `own_chunks`
    weights: Tensor | None = None  # (n,) positive float64 on the CPU; None if all count equally

    def __len__(self) -> int:
        return len(self.features if self.places is None else self.places)

    @property
    def n_features(self) -> int:
        """Before any transform."""
        return self.features.shape[1:].numel()

    @property
    def dtype(self) -> torch.dtype:
        """Before any transform."""
        return torch.float32 if self.decode else self.features.dtype

    @property
    def row_bytes(self) -> int:
        return self.n_features * self.dtype.itemsize

    @property
    def chunk_rows(self) -> int:
        return CHUNK_ROWS

    def weighted(self, weights: Tensor | None) -> "RowSource":
        """The same rows with these weights in place of their own."""
        cache = self.cache if weights is self.weights else self.cache.at("weights", weights)
        return replace(self, cache=cache, weights=weights)

    def weights_of(self, indices: Tensor) -> Tensor | None:
        return None if self.weights is None else self.weights[indices]

    def subset(self, indices: Tensor) -> "RowSource":
        """Only these rows, with their weights. No row is copied."""
        cache, weights = self.cache.at("subset", indices), self.weights_of(indices)
        return replace(self, cache=cache, places=self.places_of(indices), weights=weights)

    def through(self, transform: Callable[[Tensor], Tensor], *cache_key: object) -> "RowSource":
        """The same rows after one more step. Without a key for that step, nothing is cached."""
        cache = self.cache.at(*cache_key) if cache_key else NO_CACHE
        return replace(self, cache=cache, transforms=(*self.transforms, transform))

    def alone(self) -> "RowSource":
        """For work that one rank does by itself."""
        return replace(self, ranks=ALONE)

    def places_of(self, indices: Tensor) -> Tensor:
        return indices if self.places is None else self.places[indices.to(self.places.device)]

    def stored(self, places: Tensor) -> Tensor:
        return self.features.index_select(0, places.to(self.features.device))

    def take(self, indices: Tensor) -> Tensor:
        """A new tensor on `device`, which the caller may change."""
        places = self.places_of(indices)
        rows = self.stored(places)
        rows = (self.decode(rows, places) if self.decode else rows).to(self.device)
        for transform in self.transforms:
            rows = transform(rows)
        return rows

    def take_together(self, indices: Tensor) -> Tensor:
        """Like `take`, but each rank reads a share and gets the rest from the others."""
        if self.ranks.size == 1:
            return self.take(indices)
        own = self.take(self.ranks.share(indices)).cpu()
        return torch.cat(self.ranks.gather(own)).to(self.device)

    def chunks(self, indices: Tensor) -> Iterator[Tensor]:
        return map(self.take, in_chunks(indices, self.chunk_rows))

    def own_chunks(self) -> list[Tensor]:
        """The indices of this rank's share of all rows, in order."""
        return in_chunks(self.ranks.share(torch.arange(len(self))), self.chunk_rows)

    def sweep(self, groups: Sequence[Tensor]) -> Iterator[tuple[int, Tensor]]:
        """(k, indices) for the chunks of this rank's share of each group k of ascending indices.

        The groups take turns within each window of the file, so that it is read from disk once.
        """
        shares = [self.ranks.share(group) for group in groups]
        size = max(WINDOW_BYTES // self.row_bytes, CHUNK_ROWS)
        for start in range(0, len(self), size):
            window = torch.tensor([start, start + size])
            for k, share in enumerate(shares):
                first, end = torch.searchsorted(share, window).tolist()
                yield from ((k, chunk) for chunk in in_chunks(share[first:end], self.chunk_rows))


def in_chunks(indices: Tensor, size: int = CHUNK_ROWS) -> list[Tensor]:
    """Unlike `split`, it gives no chunk for no indices."""
    return list(indices.split(size)) if len(indices) else []


def group_by_class(labels: Tensor, n_classes: int = 0) -> Sequence[Tensor]:
    """Each class's row numbers, ascending."""
    return labels.argsort(stable=True).split(labels.bincount(minlength=n_classes).tolist())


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


def as_features(X: Any) -> Tensor:
    """(n, d) finite floats. All types but float64 become float32, and images are flattened."""
    if not isinstance(X, Tensor):
        try:
            array = np.asarray(X)
            dtype = array.dtype if array.dtype.kind in "biufc" else np.dtype(np.float64)
            # torch cannot share read-only memory, negative strides or a foreign byte order.
            X = torch.from_numpy(np.require(array, dtype.newbyteorder("="), ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(f"the features must be numbers: {first_line(error)}") from error
    if X.is_complex():
        raise InputError("the features must be real numbers; got complex ones")
    if X.ndim < 2 or X.numel() == 0:
        raise InputError(f"the features must have shape (rows, features); got {tuple(X.shape)}")
    features = X.detach().flatten(1)
    if features.dtype != torch.float64:
        features = features.float()
    # NaN can crash LAPACK. The minimum and maximum show it without a mask as large as the data.
    if not torch.stack(features.aminmax()).isfinite().all():
        row, column = (~features.isfinite()).nonzero()[0].tolist()
        raise InputError(f"the features hold NaN or infinity, first in row {row}, column {column}")
    return features


def as_source(X: Any, device: torch.device) -> RowSource:
    """From an array or a tensor, or from a sparse matrix of finite floats."""
    return SparseSource.of(X, device) if issparse(X) else RowSource(as_features(X), device)


def with_features(source: RowSource, features: Tensor) -> RowSource:
    """The same rows with only these ascending features, copied to the CPU unless they are all."""
    if len(features) == source.n_features:
        return source
    chunks = (rows.cpu()[:, features].numpy() for rows in source.chunks(torch.arange(len(source))))
    return RowSource(as_stored(spooled(chunks, len(source))), CPU, weights=source.weights)


def are_identical(source: RowSource, members: Tensor) -> bool:
    first = source.take(members[:1])
    parts = members[1:2], members[2:]  # nearly always, the second row settles it
    return all((chunk == first).all() for part in parts for chunk in source.chunks(part))
