"""Covers a planar shape with overlapping convex pieces.

For a margin δ, the shape is shrunk by δ/2 and cut into convex parts, and each part is grown by δ/2.
This restores the outline, and puts every cut between parts at least δ/2 inside a piece.
"""

from typing import Any, NamedTuple

import numpy as np
import shapely
import torch
from torch import nn

from sgai._utils.checks import POSITIVE, checked
from sgai._utils.errors import InputError
from sgai.regions.convex_parts import convex_parts
from sgai.regions.gates import compile_union
from sgai.regions.polytopes import Polytope
from sgai.regions.shapes import as_region

# Fractions of the margin. The outward errors add up to just under one margin: GROWTH for the gates'
# own margin, (√2 − 1) GROWTH at a corner, DISK_TOLERANCE, and up to twice SIMPLIFY_TOLERANCE where
# simplifying drops a ring's first vertex.
GROWTH, SIMPLIFY_TOLERANCE, DISK_TOLERANCE = 1 / 2, 1 / 8, 1 / 64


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
