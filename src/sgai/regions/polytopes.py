"""An intersection of half-spaces."""

from typing import Any

import numpy as np

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array


class Polytope:
    """The intersection of half-spaces Ax ≤ c. It may be unbounded.

    Parameters
    ----------
    A : array or tensor of shape (n_faces, d)
        The faces' outward normals. No row may be zero.
    c : array or tensor of shape (n_faces,)
        The faces' offsets.

    Attributes
    ----------
    A : ndarray of shape (n_faces, d)
        The normals in float64, scaled to length 1 so that a margin is a distance.
    c : ndarray of shape (n_faces,)
        The offsets, scaled by the same factors.
    """

    def __init__(self, A: Any, c: Any) -> None:
        normals = finite_array("A", A, "faces", "d")
        offsets = finite_array("c", c, len(normals))
        if not normals.size:
            raise InputError("a polytope needs one face or more, in one dimension or more")
        lengths = np.hypot.reduce(normals, axis=1, initial=0)
        if not lengths.all():
            raise InputError(f"row {lengths.argmin()} of A is 0, so it defines no face")
        self.A, self.c = normals / lengths[:, None], offsets / lengths

    def depth(self, points: Any) -> np.ndarray:
        """The (n_points,) values of min(c − Ax), for `points` of shape (n_points, d).

        Inside the polytope this is the distance to the boundary. Outside it is negative.
        """
        return (self.c - finite_array("points", points, "n", self.A.shape[1]) @ self.A.T).min(1)

    def __repr__(self) -> str:
        return "<Polytope of {} faces in dimension {}>".format(*self.A.shape)
