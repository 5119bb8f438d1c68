"""Rule gates: one sigmoid for a conjunction such as "red, and not sold, and heavier than 3".

A half-space can hold any number of conditions that a column is at its least or its greatest value,
as with 0/1 columns, and one threshold on any column.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sgai.core.networks import Layer
from sgai.methods.tabular.steps import MIN_GAP, Steps

MAX_LEVELS = 10  # distinct values of a column whose extremes serve as conditions
MAX_CONDITIONS = 4
CLEARANCE, MAX_INPUT = 4, 200  # a rule's distance from 0, and a threshold's, before the sigmoid


class Residuals(NamedTuple):
    """What the model so far gets wrong on n rows."""

    gradients: Tensor  # (K, n) the labels less the probabilities, times the rows' weights
    curvatures: Tensor  # (K, n)
    errors: Tensor  # (n,) the gradient of each row's own class


def extremes(ordered: Tensor) -> Steps:
    """From (d, n) sorted columns. An input is 0 at its extreme, and at most −1 elsewhere."""
    gaps = ordered.diff(dim=1)
    n_gaps = gaps.count_nonzero(1)
    columns = ((n_gaps > 0) & (n_gaps < MAX_LEVELS)).nonzero()[:, 0]
    gaps, is_gap = gaps[columns], (gaps[columns] > 0).byte()
    first = gaps.gather(1, is_gap.argmax(1, keepdim=True))
    last = gaps.flip(1).gather(1, is_gap.flip(1).argmax(1, keepdim=True))
    slopes = torch.cat([first, last], 1).clamp_min(MIN_GAP).reciprocal() * torch.tensor([-1, 1])
    cuts = ordered[columns][:, [0, -1]]
    return Steps(columns.repeat_interleave(2), cuts.flatten(), slopes.flatten())


def rule_gates(
    rows: Tensor,
    labels: Tensor,
    residuals: Residuals,
    at_extremes: Steps,
    thresholds: Steps,
    count: int,
    generator: torch.Generator,
) -> Layer:
    """Up to `count` gates. A threshold serves in both directions.

    Each rule starts from a row that the model gets wrong, and adds the condition true of that row
    which most lowers its class's loss, as a boosted tree would. Each stage of a rule is a gate.
    """
    choices = at_extremes.joined(thresholds).joined(thresholds._replace(slopes=-thresholds.slopes))
    is_threshold = torch.arange(len(choices.cuts)) >= len(at_extremes.cuts)
    inputs = choices.inputs(rows)  # (choices, n)
    holds = (inputs > torch.where(is_threshold, 0, -0.5)[:, None]).float()
    peaks = inputs.amax(1).clamp_min(1) * is_threshold

    layer, n_rules = choices.layer(rows.shape[1]), count // (MAX_CONDITIONS - 1)
    seeds = torch.multinomial(residuals.errors, n_rules, replacement=True, generator=generator)
    terms = torch.stack([residuals.gradients[labels[seeds]], residuals.curvatures[labels[seeds]]])
    is_open, chosen, gates = holds[:, seeds].T.bool(), torch.zeros(n_rules, len(holds)), []
    for depth in range(MAX_CONDITIONS):
        gradients, curvatures = terms @ holds.T  # (rules, choices), over the rows that would remain
        noise = 0.5 + torch.rand(is_open.shape, generator=generator)
        gains = gradients.clamp_min(0).square() / (curvatures + 1) * noise
        best, can_grow = gains.masked_fill(~is_open, -1).argmax(1), is_open.any(1)
        chosen[can_grow, best[can_grow]] = 1
        terms = terms * holds[best]
        is_open &= choices.columns != choices.columns[best, None]
        is_open &= ~(is_threshold & is_threshold[best, None])
        if depth:
            gates.append(conjunctions(layer, chosen, peaks))
    distinct = torch.cat(gates).unique(dim=0)
    return Layer(distinct[:, :-1], distinct[:, -1])


def conjunctions(choices: Layer, chosen: Tensor, peaks: Tensor) -> Tensor:
    """(rules, d + 1) weights and biases. `peaks` are thresholds' greatest inputs, and else 0.

    An extreme that does not hold takes away more than the rule's threshold can add.
    """
    peak = (chosen @ peaks).clamp_max(MAX_INPUT)
    floor = CLEARANCE * (peak == 0)
    veto = (peak + floor + CLEARANCE)[:, None]
    factors = chosen * torch.where(peaks > 0, (MAX_INPUT / peaks).clamp_max(1), veto)
    return torch.cat([factors @ choices.weight, (factors @ choices.bias + floor)[:, None]], 1)
