"""The rows that a layer sees. They are fetched in chunks by index, and never copied whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.ranks import ALONE, Ranks

CHUNK_ROWS = 2048
WINDOW_BYTES = 2**29  # the system's file cache is assumed to hold this much
MIN_CLASS_ROWS = 2

# From stored rows, and their places in the store, to flat float32 rows.
Decode = Callable[[Tensor, Tensor], Tensor]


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


def sample(indices: Tensor, size: int, seed: int) -> Tensor:
    """At most `size` of the indices, at random: a fixed stride could skip whole classes."""
    generator = torch.Generator().manual_seed(seed)
    return indices[torch.randperm(len(indices), generator=generator)[:size]]


def stratified_sample(labels: Tensor, size: int, seed: int) -> Tensor:
    """Row indices in random order, with each class's share of `size` and no class missing."""
    shuffled = sample(torch.arange(len(labels)), len(labels), seed)
    is_chosen = torch.zeros(len(labels), dtype=torch.bool)
    for positions in group_by_class(labels[shuffled]):
        is_chosen[positions[: max(len(positions) * size // len(labels), MIN_CLASS_ROWS)]] = True
    return shuffled[is_chosen]
