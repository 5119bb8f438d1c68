"""Vertices and faces of convex hulls, for points that may be coplanar or lie in a subspace."""

from contextlib import suppress

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import ConvexHull, QhullError

from sgai._utils.errors import InputError, first_line

# Relative to the coordinates. Repeated Minkowski sums leave coplanar points farther off their plane
# than Qhull's default tolerance allows.
TOLERANCE = 1e-12
# The number of facets explodes with the dimension. Above this one, testing each point is faster.
MAX_QHULL_DIMENSION = 5


def normalize_points(points: np.ndarray) -> np.ndarray:
    """Maps the points affinely into [−1, 1]^k, where k is the dimension of their affine hull."""
    sizes = np.abs(points).max(0)
    centred = (points - points.mean(0)) / np.where(sizes > 0, sizes, 1)
    tall = len(points) > 2 * points.shape[1]
    _, _, axes = np.linalg.svd(np.linalg.qr(centred, "r") if tall else centred, full_matrices=False)
    rotated = centred @ axes.T
    rotated -= rotated.mean(0)  # else the first mean's rounding error would count as a dimension
    extents = np.abs(rotated).max(0)
    return rotated[:, extents > TOLERANCE] / extents[extents > TOLERANCE]


def project_upper_hull(lifted: np.ndarray) -> np.ndarray:
    """A projective map that sends the point at height −∞ to the origin, appended as the last row.

    The image's other vertices, and its faces without the origin, are the upper ones of `lifted`.
    So no threshold is needed to tell a vertical face from a steep one.
    """
    heights = lifted[:, -1]
    depths = 1 + (heights.max() - heights) / (np.abs(heights).max() or 1)  # from 1 to 3
    image = np.c_[normalize_points(lifted[:, :-1]), np.ones(len(lifted))] / depths[:, None]
    return np.r_[image, np.zeros((1, image.shape[1]))]


def vertices(points: np.ndarray) -> np.ndarray:
    """The sorted indices of the points that are vertices of the convex hull."""
    return extreme_points(normalize_points(points)) if len(points) > 1 else np.arange(len(points))


def upper_vertices(lifted: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """Indices of the rows (α, c) for which c + αᵀx is the unique maximum at some x."""
    if len(lifted) < 2:
        return np.arange(len(lifted))
    return extreme_points(project_upper_hull(lifted), tolerance)[:-1]


def upper_faces(lifted: np.ndarray, tolerance: float = TOLERANCE) -> list[np.ndarray]:
    """The vertices of each upper face of the highest dimension, as indices."""
    kept = upper_vertices(lifted, tolerance)
    if len(kept) < 3:
        return [kept] if len(kept) else []
    try:
        hull = qhull(project_upper_hull(lifted[kept]), tolerance)
    except QhullError as error:
        raise InputError(f"the faces are too close to tell apart: {first_line(error)}") from error
    # Qhull triangulates each face, and gives all its simplices exactly the same equation.
    face_of = np.unique(hull.equations, axis=0, return_inverse=True)[1].ravel()
    groups = np.split(hull.simplices[face_of.argsort()], np.bincount(face_of).cumsum()[:-1])
    faces = sorted(map(np.unique, groups), key=list)
    return [kept[face] for face in faces if face[-1] < len(kept)]


def qhull(points: np.ndarray, tolerance: float) -> ConvexHull:
    """Retries at other tolerances: merging coplanar facets sometimes fails, but rarely twice."""
    for factor in (1, 0.1):
        with suppress(QhullError):
            return ConvexHull(points, qhull_options=f"C-{factor * tolerance}")
    return ConvexHull(points, qhull_options=f"C-{10 * tolerance}")


def extreme_points(points: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """The sorted indices of the hull's vertices, for full-dimensional points of about unit size."""
    dimension = points.shape[1]
    if dimension == 0:
        return np.array([0])
    if dimension == 1:
        return np.sort([points.argmin(), points.argmax()])
    is_kept = np.ones(len(points), bool)
    if dimension <= MAX_QHULL_DIMENSION:
        try:
            return np.sort(qhull(points, tolerance).vertices)
        except QhullError:  # joggling needs no merging, but keeps some non-vertices
            joggled = ConvexHull(points, qhull_options="QJ")
            is_kept = np.isin(np.arange(len(points)), joggled.vertices)
    for i in np.flatnonzero(is_kept)[::-1]:  # one at a time, so that one of two duplicates stays
        is_kept[i] = False
        is_kept[i] = distance_to_hull(points[is_kept] - points[i]) > tolerance
    return np.flatnonzero(is_kept)


def distance_to_hull(points: np.ndarray) -> float:
    """δ / √(1 + δ²) for the origin's distance δ to the hull, by non-negative least squares."""
    system = np.r_[points.T, np.ones((1, len(points)))]
    target = np.r_[np.zeros(points.shape[1]), 1]
    weights, _ = nnls(system, target, maxiter=30 * max(system.shape))
    return float(np.linalg.norm(system @ weights - target))
