"""Splits a class into components, each of which then gets a spectrum of its own."""

import warnings

import numpy as np
import torch
from torch import Tensor

from sgai.core.source import RowSource, are_identical
from sgai.core.splitter import sample
from sgai.geometry.spectrum import Spectrum

# k-means runs on this many of the class's directions, which is as accurate as on all of them.
CLUSTERING_RANK = 50
MIN_ROWS = 10
# A larger class is clustered from a sample. Its other rows join their nearest cluster.
MAX_CLUSTERED_ROWS = 100_000


def split_class(
    source: RowSource, members: Tensor, spectrum: Spectrum, components: int, seed: int
) -> list[Tensor]:
    """The row numbers of at most `components` clusters, which together hold all of `members`."""
    from sklearn.cluster import KMeans  # takes a second to import
    from sklearn.exceptions import ConvergenceWarning

    count = min(components, len(members) // MIN_ROWS)
    if count < 2:
        return [members.clone()]  # a view would be sent to other ranks with all classes' rows

    def points_of(chunk: Tensor) -> np.ndarray:
        return (spectrum.whiten(chunk).cpu() * spectrum.scales).numpy()

    chosen = sample(members, MAX_CLUSTERED_ROWS, seed).sort().values
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters
        clustering = KMeans(count, n_init=1, max_iter=30, random_state=seed)
        distances = clustering.fit_transform(
            np.concatenate([*map(points_of, source.chunks(chosen))])
        )
    clusters = usable_clusters(source, chosen, distances)
    if len(chosen) == len(members):
        return list(clusters.values())
    nearest = np.concatenate(
        [
            clustering.transform(points_of(chunk))[:, list(clusters)].argmin(1)
            for chunk in source.chunks(members)
        ]
    )
    return [members[nearest == c] for c in range(len(clusters))]


def usable_clusters(source: RowSource, members: Tensor, distances: np.ndarray) -> dict[int, Tensor]:
    """The smallest unusable cluster is merged into its neighbours, until all are usable."""
    while True:
        nearest = torch.from_numpy(distances.argmin(1))
        clusters = {int(c): members[nearest == c] for c in nearest.unique()}
        unusable = [
            c for c, rows in clusters.items() if len(rows) < MIN_ROWS or are_identical(source, rows)
        ]
        if not unusable or len(clusters) == 1:
            return clusters
        distances[:, min(unusable, key=lambda c: len(clusters[c]))] = np.inf
