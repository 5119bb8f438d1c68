"""The three counting bounds of Zhang, Naitzat and Lim."""

from collections.abc import Sequence
from math import comb, prod

from sgai._utils.checks import COUNT, POSITIVE_COUNT, checked
from sgai._utils.errors import InputError


def zonotope_bound(n_generators: int, dimension: int) -> int:
    """The maximum number of upper vertices of a zonotope in R^(d + 1) with m generators.

    It is also the maximum number of regions into which m hyperplanes cut R^d.

    Parameters
    ----------
    n_generators : int
        m, 0 or more.
    dimension : int
        d, 0 or more.

    Returns
    -------
    int
        The sum of C(m, j) over j ≤ d.

    Examples
    --------
    >>> zonotope_bound(20, 2)
    211
    """
    m, d = checked("n_generators", n_generators, COUNT), checked("dimension", dimension, COUNT)
    return sum(comb(m, j) for j in range(min(d, m) + 1))


def minkowski_bound(n_directions: int, dimension: int) -> int:
    """The maximum number of vertices of a Minkowski sum of polytopes in R^(d + 1).

    Parameters
    ----------
    n_directions : int
        m, the number of non-parallel edges among all the summands; 1 or more.
    dimension : int
        d, 0 or more.

    Returns
    -------
    int
        Twice the sum of C(m − 1, j) over j ≤ d (Gritzmann and Sturmfels).
    """
    return 2 * zonotope_bound(checked("n_directions", n_directions, POSITIVE_COUNT) - 1, dimension)


def region_bound(widths: Sequence[int]) -> int:
    """An upper bound on the number of linear regions of a ReLU network with a linear output.

    Parameters
    ----------
    widths : sequence of int
        The number of inputs, the width of each hidden layer, and the number of outputs.

    Returns
    -------
    int
        The product of `zonotope_bound(width, widths[0])` over the hidden layers.

    Examples
    --------
    >>> region_bound([2, 4, 4, 1])
    121
    """
    sizes = [checked("a width", width, POSITIVE_COUNT) for width in widths]
    if len(sizes) < 2:
        raise InputError(f"widths must include the input and output widths; got {sizes}")
    return prod(zonotope_bound(width, sizes[0]) for width in sizes[1:-1])
