"""Convex polytopes, given by points: Minkowski sums and zonotopes."""

from functools import reduce
from numbers import Real
from operator import add
from typing import Any

import numpy as np

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array
from sgai.tropical import hulls

MAX_SUM_ENTRIES = 200_000_000  # 1.6 GB


class Polytope:
    """The convex hull of a set of points.

    `P + Q` is the Minkowski sum, `P | Q` the hull of the union, and `a * P` scales by a number.

    Parameters
    ----------
    points : array or tensor of shape (n_points, d)
        They may repeat, or lie in a subspace.

    Attributes
    ----------
    vertices : ndarray of shape (n_vertices, d)
        The points that are vertices of the hull, in their given order and in float64.
    upper_vertices : ndarray of shape (n_upper_vertices, d)
        The vertices of the upper faces.
    """

    def __init__(self, points: Any) -> None:
        array = finite_array("points", points, "n", "d")
        self.vertices = array[hulls.vertices(array)]

    @property
    def upper_vertices(self) -> np.ndarray:
        """The (n_upper_vertices, d) vertices of the upper faces; height is the last coordinate."""
        return self.vertices[hulls.upper_vertices(self.vertices)]

    def __add__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        return Polytope(pairwise_sums(self.vertices, other.vertices))

    def __or__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        require_same_dimension(self.vertices, other.vertices)
        return Polytope(np.r_[self.vertices, other.vertices])

    def __mul__(self, factor: float) -> "Polytope":
        return Polytope(factor * self.vertices) if isinstance(factor, Real) else NotImplemented

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "<Polytope of {} vertices in dimension {}>".format(*self.vertices.shape)


def zonotope(generators: Any) -> Polytope:
    """The Minkowski sum of the segments from the origin to each generator.

    Parameters
    ----------
    generators : array or tensor of shape (n_generators, d)
        The segments' endpoints.

    Returns
    -------
    Polytope
        With `vertices` of shape (n_vertices, d).
    """
    ends = finite_array("generators", generators, "m", "d")
    origin = np.zeros(ends.shape[1])
    return reduce(add, (Polytope([origin, end]) for end in ends), Polytope([origin]))


def pairwise_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    require_same_dimension(first, second)
    if first.size * len(second) > MAX_SUM_ENTRIES:
        raise InputError(f"{len(first):,} × {len(second):,} terms are too many: prune them first")
    return (first[:, None] + second).reshape(-1, first.shape[1])


def require_same_dimension(first: np.ndarray, second: np.ndarray) -> None:
    if first.shape[1] != second.shape[1]:
        raise InputError(f"cannot combine dimensions {first.shape[1]} and {second.shape[1]}")
