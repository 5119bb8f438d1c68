"""The candidate that keeps the weights that boosting gave its polytopes.

It has more polytopes than one solve could take, and errs in other places than the readouts do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sgai.core.networks import Layer
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.methods.tabular.basis import weights_of
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.polytopes import Polytopes
from sgai.methods.tabular.steps import Steps
from sgai.methods.tabular.trees import Boosting, TreeGrower

FOLD_RATE, FINAL_RATE = 0.4, 0.133  # the folds take long steps, as they only judge the candidate
MAX_LENGTH, PATIENCE = 20, 1.6  # of a run, as its trees times their rate
BLOCK_ROWS = 256


class Boosted(NamedTuple):
    polytopes: Polytopes
    readout: Layer

    def scores(self, rows: Tensor) -> Tensor:
        """(n, d) rows to (K, n)."""
        weight, bias = self.readout
        parts = [weight @ self.polytopes.activations(part) for part in rows.split(BLOCK_ROWS)]
        return torch.cat(parts, 1) + bias[:, None]


class Run:
    """Boosting from the best constant."""

    def __init__(
        self,
        grower: TreeGrower,
        target: Target,
        weights: Tensor,
        rate: float,
        generator: torch.Generator,
    ) -> None:
        self.faces, self.start = grower.faces, target.loss(weights).offset
        scores = self.start.repeat(1, grower.n_rows)
        self.boosting = Boosting(grower, target, weights, scores, rate, generator)

    def first(self, n_trees: int) -> Boosted:
        paths, weight, bias = self.boosting.polytopes(n_trees)
        return Boosted(Polytopes.of(self.faces, paths), Layer(weight, bias + self.start[:, 0]))


def boost_folds(bases: Sequence[Gates], generator: torch.Generator) -> tuple[float, Tensor]:
    """The length of run that suits all folds best, and their (K, held-out rows) scores."""
    bases = [basis for basis in bases if len(basis.rows[basis.fold.held])]
    target, runs, held = bases[0].fold.target, [], []
    # With two classes both logits take the step, which doubles it.
    rate = FOLD_RATE / 2 if (target.task, target.n_outputs) == ("classification", 2) else FOLD_RATE
    for basis in bases:
        fold, fitted = basis.fold, basis.fold.fitted
        assert basis.grower is not None
        runs.append(Run(basis.grower, fold.target[fitted], fold.weights[fitted], rate, generator))
        scores = runs[-1].boosting.scores[:, fold.held].T  # a view, which each tree changes
        held.append((fold.target[fold.held], scores, fold.weights[fold.held]))
    losses: list[float] = []
    best = 0
    while len(losses) < min(round(MAX_LENGTH / rate), best + round(PATIENCE / rate)):
        for run in runs:
            run.boosting.add_tree()
        losses.append(sum(float(t.row_losses(scores) @ weights) for t, scores, weights in held))
        best = losses.index(min(losses)) + 1
    parts = [
        run.first(best).scores(b.rows[b.fold.held]) for run, b in zip(runs, bases, strict=True)
    ]
    return best * rate, torch.cat(parts, 1)


def boost_rows(
    faces: Steps, source: RowSource, target: Target, length: float, generator: torch.Generator
) -> Boosted:
    """One run on all these standardised rows, in place of the folds' runs."""
    columns, places = faces.columns.unique(return_inverse=True)
    rows = torch.cat([chunk[:, columns] for chunk in source.chunks(torch.arange(len(source)))])
    grower = TreeGrower(faces._replace(columns=places), rows, len(rows))
    n_trees = round(length / FINAL_RATE)
    run = Run(grower, target, weights_of(source), FINAL_RATE, generator)
    for _ in range(n_trees):
        run.boosting.add_tree()
    polytopes, readout = run.first(n_trees)
    return Boosted(polytopes._replace(faces=polytopes.faces.on(columns)), readout)
