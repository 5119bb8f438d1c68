"""From the training rows to those that a network is built from."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sgai._utils.errors import InputError, warn
from sgai.geometry.outliers import gross_outliers
from sgai.geometry.source import RowSource
from sgai.geometry.weights import normalised


def usable_rows(
    source: RowSource,
    labels: Tensor,
    classes: Sequence[Any],
    weights: Tensor | None = None,
    *,
    keeps_outliers: bool = False,
) -> tuple[RowSource, Tensor]:
    """The rows with their `weights`, and their labels on the CPU, less those that cannot serve.

    Those are the rows of weight 0, and the gross outliers.
    """
    source, labels = source.weighted(weights), labels.cpu()
    if weights is not None:
        totals = labels.bincount(weights, len(classes))
        if (totals == 0).any():
            name = classes[int(totals.argmin())]
            raise InputError(f"class {name!r} needs a training row with a weight above zero")
        source, labels = without(weights == 0, source, labels)
        source = source.weighted(normalised(weights[weights > 0]))
    if keeps_outliers:
        return source, labels
    cache = source.cache.at(source.ranks.size)
    is_outlier = cache.remember("outliers", lambda: gross_outliers(source, labels))
    if is_outlier.any() and source.ranks.rank == 0:
        warn(
            f"the network is built without {int(is_outlier.sum())} of {len(source)} training rows: "
            "each holds a value far beyond all others of its feature"
        )
    return without(is_outlier, source, labels)


def without(flags: Tensor, source: RowSource, labels: Tensor) -> tuple[RowSource, Tensor]:
    if not flags.any():
        return source, labels
    kept = (~flags).nonzero()[:, 0]
    return source.subset(kept), labels[kept]
