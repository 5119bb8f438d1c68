"""A head together with all that it needs to take more rows, in memory and in a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai.geometry.moments import rearranged
from sgai.geometry.products import full_precision
from sgai.geometry.source import RowSource
from sgai.geometry.weights import class_factors
from sgai.models.embedding.head import Head, fit_head
from sgai.models.embedding.layers import Prepare
from sgai.models.embedding.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Learnt:
    statistics: Statistics
    factors: Tensor  # (K,) of `class_weight`
    is_balanced: bool = False

    @classmethod
    def empty(cls, prepare: Prepare, seed: int) -> "Learnt":
        return cls(Statistics.empty(prepare, seed), torch.zeros(0))

    def for_classes(self, old: Sequence[Any], new: Sequence[Any]) -> "Learnt":
        """Adds the classes that only `new` names, and forgets those that only `old` does."""
        numbers = {name: k for k, name in enumerate(old)}
        sources = torch.tensor([numbers.get(name, -1) for name in new], dtype=torch.long)
        with full_precision(CPU):
            statistics = self.statistics.for_classes(sources)
        return replace(self, statistics=statistics, factors=rearranged(self.factors, sources, 1))

    def with_rows(self, source: RowSource, labels: Tensor) -> "Learnt":
        with full_precision(CPU):
            return replace(self, statistics=self.statistics.with_rows(source, labels))

    def weighted(self, classes: Sequence[Any], class_weight: Any) -> "Learnt":
        factors = class_factors(classes, class_weight if isinstance(class_weight, Mapping) else {})
        return replace(self, factors=factors.float(), is_balanced=class_weight == "balanced")

    @property
    def totals(self) -> Tensor:
        """(K,) how much each class counts: its prior, up to a factor."""
        return self.factors * (1 if self.is_balanced else self.statistics.prior_counts)

    @cached_property
    def head(self) -> Head:
        """Fitted on first use, so that a run of updates pays for one."""
        return fit_head(self.statistics, self.totals)

    def extras(self) -> dict[str, Tensor]:
        """For the model file, beside the head's network."""
        weighting = {"class_factors": self.factors, "is_balanced": torch.tensor(self.is_balanced)}
        return self.statistics.as_tensors() | weighting | self.head.extras()

    @classmethod
    def from_extras(cls, network: nn.Sequential, extras: Mapping[str, Tensor]) -> "Learnt":
        prepare = network[0]
        assert isinstance(prepare, Prepare)
        statistics = Statistics.from_tensors(prepare, extras)
        return cls(statistics, extras["class_factors"], bool(extras["is_balanced"]))


def learn(prepare: Prepare, source: RowSource, labels: Tensor, seed: int) -> Learnt:
    """From scratch. Every number up to the greatest label is a class with rows."""
    classes = range(int(labels.max()) + 1)
    return Learnt.empty(prepare, seed).for_classes([], classes).with_rows(source, labels)
