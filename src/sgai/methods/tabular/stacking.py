"""Fits the `stack`: one linear model on all columns, whose scores the gates then read.

This is stacked generalisation (Wolpert, 1992). A model's scores for its own rows are too good to
learn from, so each fold cross-validates once more within its fitted rows. No score that a fold sees
depends on a held-out row's label.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai._utils.memory import as_stored, spooled
from sgai._utils.progress import progress_bar
from sgai.core.networks import Layer
from sgai.core.scaling import Matrix, Standardizer, robust_standardize
from sgai.core.source import RowSource, with_features
from sgai.core.splitter import INDEPENDENT, N_FOLDS, Split
from sgai.core.target import Target
from sgai.linear.calibration import Calibration, blend
from sgai.linear.descent import Dense, Joined, Sparse, descend
from sgai.methods.embedding.fit import learn
from sgai.methods.embedding.layers import apply_head, fit_prepare
from sgai.methods.tabular.basis import Fold, weights_of
from sgai.methods.tabular.blending import blend_scale
from sgai.methods.tabular.columns import without_far_values
from sgai.methods.tabular.scales import Scales
from sgai.methods.tabular.stack import Probe, Scorer, Stack

LINEAR, HEAD = "linear", "head"  # the candidates that join the blend as they are
FIRST_PENALTIES, AROUND = torch.tensor([0.03, 0.3, 3]), torch.tensor([1 / 3, 1, 3])
PROBE_SCALE, PLAIN_SCALE, CONSTANT_SCALE = 3.0, 0.5, 3.0  # of the priors, where a bag's is 1
RESCALINGS, MAX_RESCALING = 1, 4.0
MIN_NATS = 2.0  # that a scorer must save on the held-out rows
MAX_SCORE_COLUMNS = 32  # more scores are added up
MAX_STEPS = 30
CURVATURE = 0.3  # of a classifier's loss near its fit, over that at its start


class Block(NamedTuple):
    """Some of the linear model's inputs, for all rows."""

    matrix: Matrix
    scale: float  # of its weights' prior
    scorer: Scorer | None = None  # None for the plain features and the constant


class Stacking:
    def __init__(
        self,
        source: RowSource,
        target: Target,
        plain: Tensor,
        scorers: Sequence[Scorer],
        n_embedded: int,
    ) -> None:
        """`plain` are the features that the gates read themselves."""
        self.source, self.target, self.weights = source, target, weights_of(source)
        self.plain, self.n_embedded, self.splitter = plain, n_embedded, target.splitter()
        self.matrix, self.standardizer = standardized(source, plain)
        ones = np.ones((len(source), 1), np.float32)
        self.blocks = [
            Block(without_far_values(self.matrix), PLAIN_SCALE),
            Block(ones, CONSTANT_SCALE),
            *(
                Block(s.inputs(source), PROBE_SCALE if isinstance(s, Probe) else 1, s)
                for s in scorers
            ),
        ]
        self.candidates: dict[str, Tensor] = {}  # the (K, held-out rows of all folds) scores

    def run(self, folds: Sequence[Fold], places: Tensor, generator: torch.Generator) -> None:
        """The folds are of the rows at these `places`. All other rows may be fitted too."""
        held = [places[fold.order[fold.held]] for fold in folds]
        apart = (self.splitter.apart_from(rows).nonzero()[:, 0] for rows in held)
        # If every class has one row, the fitted rows are scored.
        self.splits = [Split(a if len(a) else h, h) for a, h in zip(apart, held, strict=True)]
        self.seed = int(torch.randint(2**31, (), generator=generator))
        total = len(folds) * (RESCALINGS + 1 + N_FOLDS)
        with progress_bar("words and keys", total, "fit") as self.progress:
            fits = self.tune()
            scores = [
                self.cross_fitted(s, fit, generator)
                for s, fit in zip(self.splits, fits, strict=True)
            ]
        spread, centre = (
            torch.std_mean(scores[0], 0, correction=0) if scores[0].numel() else (scores[0][0],) * 2
        )
        self.scaling = Standardizer(centre, spread.clamp_min(1e-3))
        self.scores = [*map(self.scaling, scores)]
        if self.n_embedded and (heads := self.held_out_heads()) is not None:
            self.candidates[HEAD] = heads

    def fit(self, rows: Tensor, penalties: Tensor) -> list[list[Layer]]:
        """For each penalty, a layer for each block. The constant's has the loss's offset too."""
        loss, parts, means, squares = self.target[rows].loss(self.weights[rows]), [], [], []
        for block in self.blocks:
            part, weights = block.matrix[rows.numpy()], self.weights[rows].numpy()
            mean = torch.from_numpy(weights @ part / weights.sum()) * (block is not self.blocks[1])
            parts.append(
                Sparse(part, mean)
                if sparse.issparse(part)
                else Dense((torch.from_numpy(part) - mean).T)
            )
            means.append(mean)
            squares.append(
                torch.from_numpy(weights @ (part * part)) - weights.sum() * mean.square()
            )
        widths, n_outputs = [*map(len, means)], self.target.n_outputs
        scales = torch.tensor([b.scale for b in self.blocks]).repeat_interleave(
            torch.tensor(widths)
        )
        # Tokens differ in frequency by orders of magnitude, which the Hessian's diagonal evens out.
        curvature = 1 if self.target.task == "regression" else CURVATURE / n_outputs
        diagonal = (
            curvature * torch.cat(squares).clamp_min(0) * scales.square() + penalties[:, None, None]
        )
        start = torch.zeros(n_outputs, len(scales))
        solved = descend(
            Joined(parts, widths), loss, scales, penalties, start, lambda g: g / diagonal, MAX_STEPS
        )
        fits = [
            [Layer(w, -w @ mean) for w, mean in zip(own.split(widths, 1), means, strict=True)]
            for own in solved
        ]
        for layers in fits:
            layers[1].bias.add_(loss.offset[:, 0])
        return fits

    def terms(self, layers: Sequence[Layer], rows: Tensor) -> Tensor:
        """(1 + scorers, K, n) scores: of the plain features with the constant, then each's."""
        terms = [
            torch.from_numpy(block.matrix[rows.numpy()] @ weight.T.numpy()).add_(bias).T
            for block, (weight, bias) in zip(self.blocks, layers, strict=True)
        ]
        return torch.stack([terms[0] + terms[1], *terms[2:]])

    def tune(self) -> list[list[Layer]]:
        """Chooses the penalty, the scorers and their priors. Returns each fold's fit with those."""
        held = torch.cat([split.held for split in self.splits])
        target, weights = replace(self.target[held], grouping=INDEPENDENT), self.weights[held]
        penalties = FIRST_PENALTIES
        for rounds_left in reversed(range(RESCALINGS + 1)):
            if len(self.blocks) == 2:
                return [[] for _ in self.splits]
            fits, parts = [], []
            for fitted, rows in self.splits:
                fits.append(self.fit(fitted, penalties))
                parts.append(torch.stack([self.terms(layers, rows) for layers in fits[-1]]))
                self.progress.update()
            terms = torch.cat(parts, 3)  # (penalties, 1 + scorers, K, held-out rows)
            blends = [blended(own, target, weights) for own in terms]
            best = int(np.argmin([own.loss for own in blends]))
            self.penalty, penalties = penalties[best, None], AROUND * penalties[best]
            if rounds_left:
                self.keep_useful(terms[best], target, weights)
        self.gains, self.candidates[LINEAR] = (
            blends[best].gains,
            torch.einsum("t,tkn->kn", blends[best].gains, terms[best]),
        )
        return [own[best] for own in fits]

    def keep_useful(self, terms: Tensor, target: Target, weights: Tensor) -> None:
        """Backward elimination. A scorer that the blend then scales up gets a wider prior."""
        kept, least = list(range(len(terms))), 1 if len(self.plain) else 2
        while len(kept) > least:
            loss = blended(terms[kept], target, weights).loss
            rises = {
                k: blended(terms[[j for j in kept if j != k]], target, weights).loss - loss
                for k in kept[1:]
            }
            if rises[weakest := min(rises, key=rises.__getitem__)] >= MIN_NATS:
                break
            kept.remove(weakest)
        factors = (
            blended(terms[kept], target, weights)
            .gains.clamp(1 / MAX_RESCALING, MAX_RESCALING)
            .tolist()
        )
        blocks = [self.blocks[0], *(self.blocks[k + 1] for k in kept[1:])]
        first, *others = (
            b._replace(scale=b.scale * f) for b, f in zip(blocks, factors, strict=True)
        )
        self.blocks = [first, self.blocks[1], *others]

    @property
    def is_summed(self) -> bool:
        return (
            len(self.blocks) > 3
            and (len(self.blocks) - 2) * self.target.n_outputs > MAX_SCORE_COLUMNS
        )

    def cross_fitted(self, split: Split, fit: list[Layer], generator: torch.Generator) -> Tensor:
        """(n, scores) for all rows, each from a model that saw neither it nor the held-out rows."""
        if not fit:
            return torch.zeros(len(self.source), 0)
        terms = self.terms(fit, torch.arange(len(self.source)))
        order = torch.randperm(len(split.fitted), generator=generator)
        for part in self.target[split.fitted].splitter().partition(order):
            rows = split.fitted[part]
            if len(others := split.fitted[~torch.isin(split.fitted, rows)]):
                terms[:, :, rows] = self.terms(self.fit(others, self.penalty)[0], rows)
            else:  # the fitted rows are one group
                terms[:, :, rows] = 0
            self.progress.update()
        if self.is_summed:
            return torch.einsum("t,tkn->nk", self.gains[1:], terms[1:])
        return terms[1:].flatten(0, 1).T

    def embeddings(self) -> RowSource:
        return with_features(self.source, torch.arange(self.n_embedded)).weighted(None)

    def head_on(self, embeddings: RowSource, rows: Tensor) -> nn.Sequential:
        prepare = fit_prepare(embeddings, self.n_embedded)
        return learn(
            prepare, embeddings.subset(rows), self.target.values[rows], self.seed
        ).head.network

    def held_out_heads(self) -> Tensor | None:
        """None for a quantity, or if a fold lacks a class."""
        strata, n_classes = self.target.strata, self.target.n_outputs
        if self.target.task == "regression" or any(
            len(strata[rows].unique()) < n_classes for rows, _ in self.splits
        ):
            return None
        source = self.embeddings()
        return torch.cat(
            [
                apply_head(self.head_on(source, fitted), source.take(held))
                for fitted, held in self.splits
            ]
        ).T.contiguous()

    def matrices(self, places: Tensor) -> list[Matrix]:
        """Each fold's standardised plain features and scores, for these rows."""
        plain = self.matrix[places.numpy()]
        return [side_by_side(plain, scores[places]) for scores in self.scores]

    def standardized_source(self) -> RowSource:
        """All rows, as the first fold's gates read them."""
        chunks = (
            side_by_side(self.matrix[rows.numpy()], self.scores[0][rows])
            for rows in self.source.own_chunks()
        )
        dense = (chunk.toarray() if sparse.issparse(chunk) else chunk for chunk in chunks)
        return RowSource(
            as_stored(spooled(dense, len(self.source))), CPU, weights=self.source.weights
        )

    def finish(self, gains: dict[str, Tensor], places: Tensor) -> "Finished":
        """Fits all rows. `gains` are the (K,) ones that the blend gave the candidates."""
        rows, n_outputs = torch.arange(len(self.source)), self.target.n_outputs
        scorers, scaling, (matrix, *_) = (
            [],
            [self.standardizer, self.scaling],
            self.matrices(places),
        )
        direct = Layer(torch.zeros(n_outputs, matrix.shape[1]), torch.zeros(n_outputs))
        if len(self.blocks) > 2:
            plain, constant, *own = self.fit(rows, self.penalty)[0]
            # Added up, the scores have their gains already.
            inner, outer = (
                (self.gains[1:], torch.ones(1))
                if self.is_summed
                else (torch.ones(len(own)), self.gains[1:])
            )
            for block, (weight, bias), gain in zip(self.blocks[2:], own, inner, strict=True):
                assert block.scorer is not None
                scorers.append(block.scorer.with_layer(Layer(gain * weight, gain * bias)))
            sums = torch.kron(outer[None], torch.eye(n_outputs))
            weight = torch.cat([self.gains[0] * plain.weight, sums * self.scaling.scale], 1)
            bias = (
                self.gains[0] * (plain.bias + constant.weight[:, 0] + constant.bias)
                + sums @ self.scaling.shift
            )
            gain = gains.get(LINEAR, torch.zeros(n_outputs))
            direct = Layer(gain[:, None] * weight, gain * bias)
        head = None
        if HEAD in gains and gains[HEAD].any():
            head = self.head_on(embeddings := self.embeddings(), rows)
            logits = apply_head(head, embeddings.take(places))
            scaling.append(own_scaling := Standardizer.isotropic(logits))
            matrix = side_by_side(matrix, own_scaling(logits))
            centring = gains[HEAD][:, None] * (torch.eye(n_outputs) - 1 / n_outputs)
            weight = torch.cat([direct.weight, centring * own_scaling.scale], 1)
            direct = Layer(weight, direct.bias + centring @ own_scaling.shift)
        standardizer = Standardizer(
            *(torch.cat([getattr(s, name).float() for s in scaling]) for name in ("shift", "scale"))
        )
        stack = Stack(self.plain, scorers, self.is_summed, head)
        return Finished(
            stack, standardizer, direct.double() if direct.weight.any() else None, matrix
        )


class Finished(NamedTuple):
    stack: Stack | None
    standardizer: Standardizer  # for what the stack gives
    direct: Layer | None  # the candidates' share of the blend, from standardised rows
    matrix: Matrix  # some such rows


def blended(terms: Tensor, target: Target, weights: Tensor) -> Calibration:
    """The gains for (T, K, n) terms. Its loss is in nats, summed over the rows."""
    if isinstance(target, Scales):
        gains, offsets, loss = blend_scale(-1, terms[:, -1], target, weights)
        return Calibration(gains, offsets, len(target) * math.log(loss + 1e-12) / 2)
    gains, offsets, loss = blend(terms.clone(), target, weights)
    return Calibration(gains, offsets, len(target) * loss)


def standardized(source: RowSource, features: Tensor) -> tuple[Matrix, Standardizer]:
    if not len(features):
        return np.zeros((len(source), 0), np.float32), Standardizer(*torch.zeros(2, 0))
    return robust_standardize(with_features(source, features))


def side_by_side(matrix: Matrix, scores: Tensor) -> Matrix:
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_array(scores.numpy())], format="csr")
    return np.hstack([matrix, scores.numpy()])
