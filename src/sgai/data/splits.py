"""A data set's validation and test rows, and training sets with few rows or wrong labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.core.source import group_by_class
from sgai.core.splitter import INDEPENDENT, Grouping
from sgai.data.dataset import Rows, splitter_of

log = logging.getLogger(__name__)

TEST_FRACTION = 0.2


SHOTS_STREAM, NOISE_STREAM = 1, 2  # so that neither repeats the draws of the split or the batches


def hold_out(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows | None]:
    """The kept rows and the held-out ones (None if there are none), in their original order."""
    if fraction == 0:
        return rows, None
    is_held = (splitter := splitter_of(rows.labels, rows.grouping)).hold_out(fraction, seed)
    kept = rows.take(splitter.apart_from(is_held))
    return (kept, rows.take(is_held)) if is_held.any() and len(kept) else (rows, None)


def choose_test_rows(labels: Tensor, fraction: float, grouping: Grouping = INDEPENDENT) -> Tensor:
    """Ignores the key `seed`, so that all jobs share a test set."""
    if fraction == 0:
        return torch.zeros(len(labels), dtype=torch.bool)
    is_held = splitter_of(labels, grouping).hold_out(fraction, seed=0)
    stratum = "slice of the target" if labels.is_floating_point() else "class"
    how, lack = f"a seeded {100 * fraction:g}% of each {stratum}", f"no {stratum} can spare a row"
    if grouping.times is not None:
        how, lack = (
            "the latest" + ", in whole groups" * (grouping.groups is not None),
            "no row is later than the others, as needed",
        )
    elif grouping.groups is not None:
        how, lack = "a seeded choice of whole groups", "no group can be spared"
    if not is_held.any():
        raise InputError(f"{lack} for the test set: add rows, or give a test set")
    log.warning(
        "no test set is given, so %d of %d rows are held out: %s", is_held.sum(), len(labels), how
    )
    return is_held


def training_rows(
    labels: Tensor, is_test: Tensor, grouping: Grouping, class_names: Sequence[str]
) -> Tensor:
    """(n,) marks those that share no group with the test rows, and come before them.

    It also marks the rows of any class that would else have none.
    """
    is_training = splitter_of(labels, grouping).apart_from(is_test)
    if n_unused := int((~is_training & ~is_test).sum()):
        log.warning(
            "warning: %d rows are in neither set, so that the test rows are later and of other "
            "groups. If the same groups will come again, name only data.time",
            n_unused,
        )
    if not is_training.any():
        raise InputError("no row is both earlier than the test rows and of another group")
    if not class_names or not (is_late := ~torch.isin(labels, labels[is_training])).any():
        return is_training
    late = f"class {class_names[int(labels[is_late][0])]!r} has no row before the test set begins"
    if is_late[is_test].all():
        raise InputError(f"{late}, and no other is left to test: set data.test_fraction=0")
    log.warning(
        "warning: %s, so %d rows of such classes are fitted, not tested", late, is_late.sum()
    )
    return is_training | is_late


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
