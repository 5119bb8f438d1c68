"""All that the head keeps of its training rows. Its size depends only on the classes and features.

A random few rows of each class are kept whole and apart from the moments. So the settings and the
probabilities can always be fitted on rows that the moments have not seen.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.memory import require
from sgai.geometry.moments import MAX_RANK, Moments, rearranged
from sgai.geometry.source import RowSource
from sgai.models.embedding.layers import Prepare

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
        source = source.through(self.prepare).through(Tensor.float)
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
        return self.moments.with_rows(*self.spare(self.is_spare))

    def as_tensors(self) -> dict[str, Tensor]:
        own = {name: getattr(self, name) for name in ("spare_rows", "tickets", "least_counts")}
        return self.moments._asdict() | own | {"seed": torch.tensor(self.seed)}

    @classmethod
    def from_tensors(cls, prepare: Prepare, tensors: Mapping[str, Tensor]) -> "Statistics":
        moments = Moments(*(tensors[name] for name in Moments._fields))
        spare = tensors["spare_rows"], tensors["tickets"]
        return cls(prepare, moments, *spare, tensors["least_counts"], int(tensors["seed"]))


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
