"""An intersection of half-spaces."""

from typing import Any

import numpy as np

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array


class Polytope:
    """The points with Ax ≤ c, for A of shape (faces, d). It may be unbounded.

    Its rows are scaled to length 1, since only then is a margin a distance.
    """

    def __init__(self, A: Any, c: Any) -> None:
        normals = finite_array("A", A, "faces", "d")
        offsets = finite_array("c", c, len(normals))
        if not normals.size:
            raise InputError("a polytope needs one face or more, in one dimension or more")
        lengths = np.hypot.reduce(normals, axis=1, initial=0)
        if not lengths.all():
            raise InputError(f"row {lengths.argmin()} of A is 0, and so is no face")
        self.A, self.c = normals / lengths[:, None], offsets / lengths

    def depth(self, points: Any) -> np.ndarray:
        """For (n, d) points: the distance to the boundary inside, and below 0 outside."""
        return (self.c - finite_array("points", points, "n", self.A.shape[1]) @ self.A.T).min(1)

    def __repr__(self) -> str:
        return "<Polytope of {} faces in dimension {}>".format(*self.A.shape)
