"""Calibrates the logits on rows whose labels no layer has seen.

The readout calibrates on its own folds. But hidden layers that were set from those rows' labels
part them better than they part new rows, most of all where the rows are few or noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.layers import Layer
from sgai.geometry.source import RowSource
from sgai.geometry.twins import first_twins
from sgai.geometry.weights import row_weights
from sgai.models.layerwise.sample import MIN_ROWS, Examples
from sgai.options import Method
from sgai.readouts.calibration import smoothed_loss
from sgai.readouts.folds import draw_folds

# With more rows for each input of the hidden layers, they cannot learn enough noise to matter.
MAX_ROWS_PER_INPUT = 50
# A smaller drop of the held-out log loss is not worth a change.
MIN_LOSS_DROP = 0.01


class Shrinkage(NamedTuple):
    """Moves logits towards the log of the classes' shares."""

    factor: float = 1.0
    log_shares: Tensor | None = None  # (outputs,), or the log-odds for a single output

    def __call__(self, head: Layer) -> Layer:
        if self.log_shares is None:
            return head
        return Layer(self.factor * head.weight, self.log_shares.lerp(head.bias, self.factor))


def fit_shrinkage(
    sample: list[Examples],
    logits_after_fit: Callable[[list[Examples], list[Examples]], Tensor],
    method: Method,
) -> Shrinkage:
    """`logits_after_fit(rows, held_out)` sets all layers from `rows`, and scores `held_out`."""
    sizes = [len(group.labels) for group in sample]
    labels = torch.cat([group.labels for group in sample])
    starts = torch.tensor([0, *sizes]).cumsum(0)
    firsts = torch.cat([first_copies(g) + start for g, start in zip(sample, starts, strict=False)])
    distinct = firsts.unique()
    folds = draw_folds(labels[distinct], method.seed)
    stands_for = firsts.bincount(minlength=len(labels)).double()
    if folds.multiples is not None:
        stands_for[distinct[torch.cat(folds.parts)]] *= folds.multiples

    def rows(mask: Tensor) -> list[Examples]:
        parts = zip(sample, mask.split(sizes), strict=True)
        return [group.take(chosen) for group, chosen in parts if chosen.any()]

    scored, held = [], []
    for fold in folds.parts:
        is_held = torch.isin(torch.arange(len(labels)), distinct[fold])
        is_fitted = ~is_held[firsts]
        if is_fitted.sum() >= MIN_ROWS and len(labels[is_fitted].unique()) > 1:
            scored.append(logits_after_fit(rows(is_fitted), rows(is_held)))
            held.append(is_held.nonzero()[:, 0])
    if not scored:
        return Shrinkage()
    classes, indices = labels.unique(return_inverse=True)
    weights = row_weights(indices, classes.tolist(), method.class_weight)
    weights = torch.ones(len(labels), dtype=torch.float64) if weights is None else weights
    logits, order = torch.cat(scored).double(), torch.cat(held)
    counts = labels.bincount(weights, max(logits.shape[1], 2))
    return best_shrinkage(logits, labels[order], (weights * stands_for)[order], counts)


def first_copies(group: Examples) -> Tensor:
    """For each row, the first one that equals it. Copies must stay in one fold."""
    columns = [x.reshape(len(x), -1).float() for x in group.inputs.values()]
    features = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
    return first_twins(RowSource(features, CPU), group.labels)


def best_shrinkage(logits: Tensor, labels: Tensor, weights: Tensor, counts: Tensor) -> Shrinkage:
    """`counts` has each class's total weight."""
    log_shares = counts.clamp_min(math.exp(-5)).log()
    log_shares -= log_shares.mean()
    if is_single := logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)

    def loss(factor: float) -> float:
        return float(smoothed_loss(torch.lerp(log_shares, logits, factor), labels, weights))

    # Above 0, so that the head still ranks the rows, and passes gradients back.
    best = minimize_scalar(loss, bounds=(0.01, 1), method="bounded")
    if not best.fun < loss(1) - MIN_LOSS_DROP:
        return Shrinkage()
    return Shrinkage(float(best.x), log_shares.diff() if is_single else log_shares)
