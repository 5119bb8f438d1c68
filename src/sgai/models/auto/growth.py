"""A round of new gates for one fold, placed where its best candidate so far errs."""

import torch
from torch import Tensor

from sgai.geometry.metric import Metric
from sgai.initializers.rivals import rival_gates
from sgai.initializers.rules import Residuals, rule_gates
from sgai.models.auto.basis import Candidate
from sgai.models.auto.gates import Gates

DENSE_RIVALS, SPARSE_RIVALS, RULES = 300, 100, 150  # in a full round
FULL_ROUND_ROWS, MIN_ROUND = 400, 0.1  # fewer rows get a share of a round
METRIC_ROWS, RULE_ROWS = 1000, 4000
RULE_EXTREMES, RULE_SPLITS, RULE_STEPS = 256, 64, 64  # the conditions that rules choose from


def room(gates: Gates) -> float:
    """The rounds that its budget still holds."""
    return (gates.budget - gates.width) / (DENSE_RIVALS + SPARSE_RIVALS + RULES)


def grow(gates: Gates, lead: Candidate, metric: Metric, generator: torch.Generator) -> None:
    fold = gates.fold
    rows, labels, weights = (x[fold.fitted] for x in (gates.rows, fold.labels, fold.weights))
    scores = lead.scores(gates.design(lead.units, fold.fitted))
    chances = scores.softmax(0).clamp_min(1e-9)
    gradients = (torch.zeros_like(chances).scatter_(0, labels[None], 1) - chances) * weights
    errors = gradients.amax(0).clamp_min(1e-9)

    some = fold.some_fitted(METRIC_ROWS, generator)
    root = metric.update(margin_gradients(gates, lead, scores[:, some], some))
    share = min(max(len(rows) / FULL_ROUND_ROWS, MIN_ROUND), 1, room(gates))
    counts = int(share * DENSE_RIVALS), int(share * SPARSE_RIVALS)
    gates.add(rival_gates(rows, labels, errors, root, counts, generator))

    if len(gates.extremes.cuts):
        some, relevance = fold.some_fitted(RULE_ROWS, generator), gates.relevance
        curvatures = chances * (1 - chances) * weights
        rules = rule_gates(
            rows[some],
            labels[some],
            Residuals(gradients[:, some], curvatures[:, some], errors[some]),
            gates.extremes.likeliest(relevance, RULE_EXTREMES),
            gates.splits.likeliest(relevance, RULE_SPLITS).joined(
                gates.steps.likeliest(relevance, RULE_STEPS)
            ),
            int(share * RULES),
            generator,
        )
        gates.add(rules, is_smooth=False)


def margin_gradients(gates: Gates, lead: Candidate, scores: Tensor, rows: slice) -> Tensor:
    """(rows, d) gradients of the true class's score less the best other one's."""
    labels, units = gates.fold.labels[rows], lead.units
    rivals = scores.scatter(0, labels[None], -torch.inf).argmax(0)
    values = gates.values[units, rows] + gates.means[units, None]
    slopes = values.mul_(1 - values).clamp_min_(1e-9)
    slopes *= lead.weight.T[:, labels].sub_(lead.weight.T[:, rivals])
    return slopes.T @ (gates.layer.weight[units] * gates.is_smooth[units, None])
