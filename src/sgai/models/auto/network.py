"""From rows to one hidden layer and its readout: a sum of such networks is one wider network."""

from collections import defaultdict

import torch
from torch import Tensor

from sgai._utils.layers import Layer
from sgai.geometry.columns import column_standardizer
from sgai.geometry.source import RowSource, stratified_sample
from sgai.geometry.standardizer import Standardizer
from sgai.geometry.twins import merge_twins
from sgai.models.auto.all_columns import AllColumns, as_sigmoid_units, is_sparse
from sgai.models.auto.basis import ALL, Basis, Candidate
from sgai.models.auto.folds import draw_folds
from sgai.models.auto.gates import Gates
from sgai.models.auto.search import Search

MAX_WIDTH, MAX_FOLD_WIDTH, MAX_LINEAR_UNITS = 10_000, 3000, 512
MAX_WEIGHTS, MIN_WIDTH = 2**25, 64  # very wide data gets fewer gates
SEARCH_ROWS, SEARCH_SCORES, SEARCH_VALUES = 30_000, 2**22, 2**26
MIN_SEARCH_ROWS, MIN_CLASS_ROWS = 2000, 10
REFIT_SCORES = 2**24
MIN_REFIT_GAIN = 0.1
MIN_TWIN_SHARE = 1 / 3  # of a class. Fewer copies are taken to recur in new rows too


def auto_layers(source: RowSource, labels: Tensor, seed: int) -> tuple[Layer, Layer, Standardizer]:
    """The float32 hidden layer on standardised rows, and the float64 output layer."""
    source, labels = merge_twins(source, labels, MIN_TWIN_SHARE)
    n_classes, generator = int(labels.max()) + 1, torch.Generator().manual_seed(seed)
    standardizer = column_standardizer(source)
    source = source.through(standardizer).through(Tensor.float)
    size = min(SEARCH_ROWS, SEARCH_SCORES // n_classes)
    if not is_sparse(source):
        size = min(size, SEARCH_VALUES // source.n_features)
    size = max(size, MIN_SEARCH_ROWS, MIN_CLASS_ROWS * n_classes)
    searched, searched_labels = at_most(size, source, labels, seed)
    source, labels = at_most(max(size, REFIT_SCORES // n_classes), source, labels, seed)

    weights = torch.ones(len(searched)) if searched.weights is None else searched.weights.float()
    folds = draw_folds(searched_labels, weights, generator)
    width = min(MAX_WIDTH - MAX_LINEAR_UNITS, max(MAX_WEIGHTS // source.n_features, MIN_WIDTH))
    search = Search(folds, generator)
    blend = search.run(searched, min(width // len(folds), MAX_FOLD_WIDTH))

    chosen: dict[Basis, tuple[list[Candidate], list[float]]] = defaultdict(lambda: ([], []))
    for entry, gain in zip(search.entries, blend.gains.tolist(), strict=True):
        for basis, candidate in zip(entry.bases, entry.candidates, strict=True):
            if gain > MIN_REFIT_GAIN and len(source) > len(searched):
                candidate = basis.fit_beyond(candidate, source, labels, generator)
            elif gain > MIN_REFIT_GAIN:
                (candidate,) = basis.fit(candidate, torch.tensor([entry.penalty]), generator, ALL)
            chosen[basis][0].append(candidate)
            chosen[basis][1].append(gain / len(folds))
    readouts = {basis: basis.combine(*pair) for basis, pair in chosen.items()}
    hidden, output = joined(readouts, searched)
    return hidden, Layer(output.weight, output.bias + blend.offsets), standardizer


def at_most(size: int, source: RowSource, labels: Tensor, seed: int) -> tuple[RowSource, Tensor]:
    if len(source) <= size:
        return source, labels
    rows = stratified_sample(labels, size, seed).sort().values
    return source.subset(rows), labels[rows]


def joined(readouts: dict[Basis, Layer], source: RowSource) -> tuple[Layer, Layer]:
    d, units, weights = source.n_features, [], []
    bias = torch.stack([readout.bias for readout in readouts.values()]).sum(0)
    linear = [r.weight for basis, r in readouts.items() if isinstance(basis, AllColumns)]
    if linear:
        total = torch.stack(linear).sum(0)
        hidden, output = as_sigmoid_units(
            Layer(total[:, :-1], total[:, -1]), source, MAX_LINEAR_UNITS
        )
        units.append(torch.cat([hidden.weight, hidden.bias[:, None]], 1).float())
        weights.append(output.weight)
        bias = bias + output.bias
    for basis, readout in readouts.items():
        if isinstance(basis, Gates):
            bias = bias + readout.weight[:, basis.constant]
            is_used = readout.weight.any(0)
            is_used[basis.constant], is_used[basis.constant + 1] = False, True
            rows = torch.zeros(int(is_used.sum()), d + 1)
            rows[:, basis.columns], rows[:, d] = (tensor[is_used] for tensor in basis.layer)
            units.append(rows)
            weights.append(readout.weight[:, is_used])
    distinct, places = torch.cat(units).unique(
        dim=0, return_inverse=True
    )  # folds share their steps
    weight = bias.new_zeros(len(bias), len(distinct)).index_add_(1, places, torch.cat(weights, 1))
    return Layer(distinct[:, :d].contiguous(), distinct[:, d].contiguous()), Layer(weight, bias)
