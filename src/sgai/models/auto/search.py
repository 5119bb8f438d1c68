"""Fits ever richer candidates in each fold, while their blend improves on the held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sgai.geometry.source import RowSource
from sgai.models.auto.all_columns import AllColumns
from sgai.models.auto.basis import Basis, Candidate
from sgai.models.auto.folds import Fold
from sgai.models.auto.gates import Gates
from sgai.readouts.blend import Blend, blend, log_losses

MAX_COLUMNS = 512  # that get units of their own
FIRST_PENALTIES = torch.tensor([0.1, 1, 10, 100, 1000])
AROUND = torch.tensor([0.2, 1, 5])  # times the best penalty of the stage before
MAX_ROUNDS, MIN_ROUND_GATES = 4, 100
MIN_GAIN = 0.005  # the share of the log loss that a round must save for another to follow
FINAL = False


class Entry(NamedTuple):
    """One candidate, as each fold has fitted it."""

    bases: Sequence[Basis]
    candidates: Sequence[Candidate]
    scores: Tensor  # (K, held-out rows of all folds)

    @property
    def penalty(self) -> float:
        return self.candidates[0].penalty


class Search:
    def __init__(self, folds: Sequence[Fold], generator: torch.Generator) -> None:
        self.folds, self.generator = folds, generator
        self.labels = torch.cat([fold.labels[fold.held] for fold in folds])
        self.weights = torch.cat([fold.weights[fold.held] for fold in folds])
        self.entries: list[Entry] = []

    def run(self, source: RowSource, budget: int) -> Blend:
        """`source` holds the standardised rows, and each fold may make `budget` units."""
        n_columns = min(MAX_COLUMNS, budget // 3)
        if source.n_features > n_columns:
            wide = [AllColumns(fold, source) for fold in self.folds]
            linear = self.stage(wide, "even", FIRST_PENALTIES)
            linear = self.stage(wide, "linear", AROUND * linear.penalty, linear)
            columns = [basis.statistics.topk(n_columns).indices.sort().values for basis in wide]
            start = None
        else:
            columns = [torch.arange(source.n_features)] * len(self.folds)
        bases = [Gates(f, source, c, budget) for f, c in zip(self.folds, columns, strict=True)]
        if source.n_features <= n_columns:
            linear = self.stage(bases, "even", FIRST_PENALTIES)
            start = linear = self.stage(bases, "linear", AROUND * linear.penalty, linear)
        lead = self.stage(bases, "additive", AROUND * max(linear.penalty, 1), start)
        for basis, candidate in zip(bases, lead.candidates, strict=True):
            basis.reweigh_columns(candidate, self.generator)
        additive = lead = self.stage(bases, "additive", AROUND * lead.penalty, lead)
        best, penalty = self.blend(), 1.0
        for _ in range(MAX_ROUNDS):
            if any(basis.budget - basis.width < MIN_ROUND_GATES for basis in bases):
                break
            for basis, candidate in zip(bases, lead.candidates, strict=True):
                basis.grow(candidate, self.generator)
            lead = self.stage(bases, "gates", AROUND * penalty)
            if FINAL == 2:
                additive = self.stage(bases, "all", AROUND * additive.penalty, additive)
            before, best, penalty = best, self.blend(), lead.penalty
            if best.loss > (1 - MIN_GAIN) * before.loss:
                break
        if FINAL == 1:
            self.stage(bases, "all", AROUND * additive.penalty, additive)
            best = self.blend()
        return best

    def stage(
        self, bases: Sequence[Basis], kind: str, penalties: Tensor, start: Entry | None = None
    ) -> Entry:
        """Enters one candidate for each penalty, and returns the best."""
        fits, scores = [], []
        for i, basis in enumerate(bases):
            plan = basis.plan(kind, start and start.candidates[i])
            fits.append(basis.fit(plan, penalties, self.generator, basis.fold.fitted))
            held = basis.design(plan.units, basis.fold.held)
            scores.append(torch.stack([candidate.scores(held) for candidate in fits[-1]]))
        joined = torch.cat(scores, 2)
        entries = [
            Entry(bases, *pair) for pair in zip(zip(*fits, strict=True), joined, strict=True)
        ]
        self.entries += entries
        losses = log_losses(joined, self.labels, self.weights, is_logit=not plan.is_hinge)
        return entries[int(losses.argmin())]

    def blend(self) -> Blend:
        return blend(torch.stack([e.scores for e in self.entries]), self.labels, self.weights)
