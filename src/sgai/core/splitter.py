"""Every fold, hold-out and sample of the training rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai.core.source import group_by_class

N_FOLDS = 5
MAX_FOLD_ROWS, MIN_HELD_ROWS = 4096, 1000  # of `sampled_folds`: in one fold, and in all
RARE_RATIO, MIN_HELD_RARE_ROWS = 3, 100  # a class is rare if the largest is over 3 times its size
MIN_CLASS_ROWS = 2  # the fewest that a class can be decomposed from


class SampledFolds(NamedTuple):
    held: list[Tensor]  # each fold's held-out rows
    multiples: Tensor  # (n,) how many rows each one stands for, if it is held out


@dataclass(frozen=True)
class Splitter:
    """Keeps each stratum's share on both sides of a split, and each group on one side.

    A stratum of one group is never held out, as no fit without it could recognise it.
    scikit-learn's splitters refuse such small classes, or leave them too few rows.
    """

    strata: Tensor  # (n,) on the CPU
    groups: Tensor | None = None  # (n,) the first row of each row's group; None if each is alone

    def hold_out(self, fraction: float, seed: int) -> Tensor:
        """(n,) marks this share of each stratum: at least one group, if it can spare that."""
        random, units = np.random.default_rng(seed), self.units()
        is_held = torch.zeros(len(self.strata), dtype=torch.bool)
        for members in group_by_class(self.strata[units]):
            spare = max(len(members) - MIN_CLASS_ROWS, 0)
            count = min(max(round(fraction * len(members)), 1), spare)
            is_held[units[random.permutation(members.numpy())[:count]]] = True
        return is_held if self.groups is None else is_held[self.groups]

    def stratified_kfold(
        self, order: Tensor, n_folds: int = N_FOLDS, counts: Tensor | None = None
    ) -> list[Tensor]:
        """Each fold's held-out rows. `order` is a random permutation of all rows.

        With `counts`, only that many groups of each stratum are held out.
        """
        order = order if self.groups is None else order[self.groups[order] == order]
        by_stratum = group_by_class(self.strata[order])
        limits = [len(order)] * len(by_stratum) if counts is None else counts.tolist()
        kept = [p[: limit * (len(p) > 1)] for p, limit in zip(by_stratum, limits, strict=True)]
        held = order[torch.cat(kept)]
        return self.whole_groups(held[k::n_folds] for k in range(min(n_folds, len(held))))

    def sampled_folds(self, seed: int) -> SampledFolds:
        """Only as many folds, and only as large, as a penalty and a calibration need."""
        units = self.units()
        strata, order = self.strata[units], sample(units, len(units), seed)
        fold_rows = min(math.ceil(len(units) / N_FOLDS), MAX_FOLD_ROWS)
        n_folds = math.ceil(MIN_HELD_ROWS / fold_rows)
        if not has_rare_class(strata):
            held = self.whole_groups(order.split(fold_rows)[:n_folds])
            return SampledFolds(held, torch.ones(len(self.strata), dtype=torch.float64))
        # A random fold may have no row of a rare class, so those are oversampled.
        sizes, share = strata.bincount(), min(n_folds * fold_rows / len(units), 1)
        least = min(MIN_HELD_RARE_ROWS, MAX_FOLD_ROWS // len(sizes) + 1)
        counts = (share * sizes).round().long().clamp_min(least).minimum(sizes)
        n_folds = math.ceil(N_FOLDS * float((counts / sizes)[sizes > 1].max()))
        multiples = (sizes.double() / counts)[self.strata]
        return SampledFolds(self.stratified_kfold(order, n_folds, counts), multiples)

    def reservoir_folds(self, n_unseen: Tensor) -> Tensor:
        """(n,) each row's fold, or −1, for a random sample in random order.

        Stratum k has `n_unseen[k]` more rows. Each fold takes a fifth of the whole stratum, so the
        first folds may use up the sample. Where one group is a whole stratum, it is split.
        """
        rows, units = torch.arange(len(self.strata)), self.units()
        sizes = self.strata[units].bincount(minlength=len(n_unseen)) + n_unseen
        groups = rows if self.groups is None else self.groups.where(sizes[self.strata] > 1, rows)
        units, positions = groups.unique(return_inverse=True)
        strata = self.strata[units]
        sizes = (strata.bincount(minlength=len(n_unseen)) + n_unseen)[strata]
        return (rank_in_class(strata, units) * N_FOLDS // sizes).where(sizes > 1, -1)[positions]

    def halves(self, values: Tensor) -> Tensor:
        """(n,) marks every other group in the order of its value, so that both halves are alike."""
        units, ranks = self.units(), torch.zeros(len(values), dtype=torch.long)
        ranks[units] = values[units].argsort(stable=True).argsort()
        return (ranks if self.groups is None else ranks[self.groups]) % 2 == 1

    def units(self) -> Tensor:
        """The first row of each group."""
        return torch.arange(len(self.strata)) if self.groups is None else self.groups.unique()

    def whole_groups(self, folds: Iterable[Tensor]) -> list[Tensor]:
        if self.groups is None:
            return list(folds)
        return [torch.isin(self.groups, units).nonzero()[:, 0] for units in folds]


def other_rows(held: Tensor, n_rows: int) -> Tensor:
    return torch.ones(n_rows, dtype=torch.bool).index_fill_(0, held, False).nonzero()[:, 0]


def has_rare_class(labels: Tensor, weights: Tensor | None = None) -> bool:
    """By the number of rows, or by their weight."""
    both = labels.bincount(), labels.bincount(weights)
    return any(sizes.max() > RARE_RATIO * sizes[sizes > 0].min() for sizes in both)


def rank_in_class(labels: Tensor, keys: Tensor) -> Tensor:
    """Each row's rank by its key, among the rows of its class."""
    order = keys.argsort(stable=True)
    order = order[labels[order].argsort(stable=True)]
    sizes, ranks = labels.bincount(), torch.empty_like(labels)
    ranks[order] = torch.arange(len(labels)) - (sizes.cumsum(0) - sizes)[labels[order]]
    return ranks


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
