"""Cuts a square into a network's cells, which are convex polygons in flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sgai._utils.errors import InputError
from sgai.tropical.layers import Layer

# Points closer than this are equal. In [−1, 1]², rounding separates two copies by far less.
SAME_POINT = 1e-10

# A sum counts as 0 if it is below this fraction of the magnitudes of its terms.
TOLERANCE = 1e-12
# Cells × units in one chunk, chosen to fit the CPU cache.
CHUNK_ENTRIES = 1 << 17


@dataclass(frozen=True, eq=False)
class Polygons:
    corners: np.ndarray  # (n_corners, 2): polygon after polygon, each anticlockwise
    sizes: np.ndarray  # (n_polygons,): the number of corners of each

    @staticmethod
    def join(parts: Sequence["Polygons"]) -> "Polygons":
        corners, sizes = zip(*((part.corners, part.sizes) for part in parts), strict=True)
        return Polygons(np.concatenate(corners), np.concatenate(sizes))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def owners(self) -> np.ndarray:
        """The index of the polygon to which each corner belongs."""
        return np.arange(len(self)).repeat(self.sizes)

    @cached_property
    def successors(self) -> np.ndarray:
        """The index of each corner's successor. Edge i runs from corner i to its successor."""
        successors = np.arange(1, len(self.corners) + 1)
        successors[self.starts + self.sizes - 1] = self.starts
        return successors

    def edges(self) -> np.ndarray:
        return np.stack([self.corners, self.corners[self.successors]], 1)

    def centres(self) -> np.ndarray:
        return np.add.reduceat(self.corners, self.starts) / self.sizes[:, None]

    def take(self, indices: np.ndarray) -> "Polygons":
        sizes = self.sizes[indices]
        shifts = (self.starts[indices] - (sizes.cumsum() - sizes)).repeat(sizes)
        return Polygons(self.corners.take(np.arange(len(shifts)) + shifts, axis=0), sizes)

    def values(self, lines: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """ax + by + c at each corner, where `lines` has a row (a, b, c) for each polygon.

        `points`, one for each corner, are used in place of the corners if given.
        """
        a, b, c = lines.repeat(self.sizes, axis=0).T
        x, y = (self.corners if points is None else points).T
        return a * x + b * y + c

    def signed_values(self, lines: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
        """As `values`, but exactly 0 for a corner within the tolerance of its polygon's line."""
        values = self.values(lines)
        return values * (np.abs(values) > tolerances.repeat(self.sizes))

    def has_any(self, per_corner: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners[per_corner], minlength=len(self)) > 0

    def clipped(self, values: np.ndarray) -> "Polygons":
        """The parts where the corners' `values` are ≥ 0. Each polygon must have a positive one."""
        next_values = values[self.successors]
        is_crossed = np.sign(values) * np.sign(next_values) < 0
        fraction = values / np.where(is_crossed, values - next_values, np.inf)
        crossings = self.corners + fraction[:, None] * (
            self.corners[self.successors] - self.corners
        )
        is_kept = np.stack([values >= 0, is_crossed], 1)
        corners = np.stack([self.corners, crossings], 1)[is_kept]
        return Polygons(corners, np.add.reduceat(is_kept.sum(1), self.starts))

    def shared_edges(self) -> np.ndarray:
        """(n_pairs, 2) indices of edges that coincide, for polygons that meet edge to edge."""
        return equal_segments(self.edges())


SQUARE = Polygons(np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]]), np.array([4]))


def equal_segments(segments: np.ndarray) -> np.ndarray:
    """(n_pairs, 2) indices of equal segments. None may cross, so comparing midpoints is enough."""
    return KDTree(segments.mean(1)).query_pairs(SAME_POINT, output_type="ndarray")


def component_labels(n_nodes: int, links: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(n_nodes, n_nodes))
    return connected_components(graph, directed=False)[1]


def cut_by_lines(
    polygons: Polygons, lines: np.ndarray, tolerances: np.ndarray
) -> tuple[Polygons, np.ndarray]:
    """Cuts each polygon by its own `lines`, of shape (n_polygons, 3, n_lines).

    Returns the pieces, and the index of each piece's polygon. Each round cuts every unfinished
    piece by one of the lines that cross it.
    """
    low = np.minimum.reduceat(polygons.corners, polygons.starts)
    high = np.maximum.reduceat(polygons.corners, polygons.starts)
    at_centre = (np.c_[(low + high) / 2, np.ones(len(low))][:, None] @ lines)[:, 0]
    reach = ((high - low)[:, None] / 2 @ np.abs(lines[:, :2]))[:, 0]
    # A pair is a piece and a line that may cross it. Pairs stay sorted by piece.
    pieces, units = np.nonzero(np.abs(at_centre) < reach)
    pair_lines, pair_tolerances = lines[pieces, :, units], tolerances[pieces, units]
    pairs, parents = np.arange(len(pieces)), np.arange(len(polygons))
    finished, finished_parents = [], []
    while True:
        copies = polygons.take(pieces)
        values = copies.signed_values(pair_lines[pairs], pair_tolerances[pairs])
        crosses = copies.has_any(values > 0) & copies.has_any(values < 0)
        pieces, pairs = pieces[crosses], pairs[crosses]
        n_crossing = np.bincount(pieces, minlength=len(polygons))
        whole, cut = np.flatnonzero(n_crossing == 0), np.flatnonzero(n_crossing)
        finished.append(polygons.take(whole))
        finished_parents.append(parents[whole])
        if not len(cut):
            return Polygons.join(finished), np.concatenate(finished_parents)

        # Cut by the middle line, so that sorted parallel lines take log n rounds and not n.
        chosen = n_crossing.cumsum()[cut] - 1 - n_crossing[cut] // 2
        polygons = polygons.take(cut)
        values = polygons.signed_values(pair_lines[pairs[chosen]], pair_tolerances[pairs[chosen]])
        polygons = Polygons.join([polygons.clipped(values), polygons.clipped(-values)])
        pieces = np.arange(len(polygons)).repeat(np.tile(n_crossing[cut] - 1, 2))
        pairs, parents = np.tile(np.delete(pairs, chosen), 2), np.tile(parents[cut], 2)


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
