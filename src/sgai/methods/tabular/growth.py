"""Rounds of new gates for one fold, placed where its best candidate so far errs."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgai.methods.tabular.basis import Candidate
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.rivals import interacting_pairs, pair_gates, rival_gates
from sgai.methods.tabular.rules import Residuals, rule_gates

DENSE_RIVALS, SPARSE_RIVALS, PAIR_GATES, RULES = 300, 100, 120, 150  # in a full round
FULL_ROUND_ROWS, MIN_ROUND = 400, 0.1  # fewer rows get a share of a round
METRIC_ROWS, PAIR_ROWS, RULE_ROWS = 1000, 3000, 4000
MAX_PAIRS = 4
RULE_EXTREMES, RULE_SPLITS, RULE_STEPS = 256, 64, 64  # the conditions that rules choose from

MEMORY = 0.3  # the share that the last estimate keeps
POWER = 0.5


class Growth:
    def __init__(self, gates: Gates, additive: Candidate, generator: torch.Generator) -> None:
        self.gates, self.generator, self.metric = gates, generator, Metric()
        fold = self.fold = gates.fold
        self.rows, self.labels = gates.rows[fold.fitted], fold.target.strata[fold.fitted]
        some = fold.some_fitted(PAIR_ROWS, generator)
        gradients = self.residuals(self.scores(additive)).gradients
        self.pairs = interacting_pairs(self.rows[some], gradients[:, some], MAX_PAIRS)

    @property
    def room(self) -> float:
        """The rounds that the budget still holds."""
        spare = self.gates.budget - self.gates.width
        return spare / (DENSE_RIVALS + SPARSE_RIVALS + PAIR_GATES + RULES)

    def add_round(self, lead: Candidate) -> None:
        gates, rows, labels, generator = self.gates, self.rows, self.labels, self.generator
        share = min(max(len(rows) / FULL_ROUND_ROWS, MIN_ROUND), 1, self.room)
        residuals = self.residuals(scores := self.scores(lead))
        root = self.metric.update(self.margin_gradients(lead, scores))
        counts = int(share * DENSE_RIVALS), int(share * SPARSE_RIVALS)
        gates.add(rival_gates(rows, labels, residuals.errors, root, counts, generator))
        for pair in self.pairs:
            count = int(share * PAIR_GATES / len(self.pairs))
            gates.add(pair_gates(rows, labels, residuals.errors, pair, count, generator))
        if len(gates.extremes.cuts):
            self.add_rules(residuals, int(share * RULES))

    def add_rules(self, residuals: Residuals, count: int) -> None:
        gates, some = self.gates, self.fold.some_fitted(RULE_ROWS, self.generator)
        splits = gates.splits.likeliest(gates.relevance, RULE_SPLITS)
        rules = rule_gates(
            self.rows[some],
            self.labels[some],
            Residuals(*(values[..., some] for values in residuals)),
            gates.extremes.likeliest(gates.relevance, RULE_EXTREMES),
            splits.joined(gates.steps.likeliest(gates.relevance, RULE_STEPS)),
            count,
            self.generator,
        )
        gates.add(rules, is_smooth=False)

    def scores(self, candidate: Candidate) -> Tensor:
        return candidate.scores(self.gates.design(candidate.units, self.fold.fitted))

    def residuals(self, scores: Tensor) -> Residuals:
        probs, weights = scores.softmax(0).clamp_min(1e-9), self.fold.weights[self.fold.fitted]
        gradients = (self.fold.target[self.fold.fitted].matrix().T - probs) * weights
        curvatures = probs * (1 - probs) * weights
        return Residuals(gradients, curvatures, gradients.amax(0).clamp_min(1e-9))

    def margin_gradients(self, lead: Candidate, scores: Tensor) -> Tensor:
        """(rows, d) gradients of the true class's score less the best other one's, on a sample."""
        gates, units = self.gates, lead.units
        some = self.fold.some_fitted(METRIC_ROWS, self.generator)
        labels = self.labels[some]
        rivals = scores[:, some].scatter(0, labels[None], -torch.inf).argmax(0)
        values = gates.values[units, some] + gates.means[units, None]
        slopes = values.mul_(1 - values).clamp_min_(1e-9)
        slopes *= lead.weight.T[:, labels].sub_(lead.weight.T[:, rivals])
        return slopes.T @ (gates.layer.weight[units] * gates.is_smooth[units, None])


class Metric:
    """A distance state from a model: long in the directions in which its decision changes.

    It is the average gradient outer product of Radhakrishnan et al. (2024), to a power.
    """

    def __init__(self) -> None:
        self.outer_product: Tensor | None = None

    def update(self, gradients: Tensor) -> Tensor:
        """From (n, d) gradients, the (d, d) root R. The distance of x from y is ‖(x − y) R‖."""
        directions = normalize(gradients.double())  # so that no sharp gate outweighs the rest
        product, last = directions.T @ directions / len(directions), self.outer_product
        self.outer_product = product if last is None else product.lerp(last, MEMORY)
        values, vectors = torch.linalg.eigh(self.outer_product)
        return (vectors * values.clamp_min(1e-12) ** (POWER / 2)).float()
