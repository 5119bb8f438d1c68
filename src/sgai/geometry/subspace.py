"""The subspace classifier (equations 9 and 10): no network, only distances to the classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sgai.core.products import full_precision, row_products
from sgai.core.source import CHUNK_ROWS, RowSource
from sgai.geometry.fit import Geometry
from sgai.geometry.spectrum import Spectrum


@dataclass(frozen=True)
class SubspaceDistances:
    """The two terms of equation 9, each (n, components). Kept apart, they serve any λ."""

    within: Tensor
    residual: Tensor
    owners: Tensor  # (components,) class numbers

    def total(self, lam: float) -> Tensor:
        """(n, classes): a class is as near as its nearest component."""
        distances = self.within + lam * self.residual
        nearest = distances.new_full((len(distances), int(self.owners.max()) + 1), torch.inf)
        return nearest.scatter_reduce(1, self.owners.expand_as(distances), distances, "amin")

    def predict(self, lam: float) -> Tensor:
        """Equation 10: each row's nearest class, as an index."""
        return self.total(lam).argmin(1)


def subspace_distances(geometry: Geometry, rows: Tensor) -> SubspaceDistances:
    """The result lies on the CPU."""
    spectra = geometry.subspaces or geometry.spectra
    with full_precision(rows.device):
        terms = [
            torch.stack([distance_terms(spectrum, chunk) for spectrum in spectra], 1).cpu()
            for chunk in rows.split(CHUNK_ROWS)
        ]
    within, residual = torch.cat(terms).unbind(2)
    return SubspaceDistances(within, residual, torch.tensor(geometry.owners))


def subspace_accuracies(
    geometry: Geometry, source: RowSource, labels: Tensor, lams: Sequence[float]
) -> list[float]:
    """For each λ. Only one chunk's distances are held at a time."""
    hits, labels = torch.zeros(len(lams), dtype=torch.long), labels.cpu()
    for chunk in source.own_chunks():
        distances = subspace_distances(geometry, source.take(chunk))
        hits += torch.stack([(distances.predict(lam) == labels[chunk]).sum() for lam in lams])
    source.ranks.reduce(hits)
    return [count / len(labels) for count in hits.tolist()]


def distance_terms(spectrum: Spectrum, rows: Tensor) -> Tensor:
    """(n, 2): Σ z², and the squared distance from the subspace in units of the last scale."""
    scales, centred = spectrum.scales.to(rows), rows - spectrum.mean.to(rows)
    inside = row_products(centred, spectrum.directions.to(rows)).square_()
    # By Pythagoras, so that nothing is projected back into d dimensions.
    outside = (centred.square_().sum(1) - inside.sum(1)).clamp_min(0)
    return torch.stack([inside @ scales**-2, outside / scales[-1] ** 2], dim=1)
