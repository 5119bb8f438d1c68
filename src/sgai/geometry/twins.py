"""Finds rows that are copies of each other, as after oversampling or a join.

A held-out row says nothing about new rows while its twin is among those that were fitted.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sgai.geometry.source import RowSource, in_chunks, sample

MIN_COPIED_SHARE = 0.01  # fewer copies flatter a fit too little to matter
MIN_DISTINCT_ROWS = 20  # fewer are the data's only patterns, and new rows will repeat them too
SAMPLED_ROWS = 2048


def first_twins(source: RowSource, labels: Tensor) -> Tensor:
    """(n,) on the CPU: for each row, the first one of which it is a copy, or else itself.

    Rows with equal stored features are not copies if their labels differ, or if the features take
    so few values that they could be equal by chance: new rows will then repeat them too.
    """
    source, own = replace(source, transforms=()), torch.arange(len(source))
    _, first, groups = np.unique(row_hashes(source), return_index=True, return_inverse=True)
    firsts, labels = torch.from_numpy(first[groups]), labels.cpu()
    if len(first) < MIN_DISTINCT_ROWS or len(first) > (1 - MIN_COPIED_SHARE) * len(own):
        return own
    repeated = firsts[firsts != own].unique()
    by_chance = torch.cat(
        [repeated[could_recur(source, repeated)], firsts[labels != labels[firsts]]]
    )
    return torch.where(torch.isin(firsts, by_chance), own, firsts)


def row_hashes(source: RowSource) -> np.ndarray:
    """(n,) random sums of each row's 32-bit words, modulo 2⁶⁴. Unlike floats, these never round."""
    factors = np.random.default_rng(0).integers(2**64, size=source.row_bytes // 4, dtype=np.uint64)
    # Filled in place: small results between large freed chunks would fragment the heap.
    hashes, own = np.empty(len(source), np.uint64), source.ranks.share(torch.arange(len(source)))
    for chunk in source.own_chunks():
        rows = source.take(chunk).add_(0.0).cpu().contiguous().numpy()  # -0.0 becomes 0.0
        hashes[chunk.numpy()] = np.einsum("ij,j->i", rows.view(np.uint32), factors)
    return np.concatenate(source.ranks.gather(hashes[own.numpy()]))


def could_recur(source: RowSource, indices: Tensor) -> Tensor:
    """For each of these rows, whether independent features would give it at least once in n."""
    size = min(SAMPLED_ROWS, source.chunk_rows)
    rows = source.take_together(sample(torch.arange(len(source)), size, seed=0))
    columns = rows.cpu().T.contiguous().sort(1).values

    def log_chances(chunk: Tensor) -> Tensor:
        values = source.take(chunk).cpu().T.contiguous()
        after, first = (torch.searchsorted(columns, values, right=side) for side in (True, False))
        return ((after - first).clamp_min(1) / len(rows)).log().sum(0)

    own = [*map(log_chances, in_chunks(source.ranks.share(indices), source.chunk_rows))]
    parts = source.ranks.gather(torch.cat([torch.empty(0), *own]))
    return torch.cat(parts) > -math.log(len(source))


def merge_twins(
    source: RowSource, labels: Tensor, min_share: float = 0.0
) -> tuple[RowSource, Tensor]:
    """One row for each set of twins, with their total weight: no fold can then part them.

    A class in which at most `min_share` of the rows have a twin is left as it is.
    """
    firsts, own, labels = first_twins(source, labels), torch.arange(len(source)), labels.cpu()
    has_twin = firsts.bincount()[firsts] > 1
    shares = labels.bincount(has_twin.double()) / labels.bincount()
    firsts = firsts.where(shares[labels] > min_share, own)
    kept = firsts.unique()
    if len(kept) == len(source):
        return source, labels
    totals = firsts.bincount(source.weights)[kept].double()
    return source.subset(kept).weighted(totals / totals.mean()), labels[kept]
