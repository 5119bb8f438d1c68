"""Fits the `stack`: one linear model on all columns, whose scores the gates then read.

This is stacked generalisation (Wolpert, 1992). A model's scores for its own rows are too good to
learn from, so each fold cross-validates once more within its fitted rows. No score that a fold sees
depends on a held-out row's label.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.memory import as_stored, spooled
from sgai._utils.progress import progress_bar
from sgai.core.networks import Layer
from sgai.core.scaling import Matrix, Standardizer, robust_standardize
from sgai.core.source import RowSource, with_features
from sgai.core.splitter import N_FOLDS, Split, other_rows
from sgai.core.target import Target
from sgai.methods.base import TrainingSet
from sgai.methods.embedding.fit import learn
from sgai.methods.embedding.layers import apply_head, fit_prepare
from sgai.methods.tabular.basis import Fold, weights_of
from sgai.methods.tabular.columns import without_far_values
from sgai.methods.tabular.keys import likely_keys
from sgai.methods.tabular.linear_model import RESCALINGS, Block, Fit, LinearModel, Tuned, tuned
from sgai.methods.tabular.stack import Bag, Probe, Scorer, Stack

PLAIN, SCORES, HEAD = "plain", "scores", "head"  # the candidates that join the blend as they are
PROBE_SCALE, PLAIN_SCALE = 3.0, 0.3  # of the priors, where a bag's is 1
MAX_KEYED_FEATURES = 1000  # wider rows are measurements, and are not searched for keys


class Finished(NamedTuple):
    stack: Stack | None
    standardizer: Standardizer  # for what the stack gives
    direct: Layer | None  # the candidates' share of the blend, from standardised rows
    matrix: Matrix  # some such rows


def without_bags(data: TrainingSet) -> Tensor:
    """The features that are numbers, and not the numbers of tokens."""
    bagged = torch.tensor([feature for bag in data.bags for feature in bag], dtype=torch.long)
    return other_rows(bagged, data.rows.n_features)


class Stacking:
    linear: Tuned | None
    scaling: Standardizer  # of its scores
    scores: list[Tensor]  # each fold's (n, K or 0), standardised

    @classmethod
    def if_needed(
        cls, source: RowSource, target: Target, places: Tensor, data: TrainingSet
    ) -> "Stacking | None":
        """`source` has some of the data's rows, and the search takes those at these `places`."""
        n_embedded = data.preprocessing.get("backbone", {}).get("length", 0)
        plain, n_outputs = without_bags(data)[n_embedded:], target.n_outputs
        bags = [Bag.of(span, source, n_outputs, padding=0) for span in data.bags]
        if 0 < len(plain) <= MAX_KEYED_FEATURES:
            searched = with_features(source.subset(places), plain)
            keys = plain[likely_keys(searched, target[places])].tolist()
            bags += [Bag.of(range(key, key + 1), source, n_outputs, padding=None) for key in keys]
        scorers: list[Scorer] = [Probe(span=torch.tensor([0, n_embedded]))] if n_embedded else []
        scorers += [bag for bag in bags if len(bag.tokens)]
        if not (scorers or len(plain)):
            raise InputError("no word or value recurs among the training rows")
        return cls(source, target, places, plain, scorers) if scorers or data.bags else None

    def __init__(
        self,
        source: RowSource,
        target: Target,
        places: Tensor,
        plain: Tensor,
        scorers: Sequence[Scorer],
    ) -> None:
        """`plain` are the features that the gates read themselves."""
        self.source, self.target, self.places, self.plain = source, target, places, plain
        self.scorers, self.candidates = scorers, dict[str, Tensor]()
        self.matrix, self.standardizer = standardized(source, plain)

    def run(self, folds: Sequence[Fold], generator: torch.Generator) -> None:
        """Fills `candidates` with their (K, held-out rows of all folds) scores."""
        splitter, n_rows = self.target.splitter(), len(self.source)
        held = [self.places[fold.order[fold.held]] for fold in folds]
        apart = (splitter.apart_from(rows).nonzero()[:, 0] for rows in held)
        # Rows outside the search are fitted too. If every class has one row, those are scored.
        splits = [Split(a if len(a) else h, h) for a, h in zip(apart, held, strict=True)]
        blocks = [
            Block(
                side_by_side(without_far_values(self.matrix), torch.ones(n_rows, 1)), PLAIN_SCALE
            ),
            *(
                Block(s.inputs(self.source), PROBE_SCALE if isinstance(s, Probe) else 1, s)
                for s in self.scorers
            ),
        ]
        model = LinearModel(blocks, self.target, weights_of(self.source))
        self.scaling, self.scores = (
            Standardizer(*torch.zeros(2, 0)),
            [torch.zeros(n_rows, 0)] * len(folds),
        )
        with progress_bar("words and keys", len(folds) * (RESCALINGS + 1 + N_FOLDS), "fit") as bar:
            self.linear = linear = tuned(model, splits, bar.update)
            if linear:
                pairs = zip(splits, linear.fits, strict=True)
                scores = [
                    cross_fitted(linear, s.fitted, fit, generator, bar.update) for s, fit in pairs
                ]
                self.scaling = Standardizer(scores[0].mean(0), scores[0].std(0).clamp_min(1e-3))
                self.scores = [*map(self.scaling, scores)]
                self.candidates = {PLAIN: linear.terms[0], SCORES: linear.terms[1:].sum(0)}
        if self.scorers and isinstance(probe := self.scorers[0], Probe):
            self.heads = Heads(self.source, probe, self.target, generator)
            self.candidates |= self.heads.held_out(splits)

    def matrices(self) -> list[Matrix]:
        """Each fold's standardised plain features and scores, for the rows of the search."""
        plain = self.matrix[self.places.numpy()]
        return [side_by_side(plain, scores[self.places]) for scores in self.scores]

    def standardized_source(self) -> RowSource:
        """All rows, as the first fold's gates read them."""
        source, scores = self.source, self.scores[0]
        chunks = (side_by_side(self.matrix[i.numpy()], scores[i]) for i in source.own_chunks())
        dense = (chunk.toarray() if sparse.issparse(chunk) else chunk for chunk in chunks)
        return RowSource(as_stored(spooled(dense, len(source))), CPU, weights=source.weights)

    def finish(self, gains: Mapping[str, Tensor]) -> Finished:
        """Fits all rows. `gains` are the (K,) ones that the blend gave the candidates."""
        rows, n_outputs = torch.arange(len(self.source)), self.target.n_outputs
        scorers, head = [], None
        scaling, matrix = [self.standardizer, self.scaling], self.matrices()[0]
        weight, bias = torch.zeros(n_outputs, matrix.shape[1]), torch.zeros(n_outputs)
        if linear := self.linear:
            pairs = zip(linear.gains, linear.model.fit(rows, linear.penalty)[0], strict=True)
            plain, *layers = (Layer(gain * own.weight, gain * own.bias) for gain, own in pairs)
            blocks = zip(linear.model.blocks[1:], layers, strict=True)
            scorers = [block.scorer.with_layer(layer) for block, layer in blocks if block.scorer]
            own_scores = (gains[SCORES] * self.scaling.scale).diag()
            weight = torch.cat([gains[PLAIN][:, None] * plain.weight[:, :-1], own_scores], 1)
            bias = (
                gains[PLAIN] * (plain.weight[:, -1] + plain.bias)
                + gains[SCORES] * self.scaling.shift
            )
        if HEAD in gains and gains[HEAD].any():
            head = self.heads.fitted_on(rows)
            logits = apply_head(head, self.heads.embeddings.take(self.places))
            scaling.append(own := Standardizer.isotropic(logits))
            matrix = side_by_side(matrix, own(logits))
            centring = gains[HEAD][:, None] * (torch.eye(n_outputs) - 1 / n_outputs)
            weight, bias = torch.cat([weight, centring * own.scale], 1), bias + centring @ own.shift
        shift, scale = (
            torch.cat(parts).float()
            for parts in zip(*((s.shift, s.scale) for s in scaling), strict=True)
        )
        stack = Stack(self.plain, scorers, head)
        is_idle = len(self.plain) == self.source.n_features and not scorers
        direct = Layer(weight, bias).double() if weight.any() else None
        return Finished(None if is_idle else stack, Standardizer(shift, scale), direct, matrix)


def cross_fitted(
    linear: Tuned,
    fitted: Tensor,
    fit: Fit,
    generator: torch.Generator,
    on_fit: Callable[[], object],
) -> Tensor:
    """(n, K) the scorers' sum for every row, from a model on `fitted` rows other than it."""
    model = linear.model

    def scores_of(fit: Fit, rows: Tensor) -> Tensor:
        return torch.einsum("b,bkn->nk", linear.gains[1:], model.terms(fit, rows)[1:])

    scores = scores_of(fit, torch.arange(len(model.target)))
    order = torch.randperm(len(fitted), generator=generator)
    for part in model.target[fitted].splitter().partition(order):
        rows, others = fitted[part], fitted[other_rows(part, len(fitted))]
        scores[rows] = scores_of(model.fit(others, linear.penalty)[0], rows) if len(others) else 0
        on_fit()
    return scores


class Heads:
    """The head for embeddings, as one more candidate."""

    def __init__(
        self, source: RowSource, probe: Probe, target: Target, generator: torch.Generator
    ) -> None:
        self.embeddings = with_features(source, torch.arange(probe.features.stop)).weighted(None)
        self.target, self.seed = target, int(torch.randint(2**31, (), generator=generator))

    def fitted_on(self, rows: Tensor) -> nn.Sequential:
        prepare = fit_prepare(self.embeddings, self.embeddings.n_features)
        state = learn(prepare, self.embeddings.subset(rows), self.target.values[rows], self.seed)
        return state.head.network

    def held_out(self, splits: Sequence[Split]) -> dict[str, Tensor]:
        """Empty for a quantity, or if a fold lacks a class."""
        counts = {len(self.target.strata[fitted].unique()) for fitted, _ in splits}
        if self.target.task == "regression" or counts != {self.target.n_outputs}:
            return {}
        parts = [
            apply_head(self.fitted_on(rows), self.embeddings.take(held)) for rows, held in splits
        ]
        return {HEAD: torch.cat(parts).T.contiguous()}


def standardized(source: RowSource, features: Tensor) -> tuple[Matrix, Standardizer]:
    if not len(features):
        return np.zeros((len(source), 0), np.float32), Standardizer(*torch.zeros(2, 0))
    return robust_standardize(with_features(source, features))


def side_by_side(matrix: Matrix, scores: Tensor) -> Matrix:
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_array(scores.numpy())], format="csr")
    return np.hstack([matrix, scores.numpy()])
