"""Standardisation: a separate step during training, and then folded into the first layer."""

import torch
from torch import Tensor, nn

from sgai._utils.layers import Layer
from sgai.geometry.source import CHUNK_ROWS, RowSource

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
    source: RowSource, option: bool | str, *, centre: bool = False
) -> tuple[Standardizer | None, RowSource]:
    """The standardiser, if `option` asks for one, and the rows after it.

    With `centre`, features that are not standardised still lose their mean.
    """
    features = source.features
    rescale = has_mixed_scales(features) if option == "auto" else option
    if not (rescale or centre):
        return None, source
    # Sums of differences from one row are exactly 0 for a constant feature.
    first, chunks = features[0], features.split(CHUNK_ROWS)
    mean = first + sum((chunk - first).sum(0) for chunk in chunks) / len(features)
    scale = torch.ones_like(mean)
    if rescale:
        squares = torch.stack([(chunk - mean).cpu().double().square().sum(0) for chunk in chunks])
        scale = (squares.sum(0) / (len(features) - 1)).sqrt().to(mean)
        # A feature that varies only by rounding counts as constant.
        scale = scale.where(scale > 4 * torch.finfo(mean.dtype).eps * mean.abs(), 1)
    standardizer = Standardizer(mean.cpu(), scale.cpu())
    return standardizer, source.through(standardizer, standardizer.shift, standardizer.scale)
