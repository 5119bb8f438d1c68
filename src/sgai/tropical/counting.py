"""Counts a small network's regions in any dimension, in a box or in all of space.

A region is an open cone {y : row · y > 0 for all its rows} in the coordinates y = (x, 1), so that
unbounded ones need no special care. It is empty just if its unit rows' hull holds the origin.
"""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from torch import nn

from sgai._utils.checks import POSITIVE, checked
from sgai._utils.errors import InputError
from sgai.tropical.cells import through_linear
from sgai.tropical.hulls import distance_to_hull
from sgai.tropical.layers import Layer, layers_of
from sgai.tropical.windows import checked_bounds

MAX_REGIONS = 20_000
MAX_BOX_DIMENSION = 32  # each adds two walls to every test
THINNEST = 1e-11


class RegionCounts(NamedTuple):
    activation: int
    linear: int


class Region(NamedTuple):
    walls: np.ndarray  # (n, d + 1) unit rows, in the order in which they cut
    map: np.ndarray  # (d + 1, units) of the latest layer
    tolerances: np.ndarray
    states: tuple[bool, ...]  # of all units so far


def count_regions(
    network: nn.Module, bounds: Any = None, *, max_regions: float = MAX_REGIONS
) -> RegionCounts:
    """`bounds` holds (low, high) for each input; None means all of space."""
    most, layers = checked("max_regions", max_regions, POSITIVE), layers_of(network)
    regions = [whole_domain(layers[0], bounds)]
    for layer in layers:
        regions = through_layer(regions, layer, most)
    return RegionCounts(len(regions), n_linear_regions(regions))


def whole_domain(first: Layer, bounds: Any) -> Region:
    d = first.weight.shape[1]
    if bounds is None:
        inputs = natural_coordinates(first)
        return Region(np.eye(len(inputs))[-1:], inputs, np.zeros(d), ())
    if d > MAX_BOX_DIMENSION:
        raise InputError(f"bounds work for up to {MAX_BOX_DIMENSION} inputs: leave them out")
    low, high = checked_bounds(bounds, d).T
    walls = np.c_[np.r_[np.eye(d), -np.eye(d)], np.ones(2 * d)] / np.sqrt(2)
    return Region(walls, np.r_[np.diag(high - low), [high + low]] / 2, np.zeros(d), ())


def natural_coordinates(first: Layer) -> np.ndarray:
    """(k + 1, d), from (u, 1) to inputs, such that the first hyperplanes meet around |u| = 1.

    Far from there, a region would be too thin a cone. Directions that no unit sees are left out.
    """
    bias = first.bias - (first.threshold if first.threshold > -np.inf else 0)
    left, sizes, right = np.linalg.svd(first.weight, full_matrices=False)
    is_seen = sizes > 1e-14 * sizes[0]
    axes = right[is_seen] / sizes[is_seen, None]
    centre = -(bias @ left[:, is_seen]) @ axes
    spread = np.linalg.norm(first.weight @ centre + bias)
    are_concurrent = spread <= 1e-6 * min(float(np.linalg.norm(bias)), 1)
    return np.r_[axes * (1 if are_concurrent else spread), [centre]]


def has_room(walls: np.ndarray) -> bool:
    return distance_to_hull(walls) > THINNEST


def through_layer(regions: Sequence[Region], layer: Layer, most: float) -> list[Region]:
    found: list[Region] = []
    for region in regions:
        (affine,), (tolerances,) = through_linear(region.map[None], layer)
        if layer.threshold == -np.inf:
            found.append(Region(region.walls, affine, tolerances, region.states))
            continue
        affine[-1] -= layer.threshold
        waiting: list[tuple[np.ndarray, list[bool]]] = [(region.walls, [])]
        while waiting:
            walls, states = waiting.pop()
            if (unit := len(states)) < len(tolerances):
                sides = split(walls, affine[:, unit], tolerances[unit])
                waiting += [(side, [*states, is_on]) for side, is_on in sides]
                continue
            activated = affine * states
            activated[-1] += layer.threshold
            found.append(Region(walls, activated, tolerances, (*region.states, *states)))
            if len(found) > most:
                raise InputError(
                    f"the network has over {most:,.0f} regions: raise max_regions, or look at a "
                    "plane with activation_regions"
                )
    return found


def split(walls: np.ndarray, unit: np.ndarray, tolerance: float) -> list[tuple[np.ndarray, bool]]:
    """The one or two parts of a region, each with whether the unit is on there."""
    if np.abs(unit[:-1]).sum() <= tolerance:
        return [(walls, unit[-1] > tolerance)]
    normal = unit / np.linalg.norm(unit)
    on, off = np.r_[walls, [normal]], np.r_[walls, [-normal]]
    if not has_room(on):
        return [(walls, False)]
    return [(on, True), (off, False)] if has_room(off) else [(walls, True)]


def n_linear_regions(regions: Sequence[Region]) -> int:
    merged = DisjointSet(range(len(regions)))

    def join_if_continued(i: int, j: int) -> bool:
        if not merged.connected(i, j) and continue_each_other(regions[i], regions[j]):
            merged.merge(i, j)
        return merged.connected(i, j)

    for group in filter(lambda group: len(group) > 1, groups_of_like_maps(regions)):
        # Most neighbours differ in one unit. Joining those first leaves few pairs to try.
        by_states = {regions[i].states: i for i in group}
        for states, i in by_states.items():
            for unit in np.flatnonzero(states):
                if (j := by_states.get((*states[:unit], False, *states[unit + 1 :]))) is not None:
                    join_if_continued(i, j)
        parts = [merged.subset(root) for root in {merged[i] for i in group}]
        for some, others in combinations(parts, 2):
            any(join_if_continued(i, j) for i, j in product(some, others))
    return merged.n_subsets


def groups_of_like_maps(regions: Sequence[Region]) -> list[np.ndarray]:
    """Equal maps have equal weighted sums, and so end up side by side."""
    weights = np.random.default_rng(0).random(regions[0].map.shape)
    sums = np.array([(region.map * weights).sum() for region in regions])
    slack = 2 * len(weights) * max(region.tolerances.sum() for region in regions)
    return np.split(sums.argsort(), np.flatnonzero(np.diff(np.sort(sums)) > slack) + 1)


def continue_each_other(one: Region, other: Region) -> bool:
    """With one affine map, across a common facet. That must lie in the wall that parted them."""
    if (np.abs(one.map - other.map) > one.tolerances + other.tolerances).any():
        return False
    n = min(len(one.walls), len(other.walls))
    parting = one.walls[(one.walls[:n] != other.walls[:n]).any(1).argmax()]
    walls = np.r_[one.walls, other.walls]
    walls -= np.outer(walls @ parting, parting)
    lengths = np.linalg.norm(walls, axis=1)
    return has_room(walls[lengths > THINNEST] / lengths[lengths > THINNEST, None])
