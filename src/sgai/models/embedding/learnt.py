"""A head together with all that it needs to take more rows, in memory and in a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.defaults import standard_settings
from sgai._utils.devices import CPU
from sgai.geometry.moments import rearranged
from sgai.geometry.products import full_precision
from sgai.geometry.source import RowSource
from sgai.geometry.weights import class_factors
from sgai.models.embedding.earlier import Earlier
from sgai.models.embedding.head import Head, fit_head
from sgai.models.embedding.layers import Prepare
from sgai.models.embedding.statistics import Statistics
from sgai.models.embedding.updating import updated_head


@dataclass(frozen=True, eq=False)
class Learnt:
    statistics: Statistics
    factors: Tensor  # (K,) of `class_weight`
    is_balanced: bool = False
    earlier: Earlier | None = None  # the tuning on the rows that are no longer spare

    @classmethod
    def empty(cls, prepare: Prepare, seed: int) -> "Learnt":
        return cls(Statistics.empty(prepare, seed), torch.zeros(0))

    def for_classes(self, old: Sequence[Any], new: Sequence[Any]) -> "Learnt":
        """Adds the classes that only `new` names, and drops those that only `old` does."""
        numbers = {name: k for k, name in enumerate(old)}
        sources = torch.tensor([numbers.get(name, -1) for name in new], dtype=torch.long)
        with full_precision(CPU):
            statistics = self.statistics.for_classes(sources)
        factors, earlier = rearranged(self.factors, sources, 1), self.earlier
        if earlier:
            earlier = earlier._replace(sources=rearranged(earlier.sources, sources, -1))
        return replace(self, statistics=statistics, factors=factors, earlier=earlier)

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
    @standard_settings()
    def stored(self) -> Statistics:
        with full_precision(CPU):
            return self.statistics.without_rows()

    @cached_property
    @standard_settings()
    def head(self) -> Head:
        """Fitted on first use, so that a run of updates pays for one."""
        if self.earlier:
            return updated_head(self.statistics, self.totals, self.stored, self.earlier)
        return fit_head(self.statistics, self.totals, stored=self.stored)

    def without_rows(self) -> "Learnt":
        """With the same head. It is all that a model file or a pickle gets."""
        head = self.head
        if head.evidence is None and head.thresholds is not None:  # from a pickle of format 1
            head = replace(self).head
        learnt = replace(self, statistics=self.stored, earlier=Earlier.of(self.stored, head))
        vars(learnt).update(stored=self.stored, head=head)
        return learnt

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.without_rows())

    @standard_settings()
    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of format 1 may lack its head. It gets the one that it would have fitted."""
        vars(self).update(state)
        if "head" not in state:
            vars(self)["head"] = fit_head(self.statistics, self.totals)._replace(evidence=None)

    def extras(self) -> dict[str, Tensor]:
        """For the model file, beside the head's network."""
        learnt = self.without_rows()
        weighting = {"class_factors": self.factors, "is_balanced": torch.tensor(self.is_balanced)}
        tuning = learnt.earlier.as_tensors() if learnt.earlier else {}
        return learnt.statistics.as_tensors() | weighting | tuning | learnt.head.extras()

    @classmethod
    def from_extras(cls, network: nn.Sequential, extras: Mapping[str, Tensor]) -> "Learnt":
        prepare = network[0]
        assert isinstance(prepare, Prepare)
        statistics = Statistics.from_tensors(prepare, extras)
        earlier = Earlier.from_tensors(statistics, extras)
        return cls(statistics, extras["class_factors"], bool(extras["is_balanced"]), earlier)


def learn(prepare: Prepare, source: RowSource, labels: Tensor, seed: int) -> Learnt:
    """From scratch. Every number up to the greatest label is a class with rows."""
    classes = range(int(labels.max()) + 1)
    return Learnt.empty(prepare, seed).for_classes([], classes).with_rows(source, labels)
