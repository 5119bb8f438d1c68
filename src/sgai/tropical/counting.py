"""Counts a small network's regions in any dimension, in a box or in all of space.

In the homogeneous coordinates y = (x, 1), a region is an open cone {y : Ny > 0}, so unbounded ones
need no special case. It is empty if and only if the convex hull of N's rows contains the origin.
"""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from torch import nn

from sgai._utils.checks import POSITIVE, checked
from sgai._utils.errors import InputError
from sgai.tropical.hulls import distance_to_hull
from sgai.tropical.layers import Layer, layers_of
from sgai.tropical.polygons import apply_linear
from sgai.tropical.windows import checked_bounds

MAX_REGIONS = 20_000
MAX_BOX_DIMENSION = 32  # each dimension adds two constraints to every feasibility test
MIN_CONE_WIDTH = 1e-11  # a thinner cone counts as empty


class RegionCounts(NamedTuple):
    """The result of `count_regions`, as a named tuple.

    Attributes
    ----------
    activation : int
        The number of activation regions, on each of which every unit stays on or stays off.
    linear : int
        The number of linear regions, which merge activation regions that share a facet and an
        affine map.
    """

    activation: int
    linear: int


class Region(NamedTuple):
    constraints: np.ndarray  # N: (n, d + 1) rows of length 1, in the order they were added
    map: np.ndarray  # (d + 1, units): the affine map to the latest layer's outputs
    tolerances: np.ndarray
    states: tuple[bool, ...]  # the activation pattern of all units so far


def count_regions(
    network: nn.Module, bounds: Any = None, *, max_regions: float = MAX_REGIONS
) -> RegionCounts:
    """Counts a small network's activation regions and linear regions, in any dimension.

    Parameters
    ----------
    network : torch.nn.Module
        A chain of Linear, ReLU, LeakyReLU, Threshold(t, t) and eval-mode BatchNorm1d layers,
        with d inputs.
    bounds : array of shape (d, 2) or None, default=None
        (low, high) for each input, for d up to 32. None means all of space.
    max_regions : float, default=20_000
        More activation regions than this raise a ValueError.

    Returns
    -------
    RegionCounts
        The named tuple (`activation`, `linear`) of the two counts.
    """
    max_regions = checked("max_regions", max_regions, POSITIVE)
    layers = layers_of(network)
    regions = [whole_domain(layers[0], bounds)]
    for layer in layers:
        regions = split_by_layer(regions, layer, max_regions)
    return RegionCounts(len(regions), n_linear_regions(regions))


def whole_domain(first: Layer, bounds: Any) -> Region:
    d = first.weight.shape[1]
    if bounds is None:
        inputs = normalized_coordinates(first)
        return Region(np.eye(len(inputs))[-1:], inputs, np.zeros(d), ())
    if d > MAX_BOX_DIMENSION:
        raise InputError(f"bounds work for up to {MAX_BOX_DIMENSION} inputs: leave them out")
    low, high = checked_bounds(bounds, d).T
    constraints = np.c_[np.r_[np.eye(d), -np.eye(d)], np.ones(2 * d)] / np.sqrt(2)
    return Region(constraints, np.r_[np.diag(high - low), [high + low]] / 2, np.zeros(d), ())


def normalized_coordinates(first: Layer) -> np.ndarray:
    """A (k + 1, d) map from (u, 1) to inputs, in which the first hyperplanes meet near |u| = 1.

    A region much farther out would be too thin a cone. The first layer's null space is left out.
    """
    bias = first.bias - (first.threshold if first.threshold > -np.inf else 0)
    left, singular_values, right = np.linalg.svd(first.weight, full_matrices=False)
    is_nonzero = singular_values > 1e-14 * singular_values[0]
    axes = right[is_nonzero] / singular_values[is_nonzero, None]
    centre = -(bias @ left[:, is_nonzero]) @ axes
    spread = np.linalg.norm(first.weight @ centre + bias)
    are_concurrent = spread <= 1e-6 * min(float(np.linalg.norm(bias)), 1)
    return np.r_[axes * (1 if are_concurrent else spread), [centre]]


def is_feasible(constraints: np.ndarray) -> bool:
    return distance_to_hull(constraints) > MIN_CONE_WIDTH


def split_by_layer(regions: Sequence[Region], layer: Layer, max_regions: float) -> list[Region]:
    found: list[Region] = []
    for region in regions:
        (affine,), (tolerances,) = apply_linear(region.map[None], layer)
        if layer.threshold == -np.inf:
            found.append(Region(region.constraints, affine, tolerances, region.states))
            continue
        affine[-1] -= layer.threshold
        # A unit that is 0 on the region gets no slope: the next layer would cut along its noise.
        slopes = layer.slope * (np.abs(affine).sum(0) > tolerances)
        stack: list[tuple[np.ndarray, list[bool]]] = [(region.constraints, [])]
        while stack:
            constraints, states = stack.pop()
            if (unit := len(states)) < len(tolerances):
                sides = split(constraints, affine[:, unit], tolerances[unit])
                stack += [(side, [*states, is_on]) for side, is_on in sides]
                continue
            activated = affine * np.where(states, 1, slopes)
            activated[-1] += layer.threshold
            found.append(Region(constraints, activated, tolerances, (*region.states, *states)))
            if len(found) > max_regions:
                raise InputError(
                    f"the network has over {max_regions:,.0f} regions: raise max_regions, or "
                    "look at a plane with activation_regions"
                )
    return found


def split(
    constraints: np.ndarray, unit: np.ndarray, tolerance: float
) -> list[tuple[np.ndarray, bool]]:
    """Cuts a region by a unit's hyperplane: one or two parts, each with whether the unit is on."""
    if np.abs(unit[:-1]).sum() <= tolerance:
        return [(constraints, unit[-1] > tolerance)]
    normal = unit / np.linalg.norm(unit)
    on, off = np.r_[constraints, [normal]], np.r_[constraints, [-normal]]
    if not is_feasible(on):
        return [(constraints, False)]
    return [(on, True), (off, False)] if is_feasible(off) else [(constraints, True)]


def n_linear_regions(regions: Sequence[Region]) -> int:
    merged = DisjointSet(range(len(regions)))

    def try_merge(i: int, j: int) -> bool:
        if not merged.connected(i, j) and can_merge(regions[i], regions[j]):
            merged.merge(i, j)
        return merged.connected(i, j)

    for group in filter(lambda group: len(group) > 1, group_by_map(regions)):
        # Most neighbours differ in one unit. Joining those first leaves few pairs to try.
        by_states = {regions[i].states: i for i in group}
        for states, i in by_states.items():
            for unit in np.flatnonzero(states):
                if (j := by_states.get((*states[:unit], False, *states[unit + 1 :]))) is not None:
                    try_merge(i, j)
        parts = [merged.subset(root) for root in {merged[i] for i in group}]
        for some, others in combinations(parts, 2):
            any(try_merge(i, j) for i, j in product(some, others))
    return merged.n_subsets


def group_by_map(regions: Sequence[Region]) -> list[np.ndarray]:
    """Groups regions whose affine maps may be equal, by sorting a random projection of the maps."""
    weights = np.random.default_rng(0).random(regions[0].map.shape)
    sums = np.array([(region.map * weights).sum() for region in regions])
    slack = 2 * len(weights) * max(region.tolerances.sum() for region in regions)
    return np.split(sums.argsort(), np.flatnonzero(np.diff(np.sort(sums)) > slack) + 1)


def can_merge(one: Region, other: Region) -> bool:
    """Whether two regions have the same affine map and share a facet.

    A shared facet must lie in the hyperplane of the first constraint in which they differ.
    """
    if (np.abs(one.map - other.map) > one.tolerances + other.tolerances).any():
        return False
    n = min(len(one.constraints), len(other.constraints))
    separator = one.constraints[(one.constraints[:n] != other.constraints[:n]).any(1).argmax()]
    constraints = np.r_[one.constraints, other.constraints]
    constraints -= np.outer(constraints @ separator, separator)
    lengths = np.linalg.norm(constraints, axis=1)
    return is_feasible(
        constraints[lengths > MIN_CONE_WIDTH] / lengths[lengths > MIN_CONE_WIDTH, None]
    )
