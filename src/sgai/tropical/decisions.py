"""Where one output wins: cell by cell, which is right also where outputs tie on a whole cell."""

from typing import NamedTuple

import numpy as np

from sgai.tropical.cells import Cells
from sgai.tropical.polygons import Polygons, component_labels


class Territory(NamedTuple):
    polygons: Polygons  # its part of each cell that it reaches
    is_boundary: np.ndarray  # for each of their edges

    def n_components(self) -> int:
        """The set is open, so polygons that meet only along a tie are apart."""
        shared = self.polygons.shared_edges()
        links = self.polygons.owners[shared[~self.is_boundary[shared].any(1)]]
        return len(np.unique(component_labels(len(self.polygons), links)))


def territory(cells: Cells, output: int, level: float) -> Territory:
    """Where `output` exceeds every other by more than `level`; a lone one, where it exceeds it."""
    leads, tolerances = cells.maps.copy(), cells.tolerances
    if leads.shape[2] > 1:
        leads = np.delete(leads[:, :, [output]] - leads, output, axis=2)
        tolerances = np.delete(tolerances[:, [output]] + tolerances, output, axis=1)
    leads[:, -1] -= level

    polygons, kept = cells.polygons, np.arange(len(leads))
    for rival in range(leads.shape[2]):
        values = polygons.signed_values(leads[kept, :, rival], tolerances[kept, rival])
        is_ahead = polygons.has_any(values > 0)
        polygons = polygons.take(np.flatnonzero(is_ahead)).clipped(
            values[is_ahead[polygons.owners]]
        )
        kept = kept[is_ahead]

    middles = polygons.edges().mean(1)
    is_boundary = np.zeros(len(middles), bool)
    for rival in range(leads.shape[2]):
        values = polygons.values(leads[kept, :, rival], middles)
        is_boundary |= values <= tolerances[kept, rival][polygons.owners]
    return Territory(polygons, is_boundary)
