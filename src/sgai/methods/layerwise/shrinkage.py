"""Calibrates the head on rows that no layer has seen.

The readout calibrates on its own folds. But hidden layers that were set from those rows' labels
separate them better than new rows, most of all where the rows are few or noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sgai._utils.devices import CPU
from sgai.core.duplicates import first_duplicates
from sgai.core.networks import Layer
from sgai.core.source import RowSource
from sgai.core.splitter import Splitter
from sgai.core.target import Target
from sgai.linear.calibration import fit_gains, shares_of
from sgai.methods.layerwise import LayerwiseOptions
from sgai.methods.layerwise.examples import Examples
from sgai.methods.layerwise.sample import MIN_ROWS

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
    options: LayerwiseOptions,
) -> Shrinkage:
    """`logits_after_fit(rows, held_out)` sets all layers from `rows`, and scores `held_out`."""
    sizes = [len(group.labels) for group in sample]
    labels = torch.cat([group.labels for group in sample])
    starts = torch.tensor([0, *sizes]).cumsum(0)
    firsts = torch.cat([first_copies(g) + start for g, start in zip(sample, starts, strict=False)])
    folds, multiples = Splitter(labels, firsts).sampled_folds(options.seed or 0)

    def rows(mask: Tensor) -> list[Examples]:
        parts = zip(sample, mask.split(sizes), strict=True)
        return [group.take(chosen.nonzero()[:, 0]) for group, chosen in parts if chosen.any()]

    scored, held = [], []
    for fold in folds:
        is_held = torch.zeros(len(labels), dtype=torch.bool).index_fill_(0, fold, True)
        is_fitted = ~is_held
        if is_fitted.sum() >= MIN_ROWS and len(labels[is_fitted].unique()) > 1:
            scored.append(logits_after_fit(rows(is_fitted), rows(is_held)))
            held.append(is_held.nonzero()[:, 0])
    if not scored:
        return Shrinkage()
    weights = Target.of(labels, len(labels)).weights(options.class_weight)
    weights = torch.ones(len(labels), dtype=torch.float64) if weights is None else weights
    logits, order = torch.cat(scored).double(), torch.cat(held)
    counts = labels.bincount(weights, max(logits.shape[1], 2))
    target = Target.numbered(labels[order], len(counts)).smoothed()
    return best_shrinkage(logits, target, shares_of((weights * multiples)[order], target), counts)


def first_copies(group: Examples) -> Tensor:
    """For each row, the first one that equals it. Copies must stay in one fold."""
    pairs = zip(group.leaves, group.axes or (), strict=True)
    tensors = [x.movedim(axis or 0, 0) for x, axis in pairs if isinstance(x, Tensor)]
    if not (columns := [x.reshape(len(x), -1).float() for x in tensors]):
        return torch.arange(len(group.labels))
    features = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
    return first_duplicates(RowSource(features, CPU), group.labels)


def best_shrinkage(logits: Tensor, target: Target, shares: Tensor, counts: Tensor) -> Shrinkage:
    """`counts` has each class's total weight."""
    log_shares = counts.clamp_min(math.exp(-5)).log()
    log_shares -= log_shares.mean()
    if is_single := logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)

    # Above 0, so that the head still ranks the rows, and passes gradients back.
    scores, bounds = (logits - log_shares)[None], (math.log(0.01), 0)
    factor, loss = fit_gains(scores, target, shares, log_shares, log_bounds=bounds)
    if not loss < target.row_losses(logits) @ shares - MIN_LOSS_DROP:
        return Shrinkage()
    return Shrinkage(float(factor), log_shares.diff() if is_single else log_shares)
