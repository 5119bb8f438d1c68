"""Cuts a square into the cells on which every unit of a network keeps its state."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sgai._utils.errors import InputError
from sgai.tropical.layers import Layer
from sgai.tropical.polygons import Polygons, cut_by_lines

# A value counts as 0 within this share of the terms that were summed for it.
TOLERANCE = 1e-12
# Cells times units in one step: few enough for the processor's cache.
CHUNK_ENTRIES = 1 << 17
SQUARE = Polygons(np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]]), np.array([4]))


class Cells(NamedTuple):
    polygons: Polygons
    maps: np.ndarray  # (cells, 3, outputs): the outputs are (x, y, 1) @ map
    tolerances: np.ndarray  # (cells, outputs)


def find_cells(layers: Sequence[Layer], embedding: np.ndarray, max_regions: float) -> Cells:
    """In [−1, 1]², where the network's input is (x, y, 1) @ embedding."""
    parts, count = [], 0
    for part in descend(SQUARE, embedding[None], layers):
        parts.append(part)
        if (count := count + len(part.polygons)) > max_regions:
            raise InputError(
                f"the window holds over {max_regions:,.0f} regions: narrow it, or raise max_regions"
            )
    polygons, maps, tolerances = zip(*parts, strict=True)
    return Cells(Polygons.join(polygons), np.concatenate(maps), np.concatenate(tolerances))


def through_linear(maps: np.ndarray, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """(cells, d + 1, inputs) affine maps to those of Ax + b, and their tolerances."""
    n_cells, n_rows, n_inputs = maps.shape
    outputs = (maps.reshape(-1, n_inputs) @ layer.weight.T).reshape(n_cells, n_rows, -1)
    outputs[:, -1] += layer.bias
    return outputs, TOLERANCE * (np.abs(maps).sum(1) @ np.abs(layer.weight.T) + np.abs(layer.bias))


def descend(polygons: Polygons, maps: np.ndarray, layers: Sequence[Layer]) -> Iterator[Cells]:
    """Depth first, so that the hidden layers' maps are held for a few cells at a time."""
    threshold, rest = layers[0].threshold, layers[1:]
    maps, tolerances = through_linear(maps, layers[0])
    if threshold == -np.inf:
        yield from descend(polygons, maps, rest) if rest else [Cells(polygons, maps, tolerances)]
        return
    maps[:, -1] -= threshold
    pieces, parents = cut_by_lines(polygons, maps, tolerances)
    step = CHUNK_ENTRIES // max(len(layer.bias) for layer in layers[:2]) + 1
    for start in range(0, len(pieces), step):
        some = np.arange(start, min(start + step, len(pieces)))
        cells, own_maps, own_tolerances = (
            pieces.take(some),
            maps[parents[some]],
            tolerances[parents[some]],
        )
        centres = np.c_[cells.centres(), np.ones(len(cells))]
        own_maps *= centres[:, None] @ own_maps > own_tolerances[:, None]
        own_maps[:, -1] += threshold
        if rest:
            yield from descend(cells, own_maps, rest)
        else:
            yield Cells(cells, own_maps, own_tolerances)
