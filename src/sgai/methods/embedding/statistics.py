"""All that the head keeps of its training rows. Its size depends only on the classes and features.

Until the head is fitted, a random few rows of each class are kept whole and apart from the moments,
so that it can be tuned on rows that they have not seen. Only `without_rows` is ever stored.

Two rows are their mean plus or minus their one direction. Three or four rows of unit length also
follow from their mean and directions, as they have no more unknowns than lengths. More do not.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sgai._utils.cache import digest
from sgai._utils.devices import CPU
from sgai._utils.memory import require
from sgai.core.source import RowSource
from sgai.core.splitter import rank_in_class
from sgai.geometry.moments import MAX_RANK, Moments, leading_factors, rearranged
from sgai.methods.embedding.layers import Prepare

SPARE_ROWS, MIN_SPARE_ROWS = 2000, 2  # in all, and of each class
NO_KEY = 2.0  # a key above all that are drawn

MIN_ROWS = 5  # distinct ones, for a class to keep its directions
MIN_POOLED = 16  # directions of small classes, for their sum to hide each of them
NEGLIGIBLE = 1e-6  # of a class's variance


@dataclass(frozen=True, eq=False)
class Statistics:
    prepare: Prepare
    moments: Moments  # of the prepared rows, without the spare ones
    spare_rows: Tensor  # (K, m, d) prepared
    reservoir_keys: Tensor  # (K, m) ascending. Each row draws one; a class's m lowest are spare
    least_counts: Tensor  # (K,) what a class counts for in the prior, even with fewer rows
    seed: int

    @classmethod
    def empty(cls, prepare: Prepare, seed: int) -> "Statistics":
        require_memory(0, prepare.width)
        moments, spare = Moments.empty(prepare.width), torch.zeros(0, 0, prepare.width)
        return cls(prepare, moments, spare, torch.zeros(0, 0), moments.counts, seed)

    @property
    def is_spare(self) -> Tensor:
        return self.reservoir_keys != NO_KEY

    @property
    def counts(self) -> Tensor:
        return self.moments.counts + self.is_spare.sum(1)

    @property
    def prior_counts(self) -> Tensor:
        return self.counts.maximum(self.least_counts)

    def for_classes(self, sources: Tensor) -> "Statistics":
        """Class k becomes what class sources[k] was, or is a new one where that is −1.

        A few examples of a class that comes later do not mean that it is rare. So it counts at
        least as much as the median class so far.
        """
        require_memory(len(sources), self.prepare.width)
        usual = int(self.counts.median()) if len(self.counts) else 0
        return replace(
            self,
            moments=self.moments.for_classes(sources),
            spare_rows=rearranged(self.spare_rows, sources),
            reservoir_keys=rearranged(self.reservoir_keys, sources, NO_KEY),
            least_counts=rearranged(self.least_counts, sources, usual),
        )

    def with_rows(self, source: RowSource, labels: Tensor) -> "Statistics":
        """`source` holds unprepared features on the CPU, and `labels` index the classes."""
        return self.with_prepared_rows(source.through(self.prepare).through(Tensor.float), labels)

    def with_prepared_rows(self, source: RowSource, labels: Tensor) -> "Statistics":
        random = np.random.default_rng([self.seed, int(self.counts.sum())])
        old_rows, old_labels = self.spare(self.is_spare)
        n_old, n_classes = len(old_labels), len(self.reservoir_keys)
        drawn = torch.from_numpy(random.random(len(labels), np.float32))
        keys = torch.cat([self.reservoir_keys[self.is_spare], drawn])
        labels = torch.cat([old_labels, labels])  # of the spare rows so far, then of the new ones

        room = max(-(-SPARE_ROWS // n_classes), MIN_SPARE_ROWS)
        places = rank_in_class(labels, keys)
        spare_rows = torch.zeros(n_classes, room, self.prepare.width)
        spare_keys, moments = torch.full((n_classes, room), NO_KEY), self.moments
        for rows, own in ((old_rows, slice(n_old)), (source, slice(n_old, None))):
            stays = places[own] < room
            kept, others = stays.nonzero()[:, 0], (~stays).nonzero()[:, 0]
            for chunk in kept.split(rows.chunk_rows):
                slots = labels[own][chunk], places[own][chunk]
                spare_rows[slots], spare_keys[slots] = rows.take(chunk), keys[own][chunk]
            if len(others):
                moments = moments.with_rows(rows.subset(others), labels[own][others])
        return replace(self, moments=moments, spare_rows=spare_rows, reservoir_keys=spare_keys)

    def spare(self, is_chosen: Tensor) -> tuple[RowSource, Tensor]:
        """The spare rows under a (K, m) mask, and their labels."""
        return RowSource(self.spare_rows[is_chosen], CPU), is_chosen.nonzero()[:, 0]

    def all_moments(self) -> Moments:
        return self.absorbing(self.is_spare).moments

    def absorbing(self, is_chosen: Tensor) -> "Statistics":
        """The spare rows under a (K, m) mask join the moments."""
        if not is_chosen.any():
            return self
        keys, order = self.reservoir_keys.masked_fill(is_chosen, NO_KEY).sort(stable=True)
        order = order[:, : int((keys != NO_KEY).sum(1).max())]
        rows = self.spare_rows.take_along_dim(order[..., None], 1)
        moments = self.moments.with_rows(*self.spare(is_chosen))
        keys = keys[:, : order.shape[1]].clone()  # a pickle holds all of a view's storage
        return replace(self, moments=moments, spare_rows=rows, reservoir_keys=keys)

    def without_rows(self) -> "Statistics":
        """What may be stored: no spare rows, and no moments from which rows follow."""
        statistics = self.absorbing(self.is_spare)
        return replace(statistics, moments=masked(statistics.moments).without_rows())

    def as_tensors(self) -> dict[str, Tensor]:
        """All but the spare rows."""
        own = {"least_counts": self.least_counts, "seed": torch.tensor(self.seed)}
        return self.moments._asdict() | own

    @classmethod
    def from_tensors(cls, prepare: Prepare, tensors: Mapping[str, Tensor]) -> "Statistics":
        """The tensors may also hold spare rows."""
        moments = Moments(**{name: tensors[name] for name in Moments._fields if name in tensors})
        rows = tensors.get("spare_rows", torch.zeros(len(moments.counts), 0, prepare.width))
        keys = tensors.get("reservoir_keys", torch.zeros(rows.shape[:2]))
        return cls(prepare, moments, rows, keys, tensors["least_counts"], int(tensors["seed"]))


def require_memory(n_classes: int, width: int) -> None:
    n_bytes = width * (150 * width + 32 * MAX_RANK * n_classes)  # with the copies of each fold
    work = f"the embedding head for {width:,} features"
    require(n_bytes, CPU, work, "it suits dense embeddings of up to a few thousand features")


def masked(moments: Moments) -> Moments:
    """Small classes lose their directions. A class that has just outgrown that gets decoys."""
    ranks, width = ranks_of(moments), moments.means.shape[1]
    is_few = moments.counts < MIN_ROWS
    is_flat = (ranks > 0) & (ranks < min(MIN_ROWS - 1, width)) & ~is_few
    has_tail = has_tails(moments)
    # Few directions among many features mean copies of a few rows.
    is_small = is_few | (is_flat & ~has_tail & (4 * ranks < width))
    return with_decoys(without_directions(moments, is_small), is_flat & has_tail)


def ranks_of(moments: Moments) -> Tensor:
    energies = moments.energies
    return (energies > NEGLIGIBLE * energies.sum(1, keepdim=True)).sum(1)


def has_tails(moments: Moments) -> Tensor:
    """(K,) whether a class has variance outside its factors, beyond rounding."""
    return moments.tails.sum(1) > 100 * NEGLIGIBLE * moments.energies.sum(1)


def without_directions(moments: Moments, is_small: Tensor) -> Moments:
    """Their variance stays in the pooled scatter: as it is if they are many, or else made round."""
    energies = moments.energies.sum(1) * is_small
    if not energies.any():
        return moments
    factors, width = moments.factors * ~is_small[:, None, None], moments.means.shape[1]
    factors.add_(0.0)  # −0.0 would keep the sign of each value
    if ranks_of(moments)[is_small].sum() < MIN_POOLED:
        floor = moments.floor + energies.sum() / width
        moments = moments.with_scatter_of(factors, moments.tail_root(), floor)
    return moments._replace(factors=factors, tails=moments.tails + energies[:, None] / width)


def with_decoys(moments: Moments, is_chosen: Tensor) -> Moments:
    """Mixes these classes' few directions with random ones.

    Their earlier rows left no directions, so the new rows would follow from these. To drop them
    too would keep a class that gains a row at a time from ever having any.
    """
    if not is_chosen.any():
        return moments
    factors, true = moments.factors.clone(), moments.factors[is_chosen]
    generator = torch.Generator().manual_seed(int(digest(true)[:15], 16))  # known only from them
    decoys = torch.randn(len(true), MIN_ROWS - 1, true.shape[2], generator=generator)
    decoys *= true[:, :1].norm(dim=2, keepdim=True) / decoys.norm(dim=2, keepdim=True)
    factors[is_chosen] = leading_factors(torch.cat([true, decoys], 1), true.shape[1])
    return moments.with_scatter_of(factors, moments.tail_root(), moments.floor)
