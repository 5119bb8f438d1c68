"""Covers a planar shape with overlapping convex pieces.

For a margin δ, the shape is shrunk by δ/2 and cut into convex parts, and each part is grown by δ/2.
This restores the outline, and puts every cut between parts at least δ/2 inside a piece.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import shapely
import torch
from torch import nn

from sgai._utils.checks import POSITIVE, checked
from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array
from sgai.regions.gates import compile_union
from sgai.regions.polytopes import Polytope

# Fractions of the margin. The outward errors add up to just under one margin: GROWTH for the gates'
# own margin, (√2 − 1) GROWTH at a corner, DISK_TOLERANCE, and up to twice SIMPLIFY_TOLERANCE where
# simplifying drops a ring's first vertex.
GROWTH, SIMPLIFY_TOLERANCE, DISK_TOLERANCE = 1 / 2, 1 / 8, 1 / 64

Point = tuple[float, float]
Edge = tuple[Point, Point]


class Cover(NamedTuple):
    """The result of `cover`: a named tuple of the arguments for `compile_union`.

    Attributes
    ----------
    pieces : list of Polytope
        Overlapping convex polygons, whose union approximates the shape.
    margin : float
        How far each piece extends past its cuts with the others: half the margin given to `cover`.
    """

    pieces: list[Polytope]
    margin: float


def cover(shape: Any, margin: float, *, radius: Any = None) -> Cover:
    """Covers a planar shape with overlapping convex polygons.

    Parameters
    ----------
    shape : shapely geometry, list of geometries, or array of shape (n_points, 2)
        Polygons and points, whose union is taken. Lines and invalid polygons are refused.
    margin : float
        The allowed error of the outline, above 0. Thinner parts and gaps may be lost.
    radius : float, array of shape (n_points,) or None, default=None
        The radius of the disk around each point. Give it if and only if `shape` has points.

    Returns
    -------
    Cover
        The named tuple (`pieces`, `margin`): a list of Polytope, and the margin to pass to
        `compile_union` with them, which is half the one given here.
    """
    margin = checked("margin", margin, POSITIVE)
    core = as_region(shape, radius, DISK_TOLERANCE * margin).buffer(-GROWTH * margin)
    if core.is_empty:
        raise InputError(f"the shape is nowhere thicker than margin={margin:g}: give a smaller one")
    # Simplifying can push one part over another.
    parts = shapely.get_parts(core.simplify(SIMPLIFY_TOLERANCE * margin))
    outline = shapely.union_all(shapely.make_valid(parts, method="structure", keep_collapsed=False))
    pieces = [offset_polygon(corners, GROWTH * margin) for corners in convex_parts(outline)]
    return Cover(pieces, GROWTH * margin)


def compile_shape(
    shape: Any, margin: float, *, radius: Any = None, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Builds a sigmoid network for a planar shape: `compile_union` applied to its `cover`.

    Parameters
    ----------
    shape : shapely geometry, list of geometries, or array of shape (n_points, 2)
        Polygons and points, whose union is taken. Lines and invalid polygons are refused.
    margin : float
        The distance from the boundary beyond which the score's sign is right; above 0.
    radius : float, array of shape (n_points,) or None, default=None
        The radius of the disk around each point. Give it if and only if `shape` has points.
    dtype : torch.float32 or torch.float64, default=torch.float32
        The type of the weights. A margin too small for it to resolve raises a ValueError.

    Returns
    -------
    torch.nn.Sequential
        Linear, Sigmoid, Linear, Sigmoid, Linear, from (n_points, 2) points to (n_points, 1)
        scores. Beyond the margin, the score is positive inside the shape and negative outside.
    """
    return compile_union(*cover(shape, margin, radius=radius), dtype=dtype)


def offset_polygon(corners: np.ndarray, distance: float) -> Polytope:
    """Moves each edge out by `distance`. Acute corners are bevelled, or they would form spikes."""
    dx, dy = (np.roll(corners, -1, axis=0) - corners).T
    angles = np.sort(np.arctan2(-dx, dy))
    turns = np.diff(angles, append=angles[0] + 2 * np.pi)
    angles = np.r_[angles[turns > 1e-9], (angles + turns / 2)[turns > np.pi / 2 + 1e-9]]
    normals = np.c_[np.cos(angles), np.sin(angles)]
    return Polytope(normals, (corners @ normals.T).max(0) + distance)


def convex_parts(shape: shapely.Geometry) -> list[np.ndarray]:
    """Convex polygons that tile `shape`, each as its (n_corners, 2) corners, anticlockwise."""
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(shape))
    after: dict[Edge, Edge] = {}  # the next edge of the same part
    for corners in shapely.get_coordinates(shapely.orient_polygons(triangles)).reshape(-1, 4, 2):
        a, b, c = map(tuple, corners[:3].tolist())
        after |= {(a, b): (b, c), (b, c): (c, a), (c, a): (a, b)}
    before = {later: edge for edge, later in after.items()}

    diagonals = [edge for edge in after if edge[::-1] in after and edge[0] < edge[1]]
    for edge in sorted(diagonals, key=lambda edge: -math.dist(*edge)):
        twin = edge[::-1]
        joints = [(before[edge], after[twin]), (before[twin], after[edge])]
        if all(is_convex_corner(*joint) for joint in joints):
            for first, second in joints:
                after[first], before[second] = second, first
            del after[edge], after[twin]

    parts = []
    while after:
        edge, corners = next(iter(after)), []
        while edge in after:
            corners.append(edge[0])
            edge = after.pop(edge)
        parts.append(np.array(corners))
    return parts


def is_convex_corner(first: Edge, second: Edge) -> bool:
    """Whether the path along the two edges turns left or goes straight on."""
    (ax, ay), (bx, by), (cx, cy) = *first, second[1]
    return (bx - ax) * (cy - by) >= (by - ay) * (cx - bx)


MAX_CORNERS = 5_000_000


def as_region(shape: Any, radius: Any, tolerance: float) -> shapely.Geometry:
    """The union of the polygons and a disk around each point; disks err outwards by `tolerance`."""
    polygons, centres = polygons_and_points(shape)
    if len(centres) and radius is None:
        raise InputError("points have no area: give a radius, or make a shapely.Polygon of them")
    if radius is not None and not len(centres):
        raise InputError("radius is for points, and this shape has none")
    return shapely.union_all(
        [*polygons, *(disks(centres, radius, tolerance) if len(centres) else ())]
    )


def polygons_and_points(shape: Any) -> tuple[list[shapely.Polygon], np.ndarray]:
    if isinstance(shape, shapely.Geometry):
        stack = [shape]
    elif isinstance(shape, Collection) and all(isinstance(s, shapely.Geometry) for s in shape):
        stack = list(shape)
    else:
        return [], finite_array("a shape that is not a shapely geometry", shape, "n", 2)
    polygons, points = [], []
    while stack:
        part = stack.pop()
        if hasattr(part, "geoms") or part.is_empty:
            stack += getattr(part, "geoms", [])
        elif not part.is_valid:
            raise InputError(f"a {part.geom_type} is not valid: {shapely.is_valid_reason(part)}")
        elif isinstance(part, shapely.Polygon):
            polygons.append(shapely.force_2d(part))
        elif isinstance(part, shapely.Point):
            points.append(part)
        else:
            raise InputError(f"a {part.geom_type} has no area: close it to a Polygon, or buffer it")
    if not polygons and not points:
        raise InputError("the shape is empty")
    return polygons, shapely.get_coordinates(points[::-1])


def disks(centres: np.ndarray, radius: Any, tolerance: float) -> list[shapely.Polygon]:
    """Polygons circumscribed about the circles, so that barely overlapping disks leave no hole."""
    radii = finite_array("radius", radius)
    if radii.shape not in ((), (len(centres),)) or not (radii > 0).all():
        raise InputError(f"radius must be above 0: one number, or {len(centres)} (one per point)")
    largest = radii.max()
    per_quarter = np.ceil(np.pi / 4 / max(np.arccos(largest / (largest + tolerance)), 1e-9))
    if 4 * per_quarter * len(centres) > MAX_CORNERS:
        raise InputError(f"these disks need over {MAX_CORNERS:,} corners: give a wider margin")
    outer = radii / np.cos(np.pi / 4 / per_quarter)
    return list(shapely.buffer(shapely.points(centres), outer, quad_segs=int(per_quarter)))
