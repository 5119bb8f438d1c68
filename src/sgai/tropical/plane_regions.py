"""Activation regions, linear regions and the decision boundary in a window of the plane."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from sgai._utils.checks import POSITIVE, checked, integer, number
from sgai._utils.errors import InputError
from sgai._utils.matrices import float_array
from sgai.tropical.cells import Cells, find_cells
from sgai.tropical.decisions import Territory, territory
from sgai.tropical.layers import layers_of
from sgai.tropical.polygons import Polygons, component_labels, equal_segments
from sgai.tropical.windows import Window, window_of

MAX_REGIONS = 2_000_000
LEVEL = number()


class ActivationRegions:
    """Index or iterate for convex polygons, each as its (corners, 2) array, anticlockwise."""

    def __init__(self, cells: Cells, window: Window) -> None:
        self._cells, self._window = cells, window
        self.bounds, self.samples = window.bounds, window.samples

    def __len__(self) -> int:
        return len(self._cells.polygons)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._window.placed(
            self._cells.polygons.take(np.array([operator.index(index)])).corners
        )

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._listed(self._cells.polygons))

    def __repr__(self) -> str:
        return f"<{len(self):,} activation regions in {self.bounds.tolist()}>"

    @property
    def affine_maps(self) -> np.ndarray:
        """(regions, 3, outputs): in region i, the outputs are (x, y, 1) @ affine_maps[i]."""
        return np.linalg.inv(self._window.from_square) @ self._cells.maps

    def inputs_at(self, points: Any) -> np.ndarray:
        """The network's (n, d) inputs at (n, 2) points of the plane."""
        plane = self._window.plane
        return float_array("points", points, "n", 2) @ plane[:2] + plane[2]

    def linear_regions(self) -> "LinearRegions":
        """Joins regions that share an edge and an affine map."""
        polygons, maps, tolerances = self._cells
        shared = polygons.shared_edges()
        one, other = polygons.owners[shared].T
        gaps = np.abs(maps[one] - maps[other]).max(1)
        is_same = (gaps <= tolerances[one] + tolerances[other]).all(1)
        labels = component_labels(len(polygons), np.c_[one, other][is_same])
        edges = self._window.placed(polygons.edges()[shared[~is_same, 0]])
        return LinearRegions(self, labels, edges)

    def decision_boundary(self, level: float = 0.0) -> np.ndarray:
        """(segments, 2, 2): the boundary of `positive_set`, for all outputs together."""
        parts = [self._territory(level, output) for output in range(self._cells.maps.shape[2])]
        segments = np.concatenate([part.polygons.edges()[part.is_boundary] for part in parts])
        return self._window.placed(np.delete(segments, equal_segments(segments)[:, 1], axis=0))

    def positive_set(self, level: float = 0.0, *, output: int | None = None) -> list[np.ndarray]:
        """Polygons where the only output exceeds `level`, or `output` leads all by more."""
        return self._listed(self._territory(level, output).polygons)

    def positive_components(self, level: float = 0.0, *, output: int | None = None) -> int:
        """The number of connected parts of `positive_set` within the window."""
        return self._territory(level, output).n_components()

    def _territory(self, level: float, output: int | None) -> Territory:
        n = self._cells.maps.shape[2]
        if output is None and n > 1:
            raise InputError(f"the network has {n} outputs: choose one with output=")
        output = checked("output", output or 0, integer(ge=0, le=n - 1))
        return territory(self._cells, output, checked("level", level, LEVEL))

    def _listed(self, polygons: Polygons) -> list[np.ndarray]:
        return np.split(self._window.placed(polygons.corners), polygons.starts)[1:]


class LinearRegions:
    """Index or iterate for regions, each as the list of its activation regions' polygons."""

    def __init__(self, parts: ActivationRegions, labels: np.ndarray, edges: np.ndarray) -> None:
        self.labels = labels  # each activation region's linear region
        self.edges = edges  # (segments, 2, 2): where the network bends
        self._parts = parts
        self._members = np.split(labels.argsort(), np.bincount(labels).cumsum()[:-1])

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: int) -> list[np.ndarray]:
        return [self._parts[part] for part in self._members[operator.index(index)]]

    def __repr__(self) -> str:
        return f"<{len(self):,} linear regions in {self._parts.bounds.tolist()}>"


def activation_regions(
    network: nn.Module, bounds: Any = None, *, through: Any = None, max_regions: float = MAX_REGIONS
) -> ActivationRegions:
    """Within ((left, right), (bottom, top)), for two inputs or on the plane through 3 samples."""
    layers = layers_of(network)
    window = window_of(layers[0].weight.shape[1], bounds, through)
    most = checked("max_regions", max_regions, POSITIVE)
    return ActivationRegions(find_cells(layers, window.from_square @ window.plane, most), window)


def linear_regions(
    network: nn.Module, bounds: Any = None, *, through: Any = None, max_regions: float = MAX_REGIONS
) -> LinearRegions:
    found = activation_regions(network, bounds, through=through, max_regions=max_regions)
    return found.linear_regions()
