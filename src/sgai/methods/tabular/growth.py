"""Rounds of new gates for one fold, placed where its best candidate so far errs."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgai.methods.tabular.basis import ALL, Candidate
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.polytopes import Path, Polytopes
from sgai.methods.tabular.rivals import rival_gates
from sgai.methods.tabular.trees import Boosting

DENSE_RIVALS, SPARSE_RIVALS, POLYTOPES = 250, 50, 400  # in a full round
FULL_ROUND_ROWS, MIN_ROUND = 400, 0.1  # fewer rows get a share of a round
FULL_POLYTOPE_ROWS = 4000  # the same for polytopes, by the root of the rows
METRIC_ROWS = 1000
RATE, MAX_TREES = 0.5, 30  # of the boosting that proposes a round's polytopes

MEMORY = 0.3  # the share that the last estimate keeps
POWER = 0.5


class Growth:
    def __init__(self, gates: Gates, generator: torch.Generator) -> None:
        self.gates, self.generator, self.metric = gates, generator, Metric()
        fold = self.fold = gates.fold
        self.rows, self.target = gates.rows[fold.fitted], fold.target[fold.fitted]
        self.weights, self.known = fold.weights[fold.fitted], set[Path]()

    @property
    def room(self) -> float:
        """The rounds that the budget still holds."""
        return (self.gates.budget - self.gates.width) / (DENSE_RIVALS + SPARSE_RIVALS + POLYTOPES)

    def add_round(self, lead: Candidate) -> None:
        gates, room = self.gates, min(self.room, 1)
        scores = lead.scores(gates.design(lead.units, ALL))
        own = scores[:, self.fold.fitted]
        residuals = self.target.matrix() - self.target.predictions(own.T)
        errors = (residuals.abs().amax(1) * self.weights).clamp_min(1e-9)
        root = self.metric.update(self.gradients(lead, own) * gates.is_plain)
        share = min(max(len(self.rows) / FULL_ROUND_ROWS, MIN_ROUND), room)
        counts = int(share * DENSE_RIVALS), int(share * SPARSE_RIVALS)
        gates.add(rival_gates(self.rows, self.target, errors, root, counts, self.generator))
        share = min(max((len(self.rows) / FULL_POLYTOPE_ROWS) ** 0.5, MIN_ROUND), room)
        self.add_polytopes(scores, int(share * POLYTOPES))

    def add_polytopes(self, scores: Tensor, count: int) -> None:
        if (grower := self.gates.grower) is None:
            return
        boosting = Boosting(grower, self.target, self.weights, scores, RATE, self.generator)
        paths: list[Path] = []
        while len(paths) < count and len(boosting.trees) < MAX_TREES:
            new = [path for path in boosting.add_tree() if path not in self.known]
            paths += new[: count - len(paths)]
            self.known.update(paths)
        if paths:
            self.gates.add(Polytopes.of(grower.faces, paths))

    def gradients(self, lead: Candidate, scores: Tensor) -> Tensor:
        """(rows, d), on a sample: of a quantity, or of the true class's lead over the next.

        Polytopes do not count, as they are flat on either side of a face.
        """
        gates, units = self.gates, lead.units
        some = self.fold.some_fitted(METRIC_ROWS, self.generator)
        smooth = gates.is_gate[units].nonzero()[:, 0]
        weight, smooth = lead.weight.T[smooth], smooth + units.start
        values = gates.values[:, some][smooth] + gates.means[smooth, None]
        slopes = values.mul_(1 - values).clamp_min_(1e-9)
        if self.target.task == "regression":
            slopes *= weight[:, -1:]
        else:
            labels = self.target.values[some]
            rivals = scores[:, some].scatter(0, labels[None], -torch.inf).argmax(0)
            slopes *= weight[:, labels].sub_(weight[:, rivals])
        return slopes.T @ gates.gate_weights(units)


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
