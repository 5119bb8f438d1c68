"""From rows to a hidden layer and its readout: search, refit on all rows, and join."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.memory import require
from sgai._utils.progress import progress_bar
from sgai.core.duplicates import merge_duplicates
from sgai.core.networks import Layer
from sgai.core.outliers import usable_rows
from sgai.core.products import full_precision
from sgai.core.scaling import Matrix, Standardizer, is_sparse, robust_standardize
from sgai.core.source import RowSource
from sgai.core.splitter import stratified_sample
from sgai.core.target import Target
from sgai.linear.calibration import Calibration
from sgai.methods.base import Fitted, TrainingSet
from sgai.methods.embedding.unknown import table_detector
from sgai.methods.slab.gates import LINEAR_RANGE
from sgai.methods.tabular import Tabular
from sgai.methods.tabular.basis import ALL, Basis, Candidate, draw_folds, weights_of
from sgai.methods.tabular.columns import without_far_values
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.search import N_STAGES, Search
from sgai.methods.trainable import trainable_network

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
N_STEP_SIZE_ROWS = 256  # few, as the network is wide

MAX_LINEAR_UNITS = 512


def fit(data: TrainingSet, method: Tabular) -> Fitted:
    """The first rank does all the work, on the CPU."""
    weights = data.target.weights(method.class_weight, data.sample_weight)
    source = replace(data.rows, device=CPU).alone()
    source, target = usable_rows(source, data.target, weights, keeps_outliers=True)

    def fitted() -> Fitted:
        with full_precision(CPU):
            layers = searched_layers(source, target, method.seed)
            network = trainable_network(
                *layers, TrainingSet(source, target), method, N_STEP_SIZE_ROWS
            )
        return Fitted(network, extras=table_detector(source, target.strata, method.seed))

    return data.rows.ranks.from_first(fitted)


def searched_layers(
    source: RowSource, target: Target, seed: int
) -> tuple[Layer, Layer, Standardizer]:
    """The float32 hidden layer on standardised rows, and the float64 output layer."""
    source, target = merge_duplicates(source, target, MIN_DUPLICATE_SHARE)
    n_classes, generator = target.n_outputs, torch.Generator().manual_seed(seed)
    size = search_size(source, n_classes)
    searched, searched_target = at_most(size, source, target, seed)
    source, target = at_most(max(size, REFIT_SCORES // n_classes), source, target, seed)

    folds = draw_folds(searched_target, weights_of(searched), generator)
    width = min(MAX_WIDTH - MAX_LINEAR_UNITS, max(MAX_WEIGHTS // source.n_features, MIN_WIDTH))
    budget = min(width // len(folds), MAX_FOLD_WIDTH)
    n_bytes = len(searched) * (SCORE_BYTES * n_classes + 4 * budget * len(folds))
    require(
        n_bytes, CPU, f"init=auto for {n_classes:,} classes", "use readout=gaussian with a rank"
    )
    matrix, standardizer = robust_standardize(searched)
    with progress_bar("searching", N_STAGES * len(folds), "fit") as progress:
        search = Search(folds, generator, progress)
        blend = search.run(matrix, budget)
    if len(source) > len(searched):
        blend = search.keep_only(STREAMED_CANDIDATES, blend)
    source = source.through(standardizer).through(Tensor.float)
    hidden, output = joined(refitted(search, blend, source, target), matrix)
    return hidden, Layer(output.weight, output.bias + blend.offsets), standardizer


def search_size(source: RowSource, n_classes: int) -> int:
    size = min(SEARCH_ROWS, SEARCH_SCORES // n_classes)
    if not is_sparse(source):
        size = min(size, SEARCH_VALUES // source.n_features)
    return max(size, MIN_SEARCH_ROWS, MIN_CLASS_ROWS * n_classes)


def at_most(size: int, source: RowSource, target: Target, seed: int) -> tuple[RowSource, Target]:
    if len(source) <= size:
        return source, target
    rows = stratified_sample(target.strata, size, seed).sort().values
    return source.subset(rows), target[rows]


def refitted(
    search: Search, blend: Calibration, source: RowSource, target: Target
) -> dict[Basis, Layer]:
    """Each basis's share of the blend, with its main candidates fitted again on all these rows."""
    terms: dict[Basis, list[tuple[float, Candidate]]] = defaultdict(list)
    total = int((blend.gains > MIN_REFIT_GAIN).sum()) * len(search.folds)
    with progress_bar("fitting all rows", total, "fit") as progress:
        for entry, gain in zip(search.entries, blend.gains.tolist(), strict=True):
            for basis, candidate in zip(entry.bases, entry.candidates, strict=True):
                if gain > MIN_REFIT_GAIN:
                    if len(source) > len(basis.fold.order):
                        candidate = basis.fit_streamed(candidate, source, target, search.generator)
                    else:
                        penalties = torch.tensor([candidate.penalty])
                        (candidate,) = basis.fit(candidate, penalties, search.generator, ALL)
                    progress.update()
                terms[basis].append((gain / len(search.folds), candidate))
    return {basis: basis.combine(own) for basis, own in terms.items()}


def joined(readouts: Mapping[Basis, Layer], matrix: Matrix) -> tuple[Layer, Layer]:
    """A sum of networks with one hidden layer as one wider network, for rows like `matrix`'s."""
    d = matrix.shape[1]
    networks = [used_gates(b, r, d) for b, r in readouts.items() if isinstance(b, Gates)]
    if linear := [r for basis, r in readouts.items() if not isinstance(basis, Gates)]:
        weight, bias = (torch.stack(parts).sum(0) for parts in zip(*linear, strict=True))
        networks.append(as_sigmoid_units(Layer(weight[:, :-1], weight[:, -1] + bias), matrix))
    units = torch.cat([torch.cat([h.weight, h.bias[:, None]], 1).float() for h, _ in networks])
    units, places = units.unique(dim=0, return_inverse=True)  # the folds have the same steps
    bias = torch.stack([output.bias for _, output in networks]).sum(0)
    weight = bias.new_zeros(len(bias), len(units))
    weight.index_add_(1, places, torch.cat([output.weight for _, output in networks], 1))
    return Layer(units[:, :d].contiguous(), units[:, d].contiguous()), Layer(weight, bias)


def used_gates(gates: Gates, readout: Layer, n_features: int) -> tuple[Layer, Layer]:
    is_used = readout.weight.any(0)
    # The constant goes into the bias. One linear unit stays, so that the layer is never empty.
    is_used[gates.constant], is_used[gates.constant + 1] = False, True
    weight = torch.zeros(int(is_used.sum()), n_features)
    weight[:, gates.columns] = gates.layer.weight[is_used]
    bias = readout.bias + readout.weight[:, gates.constant]
    return Layer(weight, gates.layer.bias[is_used]), Layer(readout.weight[:, is_used], bias)


def as_sigmoid_units(linear: Layer, matrix: Matrix) -> tuple[Layer, Layer]:
    """Units in the sigmoid's linear range that give `linear`, or else its leading directions."""
    left, values, right = torch.linalg.svd(linear.weight, full_matrices=False)
    kept = slice(MAX_LINEAR_UNITS)
    left, right = (left * values)[:, kept], right[kept]
    projections = torch.from_numpy(without_far_values(matrix) @ right.T.float().numpy())
    spreads, centres = torch.std_mean(projections.double(), 0)
    slopes = LINEAR_RANGE / spreads.clamp_min(1e-3)
    weight = 4 * left / slopes  # sigmoid(t) ≈ ½ + t/4
    bias = linear.bias + left @ centres - weight.sum(1) / 2
    return Layer(right * slopes[:, None], -centres * slopes), Layer(weight, bias)
