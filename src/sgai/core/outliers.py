"""Leaves out the rows with a gross outlier, such as 9999, which would set a class's directions.

A value is gross if a wide gap parts it from all ordinary values of its feature. An honest heavy
tail has no such gap: each of its values lies within reach of the one before.
"""

import math

import torch
from torch import Tensor

from sgai._utils.errors import InputError, warn
from sgai.core.source import RowSource, in_chunks
from sgai.core.splitter import sample
from sgai.core.target import Target, normalised

GAP = 10  # times the range of the ordinary values
MAX_SHARE = 0.05  # of the rows, at either end of a feature. More are a part of the data
MIN_ROWS, SAMPLED_ROWS = 20, 512
MIN_MARKED_ROWS = 3  # fewer lie close together in some feature by chance
FEW_TARGETS, FEW_TARGET_SHARE = 10, 0.001  # more gross targets than both are a part of the data


def usable_rows(
    source: RowSource,
    target: Target,
    weights: Tensor | None = None,
    *,
    keeps_outliers: bool = False,
) -> tuple[RowSource, Target]:
    """The rows with their `weights`, without those of weight 0 and without the gross outliers."""
    source = source.weighted(weights)
    if weights is not None:
        totals = target.strata.bincount(weights, len(target.classes))
        if target.task == "classification" and (totals == 0).any():
            name = target.classes[int(totals.argmin())]
            raise InputError(f"class {name!r} needs a training row with a weight above zero")
        source, target = without(weights == 0, source, target)
        source = source.weighted(normalised(weights[weights > 0]))
    if keeps_outliers:
        return source, target
    cache = source.cache.at(source.ranks.size)
    is_outlier = cache.remember("outliers", lambda: gross_outliers(source, target.strata))
    if is_outlier.any() and source.ranks.rank == 0:
        warn(
            f"the network is built without {int(is_outlier.sum())} of {len(source)} training rows: "
            "each holds a value far beyond all others of its feature"
        )
    return without(is_outlier, source, target)


def without_gross_targets(source: RowSource, target: Target) -> tuple[RowSource, Target]:
    """For a quantity. Under squared errors, one value such as 999999 would decide the whole fit."""
    one_class = torch.zeros(len(source), dtype=torch.long)
    is_far = gross_outliers(RowSource(target.values, target.values.device), one_class)
    if not 0 < (count := int(is_far.sum())) <= max(FEW_TARGETS, FEW_TARGET_SHARE * len(source)):
        return source, target
    if count >= MIN_MARKED_ROWS and are_marked(source, is_far):
        return source, target
    warn(
        f"the network is built without {count} of {len(source)} training rows, whose target lies "
        f"far beyond all others, such as {float(target.values[is_far][0, 0]):g}"
    )
    return without(is_far, source, target)


def are_marked(source: RowSource, flags: Tensor) -> bool:
    """Whether they are at least half of all rows within their own range of some feature."""
    low, high = source.take(flags.nonzero()[:, 0]).aminmax(dim=0)
    chunks = source.chunks(torch.arange(len(source)))
    counts = torch.stack([((low <= rows) & (rows <= high)).sum(0) for rows in chunks]).sum(0)
    return bool(counts.min() <= 2 * flags.sum())


def without(flags: Tensor, source: RowSource, target: Target) -> tuple[RowSource, Target]:
    if not flags.any():
        return source, target
    kept = (~flags).nonzero()[:, 0]
    return source.subset(kept), target[kept]


def gross_outliers(source: RowSource, labels: Tensor) -> Tensor:
    """(n,) flags on the CPU. A class of which over half lies far out has no outliers."""
    is_far = torch.zeros(len(source), dtype=torch.bool)
    if len(source) >= MIN_ROWS:
        is_far[far_rows(source)] = True
    labels = labels.cpu()
    is_usual = 2 * labels.bincount(is_far.double()) > labels.bincount()
    return is_far & ~is_usual[labels]


def far_rows(source: RowSource) -> Tensor:
    """Widens each feature's range from its bulk, until no other value is within reach."""
    low, high = bulk(source)
    # A pixel that is mostly dark says little of its scale, but the other features do. A feature
    # whose bulk is one value says nothing, and is not judged.
    widths = (high - low).cpu()
    least_reach = 0.0
    if widths.any():
        least_reach = 2 * float(widths[widths > 0].quantile(0.75, interpolation="lower"))
    suspects = source.ranks.share(torch.arange(len(source)))
    while True:
        reach = (GAP * (high - low)).clamp_min(least_reach).where(high > low, math.inf)
        floor, ceiling, remaining = low - reach, high + reach, [suspects[:0]]
        is_judged, before = high > low, torch.stack([low, high])
        for chunk in in_chunks(suspects, source.chunk_rows):
            rows = source.take(chunk)
            least, most = rows.amin(0), rows.amax(0)
            if ((least < floor) | (most > ceiling)).any():
                is_far = (rows < floor) | (rows > ceiling)
                remaining.append(chunk[is_far.any(1).cpu()])
                rows = torch.where(is_far, low, rows)
                least, most = rows.amin(0), rows.amax(0)
            low = low.minimum(least).where(is_judged, low)
            high = high.maximum(most).where(is_judged, high)
        suspects = torch.cat(remaining)
        source.ranks.reduce(low, operation="MIN")
        source.ranks.reduce(high, operation="MAX")
        if before.equal(torch.stack([low, high])):
            return torch.cat(source.ranks.gather(suspects))


def bulk(source: RowSource) -> tuple[Tensor, Tensor]:
    """The (d,) least and greatest values in a sample, without its tails."""
    size = min(SAMPLED_ROWS, max(source.chunk_rows, MIN_ROWS))
    rows = source.take_together(sample(torch.arange(len(source)), size, seed=0))
    count = math.ceil(MAX_SHARE * len(rows)) + 1
    return rows.topk(count, 0, largest=False).values[-1], rows.topk(count, 0).values[-1]
