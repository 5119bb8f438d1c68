"""Fits the head's first step: the scales of the columns that are no part of an embedding."""

import torch

from sgai._utils.spool import rows_per_chunk
from sgai.geometry.source import RowSource, sample
from sgai.models.auto.matrix import standardized
from sgai.models.embedding.layers import Prepare

SAMPLED_VALUES, MIN_ROWS = 2**24, 200
ENOUGH_VALUES = 10  # that differ from a column's median, to give it a scale of its own


def fit_prepare(source: RowSource, n_embedded: int, max_width: int | None = None) -> Prepare:
    """The first `n_embedded` features are an embedding."""
    n_features = source.n_features
    if n_embedded == n_features:
        return Prepare(n_features, torch.zeros(0), torch.zeros(0))
    size = max(rows_per_chunk([n_features], SAMPLED_VALUES), MIN_ROWS)
    matrix, standardizer = standardized(source.subset(sample(torch.arange(len(source)), size, 0)))
    shift, scale = (
        t[n_embedded:].float().clone() for t in (standardizer.shift, standardizer.scale)
    )
    # A rare word's scale would fit just the rows that have it, and make all new rows look far.
    n_values = torch.from_numpy((matrix != 0).sum(0))[n_embedded:]
    if (is_rare := n_values < min(ENOUGH_VALUES, matrix.shape[0] / 4)).any():
        scale[is_rare] = scale[is_rare].clamp_min(scale[is_rare].quantile(0.9))
    # Coarse values serve as well. The median, or a rare column's scale, would be one row's cell.
    step = (scale / 8).log2().floor().exp2()
    shift, scale = (shift / step).round() * step, ((4 * scale.log2()).round() / 4).exp2()
    width = min(n_features, max_width or n_features)
    if width < n_features:  # random signs, so that a sum of features keeps distances (CountSketch)
        scale *= torch.randint(2, scale.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return Prepare(n_features, shift, scale, width)
