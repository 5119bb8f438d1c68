"""`readout=ridge`: regresses one-hot labels on the hidden activations.

Folds of the training rows, each held out in turn, choose the penalty and the gain that makes the
outputs logits. The final fit uses every row.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from sgai._utils.layers import Layer
from sgai._utils.memory import fits
from sgai._utils.progress import progress_bar
from sgai.geometry.fit import LONG_WORK
from sgai.geometry.source import RowSource, in_chunks
from sgai.geometry.twins import merge_twins
from sgai.initializers.protocol import Context, SlabContext
from sgai.readouts.calibration import ClassCalibration, calibrate, calibrate_classes
from sgai.readouts.folds import MAX_FOLD_ROWS, draw_folds, has_rare_class
from sgai.readouts.normal_equations import NormalEquations
from sgai.readouts.row_space import RowSpace

CHUNK_ROWS = 2048
PENALTY_EXPONENTS = range(-6, 3)
# Where the search begins. Each step costs a factorisation, and slabs need the smaller penalty.
SLAB_EXPONENT, FIRST_EXPONENT = -4, -1
# Over-relaxation speeds up the refits. Below 2 they converge, to the fit whose penalty is this
# many times smaller.
OVER_RELAXATION = 1.8


def initialize(layer: nn.Linear, context: Context) -> None:
    refits, seed = context.options.refits, context.options.seed
    first = SLAB_EXPONENT if isinstance(context, SlabContext) else FIRST_EXPONENT
    inputs, labels = merge_twins(context.inputs, context.labels)
    fit_ridge(inputs, labels, layer.out_features, refits, seed, first).copy_into(layer)


def fit_ridge(
    inputs: RowSource,
    labels: Tensor,
    n_classes: int,
    refits: int,
    seed: int,
    first_exponent: int = SLAB_EXPONENT,
) -> Layer:
    """The float64 output layer, on the CPU, for the activations and weights of `inputs`."""
    n_rows, width = len(labels), inputs.take(torch.arange(1)).shape[1]
    if n_rows >= width:
        return RidgeFit(inputs, labels, n_classes, seed).solve(first_exponent, refits)
    activations = inputs.take_together(torch.arange(n_rows))

    def solve() -> Layer:
        space = RowSpace(activations)
        coordinates = RowSource(space.coordinates.float(), inputs.device, weights=inputs.weights)
        # The same variance lies in fewer columns, and the penalty is a share of a unit's.
        fit = RidgeFit(coordinates, labels, n_classes, seed, penalty_scale=n_rows / width)
        return space.for_units(fit.solve(first_exponent, refits))

    return inputs.ranks.from_first(solve)


def ridge_bytes(n_rows: int, width: int, n_classes: int) -> int:
    """About the most memory that `fit_ridge` takes, apart from the layer that it returns."""
    side = min(n_rows, width)
    equations = 16 * side**2 + 48 * side * n_classes
    held_rows = min(n_rows, 2 * MAX_FOLD_ROWS + CHUNK_ROWS)
    row_space = 12 * n_rows**2 + 6 * n_rows * width if n_rows < width else 0
    return equations + held_rows * (4 * side + 24 * n_classes) + row_space


class RidgeFit:
    """The first few chunks are the folds, drawn at random. The ranks share the other rows.

    Only the first rank solves the equations.
    """

    def __init__(
        self, source: RowSource, labels: Tensor, n_classes: int, seed: int, penalty_scale: float = 1
    ) -> None:
        self.source, self.labels, self.n_classes = source, labels.to(source.device), n_classes
        self.ranks, self.penalty_scale = source.ranks, penalty_scale
        labels = labels.cpu()
        folds, multiples = draw_folds(labels, seed)
        self.n_folds, self.held = len(folds), torch.cat(folds)
        self.by_class = has_rare_class(labels, source.weights)
        is_rest = torch.ones(len(labels), dtype=torch.bool).index_fill_(0, self.held, False)
        rest = is_rest.nonzero()[:, 0]
        self.lone = rest[labels.bincount()[labels[rest]] == 1]  # each the only row of its class
        # (n,) the weight of the rows that each one stands for in the calibration by class.
        self.stands_for = torch.ones(len(labels), dtype=torch.float64)
        if multiples is not None:
            self.stands_for[self.held] = multiples
        if source.weights is not None:
            self.stands_for *= source.weights
        self.chunks = [*folds, *in_chunks(self.ranks.share(rest), CHUNK_ROWS)]
        self.kept = dict(enumerate(map(source.take_together, folds)))
        # Roughly centred activations keep their float32 products accurate.
        self.shift = torch.stack([fold.mean(0) for fold in self.kept.values()]).mean(0)
        for fold in self.kept.values():
            fold.sub_(self.shift)
        self.width = len(self.shift)
        self.equations = NormalEquations(self.width, n_classes, source.device)
        self.left_out: int | None = 0

    def solve(self, first_exponent: int, refits: int) -> Layer:
        self.accumulate(keep=refits > 0 and bool(self.source.transforms))
        layers = self.ranks.from_first(lambda: self.first_fits(first_exponent))
        for _ in range(refits):
            layers = self.refit(layers)
        gain, offset, _ = self.calibration(layers[:-1], final=layers[-1])
        weight, bias = gain[:, None] * layers[-1].weight, gain * layers[-1].bias + offset
        return Layer(weight, bias - weight @ self.shift.cpu().double())

    def first_fits(self, first_exponent: int) -> list[Layer]:
        """Each fold's fit, and then the one on all rows."""
        exponent, fold_layers = self.choose_penalty(first_exponent)
        self.leave_out(None)
        while not self.factorise(exponent):
            exponent += 1
        return [*fold_layers, self.equations.solve(self.equations.moments)]

    def factorise(self, exponent: int) -> bool:
        return self.equations.factorise(10.0**exponent * self.penalty_scale)

    def activations(self, chunk: int) -> Tensor:
        if chunk in self.kept:
            return self.kept[chunk]
        return self.source.take(self.chunks[chunk]).sub_(self.shift)

    def targets(self, chunk: int) -> Tensor:
        return one_hot(self.labels[self.chunks[chunk]], self.n_classes).float()

    def weights(self, chunk: int) -> Tensor | None:
        return self.source.weights_of(self.chunks[chunk])

    def each_chunk(self, description: str) -> Iterator[int]:
        """This rank's chunks. The folds count only on the first rank."""
        is_first = self.ranks.rank == 0
        is_long = is_first and len(self.labels) * self.width > LONG_WORK
        with progress_bar(description, sum(map(len, self.chunks)), "row", show=is_long) as bar:
            for chunk in range(0 if is_first else self.n_folds, len(self.chunks)):
                yield chunk
                bar.update(len(self.chunks[chunk]))

    def accumulate(self, keep: bool) -> None:
        """Sums all rows but fold 0. Activations are kept only where that takes little memory."""
        n_bytes = 4 * sum(map(len, self.chunks)) * self.width
        allowance = max(2**30, 3 * self.equations.gram.nbytes)
        keep = keep and n_bytes <= allowance and fits(n_bytes, self.source.device)
        for chunk in self.each_chunk("Ridge"):
            activations = self.activations(chunk)
            if keep:
                self.kept[chunk] = activations
            if chunk != self.left_out:
                self.equations.add(activations, self.targets(chunk), 1, self.weights(chunk))
        self.equations.add_other_ranks(self.ranks)

    def leave_out(self, fold: int | None) -> None:
        if fold != self.left_out:
            for chunk, sign in ((self.left_out, 1), (fold, -1)):
                if chunk is not None:
                    rows = self.activations(chunk), self.targets(chunk)
                    self.equations.add(*rows, sign, self.weights(chunk))
            self.left_out = fold

    def choose_penalty(self, first_exponent: int) -> tuple[int, list[Layer]]:
        """A local search over powers of ten. Returns the exponent, and each fold's fit at it."""

        def trial(exponent: int) -> tuple[float, list[Layer]]:
            layers = []
            for fold in range(self.n_folds):
                self.leave_out(fold)
                if not self.factorise(exponent):
                    return math.inf, []
                layers.append(self.equations.solve(self.equations.moments))
            return self.calibration(layers).loss, layers

        exponent, best = first_exponent, trial(first_exponent)
        while math.isinf(best[0]) and exponent + 1 in PENALTY_EXPONENTS:
            exponent, best = exponent + 1, trial(exponent + 1)
        for step in (-1, 1):
            start = exponent
            while (
                exponent + step in PENALTY_EXPONENTS
                and (new := trial(exponent + step))[0] < best[0]
            ):
                exponent, best = exponent + step, new
            if exponent != start:
                break
        return exponent, best[1]

    def calibration(self, fold_layers: list[Layer], final: Layer | None = None) -> ClassCalibration:
        """From each fold's scores under the fit that left it out.

        A class of one row is in no fold, and would be calibrated never to win. So the `final` fit
        scores that row.
        """
        scores = [self.scores(self.activations(k), layer) for k, layer in enumerate(fold_layers)]
        rows = self.held
        if not self.by_class:
            gain, loss = calibrate(
                torch.cat(scores), self.labels[rows], self.source.weights_of(rows)
            )
            ones = torch.ones(self.n_classes, dtype=torch.float64)
            return ClassCalibration(gain * ones, 0 * ones, loss)
        # A rare class's scores grow with its share of the rows, which a fold's fit has less of.
        scores = [part * self.share_ratios(fold) for fold, part in enumerate(scores)]
        if final is not None and len(self.lone):
            scores.append(self.scores(self.source.take(self.lone).sub_(self.shift), final))
            rows = torch.cat([rows, self.lone])
        return calibrate_classes(torch.cat(scores), self.labels[rows], self.stands_for[rows])

    def scores(self, activations: Tensor, layer: Layer) -> Tensor:
        return linear(activations, *(tensor.float().to(self.shift) for tensor in layer)).cpu()

    def share_ratios(self, fold: int) -> Tensor:
        """(classes,) each one's share of all rows, over its share of those outside the fold."""
        labels, rows = self.labels.cpu(), self.chunks[fold]
        totals = labels.bincount(self.source.weights, self.n_classes).double()
        rest = totals - labels[rows].bincount(self.weights(fold), self.n_classes)
        return (totals / totals.sum() * rest.sum() / rest).where(rest > 0, 1)

    def refit(self, layers: list[Layer]) -> list[Layer]:
        """Solves the same equations again, no longer pulling back scores that overshoot.

        A score above its target of 1, or below its 0, becomes its own target: repeated, this
        minimises the squared hinge loss. `layers` holds each fold's fit and then the final one.
        A fold's fit takes all its own rows' scores as targets, and so never sees their labels.
        """
        weight, bias = (tensor.float().to(self.shift) for tensor in Layer.stack(layers))
        moments = self.equations.moments.new_zeros(self.width + 1, len(bias))
        for chunk in self.each_chunk("Refit"):
            activations, targets = self.activations(chunk), self.targets(chunk)[:, None]
            scores = linear(activations, weight, bias).view(-1, len(layers), self.n_classes)
            shortfall = torch.where(targets == 1, (1 - scores).relu(), -scores.relu())
            if chunk < self.n_folds:
                shortfall[:, chunk] = 0
            moved = scores + OVER_RELAXATION * shortfall
            moments += self.equations.moments_of(activations, moved.flatten(1), self.weights(chunk))
        self.ranks.reduce(moments)
        solved = self.ranks.from_first(lambda: self.equations.solve(moments))
        return list(map(Layer, *(tensor.split(self.n_classes) for tensor in solved)))
