"""A planar shape as overlapping convex pieces.

The shape is shrunk by δ/2, cut into convex parts, and each part grown by δ/2 again. So the outline
is back in its place, while every seam lies δ/2 deep in a piece.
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
from sgai.regions.shapes import area_of

# Shares of the margin. Outwards they add up to just under 1: GROWTH for the gates' own margin,
# (√2 − 1) GROWTH at a corner, up to twice SIMPLIFYING where a ring's start is dropped, and DISKS.
GROWTH, SIMPLIFYING, DISKS = 1 / 2, 1 / 8, 1 / 64


class Cover(NamedTuple):
    pieces: list[Polytope]
    margin: float  # of the pieces' overlap, and so the one for `compile_union`


def cover(shape: Any, margin: float, *, radius: Any = None) -> Cover:
    """`shape` is a shapely geometry, a list of them or (n, 2) points. Points need a `radius`."""
    margin = checked("margin", margin, POSITIVE)
    core = area_of(shape, radius, DISKS * margin).buffer(-GROWTH * margin)
    if core.is_empty:
        raise InputError(f"the shape is nowhere thicker than margin={margin:g}: give a smaller one")
    # Simplifying can push one part over another.
    parts = shapely.get_parts(core.simplify(SIMPLIFYING * margin))
    outline = shapely.union_all(shapely.make_valid(parts, method="structure", keep_collapsed=False))
    pieces = [grown(corners, GROWTH * margin) for corners in convex_parts(outline)]
    return Cover(pieces, GROWTH * margin)


def compile_shape(
    shape: Any, margin: float, *, radius: Any = None, dtype: torch.dtype = torch.float32
) -> nn.Sequential:
    """Above 0 inside and below 0 outside, wherever the boundary is farther than `margin`."""
    return compile_union(*cover(shape, margin, radius=radius), dtype=dtype)


def grown(corners: np.ndarray, distance: float) -> Polytope:
    """Each face moves out. A sharp corner gets a face of its own, or it would become a spike."""
    across, up = (np.roll(corners, -1, axis=0) - corners).T
    angles = np.sort(np.arctan2(-across, up))
    turns = np.diff(angles, append=angles[0] + 2 * np.pi)
    angles = np.r_[angles[turns > 1e-9], (angles + turns / 2)[turns > np.pi / 2 + 1e-9]]
    normals = np.c_[np.cos(angles), np.sin(angles)]
    return Polytope(normals, (corners @ normals.T).max(0) + distance)
