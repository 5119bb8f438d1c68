"""Every fold, hold-out and sample of the training rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai.core.source import group_by_class

N_FOLDS = 5
N_PERIODS, PERIOD_SHARE = 3, 1 / 6  # the folds under a time, and the share of rows in each
MAX_FOLD_ROWS, MIN_HELD_ROWS = 4096, 1000  # of `sampled_folds`: in one fold, and in all
RARE_RATIO, MIN_HELD_RARE_ROWS = 3, 100  # a class is rare if the largest is over 3 times its size
MIN_CLASS_ROWS = 2  # the fewest that a class can be decomposed from


class SampledFolds(NamedTuple):
    held: list[Tensor]  # each fold's held-out rows
    multiples: Tensor  # (n,) how many rows each one stands for, if it is held out


class Split(NamedTuple):
    """Row numbers. With a time, some rows are on neither side."""

    fitted: Tensor
    held: Tensor


@dataclass(frozen=True, eq=False)
class Grouping:
    """How a user's rows depend on each other. It is false if they do not."""

    groups: Tensor | None = None  # (n,) equal numbers for the rows of one group
    times: Tensor | None = None  # (n,) in any units

    def __bool__(self) -> bool:
        return self.groups is not None or self.times is not None

    def __getitem__(self, rows: Tensor | slice) -> "Grouping":
        return Grouping(*(None if own is None else own[rows] for own in (self.groups, self.times)))

    def splitter(self, strata: Tensor, are_classes: bool) -> "Splitter":
        groups = None if self.groups is None else first_of_equal(self.groups)
        return Splitter(strata, groups, self.times, are_classes)


INDEPENDENT = Grouping()


@dataclass(frozen=True)
class Splitter:
    """Keeps each stratum's share on both sides of a split, and each group on one side.

    A class of one group is never held out, as no fit without it could recognise it.
    scikit-learn's splitters refuse such small classes, or leave them too few rows. With `times`,
    the held-out rows come after the fitted ones, and the strata do not count.
    """

    strata: Tensor  # (n,) on the CPU
    groups: Tensor | None = None  # (n,) the first row of each row's group; None if each is alone
    times: Tensor | None = None  # (n,)
    are_classes: bool = True  # or else slices of a quantity

    def hold_out(self, fraction: float, seed: int) -> Tensor:
        """(n,) marks about this share of the rows, and one of each stratum that can spare it.

        The rows to fit are those `apart_from` them.
        """
        if self.times is not None:
            return self.period(1 - fraction, 1, self.shuffled(seed))
        if self.groups is not None:
            return self.some_groups(fraction, self.shuffled(seed))
        random = np.random.default_rng(seed)
        is_held = torch.zeros(len(self.strata), dtype=torch.bool)
        for members in group_by_class(self.strata):
            spare = max(len(members) - MIN_CLASS_ROWS, 0)
            count = min(max(round(fraction * len(members)), 1), spare)
            is_held[random.permutation(members.numpy())[:count]] = True
        return is_held

    def apart_from(self, held: Tensor) -> Tensor:
        """(n,) marks the rows that a model may see, if it is to be judged on the `held` ones."""
        is_apart = torch.ones(len(self.strata), dtype=torch.bool)
        is_apart[held] = False
        if self.groups is not None:
            is_apart &= ~torch.isin(self.groups, self.groups[held])
        if self.times is not None and len(times := self.times[held]):
            is_apart &= self.times < times.min()
        return is_apart

    def cross_validation(self, order: Tensor) -> list[Split]:
        """`order` is a random permutation of all rows, and each fold's fitted rows keep it."""
        if self.times is not None:
            edges = [1 - k * PERIOD_SHARE for k in range(N_PERIODS + 1)]
            masks = (self.period(start, end, order) for end, start in pairwise(edges))
            parts = [order[is_held[order]] for is_held in masks]
        elif self.groups is not None:
            is_needed = self.sole_groups()
            parts = [part[~is_needed[part]] for part in self.partition(order)]
        else:
            parts = self.stratified_kfold(order)
        splits = [Split(order[self.apart_from(held)[order]], held) for held in parts if len(held)]
        least = 2 if self.are_classes else 1
        return [split for split in splits if len(self.strata[split.fitted].unique()) >= least]

    def partition(self, order: Tensor) -> list[Tensor]:
        """All rows in up to five parts: whole groups, or else periods, or else like the whole."""
        if self.groups is None and self.times is not None:
            ranks = torch.searchsorted(self.times.sort().values, self.times)
            numbers = ranks * N_FOLDS // len(ranks)
        else:
            units, strata = self.unit_strata(order)
            numbers = torch.empty_like(self.strata)
            numbers[units[strata.argsort(stable=True)]] = torch.arange(len(units)) % N_FOLDS
            numbers = numbers if self.groups is None else numbers[self.groups]
        return [order[places] for places in group_by_class(numbers[order]) if len(places)]

    def period(self, start: float, end: float, order: Tensor) -> Tensor:
        """(n,) marks the rows between these quantiles of the time. Equal times stay together.

        A group that is held out takes its earlier rows from the fit. So of the groups that have
        such rows, only those are held out that cost least, up to a fifth of all earlier rows.
        """
        assert self.times is not None
        counts = torch.searchsorted(ordered := self.times.sort().values, self.times)
        middles = (counts + torch.searchsorted(ordered, self.times, right=True)) / (2 * len(counts))
        middles = middles.clamp_min(1.0 * (self.times == ordered[-1]))  # the last time is held out
        is_earlier = (middles <= start) | (counts == 0)
        is_held = ~is_earlier & (middles <= end)
        if self.groups is None or not is_held.any():
            return is_held
        units = self.unit_strata(order)[0]
        gains, costs = (self.groups.bincount(flags.double()) for flags in (is_held, is_earlier))
        units = units[gains[units] > 0]
        units = units[(costs[units] / gains[units]).argsort(stable=True)]
        count = max(int((costs[units].cumsum(0) <= costs.sum() / N_FOLDS).sum()), 1)
        return is_held & torch.isin(self.groups, units[:count])

    def some_groups(self, fraction: float, order: Tensor) -> Tensor:
        """(n,) marks whole groups, from the strata in turn, until they have this share of rows."""
        assert self.groups is not None
        units, strata = self.unit_strata(order)
        places = (rank_in_class(strata, torch.arange(len(units))) + 0.5) / strata.bincount()[strata]
        units = units[places.argsort(stable=True)]
        units, sizes = units[~self.sole_groups()[units]], self.groups.bincount()
        wanted, is_held = (
            fraction * len(self.groups),
            torch.zeros(len(self.groups), dtype=torch.bool),
        )
        if not len(units) or len(self.units()) < 2:
            return is_held
        units = units[sizes[units] <= max(2 * wanted, int(sizes[units].min()))]
        count = int((sizes[units].cumsum(0) - wanted).abs().argmin()) + 1
        is_held = torch.isin(self.groups, units[: min(count, len(self.units()) - 1)])
        for label in self.strata.unique() if self.are_classes else ():
            if is_held[members := self.strata == label].all():  # the fit must see each class
                is_held &= self.groups != self.groups[members][0]
        return is_held

    def unit_strata(self, order: Tensor) -> tuple[Tensor, Tensor]:
        """Each group's first row, in this order, and a number for the rarest stratum in it."""
        rarity = self.strata.bincount().argsort(stable=True).argsort()[self.strata]
        if self.groups is None:
            return order, rarity[order]
        units = order[self.groups[order] == order]
        return units, rarity.scatter_reduce(0, self.groups, rarity, "amin")[units]

    def sole_groups(self) -> Tensor:
        """(n,) marks the groups that have all the rows of some class."""
        assert self.groups is not None
        strata, units = torch.stack([self.strata, self.groups]).unique(dim=1)
        return torch.isin(self.groups, units[(strata.bincount()[strata] == 1) & self.are_classes])

    def shuffled(self, seed: int) -> Tensor:
        return sample(torch.arange(len(self.strata)), len(self.strata), seed)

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
        ones = torch.ones(len(self.strata), dtype=torch.float64)
        if self.times is not None:  # only the last period has no rows after it
            return SampledFolds([self.hold_out(PERIOD_SHARE, seed).nonzero()[:, 0]], ones)
        units = self.units()
        strata, order = self.strata[units], sample(units, len(units), seed)
        fold_rows = min(math.ceil(len(units) / N_FOLDS), MAX_FOLD_ROWS)
        n_folds = math.ceil(MIN_HELD_ROWS / fold_rows)
        has_mixed_groups = (
            self.groups is not None and (self.strata[self.groups] != self.strata).any()
        )
        if has_mixed_groups or not has_rare_class(strata):
            return SampledFolds(self.whole_groups(order.split(fold_rows)[:n_folds]), ones)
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


def first_of_equal(keys: Tensor | np.ndarray) -> Tensor:
    """(n,) for each key, the position of the first one that equals it."""
    _, first, groups = np.unique(np.asarray(keys), return_index=True, return_inverse=True)
    return torch.from_numpy(first[groups])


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
