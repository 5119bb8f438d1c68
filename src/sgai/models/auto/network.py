"""From rows to a hidden layer and its readout: search, refit on all rows, and join."""

from collections import defaultdict

import torch
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.layers import Layer
from sgai._utils.memory import require
from sgai._utils.progress import progress_bar
from sgai.geometry.source import RowSource, stratified_sample
from sgai.geometry.standardizer import Standardizer
from sgai.geometry.twins import merge_twins
from sgai.models.auto.basis import ALL, Basis, Candidate, weights_of
from sgai.models.auto.folds import draw_folds
from sgai.models.auto.joining import MAX_LINEAR_UNITS, joined
from sgai.models.auto.matrix import is_sparse, standardized
from sgai.models.auto.search import N_STAGES, Search
from sgai.readouts.blend import Blend

MAX_WIDTH, MAX_FOLD_WIDTH = 12_000, 3000
MAX_WEIGHTS, MIN_WIDTH = 2**25, 64  # very wide data gets fewer gates
# The search takes a sample within these limits: rows, rows × classes, and rows × dense features.
SEARCH_ROWS, SEARCH_SCORES, SEARCH_VALUES = 30_000, 2**22, 2**26
MIN_SEARCH_ROWS, MIN_CLASS_ROWS = 2000, 10
REFIT_SCORES = 2**24  # rows × classes
STREAMED_CANDIDATES = 3  # each takes many passes over rows that the search did not hold
SCORE_BYTES = 100  # for each row and class of the search, over all candidates and solvers
MIN_REFIT_GAIN = 0.1  # a candidate with less of a say stays as its fold fitted it
MIN_TWIN_SHARE = 0.5  # of a class's rows. Fewer twins are taken to recur in new rows too


def auto_layers(source: RowSource, labels: Tensor, seed: int) -> tuple[Layer, Layer, Standardizer]:
    """The float32 hidden layer on standardised rows, and the float64 output layer."""
    source, labels = merge_twins(source, labels, MIN_TWIN_SHARE)
    n_classes, generator = int(labels.max()) + 1, torch.Generator().manual_seed(seed)
    size = search_size(source, n_classes)
    searched, searched_labels = at_most(size, source, labels, seed)
    source, labels = at_most(max(size, REFIT_SCORES // n_classes), source, labels, seed)

    folds = draw_folds(searched_labels, weights_of(searched), generator)
    width = min(MAX_WIDTH - MAX_LINEAR_UNITS, max(MAX_WEIGHTS // source.n_features, MIN_WIDTH))
    budget = min(width // len(folds), MAX_FOLD_WIDTH)
    n_bytes = len(searched) * (SCORE_BYTES * n_classes + 4 * budget * len(folds))
    require(
        n_bytes, CPU, f"init=auto for {n_classes:,} classes", "use readout=gaussian with a rank"
    )
    matrix, standardizer = standardized(searched)
    with progress_bar("searching", N_STAGES * len(folds), "fit") as progress:
        search = Search(folds, generator, progress)
        blend = search.run(matrix, budget)
    if len(source) > len(searched):
        blend = search.keep_only(STREAMED_CANDIDATES, blend)
    source = source.through(standardizer).through(Tensor.float)
    hidden, output = joined(refitted(search, blend, source, labels), matrix)
    return hidden, Layer(output.weight, output.bias + blend.offsets), standardizer


def search_size(source: RowSource, n_classes: int) -> int:
    size = min(SEARCH_ROWS, SEARCH_SCORES // n_classes)
    if not is_sparse(source):
        size = min(size, SEARCH_VALUES // source.n_features)
    return max(size, MIN_SEARCH_ROWS, MIN_CLASS_ROWS * n_classes)


def at_most(size: int, source: RowSource, labels: Tensor, seed: int) -> tuple[RowSource, Tensor]:
    if len(source) <= size:
        return source, labels
    rows = stratified_sample(labels, size, seed).sort().values
    return source.subset(rows), labels[rows]


def refitted(search: Search, blend: Blend, source: RowSource, labels: Tensor) -> dict[Basis, Layer]:
    """Each basis's share of the blend, with its main candidates fitted again on all these rows."""
    terms: dict[Basis, list[tuple[float, Candidate]]] = defaultdict(list)
    total = int((blend.gains > MIN_REFIT_GAIN).sum()) * len(search.folds)
    with progress_bar("fitting all rows", total, "fit") as progress:
        for entry, gain in zip(search.entries, blend.gains.tolist(), strict=True):
            for basis, candidate in zip(entry.bases, entry.candidates, strict=True):
                if gain > MIN_REFIT_GAIN:
                    if len(source) > len(basis.fold.order):
                        candidate = basis.fit_streamed(candidate, source, labels, search.generator)
                    else:
                        penalties = torch.tensor([candidate.penalty])
                        (candidate,) = basis.fit(candidate, penalties, search.generator, ALL)
                    progress.update()
                terms[basis].append((gain / len(search.folds), candidate))
    return {basis: basis.combine(own) for basis, own in terms.items()}
