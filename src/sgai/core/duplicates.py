"""Finds duplicate rows, as oversampling or a join leaves them.

A held-out row gives too good a score if its duplicate is among the fitted rows.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sgai.core.source import RowSource, in_chunks
from sgai.core.splitter import first_of_equal, sample
from sgai.core.target import Target

MIN_COPIED_SHARE = 0.01  # fewer duplicates hardly bias a held-out score
MIN_DISTINCT_ROWS = 20  # fewer are the data's only patterns, and new rows will repeat them too
SAMPLED_ROWS = 2048
NEAR = 1e-3  # a text's embedding differs in its last digits from batch to batch


def first_duplicates(source: RowSource, labels: Tensor) -> Tensor:
    """(n,) on the CPU: for each row, the first one of which it is a copy, or else itself.

    Rows with equal stored features are not copies if their labels differ, or if the features take
    so few values that they could be equal by chance: new rows will then repeat them too.
    """
    source, own = replace(source, transforms=()), torch.arange(len(source))
    firsts, labels = first_of_equal(row_hashes(source)), labels.cpu()
    if not MIN_DISTINCT_ROWS <= (firsts == own).sum() <= (1 - MIN_COPIED_SHARE) * len(own):
        return own
    repeated = firsts[firsts != own].unique()
    by_chance = torch.cat(
        [
            repeated[could_recur(source, repeated)],
            firsts[(labels != labels[firsts]).view(len(own), -1).any(1)],
        ]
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

    def log_probs(chunk: Tensor) -> Tensor:
        values = source.take(chunk).cpu().T.contiguous()
        after, first = (torch.searchsorted(columns, values, right=side) for side in (True, False))
        return ((after - first).clamp_min(1) / len(rows)).log().sum(0)

    own = [*map(log_probs, in_chunks(source.ranks.share(indices), source.chunk_rows))]
    parts = source.ranks.gather(torch.cat([torch.empty(0), *own]))
    return torch.cat(parts) > -math.log(len(source))


def merge_duplicates(
    source: RowSource, target: Target, min_share: float = 0.0
) -> tuple[RowSource, Target]:
    """One row for each set of duplicates, with their total weight, so no fold can split them.

    A class in which at most `min_share` of the rows have a duplicate is left as it is.
    """
    firsts, own = first_duplicates(source, target.values), torch.arange(len(source))
    labels = target.strata
    has_duplicate = firsts.bincount()[firsts] > 1
    shares = labels.bincount(has_duplicate.double()) / labels.bincount()
    firsts = firsts.where(shares[labels] > min_share, own)
    kept = firsts.unique()
    if len(kept) == len(source):
        return source, target
    totals = firsts.bincount(source.weights)[kept].double()
    return source.subset(kept).weighted(totals / totals.mean()), target[kept]


def is_distinct(source: RowSource) -> Tensor:
    """(n,) false for a copy of an earlier row, unless rows could be equal by chance."""
    flags = first_of_equal(row_hashes(source.alone())) == torch.arange(len(source))
    if flags.sum() < MIN_DISTINCT_ROWS:
        return torch.ones_like(flags)
    copies = (~flags).nonzero()[:, 0]
    return flags.index_put_((copies,), could_recur(source.alone(), copies))


def first_near_duplicates(rows: Tensor) -> Tensor:
    """(K, m) for K sets of m rows of about unit length: the first in its set that each equals."""
    sketch = rows @ torch.randn(rows.shape[2], 8, generator=torch.Generator().manual_seed(0))
    return (torch.cdist(sketch, sketch, p=1) < NEAR).int().argmax(2)
