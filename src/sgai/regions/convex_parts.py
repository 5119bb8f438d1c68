"""Convex decomposition of a polygon: triangulation, then Hertel and Mehlhorn's merging."""

import math

import numpy as np
import shapely

Point = tuple[float, float]
Edge = tuple[Point, Point]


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
