"""Fits ever richer candidates in each fold, while their blend improves on the held-out rows."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from sgai.core.scaling import Matrix
from sgai.linear.calibration import fit_gains
from sgai.methods.tabular.basis import Basis, Candidate, Fold, Kind
from sgai.methods.tabular.blending import Blend
from sgai.methods.tabular.boosted import boost_folds
from sgai.methods.tabular.columns import all_columns
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.growth import MIN_ROUND, Growth

MAX_COLUMNS = 512  # that get units of their own
FIRST_PENALTIES = torch.tensor([0.1, 1, 10, 100, 1000])
AROUND = torch.tensor([0.2, 1, 5])  # times the best penalty of the stage before
REWEIGHINGS, MAX_ROUNDS = 2, 4
MIN_GAIN, MIN_NATS = 0.01, 0.001  # of the log loss: what a round must save for another to follow
HINGE_GAINS = (-0.35, 1.05)  # as logarithms
BOOSTED = "boosted"
N_STAGES = 5 + REWEIGHINGS + MAX_ROUNDS


class Entry(NamedTuple):
    """One candidate, as each fold has fitted it. One that is no readout keeps only its scores."""

    bases: Sequence[Basis]
    candidates: Sequence[Candidate]
    scores: Tensor  # (K, held-out rows of all folds)
    name: str = "readout"  # or BOOSTED, or one of `Stacking.candidates`

    @property
    def penalty(self) -> float:
        return self.candidates[0].penalty


class Search:
    gates: list[Gates]  # of each fold
    lead: Entry  # the best of the last round
    boosted_length = 0.0  # see `boost_folds`

    def __init__(self, folds: Sequence[Fold], generator: torch.Generator, progress: tqdm) -> None:
        self.folds, self.generator, self.progress = folds, generator, progress
        places = folds[0].order.argsort()  # of each row, in the first fold
        self.held_rows = places[torch.cat([f.order[f.held] for f in folds])]
        self.target = folds[0].target[self.held_rows]
        self.weights = torch.cat([fold.weights[fold.held] for fold in folds])
        self.is_regression = self.target.task == "regression"
        self.entries: list[Entry] = []

    def enter(self, candidates: Mapping[str, Tensor]) -> None:
        """By their names, with their held-out scores."""
        self.entries += [Entry((), (), scores, name) for name, scores in candidates.items()]

    def run(self, matrices: Sequence[Matrix], budget: int, n_plain: int) -> Blend:
        """Each fold has a matrix, and may make `budget` units. For `n_plain`, see `Gates`."""
        start: Entry | None
        n_columns = min(MAX_COLUMNS, budget // 3)
        if matrices[0].shape[1] <= n_columns:
            columns = torch.arange(matrices[0].shape[1])
            bases = [
                Gates(*own, columns, budget, n_plain)
                for own in zip(self.folds, matrices, strict=True)
            ]
            start = linear = self.linear_stages(bases)
            if self.is_regression:  # the linear units bend, and a straight trend should go on
                self.stage(all_columns(self.folds, matrices), Kind.LINEAR_EQUAL, FIRST_PENALTIES)
        else:
            wide = all_columns(self.folds, matrices)
            bases = [
                Gates(basis.fold, matrix, basis.best_columns(n_columns), budget, n_plain)
                for basis, matrix in zip(wide, matrices, strict=True)
            ]
            start, linear = None, self.linear_stages(wide)
        additive = self.stage(bases, Kind.ADDITIVE, AROUND * max(linear.penalty, 1), start)
        for _ in range(REWEIGHINGS):
            for basis, candidate in zip(bases, additive.candidates, strict=True):
                basis.reweigh_columns(candidate, self.generator)
            additive = self.stage(bases, Kind.ADDITIVE, AROUND * additive.penalty, additive)
        self.gates, self.lead = bases, additive
        self.gate_rounds()
        if not self.is_regression:  # whose rounds have fitted all units already
            self.stage(bases, Kind.FULL, AROUND * additive.penalty, additive)
        if all(basis.grower for basis in bases):
            self.boosted_length, scores = boost_folds(bases, self.generator)
            self.enter({BOOSTED: scores})
            self.progress.update(len(bases))
        return self.blend()

    def linear_stages(self, bases: Sequence[Basis]) -> Entry:
        plain = self.stage(bases, Kind.LINEAR_EQUAL, FIRST_PENALTIES)
        return self.stage(bases, Kind.LINEAR, AROUND * plain.penalty, plain)

    def gate_rounds(self) -> None:
        growths = [Growth(basis, self.generator) for basis in self.gates]
        penalty, loss = self.lead.penalty if self.is_regression else 1.0, self.blend().loss
        for _ in range(MAX_ROUNDS):
            if min(growth.room for growth in growths) < MIN_ROUND:
                return
            for growth, candidate in zip(growths, self.lead.candidates, strict=True):
                growth.add_round(candidate)
            self.lead = self.stage(self.gates, Kind.HINGE, AROUND * penalty)
            before, loss, penalty = loss, self.blend().loss, self.lead.penalty
            if before - loss <= max(MIN_GAIN * before, 0 if self.is_regression else MIN_NATS):
                return

    def stage(
        self, bases: Sequence[Basis], kind: Kind, penalties: Tensor, start: Entry | None = None
    ) -> Entry:
        """Enters one candidate for each penalty, and returns the best."""
        fits, parts = [], []
        for i, basis in enumerate(bases):
            plan = basis.plan(kind, None if start is None else start.candidates[i])
            fits.append(basis.fit(plan, penalties, self.generator, basis.fold.fitted))
            held = basis.design(plan.units, basis.fold.held)
            parts.append(torch.stack([candidate.scores(held) for candidate in fits[-1]]))
            self.progress.update()
        scores = torch.cat(parts, 2)
        entries = [Entry(bases, [fit[i] for fit in fits], own) for i, own in enumerate(scores)]
        self.entries += entries
        if (
            kind is Kind.HINGE and not self.is_regression
        ):  # its scores are no logits, so each gets its best gain
            _, losses = fit_gains(
                scores.mT, self.target, self.weights, log_bounds=HINGE_GAINS, steps=5
            )
        else:
            losses = self.target.row_losses(scores.mT) @ self.weights
        return entries[int(losses.argmin())]

    def scores(self) -> Tensor:
        return torch.stack([entry.scores for entry in self.entries])

    def blend(self) -> Blend:
        return Blend.fit(self.scores(), self.target, self.weights)

    def keep_only(self, is_kept: Tensor) -> Blend:
        """Drops the other candidates, and blends these again."""
        self.entries = [*compress(self.entries, is_kept.tolist())]
        return self.blend()
