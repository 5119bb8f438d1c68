"""The class statistics: each class's mean and XᵀX. They are sums, so ranks can share the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sgai.geometry.products import add_lower_gram, row_sum, scale_by_roots
from sgai.geometry.source import RowSource


class Scatter(NamedTuple):
    mean: Tensor  # (d,)
    varying: Tensor  # (v,) the features that are not constant in the class
    products: Tensor  # (v, v) float64: the lower triangle of XᵀX, for the centred rows
    n_rows: int


def class_scatters(source: RowSource, groups: Sequence[Tensor]) -> list[Scatter]:
    """Two passes over the rows, for all groups at once. Each group's weights have mean 1."""
    # Sums of differences from one row are exactly 0 for a constant feature.
    firsts = source.take_together(torch.stack([members[0] for members in groups]))
    offsets, spreads = torch.zeros_like(firsts), torch.zeros_like(firsts)
    for k, indices in source.sweep(groups):
        chunk = source.take(indices).sub_(firsts[k])
        offsets[k] += row_sum(chunk, source.weights_of(indices))
        spreads[k] += chunk.abs_().sum(0)
    source.ranks.reduce(offsets, spreads)

    scatters = []
    for first, offset, spread, members in zip(firsts, offsets, spreads, groups, strict=True):
        # A class leaves a third of MNIST's pixels blank, and the cost is cubic in the rest.
        varying = spread.nonzero().squeeze(1)
        products = first.new_zeros(len(varying), len(varying), dtype=torch.float64)
        scatters.append(Scatter(first + offset / len(members), varying, products, len(members)))
    remainders = [scatter.products.new_zeros(len(scatter.varying)) for scatter in scatters]
    for k, indices in source.sweep(groups):
        mean, varying, products, _ = scatters[k]
        chunk, weights = source.take(indices).sub_(mean), source.weights_of(indices)
        if len(varying) < len(mean):
            chunk = chunk.gather(1, varying.expand(len(chunk), -1))
        remainders[k] += row_sum(chunk, weights)
        add_lower_gram(products, scale_by_roots(chunk, weights))
    for scatter, remainder in zip(scatters, remainders, strict=True):
        source.ranks.reduce(scatter.products, remainder)
        # Far from the origin the mean is rounded, and its error would look like a direction.
        scatter.products.addr_(remainder, remainder, alpha=-1 / scatter.n_rows)
    return scatters
