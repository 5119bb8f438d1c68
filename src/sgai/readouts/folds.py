"""The training rows that the ridge readout holds out, a fold at a time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sgai.geometry.source import CHUNK_ROWS, group_by_class

MAX_FOLDS, MAX_FOLD_ROWS, MIN_HELD_ROWS = 5, 2 * CHUNK_ROWS, 1000
# A class is rare if the largest has over this many times its rows.
RARE_RATIO = 3
MIN_HELD_RARE_ROWS = 100


class Folds(NamedTuple):
    parts: list[Tensor]  # each fold's row numbers
    # For each row of the joined folds, how many rows it stands for. None if all stand for as many.
    multiples: Tensor | None


def has_rare_class(labels: Tensor, weights: Tensor | None = None) -> bool:
    """By the number of rows, or by their weight."""
    both = labels.bincount(), labels.bincount(weights)
    return any(sizes.max() > RARE_RATIO * sizes[sizes > 0].min() for sizes in both)


def draw_folds(labels: Tensor, seed: int) -> Folds:
    """Disjoint folds, each of at most a fifth of the rows."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    fold_rows = min(math.ceil(len(labels) / MAX_FOLDS), MAX_FOLD_ROWS)
    n_folds = math.ceil(MIN_HELD_ROWS / fold_rows)
    if not has_rare_class(labels):
        return Folds(list(order.split(fold_rows)[:n_folds]), None)

    # A random fold may have no row of a rare class, so those get more than their share. They are
    # dealt out in turn, so that each fold's fit keeps most of every class.
    sizes = labels.bincount()
    share = min(n_folds * fold_rows / len(labels), 1)
    least = min(MIN_HELD_RARE_ROWS, MAX_FOLD_ROWS // len(sizes) + 1)
    counts = (share * sizes).round().long().clamp_min(least).minimum(sizes)
    counts[sizes == 1] = 0  # no fit without its one row could recognise such a class
    by_class = zip(group_by_class(labels[order]), counts, strict=True)
    held = order[torch.cat([positions[:count] for positions, count in by_class])]
    n_folds = math.ceil(MAX_FOLDS * float((counts / sizes.clamp_min(1)).max()))
    parts = [held[fold::n_folds] for fold in range(min(n_folds, len(held)))]
    return Folds(parts, (sizes.double() / counts)[labels[torch.cat(parts)]])
