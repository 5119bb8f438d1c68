"""The three counting bounds of Zhang, Naitzat and Lim."""

from collections.abc import Sequence
from math import comb, prod

from sgai._utils.checks import COUNT, POSITIVE_COUNT, checked
from sgai._utils.errors import InputError


def zonotope_bound(n_generators: int, dimension: int) -> int:
    """The most upper vertices of a zonotope in R^(dimension + 1).

    That is also the most regions into which as many hyperplanes cut R^dimension.

    >>> zonotope_bound(20, 2)
    211
    """
    m, d = checked("n_generators", n_generators, COUNT), checked("dimension", dimension, COUNT)
    return sum(comb(m, j) for j in range(min(d, m) + 1))


def minkowski_bound(n_directions: int, dimension: int) -> int:
    """The most vertices of a Minkowski sum in R^(dimension + 1) with so many edge directions."""
    return 2 * zonotope_bound(checked("n_directions", n_directions, POSITIVE_COUNT) - 1, dimension)


def region_bound(widths: Sequence[int]) -> int:
    """The most regions of a ReLU network with a linear output; widths from input to output.

    >>> region_bound([2, 4, 4, 1])
    121
    """
    sizes = [checked("a width", width, POSITIVE_COUNT) for width in widths]
    if len(sizes) < 2:
        raise InputError(f"widths must run from the input's to the output's; got {sizes}")
    return prod(zonotope_bound(width, sizes[0]) for width in sizes[1:-1])
