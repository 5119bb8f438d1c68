"""The rows that a layer sees. They are fetched in batches by index, and never copied whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache

CHUNK_ROWS = 2048
MIN_CLASS_ROWS = 2


@dataclass(frozen=True)
class RowSource:
    features: Tensor  # (n, d), on the CPU if they would not fit on `device`
    device: torch.device
    cache: Cache = NO_CACHE  # keyed by the rows that `take` gives, and by their labels
    transforms: tuple[Callable[[Tensor], Tensor], ...] = ()

    def __len__(self) -> int:
        return len(self.features)

    @property
    def n_features(self) -> int:
        """Before any transform."""
        return self.features.shape[1]

    def through(self, transform: Callable[[Tensor], Tensor], *cache_key: object) -> "RowSource":
        """The same rows after one more step. Without a key for that step, nothing is cached."""
        cache = self.cache.at(*cache_key) if cache_key else NO_CACHE
        return replace(self, cache=cache, transforms=(*self.transforms, transform))

    def take(self, indices: Tensor) -> Tensor:
        """A new tensor on `device`, which the caller may change."""
        rows = self.features.index_select(0, indices.to(self.features.device)).to(self.device)
        for transform in self.transforms:
            rows = transform(rows)
        return rows

    def chunks(self, indices: Tensor) -> Iterator[Tensor]:
        return map(self.take, indices.split(CHUNK_ROWS))


def sample(indices: Tensor, size: int, seed: int) -> Tensor:
    """At most `size` of the indices, at random: a fixed stride could skip whole classes."""
    generator = torch.Generator().manual_seed(seed)
    return indices[torch.randperm(len(indices), generator=generator)[:size]]


def stratified_sample(labels: Tensor, size: int, seed: int) -> Tensor:
    """Row indices in random order, with each class's share of `size` and no class missing."""
    shuffled = sample(torch.arange(len(labels)), len(labels), seed)
    is_chosen = torch.zeros(len(labels), dtype=torch.bool)
    by_class = labels[shuffled].argsort(stable=True).split(labels.bincount().tolist())
    for positions in by_class:
        is_chosen[positions[: max(len(positions) * size // len(labels), MIN_CLASS_ROWS)]] = True
    return shuffled[is_chosen]
