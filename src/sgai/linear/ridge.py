"""`readout=ridge`: regresses the target's matrix on the hidden activations.

Folds of the training rows, each held out in turn, choose the penalty and the gain that makes the
outputs logits. The final fit uses every row.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import linear

from sgai._utils.memory import fits
from sgai._utils.progress import progress_bar
from sgai.core.networks import Layer
from sgai.core.products import add_lower_gram, row_sum, scale_by_roots
from sgai.core.ranks import Ranks
from sgai.core.source import RowSource, in_chunks
from sgai.core.splitter import MAX_FOLD_ROWS, has_rare_class, other_rows
from sgai.core.target import Target
from sgai.geometry.fit import LONG_WORK
from sgai.linear.calibration import Calibration, calibrate, calibrate_classes, calibrate_vector

CHUNK_ROWS = 2048
PENALTY_EXPONENTS = range(-6, 3)
FIRST_EXPONENT = -1  # where the search begins. Each step costs a factorisation
# Over-relaxation speeds up the refits. Below 2 they converge, to the fit whose penalty is this
# many times smaller.
OVER_RELAXATION = 1.8

BLOCK_UNITS = 2048
# Makes AAᵀ invertible. As a share of its mean diagonal, it lies far below the smallest penalty.
JITTER = 1e-10


def fit_ridge(
    inputs: RowSource,
    target: Target,
    refits: int,
    seed: int,
    first_exponent: int = FIRST_EXPONENT,
    max_norm: float = math.inf,
) -> Layer:
    """The float64 output layer, on the CPU, for the activations and weights of `inputs`.

    The penalty rises until each output's uncalibrated weights have about `max_norm` or less.
    """
    refits *= target.task != "regression"  # a quantity can be missed on both sides
    n_rows, width = len(target), inputs.take(torch.arange(1)).shape[1]
    if n_rows >= width:
        return RidgeFit(inputs, target, seed).solve(first_exponent, refits, max_norm)
    activations = inputs.take_together(torch.arange(n_rows))

    def solve() -> Layer:
        space = RowSpace(activations)
        coordinates = RowSource(space.coordinates.float(), inputs.device, weights=inputs.weights)
        # The same variance lies in fewer columns, and the penalty is a share of a unit's.
        fit = RidgeFit(coordinates, target, seed, penalty_scale=n_rows / width)
        return space.for_units(fit.solve(first_exponent, refits, max_norm))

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
        self, source: RowSource, target: Target, seed: int, penalty_scale: float = 1
    ) -> None:
        self.source, self.target, self.n_classes = source, target, target.n_outputs
        self.ranks, self.penalty_scale, strata = source.ranks, penalty_scale, target.strata
        folds, multiples = target.splitter().sampled_folds(seed)
        self.n_folds, self.held = len(folds), torch.cat(folds)
        self.by_class = has_rare_class(strata, source.weights)
        rest = other_rows(self.held, len(target))
        self.lone = rest[strata.bincount()[strata[rest]] == 1]  # each the only row of its class
        # (n,) the weight of the rows that each one stands for in the calibration by class.
        self.stands_for = multiples if source.weights is None else multiples * source.weights
        self.chunks = [*folds, *in_chunks(self.ranks.share(rest), CHUNK_ROWS)]
        self.kept = dict(enumerate(map(source.take_together, folds)))
        # Roughly centred activations keep their float32 products accurate.
        self.shift = torch.stack([fold.mean(0) for fold in self.kept.values()]).mean(0)
        for fold in self.kept.values():
            fold.sub_(self.shift)
        self.width = len(self.shift)
        self.equations = NormalEquations(self.width, self.n_classes, source.device)
        self.left_out: int | None = 0

    def solve(self, first_exponent: int, refits: int, max_norm: float = math.inf) -> Layer:
        self.accumulate(keep=refits > 0 and bool(self.source.transforms))
        layers = self.ranks.from_first(lambda: self.first_fits(first_exponent, max_norm))
        for _ in range(refits):
            layers = self.refit(layers)
        gain, offset, _ = self.calibration(layers[:-1], final=layers[-1])
        weight, bias = gain[:, None] * layers[-1].weight, gain * layers[-1].bias + offset
        return Layer(weight, bias - weight @ self.shift.cpu().double())

    def first_fits(self, first_exponent: int, max_norm: float) -> list[Layer]:
        """Each fold's fit, and then the one on all rows."""
        exponent, fold_layers = self.choose_penalty(first_exponent, max_norm)
        self.leave_out(None)
        while not self.factorise(exponent):
            exponent += 1
        return [*fold_layers, self.equations.solve(self.equations.moments)]

    def factorise(self, exponent: float) -> bool:
        return self.equations.factorise(10.0**exponent * self.penalty_scale)

    def activations(self, chunk: int) -> Tensor:
        if chunk in self.kept:
            return self.kept[chunk]
        return self.source.take(self.chunks[chunk]).sub_(self.shift)

    def targets(self, chunk: int) -> Tensor:
        return self.target[self.chunks[chunk]].matrix().to(self.source.device)

    def weights(self, chunk: int) -> Tensor | None:
        return self.source.weights_of(self.chunks[chunk])

    def each_chunk(self, description: str) -> Iterator[int]:
        """This rank's chunks. The folds count only on the first rank."""
        is_first = self.ranks.rank == 0
        is_long = is_first and len(self.target) * self.width > LONG_WORK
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

    def choose_penalty(self, first_exponent: float, max_norm: float) -> tuple[float, list[Layer]]:
        """A local search over powers of ten. Returns the exponent, and each fold's fit at it."""

        def trial(exponent: float) -> tuple[float, list[Layer]]:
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
        while exponent < PENALTY_EXPONENTS[-1] and best[1][0].weight.norm(dim=1).max() > max_norm:
            exponent, best = exponent + 0.25, trial(exponent + 0.25)
        return exponent, best[1]

    def calibration(self, fold_layers: list[Layer], final: Layer | None = None) -> Calibration:
        """From each fold's scores under the fit that left it out.

        A class of one row is in no fold, and would be calibrated never to win. So the `final` fit
        scores that row.
        """
        scores = [self.scores(self.activations(k), layer) for k, layer in enumerate(fold_layers)]
        rows = self.held
        if self.target.task != "classification":
            return calibrate_vector(torch.cat(scores), self.target[rows], self.stands_for[rows])
        if not self.by_class:
            return calibrate(torch.cat(scores), self.target[rows], self.source.weights_of(rows))
        # A rare class's scores grow with its share of the rows, which a fold's fit has less of.
        scores = [part * self.share_ratios(fold) for fold, part in enumerate(scores)]
        if final is not None and len(self.lone):
            scores.append(self.scores(self.source.take(self.lone).sub_(self.shift), final))
            rows = torch.cat([rows, self.lone])
        return calibrate_classes(torch.cat(scores), self.target[rows], self.stands_for[rows])

    def scores(self, activations: Tensor, layer: Layer) -> Tensor:
        return linear(activations, *(tensor.float().to(self.shift) for tensor in layer)).cpu()

    def share_ratios(self, fold: int) -> Tensor:
        """(classes,) each one's share of all rows, over its share of those outside the fold."""
        labels, rows = self.target.strata, self.chunks[fold]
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


class NormalEquations:
    """For activations A of shape (n, H) and targets T of shape (n, outputs), in float64."""

    def __init__(self, width: int, n_outputs: int, device: torch.device) -> None:
        self.gram = torch.zeros(width, width, dtype=torch.float64, device=device)
        self.sums = self.gram.new_zeros(width)
        self.moments = self.gram.new_zeros(width + 1, n_outputs)  # see `moments_of`
        self.n_rows = 0.0  # or their total weight
        self.factor = torch.empty_like(self.gram)

    def add(
        self, activations: Tensor, targets: Tensor, sign: int = 1, weights: Tensor | None = None
    ) -> None:
        """With `sign=-1`, takes rows out again."""
        scaled = activations if weights is None else scale_by_roots(activations.clone(), weights)
        add_lower_gram(self.gram, scaled, sign)
        self.sums += sign * row_sum(activations, weights)
        self.moments += sign * self.moments_of(activations, targets, weights)
        self.n_rows += sign * (len(activations) if weights is None else float(weights.sum()))

    def add_other_ranks(self, ranks: Ranks) -> None:
        ranks.reduce(self.gram, self.sums, self.moments)
        self.n_rows = sum(ranks.gather(self.n_rows))

    def moments_of(
        self, activations: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """AᵀT, with the sum of T's rows as one more row."""
        targets = targets if weights is None else targets * weights.to(targets)[:, None]
        moments = torch.cat([(targets.T @ activations).T, targets.sum(0, keepdim=True)])
        return moments.double()

    def factorise(self, penalty: float) -> bool:
        """Prepares `solve`. The penalty is a share of a unit's mean variance.

        Returns False where the penalty is too small to outweigh the rounding in AᵀA.
        """
        torch.addr(self.gram, self.sums, self.sums, alpha=-1 / self.n_rows, out=self.factor)
        diagonal = self.factor.diagonal()
        diagonal += penalty * diagonal.mean().clamp_min(1e-12)
        # Transposed, it has LAPACK's layout and is factorised in place: at H = 12,000, 1.2 GB less.
        upper, info = self.factor.T, self.gram.new_empty((), dtype=torch.int32)
        torch.linalg.cholesky_ex(upper, upper=True, out=(upper, info))
        return not info

    def solve(self, moments: Tensor) -> Layer:
        means, target_means = self.sums / self.n_rows, moments[-1] / self.n_rows
        centred = moments[:-1] - torch.outer(self.sums, target_means)
        half = solve_triangular(self.factor, centred, upper=False)
        weight = solve_triangular(self.factor.T, half, upper=True).T
        return Layer(weight.cpu(), (target_means - weight @ means).cpu())


class RowSpace:
    """For centred (n, H) activations A: coordinates L with LLᵀ = AAᵀ, and the way back."""

    def __init__(self, activations: Tensor) -> None:
        self.blocks = activations.split(BLOCK_UNITS, dim=1)  # only one is in float64 at a time
        self.mean = torch.cat([block.double().mean(0) for block in self.blocks])
        products = self.mean.new_zeros(len(activations), len(activations))
        for block in self.blocks:
            add_lower_gram(products, centred(block).T)
        products.diagonal().add_(JITTER * products.diagonal().mean() + 1e-30)
        self.coordinates = torch.linalg.cholesky(products)

    def for_units(self, solved: Layer) -> Layer:
        """The layer that gives on the activations what `solved` gives on the coordinates."""
        weight = solved.weight.to(self.mean)
        duals = torch.linalg.solve_triangular(self.coordinates, weight, upper=False, left=False)
        weight = torch.cat([(duals @ centred(block)).cpu() for block in self.blocks], dim=1)
        return Layer(weight, solved.bias - weight @ self.mean.cpu())


def centred(block: Tensor) -> Tensor:
    block = block.double()
    return block - block.mean(0)
