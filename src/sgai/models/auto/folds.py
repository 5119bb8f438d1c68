"""The folds of the search. Each builds its own gates, so that its held-out rows stay unseen."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_FOLDS = 5
ENOUGH_HELD_ROWS = 1500  # further folds are not built


@dataclass(frozen=True)
class Fold:
    """All n rows of the search: first those that are fitted, and then those that are held out."""

    order: Tensor  # (n,) their places among the rows of the search
    labels: Tensor  # (n,)
    weights: Tensor  # (n,)
    n_classes: int
    fitted: slice
    held: slice


def draw_folds(labels: Tensor, weights: Tensor, generator: torch.Generator) -> list[Fold]:
    """Each holds out another fifth of every class. The only row of a class is always fitted."""
    sizes = labels.bincount()
    order = torch.randperm(len(labels), generator=generator)
    order = order[labels[order].argsort(stable=True)]
    can_be_held = order[sizes[labels[order]] > 1]
    if not len(can_be_held):  # then the fitted rows have to do
        return [Fold(order, labels[order], weights[order], len(sizes), slice(None), slice(None))]
    needed = math.ceil(ENOUGH_HELD_ROWS * MAX_FOLDS / len(can_be_held))
    folds = []
    for first in range(min(needed, MAX_FOLDS, len(can_be_held))):
        held = can_be_held[first::MAX_FOLDS]
        rows = torch.cat([order[~torch.isin(order, held)], held])
        parts = slice(len(rows) - len(held)), slice(len(rows) - len(held), None)
        folds.append(Fold(rows, labels[rows], weights[rows], len(sizes), *parts))
    return folds
