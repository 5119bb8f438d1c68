"""Vertices and faces of convex hulls, for points that may be coplanar or lie in a subspace."""

from contextlib import suppress

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import ConvexHull, QhullError

from sgai._utils.errors import InputError, first_line

# Relative to the coordinates. Sums of sums miss a common plane by more than Qhull's own allowance.
TOLERANCE = 1e-12
# Facets multiply with the dimension, and beyond this one a test for each point is quicker.
MAX_QHULL_DIMENSION = 5


def spread_out(points: np.ndarray) -> np.ndarray:
    """An affine image within the unit cube of the points' own dimension."""
    sizes = np.abs(points).max(0)
    centred = (points - points.mean(0)) / np.where(sizes > 0, sizes, 1)
    tall = len(points) > 2 * points.shape[1]
    _, _, axes = np.linalg.svd(np.linalg.qr(centred, "r") if tall else centred, full_matrices=False)
    turned = centred @ axes.T
    turned -= turned.mean(0)  # the first mean's own rounding would pass for a dimension
    extents = np.abs(turned).max(0)
    return turned[:, extents > TOLERANCE] / extents[extents > TOLERANCE]


def seen_from_below(lifted: np.ndarray) -> np.ndarray:
    """A projective image that brings the point infinitely far below to the origin, as last row.

    Its hull's other vertices and faces are the upper ones, so that no threshold has to tell a
    vertical face from a steep one.
    """
    heights = lifted[:, -1]
    depths = 1 + (heights.max() - heights) / (np.abs(heights).max() or 1)  # from 1 to 3
    image = np.c_[spread_out(lifted[:, :-1]), np.ones(len(lifted))] / depths[:, None]
    return np.r_[image, np.zeros((1, image.shape[1]))]


def vertices(points: np.ndarray) -> np.ndarray:
    """Their indices, rising."""
    return extreme_points(spread_out(points)) if len(points) > 1 else np.arange(len(points))


def upper_vertices(lifted: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """Indices of the rows (α, c) for which c + αᵀx is the only greatest at some x."""
    if len(lifted) < 2:
        return np.arange(len(lifted))
    return extreme_points(seen_from_below(lifted), tolerance)[:-1]


def upper_faces(lifted: np.ndarray, tolerance: float = TOLERANCE) -> list[np.ndarray]:
    """The vertices of each upper face of the highest dimension, as indices."""
    kept = upper_vertices(lifted, tolerance)
    if len(kept) < 3:
        return [kept] if len(kept) else []
    try:
        hull = qhull(seen_from_below(lifted[kept]), tolerance)
    except QhullError as error:
        raise InputError(f"the faces are too close to tell apart: {first_line(error)}") from error
    # Qhull cuts a face into simplices, and gives them all its very equation.
    face_of = np.unique(hull.equations, axis=0, return_inverse=True)[1].ravel()
    groups = np.split(hull.simplices[face_of.argsort()], np.bincount(face_of).cumsum()[:-1])
    faces = sorted(map(np.unique, groups), key=list)
    return [kept[face] for face in faces if face[-1] < len(kept)]


def qhull(points: np.ndarray, tolerance: float) -> ConvexHull:
    """Its merging of coplanar facets fails now and then, and seldom at two tolerances."""
    for factor in (1, 0.1):
        with suppress(QhullError):
            return ConvexHull(points, qhull_options=f"C-{factor * tolerance}")
    return ConvexHull(points, qhull_options=f"C-{10 * tolerance}")


def extreme_points(points: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """For points of about unit size that span their space."""
    dimension = points.shape[1]
    if dimension == 0:
        return np.array([0])
    if dimension == 1:
        return np.sort([points.argmin(), points.argmax()])
    is_kept = np.ones(len(points), bool)
    if dimension <= MAX_QHULL_DIMENSION:
        try:
            return np.sort(qhull(points, tolerance).vertices)
        except QhullError:  # jiggled points need no merging, but some within faces get through
            jiggled = ConvexHull(points, qhull_options="QJ")
            is_kept = np.isin(np.arange(len(points)), jiggled.vertices)
    for i in np.flatnonzero(is_kept)[::-1]:  # one at a time, so that one of two twins stays
        is_kept[i] = False
        is_kept[i] = distance_to_hull(points[is_kept] - points[i]) > tolerance
    return np.flatnonzero(is_kept)


def distance_to_hull(points: np.ndarray) -> float:
    """From the origin: δ / √(1 + δ²) for a distance δ, by least squares with weights ≥ 0."""
    system = np.r_[points.T, np.ones((1, len(points)))]
    target = np.r_[np.zeros(points.shape[1]), 1]
    weights, _ = nnls(system, target, maxiter=30 * max(system.shape))
    return float(np.linalg.norm(system @ weights - target))
