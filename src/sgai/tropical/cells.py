"""Cuts a square into the cells on which a network's activation pattern is constant."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sgai._utils.errors import InputError
from sgai.tropical.layers import Layer
from sgai.tropical.polygons import Polygons, cut_by_lines

# A sum counts as 0 if it is below this fraction of the magnitudes of its terms.
TOLERANCE = 1e-12
# Cells × units in one chunk, chosen to fit the CPU cache.
CHUNK_ENTRIES = 1 << 17
SQUARE = Polygons(np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]]), np.array([4]))


class Cells(NamedTuple):
    polygons: Polygons
    maps: np.ndarray  # (cells, 3, outputs): the outputs are (x, y, 1) @ map
    tolerances: np.ndarray  # (cells, outputs)


def find_cells(layers: Sequence[Layer], embedding: np.ndarray, max_regions: float) -> Cells:
    """The cells in [−1, 1]², where the network's input is (x, y, 1) @ embedding."""
    parts, count = [], 0
    for part in subdivide(SQUARE, embedding[None], layers):
        parts.append(part)
        if (count := count + len(part.polygons)) > max_regions:
            raise InputError(
                f"the window holds over {max_regions:,.0f} regions: narrow it, or raise max_regions"
            )
    polygons, maps, tolerances = zip(*parts, strict=True)
    return Cells(Polygons.join(polygons), np.concatenate(maps), np.concatenate(tolerances))


def apply_linear(maps: np.ndarray, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Composes (cells, d + 1, inputs) affine maps with Ax + b; returns maps and tolerances."""
    n_cells, n_rows, n_inputs = maps.shape
    outputs = (maps.reshape(-1, n_inputs) @ layer.weight.T).reshape(n_cells, n_rows, -1)
    outputs[:, -1] += layer.bias
    return outputs, TOLERANCE * (np.abs(maps).sum(1) @ np.abs(layer.weight.T) + np.abs(layer.bias))


def subdivide(polygons: Polygons, maps: np.ndarray, layers: Sequence[Layer]) -> Iterator[Cells]:
    """Cuts the polygons by each layer in turn; depth first, to keep few cells' maps in memory."""
    threshold, slope, rest = layers[0].threshold, layers[0].slope, layers[1:]
    maps, tolerances = apply_linear(maps, layers[0])
    if threshold == -np.inf:
        yield from subdivide(polygons, maps, rest) if rest else [Cells(polygons, maps, tolerances)]
        return
    maps[:, -1] -= threshold
    pieces, parents = cut_by_lines(polygons, maps, tolerances)
    step = CHUNK_ENTRIES // max(len(layer.bias) for layer in layers[:2]) + 1
    for start in range(0, len(pieces), step):
        chunk = np.arange(start, min(start + step, len(pieces)))
        cells, chunk_maps, chunk_tolerances = (
            pieces.take(chunk),
            maps[parents[chunk]],
            tolerances[parents[chunk]],
        )
        centres = np.c_[cells.centres(), np.ones(len(cells))]
        values, margin = centres[:, None] @ chunk_maps, chunk_tolerances[:, None]
        # A unit that is 0 on a whole cell gets no slope: the next layer would cut along its noise.
        chunk_maps *= (values > margin) + slope * (values < -margin)
        chunk_maps[:, -1] += threshold
        if rest:
            yield from subdivide(cells, chunk_maps, rest)
        else:
            yield Cells(cells, chunk_maps, chunk_tolerances)
