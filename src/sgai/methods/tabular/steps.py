"""Gates on one column: steps, whose sums make an additive model, and the faces of polytopes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai.core.networks import Layer

MIN_STEPS, MAX_STEPS = 3, 16  # for one column
# The pre-activation at the knot on either side: a step between neighbouring values is sharper.
SHARPNESS, VALUE_SHARPNESS = 1.5, 3.0
MIN_GAP = 1e-3  # float32 could not place a sharper step
SLOPE_GRID, CUT_GRID = 8, 4  # a slope keeps 3 bits, and a cut moves its pre-activation by ≤ 1/8

MAX_FACES, FACE_SHARPNESS, VALUE_FACE_SHARPNESS = 200, 2.0, 4.0  # the same, for faces
ROWS_PER_FACE = 5  # a face between each two rows would give away their cells
SATURATED = 30.0  # its sigmoid is 1 in float32


def sigmoid(inputs: Tensor) -> Tensor:
    """In place. Far below 0 it would give denormal numbers, which are slow."""
    return inputs.clamp_(-SATURATED, SATURATED).sigmoid_()


class Steps(NamedTuple):
    """sigmoid(slope · (x[column] − cut)). Each is (steps,)."""

    columns: Tensor
    cuts: Tensor
    slopes: Tensor

    def only(self, kept: Tensor | slice) -> "Steps":
        return Steps(*(values[kept] for values in self))

    def on(self, columns: Tensor) -> "Steps":
        """The same steps for wider rows, of which they read these `columns`."""
        return self._replace(columns=columns[self.columns])

    def joined(self, other: "Steps") -> "Steps":
        return Steps(*map(torch.cat, zip(self, other, strict=True)))

    def rounded(self) -> "Steps":
        """Nearly the same steps. An exact cut and slope would give the two cells beside it."""
        fractions, exponents = self.slopes.frexp()
        slopes = (fractions * SLOPE_GRID).round().ldexp(exponents) / SLOPE_GRID
        cuts = (self.cuts.ldexp(exponents) * CUT_GRID).round().ldexp(-exponents) / CUT_GRID
        return Steps(self.columns, cuts, slopes)

    def likeliest(self, relevance: Tensor, count: int) -> "Steps":
        """At most `count` steps, those of the most relevant columns first."""
        return self.only(relevance[self.columns].argsort(descending=True, stable=True)[:count])

    def inputs(self, rows: Tensor) -> Tensor:
        """(n, d) rows to (steps, n) pre-activations."""
        return (
            rows.T.contiguous()
            .index_select(0, self.columns)
            .sub_(self.cuts[:, None])
            .mul_(self.slopes[:, None])
        )

    def layer(self, n_features: int) -> Layer:
        weight = torch.zeros(len(self.cuts), n_features)
        weight[torch.arange(len(weight)), self.columns] = self.slopes
        return Layer(weight, -self.cuts * self.slopes)


def axis_steps(ordered: Tensor) -> Steps:
    """From (d, n) columns, each sorted. A column of two values gets no step."""
    count = min(max(int(ordered.shape[1] ** 0.5 / 1.5), MIN_STEPS), MAX_STEPS)
    return steps_between_knots(ordered, count, SHARPNESS, VALUE_SHARPNESS, min_values=3)


def axis_faces(ordered: Tensor) -> Steps:
    """Finer steps, for polytopes, in the order and the direction that `Histogram` needs."""
    count = min(max(ordered.shape[1] // ROWS_PER_FACE, MIN_STEPS), MAX_FACES)
    columns, cuts, slopes = steps_between_knots(
        ordered, count, FACE_SHARPNESS, VALUE_FACE_SHARPNESS, min_values=2
    )
    order = np.lexsort([-cuts.abs(), cuts >= 0, columns])
    return Steps(columns, cuts, slopes.where(cuts >= 0, -slopes)).only(torch.from_numpy(order))


def steps_between_knots(
    ordered: Tensor, count: int, sharpness: float, value_sharpness: float, min_values: int
) -> Steps:
    """The knots are a column's values if it has few, and else `count` + 1 of its quantiles."""
    found = [np.empty((3, 0))]
    for column, values in enumerate(ordered.numpy()):
        knots = distinct = values[np.r_[True, values[1:] != values[:-1]]]
        if len(distinct) < min_values:
            continue
        if has_many := len(distinct) > count + 1:
            knots = quantile_knots(values, distinct, count)
        slopes = 2 * (sharpness if has_many else value_sharpness) / np.diff(knots).clip(MIN_GAP)
        found.append(np.stack([np.full(len(slopes), column), (knots[1:] + knots[:-1]) / 2, slopes]))
    columns, cuts, slopes = torch.from_numpy(np.concatenate(found, axis=1)).float()
    return Steps(columns.long(), cuts, slopes).rounded()


def quantile_knots(values: np.ndarray, distinct: np.ndarray, count: int) -> np.ndarray:
    knots = np.unique(evenly_spaced(values, count + 1))
    if len(knots) < count / 2 + 1:  # most rows share one value
        knots = np.union1d(knots, evenly_spaced(distinct, count + 2 - len(knots)))
    if len(knots) > 3:  # a far extreme would put the outer step where no rows are
        knots[0] = max(knots[0], knots[1] - 2 * (knots[2] - knots[1]))
        knots[-1] = min(knots[-1], knots[-2] + 2 * (knots[-2] - knots[-3]))
    return knots


def evenly_spaced(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, count).astype(int)]
