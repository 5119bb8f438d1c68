"""Extra directions for class means that differ where no class varies, and so no gate points."""

import math
from collections.abc import Sequence

import torch

from sgai.geometry.spectrum import Spectrum

# The share of an offset's length that may lie outside the kept directions. At τ = 0.9, MNIST,
# Fashion-MNIST and CIFAR-10 all stay below 0.2.
MAX_UNCOVERED_SHARE = 1 / 3


def offset_spectra(spectra: Sequence[Spectrum], owners: Sequence[int]) -> list[Spectrum]:
    """One direction for each class whose offset from the overall mean lies outside `spectra`."""
    means = torch.stack([spectrum.mean for spectrum in spectra]).double()
    counts = torch.zeros(max(owners) + 1, len(spectra), dtype=torch.float64)
    counts[owners, range(len(spectra))] = torch.tensor([s.n_rows for s in spectra]).double()
    class_means = counts @ means / counts.sum(1, keepdim=True)
    offsets = class_means - counts.sum(0) @ means / counts.sum()

    uncovered = offsets.clone()
    for spectrum in spectra:
        directions = spectrum.directions.double()
        uncovered -= uncovered @ directions.T @ directions
    # Along a direction that was cut, rows spread no further than along the last one kept.
    noise = min(float(spectrum.scales[-1]) for spectrum in spectra)

    found = []
    for mean, offset, rest, n_rows in zip(
        class_means, offsets, uncovered, counts.sum(1), strict=True
    ):
        length = float(rest.norm())
        if length > max(MAX_UNCOVERED_SHARE * float(offset.norm()), noise / 1e3):
            scale = math.hypot(length, noise)
            gate = Spectrum(mean, rest[None] / length, torch.tensor([scale]), scale**2, int(n_rows))
            found.append(gate.to(spectra[0].mean.dtype))
    return found
