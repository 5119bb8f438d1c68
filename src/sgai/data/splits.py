"""A data set's validation and test rows, and training sets with few rows or wrong labels."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.core.source import group_by_class
from sgai.core.splitter import Splitter
from sgai.data.dataset import Rows, strata_of

log = logging.getLogger(__name__)

TEST_FRACTION = 0.2


SHOTS_STREAM, NOISE_STREAM = 1, 2  # so that neither repeats the draws of the split or the batches


def hold_out(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows | None]:
    """The kept rows and the held-out ones (None if there are none), in their original order."""
    if fraction == 0:
        return rows, None
    is_held = Splitter(rows.strata).hold_out(fraction, seed)
    return rows.take(~is_held), rows.take(is_held) if is_held.any() else None


def choose_test_rows(labels: Tensor, fraction: float) -> Tensor:
    """Ignores the key `seed`, so that all jobs share a test set."""
    is_held = Splitter(strata_of(labels)).hold_out(fraction, seed=0)
    if not is_held.any():
        owner = "no slice of the target" if labels.is_floating_point() else "no class"
        raise InputError(f"{owner} can spare a row for the test set: add rows, or give a test set")
    log.warning(
        "no test set is given, so %d of %d rows are held out: a seeded %g%% of each %s",
        is_held.sum(),
        len(labels),
        100 * fraction,
        "slice of the target" if labels.is_floating_point() else "class",
    )
    return is_held


def with_shots(rows: Rows, shots: int | None, seed: int) -> Rows:
    """This many rows of each class. Those of a smaller count are among those of a larger one."""
    if shots is None:
        return rows
    random, groups = np.random.default_rng([seed, 0, SHOTS_STREAM]), group_by_class(rows.labels)
    if short := sum(len(group) < shots for group in groups):
        log.warning("warning: %d classes have fewer than shots=%d rows, and keep all", short, shots)
    chosen = [group[random.permutation(len(group))[:shots]] for group in groups]
    return rows.take(torch.cat(chosen).sort().values)


def with_label_noise(rows: Rows, share: float, seed: int) -> Rows:
    """This share of the rows gets another class, at random. Each class keeps one of its own."""
    if not share:
        return rows
    random, labels = np.random.default_rng([seed, 0, NOISE_STREAM]), rows.labels.numpy().copy()
    order, n_classes = random.permutation(len(labels)), labels.max() + 1
    shifts = random.integers(1, n_classes, len(labels))
    last_of_classes = len(order) - 1 - np.unique(labels[order][::-1], return_index=True)[1]
    wanted = round(share * len(labels))
    changed = np.delete(order, last_of_classes)[:wanted]
    if len(changed) < wanted:
        log.warning(
            "warning: label_noise=%g changes only %d of %d labels, as each class keeps one row",
            share,
            len(changed),
            len(labels),
        )
    labels[changed] = (labels[changed] + shifts[changed]) % n_classes
    return replace(rows, labels=torch.from_numpy(labels))
