"""A quantity on the scales that the search fits side by side: as it is, and with its tails tamed.

Squared errors on the first give the mean. The second, asinh((y − a) / b), is logarithmic far from
a, and learns far more from a skewed or heavy-tailed target. Held-out rows set each one's share.
"""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from sgai.core.splitter import sample
from sgai.core.target import Loss, Target
from sgai.core.vector_targets import Quantities, Squares

MIN_BOUND_SHARE, MIN_BOUND_ROWS = 0.01, 5  # an extreme that so many rows share is a floor or a cap
NO_BOUND = 1e35
SHAPE_ROWS, ANCHORS, LOG2_WIDTHS = 5000, (0.01, 0.5, 0.99), range(-4, 2)
# Of the variance that a normal quantile plot leaves: the least worth taming, and the most to keep.
MIN_MISFIT, MAX_MISFIT_SHARE = 0.02, 0.4


@dataclass(frozen=True, eq=False)
class Scales(Quantities):
    """`values` is (n, 1 or 2), and each column has mean 0 and variance 1."""

    units: Tensor = field(kw_only=True)  # (scales, 2) the shift and the scale that each has lost
    bounds: Tensor = field(kw_only=True)  # (2,) that no prediction passes, in the target's units
    limits: Tensor = field(kw_only=True)  # (2, scales) the same, on each scale
    taming: float | None = field(kw_only=True)  # b, if there is a second scale
    tamed_range: Tensor = field(kw_only=True)  # (2,) whole numbers around its values, in its units

    @classmethod
    def of_quantity(cls, target: Target) -> "Scales":
        """From one quantity in any units."""
        values = target.values[:, 0].double()
        bounds = bounds_of(values)
        columns = torch.cat([values, bounds])[None]
        if shape := taming_of(values):
            columns = torch.cat([columns, ((columns - shape[0]) / shape[1]).asinh()])
        scales, shifts = torch.std_mean(columns[:, :-2], 1, correction=0)
        scales = scales.where(columns[:, :-2].amin(1) < columns[:, :-2].amax(1), 1)
        standard = ((columns.T - shifts) / scales).clamp(-NO_BOUND, NO_BOUND).float()
        units = torch.stack([shifts, scales], 1)
        low, high = columns[-1, :-2].aminmax() if shape else torch.zeros(2)
        return cls(
            standard[:-2],
            range(len(columns)),
            grouping=target.grouping,
            units=units,
            bounds=bounds,
            limits=standard[-2:],
            taming=shape[1] if shape else None,
            tamed_range=torch.stack([low.floor(), high.ceil()]).float(),
        )

    @cached_property
    def strata(self) -> Tensor:
        return Quantities.single(self.values[:, -1]).strata

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(*self.limits)

    def loss(self, weights: Tensor) -> Loss:
        return Squares(self.values.T, weights, *self.limits[:, :, None])


def bounds_of(values: Tensor) -> Tensor:
    """(2,) an extreme that many rows share, as 0 or 100% can be. Else 0, if no value crosses it."""
    bounds = []
    for sign, extreme in ((-1, values.min()), (1, values.max())):
        count = int((values == extreme).sum())
        is_shared = count >= min(max(MIN_BOUND_SHARE * len(values), MIN_BOUND_ROWS), len(values))
        bounds.append(
            float(extreme) if is_shared else 0 if sign * extreme <= 0 else sign * NO_BOUND
        )
    return torch.tensor(bounds, dtype=torch.float64)


def taming_of(values: Tensor) -> tuple[float, float] | None:
    """The a and b that make the values most like normal ones, unless they nearly are already."""
    ordered = values[sample(torch.arange(len(values)), SHAPE_ROWS, seed=0)].sort().values
    distances = (ordered - ordered.median()).abs()
    if len(ordered.unique()) < 3:
        return None
    normal = torch.special.ndtri((torch.arange(len(ordered)).double() + 0.5) / len(ordered))
    usual = float(distances[distances > 0].median())

    def misfit(column: Tensor) -> float:
        return 1 - float(torch.stack([column, normal]).corrcoef()[0, 1]) ** 2

    shapes = [(float(ordered.quantile(q)), usual * 2.0**k) for q in ANCHORS for k in LOG2_WIDTHS]
    least, shape = min((misfit(((ordered - a) / b).asinh()), (a, b)) for a, b in shapes)
    before = misfit(distances.copysign(ordered - ordered.median()) / usual)
    return shape if before > MIN_MISFIT and least < MAX_MISFIT_SHARE * before else None
