"""The folds of the search. Each builds its own gates, so that its held-out rows stay unseen."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_FOLDS, MAX_DEALS = 5, 2
ENOUGH_HELD_ROWS = 1500  # further folds are not built


@dataclass(frozen=True)
class Fold:
    """All n rows of the search: those that are fitted, in random order, and then the held-out."""

    order: Tensor  # (n,) their places among the rows of the search
    labels: Tensor  # (n,)
    weights: Tensor  # (n,)
    n_classes: int
    fitted: slice
    held: slice

    def some_fitted(self, size: int, generator: torch.Generator) -> slice:
        """A run of at most `size` fitted rows, which is a sample that needs no copy."""
        spare = max(self.fitted.stop - size, 0)
        start = int(torch.randint(spare + 1, (), generator=generator))
        return slice(start, start + self.fitted.stop - spare)


def draw_folds(labels: Tensor, weights: Tensor, generator: torch.Generator) -> list[Fold]:
    """A small table is dealt out twice, so that the blend depends less on one deal."""
    n_deals = min(max(ENOUGH_HELD_ROWS // len(labels), 1), MAX_DEALS)
    return [fold for _ in range(n_deals) for fold in deal(labels, weights, generator)]


def deal(labels: Tensor, weights: Tensor, generator: torch.Generator) -> list[Fold]:
    """Each holds out another fifth of every class. The only row of a class is always fitted."""
    sizes = labels.bincount()
    order = torch.randperm(len(labels), generator=generator)
    by_class = order[labels[order].argsort(stable=True)]
    can_be_held = by_class[sizes[labels[by_class]] > 1]
    if not len(can_be_held):  # then the fitted rows have to do
        everything = slice(len(order))
        return [Fold(order, labels[order], weights[order], len(sizes), everything, everything)]
    needed = math.ceil(ENOUGH_HELD_ROWS * MAX_FOLDS / len(can_be_held))
    folds = []
    for first in range(min(needed, MAX_FOLDS, len(can_be_held))):
        held = can_be_held[first::MAX_FOLDS]
        rows = torch.cat([order[~torch.isin(order, held)], held])
        parts = slice(len(rows) - len(held)), slice(len(rows) - len(held), None)
        folds.append(Fold(rows, labels[rows], weights[rows], len(sizes), *parts))
    return folds
