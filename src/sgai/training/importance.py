"""Permutation importance (Breiman, 2001): what a network loses if one column is shuffled.

The work is planned from the network's size, not from a clock, so that the seed decides the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from sgai.core.networks import FixedModule
from sgai.core.products import full_precision
from sgai.core.splitter import sample
from sgai.data.dataset import Rows

# Costs are in multiply-adds of a matrix product. These are what other steps take as long as.
UNIT_COST = 50  # a hidden unit's sum and activation
CLASS_COST = 200  # a logit's softmax, in float64
ROW_COST = 5_000  # moving a row's features, and scoring it
CALL_COST = 200_000  # a row's share of the calls into a user's model, which gets small batches
CACHED_UNITS = 2**18  # so many activations stay in a CPU's cache

REPEATS = 5
BUDGET = 1e10  # multiply-adds. Only MIN_ROWS may exceed it, and never beyond MAX_COST
MAX_COST = 40 * BUDGET
MAX_VALUES = 2**24  # in the sampled rows, and in their projections
MIN_ROWS, ENOUGH_ROWS, MAX_ROWS = 100, 300, 5000
MAX_MEASURED = 200  # more columns than this are always searched first
FINALISTS = 24
SEARCH_SHARE = 0.5  # of the sampled rows
# As in scikit-learn's log_loss, so that one absurd row cannot decide the mean.
MAX_LOSS = -math.log(torch.finfo(torch.float64).eps)


class AnyNetwork:
    """Runs the whole network on each permuted copy of the rows."""

    def __init__(self, network: nn.Sequential, row: Tensor) -> None:
        """`row` is (1, d), on the network's device."""
        self.network = FixedModule(network)
        with FlopCounterMode(display=False) as counter:
            n_classes = self.network(row).shape[1]
        # The counter misses some fused kernels, such as an LSTM's.
        products = max(counter.get_total_flops() // 2, weight_count(network))
        self.pass_cost = products + CALL_COST + UNIT_COST * row.numel() + CLASS_COST * n_classes
        self.feature_cost = 0

    def set_rows(self, rows: Tensor) -> None:
        self.rows = rows

    def logits(self, features: slice, order: Tensor) -> Tensor:
        """For the first len(order) rows, where row i has these features from row order[i]."""
        rows = self.rows[: len(order)].clone()
        rows[:, features] = self.rows[:, features][order]
        return self.network(rows)


class LinearFirst:
    """For a network that starts with z = W x + b: k new features are a rank-k change of z."""

    def __init__(self, layers: list[nn.Module]) -> None:
        linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
        self.first, self.rest = linear[0], nn.Sequential(*layers[1:])
        units = sum(layer.in_features for layer in linear[1:])
        n_classes = linear[-1].out_features
        products = weight_count(self.rest)
        self.pass_cost = products + ROW_COST + UNIT_COST * units + CLASS_COST * n_classes
        self.feature_cost = self.first.out_features

    def set_rows(self, rows: Tensor) -> None:
        with full_precision(rows.device):
            self.rows, self.projections = rows, self.first(rows)

    def logits(self, features: slice, order: Tensor) -> Tensor:
        values, n_rows = self.rows[:, features], len(order)
        changes = values[order] - values[:n_rows]  # (n, k)
        weights = self.first.weight.detach()[:, features].T.contiguous()  # (k, H)
        size = max(CACHED_UNITS // self.feature_cost, 32) if values.is_cpu else n_rows
        chunks = zip(self.projections[:n_rows].split(size), changes.split(size), strict=True)
        with full_precision(values.device):
            return torch.cat([self.rest(z.addmm(change, weights)) for z, change in chunks])


Permutable = AnyNetwork | LinearFirst


def permutable(network: nn.Sequential, row: Tensor) -> Permutable:
    """A row costs `pass_cost` for each permutation, and `feature_cost` for each feature in it."""
    layers = [layer for layer in network if not isinstance(layer, nn.Flatten)]
    return LinearFirst(layers) if isinstance(layers[0], nn.Linear) else AnyNetwork(network, row)


def weight_count(network: nn.Module) -> int:
    """Without embeddings, of which a row reads only a few."""
    layers = (layer for layer in network.modules() if not isinstance(layer, nn.Embedding))
    return sum(weights.numel() for layer in layers for weights in layer.parameters(recurse=False))


@dataclass(frozen=True)
class Importance:
    n_rows: int
    columns: list[int]  # those that were measured
    loss_rises: Tensor  # (columns, repeats) in nats; or of a quantity's RMSE
    error_rises: Tensor  # (columns, repeats) of the share of wrong rows; or of a quantity's MAE


def permutation_importance(
    network: nn.Sequential, rows: Rows, widths: Sequence[int], seed: int
) -> Importance | None:
    """Column j is the next widths[j] features. None if the network is too large for the budget."""
    device, source = next(network.parameters()).device, rows.own_source
    model = permutable(network, source.take(torch.arange(1)).to(device))
    if (plan := planned(model, widths, len(rows))) is None:
        return None
    n_rows, needs_search = plan
    chosen = sample(torch.arange(len(rows)), n_rows, seed)
    model.set_rows(source.take(chosen).to(device))
    generator = torch.Generator().manual_seed(seed)
    edges = [0, *accumulate(widths)]
    columns = list(range(len(widths)))
    if needs_search:
        order = torch.randperm(math.ceil(SEARCH_SHARE * n_rows), generator=generator)
        columns = search(model, edges, order, rows.is_regression)
    orders = [torch.randperm(n_rows, generator=generator) for _ in range(REPEATS)]
    features = [slice(edges[j], edges[j + 1]) for j in columns]
    return Importance(n_rows, columns, *measure(model, rows.labels.cpu()[chosen], features, orders))


def planned(model: Permutable, widths: Sequence[int], n_rows: int) -> tuple[int, bool] | None:
    """The number of rows to use, and whether to measure only the columns that a search finds."""

    def cost(n_passes: float, n_features: float) -> float:
        """For one row, with its first, unpermuted pass."""
        return (1 + n_passes) * model.pass_cost + (sum(widths) + n_features) * model.feature_cost

    n_rows = min(n_rows, MAX_ROWS, MAX_VALUES // max(sum(widths), model.feature_cost) + MIN_ROWS)
    row_cost = cost(REPEATS * len(widths), REPEATS * sum(widths))
    needs_search = len(widths) > MAX_MEASURED or (
        len(widths) > 2 * FINALISTS and row_cost * min(n_rows, ENOUGH_ROWS) > BUDGET
    )
    if needs_search:
        # Each round of the search halves the features that are left: 1 + 1/2 + … < 2.
        n_searched = 2 * FINALISTS * math.ceil(math.log2(len(widths) / FINALISTS))
        row_cost = cost(
            SEARCH_SHARE * n_searched + REPEATS * FINALISTS,
            SEARCH_SHARE * 2 * sum(widths) + REPEATS * sum(sorted(widths)[-FINALISTS:]),
        )
    n_rows = min(n_rows, max(int(BUDGET / row_cost), MIN_ROWS))
    return None if n_rows * row_cost > MAX_COST else (n_rows, needs_search)


def search(
    model: Permutable, edges: Sequence[int], order: Tensor, is_regression: bool
) -> list[int]:
    """The columns that move the predictions most, by halving the groups of columns that do.

    A column cannot matter unless it moves them, and that takes fewer rows to see than a loss.
    A gradient would not do: it is 0 on both sides of a sharp gate.
    """
    predict = quantities if is_regression else log_probabilities
    before = predict(model, slice(0), order)

    def divergence(group: range) -> float:
        change = before - predict(model, slice(edges[group.start], edges[group.stop]), order)
        return float((change * (change if is_regression else before.exp())).sum())

    columns = range(len(edges) - 1)
    groups = split(columns, FINALISTS)
    while any(len(group) > 1 for group in groups):
        halves = [half for group in groups for half in split(group, 2)]
        groups = sorted(halves, key=divergence, reverse=True)[:FINALISTS]
    return sorted(group.start for group in groups)


def split(group: range, count: int) -> list[range]:
    parts = (group[i * len(group) // count : (i + 1) * len(group) // count] for i in range(count))
    return [part for part in parts if part]


def measure(
    model: Permutable, labels: Tensor, columns: Sequence[slice], orders: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """The two kinds of rise of `Importance`, each as (columns, orders)."""

    def loss_and_error(features: slice, order: Tensor) -> tuple[float, float]:
        if labels.is_floating_point():
            errors = quantities(model, features, order) - labels
            return float(errors.square().mean().sqrt()), float(errors.abs().mean())
        scores = log_probabilities(model, features, order)
        n_errors = int((scores.argmax(1) != labels).sum())
        return -float(scores.gather(1, labels[:, None]).mean()), n_errors / len(labels)

    before = torch.tensor(loss_and_error(slice(0), orders[0]), dtype=torch.float64)
    after = [[loss_and_error(features, order) for order in orders] for features in columns]
    changes = torch.tensor(after, dtype=torch.float64) - before
    return changes[..., 0], changes[..., 1]


def quantities(model: Permutable, features: slice, order: Tensor) -> Tensor:
    return model.logits(features, order).cpu()[:, 0]


def log_probabilities(model: Permutable, features: slice, order: Tensor) -> Tensor:
    """A permuted row may be one that overflows the network. It then gets the largest loss."""
    logits = model.logits(features, order).cpu().double()
    return logits.log_softmax(1).nan_to_num_(-MAX_LOSS).clamp_min_(-MAX_LOSS)
