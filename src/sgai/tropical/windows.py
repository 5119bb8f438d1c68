"""The window: the rectangle, in a plane of input space, in which regions are computed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array

MAX_COORDINATE = 1e100  # areas and their products must stay within float64


@dataclass(frozen=True, eq=False)
class Window:
    bounds: np.ndarray  # ((left, right), (bottom, top))
    plane: np.ndarray  # (3, d): the input at (x, y) is (x, y, 1) @ plane
    samples: np.ndarray | None = None  # (3, 2): the three samples' coordinates in the plane

    @property
    def from_square(self) -> np.ndarray:
        """The (3, 3) affine map of rows (x, y, 1) from the square [−1, 1]² onto the bounds."""
        matrix = np.diag([*np.diff(self.bounds)[:, 0] / 2, 1])
        matrix[2, :2] = self.bounds.mean(1)
        return matrix

    def to_plane(self, in_square: np.ndarray) -> np.ndarray:
        return in_square @ self.from_square[:2, :2] + self.from_square[2, :2]


def window_of(n_inputs: int, bounds: Any, through: Any) -> Window:
    if n_inputs < 2:
        raise InputError("a network with one input has no plane; count_regions counts its regions")
    if through is None:
        if n_inputs != 2:
            raise InputError(
                f"the network takes {n_inputs} inputs, not 2: give three samples as `through`"
            )
        return Window(checked_bounds([(-1, 1)] * 2 if bounds is None else bounds, 2), np.eye(3, 2))
    if isinstance(through, list | tuple):
        through = [finite_array("through", sample) for sample in through]
    samples = np.atleast_2d(finite_array("through", through))
    samples = finite_array("the three samples", samples.reshape(len(samples), -1), 3, n_inputs)
    # Orthonormal axes, so that distances in the plane are those between inputs.
    axes, triangle = np.linalg.qr((samples[1:] - samples[0]).T)
    if np.linalg.matrix_rank(triangle, tol=1e-7 * np.abs(triangle).max()) < 2:
        raise InputError("the three samples lie on one line, and so span no plane")
    axes *= np.sign(triangle.diagonal())
    coordinates = (samples - samples.mean(0)) @ axes
    if bounds is None:
        padding = np.ptp(coordinates, axis=0).max() / 4
        bounds = np.c_[coordinates.min(0) - padding, coordinates.max(0) + padding]
    return Window(checked_bounds(bounds, 2), np.r_[axes.T, [samples.mean(0)]], coordinates)


def checked_bounds(bounds: Any, dimension: int) -> np.ndarray:
    array = finite_array("bounds", bounds, dimension, 2)
    if not (array[:, 0] < array[:, 1]).all():
        raise InputError(f"bounds must be (low, high) for each axis; got {array.tolist()}")
    if np.abs(array).max() > MAX_COORDINATE:
        raise InputError(f"bounds must lie within ±{MAX_COORDINATE:g}; got {array.tolist()}")
    return array


def spanning_rows(features: Tensor, labels: Tensor) -> list[int]:
    """Three rows that span a plane: the first ones, of as many different classes as possible."""
    points, classes = features.numpy(), labels.numpy()
    chosen = [int(classes.argmin())]
    while len(chosen) < 3:
        for row in np.lexsort((classes, np.isin(classes, classes[chosen]))):
            offsets = points[[*chosen[1:], row]].astype(float) - points[chosen[0]]
            sizes = np.linalg.svd(offsets, compute_uv=False)
            if sizes[-1] > 1e-6 * sizes[0]:  # tables have equal rows, and rows on one line
                chosen.append(int(row))
                break
        else:
            raise InputError("the job's samples lie on one line")
    return chosen
