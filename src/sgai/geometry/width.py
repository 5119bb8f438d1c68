"""Shares a fixed number of gates among the classes, by their spectra.

The next direction always goes to the class that has kept the least share of its variance so far.
That is equation 8 with τ raised until the gates run out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from sgai.geometry.spectrum import Spectrum

# From some components' indices and a rank to their spectra, each cut at that rank.
Decompose = Callable[[Sequence[int], int], list[Spectrum]]

# The first decomposition asks for this many times an even share, which is enough for most classes.
FIRST_SHARE = 1.5

# The share of an offset's length that may lie outside the kept directions. At τ = 0.9, MNIST,
# Fashion-MNIST and CIFAR-10 all stay below 0.2.
MAX_UNCOVERED_SHARE = 1 / 3


class Unpaired(NamedTuple):
    owner: int | None  # the class, as an index; None for an offset
    spectrum: Spectrum  # of rank 1


def share_gates(
    n_gates: int, decompose: Decompose, owners: Sequence[int], max_rank: int, with_offsets: bool
) -> tuple[list[Spectrum], list[Spectrum], Unpaired | None]:
    """The spectra, offsets and unpaired gate that give `n_gates` gates, or the nearest number."""
    n_pairs, is_odd = divmod(max(n_gates, 2 * len(owners)), 2)
    spectra = enough_directions(n_pairs + is_odd, decompose, len(owners), max_rank)
    order = order_of_directions(spectra)

    # Offsets take their gates from the classes, and fewer directions can need more offsets.
    offsets: list[Spectrum] = []
    while True:
        n_kept = n_pairs - len(offsets)
        ranks = order[:n_kept].bincount().tolist()
        kept = [part(spectrum, 0, rank) for spectrum, rank in zip(spectra, ranks, strict=True)]
        needed = offset_spectra(kept, owners)[: n_pairs - len(owners)] if with_offsets else []
        is_stable = len(needed) <= len(offsets)
        if len(needed) >= len(offsets):
            offsets = needed
        if is_stable:
            break

    if not is_odd:
        return kept, offsets, None
    if n_kept >= len(order):  # no class has another direction, but there may be another offset
        spare = offset_spectra(kept, owners)[len(offsets) :] if with_offsets else []
        return kept, offsets, Unpaired(None, spare[0]) if spare else None
    i = int(order[n_kept])
    return kept, offsets, Unpaired(owners[i], part(spectra[i], ranks[i], ranks[i] + 1))


def enough_directions(
    count: int, decompose: Decompose, n_components: int, max_rank: int
) -> list[Spectrum]:
    """Spectra that hold the first `count` directions. Whole spectra would take far longer."""
    spectra: dict[int, Spectrum] = {}
    asked: dict[int, int] = {}
    too_short, rank = list(range(n_components)), math.ceil(FIRST_SHARE * count / n_components)
    while too_short:
        rank = min(rank, max_rank)
        spectra |= zip(too_short, decompose(too_short, rank), strict=True)
        asked |= dict.fromkeys(too_short, rank)
        used = order_of_directions(list(spectra.values()))[:count].bincount()
        too_short = [i for i in spectra if used[i] == asked[i] < max_rank]
        rank *= 2
    return list(spectra.values())


def order_of_directions(spectra: Sequence[Spectrum]) -> Tensor:
    """The index of the spectrum that gets the first direction, the second, and so on."""
    zero = torch.zeros(1, dtype=torch.float64)
    kept_before = torch.cat([torch.cat([zero, s.cumulative_energy])[: s.rank] for s in spectra])
    indices = torch.repeat_interleave(torch.tensor([spectrum.rank for spectrum in spectra]))
    return indices[kept_before.argsort(stable=True)]


def part(spectrum: Spectrum, start: int, stop: int) -> Spectrum:
    directions = spectrum.directions[start:stop].clone()
    return replace(spectrum, directions=directions, known_scales=spectrum.known_scales[start:])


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
