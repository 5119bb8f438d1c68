"""Takes from the moments what would give back the rows of a small class.

Two rows are their mean plus or minus their one direction. Three or four rows of unit length also
follow from their mean and directions, as they have no more unknowns than lengths. More do not.
"""

import torch
from torch import Tensor

from sgai._utils.cache import digest
from sgai.geometry.moments import Moments, leading_factors, scatter_of

MIN_ROWS = 5  # distinct ones, for a class to keep its directions
MIN_POOLED = 16  # directions of small classes, for their sum to hide each of them
NEGLIGIBLE = 1e-6  # of a class's variance


def masked(moments: Moments) -> Moments:
    """Small classes lose their directions. A class that has just outgrown that gets decoys."""
    ranks, width = ranks_of(moments), moments.means.shape[1]
    is_few = moments.counts < MIN_ROWS
    is_flat = (ranks > 0) & (ranks < min(MIN_ROWS - 1, width)) & ~is_few
    has_tail = has_tails(moments)
    # Few directions among many features mean copies of a few rows.
    is_small = is_few | (is_flat & ~has_tail & (4 * ranks < width))
    return with_decoys(without_directions(moments, is_small), is_flat & has_tail)


def ranks_of(moments: Moments) -> Tensor:
    energies = moments.energies
    return (energies > NEGLIGIBLE * energies.sum(1, keepdim=True)).sum(1)


def has_tails(moments: Moments) -> Tensor:
    """(K,) whether a class has variance outside its factors, beyond rounding."""
    return moments.tails.sum(1) > 100 * NEGLIGIBLE * moments.energies.sum(1)


def without_directions(moments: Moments, is_small: Tensor) -> Moments:
    """Their variance stays in the pooled scatter: as it is if they are many, or else made round."""
    energies = moments.energies.sum(1) * is_small
    if not energies.any():
        return moments
    factors, scatter = moments.factors * ~is_small[:, None, None], moments.scatter
    factors.add_(0.0)  # −0.0 would keep the sign of each value
    if ranks_of(moments)[is_small].sum() < MIN_POOLED:
        root, identity = moments.tail_root(), torch.eye(len(scatter)).to(scatter)
        scatter = scatter_of(factors) + root.T @ root + identity * energies.sum() / len(scatter)
    tails = moments.tails + energies[:, None] / len(scatter)
    return moments._replace(factors=factors, scatter=scatter, tails=tails)


def with_decoys(moments: Moments, is_chosen: Tensor) -> Moments:
    """Mixes these classes' few directions with random ones.

    Their earlier rows left no directions, so the new rows would follow from these. To drop them
    too would keep a class that gains a row at a time from ever having any.
    """
    if not is_chosen.any():
        return moments
    factors, true = moments.factors.clone(), moments.factors[is_chosen]
    generator = torch.Generator().manual_seed(int(digest(true)[:15], 16))  # known only from them
    decoys = torch.randn(len(true), MIN_ROWS - 1, true.shape[2], generator=generator)
    decoys *= true[:, :1].norm(dim=2, keepdim=True) / decoys.norm(dim=2, keepdim=True)
    factors[is_chosen] = leading_factors(torch.cat([true, decoys], 1), true.shape[1])
    root = moments.tail_root()
    return moments._replace(factors=factors, scatter=scatter_of(factors) + root.T @ root)
