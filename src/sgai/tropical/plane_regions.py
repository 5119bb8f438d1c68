"""Activation regions, linear regions and the decision boundary in a window of the plane."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from sgai._utils.checks import POSITIVE, checked, integer, number
from sgai._utils.errors import InputError
from sgai._utils.matrices import float_array
from sgai.tropical.layers import layers_of
from sgai.tropical.polygons import Cells, Polygons, component_labels, equal_segments, find_cells
from sgai.tropical.windows import Window, window_of

MAX_REGIONS = 2_000_000
LEVEL = number()


class ActivationRegions:
    """The result of `activation_regions`: convex polygons that tile a window of the plane.

    On each, every unit stays on or stays off. `len` counts them, and indexing or iterating gives
    each one's corners, anticlockwise, as an ndarray of shape (n_corners, 2).

    Attributes
    ----------
    bounds : ndarray of shape (2, 2)
        The window, as ((left, right), (bottom, top)).
    samples : ndarray of shape (3, 2) or None
        The plane coordinates of the three samples, if `through` was given.
    affine_maps : ndarray of shape (n_regions, 3, n_outputs)
        The network's affine map on each region.
    """

    def __init__(self, cells: Cells, window: Window) -> None:
        self._cells, self._window = cells, window
        self.bounds, self.samples = window.bounds, window.samples

    def __len__(self) -> int:
        return len(self._cells.polygons)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._window.to_plane(
            self._cells.polygons.take(np.array([operator.index(index)])).corners
        )

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._corner_arrays(self._cells.polygons))

    def __repr__(self) -> str:
        return f"<{len(self):,} activation regions in {self.bounds.tolist()}>"

    @property
    def affine_maps(self) -> np.ndarray:
        """(n_regions, 3, n_outputs): in region i, the outputs are (x, y, 1) @ affine_maps[i]."""
        return np.linalg.inv(self._window.from_square) @ self._cells.maps

    def inputs_at(self, points: Any) -> np.ndarray:
        """The network's (n_points, d) inputs at `points` of shape (n_points, 2) in the plane."""
        plane = self._window.plane
        return float_array("points", points, "n", 2) @ plane[:2] + plane[2]

    def linear_regions(self) -> "LinearRegions":
        """The linear regions, found by merging regions that share an edge and an affine map."""
        polygons, maps, tolerances = self._cells
        shared = polygons.shared_edges()
        one, other = polygons.owners[shared].T
        gaps = np.abs(maps[one] - maps[other]).max(1)
        is_same = (gaps <= tolerances[one] + tolerances[other]).all(1)
        labels = component_labels(len(polygons), np.c_[one, other][is_same])
        edges = self._window.to_plane(polygons.edges()[shared[~is_same, 0]])
        return LinearRegions(self, labels, edges)

    def decision_boundary(self, level: float = 0.0) -> np.ndarray:
        """The boundaries of all outputs' `positive_set` at `level`, within the window.

        Returns an ndarray of shape (n_segments, 2, 2): the two endpoints (x, y) of each segment.
        """
        parts = [self._positive_set(level, output) for output in range(self._cells.maps.shape[2])]
        segments = np.concatenate([part.polygons.edges()[part.is_boundary] for part in parts])
        return self._window.to_plane(np.delete(segments, equal_segments(segments)[:, 1], axis=0))

    def positive_set(self, level: float = 0.0, *, output: int | None = None) -> list[np.ndarray]:
        """The part of the window where an output wins.

        Parameters
        ----------
        level : float, default=0.0
            A network's only output must exceed this. With several outputs, the chosen one must
            exceed every other by more than this.
        output : int or None, default=None
            The output's index. Required if the network has several.

        Returns
        -------
        list of ndarray of shape (n_corners, 2)
            Convex polygons, at most one for each activation region.
        """
        return self._corner_arrays(self._positive_set(level, output).polygons)

    def positive_components(self, level: float = 0.0, *, output: int | None = None) -> int:
        """The number of connected components of `positive_set` for this `level` and `output`."""
        return self._positive_set(level, output).n_components()

    def _positive_set(self, level: float, output: int | None) -> "PositiveSet":
        n = self._cells.maps.shape[2]
        if output is None and n > 1:
            raise InputError(f"the network has {n} outputs: choose one with output=")
        output = checked("output", output or 0, integer(ge=0, le=n - 1))
        return find_positive_set(self._cells, output, checked("level", level, LEVEL))

    def _corner_arrays(self, polygons: Polygons) -> list[np.ndarray]:
        return np.split(self._window.to_plane(polygons.corners), polygons.starts)[1:]


class LinearRegions:
    """The result of `linear_regions`: the maximal connected sets on which a network is affine.

    They need not be convex. `len` counts them, and indexing or iterating gives each as the list of
    its activation regions, which are ndarrays of shape (n_corners, 2).

    Attributes
    ----------
    labels : ndarray of shape (n_activation_regions,)
        The index of the linear region that contains each activation region.
    edges : ndarray of shape (n_segments, 2, 2)
        The endpoints of the segments between different linear regions.
    """

    def __init__(self, parts: ActivationRegions, labels: np.ndarray, edges: np.ndarray) -> None:
        self.labels = labels
        self.edges = edges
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
    """Finds a network's exact activation regions in a rectangular window of a plane.

    Parameters
    ----------
    network : torch.nn.Module
        A chain of Linear, ReLU, LeakyReLU, Threshold(t, t) and eval-mode BatchNorm1d layers,
        with d inputs.
    bounds : array of shape (2, 2) or None, default=None
        The window, as ((left, right), (bottom, top)). None means [−1, 1]², or with `through` a
        padded box around the samples.
    through : array or tensor of shape (3, d) or None, default=None
        Three samples that span the plane; required if d > 2. Further axes are flattened. The
        plane has orthonormal coordinates, with the origin at the samples' mean.
    max_regions : float, default=2_000_000
        More activation regions than this raise a ValueError.

    Returns
    -------
    ActivationRegions
        A sequence of convex polygons, each of shape (n_corners, 2). It also gives their affine
        maps, the linear regions and the decision boundary.
    """
    layers = layers_of(network)
    window = window_of(layers[0].weight.shape[1], bounds, through)
    limit = checked("max_regions", max_regions, POSITIVE)
    return ActivationRegions(find_cells(layers, window.from_square @ window.plane, limit), window)


def linear_regions(
    network: nn.Module, bounds: Any = None, *, through: Any = None, max_regions: float = MAX_REGIONS
) -> LinearRegions:
    """Finds a network's exact linear regions: `activation_regions(...).linear_regions()`.

    Parameters
    ----------
    network : torch.nn.Module
        A chain of Linear, ReLU, LeakyReLU, Threshold(t, t) and eval-mode BatchNorm1d layers,
        with d inputs.
    bounds : array of shape (2, 2) or None, default=None
        The window, as for `activation_regions`.
    through : array or tensor of shape (3, d) or None, default=None
        Three samples that span the plane; required if d > 2.
    max_regions : float, default=2_000_000
        More activation regions than this raise a ValueError.

    Returns
    -------
    LinearRegions
        A sequence of regions, each a list of convex polygons of shape (n_corners, 2). It also has
        the `edges` between the regions, and the `labels` of the activation regions.
    """
    found = activation_regions(network, bounds, through=through, max_regions=max_regions)
    return found.linear_regions()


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
