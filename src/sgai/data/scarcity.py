"""Training sets with few rows, or with wrong labels. Only the rows and the seed decide them."""

import logging
from dataclasses import replace

import numpy as np
import torch

from sgai.data.dataset import Rows
from sgai.geometry.source import group_by_class

log = logging.getLogger(__name__)

SHOTS_STREAM, NOISE_STREAM = 1, 2  # so that neither repeats the draws of the split or the batches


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
