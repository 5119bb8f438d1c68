"""Seeded, stratified splits."""

import logging

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.data.dataset import Rows
from sgai.geometry.source import group_by_class

log = logging.getLogger(__name__)

TEST_FRACTION = 0.2
# The fewest rows that a class can be decomposed from.
MIN_KEPT_ROWS = 2


def hold_out(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows | None]:
    """The kept rows and the held-out ones (None if there are none), in their original order."""
    if fraction == 0:
        return rows, None
    is_held = choose_rows(rows.labels, fraction, seed)
    return rows.take(~is_held), rows.take(is_held) if is_held.any() else None


def choose_test_rows(labels: Tensor, fraction: float) -> Tensor:
    """Ignores the key `seed`, so that all jobs share a test set."""
    is_held = choose_rows(labels, fraction, seed=0)
    if not is_held.any():
        raise InputError("no class can spare a row for the test set: add rows, or give a test set")
    log.warning(
        "no test set is given, so %d of %d rows are held out: a seeded %g%% of each class",
        is_held.sum(),
        len(labels),
        100 * fraction,
    )
    return is_held


def choose_rows(labels: Tensor, fraction: float, seed: int) -> Tensor:
    """Marks each class's share of the rows, and at least one if it can spare that.

    scikit-learn's splitter refuses such small classes, or leaves them too few rows.
    """
    random = np.random.default_rng(seed)
    is_held = torch.zeros(len(labels), dtype=torch.bool)
    for members in map(Tensor.numpy, group_by_class(labels)):
        spare = max(len(members) - MIN_KEPT_ROWS, 0)
        count = min(max(round(fraction * len(members)), 1), spare)
        is_held[random.permutation(members)[:count]] = True
    return is_held
