"""Each column's contribution to a row's score: Shapley values, from a sample of orders.

A walk starts at a made-up typical row, and takes over the real row's columns one by one. A column
contributes the change at its step (Štrumbelj and Kononenko, 2014). The steps of a walk add up
exactly, and for an additive model all orders agree. The package shap does the same, but needs
numba, and real rows to start from, which a model file must not hold.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sgai._utils.memory import rows_per_chunk

Score = Callable[[Tensor], Tensor]  # (n, d) features to (n, outputs)


def shapley_values(
    score: Score, rows: Tensor, starts: Tensor, spans: Sequence[range], outputs: Tensor
) -> Tensor:
    """(n, columns) in float64, from one walk for each of the (m, d) `starts`.

    Row i is judged by its output `outputs[i]`. Each second walk reverses the order of the last.
    """
    owners = torch.arange(len(spans)).repeat_interleave(torch.tensor([*map(len, spans)]))
    generator, at_starts = torch.Generator().manual_seed(0), score(starts)
    totals = at_starts.new_zeros(len(rows), len(spans))
    order = torch.arange(len(spans))
    for walk, start in enumerate(starts):
        order = order.flip(0) if walk % 2 else torch.randperm(len(spans), generator=generator)
        ranks = order.argsort()[owners]  # of each feature
        # Only a column that differs takes a step, which makes wide sparse rows cheap.
        differs = torch.zeros(totals.shape).index_add_(1, ranks, (rows != start).float()) > 0
        walkers, steps = differs.nonzero().T
        values = totals.new_empty(len(steps))
        for part in torch.arange(len(steps)).split(rows_per_chunk(start.shape, 2**20)):
            if len(own := walkers[part]):
                mixed = rows[own].where(ranks <= steps[part, None], start)
                values[part] = score(mixed).gather(1, outputs[own, None])[:, 0]
        is_first = walkers.diff(prepend=walkers.new_tensor([-1])) > 0
        before = at_starts[walk, outputs[walkers]].where(is_first, values.roll(1))
        totals[walkers, order[steps]] += values - before
    return totals / len(starts)
