"""Splits a class into components, each of which then gets a spectrum of its own."""

import warnings

import numpy as np
import torch
from torch import Tensor

from sgai.geometry.rows import are_identical
from sgai.geometry.source import RowSource
from sgai.geometry.spectrum import Spectrum

# k-means runs on this many of the class's directions, which is as accurate as on all of them.
CLUSTERING_RANK = 50
MIN_ROWS = 10


def split_class(
    source: RowSource, members: Tensor, spectrum: Spectrum, components: int, seed: int
) -> list[Tensor]:
    """The row numbers of at most `components` clusters, which together hold all of `members`."""
    from sklearn.cluster import KMeans  # takes a second to import
    from sklearn.exceptions import ConvergenceWarning

    count = min(components, len(members) // MIN_ROWS)
    if count < 2:
        return [members]
    points = torch.cat([spectrum.whiten(chunk).cpu() for chunk in source.chunks(members)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters
        clustering = KMeans(count, n_init=1, max_iter=30, random_state=seed)
        distances = clustering.fit_transform((points * spectrum.scales).numpy())

    # The smallest unusable cluster is merged into its neighbours, until all are usable.
    while True:
        nearest = torch.from_numpy(distances.argmin(1))
        clusters = {int(c): members[nearest == c] for c in nearest.unique()}
        unusable = [
            c for c, rows in clusters.items() if len(rows) < MIN_ROWS or are_identical(source, rows)
        ]
        if not unusable or len(clusters) == 1:
            return list(clusters.values())
        distances[:, min(unusable, key=lambda c: len(clusters[c]))] = np.inf
