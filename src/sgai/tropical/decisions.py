"""The set where one output wins. Found cell by cell, so outputs may tie on a whole cell."""

from typing import NamedTuple

import numpy as np

from sgai.tropical.cells import Cells
from sgai.tropical.polygons import Polygons, component_labels


class PositiveSet(NamedTuple):
    polygons: Polygons  # the set's intersection with each cell that it meets
    is_boundary: np.ndarray  # for each polygon edge: whether it lies on the decision boundary

    def n_components(self) -> int:
        """The set is open, so polygons that meet only on its boundary are not connected."""
        shared = self.polygons.shared_edges()
        links = self.polygons.owners[shared[~self.is_boundary[shared].any(1)]]
        return len(np.unique(component_labels(len(self.polygons), links)))


def find_positive_set(cells: Cells, output: int, level: float) -> PositiveSet:
    """Where `output` beats all others by more than `level`, or a single output exceeds `level`."""
    margins, tolerances = cells.maps.copy(), cells.tolerances
    if margins.shape[2] > 1:
        margins = np.delete(margins[:, :, [output]] - margins, output, axis=2)
        tolerances = np.delete(tolerances[:, [output]] + tolerances, output, axis=1)
    margins[:, -1] -= level

    polygons, kept = cells.polygons, np.arange(len(margins))
    for other in range(margins.shape[2]):
        values = polygons.signed_values(margins[kept, :, other], tolerances[kept, other])
        is_positive = polygons.has_any(values > 0)
        polygons = polygons.take(np.flatnonzero(is_positive)).clipped(
            values[is_positive[polygons.owners]]
        )
        kept = kept[is_positive]

    midpoints = polygons.edges().mean(1)
    is_boundary = np.zeros(len(midpoints), bool)
    for other in range(margins.shape[2]):
        values = polygons.values(margins[kept, :, other], midpoints)
        is_boundary |= values <= tolerances[kept, other][polygons.owners]
    return PositiveSet(polygons, is_boundary)
