"""Splits: sharp steps where the classes' shares change along a column, as at a clinical threshold.

A column is cut recursively, while Fayyad and Irani's (1993) description length falls.
"""

import math

import numpy as np
import torch
from scipy.special import xlogy
from torch import Tensor

from sgai.initializers.steps import MAX_STEPS, MIN_GAP, VALUE_SHARPNESS, Steps, evenly_spaced

MAX_BINS, MAX_SPLITS = 256, 32  # for one column


def splits(rows: Tensor, labels: Tensor) -> Steps:
    """From (n, d) rows. A column of few values is skipped: it has a step between each two."""
    n_classes, found = int(labels.max()) + 1, [np.empty((3, 0))]
    for column, values in enumerate(rows.T.numpy()):
        ordered = np.sort(values)
        edges = distinct = np.unique(ordered)
        if len(distinct) <= MAX_STEPS + 1:
            continue
        if len(distinct) > MAX_BINS:
            edges = np.union1d(*(evenly_spaced(v, MAX_BINS // 2) for v in (ordered, distinct)))
        cells = (edges.searchsorted(values, "right") - 1) * n_classes + labels.numpy()
        counts = np.bincount(cells, minlength=len(edges) * n_classes).reshape(-1, n_classes)
        above = edges[split_bins(counts)]
        below = distinct[distinct.searchsorted(above) - 1]
        slopes = 2 * VALUE_SHARPNESS / (above - below).clip(MIN_GAP)
        found.append(np.stack([np.full(len(above), column), (above + below) / 2, slopes]))
    columns, cuts, slopes = torch.from_numpy(np.concatenate(found, axis=1)).float()
    return Steps(columns.long(), cuts, slopes).rounded()


def split_bins(counts: np.ndarray) -> list[int]:
    """The first bin above each split, from (bins, K) counts of rows. Coarse splits come first."""
    found: list[int] = []
    ranges = [(0, len(counts))]
    while ranges and len(found) < MAX_SPLITS:
        start, end = ranges.pop(0)
        if end - start > 1 and (size := best_split(counts[start:end])):
            found.append(start + size)
            ranges += [(start, start + size), (start + size, end)]
    return found


def best_split(counts: np.ndarray) -> int:
    """The number of bins below it, or 0 if it costs more to describe than it saves."""
    total, below = counts.sum(0), counts.cumsum(0)[:-1]
    lengths = code_length(below) + code_length(total - below)
    best = int(lengths.argmin())
    parts = np.stack([total, below[best], total - below[best]])
    n_present = np.count_nonzero(parts, axis=1)
    models = n_present * code_length(parts) / parts.sum(1)
    cost = math.log(len(below)) + math.log(3 ** int(n_present[0]) - 2) - models @ [1, -1, -1]
    return best + 1 if code_length(total) - lengths[best] > cost else 0


def code_length(counts: np.ndarray) -> np.ndarray:
    """The rows times the entropy of their classes, in nats."""
    sizes = counts.sum(-1)
    return xlogy(sizes, sizes) - xlogy(counts, counts).sum(-1)
