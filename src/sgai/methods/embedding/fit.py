"""Fits a head, and keeps all that it needs to take more rows, in memory and in a model file."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.global_state import standard_settings
from sgai._utils.progress import progress_bar
from sgai.core.products import full_precision
from sgai.core.source import RowSource
from sgai.core.target import class_factors
from sgai.geometry.moments import rearranged
from sgai.methods.base import Fitted, TrainingSet
from sgai.methods.embedding import Embedding
from sgai.methods.embedding.carry_over import Tuning
from sgai.methods.embedding.head import Head, final_network, fit_head, log_shares
from sgai.methods.embedding.held_out import best_gains, row_shares
from sgai.methods.embedding.layers import Prepare, apply_head, fit_prepare, is_head
from sgai.methods.embedding.statistics import Statistics
from sgai.methods.embedding.updating import updated_head
from sgai.methods.trainable import TrainableSequential


@dataclass(frozen=True, eq=False)
class HeadState:
    statistics: Statistics
    factors: Tensor  # (K,) of `class_weight`
    is_balanced: bool = False
    earlier: Tuning | None = None  # the tuning on the rows that are no longer spare

    @classmethod
    def empty(cls, prepare: Prepare, seed: int) -> "HeadState":
        return cls(Statistics.empty(prepare, seed), torch.zeros(0))

    def for_classes(self, old: Sequence[Any], new: Sequence[Any]) -> "HeadState":
        """Adds the classes that only `new` names, and drops those that only `old` does."""
        numbers = {name: k for k, name in enumerate(old)}
        sources = torch.tensor([numbers.get(name, -1) for name in new], dtype=torch.long)
        with full_precision(CPU):
            statistics = self.statistics.for_classes(sources)
        factors, earlier = rearranged(self.factors, sources, 1), self.earlier
        if earlier:
            earlier = earlier._replace(sources=rearranged(earlier.sources, sources, -1))
        return replace(self, statistics=statistics, factors=factors, earlier=earlier)

    def with_rows(self, source: RowSource, labels: Tensor) -> "HeadState":
        with full_precision(CPU):
            return replace(self, statistics=self.statistics.with_rows(source, labels))

    def weighted(self, classes: Sequence[Any], class_weight: Any) -> "HeadState":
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

    def without_rows(self) -> "HeadState":
        """With the same head. It is all that a model file or a pickle gets."""
        earlier = Tuning.of(self.stored, self.head)
        return replace(self, statistics=self.stored, earlier=earlier).with_head(self.head)

    def with_head(self, head: Head) -> "HeadState":
        """For statistics with no spare rows, whose head is known already."""
        vars(self).update(stored=self.statistics, head=head)
        return self

    def extras(self) -> dict[str, Tensor]:
        """For the model file, beside the head's network."""
        state = self.without_rows()
        weighting = {"class_factors": self.factors, "is_balanced": torch.tensor(self.is_balanced)}
        tuning = state.earlier.as_tensors() if state.earlier else {}
        return state.statistics.as_tensors() | weighting | tuning | state.head.extras()

    @classmethod
    def from_extras(cls, network: nn.Sequential, extras: Mapping[str, Tensor]) -> "HeadState":
        if not isinstance(prepare := network[0], Prepare):
            raise InputError(
                "this kind of model cannot be updated: only those from model=embedding, from "
                "experiment=auto with a backbone and no other column, or from "
                "EmbeddingClassifier can"
            )
        statistics = Statistics.from_tensors(prepare, extras)
        earlier = Tuning.from_tensors(statistics, extras)
        state = cls(statistics, extras["class_factors"], bool(extras["is_balanced"]), earlier)
        if earlier is None:
            return state
        tuned = earlier.settings, earlier.gains, extras["thresholds"], earlier.evidence
        return state.with_head(Head(network, *tuned))


def fit(data: TrainingSet, method: Embedding) -> Fitted:
    """Each rank does all the work, on the CPU."""
    state = first_state(data, method).weighted(data.target.classes, method.class_weight)
    if data.target.grouping:
        state = calibrated_across_groups(state, data)
    network = TrainableSequential(state.head.network, int(state.head.ranks().sum()))
    return Fitted(network, state.extras(), {"head": state.head.settings._asdict()})


def calibrated_across_groups(state: HeadState, data: TrainingSet) -> HeadState:
    """The head's own folds are random, and so make it too sure of new groups or later rows."""
    head, log_prior = state.head, log_shares(state.totals)
    if not (parts := [*out_of_fold_logits(state, data)]):
        return state
    rows, logits = map(torch.cat, zip(*parts, strict=True))
    labels = data.target.values[rows]
    shares = row_shares(labels, state.totals)
    factor, _ = best_gains((logits - log_prior)[None], log_prior, labels, shares)
    gains = head.gains.times(float(factor))
    with full_precision(CPU):
        network = final_network(state.stored, head.settings, gains, log_prior)
    head = head._replace(network=network, gains=gains)
    return replace(state, statistics=state.stored).with_head(head)


def out_of_fold_logits(state: HeadState, data: TrainingSet) -> Iterator[tuple[Tensor, Tensor]]:
    """Some rows at a time, with logits from a head of the same settings that never saw them."""
    source, labels = replace(data.rows, device=CPU).alone(), data.target.values
    head, log_prior, splitter = state.head, log_shares(state.totals), data.target.splitter()
    prepare, seed = state.statistics.prepare, state.statistics.seed
    splits = splitter.cross_validation(splitter.shuffled(seed))
    with progress_bar("Cross-validating", len(splits), "fold") as bar:
        for fitted, held in splits:
            if len(labels[fitted].unique()) == len(log_prior):  # an early period may lack a class
                with full_precision(CPU):
                    statistics = learn(prepare, source.subset(fitted), labels[fitted], seed).stored
                    network = final_network(statistics, head.settings, head.gains, log_prior)
                for chunk in held.split(source.chunk_rows):
                    yield chunk, apply_head(network, source.take(chunk))
            bar.update()


def first_state(data: TrainingSet, method: Embedding) -> HeadState:
    source = replace(data.rows, device=CPU).alone()
    n_embedded = 0 if data.standardize(method.standardize) is True else source.n_features
    if backbone := data.preprocessing.get("backbone"):
        n_embedded = backbone["length"]
    return learn(fit_prepare(source, n_embedded), source, data.target.values, method.seed)


def learn(prepare: Prepare, source: RowSource, labels: Tensor, seed: int) -> HeadState:
    """From scratch. Every number up to the greatest label is a class with rows."""
    classes = range(int(labels.max()) + 1)
    return HeadState.empty(prepare, seed).for_classes([], classes).with_rows(source, labels)


class Predictions(NamedTuple):
    """All are (n,)."""

    predicted: Tensor
    predicted_log_prob: Tensor
    label_log_prob: Tensor

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> "Predictions":
        log_probs = logits.cpu().double().log_softmax(1)
        best = log_probs.max(1)
        return cls(best.indices, best.values, log_probs.gather(1, labels[:, None])[:, 0])


def has_embeddings(network: nn.Sequential, preprocessing: Mapping[str, Any]) -> bool:
    """Whether a head suits this network's rows, and so can check their labels."""
    return "backbone" in preprocessing or is_head(network)


def out_of_fold_predictions(
    data: TrainingSet, network: nn.Sequential, extras: Mapping[str, Tensor], seed: int
) -> tuple[Tensor, Predictions]:
    """The rows of all classes with two or more, each scored by a head that has not seen it.

    The heads take their settings from `network`, or from a new head if that is none.
    """
    labels = data.target.values
    if is_head(network):
        state = HeadState.from_extras(deepcopy(network).cpu(), extras)
    else:
        state = first_state(data, Embedding(seed=seed))
    rows, parts = [labels[:0]], [Predictions.of(torch.zeros(0, 1), labels[:0])]
    for chunk, logits in out_of_fold_logits(state, data):
        rows.append(chunk)
        parts.append(Predictions.of(logits, labels[chunk]))
    return torch.cat(rows), Predictions(*map(torch.cat, zip(*parts, strict=True)))
