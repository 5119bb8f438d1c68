"""All that the head keeps of its training rows. Its size depends only on the classes and features.

Until the head is fitted, a random few rows of each class are kept whole and apart from the moments,
so that it can be tuned on rows that they have not seen. Only `without_rows` is ever stored.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgai._utils.defaults import standard_settings
from sgai._utils.devices import CPU
from sgai._utils.memory import require
from sgai.geometry.moments import MAX_RANK, Moments, rearranged
from sgai.geometry.source import RowSource
from sgai.models.embedding.layers import Prepare
from sgai.models.embedding.masking import masked

SPARE_ROWS, MIN_SPARE_ROWS = 2000, 2  # in all, and of each class
NO_ROW = 2.0  # a ticket above all that are drawn


@dataclass(frozen=True, eq=False)
class Statistics:
    prepare: Prepare
    moments: Moments  # of the prepared rows, without the spare ones
    spare_rows: Tensor  # (K, m, d) prepared
    tickets: Tensor  # (K, m) ascending. Each row draws one, and a class's m lowest stay spare
    least_counts: Tensor  # (K,) what a class counts for in the prior, even with fewer rows
    seed: int

    @classmethod
    def empty(cls, prepare: Prepare, seed: int) -> "Statistics":
        require_memory(0, prepare.width)
        moments, spare = Moments.empty(prepare.width), torch.zeros(0, 0, prepare.width)
        return cls(prepare, moments, spare, torch.zeros(0, 0), moments.counts, seed)

    @property
    def is_spare(self) -> Tensor:
        return self.tickets != NO_ROW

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
            tickets=rearranged(self.tickets, sources, NO_ROW),
            least_counts=rearranged(self.least_counts, sources, usual),
        )

    def with_rows(self, source: RowSource, labels: Tensor) -> "Statistics":
        """`source` holds unprepared features on the CPU, and `labels` index the classes."""
        return self.with_prepared_rows(source.through(self.prepare).through(Tensor.float), labels)

    def with_prepared_rows(self, source: RowSource, labels: Tensor) -> "Statistics":
        random = np.random.default_rng([self.seed, int(self.counts.sum())])
        old_rows, old_labels = self.spare(self.is_spare)
        n_old, n_classes = len(old_labels), len(self.tickets)
        drawn = torch.from_numpy(random.random(len(labels), np.float32))
        tickets = torch.cat([self.tickets[self.is_spare], drawn])
        labels = torch.cat([old_labels, labels])  # of the spare rows so far, then of the new ones

        room = max(-(-SPARE_ROWS // n_classes), MIN_SPARE_ROWS)
        places = places_in_class(labels, tickets)
        spare_rows = torch.zeros(n_classes, room, self.prepare.width)
        spare_tickets, moments = torch.full((n_classes, room), NO_ROW), self.moments
        for rows, own in ((old_rows, slice(n_old)), (source, slice(n_old, None))):
            stays = places[own] < room
            kept, others = stays.nonzero()[:, 0], (~stays).nonzero()[:, 0]
            for chunk in kept.split(rows.chunk_rows):
                slots = labels[own][chunk], places[own][chunk]
                spare_rows[slots], spare_tickets[slots] = rows.take(chunk), tickets[own][chunk]
            if len(others):
                moments = moments.with_rows(rows.subset(others), labels[own][others])
        return replace(self, moments=moments, spare_rows=spare_rows, tickets=spare_tickets)

    def spare(self, is_chosen: Tensor) -> tuple[RowSource, Tensor]:
        """The spare rows under a (K, m) mask, and their labels."""
        return RowSource(self.spare_rows[is_chosen], CPU), is_chosen.nonzero()[:, 0]

    def all_moments(self) -> Moments:
        return self.absorbing(self.is_spare).moments

    def absorbing(self, is_chosen: Tensor) -> "Statistics":
        """The spare rows under a (K, m) mask join the moments."""
        if not is_chosen.any():
            return self
        tickets, order = self.tickets.masked_fill(is_chosen, NO_ROW).sort(stable=True)
        order = order[:, : int((tickets != NO_ROW).sum(1).max())]
        rows = self.spare_rows.take_along_dim(order[..., None], 1)
        moments = self.moments.with_rows(*self.spare(is_chosen))
        tickets = tickets[:, : order.shape[1]].clone()  # a pickle holds all of a view's storage
        return replace(self, moments=moments, spare_rows=rows, tickets=tickets)

    def without_rows(self) -> "Statistics":
        """What may be stored: no spare rows, and no moments from which rows follow."""
        statistics = self.absorbing(self.is_spare)
        return replace(statistics, moments=masked(statistics.moments))

    def as_tensors(self) -> dict[str, Tensor]:
        """All but the spare rows."""
        own = {"least_counts": self.least_counts, "seed": torch.tensor(self.seed)}
        return self.moments._asdict() | own

    @classmethod
    def from_tensors(cls, prepare: Prepare, tensors: Mapping[str, Tensor]) -> "Statistics":
        """A file of format 3 has spare rows, and no tails."""
        moments = with_tails(Moments(*(tensors[n] for n in Moments._fields if n in tensors)))
        rows = tensors.get("spare_rows", torch.zeros(len(moments.counts), 0, prepare.width))
        tickets = tensors.get("tickets", torch.zeros(rows.shape[:2]))
        return cls(prepare, moments, rows, tickets, tensors["least_counts"], int(tensors["seed"]))

    @standard_settings()
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, moments=with_tails(state["moments"]))


def with_tails(moments: Moments) -> Moments:
    """Estimates the tails where an older release stored none, from each class's last factor."""
    if len(moments.tails) == len(moments.counts):
        return moments
    energies = moments.energies
    shares = energies[:, -1] * (moments.counts - 1 - energies.shape[1]).clamp_min(0).sqrt()
    totals = moments.tail_root().square().sum(0).float()
    return moments._replace(tails=torch.outer(shares / shares.sum().clamp_min(1e-30), totals))


def places_in_class(labels: Tensor, tickets: Tensor) -> Tensor:
    """Each row's place among those of its class, by their tickets."""
    order = tickets.argsort(stable=True)
    order = order[labels[order].argsort(stable=True)]
    sizes, places = labels.bincount(), torch.empty_like(labels)
    places[order] = torch.arange(len(labels)) - (sizes.cumsum(0) - sizes)[labels[order]]
    return places


def require_memory(n_classes: int, width: int) -> None:
    n_bytes = width * (150 * width + 32 * MAX_RANK * n_classes)  # with the copies of each fold
    work = f"the embedding head for {width:,} features"
    require(n_bytes, CPU, work, "it suits dense embeddings of up to a few thousand features")
