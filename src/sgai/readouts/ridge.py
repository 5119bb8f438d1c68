"""`readout=ridge`: regresses one-hot labels on the hidden activations.

Folds of the training rows, each held out in turn, choose the penalty and the gain that makes the
outputs logits. The final fit uses every row.
"""

import math
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from sgai._utils.layers import Layer
from sgai._utils.memory import fits
from sgai._utils.progress import progress_bar
from sgai.geometry.fit import LONG_WORK
from sgai.geometry.source import RowSource
from sgai.initializers.protocol import Context, SlabContext
from sgai.readouts.calibration import calibrate
from sgai.readouts.normal_equations import NormalEquations

CHUNK_ROWS = 2048
FOLD_SHARE, MAX_FOLD_ROWS, MIN_HELD_ROWS = 0.2, 2 * CHUNK_ROWS, 1000
PENALTY_EXPONENTS = range(-6, 3)
# Where the search begins. Each step costs a factorisation, and slabs need the smaller penalty.
SLAB_EXPONENT, FIRST_EXPONENT = -4, -1
# Over-relaxation speeds up the refits. Below 2 they converge, to the fit whose penalty is this
# many times smaller.
OVER_RELAXATION = 1.8


def initialize(layer: nn.Linear, context: Context) -> None:
    refits, seed = context.options.refits, context.options.seed
    first = SLAB_EXPONENT if isinstance(context, SlabContext) else FIRST_EXPONENT
    solved = fit_ridge(context.inputs, context.labels, layer.out_features, refits, seed, first)
    solved.copy_into(layer)


def fit_ridge(
    inputs: RowSource,
    labels: Tensor,
    n_classes: int,
    refits: int,
    seed: int,
    first_exponent: int = SLAB_EXPONENT,
) -> Layer:
    """The float64 output layer for the activations that `inputs` gives."""
    fit = RidgeFit(inputs, labels.to(inputs.device), n_classes, seed)
    fit.accumulate(keep=refits > 0 and bool(inputs.transforms))
    exponent, fold_layers = fit.choose_penalty(first_exponent)
    fit.leave_out(None)
    while not fit.equations.factorise(10.0**exponent):
        exponent += 1
    layers = [*fold_layers, fit.equations.solve(fit.equations.moments)]
    for _ in range(refits):
        layers = fit.refit(layers)
    gain = calibrate(*fit.held_out_scores(layers[:-1])).gain
    weight, bias = (gain * tensor.cpu() for tensor in layers[-1])
    return Layer(weight, bias - weight @ fit.shift.cpu().double())


class RidgeFit:
    """The rows are shuffled into chunks, of which the first few are the folds."""

    def __init__(self, source: RowSource, labels: Tensor, n_classes: int, seed: int) -> None:
        self.source, self.labels, self.n_classes = source, labels, n_classes
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
        fold_rows = min(math.ceil(FOLD_SHARE * len(labels)), MAX_FOLD_ROWS)
        folds = order.split(fold_rows)[: math.ceil(MIN_HELD_ROWS / fold_rows)]
        rest = order[sum(map(len, folds)) :]
        self.n_folds = len(folds)
        self.chunks = [*folds, *(rest.split(CHUNK_ROWS) if len(rest) else ())]
        # Roughly centred activations keep their float32 products accurate.
        self.shift = source.take(order[:1024]).mean(0)
        self.width = len(self.shift)
        self.equations = NormalEquations(self.width, n_classes, source.device)
        self.kept: dict[int, Tensor] = {}
        self.left_out: int | None = 0

    def activations(self, chunk: int) -> Tensor:
        if chunk in self.kept:
            return self.kept[chunk]
        return self.source.take(self.chunks[chunk]).sub_(self.shift)

    def targets(self, chunk: int) -> Tensor:
        return one_hot(self.labels[self.chunks[chunk]], self.n_classes).float()

    def each_chunk(self, description: str) -> Iterator[int]:
        is_long = len(self.labels) * self.width > LONG_WORK
        with progress_bar(description, len(self.labels), "row", show=is_long) as bar:
            for chunk, rows in enumerate(self.chunks):
                yield chunk
                bar.update(len(rows))

    def accumulate(self, keep: bool) -> None:
        """Sums all rows but fold 0. Activations are kept only where that takes little memory."""
        n_bytes = 4 * len(self.labels) * self.width
        allowance = max(2**30, 3 * self.equations.gram.nbytes)
        keep = keep and n_bytes <= allowance and fits(n_bytes, self.source.device)
        for chunk in self.each_chunk("Ridge"):
            activations = self.activations(chunk)
            if keep or chunk < self.n_folds:
                self.kept[chunk] = activations
            if chunk != self.left_out:
                self.equations.add(activations, self.targets(chunk))

    def leave_out(self, fold: int | None) -> None:
        if fold != self.left_out:
            for chunk, sign in ((self.left_out, 1), (fold, -1)):
                if chunk is not None:
                    self.equations.add(self.activations(chunk), self.targets(chunk), sign)
            self.left_out = fold

    def choose_penalty(self, first_exponent: int) -> tuple[int, list[Layer]]:
        """A local search over powers of ten. Returns the exponent, and each fold's fit at it."""

        @cache
        def trial(exponent: int) -> tuple[float, list[Layer]]:
            layers = []
            for fold in range(self.n_folds):
                self.leave_out(fold)
                if not self.equations.factorise(10.0**exponent):
                    return math.inf, []
                layers.append(self.equations.solve(self.equations.moments))
            return calibrate(*self.held_out_scores(layers)).loss, layers

        best = first_exponent
        while math.isinf(trial(best)[0]) and best + 1 in PENALTY_EXPONENTS:
            best += 1
        for step in (-1, 1):
            while best + step in PENALTY_EXPONENTS and trial(best + step)[0] < trial(best)[0]:
                best += step
        return best, trial(best)[1]

    def held_out_scores(self, fold_layers: list[Layer]) -> tuple[Tensor, Tensor]:
        scores = [
            linear(self.activations(fold), *(tensor.float().to(self.shift) for tensor in layer))
            for fold, layer in enumerate(fold_layers)
        ]
        return torch.cat(scores), self.labels[torch.cat(self.chunks[: self.n_folds])]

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
            moments += self.equations.moments_of(activations, moved.flatten(1))
        solved = self.equations.solve(moments)
        return list(map(Layer, *(tensor.split(self.n_classes) for tensor in solved)))
