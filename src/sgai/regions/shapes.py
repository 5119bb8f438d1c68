"""Polygons, disks and point clouds as one shapely geometry."""

from collections.abc import Collection
from typing import Any

import numpy as np
import shapely

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array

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
