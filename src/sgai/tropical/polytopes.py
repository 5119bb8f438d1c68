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
    """The hull of (n, d) points. P + Q is the Minkowski sum, and P | Q the hull of the union."""

    def __init__(self, points: Any) -> None:
        array = finite_array("points", points, "n", "d")
        self.vertices = array[hulls.vertices(array)]

    @property
    def upper_vertices(self) -> np.ndarray:
        """Those seen from above, the last coordinate being the height."""
        return self.vertices[hulls.upper_vertices(self.vertices)]

    def __add__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        return Polytope(pairwise_sums(self.vertices, other.vertices))

    def __or__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        require_one_space(self.vertices, other.vertices)
        return Polytope(np.r_[self.vertices, other.vertices])

    def __mul__(self, factor: float) -> "Polytope":
        return Polytope(factor * self.vertices) if isinstance(factor, Real) else NotImplemented

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "<Polytope of {} vertices in dimension {}>".format(*self.vertices.shape)


def zonotope(generators: Any) -> Polytope:
    """The Minkowski sum of the segments from the origin to each row."""
    ends = finite_array("generators", generators, "m", "d")
    origin = np.zeros(ends.shape[1])
    return reduce(add, (Polytope([origin, end]) for end in ends), Polytope([origin]))


def pairwise_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    require_one_space(first, second)
    if first.size * len(second) > MAX_SUM_ENTRIES:
        raise InputError(f"{len(first):,} × {len(second):,} terms are too many: prune them first")
    return (first[:, None] + second).reshape(-1, first.shape[1])


def require_one_space(first: np.ndarray, second: np.ndarray) -> None:
    if first.shape[1] != second.shape[1]:
        raise InputError(f"cannot combine dimensions {first.shape[1]} and {second.shape[1]}")
