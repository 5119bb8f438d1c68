"""From rows to a network: search, refit on all rows, and join."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sgai._utils.devices import CPU
from sgai._utils.memory import require
from sgai._utils.progress import progress_bar
from sgai.core.duplicates import merge_duplicates
from sgai.core.networks import Layer
from sgai.core.outliers import usable_rows, without_gross_targets
from sgai.core.products import full_precision
from sgai.core.scaling import is_sparse, robust_standardize
from sgai.core.source import RowSource
from sgai.core.splitter import sample, stratified_sample
from sgai.core.target import Target
from sgai.methods.base import Fitted, HeldOut, TrainingSet
from sgai.methods.embedding.unknown import table_detector
from sgai.methods.tabular import Tabular
from sgai.methods.tabular.background import BACKGROUND, background
from sgai.methods.tabular.basis import ALL, Basis, Candidate, draw_folds, weights_of
from sgai.methods.tabular.blending import Blend
from sgai.methods.tabular.boosted import boost_rows
from sgai.methods.tabular.joining import MAX_LINEAR_UNITS, Joiner
from sgai.methods.tabular.last_step import LastStep
from sgai.methods.tabular.network import Layers, PolytopeNetwork
from sgai.methods.tabular.scales import Scales
from sgai.methods.tabular.search import BOOSTED, N_STAGES, Search
from sgai.methods.tabular.stack import scored_features
from sgai.methods.tabular.stacking import Stacking, without_bags

MAX_WIDTH, MAX_FOLD_WIDTH = 12_000, 3000
MAX_WEIGHTS, MIN_WIDTH = 2**25, 64  # very wide data gets fewer gates
# The search takes a sample within these limits: rows, rows × classes, and rows × dense features.
SEARCH_ROWS, SEARCH_SCORES, SEARCH_VALUES = 30_000, 2**22, 2**26
MIN_SEARCH_ROWS, MIN_CLASS_ROWS = 2000, 10
REFIT_SCORES = 2**24  # rows × classes
STREAMED_CANDIDATES = 3  # each takes many passes over rows that the search did not hold
SCORE_BYTES = 100  # for each row and class of the search, over all candidates and solvers
MIN_REFIT_GAIN = 0.1  # candidates with a smaller blend weight are not refitted
MIN_DUPLICATE_SHARE = 0.5  # of a class's rows. Fewer duplicates are taken to recur in new rows
BOOSTED_VALUES, BOOSTED_SPARE = 2**23, 32  # for its last run: rows × (columns + its other work)
MEAN_ROWS = 100_000  # on which a regression's predictions get the target's mean
N_STEP_SIZE_ROWS = 256  # few, as the network is wide


def fit(data: TrainingSet, method: Tabular) -> Fitted:
    """The first rank does all the work, on the CPU."""
    weights = data.target.weights(method.class_weight, data.sample_weight)
    source = replace(data.rows, device=CPU).alone()
    source, target = usable_rows(source, data.target, weights, keeps_outliers=True)
    if target.task == "regression":
        source, target = without_gross_targets(source, target)
        target = Scales.of_quantity(target)

    def fitted() -> Fitted:
        with full_precision(CPU):
            layers, error, held_out = searched_layers(source, target, data, method)
            if method.is_scaled and layers.stack is None:
                size = min(N_STEP_SIZE_ROWS, source.chunk_rows)
                rows = source.take(sample(torch.arange(len(source)), size, method.seed))
                network = PolytopeNetwork.scaled(layers, layers.standardize(rows).float(), error)
            else:
                network = PolytopeNetwork(layers)
        extras = table_detector(source, target.strata, method.seed, without_bags(data))
        extras[BACKGROUND] = background(source, data.spans, data.bags)
        return Fitted(network, extras, held_out=held_out, scored_features=scored_features(network))

    return data.rows.ranks.from_first(fitted)


def searched_layers(
    source: RowSource, target: Target, data: TrainingSet, method: Tabular
) -> tuple[Layers, float, HeldOut]:
    """With them comes the outputs' usual error, where that of a logit counts as 1."""
    n_rows, (source, target) = len(source), merge_duplicates(source, target, MIN_DUPLICATE_SHARE)
    n_copies = n_rows - len(source)
    n_outputs, seed = target.n_outputs, method.seed
    size, generator = search_size(source, target), torch.Generator().manual_seed(seed)
    source, target = at_most(max(size, REFIT_SCORES // n_outputs), source, target, seed)
    places = sampled(size, target, seed)
    searched, searched_target = source.subset(places), target[places]

    folds = draw_folds(searched_target, weights_of(searched), generator)
    width = min(MAX_WIDTH - MAX_LINEAR_UNITS, max(MAX_WEIGHTS // source.n_features, MIN_WIDTH))
    budget = min(width // len(folds), MAX_FOLD_WIDTH)
    n_bytes = len(searched) * (SCORE_BYTES * n_outputs + 4 * budget * len(folds))
    require(
        n_bytes, CPU, f"init=auto for {n_outputs:,} classes", "use readout=gaussian with a rank"
    )
    stacking = Stacking.if_needed(source, target, places, data) if method.stacks else None
    if stacking:
        stacking.run(folds, generator)
        matrices, source = stacking.matrices(), stacking.standardized_source()
    else:
        matrix, standardizer = robust_standardize(searched)
        matrices, source = [matrix] * len(folds), source.through(standardizer).through(Tensor.float)
    with progress_bar("searching", N_STAGES * len(folds), "fit") as progress:
        search = Search(folds, generator, progress)
        if stacking:
            search.enter(stacking.candidates)
        blend = search.run(matrices, budget, len(stacking.plain) if stacking else source.n_features)
    blend = search.keep_only(worth_keeping(search, blend, is_streamed=len(source) > len(searched)))
    gains = {entry.name: own for entry, own in zip(search.entries, blend.gains, strict=True)}

    last = LastStep(search, search.target, blend) if isinstance(search.target, Scales) else None
    readouts = refitted(search, blend, source, target)
    stack = direct = None
    if stacking:
        stack, standardizer, direct, matrix = stacking.finish(gains)
    joiner = Joiner(matrix.shape[1], pad(blend.offsets, (0, 1)) if last else blend.offsets)
    joiner.add_readouts(last.beside(readouts, n_outputs) if last else readouts, direct, matrix)
    if BOOSTED in gains:
        faces = search.gates[0].tree_faces.on(search.gates[0].columns)
        size = max(len(searched), BOOSTED_VALUES // (len(faces.columns.unique()) + BOOSTED_SPARE))
        boosted = boost_rows(
            faces, *at_most(size, source, target, seed), search.boosted_length, generator
        )
        joiner.add_boosted(boosted, gains[BOOSTED])
    layers = Layers(standardizer, *joiner.layers())
    scores, labels = (
        last.held_out() if last else (blend.scores(search.scores()).T, search.target.values)
    )
    # A small table is cross-validated twice, but a report must count each row once.
    once = np.unique(search.held_rows, return_index=True)[1]
    held_out = HeldOut(scores[once], labels[once], n_copies)
    if last is None:
        return layers._replace(stack=stack), 1.0, held_out
    layers = last.finish(layers, *at_most(MEAN_ROWS, source, target, seed))
    return layers._replace(stack=stack), last.usual_error(), held_out


def worth_keeping(search: Search, blend: Blend, is_streamed: bool) -> Tensor:
    """(candidates,) flags. Boosting has many polytopes, and a streamed fit takes many passes."""
    is_readout = torch.tensor([bool(entry.bases) for entry in search.entries])
    is_boosted = torch.tensor([entry.name == BOOSTED for entry in search.entries])
    is_kept = ~is_boosted | (blend.shares > MIN_REFIT_GAIN)
    if is_streamed:
        order = blend.shares.masked_fill(~is_readout, -1).argsort(descending=True, stable=True)
        is_kept[order[STREAMED_CANDIDATES : int(is_readout.sum())]] = False
    return is_kept


def search_size(source: RowSource, target: Target) -> int:
    """Groups and times need several folds however many the rows are, and so get fewer rows."""
    size = min(SEARCH_ROWS // (2 if target.grouping else 1), SEARCH_SCORES // target.n_outputs)
    if not is_sparse(source):
        size = min(size, SEARCH_VALUES // source.n_features)
    return max(size, MIN_SEARCH_ROWS, MIN_CLASS_ROWS * target.n_outputs)


def sampled(size: int, target: Target, seed: int) -> Tensor:
    if len(target) <= size:
        return torch.arange(len(target))
    return stratified_sample(target.strata, size, seed).sort().values


def at_most(size: int, source: RowSource, target: Target, seed: int) -> tuple[RowSource, Target]:
    rows = sampled(size, target, seed)
    return (source, target) if len(rows) == len(source) else (source.subset(rows), target[rows])


def refitted(search: Search, blend: Blend, source: RowSource, target: Target) -> dict[Basis, Layer]:
    """Each basis's share of the blend, with its main candidates fitted again on all these rows.

    Under a time, the first fold has all rows and stands alone. The others only chose the blend.
    """
    terms: dict[Basis, list[tuple[Tensor, Candidate]]] = defaultdict(list)
    n_folds = len(search.folds) if target.grouping.times is None else 1
    is_main = (blend.shares > MIN_REFIT_GAIN) & (search.folds[0].fitted.stop < len(source))
    with progress_bar("fitting all rows", int(is_main.sum()) * n_folds, "fit") as progress:
        for entry, gains, is_refitted in zip(search.entries, blend.gains, is_main, strict=True):
            for basis, candidate in zip(entry.bases[:n_folds], entry.candidates, strict=False):
                if is_refitted:
                    if len(source) > len(basis.fold.order):
                        candidate = basis.fit_streamed(candidate, source, target, search.generator)
                    else:
                        penalties = torch.tensor([candidate.penalty])
                        (candidate,) = basis.fit(candidate, penalties, search.generator, ALL)
                    progress.update()
                terms[basis].append((gains / n_folds, candidate))
    return {basis: basis.combine(own) for basis, own in terms.items()}
