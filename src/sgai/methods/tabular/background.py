"""A few made-up rows with the training columns' distributions, from which explanations start."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sgai._utils.memory import rows_per_chunk
from sgai.core.scaling import medians
from sgai.core.source import RowSource
from sgai.core.splitter import sample

BACKGROUND = "background"  # its name among a model's extras
N_ROWS, MIN_SLICE_ROWS, MAX_SAMPLED_ROWS = 8, 5, 2000


def background(source: RowSource, spans: Sequence[range], bags: Sequence[range]) -> Tensor:
    """(m, d). Each column is cut into m slices, whose medians go to the m rows in random order.

    A median is never the cell of one row alone. A bag stays empty, and so scores about its mean.
    """
    size = min(MAX_SAMPLED_ROWS, max(rows_per_chunk([source.n_features]), N_ROWS * MIN_SLICE_ROWS))
    rows = source.take(sample(torch.arange(len(source)), size, seed=0)).numpy()
    for bag in bags:
        rows[:, bag.start : bag.stop] = 0
    count, random = min(max(len(rows) // MIN_SLICE_ROWS, 1), N_ROWS), np.random.default_rng(0)
    ordered, places = np.sort(rows, 0), random.random((count, rows.shape[1])).argsort(0)
    for span in spans:
        if len(span) > 1:  # its features stay together
            own = rows[:, span.start : span.stop]
            ordered[:, span.start : span.stop] = own[
                (own @ random.random(len(span))).argsort(kind="stable")
            ]
            places[:, span.start : span.stop] = places[:, span.start, None]
    slices = np.stack([medians(part) for part in np.array_split(ordered, count)])
    return torch.from_numpy(np.take_along_axis(slices, places, 0)).float()
