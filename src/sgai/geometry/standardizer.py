"""Standardisation: a separate step during training, and then folded into the first layer."""

import torch
from torch import Tensor, nn

from sgai._utils.layers import Layer
from sgai.geometry.small_features import scales_for_small_features
from sgai.geometry.source import RowSource

MIXED_RANGE_RATIO = 10


def has_mixed_scales(features: Tensor) -> bool:
    """Whether the largest range of a feature is over ten times the ranges' lower quartile.

    Standard deviations could not tell a table from an image: a border pixel that is rarely set has
    a tiny deviation, but the same range as the others.
    """
    ranges = (features.amax(0) - features.amin(0)).cpu()
    ranges = ranges[ranges > 0]
    if len(ranges) == 0:
        return False
    return bool(ranges.max() > MIXED_RANGE_RATIO * ranges.quantile(0.25, interpolation="lower"))


class Standardizer(nn.Module):
    """x → (x − shift) / scale."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shift: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("shift", shift)
        self.register_buffer("scale", scale)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.shift.to(features)).div_(self.scale.to(features))

    def undo(self, rows: Tensor) -> Tensor:
        return rows * self.scale.to(rows) + self.shift.to(rows)

    def fold_into(self, layer: Layer) -> Layer:
        """The layer that gives on raw features what `layer` gives on standardised ones."""
        weight = layer.weight / self.scale.to(layer.weight)
        return Layer(weight, layer.bias - weight @ self.shift.to(weight))


def standardize(
    source: RowSource, option: bool | str, labels: Tensor | None = None, *, centre: bool = False
) -> tuple[Standardizer | None, RowSource]:
    """The standardiser, if `option` asks for one, and the rows after it.

    With `centre`, features that are not standardised still lose their mean. Given the `labels`,
    "auto" also enlarges the few features that are far smaller than all the rest.
    """
    if not (option or centre):
        return None, source
    mean, extremes = mean_and_extremes(source)
    rescale = has_mixed_scales(extremes) if option == "auto" else option
    scale = torch.ones_like(mean)
    if option == "auto" and not rescale and labels is not None:
        scale = scales_for_small_features(source, labels, mean, extremes[1] - extremes[0])
    if not (rescale or centre or (scale != 1).any()):
        return None, source
    if rescale:
        squares = torch.zeros_like(mean, dtype=torch.float64)
        for chunk in map(source.take, source.own_chunks()):
            squares += chunk.sub_(mean).double().square_().sum(0)
        source.ranks.reduce(squares)
        scale = (squares / (len(source) - 1)).sqrt().to(mean)
        # A feature that varies only by rounding counts as constant.
        scale = scale.where(scale > 4 * torch.finfo(mean.dtype).eps * mean.abs(), 1)
    standardizer = Standardizer(mean.cpu(), scale.cpu())
    return standardizer, source.through(standardizer, standardizer.shift, standardizer.scale)


def mean_and_extremes(source: RowSource) -> tuple[Tensor, Tensor]:
    """The (d,) mean, and the (2, d) least and greatest value of each feature."""
    # Sums of differences from one row are exactly 0 for a constant feature.
    (first,) = source.take(torch.arange(1))
    total, low, high = torch.zeros_like(first), first.clone(), first.clone()
    for chunk in map(source.take, source.own_chunks()):
        low, high = low.minimum(chunk.amin(0)), high.maximum(chunk.amax(0))
        total += chunk.sub_(first).sum(0)
    for tensor, operation in ((total, "SUM"), (low, "MIN"), (high, "MAX")):
        source.ranks.reduce(tensor, operation=operation)
    return first + total / len(source), torch.stack([low, high])
